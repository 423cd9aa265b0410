"""The keys of DeepSpeed's file that the installed release refuses or ignores, from its source."""

import re
from collections.abc import Iterator

from shardcase.preflight.files import AUTO, FALSE, TRUE, Config
from shardcase.preflight.findings import Findings, Remark
from shardcase.preflight.release import Release
from shardcase.results.preflight import Problem

_ZERO = "zero_optimization"
# The sections whose pydantic models forbid other keys, in the releases that have the model.
_STRICT = {
    _ZERO: ("zero/config.py", "DeepSpeedZeroConfig"),
    f"{_ZERO}.offload_param": ("zero/offload_config.py", "DeepSpeedZeroOffloadParamConfig"),
    f"{_ZERO}.offload_optimizer": ("zero/offload_config.py", "DeepSpeedZeroOffloadOptimizerConfig"),
    "fp16": ("precision_config.py", "DeepSpeedFP16Config"),
    "bf16": ("precision_config.py", "DeepSpeedBF16Config"),
    "bfloat16": ("precision_config.py", "DeepSpeedBF16Config"),
}
_REMOVED = {"": "_REMOVED_TOP_LEVEL_CONFIG_KEYS", f"{_ZERO}.": "_REMOVED_ZERO_CONFIG_KEYS"}
_PASSED_ON = ("optimizer.params.", "scheduler.params.")
_COMMENT = re.compile(r"\W|_|comment")


def check(file: Config, release: Release) -> Findings:
    reported = dict(_removed(file, release))
    for key, problem in _strict(file, release):
        reported.setdefault(key, problem)
    yield from reported.values()
    misplaced = list(_misplaced(file, release))
    for key in misplaced:
        yield Remark(f"{file.place(key)}: {key} is ignored here. It belongs in {_ZERO}.")
    settled = [*reported, *misplaced]
    for key in ignored(file, release):
        if not any(f"{key}.".startswith(f"{above}.") for above in settled):
            settled.append(key)
            if not _COMMENT.match(key.rpartition(".")[2]):
                yield release.ignores(file, key, _names(release))


def ignored(file: Config, release: Release) -> list[str]:
    """The keys that its source never names."""
    names = _names(release)
    keys = [key for key in file.paths() if not key.startswith(_PASSED_ON)]
    return [key for key in keys if key.rpartition(".")[2] not in names]


def _names(release: Release) -> frozenset[str]:
    return release.names(
        "**/*config.py", "**/constants.py", "module_inject/auto_ep_presets/base.py"
    )


def _removed(file: Config, release: Release) -> Iterator[tuple[str, Problem]]:
    present = set(file.paths())
    for above, table in _REMOVED.items():
        for name in sorted(release.table_keys("runtime/config.py", table)):
            if (key := above + name) in present:
                text = f"{release.label} has removed {key}, and refuses a file that has it."
                remedy = "Remove it, or use an earlier release."
                yield key, Problem(explanation=f"{file.place(key)}: {text}", remedy=remedy)


def _strict(file: Config, release: Release) -> Iterator[tuple[str, Problem]]:
    for key in file.paths():
        section, _, name = key.rpartition(".")
        if section not in _STRICT:
            continue
        source, model = _STRICT[section]
        fields, value = release.fields(f"runtime/{source}", model), file.get(key)
        if not fields or value == AUTO:  # the models drop "auto" before they look at its key
            continue
        if name not in fields:
            yield key, release.refuses(file, key, fields)
        elif wanted := _wanted(fields[name], value):
            text = f"{file.place(key)}: {release.label} refuses {value!r} for {key}."
            yield key, Problem(explanation=text, remedy=f"Give {wanted}.")


def _wanted(annotation: str, value: object) -> str | None:
    """What pydantic wants in place of this value, if it would not convert it."""
    if annotation.startswith("Optional["):
        if value is None:
            return None
        annotation = annotation.removeprefix("Optional[").removesuffix("]")
    if annotation == "bool" and str(value).lower() not in TRUE + FALSE:
        return "true or false"
    if annotation == "int":
        if isinstance(value, float) and value.is_integer():
            return None
        if not isinstance(value, int) and not re.fullmatch(r"-?[\d_]+(\.0*)?", str(value)):
            return "a whole number"
    return None


def _misplaced(file: Config, release: Release) -> Iterator[str]:
    source, model = _STRICT[_ZERO]
    for name in file.data:
        inner = name in release.fields(f"runtime/{source}", model)
        if inner and name not in release.names("runtime/constants.py"):
            yield name
