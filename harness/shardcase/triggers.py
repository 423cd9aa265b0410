"""The one trigger of a case that a command works on."""

from shardcase.cases.loading import Case
from shardcase.errors import unknown


def trigger_of(case: Case, name: str | None) -> str:
    triggers = [each for each, variant in case.file.variants.items() if variant.role == "trigger"]
    if name is not None and name not in triggers:
        raise unknown("trigger", name, triggers)
    return name or triggers[0]
