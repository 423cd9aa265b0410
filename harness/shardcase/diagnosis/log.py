"""The facts that one pass over a log keeps. Their size is bounded, whatever the log's."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from shardcase.diagnosis.decoding import Line, parse, pieces
from shardcase.diagnosis.job import Job
from shardcase.diagnosis.routine import Routine, without_digits
from shardcase.diagnosis.sources import Source
from shardcase.diagnosis.wording import LOOK_BACK, Fields, Wording, squashed

_T = TypeVar("_T")

_MAX_MESSAGE = 2**17
_MAX_ERRORS = 64
_LAST_LINES = 30
_MAX_FRAMES = 4096
_MAX_FIELD_CHARACTERS = 2**19

# Python's own tracebacks, then Jupyter's, rich's and pytest's, with the white space removed.
_FRAME = re.compile(r"\.py(?:[\"']?,line\d{1,7},in|:\d{1,7}\]?[,:]?in|in)([\w.<>]{1,80})")
_PATH = re.compile(r"[\w./-]*")
_WORD = re.compile(r"\w*")


@dataclass(frozen=True)
class Error:
    type: str
    message: str


@dataclass
class Log:
    """What the rules may ask about a log."""

    messages: dict[Wording, dict[tuple[tuple[str, str], ...], None]] = field(default_factory=dict)
    frames: dict[tuple[str, str], None] = field(default_factory=dict)
    """The end of each frame's path, and the text that starts with its function."""
    errors: dict[Error, None] = field(default_factory=dict)
    job: Job = field(default_factory=Job)
    last_lines: deque[str] = field(default_factory=lambda: deque(maxlen=_LAST_LINES))

    def said(self, *wordings: Wording) -> list[Fields]:
        """The distinct messages in any of these wordings."""
        return [dict(fields) for wording in wordings for fields in self.messages.get(wording, ())]

    def passed_through(self, place: str) -> bool:
        """Whether a traceback has a frame at `path` or `path:function`, or in a `package/`."""
        path, _, function = place.partition(":")
        return any(
            (file.endswith(path) or (path.endswith("/") and path in file))
            and (rest.startswith(function) or f".{function}" in rest)
            for file, rest in self.frames
        )


def read_log(
    sources: Iterable[Source], wordings: Iterable[Wording], error_types: Iterable[str] = ()
) -> Log:
    """`error_types` are exceptions to look for even if their names do not end as most do."""
    odd = [re.escape(kind) for kind in error_types if not kind.endswith(("Error", "Exception"))]
    headers = re.compile(
        "|".join(f"{end}:" for end in ("Error", "Exception", *odd)) + "|Traceback "
    )
    log = Log({wording: {} for wording in wordings})
    routine = Routine(partial(_is_telling, log, headers))
    text, start = "", 0
    for source in sources:
        log.job.begin(source.writer)
        for piece in pieces(source.stream, source.name):
            # After an error, routine lines count too: they show that the job outlived it.
            if log.job.tracebacks.idle:
                lines, block = parse(routine.shortened(piece))
            else:
                lines, block = parse(piece)
            log.job.read(lines, block)
            log.last_lines.extend((p + t)[:500] for _, p, t in lines[-_LAST_LINES:] if t)
            # The end of the text waits for the next block, so that no message is read in part.
            if len(text) >= _MAX_MESSAGE * 6 + LOOK_BACK:
                stop = len(text) - _MAX_MESSAGE
                _scan(log, headers, text, start, stop)
                text, start = text[stop - LOOK_BACK :], LOOK_BACK
            text += block
    _scan(log, headers, text, start, len(text))
    return log


def _is_telling(log: Log, headers: re.Pattern[str], lines: list[Line], text: str) -> bool:
    """Whether these lines could add to what is known, with their own digits or with others."""
    if log.job.notices(lines, text) or headers.search(text):
        return True
    skeleton = without_digits(squashed(text))
    # A message without fields says nothing new the second time.
    wanted = (wording for wording, kept in log.messages.items() if () not in kept)
    return any(without_digits(wording.anchor) in skeleton for wording in wanted)


def _scan(log: Log, headers: re.Pattern[str], text: str, start: int, stop: int) -> None:
    """Keep the messages, frames and errors that begin in `text[start:stop]`."""
    dense = squashed(text)
    for wording, kept in log.messages.items():
        if wording.anchor in dense:
            length = 4000 if ":list}" in wording.template else 128
            most = _MAX_FIELD_CHARACTERS // length
            for fields in wording.find(text, start, stop):
                _keep(kept, tuple(fields.items()), most)
                if not fields:
                    break
    for frame in _FRAME.finditer(dense):
        path = _before(_PATH, dense, frame.start(), 120)
        _keep(log.frames, (f"{path}.py", frame[1]), _MAX_FRAMES)
    header = headers.search(text, start)
    while header and header.start() < stop:
        following = headers.search(text, header.end())
        if header[0].endswith(":"):
            # An error may quote another on its own line, and its message goes on past that.
            end = len(text)
            if following:
                end = following.start()
                if "\n" not in text[header.end() : end]:
                    end = min(end + 1000, len(text))
            name = _before(_WORD, text, header.start(), 60) + header[0][:-1]
            message = text[header.end() : min(end, header.end() + _MAX_MESSAGE)]
            _keep(log.errors, Error(name, message.strip()), _MAX_ERRORS)
        header = following


def _before(characters: re.Pattern[str], text: str, end: int, most: int) -> str:
    match = characters.match(text[max(0, end - most) : end][::-1])
    return match[0][::-1] if match else ""


def _keep(kept: dict[_T, None], item: _T, most: int) -> None:
    """Past the limit the middle goes: a log's first facts and its last are the telling ones."""
    kept[item] = None
    if len(kept) > most:
        for old in list(kept)[most // 2 : 3 * most // 4]:
            del kept[old]
