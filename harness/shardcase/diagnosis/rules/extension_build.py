"""A C++ or CUDA extension that is compiled on first use could not be built."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 100

_TOOLCHAIN = (
    "Read the compiler's first error, above the traceback, and run `ds_report`. The build needs "
    "ninja, a g++ that nvcc accepts, and a CUDA toolkit of torch.version.cuda under CUDA_HOME. "
    "Then delete ~/.cache/torch_extensions."
)
_SIGNS = (
    Sign(
        r"Installed CUDA version (?P<toolkit>[\d.]+) does not match the version torch was compiled "
        r"with (?P<torch>[\d.]*\d)",
        "The CUDA toolkit is {toolkit}, and torch was built with {torch}.",
        "Point CUDA_HOME at a {torch} toolkit, or install a torch built with {toolkit}. Within one "
        "major release, DS_SKIP_CUDA_CHECK=1 may do.",
        Weight.CERTAIN,
    ),
    Sign(
        r"detected CUDA version \((?P<toolkit>[\d.]+)\) mismatches the version that was used",
        "The CUDA toolkit is {toolkit}, and torch was built with another.",
        "Point CUDA_HOME at a toolkit of torch.version.cuda.",
        Weight.CERTAIN,
    ),
    Sign(
        r"CUDA_HOME (?:does not exist|environment variable is not set)|Unable to run \S*nvcc"
        r"|No such file or directory: '\S*nvcc'",
        "There is no CUDA compiler. torch's own packages do not bring one.",
        "Install the CUDA toolkit of torch.version.cuda, and set CUDA_HOME to it on every node.",
        Weight.CERTAIN,
    ),
    Sign(
        r"Ninja is required to load|due to ninja not being|No such file or directory: 'ninja'",
        "ninja is not on the ranks' PATH.",
        "Run `pip install ninja`. DeepSpeed's launcher activates no environment on other nodes, "
        "so put PATH in .deepspeed_env.",
        Weight.CERTAIN,
    ),
    Sign(
        r"Unable to JIT load the (?P<name>\w+) op due to it not being compatible",
        "This machine lacks something that DeepSpeed's {name} needs.",
        "`ds_report` says what. For async_io it is libaio's development package.",
        Weight.CERTAIN,
    ),
    Sign(
        r"Unsupported gpu architecture|Unknown CUDA arch",
        "The CUDA toolkit or torch is older than the GPU.",
        "Install newer ones, or name an architecture that they know in TORCH_CUDA_ARCH_LIST.",
    ),
    Sign(
        r"Failed to find C compiler|Python\.h: No such file",
        "A C compiler or Python's headers are missing.",
        "Install gcc and Python's development package.",
    ),
    Sign(
        r"Error building extension '(?P<name>\w+)'",
        "The extension {name} did not compile.",
        _TOOLCHAIN,
        Weight.CERTAIN,
    ),
    Sign(
        r"torch_extensions/\S*?(?P<name>\w+)\.so: cannot open shared object",
        "The extension {name} was not built. The rank that compiled it has the reason.",
        _TOOLCHAIN,
        Weight.CERTAIN,
    ),
    Sign(
        r"has no attribute 'ds_opt_\w+'",
        "DeepSpeed's CPU optimizer could not load its extension. This error only follows that one.",
        _TOOLCHAIN,
    ),
    Sign(r"Command '\['ninja', '-v'", "An extension did not compile.", _TOOLCHAIN),
    Sign(
        r"Error",
        "The error was raised while an extension was being built or loaded.",
        _TOOLCHAIN,
        Weight.POSSIBLE,
        where=r"in (?:jit_load|_jit_compile|_import_module_from_library)\b",
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
