"""Traces written by hand, so that checks can be tested with no rank and no torch."""

from shardcase.tracing.storage import RankTrace
from shardcase.tracing.trace import (
    Capture,
    ComparedUpdate,
    Difference,
    Elements,
    HeldWeight,
    Layout,
    Options,
    PlacedPiece,
    ProbeInfo,
    RecordedPiece,
    RecordedUpdate,
    RecordedWeight,
    StepRecord,
    Stored,
)
from shardcase.verify.evidence import Reference, Trace

NAMES = ["0.weight", "1.weight", "2.weight", "3.weight"]
SIZE = 100
STEPS = 3


def off_by(error):
    """A difference at right angles to the reference, which no factor explains."""
    return Difference(dd=error**2, dr=0.0, rr=1.0)


def times(factor):
    return Difference(dd=(factor - 1) ** 2, dr=factor - 1, rr=1.0)


def reference():
    """One rank trains four weights for three steps. It has a buffer that moves, and one that does
    not."""
    everything, stored = Elements(0, SIZE), Stored(0, "float32", SIZE)
    layout = Layout(steps=STEPS, model="Model")
    layout.probes["buffer"] = ProbeInfo("buffer", computed=True)
    for number, name in enumerate(NAMES):
        layout.recorded_weights[name] = RecordedWeight(
            [name], [10, 10], everything, stored, checksum=number, reached=len(NAMES) - number
        )
        layout.recorded_pieces.append(RecordedPiece(name, everything, "all", [[0, SIZE]]))
    steps = {}
    for step in range(STEPS + 1):
        steps[step] = record = StepRecord()
        for name, offset in (("moving", step), ("fixed", 0)):
            values = Stored(offset, "float32", SIZE)
            record.captures.append(Capture("buffer", name, [SIZE], everything, values))
        if step < STEPS:
            record.passes = 1
            record.recorded = [RecordedUpdate(number) for number in range(len(NAMES))]
    return Reference({0: RankTrace(0, layout, steps)}, Options())


def run(ranks=2, start=0, stop=STEPS):
    """Each rank holds every weight, and agrees with the reference in everything."""
    traces = {}
    for rank in range(ranks):
        layout = Layout(ranks, start=start, expected_start=start, steps=stop - start)
        for number, name in enumerate(NAMES):
            piece = PlacedPiece(number, "all", [[0, SIZE]])
            layout.pieces.append(piece)
            layout.weights[name] = HeldWeight([10, 10], [piece], [number], checksum=number)
        steps = {stop: StepRecord()}
        for step in range(start, stop):
            compared = [ComparedUpdate(n, times(1), update=times(1)) for n in range(len(NAMES))]
            steps[step] = StepRecord(passes=1, compared=compared)
        traces[rank] = RankTrace(rank, layout, steps)
    return Trace(traces)


def compared(leg, step, numbers):
    """Every rank's record of those parameters in that step."""
    return [record.compared[number] for record in leg.at(step).values() for number in numbers]
