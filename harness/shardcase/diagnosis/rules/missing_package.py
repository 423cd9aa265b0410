"""A package that the job needs is not installed where its ranks look for it."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 110

_INSTALL = (
    "Install it on every node, with the Python that runs the ranks: `python -m pip install ...`. "
    "If it is installed already, a launcher from another environment is starting them: compare "
    "`which python torchrun`. For a checkout, use `pip install -e .` or PYTHONPATH."
)
_SIGNS = (
    Sign(
        r"No module named '(?P<name>amp_C|apex_C|fused_\w+_cuda|fast_layer_norm|scaled_\w+_cuda)'",
        "{name} is one of NVIDIA Apex's compiled extensions, and it is not installed.",
        "Build Apex from source with its C++ and CUDA extensions, use an NGC container, or turn "
        "off the fusion that needs it, as with Megatron's --no-masked-softmax-fusion.",
        Weight.CERTAIN,
    ),
    Sign(
        r"--gradient-accumulation-fusion|CUDA extension fused_weight_gradient_mlp_cuda",
        "Gradient accumulation fusion needs one of NVIDIA Apex's compiled extensions.",
        "Build Apex with its C++ and CUDA extensions, or pass --no-gradient-accumulation-fusion.",
    ),
    Sign(
        r"No module named '(?P<name>megatron\.(?:training|legacy))'",
        "{name} is in Megatron-LM's repository, and the installed megatron-core lacks it.",
        "Put the root of a Megatron-LM checkout first on PYTHONPATH.",
    ),
    # DeepSpeed asks for mpi4py when no launcher started it, which is the `launch` rule's to say.
    Sign(
        r"No module named '(?!mpi4py)(?P<name>\w+)'",
        "This Python cannot find {name}.",
        _INSTALL,
        Weight.CERTAIN,
    ),
    Sign(
        r"No package metadata was found for (?:The ')?(?P<name>[\w-]+)",
        "{name} is not installed.",
        _INSTALL,
        Weight.CERTAIN,
    ),
    Sign(
        r"requires the (?P<name>[\w-]+) library but it was not found",
        "{name} is not installed, or cannot be imported.",
        _INSTALL,
    ),
    Sign(
        r"requires the following packages that were not found in your environment: "
        r"(?P<name>[\w-]+)",
        "The model's own code imports {name}, which is not installed.",
        _INSTALL,
    ),
    Sign(
        r"the package (?:for )?(?P<name>[\w-]+) (?:seems to be not|doesn't seem to be) installed",
        "The chosen attention needs {name}, which is not installed.",
        "Install it, or load the model with attn_implementation='sdpa'.",
    ),
    Sign(
        r"No module named (?P<name>\w[\w.]*\w)",
        "This Python cannot find {name}.",
        _INSTALL,
        Weight.POSSIBLE,
    ),
    Sign(
        r"NameError: name '(?P<name>[A-Z]\w+|torch|deepspeed|peft|bnb|wandb)' is not defined",
        "A library uses {name} without having imported it, as when an optional package is absent.",
        "Install the package that has {name}, then restart Python. If it is there, upgrade the "
        "library that raised the error.",
        Weight.POSSIBLE,
        where=r"-packages/[^\n]*\n(?:[^\n]*\n){0,2}NameError",
    ),
    Sign(
        r"Error: (?P<said>.{0,200}?(?:is not installed|[Pp]lease install|pip3? install).{0,120})",
        "A library asks for a package that is absent or too old: {said}",
        _INSTALL,
        Weight.POSSIBLE,
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
