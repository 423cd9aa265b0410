"""An attempt as it is stored: its verdict, what was not compared, and the errors to plot."""

from shardcase._support.wording import some
from shardcase.results.verification import Errors, RunVerdict, VerifiedRun
from shardcase.tracing.records import covered
from shardcase.verify.comparison import share_compared
from shardcase.verify.evidence import Reference, Trace, steps_of
from shardcase.verify.procedure import Attempt

_MOST_STEPS, _MOST_LAYERS = 100, 48


def summarised(text: str, attempt: Attempt) -> VerifiedRun:
    result = attempt.result
    verdict: RunVerdict = (
        "diverges" if result.first else "could-not-tell" if result.doubts else "equal"
    )
    legs = [leg for leg in attempt.legs if leg.steps]
    return VerifiedRun(
        run=text,
        verdict=verdict,
        compared=share_compared(attempt.reference, legs, result),
        first=result.first,
        reason=None if result.first else " ".join(result.doubts) or None,
        steps=max((leg.stop for leg in legs), default=0),
        layout=" Then: ".join(dict.fromkeys(_layout(attempt.reference, leg) for leg in legs))
        or None,
        not_compared=_not_compared(attempt),
        errors=_errors(attempt) if legs else None,
    )


def _layout(reference: Reference, leg: Trace) -> str:
    """So that a run whose sharding never took effect is seen for what it is."""
    if len(leg.ranks) == 1:
        return "One rank trains the whole model."
    shares = []
    for rank in leg.ranks:
        spans: dict[int, list[list[int]]] = {}
        for piece in rank.layout["pieces"].values():
            spans.setdefault(piece["parameter"], []).extend(piece["intervals"])
        shares.append(f"{sum(map(covered, spans.values())) / reference.size:.0%}")
    ordered = sorted(set(shares), key=lambda share: int(share[:-1]))
    share = " to ".join(dict.fromkeys([ordered[0], ordered[-1]]))
    batches = len(set(leg.data(leg.start)))
    data = "all read the same input" if batches == 1 else f"they read {batches} different inputs"
    updates = f"Each of {len(leg.ranks)} ranks updates {share} of the weights"
    return f"{updates}, and {data}." if any(leg.data(leg.start)) else f"{updates}."


def _not_compared(attempt: Attempt) -> list[str]:
    reference, result, notes = attempt.reference, attempt.result, list(attempt.notes)
    if result.missing:
        notes.append(f"all or part of {some(reference.names(result.missing))}.")
    if result.noisy:
        noisy = some(reference.names(sorted(result.noisy)))
        notes.append(f"the gradient of {noisy}, which is mostly rounding noise.")
    if reference.says("stopped"):
        notes.append(f"the steps after the first {reference.steps}.")
    if reference.says("buffers"):
        notes.append("buffers, except by their effect on the gradients.")
    if any(trace.says("compiled") for trace in (reference, *attempt.legs)):
        notes.append("compiled code, since torch.compile was turned off.")
    if any(leg.spacing != reference.spacing for leg in attempt.legs if leg.steps):
        notes.append("anything finer than the lower of the two sides' precisions.")
    return notes


def _errors(attempt: Attempt) -> Errors:
    reference = attempt.reference
    paths = {n: reference.parameters[n].name.split(".") for n in sorted(reference.trained)}
    paths = {number: path[:-1] or path for number, path in paths.items()}
    depth = max(map(len, paths.values()))
    while depth > 1 and len({tuple(path[:depth]) for path in paths.values()}) > _MOST_LAYERS:
        depth -= 1
    layer_of = {number: ".".join(path[:depth]) for number, path in paths.items()}
    layers = list(dict.fromkeys(layer_of.values()))
    stride = -(-reference.steps // _MOST_STEPS)
    worst: dict[int, dict[str, float]] = {}
    for leg in attempt.legs:
        for step in steps_of(leg):
            row = worst.setdefault(step.number - step.number % stride, {})
            for number in step.gradients.keys() & layer_of.keys():
                ratio = step.gradients[number].error() / attempt.tolerance.gradient(step, number)
                row[layer_of[number]] = max(float(f"{ratio:.2g}"), row.get(layer_of[number], 0.0))
    ratios = [[worst[step].get(layer) for layer in layers] for step in sorted(worst)]
    return Errors(layers=layers, steps=sorted(worst), ratios=ratios)
