"""The model's own attribute was asked of its wrapper, or the wrapper's of the bare model."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 106

_WRAPPERS = "DistributedDataParallel|DataParallel|Float16Module"
_SIGNS = (
    Sign(
        rf"'(?P<wrapper>{_WRAPPERS})' object has no attribute '(?P<name>(?!_)\w+)'",
        "{name} was asked of the {wrapper} around the model.",
        "Use model.module.{name}, or accelerator.unwrap_model(model). Keep calling the wrapper "
        "for the forward pass in training.",
    ),
    Sign(
        r"'(?P<model>(?!NoneType)\w+)' object has no attribute '(?P<name>module|no_sync)'",
        "The code expects a wrapper such as DDP, and has the bare {model}.",
        "Start it under a launcher with several ranks, or unwrap only where there is a wrapper.",
        Weight.POSSIBLE,
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
