"""The check for any probe that has none of its own: buffers, averages, the final weights."""

from collections.abc import Iterator, Sequence

from shardcase._support.wording import counted, some
from shardcase.results.verification import Divergence
from shardcase.tracing.trace import Measurement
from shardcase.verify.evidence import Reference, Step, Trace
from shardcase.verify.findings import Doubt, diverged
from shardcase.verify.tolerance import Tolerance

_FINAL = "final-weights"
_Ranked = list[tuple[int, Measurement]]


def check(step: Step, tolerance: Tolerance) -> Iterator[Divergence]:
    """The tensors were taken just before this step, so the step before left them so."""
    wrong = _wrong(step, tolerance)
    if step.is_first:
        # A cache or a scratch buffer may start out otherwise, as long as the step overwrites it.
        later = {(m.probe, m.name) for _, m in _wrong(step.following, tolerance)}
        wrong = [(rank, m) for rank, m in wrong if (m.probe, m.name) in later]
    if not wrong:
        return
    # The weights come before what is made of them.
    wrong.sort(key=lambda pair: (pair[1].probe != _FINAL, -pair[1].difference.error()))
    worst = wrong[0][1]
    info = step.reference.probes[worst.probe]
    names = list(dict.fromkeys(m.name for _, m in wrong if m.probe == worst.probe))
    ranks = [rank for rank, m in wrong if (m.probe, m.name) == (worst.probe, worst.name)]
    total = len({m.name for _, m in step.measurements if m.probe == worst.probe})
    count = f"{len(names)} of {counted(total, info.noun)}"
    number = step.number
    if step.resumed:
        text = [f"The resume brought back other values for {count}: they were not saved or loaded."]
    elif step.is_first:
        text = [f"The run starts with other values for {count}."]
    else:
        number -= 1
        text = [f"After this step, the run has other values for {count}.", info.advice]
    if worst.rounded_to:
        text.insert(1, f"They are the reference's, rounded to {worst.rounded_to}.")
    if _ranks_disagree(step, worst):
        text.insert(1, "The ranks' copies differ from one another.")
    error, allowed = worst.difference.error(), tolerance.tensor(step, worst)
    yield diverged(number, worst.probe, names, ranks, error, allowed, *filter(None, text))


def _wrong(step: Step, tolerance: Tolerance) -> _Ranked:
    wrong = []
    agreeing: dict[tuple[str, str, str], int] = {}
    for rank, measured in step.measurements:
        if measured.difference.error() <= tolerance.tensor(step, measured):
            agreeing.setdefault((measured.probe, measured.name, measured.label), rank)
        elif _counts(step.reference, measured):
            wrong.append((rank, measured))
    return [
        (rank, m)
        for rank, m in wrong
        if not _is_left_behind(step.leg, rank, m, agreeing.get((m.probe, m.name, m.label)))
    ]


def _is_left_behind(leg: Trace, rank: int, measured: Measurement, keeper: int | None) -> bool:
    """Whether this rank's copy no longer matters, since the rank `keeper` has the right one.

    For the model itself, that rank must go on alone: to evaluate it, or only to save it.
    """
    if not measured.spare or keeper is None:
        return False
    if measured.probe != _FINAL:
        return True
    own, kept = leg.ranks[rank].layout.last_acts, leg.ranks[keeper].layout.last_acts
    if kept.count("evaluate") > own.count("evaluate"):
        return True
    if "load" in kept:
        kept = kept[len(kept) - kept[::-1].index("load") :]
        return "save" in kept and "evaluate" not in kept
    return "save" in kept


def _counts(reference: Reference, measured: Measurement) -> bool:
    """A constant may say which part of the work is this rank's. The gradients test those."""
    return measured.certain or (measured.probe, measured.name) in reference.changing


def _ranks_disagree(step: Step, worst: Measurement) -> bool:
    place = worst.probe, worst.name, worst.label
    copies = [m for _, m in step.measurements if (m.probe, m.name, m.label) == place]
    return worst.certain and len({measured.difference for measured in copies}) > 1


def unmatched(reference: Reference, legs: Sequence[Trace]) -> tuple[list[Doubt], list[str]]:
    """For the reference's tensors that no rank's was compared with: doubts, and notes.

    One that never changes has had its effect on the gradients compared. One that does is a doubt.
    """
    wanted: dict[tuple[str, str], None] = {}
    seen = set()
    for leg in legs:
        last = leg.stop
        if leg.stop != reference.steps or leg.stopped != reference.stopped:
            last -= 1
        for number in range(leg.start, last + 1):
            step = Step(reference, leg, number)
            for record in step.their_records.values():
                wanted |= {(capture.probe, capture.name): None for capture in record.captures}
            for _, measured in step.measurements:
                if _counts(reference, measured) or measured.difference.error() < 1e-2:
                    seen.add((measured.probe, measured.name))
    doubts, notes = [], []
    for probe, info in reference.probes.items():
        names = [name for own, name in wanted if own == probe and (own, name) not in seen]
        if changing := [name for name in names if (probe, name) in reference.changing]:
            doubts.append(
                Doubt(
                    f"The reference has {counted(len(changing), info.noun)} that training changes, "
                    f"and that no rank of the run was found to hold: {some(changing)}. All else "
                    "agrees. Keep them under the same names and shapes on both sides."
                )
            )
        elif names:
            notes.append(
                f"{counted(len(names), info.noun)} that no rank holds in the reference's form: "
                f"{some(names)}."
            )
    return doubts, notes
