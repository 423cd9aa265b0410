"""Code that was written for one release of a library runs against another."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 108

_ALIGN = (
    "Install the releases that the calling code was written for: see its requirements, and run "
    "`pip check`. Otherwise upgrade the caller and the library together, or change the call."
)
# The classes whose attributes come and go between releases. Of any other, a lost one says nothing.
_OF_A_LIBRARY = r"\w*(?:Config|Arguments|Tokenizer(?:Fast)?|Processor|Cache|Trainer)|Accelerator"
_SIGNS = (
    Sign(
        r"(?P<wanted>[\w-]+[<>=!][\w.,<>=!]+) is required for a normal functioning of this module, "
        r"but found (?P<found>[\w-]+==[\w.+]*\w)",
        "{wanted} is required, and {found} is installed.",
        "Run `python -m pip install '{wanted}'` on every node.",
        Weight.CERTAIN,
    ),
    Sign(
        r"numpy\.dtype size changed|compiled using NumPy 1\.x|_ARRAY_API not found"
        r"|numpy\.core\.multiarray failed to import|Numpy is not available",
        "A compiled package was built for another major release of NumPy.",
        "Upgrade the package that the traceback imports, or install 'numpy<2'.",
    ),
    Sign(
        r"Error: (?P<said>.{0,160}?(?:requires?|must be|[Nn]eeds?|install)\b.{0,60}?"
        r"(?:[a-zA-Z`] ?>= ?v?\d+\.\d|version \d+\.\d|latest version).{0,100})",
        "A library asks for another release: {said}",
        "Install the release that the message names, with the Python that runs the ranks. In a "
        "notebook, restart the kernel afterwards.",
    ),
    Sign(
        r"cannot import name '(?P<name>\w+)' from '?(?!partially)(?P<module>[\w.]*\w)",
        "The installed {module} has no {name}. It was added later, moved or removed.",
        _ALIGN,
    ),
    Sign(
        r"No module named '(?P<module>(?!transformers_modules)\w+)\.(?P<name>[\w.]+)'",
        "{module} is installed, but this release has no {module}.{name}.",
        _ALIGN,
        Weight.POSSIBLE,
    ),
    Sign(
        r"module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'",
        "The installed {module} has no {name}.",
        f"{_ALIGN} Check too that no file or folder of your own has the module's name.",
    ),
    Sign(
        r"(?P<function>[\w.]*forward)\(\) got an unexpected keyword argument '(?P<name>\w+)'",
        "{function}() is given {name}, which it does not take.",
        "If the caller is a library, use the release that the model's code was written for, or "
        "update that code. If {name} is a key of your batch, drop it.",
        Weight.POSSIBLE,
    ),
    Sign(
        r"(?P<function>[\w.]+)(?<!forward)\(\) got an unexpected keyword argument '(?P<name>\w+)'",
        "The installed {function}() takes no {name}. It was added later, renamed or removed.",
        _ALIGN,
    ),
    Sign(
        r"(?P<function>[\w.]+)\(\) (?:takes (?:from \d+ to )?\d+ positional arguments? but \d+ "
        r"|missing \d+ required (?:positional|keyword-only) argument|got multiple values for)",
        "{function}() is called with other arguments than it takes, as when a library has changed "
        "its signature.",
        _ALIGN,
        Weight.POSSIBLE,
    ),
    Sign(
        r"following .model_kwargs. are not used by the model: (?P<names>\[.{1,200}?\])",
        "generate() is given {names}, which this model and release do not take.",
        f"Correct their spelling, or leave them out. If a library passes them: {_ALIGN}",
        Weight.POSSIBLE,
    ),
    Sign(
        rf"'(?P<owner>{_OF_A_LIBRARY})' object has no attribute '(?P<name>\w+)'",
        "{owner} has no {name}, as when two libraries, or a library and a model's own code, are "
        "of releases that do not fit.",
        _ALIGN,
        Weight.POSSIBLE,
    ),
    Sign(
        r"'type' object is not subscriptable|unsupported operand type\(s\) for \|: '(?:type|_\w+)'",
        "The code uses type annotations that this Python is too old for.",
        "Use Python 3.10 or newer, or an older release of the package.",
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
