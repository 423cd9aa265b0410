"""The first failure of a job, set apart from what followed it."""

from collections import defaultdict
from dataclasses import dataclass, replace
from enum import Enum, auto

from shardcase._support.masking import masked
from shardcase.diagnosis.collectives import Call, Standstill, ranks
from shardcase.diagnosis.job import Job
from shardcase.diagnosis.launchers import Exit
from shardcase.diagnosis.tracebacks import Raised, Role

_MAX_RANK = 2**17
_LABEL = (
    "The log does not say which rank. Label the output: torchrun --tee 3, deepspeed "
    "--enable_each_rank_log DIR or srun --label."
)
_TRACE = (
    "The log does not single out a rank. Pass every node's log, and run with "
    "TORCH_DISTRIBUTED_DEBUG=DETAIL, which compares the ranks' calls. On NCCL, also set "
    "TORCH_NCCL_DESYNC_DEBUG=1 and TORCH_NCCL_TRACE_BUFFER_SIZE=2000."
)
_RECORD = (
    "The log does not hold the error itself. Pass every node's whole log, standard error "
    "included, or run with PYTHONFAULTHANDLER=1 and torchrun --tee 3."
)


class Manner(Enum):
    """How the first failure showed."""

    RAISED = auto()
    KILLED = auto()
    TIMEOUT = auto()
    MISMATCH = auto()
    UNTOLD = auto()
    """Only what followed is in the log."""


@dataclass(frozen=True)
class Failure:
    """What went wrong first. `rank` is None where the log does not tell."""

    rank: int | None
    type: str
    message: str
    manner: Manner
    text: str = ""
    """The tracebacks of the errors that ended ranks, the first one's first."""
    standstill: Standstill | None = None
    followed: tuple[str, ...] = ()
    advice: str | None = None
    """What to switch on, where the log cannot tell."""
    places: tuple[tuple[str, int, str], ...] = ()
    """The frames of the error that was raised."""


def first_failure(job: Job) -> Failure | None:
    """The likeliest first failure: a rank's own error, then a signal, then a timeout.

    Peers' broken connections and the launcher's own signals only follow a failure.
    """
    errors = [error for error in job.tracebacks.errors if not error.ignored]
    own = [error for error in errors if error.role is Role.OWN]
    sure = _fatal(job, own)
    timed_out = job.calls.timed_out or any(error.role is Role.TIMEOUT for error in errors)
    failure = (
        _raised(job, sure, errors)
        or _killed(job, errors, timed_out)
        or _standstill(job, errors, timed_out)
        # Buffered output can follow the traceback that ended a process.
        or _raised(job, [error for error in reversed(own) if error.uncaught], errors)
        or _untold(job, errors)
    )
    if not failure:
        return None
    if failure.rank is None and not failure.advice and (job.ranks() or job.launchers.exits):
        failure = replace(failure, advice=_LABEL)
    message = masked(failure.message)
    return replace(failure, message=message, followed=_followed(job, errors, failure))


def _fatal(job: Job, own: list[Raised]) -> list[Raised]:
    """The errors that ended a process, the likeliest to be first at the front."""
    rank_of = job.launchers.rank_of
    last = {error.writer: error for error in job.tracebacks.errors if error.traced}
    stopped = {rank_of(each.writer) for each in job.launchers.exits if each.stopped} - {None}
    blamed = {rank_of(each.writer) for each in job.launchers.exits if each.first}
    has_labels = any(error.fatal for error in job.tracebacks.errors)

    def was_survived(error: Raised) -> bool:
        if error.fatal or error.outlived:
            return error.outlived
        later = last.get(error.writer, error)
        ended_otherwise = error.writer and later is not error and later.role is not Role.RELAYED
        doubted = ended_otherwise or rank_of(error.writer) in stopped or has_labels
        return bool(doubted and error.traced and not error.uncaught)

    def order(error: Raised) -> tuple[bool, ...]:
        # The order of a folder's files says nothing of time.
        unblamed = job.files > 1 and rank_of(error.writer) not in blamed
        return not error.fatal, not error.uncaught, not error.traced, unblamed

    return sorted((error for error in own if not was_survived(error)), key=order)


def _raised(job: Job, fatal: list[Raised], errors: list[Raised]) -> Failure | None:
    """The first of these errors, with its rank from its own label or from the launcher."""
    if not fatal:
        return None
    first = fatal[0]
    # A launcher repeats an error with its rank, where the process printed it without.
    alike = [e for e in fatal if (e.type, e.message) == (first.type, first.message)]
    known = (job.launchers.rank_of(error.writer) for error in alike)
    rank = next((rank for rank in known if rank is not None), None)
    if rank is None:
        exits = [each for each in job.launchers.exits if each.code > 0]
        if all(error.role in (Role.OWN, Role.RELAYED) for error in errors):
            exits = [each for each in exits if each.first] or exits
        rank = _only({job.launchers.rank_of(each.writer) for each in exits} - {None})
        if rank is None and len(alike) == len(errors) == 1:
            rank = _only(job.launchers.reaped())
    texts = dict.fromkeys(error.text for error in fatal)
    text = "\nTraceback \n".join(list(texts)[:16])
    failure = Failure(rank, first.type, first.message, Manner.RAISED, text, places=first.places)
    if job.calls.compared and "FingerPrint" in first.text:
        standstill = Standstill.of(_calls(job, []), ())
        if standstill.odd_rank is not None:
            rank = standstill.odd_rank
        return replace(failure, rank=rank, standstill=standstill, manner=Manner.MISMATCH)
    return failure


def _killed(job: Job, errors: list[Raised], timed_out: bool) -> Failure | None:
    """A signal that ended a rank, unless the launcher or a watchdog sent it."""

    def is_cause(end: Exit) -> bool:
        if end.stopped or not end.signal:
            return False
        # A watchdog aborts its process, and so does a thread that has lost its peer.
        if end.signal == "SIGABRT":
            return not timed_out and not lost & {None, rank_of(end.writer)}
        if end.signal == "SIGTERM":
            return end.first and not timed_out and len(firsts) == 1
        return end.first or not timed_out

    rank_of = job.launchers.rank_of
    lost = {rank_of(error.writer) for error in errors if error.role is Role.PEER}
    firsts = {rank_of(each.writer) for each in job.launchers.exits if each.first}
    ends = [each for each in job.launchers.exits if is_cause(each)]
    if not ends:
        return None
    end = min(ends, key=lambda each: (rank_of(each.writer) is None, not each.first))
    rank = rank_of(end.writer)
    if rank is None:
        rank = _vanished(job, errors)
    how = "a signal" if end.signal == "signal" else end.signal
    return Failure(rank, str(end.signal), f"The process was killed by {how}.", Manner.KILLED)


def _standstill(job: Job, errors: list[Raised], timed_out: bool) -> Failure | None:
    """A timeout, put down to the rank that never came or that called something else."""
    if not timed_out:
        return None
    calls = _calls(job, errors)
    absent = job.calls.absent
    if calls and not absent:
        absent = _silent(job, errors)
    standstill = Standstill.of(calls, absent)
    unplaced = next(iter(job.calls.by_writer.values()), "a collective")
    message = str(standstill) or f"A rank timed out in {unplaced}."
    if standstill.disagrees:
        rank, kind, manner = standstill.odd_rank, "collective-mismatch", Manner.MISMATCH
    else:
        rank, kind, manner = _only(set(standstill.absent)), "collective-timeout", Manner.TIMEOUT
    text = next((error.text for error in errors if error.role is Role.TIMEOUT), "")
    advice = _TRACE if rank is None else None
    return Failure(rank, kind, message, manner, text, standstill, advice=advice)


def _untold(job: Job, errors: list[Raised]) -> Failure | None:
    """What can be said where the log holds only what followed the failure."""
    launchers = job.launchers
    if signal := launchers.interrupted:
        message = f"The whole job was sent {signal} from outside."
        return Failure(None, signal, message, Manner.KILLED, advice="No rank failed before that.")
    if lost := [error for error in errors if error.role is Role.PEER]:
        # The peer may be on a node that this log does not cover.
        whole = launchers.names_all_stopped and (launchers.world_size or 0) <= len(job.ranks())
        rank = _vanished(job, errors)
        if rank is None or not whole:
            return Failure(None, lost[0].type, lost[0].message, Manner.UNTOLD, advice=_RECORD)
        message = "The process left its peers without printing an error."
        return Failure(rank, "exit", message, Manner.UNTOLD, advice=_RECORD)
    if ends := [each for each in launchers.exits if each.code and not each.stopped]:
        end = min(ends, key=lambda each: not each.first)
        message = f"The process exited with code {end.code}."
        rank = launchers.rank_of(end.writer)
        return Failure(rank, "exit", message, Manner.UNTOLD, advice=_RECORD)
    if relayed := [error for error in errors if error.role is Role.RELAYED]:
        return Failure(None, relayed[0].type, relayed[0].message, Manner.UNTOLD, advice=_RECORD)
    return None


def _calls(job: Job, errors: list[Raised]) -> dict[int, Call]:
    """A rank that times out closes its connections, so its peers' errors are waits too."""
    waits = [error for error in errors if error.role in (Role.TIMEOUT, Role.PEER)]
    names = [error.collective for error in waits if error.collective]
    usual = max(set(names), key=lambda name: (names.count(name), name), default="a collective")
    raised = {error.writer: Call(error.collective or usual) for error in reversed(waits)}
    if job.calls.by_writer:
        raised = {}
    calls = ((job.launchers.rank_of(w), call) for w, call in (raised | job.calls.by_writer).items())
    return {rank: call for rank, call in calls if rank is not None}


def _silent(job: Job, errors: list[Raised]) -> set[int]:
    """The ranks that report no wait and no broken connection."""
    rank_of = job.launchers.rank_of
    writers = [error.writer for error in errors if error.role in (Role.TIMEOUT, Role.PEER)]
    heard = {rank for rank in map(rank_of, (*writers, *job.calls.by_writer)) if rank is not None}
    known = job.ranks() | heard
    if len(heard) > 1 and max(known) < _MAX_RANK:
        # Ranks are numbered without gaps, but a log may be that of some nodes only.
        lowest = min(known)
        if lowest == 1:
            lowest = 0
        known |= set(range(lowest, max(known)))
        if job.launchers.world_size == len(known) + 1 == max(known) + 2:
            known.add(len(known))
    # An excerpt may lack a rank's error and still show that a watchdog ended it.
    aborted = {rank_of(each.writer) for each in job.launchers.exits if each.signal == "SIGABRT"}
    return known - heard - aborted


def _vanished(job: Job, errors: list[Raised]) -> int | None:
    """The rank that ended without a word, where no launcher names it."""
    silent = _silent(job, errors)
    exits = [each for each in job.launchers.exits if each.writer]
    if stopped := {job.launchers.rank_of(each.writer) for each in exits if each.stopped}:
        silent -= stopped
    if not any(error.role is Role.PEER and error.writer for error in errors) or len(silent) > 1:
        left = {job.launchers.rank_of(each.writer) for each in exits if not each.code}
        return _only(silent & ((job.launchers.reaped() - left) or left))
    return _only(silent)


def _followed(job: Job, errors: list[Raised], failure: Failure) -> tuple[str, ...]:
    """Sentences on what became of the other ranks, one for each fate."""
    fates: dict[int | None, str] = {}
    for error in errors:
        if error.role is Role.OWN and error.fatal:
            same = (error.type, error.message) == (failure.type, failure.message)
            fate = "raised the same error" if same else f"raised {error.type}"
            fates.setdefault(job.launchers.rank_of(error.writer), fate)
        elif error.role in (Role.PEER, Role.TIMEOUT):
            fates.setdefault(job.launchers.rank_of(error.writer), error.role.value)
    if job.calls.timed_out:
        for writer in job.calls.by_writer:
            fates.setdefault(job.launchers.rank_of(writer), Role.TIMEOUT.value)
    for end in job.launchers.exits:
        if end.stopped:
            fates.setdefault(job.launchers.rank_of(end.writer), "stopped by the launcher")
    parties = defaultdict(list)
    for rank, fate in fates.items():
        if rank is not None and rank != failure.rank:
            parties[fate].append(rank)
    return tuple(f"{ranks(party)}: {fate}" for fate, party in list(parties.items())[:8])


def _only(candidates: set[int] | set[int | None]) -> int | None:
    if len(candidates) == 1:
        return next(iter(candidates))
    return None
