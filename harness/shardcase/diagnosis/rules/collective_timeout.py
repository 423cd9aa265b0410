"""Ranks gave up waiting for a peer in a collective."""

from collections.abc import Iterator

from shardcase.diagnosis.failure import Manner
from shardcase.diagnosis.findings import Claim, Evidence, Weight, suggested
from shardcase.diagnosis.wording import Wording

ORDER = 6

_LIMITS = (
    Wording("Timed out waiting {ms:int}ms for"),
    Wording("Timeout(ms)={ms:int}) ran for"),
    Wording("failed to pass monitoredBarrier in {ms:int} ms"),
)
_EXPIRED = (
    Wording("caught collective operation timeout"),
    Wording("Some NCCL operations have failed or timed out"),
    Wording("timed out in monitoredBarrier after"),
    Wording("Application timeout caused pair closure"),
)
WORDINGS = (*_LIMITS, *_EXPIRED)

_REMEDY = (
    "See what the late rank was doing, with `py-spy dump` or faulthandler.dump_traceback_later. "
    "Usually it took a branch of its own (saving, evaluation, a skipped batch) or has another "
    "number of batches. Raise init_process_group's timeout only if that work is meant to be slow."
)
_NETWORK = (
    " It is the group's first collective, so also check that the ranks can reach each other: "
    "NCCL_DEBUG=INFO, NCCL_SOCKET_IFNAME, and NCCL_P2P_DISABLE=1 as a test."
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    log, failure = evidence.log, evidence.failure
    limit = ""
    if limits := log.said(*_LIMITS):
        limit = f" The limit was {int(limits[0]['ms']) / 1000:g} s."
    if failure and failure.manner is Manner.TIMEOUT and failure.standstill:
        calls, remedy = failure.standstill.waiting, _REMEDY
        if any(call.number in (0, 1) for call in calls):
            remedy += _NETWORK
        weight = Weight.CERTAIN if len(calls) < 2 else Weight.LIKELY
        yield Claim(weight, failure.message + limit, remedy)
    elif log.said(*WORDINGS) and not (failure and failure.manner is Manner.MISMATCH):
        yield Claim(Weight.LIKELY, f"A rank timed out in a collective.{limit}", _REMEDY)
    yield from suggested(evidence, _REMEDY, r"timed? ?out", r"[nhr]ccl|barrier|all.?(?:red|gath)")
