"""The errors that each process raised, in order, from their interleaved lines."""

import re
import sys
from collections import deque
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache

_MAX_ERRORS = 2**13
_MAX_TEXTS = 256
_MAX_TEXT = 2**14
_MAX_MESSAGE = 1000
_FRAME_LINES = 60
_EXCERPT_LINES = 2
"""An excerpt often keeps the line that raised, and no frame above it."""
_STEPS = 3
"""Lines of training's progress after an error, which show that the job outlived it."""

_FRAME = re.compile(r"\.pyx?(?:\"?, line \d+, in|:\d+,? in| in) ([\w.<>]+)")
_PLACE = re.compile(r'File "(.+)", line (\d{1,9}), in (\S+)')
_NAME = r"(?:[\w<>]{1,60}\.){0,9}"
_HEADER = re.compile(
    _NAME + r"((?:[A-Z]\w{0,60})?(?:Error|Exception|Interrupt))(?:\(\w+\))?(?:: ?(.*)|$)"
)
_ANY_HEADER = re.compile(_NAME + r"([A-Z][a-z]\w{1,60}|(?<=\.)\w{1,60}(?=:))(?:: (.*)|$)")
_LATE_HEADER = re.compile(r"(?<![\w.'\"`])" + _NAME + r"([A-Z]\w{0,60}(?:Error|Exception)): (.*)")
_THROWN = re.compile(r"terminate called after throwing an instance of '(?:\w+::)*(\w+)")
_ASSERTED = re.compile(r": Assertion `(.{1,300})' failed")
_CHAINED = ("During handling of the above", "The above exception was the", "Original Traceback")
_IGNORED = ("Exception ignored ", "--- Logging error", "Error in atexit")
_WARNING = re.compile(r"\bWARN(?:ING)?\b|(?:^|\[)W\d{3,4} ")
_PROGRESS = re.compile(r"(?i:\b(?:step|iter|iteration|epoch|loss)\b\W{1,4}\d)|\d(?:it/s|s/it)")
_OUTERMOST = ("<module>", "_run_module_as_main", "_bootstrap", "_wrap", "wrapper")
_BACKWARD = "the backward pass"
"""DDP reduces from C++, so no frame names its collective."""
_NOT_COLLECTIVES = ("wrapper", "wait", "_object_to_tensor", "init_process_group")

_TIMEOUT = re.compile(
    r"Timed out waiting \d+ ?ms for|collective operation timeout|failed to pass monitoredBarrier"
    r"|successfully reached monitoredBarrier|ncclUniqueId.*(?:[tT]imeout|timed out)"
    r"|Application timeout caused|Operation timed out"
)
_PEER = re.compile(
    r"Connection (?:was likely )?(?:closed|reset)|Broken pipe|ncclRemoteError|remote process exi"
    r"|communicator was aborted|[Ff]ailed to recv|Socket (?:closed|Timeout)|pair\.cc.*Read error"
    r"|connection to the C10d store has failed|waiting for clients|store based barrier"
    r"|client socket has (?:timed out|failed)|wait timeout after|Stop_waiting response"
)
_OF_COMMUNICATION = re.compile(r"RuntimeError|Dist\w*Error|Rendezvous|runtime_error|IoE|TimeoutE")
_RELAYED = re.compile(
    r"ChildFailedError|Process(?:Raised|Exited)Exception|SignalException|KeyboardInterrupt"
    r"|CalledProcessError|Ray(?:Task|Actor)Error|Actor(?:Died|Unavailable)Error|WorkerGroupError"
    r"|TrainingFailedError|WorkerCrashedError|CheckpointException|EngineDeadError|SystemExit"
)


class Role(Enum):
    """Whether an error is a cause, or only follows from another process's."""

    OWN = "its own error"
    TIMEOUT = "timed out"
    PEER = "lost the connection to a peer"
    RELAYED = "passed on another process's end"


@dataclass
class Raised:
    """One error of one process."""

    writer: str
    type: str
    message: str
    role: Role
    collective: str | None = None
    """The function of torch.distributed that it was raised in."""
    traced: bool = False
    uncaught: bool = False
    """The traceback starts where a process does, which a caught error's seldom does."""
    fatal: bool = False
    """torch labelled the traceback, which it does only as the process ends."""
    ignored: bool = False
    outlived: bool = False
    text: str = ""
    places: tuple[tuple[str, int, str], ...] = ()
    """The file, line and function of its innermost frames, outermost first."""


@dataclass
class _Process:
    """How far one process is into a traceback."""

    frames: deque[str] = field(default_factory=lambda: deque(maxlen=_FRAME_LINES))
    places: deque[tuple[str, int, str]] = field(default_factory=lambda: deque(maxlen=_FRAME_LINES))
    outermost: str | None = None
    collective: str | None = None
    tracing: bool = False
    after_frame: bool = False
    ignoring: bool = False
    chained: bool = False
    last: Raised | None = None


class Tracebacks:
    """Puts each process's interleaved lines back together into its errors."""

    def __init__(self) -> None:
        self.errors: list[Raised] = []
        self._processes: dict[str, _Process] = {}
        self._latest: Raised | None = None
        self._with_text: list[Raised] = []
        self._watched: dict[str, list[tuple[Raised, int]]] = {}

    @property
    def idle(self) -> bool:
        """Whether lines without an error in them can be passed over."""
        return not self._watched and not self._latest

    def settle(self) -> None:
        """A process or a file has ended, so later progress is not that of the errors so far."""
        self._watched.clear()
        self._latest = None

    def read(self, writer: str, prefix: str, text: str, speaker: str = "") -> None:
        """`speaker` is the process whose error a launcher is repeating."""
        if len(self._processes) > _MAX_ERRORS:
            self._processes.clear()
        process = self._processes.get(writer) or self._processes.setdefault(writer, _Process())
        # A line without a label goes on with a rank's message only if no logger began it anew.
        if not writer and self._latest and self._latest.fatal and prefix.strip("> "):
            self._latest = None
        frame = None
        if ".py" in text:
            frame = _FRAME.search(text)
        if text.startswith(_CHAINED):
            process.chained = True
        elif text.startswith(_IGNORED):
            process.ignoring = True
        elif "Traceback (most recent" in text:
            process.ignoring |= bool(_WARNING.search(prefix))
            process.tracing, process.outermost, process.collective = True, None, None
            process.frames.clear()
            process.places.clear()
        elif frame:
            if not process.tracing:
                process.frames.clear()
            process.tracing = True
            process.outermost = process.outermost or frame[1]
            if place := _PLACE.search(text, 0, 1000):
                process.places.append(_place(*place.groups()))
            if "distributed_c10d.py" in text and frame[1] not in _NOT_COLLECTIVES:
                # One collective may call another, and the outer one is what the script called.
                if process.collective in (None, _BACKWARD):
                    process.collective = frame[1]
            elif frame[1] == "backward" and "torch/autograd/" in text:
                process.collective = _BACKWARD
        if header := self._header(process, text, bool(frame)):
            self._raise(process, speaker or writer, prefix, *header)
        else:
            # Ranks print the same frames, so one copy serves them all.
            process.frames.append(sys.intern(text[:300]))
            if not process.tracing and len(process.frames) > _EXCERPT_LINES:
                process.frames.popleft()
            error = process.last if writer else self._latest
            if error and not process.tracing:
                self._extend(error, text)
        process.after_frame = bool(frame)
        if self._watched and not header and _PROGRESS.search(text, 0, 300):
            self._progress(writer)

    def _header(self, process: _Process, text: str, is_frame: bool) -> tuple[str, str] | None:
        """The type and message, if this line is the one that names an exception."""
        match = None
        if "Error" in text or "Exception" in text or "Interrupt" in text:
            match = _HEADER.match(text)
            if not match and process.tracing and not text.startswith(("except", "#", "raise")):
                match = _LATE_HEADER.search(text)
            elif match and match[1] == "Error" and not process.tracing:
                return None
        if not match and process.tracing and not is_frame and not process.after_frame:
            odd = _ANY_HEADER.fullmatch(text)
            # A word with one capital is likelier the start of somebody's sentence.
            if odd and re.search(r"[a-z][A-Z]|\.", text.partition(":")[0]):
                match = odd
        if match:
            return match[1], match[2] or ""
        if "Assertion `" in text and (asserted := _ASSERTED.search(text)):
            return "Assertion", asserted[1]
        if "terminate" in text and (thrown := _THROWN.search(text)):
            return thrown[1], ""
        return None

    def _raise(self, process: _Process, writer: str, prefix: str, kind: str, message: str) -> None:
        """End a traceback with this error. A chained error takes the place of its cause."""
        message = message[:_MAX_MESSAGE]
        error = Raised(writer, kind, message, _role(kind, message), process.collective)
        error.traced, error.uncaught = process.tracing, process.outermost in _OUTERMOST
        error.fatal = process.tracing and prefix.rstrip().endswith(f"[{writer}]:")
        error.ignored = process.ignoring or bool(_WARNING.search(prefix))
        error.text = "\n".join([*process.frames, f"{kind}: {message}"])
        error.places = tuple(process.places)
        if process.chained and (cause := process.last) and self._forget(cause):
            error.text = f"{cause.text[-_MAX_TEXT // 2 :]}\n{error.text}"
            error.uncaught |= cause.uncaught
            error.ignored |= cause.ignored
            # Cleaning up after an error fails too, and frameworks wrap a peer's error in their own.
            if error.role is not Role.OWN or cause.role in (Role.PEER, Role.TIMEOUT):
                error.type, error.message, error.role = cause.type, cause.message, cause.role
                error.collective, error.writer = cause.collective, cause.writer or writer
                error.places = cause.places
        process.frames.clear()
        process.places.clear()
        process.tracing = process.ignoring = process.chained = False
        process.outermost = process.collective = None
        process.last = self._latest = error
        self._keep(error)

    def _forget(self, error: Raised) -> bool:
        for index in range(len(self.errors) - 1, -1, -1):
            if self.errors[index] is error:
                del self.errors[index]
                return True
        return False

    def _keep(self, error: Raised) -> None:
        """Past each limit the middle goes: the first errors and the last are the telling ones."""
        self.errors.append(error)
        if len(self.errors) > _MAX_ERRORS:
            del self.errors[_MAX_ERRORS // 2 : 3 * _MAX_ERRORS // 4]
        if error.role is not Role.OWN:
            error.text = error.text[-_MAX_MESSAGE // 2 :]
            return
        self._with_text.append(error)
        if len(self._with_text) > _MAX_TEXTS:
            self._with_text.pop(_MAX_TEXTS // 2).text = ""
        if not error.fatal:
            watched = self._watched.setdefault(error.writer, [])
            watched.append((error, 0))
            del watched[:-_MAX_TEXTS]

    def _extend(self, error: Raised, text: str) -> None:
        """Add a line that continues an error's message."""
        if not error.text:
            return
        # C++ gives its message on the next line, and so does a heading that ends in a colon.
        heading = error.message.endswith(":") and error.text.endswith(error.message)
        if heading or (not error.message and text.startswith("what():")):
            more = text.removeprefix("what():").strip()
            error.message = f"{error.message} {more}".strip()[:_MAX_MESSAGE]
        if error.role is Role.OWN and text.startswith(("what():", "ncclRemoteError")):
            error.role = _role(error.type, f"{error.message} {text[:_MAX_MESSAGE]}")
        most = _MAX_TEXT if error.role is Role.OWN else _MAX_MESSAGE
        if len(error.text) < most:
            error.text += f"\n{text[: _MAX_TEXT // 4]}"
        elif error is self._latest:
            self._latest = None

    def _progress(self, writer: str) -> None:
        """Count a line of training's progress against the errors that it follows."""
        writers = {writer, ""} if writer else set(self._watched)
        for key in writers:
            counted = [(error, steps + 1) for error, steps in self._watched.pop(key, [])]
            for error, steps in counted:
                error.outlived = steps >= _STEPS
            if left := [each for each in counted if each[1] < _STEPS]:
                self._watched[key] = left


@lru_cache(maxsize=4096)
def _place(file: str, line: str, function: str) -> tuple[str, int, str]:
    """Ranks print the same frames, so one copy serves them all."""
    return file, int(line), function


def _role(kind: str, message: str) -> Role:
    if _RELAYED.fullmatch(kind):
        return Role.RELAYED
    if _OF_COMMUNICATION.match(kind) or "NCCL" in message:
        if _TIMEOUT.search(message):
            return Role.TIMEOUT
        if _PEER.search(message) or kind.startswith("Rendezvous"):
            return Role.PEER
    return Role.OWN
