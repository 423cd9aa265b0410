"""An adapter is aimed at modules that the model lacks, or that cannot take one."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 124

_NAMES = "Print the model, and name its linear layers in target_modules, or use 'all-linear'."
_SIGNS = (
    Sign(
        r"Target modules (?P<names>.{1,200}?) not found in the base model",
        "The model has no module named {names}.",
        f"{_NAMES} For a saved adapter, load the base model that it was trained on.",
        Weight.CERTAIN,
    ),
    Sign(
        r"Target module (?P<name>\w+)\(",
        "target_modules matches a {name}, which peft cannot adapt.",
        _NAMES,
    ),
    Sign(
        r"Please specify `target_modules`",
        "peft has no default targets for this architecture.",
        _NAMES,
        Weight.CERTAIN,
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
