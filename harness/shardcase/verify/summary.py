"""An attempt as it is stored: its verdict, what was not compared, and the figures to draw."""

import math
import re
from collections.abc import Sequence

from shardcase._support.wording import some
from shardcase.reporting.verification import columns
from shardcase.results.verification import Divergence, Errors, Holding, Holdings, VerifiedRun
from shardcase.tracing.trace import Intervals, covered
from shardcase.verify import comparison
from shardcase.verify.attempts import Attempt
from shardcase.verify.checks import data, gradients
from shardcase.verify.evidence import Reference, Trace, steps_of
from shardcase.verify.findings import Finding
from shardcase.verify.inference import Inference
from shardcase.verify.judge import Coverage, judge

_MOST_STEPS, _MOST_LAYERS, _MOST_BLOCKS = 100, 48, 64
_FEW_PARAMETERS = 16
"""Up to so many are drawn one by one, and not by their modules."""
_LOWER_PRECISION = "anything finer than the lower of the two sides' precisions."


def judged(
    text: str,
    findings: Sequence[Finding],
    coverage: Coverage,
    machine_failures: Sequence[re.Pattern[str]] = (),
) -> VerifiedRun:
    judgement = judge(findings, coverage, machine_failures)
    run = VerifiedRun(
        run=text,
        verdict=judgement.verdict,
        compared=coverage.share,
        first=judgement.first,
        reason=judgement.reason,
    )
    if judgement.crash:
        run.error, run.output = judgement.crash.error, judgement.crash.output
    return run


def of_training(
    text: str, attempt: Attempt, machine_failures: Sequence[re.Pattern[str]]
) -> VerifiedRun:
    reference, legs = attempt.reference, [leg for leg in attempt.legs if leg.steps]
    coverage = comparison.coverage(reference, legs, attempt.result)
    run = judged(text, attempt.result.findings, coverage, machine_failures)
    run.not_compared = _not_compared(attempt, legs, is_equal=run.verdict == "equal")
    if legs:
        run.steps = max(leg.stop for leg in legs)
        run.layout = " Then: ".join(dict.fromkeys(_layout(reference, leg) for leg in legs))
        run.errors = _errors(_gradient_ratios(attempt))
    if legs and run.first:
        run.holdings = _holdings(reference, legs, run.first)
    return run


def of_inference(
    text: str, inference: Inference, machine_failures: Sequence[re.Pattern[str]]
) -> VerifiedRun:
    reference, last = inference.reference, inference.legs[-1]
    run = judged(text, inference.findings, inference.coverage, machine_failures)
    run.trains, run.steps, run.not_compared = False, reference.steps, list(inference.notes)
    run.layout = "The model ran on one rank."
    if len(last.ranks) > 1:
        run.layout = f"The model ran on {len(last.ranks)} ranks, and {_inputs(last)}."
    if reference.stopped:
        run.not_compared.append(f"the forward passes after the first {reference.steps}.")
    if last.steps and last.spacing != reference.spacing:
        run.not_compared.append(_LOWER_PRECISION)
    if inference.ratios:
        run.errors = _errors(inference.ratios)
    return run


def _inputs(leg: Trace) -> str:
    batches = len(set(leg.data(leg.start)))
    if batches == 1:
        return "all read the same input"
    return f"they read {batches} different inputs"


def _layout(reference: Reference, leg: Trace) -> str:
    """So that a run whose sharding never took effect is seen for what it is."""
    if leg.world_size == 1:
        return "One rank trains the whole model."
    shares = []
    for layout in leg.layouts:
        spans: dict[int, Intervals] = {}
        for piece in layout.pieces:
            spans.setdefault(piece.parameter, []).extend(piece.intervals)
        shares.append(sum(map(covered, spans.values())) / reference.size)
    share = " to ".join(dict.fromkeys([f"{min(shares):.0%}", f"{max(shares):.0%}"]))
    text = f"Each of {leg.world_size} ranks updates {share} of the weights"
    if any(leg.data(leg.start)):
        text += f", and {_inputs(leg)}"
        if len(set(leg.data(leg.start))) == 1 and not data.is_model_parallel(reference, leg):
            text += ". If they are meant to divide the data, they do not: each does the same work"
    return f"{text}."


def _not_compared(attempt: Attempt, legs: Sequence[Trace], *, is_equal: bool) -> list[str]:
    reference, result, notes = attempt.reference, attempt.result, list(attempt.notes)
    if result.missing:
        notes.append(f"all or part of {some(reference.names(result.missing))}.")
    if result.noisy:
        noisy = some(reference.names(sorted(result.noisy)))
        notes.append(f"the gradient of {noisy}, which is mostly rounding noise.")
    if reference.stopped:
        notes.append(f"the steps after the first {reference.steps}.")
    if is_equal and gradients.always_clipped_unseen(reference, legs):
        notes.append(
            "the gradients' scale before clipping, which cut them to one norm in each step."
        )
    if any(leg.spacing != reference.spacing for leg in legs):
        notes.append(_LOWER_PRECISION)
    return notes


def _gradient_ratios(attempt: Attempt) -> dict[int, dict[str, float]]:
    """Each layer's largest error over its tolerance, in its gradients or in its updates."""
    reference, tolerance = attempt.reference, attempt.tolerance
    paths = {n: reference.parameters[n].name.split(".") for n in sorted(reference.trained)}
    if len(paths) > _FEW_PARAMETERS:
        paths = {number: path[:-1] or path for number, path in paths.items()}
    depth = max(map(len, paths.values()))
    while depth > 1 and len({tuple(path[:depth]) for path in paths.values()}) > _MOST_LAYERS:
        depth -= 1
    ratios: dict[int, dict[str, float]] = {}
    for step in (step for leg in attempt.legs for step in steps_of(reference, leg)):
        row = ratios.setdefault(step.number, {})
        for number in (number for number in paths if number in step.gradients):
            layer = ".".join(paths[number][:depth])
            found = [row.get(layer, 0.0)]
            if not step.leg.options.own_gradients:
                found.append(step.gradients[number].error() / tolerance.gradient(step, number))
            if number in step.updates:
                found.append(step.updates[number].error() / tolerance.update(step, number))
            row[layer] = max(found)
    return ratios


def _errors(ratios: dict[int, dict[str, float]]) -> Errors:
    stride = math.ceil((max(ratios) + 1) / _MOST_STEPS)
    longest_first = sorted(ratios.values(), key=len, reverse=True)
    layers = list(dict.fromkeys(layer for row in longest_first for layer in row))
    worst: dict[int, dict[str, float]] = {}
    for step, row in ratios.items():
        merged = worst.setdefault(step - step % stride, {})
        for layer, ratio in row.items():
            merged[layer] = max(float(f"{ratio:.2g}"), merged.get(layer, 0.0))
    rows = [[worst[step].get(layer) for layer in layers] for step in sorted(worst)]
    return Errors(layers=layers, steps=sorted(worst), ratios=rows)


def _holdings(reference: Reference, legs: Sequence[Trace], first: Divergence) -> Holdings | None:
    """Which elements of the weight at fault each rank updates, or else uses."""
    number = _weight_at_fault(reference, first)
    if number is None:
        return None
    parameter = reference.parameters[number]
    leg = next((leg for leg in reversed(legs) if leg.start <= first.step), legs[0])
    width, ranks = columns(parameter.shape), []
    for rank in leg.ranks.values():
        pieces = [piece for piece in rank.layout.pieces if piece.parameter == number]
        if not any(piece.parameter == number for layout in leg.layouts for piece in layout.pieces):
            used = (piece for weight in rank.layout.weights.values() for piece in weight.pieces)
            pieces = [piece for piece in used if piece.parameter == number]
        spans = [span for piece in pieces for span in piece.intervals]
        share, blocks = covered(spans) / parameter.size, _blocks(spans, width)[:_MOST_BLOCKS]
        ranks.append(Holding(rank=rank.rank, share=round(share, 4), blocks=blocks))
    return Holdings(name=parameter.name, shape=parameter.shape, ranks=ranks)


def _weight_at_fault(reference: Reference, first: Divergence) -> int | None:
    """The first name may be a parameter's, a module's, or a key that ends in a parameter's."""
    for name in first.names[:2]:
        for number, parameter in enumerate(reference.parameters):
            for own in parameter.names:
                if own == name or own.rpartition(".")[0] == name or name.endswith(f".{own}"):
                    return number
    return None


def _blocks(spans: Intervals, width: int) -> list[tuple[int, int, int, int]]:
    """Ranges of a flattened matrix as rectangles: first row, last row + 1, and so for columns."""
    blocks: list[tuple[int, int, int, int]] = []
    ending: dict[tuple[int, int, int], int] = {}
    for start, stop in sorted(spans):
        while start < stop:
            top, left = divmod(start, width)
            bottom, right = top + 1, min(width, left + stop - start)
            if left == 0 and stop - start >= width:
                bottom = top + (stop - start) // width
            start += (bottom - top) * (right - left)
            index = ending.pop((top, left, right), len(blocks))
            if index == len(blocks):
                blocks.append((top, bottom, left, right))
            else:
                blocks[index] = (blocks[index][0], bottom, left, right)
            ending[bottom, left, right] = index
    return blocks
