"""Data parallelism expects one gradient for each parameter, and got none or two."""

from collections.abc import Iterator
from dataclasses import replace

from shardcase.diagnosis.findings import Claim, Evidence, Weight, stated
from shardcase.diagnosis.wording import Wording

ORDER = 7

_NO_GRADIENT = (Weight.CERTAIN, "A trainable parameter got no gradient in the previous step.")
_UNUSED = {
    Wording("Expected to have finished reduction in the prior iteration"): _NO_GRADIENT,
    Wording("has parameters that were not used in producing"): _NO_GRADIENT,
    Wording("which did not receive grad for rank"): _NO_GRADIENT,
    Wording("Encountered gradient which is undefined, but still allreduced"): _NO_GRADIENT,
    Wording("Your training graph has changed in this iteration"): (
        Weight.CERTAIN,
        "static_graph=True is set, and this step used other parameters than the first.",
    ),
}
_AGAIN = (Weight.CERTAIN, "A parameter got two gradients in one backward pass.")
_TWICE = {
    Wording("Expected to mark a variable ready only once"): _AGAIN,
    Wording("has been marked as ready twice"): _AGAIN,
    Wording("expect_autograd_hooks_ INTERNAL ASSERT FAILED"): (
        Weight.LIKELY,
        "A gradient came when DDP expected none, as with static_graph and reentrant checkpointing.",
    ),
    Wording("Gradient computed twice for this partition"): _AGAIN,
}
_WHICH = (
    Wording("Parameters which did not receive grad for rank {:int}: {which:line}"),
    Wording("Parameter indices which did not receive grad for rank {:int}: {which:word}"),
    Wording("with name {which:name} has been marked as ready twice"),
    Wording("Parameter at index {which:int} has been marked as ready twice"),
)
WORDINGS = (*_UNUSED, *_TWICE, *_WHICH)

_USE_OR_FREEZE = (
    "Freeze the parameters that the loss does not use, or pass find_unused_parameters=True if "
    "they vary by step. TORCH_DISTRIBUTED_DEBUG=DETAIL prints their names."
)
_ONCE = (
    "Use activation checkpointing with use_reentrant=False, set find_unused_parameters=False, and "
    "use no parameter outside forward. If the graph never changes, static_graph=True allows it."
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    log = evidence.log
    first = ""
    if named := log.said(*_WHICH):
        first = f" The first is parameter {named[0]['which'].split(',')[0]}."
    for claim in (*stated(log, _TWICE, _ONCE), *stated(log, _UNUSED, _USE_OR_FREEZE)):
        yield replace(claim, explanation=claim.explanation + first)
