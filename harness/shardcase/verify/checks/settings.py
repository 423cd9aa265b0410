"""Settings and modes. They make another model even while their effect is below a rounding."""

import math
from collections.abc import Iterator

from shardcase._support.wording import counted
from shardcase.results.verification import Divergence
from shardcase.tracing.trace import ComparedUpdate, Settings, StepRecord
from shardcase.verify.evidence import Step
from shardcase.verify.findings import diverged
from shardcase.verify.tolerance import Tolerance

_WORDS = {"lr": "The learning rate", "weight_decay": "The weight decay", "momentum": "The momentum"}
_HALF = ("float16", "bfloat16")
_MODES = {True: "training", False: "eval"}


def differing(compared: ComparedUpdate, precision: float = 1e-6) -> list[str]:
    """The keys that both sides' parameter groups have, with different values."""
    ours, theirs = compared.settings, compared.their_settings
    if ours is None or theirs is None:
        return []
    keys = [key for key in ours.values if key in theirs.values]
    if not theirs.values.get("weight_decay") and "decoupled_weight_decay" in keys:
        keys.remove("decoupled_weight_decay")
    return [key for key in keys if not _close(ours.values[key], theirs.values[key], precision)]


def _close(ours: object, theirs: object, precision: float) -> bool:
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return all(_close(a, b, precision) for a, b in zip(ours, theirs, strict=True))
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=precision)
    return ours == theirs


def described(compared: ComparedUpdate, *, resumed: bool) -> list[str]:
    """A sentence for each setting that differs."""
    ours, theirs = compared.settings or Settings(), compared.their_settings or Settings()
    sentences = []
    for key in differing(compared):
        own, wanted = (_shown(side.values[key]) for side in (ours, theirs))
        sentence = f"{_WORDS.get(key, key)} is {own}, and the reference's is {wanted}"
        if resumed and key == "lr":
            sentence += ": the schedule was not restored"
        sentences.append(f"{sentence}.")
    if (ours.dtype in _HALF) != (theirs.dtype in _HALF):
        sentences.append(
            f"The optimizer keeps the weights in {ours.dtype}, and the reference's in "
            f"{theirs.dtype}. Half precision rounds small updates away."
        )
    return sentences


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value)


def check_optimizer(step: Step, tolerance: Tolerance) -> Iterator[Divergence]:
    wrong = [
        (number, sample)
        for number, samples in sorted(step.samples.items())
        for sample in samples
        if described(sample.compared, resumed=False)
    ]
    if not wrong:
        return
    names = step.reference.names(number for number, _ in wrong)
    count = f"{len(names)} of {counted(len(step.samples), 'parameter')}"
    yield diverged(
        step.number,
        "setting",
        names,
        (sample.rank for _, sample in wrong),
        1.0,
        0.0,
        *described(wrong[0][1].compared, resumed=step.resumed),
        f"The settings of {count} differ, though the effect on this update is within a rounding.",
    )


def check_clipping(step: Step, tolerance: Tolerance) -> Iterator[Divergence]:
    """A side that is not seen to clip may do so in code of its own, so both must be."""
    ours, theirs = (
        sorted({limit for record in records.values() for limit in record.clip_limits})
        for records in (step.records, step.their_records)
    )
    if ours and theirs and not _close(ours, theirs, 1e-6):
        text = f"Gradients are clipped to a norm of {_listed(ours)}, and the reference's to "
        names = step.reference.names(sorted(step.samples))
        yield diverged(
            step.number, "setting", names, step.records, 1.0, 0.0, f"{text}{_listed(theirs)}."
        )


def check_modes(step: Step, tolerance: Tolerance) -> Iterator[Divergence]:
    theirs = list(step.their_records.values())
    yield from _modes(step, theirs)
    yield from _dropout_rates(step, theirs)


def _their_name(step: Step, rank: int, module: str) -> str | None:
    layout = step.leg.ranks[rank].layout
    if module in layout.counterparts:
        return layout.counterparts[module].name
    if not layout.weights:  # it has no optimizer, so nothing was placed
        return module
    return None


def _modes(step: Step, theirs: list[StepRecord]) -> Iterator[Divergence]:
    wanted = {name: mode for record in theirs for name, mode in record.modes.items()}
    wrong = []
    for rank, record in step.records.items():
        for module, training in record.modes.items():
            name = _their_name(step, rank, module)
            if name is not None and wanted.get(name, training) != training:
                wrong.append((rank, name, training))
    if not wrong:
        return
    training = wrong[0][2]
    call = "model.eval()" if training else "model.train()"
    text = (
        f"It runs in {_MODES[training]} mode, and the reference's in {_MODES[not training]} mode. "
        f"A call of {call} is missing."
    )
    names = dict.fromkeys(name or step.reference.model for _, name, _ in wrong)
    yield diverged(step.number, "setting", names, (rank for rank, _, _ in wrong), 1.0, 0.0, text)


def _dropout_rates(step: Step, theirs: list[StepRecord]) -> Iterator[Divergence]:
    """Turning dropout off on both sides would hide another rate, or a dropout that is missing."""
    wanted = {name: rates for record in theirs for name, rates in record.dropout_rates.items()}
    held: dict[str, list[float]] = {}
    for rank, record in step.records.items():
        for module, rates in record.dropout_rates.items():
            held[_their_name(step, rank, module) or module] = rates
    names = [
        name for name in wanted if sorted(held.get(name, wanted[name])) != sorted(wanted[name])
    ]
    # A side that draws other random numbers may have the dropout inside a kernel of its own.
    records = [*step.records.values(), *theirs]
    for lacking, having in ((step.records.values(), wanted), (theirs, held)):
        if names or not all(record.passes for record in records):
            break
        if all(record.draws is None for record in lacking):
            known = [rate for r in lacking for rates in r.dropout_rates.values() for rate in rates]
            names = [name for name, rates in having.items() if not set(rates) <= set(known)]
            names = names or _fewer_dropouts(step, having, wanted, held)
    if names:
        own, other = (_listed(side.get(names[0])) for side in (held, wanted))
        text = f"Its dropout rate is {own}, and the reference's is {other}."
        names = [name or step.reference.model for name in names]
        yield diverged(step.number, "setting", names, step.records, 1.0, 0.0, text)


def _fewer_dropouts(
    step: Step,
    having: dict[str, list[float]],
    wanted: dict[str, list[float]],
    held: dict[str, list[float]],
) -> list[str]:
    """Modules that both sides call, and that drop on one side only.

    If each side has some such, one has only moved its dropout to another module.
    """
    if not (wanted.keys() < held.keys() or held.keys() < wanted.keys()):
        return []
    ours = {
        _their_name(step, r, c.name) for r, record in step.records.items() for c in record.calls
    }
    theirs = {call.name for record in step.their_records.values() for call in record.calls}
    return [name for name in having if name in ours & theirs and (name in held) != (name in wanted)]


def _listed(values: list[float] | None) -> str:
    return " and ".join(f"{value:g}" for value in values or [0])
