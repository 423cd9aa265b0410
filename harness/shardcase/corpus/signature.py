"""What a failure looks like: a trigger's, a known finding's or a predicted one's."""

import linecache
import re
import signal as signals
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from shardcase.launch.outcome import Failure, Frame
from shardcase.worker.places import FIXTURES, PACKAGE

_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python[\d.t]+/(?!(site|dist)-packages/)|^<frozen ")


def _pattern(text: str) -> str:
    try:
        compiled = re.compile(text)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    if compiled.search(""):
        raise ValueError("matches the empty text, so it tells no failure from another")
    return text


def _signal(name: str) -> str:
    if name not in signals.Signals.__members__:
        raise ValueError("is not a signal name such as 'SIGSEGV' or 'SIGABRT'")
    return name


def listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


Pattern = Annotated[str, AfterValidator(_pattern)]
Place = Annotated[str, Field(pattern=r"^[^:]+\.py(:[^:]+)?$")]
# A list of one may be written without its brackets.
OneOrMore = BeforeValidator(listed, json_schema_input_type=str | list[str])


class Table(BaseModel):
    model_config = ConfigDict(
        defer_build=True,  # a command uses few of the models, and should not wait for the rest
        extra="forbid",
        frozen=True,
        strict=True,
        use_attribute_docstrings=True,
    )


class Signature(Table):
    """An exception, a signal, a hang or a difference from a reference. A key that is left out
    allows anything."""

    type: str | list[str] | None = None
    """The exception's class name."""
    message: Annotated[list[Pattern], OneOrMore] = []
    """Regular expressions, all of which must be found in the message."""
    frame: Place | None = None
    """An upstream frame of the traceback: `package/file.py`, or `package/file.py:function`."""
    signal: Annotated[list[Annotated[str, AfterValidator(_signal)]], OneOrMore] = []
    """The signals, one of which kills a rank."""
    hang: Annotated[list[Place], OneOrMore] = []
    """Upstream frames, in each of which some rank waits at the deadline."""
    difference: str | None = None
    """The name of the comparison with the reference that fails."""
    allow_nan: bool = False
    """Whether a NaN counts as that difference."""

    def departure(self, failure: Failure, own: Path) -> str | None:
        """How the failure departs from this, if it does. `own` is the scenario's folder."""
        got, upstream = f"got {failure.headline}", upstream_end(failure.frames, own)
        if self.signal and failure.kind == "signal" and failure.frames and not upstream:
            return f"{failure.type} came in the case's own code, at {failure.frames[-1]}"
        if (types := self.signal or listed(self.type or [])) and failure.type not in types:
            return f"expected {' or '.join(types)}, {got}"
        if self.hang and failure.kind != "hang":
            return f"expected a hang, {got}"
        if slow := slowness(failure, own):
            return slow
        waits = [frame for stack in failure.stacks.values() for frame in upstream_end(stack, own)]
        if empty := [place for place in self.hang if not _holds(waits, place)]:
            return f"the ranks hung, but none in {', '.join(empty)}"
        if self.difference:
            types = ["Mismatch", "NanMismatch"] if self.allow_nan else ["Mismatch"]
            named = failure.message.startswith(f"{self.difference}: ")
            if not (is_comparison(failure) and named and failure.type in types):
                return f"expected {self.difference!r} to differ from the reference, {got}"
            stated = self.message and all(re.search(p, failure.headline) for p in self.message)
            if failure.difference == "form" and not stated:
                return f"{self.difference!r} is malformed, which is no wrong value; {got}"
        for pattern in self.message:
            if not re.search(pattern, failure.message):
                return f"the message does not match '{pattern}'; {got}"
        if self.frame and not _holds(self._candidates(failure, own), self.frame):
            where = failure.frames[-1] if failure.frames else "no frame"
            return f"it was not raised by upstream's code under {self.frame}, but at {where}"
        return None

    def _candidates(self, failure: Failure, own: Path) -> list[Frame]:
        """The frames among which `frame` is looked for."""
        return failure.frames


def is_comparison(failure: Failure) -> bool:
    compared = any(Path(f.path).parent == FIXTURES / "reference" for f in failure.frames[-1:])
    return compared and failure.type in ("Mismatch", "NanMismatch", "AssertionError")


def slowness(failure: Failure, own: Path) -> str | None:
    """Why a missed deadline is no hang, in which every rank waits in upstream's code."""
    if failure.working:
        return f"it is slow, not hung: rank {failure.working[0]} was still working at the deadline"
    for rank, stack in failure.stacks.items():
        frames = [frame for frame in stack if not _STANDARD_LIBRARY.search(frame.path)]
        if frames and not upstream_end(frames, own) and not _waits_for_torch(stack[-1]):
            return f"it is no hang of upstream's: rank {rank} was in its own code, at {frames[-1]}"
    return None


def _waits_for_torch(frame: Frame) -> bool:
    """These have no Python frame. On a GPU, reading a result is where a collective blocks."""
    line = linecache.getline(frame.path, frame.line)
    return bool(re.search(r"\.(wait|item|cpu|tolist|synchronize)\(", line))


def upstream_end(frames: Sequence[Frame], own: Path) -> list[Frame]:
    """The frames after the last of the case's own.

    An error from a callback or a shim passes through upstream's frames, but ends elsewhere.
    """
    end: list[Frame] = []
    for frame in frames:
        # An environment may lie below a script's folder.
        in_case = any(
            frame.path.startswith(f"{each}/") and "-packages/" not in frame.path[len(str(each)) :]
            for each in (own, FIXTURES, PACKAGE)
        )
        if in_case or frame.file == "unittest/mock.py":
            end = []
        else:
            end.append(frame)
    return end


def _holds(frames: Sequence[Frame], place: str) -> bool:
    return any(frame.is_at(place) for frame in frames)
