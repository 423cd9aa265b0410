"""A first signature for a failure: enough to reproduce it, for its author to tighten."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from shardcase.cases.schema import Symptom
from shardcase.launch.outcome import Failure, Frame

# As in shardcase_fixtures.script, which the controller cannot import: it needs torch.
OWN_CHECK = "the script's own check"
# Addresses, paths and measured values differ from run to run.
_VARYING = re.compile(r"0x[0-9a-f]+|(?<![\w])/[^\s'\"]+|-?\d+\.(?:\d+e[-+]?\d+|\d{3,})")
_LONGEST = 100


@dataclass(frozen=True)
class Draft:
    symptom: Symptom
    keys: dict[str, str | list[str]]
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
    if failure.type == "Mismatch" and ": " in failure.message:
        name, _, rest = failure.message.partition(": ")
        own = re.match(r"is ['\"](.*)['\"], but the reference has 'passed'$", rest, re.DOTALL)
        return _difference(own[1]) if own else Draft("silent", {"difference": name})
    place = _telling(failure.frames, packages)
    message = pattern(failure.message)
    compared = bool(place and "/testing/" in place)  # the script's own check, made with a helper
    if failure.kind != "exception" or not place or not message or compared:
        return None
    keys: dict[str, str | list[str]] = {"type": failure.type, "message": message, "frame": place}
    return Draft("error", keys, _package(place))


def own_check(kind: str, message: str) -> Draft:
    return _difference(f"{kind}: {message}")


def _difference(outcome: str) -> Draft:
    # The harness quotes the outcome, which may escape quotes and line ends in it.
    plain = re.split(r"['\"\\\n]", outcome)[0]
    return Draft("silent", {"difference": OWN_CHECK, "message": pattern(plain)})


def pattern(message: str) -> str:
    """A regular expression for the message's first line."""
    line = message.strip().partition("\n")[0]
    line = line if len(line) <= _LONGEST else line[:_LONGEST].rpartition(" ")[0] or line[:_LONGEST]
    fixed = [re.sub(r"[.^$*+?{}\[\]\\|()]", r"\\\g<0>", part) for part in _VARYING.split(line)]
    return r"\S+".join(fixed).strip()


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
