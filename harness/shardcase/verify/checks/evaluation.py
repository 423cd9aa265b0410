"""Whether the model that a training script evaluates in the end returns what the reference's does.

It may be one that the script has loaded again, merged or converted, which no probe of weights sees.
"""

from shardcase.results.verification import Divergence
from shardcase.tracing.afterwards.answers import Evaluations
from shardcase.verify.evidence import Reference, Trace
from shardcase.verify.findings import diverged
from shardcase.verify.tolerance import Tolerance

_LEAST = 1e-4
"""No twin measures the noise of these passes, whose weights may have been merged or fused."""


def both_evaluate(reference: Reference, last: Trace) -> bool:
    """Whether both sides ended by calling a model on the same inputs."""
    theirs, ours = (
        {one.data for layout in trace.layouts for one in layout.evaluations}
        for trace in (reference, last)
    )
    return bool(theirs & ours)


def check(evaluations: Evaluations, last: Trace, tolerance: Tolerance) -> Divergence | None:
    step = last.stop - 1
    allowed = max(_LEAST, tolerance.typical(step), 4 * tolerance.spacing)
    wrong = {int(rank): error for rank, error in evaluations.ranks.items() if error > allowed}
    if not wrong:
        return None
    text = (
        "Every step agrees, but the model that the script calls after the last one returns other "
        "values. Look at how it is loaded, merged or converted, and at its mode."
    )
    return diverged(step, "output", [evaluations.model], wrong, max(wrong.values()), allowed, text)
