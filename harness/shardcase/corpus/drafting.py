"""A new case.toml, with a first signature for its author to tighten."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import tomli_w
from packaging.utils import canonicalize_name

from shardcase._support.masking import masked
from shardcase.corpus.loading import Case, load_case
from shardcase.corpus.schema import Symptom
from shardcase.environments.spec import TORCH, Spec
from shardcase.launch.outcome import Failure, Frame

# As in shardcase_fixtures.script, which the controller cannot import: it needs torch.
OWN_CHECK = "the script's own check"
# Addresses, paths, measured values and masked secrets differ from run to run.
_VARYING = re.compile(r"\*\*\*|0x[0-9a-f]+|(?<![\w])/[^\s'\"]+|-?\d+\.(?:\d+e[-+]?\d+|\d{3,})")
_LONGEST = 100


@dataclass(frozen=True)
class Draft:
    symptom: Symptom
    keys: Mapping[str, object]
    package: str | None = None
    """Of the deepest frame outside torch."""


def drafted(failure: Failure, packages: Collection[str]) -> Draft | None:
    """None if the failure lies in the script's own code, which no signature may accept."""
    if failure.kind == "signal":
        return Draft("crash", {"signal": failure.type})
    if failure.kind == "hang":
        waits = [_telling(stack, packages) for stack in failure.stacks.values()]
        places = sorted({place for place in waits if place})
        return Draft("hang", {"hang": places}, _package(places[0])) if places else None
    if failure.type in ("Mismatch", "NanMismatch") and ": " in failure.message:
        name, _, rest = failure.message.partition(": ")
        own = re.match(r"is ['\"](.*)['\"], but the reference has 'passed'$", rest, re.DOTALL)
        keys = {"difference": name, "allow_nan": failure.type == "NanMismatch"}
        keys |= {"message": pattern(rest)} if failure.difference == "form" else {}
        return _difference(own[1]) if own else Draft("silent", keys)
    place = _telling(failure.frames, packages)
    message = pattern(failure.message)
    compared = bool(place and "/testing/" in place)  # the script's own check, made with a helper
    if failure.type == "ModuleNotFoundError":
        return None
    if failure.kind != "exception" or not place or not message or compared:
        return None
    return Draft(
        "error", {"type": failure.type, "message": message, "frame": place}, _package(place)
    )


def own_check(kind: str, message: str) -> Draft:
    return _difference(f"{kind}: {message}")


def _difference(outcome: str) -> Draft:
    # The harness quotes the outcome, which may escape quotes and line ends in it.
    plain = re.split(r"['\"\\\n]", outcome)[0]
    return Draft("silent", {"difference": OWN_CHECK, "message": pattern(plain)})


def pattern(message: str) -> str:
    """A regular expression for the message's first line."""
    line = masked(message).strip().partition("\n")[0]
    line = line if len(line) <= _LONGEST else line[:_LONGEST].rpartition(" ")[0] or line[:_LONGEST]
    fixed = [re.sub(r"[.^$*+?{}\[\]\\|()]", r"\\\g<0>", part) for part in _VARYING.split(line)]
    return r"\S+".join(fixed).strip()


def words(message: str) -> str:
    """The first line without what may differ between two runs that fail alike."""
    line = _VARYING.sub(" ", masked(message).strip().partition("\n")[0])
    return " ".join(re.findall(r"\b(?!nan\b|inf\b)[^\W\d]+\b", line))


def upstream_file(frame: Frame, packages: Collection[str]) -> str | None:
    """The frame's file from its package down, if that is an installed one or one of `packages`."""
    parts = PurePosixPath(frame.path.replace("\\", "/")).parts
    starts = [n + 1 for n, part in enumerate(parts) if part in ("site-packages", "dist-packages")]
    starts = starts or [n for n, part in enumerate(parts[:-1]) if part in packages]
    if not starts or not frame.path.endswith(".py") or parts[starts[-1]].startswith("shardcase"):
        return None
    return "/".join(parts[starts[-1] :])


def _telling(frames: Sequence[Frame], packages: Collection[str]) -> str | None:
    """The deepest upstream frame after the script's last, outside torch if there is one."""
    places: list[str] = []
    for frame in frames:
        if file := upstream_file(frame, packages):
            places.append(f"{file}:{frame.function}")
        elif not re.search(r"/lib/python\d|^<", frame.path) or "shardcase" in frame.file:
            places = []
    others = [place for place in places if not place.startswith("torch/")]
    return (others or places)[-1] if places else None


def _package(place: str) -> str:
    return canonicalize_name(place.partition("/")[0])


def write_case(
    folder: Path,
    head: Mapping[str, Any],
    draft: Draft,
    environments: Mapping[str, Spec],
    variants: Mapping[str, Mapping[str, Any]],
) -> Case:
    """`head` has the top-level keys. The first variant is the trigger, and gets the signature."""
    signed = {name: dict(variant) for name, variant in variants.items()}
    next(iter(signed.values()))["signatures"] = [_stated({"fidelity": "exact", **draft.keys})]
    keys = ("overrides", "preload", "variables", "cpu_variables")
    tables = {
        name: {"requirements": [line for line in spec.requirements if line != TORCH]}
        | {"python": spec.python_range or spec.python}
        | {key: getattr(spec, key) for key in keys}
        for name, spec in environments.items()
    }
    file = {"schema_version": 1, "kind": "defect", "symptom": draft.symptom, **head}
    for key, named in {
        "environments": tables,
        "shims": file.get("shims", {}),
        "variants": signed,
    }.items():
        file[key] = {name: _stated(table) for name, table in named.items()}
    (folder / "case.toml").write_text(tomli_w.dumps(_stated(file)), encoding="utf-8")
    return load_case(folder)


def _stated(table: Mapping[str, Any]) -> dict[str, Any]:
    """Without the keys that are empty or false, which every table takes as its defaults."""
    return {key: value for key, value in table.items() if value}
