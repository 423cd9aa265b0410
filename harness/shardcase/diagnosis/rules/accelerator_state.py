"""accelerate keeps one state for the whole process, and it was reset or set twice."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence
from shardcase.diagnosis.signs import Sign, claims

ORDER = 107

_SIGNS = (
    Sign(
        r"(?:Accelerator|Partial)State[`']? object has no attribute",
        "accelerate's shared state was reset after an Accelerator was made. Building "
        "TrainingArguments does that.",
        "Build TrainingArguments before any Accelerator, or use trainer.accelerator. In a "
        "notebook, restart the kernel. Old releases of accelerate need an upgrade.",
    ),
    Sign(
        r"AcceleratorState has already been initialized|already has an initialized `Accelerator`"
        r"|`Accelerator` should only be initialized inside your training function",
        "An Accelerator was made earlier in this process.",
        "Make only one, inside the training function, and restart a notebook's kernel.",
    ),
    Sign(
        r"must initialize the accelerate state by calling"
        r"|make sure to properly initialize your acc",
        "accelerate was used before any Accelerator was made.",
        "Call Accelerator() or PartialState() first.",
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
