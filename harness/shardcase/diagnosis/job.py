"""What became of each process of a job, gathered line by line."""

from shardcase.diagnosis import collectives
from shardcase.diagnosis.decoding import Line
from shardcase.diagnosis.launchers import Handling, Launchers
from shardcase.diagnosis.tracebacks import Tracebacks

_ERROR_CUES = ("Error", "Exception", "Traceback", "Interrupt", "terminate", "Assertion", ".py")
_MAX_WRITERS = 2**17


def _launcher_cues(lines: list[Line], text: str) -> list[Handling]:
    # A launcher's line may look like nothing but prefixes, and is then absent from the text.
    bare = {prefix for _, prefix, rest in lines if not rest}
    return Launchers.cues_in(text + "".join(bare))


class Job:
    """The three readers of a job's lines, and the writers that were seen."""

    def __init__(self) -> None:
        self.tracebacks = Tracebacks()
        self.launchers = Launchers()
        self.calls = collectives.Calls()
        self.writers: set[str] = set()
        self.files = 0
        self._writer = ""

    def begin(self, writer: str) -> None:
        """Start on a file, whose unlabelled lines are `writer`'s."""
        self._writer = writer
        self.files += 1
        self.writers.add(writer)
        self.tracebacks.settle()

    def notices(self, lines: list[Line], text: str) -> bool:
        """Whether these lines may tell of an error, a collective or a launcher's action."""
        cues = (*_ERROR_CUES, *collectives.CUES)
        return any(cue in text for cue in cues) or bool(_launcher_cues(lines, text))

    def read(self, lines: list[Line], text: str) -> None:
        """Hand each line of a block to the readers that may have a use for the block."""
        tracebacks, launchers = self.tracebacks, self.launchers
        if len(self.writers) < _MAX_WRITERS:
            self.writers.update(line[0] for line in lines)
        cues = _launcher_cues(lines, text)
        has_calls = any(cue in text for cue in collectives.CUES)
        has_errors = not tracebacks.idle or any(cue in text for cue in _ERROR_CUES)
        if not (cues or has_calls or has_errors):
            return
        for label, prefix, line in lines:
            writer = label or self._writer
            if label.startswith("rank") and self._writer.startswith(("local", "task")):
                launchers.ranks.setdefault(self._writer, int(label[4:]))
            if has_calls:
                self.calls.read(writer, prefix + line)
            if has_errors and line:
                count = len(tracebacks.errors)
                tracebacks.read(writer, prefix, line, launchers.speaker)
                if len(tracebacks.errors) > count and "Task" not in tracebacks.errors[-1].type:
                    launchers.speaker = ""
            if cues:
                count = len(launchers.exits)
                launchers.read(prefix + line, cues)
                if len(launchers.exits) > count:
                    tracebacks.settle()

    def ranks(self) -> set[int]:
        """The ranks whose output this log would hold."""
        named = (self.launchers.rank_of(w) for w in self.writers)
        exited = (self.launchers.rank_of(each.writer) for each in self.launchers.exits)
        return {rank for rank in (*named, *exited) if rank is not None} | self.launchers.started()
