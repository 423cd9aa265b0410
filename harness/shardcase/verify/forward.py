"""Tracing a wrong gradient back to the data, or to the first module whose output differs.

Outputs only locate. A layout may rightly return slices, partial sums or padding, so they never
decide whether a run diverges.
"""

from collections.abc import Sequence

from shardcase.results.verification import Divergence, rank_list
from shardcase.tracing.records import Record
from shardcase.verify.divergence import diverged
from shardcase.verify.evidence import Reference, Step
from shardcase.verify.tolerance import Tolerance


def locate(
    found: Divergence,
    reference: Reference,
    step: Step,
    compared: Record,
    noise: Record,
    tolerance: Tolerance,
) -> Divergence:
    """`compared` has the run's modules against the reference's, and `noise` the twin's."""
    model = reference.model
    if data := compared["data"]:
        names = [data["module"] or model]
        return diverged(
            step.number, "input", names, data["ranks"], data["error"], 0.0, _about_data(data, step)
        )
    own = {(m["name"], m["use"]): m["error"] for m in noise["modules"]}
    modules = [
        {
            **m,
            "allowed": max(tolerance.least, tolerance.margin * own.get((m["name"], m["use"]), 0.0)),
        }
        for m in compared["modules"]
    ]
    if suspects := _suspects(modules):
        return _at_output(suspects, step, model)
    if again := [name for record in step.records.values() for name in record["recomputed"]]:
        names = [in_reference(step, again[0]) or model, *found.names]
        text = (
            f"When the backward pass recomputes {names[0]}, it returns other values than before: "
            "its input or the random state has changed."
        )
        found.names, found.explanation = names, [text, *found.explanation]
    elif modules and not compared["cut_short"]:
        found.explanation[0] += " The modules' outputs agree."
    else:
        found.explanation.append("Not every module's output could be compared.")
    return found


def in_reference(step: Step, name: str) -> str:
    mapped = (rank.layout["modules"].get(name) for rank in step.leg.ranks)
    return next((str(about["name"]) for about in mapped if about), name)


def _about_data(data: Record, step: Step) -> str:
    ours, theirs = data["sizes"]
    if "of_step" in data:
        what = "repeated" if data["of_step"] < step.number else "skipped"
        why = ", because the position in it was not restored" if step.resumed else ""
        return f"It reads the batch of the reference's step {data['of_step']}: data is {what}{why}."
    if data["same_rows"] and ours < theirs:
        return f"Every rank reads the same rows, {ours / theirs:.0%} of the reference's batch."
    if ours < theirs:
        return (
            f"Together the ranks read {ours / theirs:.0%} of the reference's batch: some read the "
            "same rows, or rows are left out."
        )
    if ours > theirs and step.leg.behind:
        return (
            f"Fewer optimizer steps were taken on {rank_list(step.leg.behind)} than on the others. "
            "If one rank skips a step, all must."
        )
    if ours > theirs:
        return (
            f"Together the ranks read {ours / theirs:.3g} times as much as the reference. "
            "If the script's batch size is for one rank, give the reference a larger one."
        )
    return "The batch has the reference's size and other data. A shuffle may depend on the layout."


def _inside(name: str, outer: str) -> bool:
    return name != outer and (not outer or name.startswith(f"{outer}."))


def _is_partial(module: Record) -> bool:
    return (
        module.get("summed") is not None and module["summed"] <= module["allowed"] < module["error"]
    )


def _suspects(modules: Sequence[Record]) -> list[Record]:
    """In the order in which they returned, so an inner module comes before the one around it."""
    whole = [m for m in modules if m["certain"] and not _is_partial(m)]
    sound = [m for m in whole if m["error"] <= m["allowed"] / 2]
    if modules and modules[-1] in sound:
        return []
    # A difference that is gone when the module around it returns belongs to the layout.
    live = [
        m for m in modules if not any(_inside(m["name"], o["name"]) and not o["use"] for o in sound)
    ]
    first = next((m for m in live if m in whole and m["error"] > m["allowed"]), None)
    if first is None:
        return []
    before: list[Record] = []
    for module in reversed(live[: live.index(first)]):
        if module["error"] <= module["allowed"]:
            break
        if _reads_right(first) and not _inside(module["name"], first["name"]):
            break
        before.insert(0, module)
    likely = [m for m in before if _is_partial(m) or _reads_right(m)]
    return [*likely, first, *(m for m in before if m not in likely)]


def _reads_right(module: Record) -> bool:
    return module["input"] is not None and module["input"] <= module["allowed"]


def _at_output(suspects: Sequence[Record], step: Step, model: str) -> Divergence:
    first = suspects[0]
    around = first["name"].rpartition(".")[0]
    names = list(dict.fromkeys(name or model for name in [*(m["name"] for m in suspects), around]))
    ranks = sorted(int(rank) for rank, error in first["ranks"].items() if error > first["allowed"])
    found = diverged(step.number, "output", names, ranks, first["error"], first["allowed"])
    factor, rest = first.get("scaled", (1.0, first["error"]))
    if _is_partial(first):
        text = "The ranks' outputs sum to the reference's: the reduction is missing or wrong."
    elif rest <= first["allowed"]:
        found.factor, text = factor, f"It is {factor:.3g} times the reference's."
    elif _reads_right(first):
        text = (
            "Its input and its trainable weights agree, so the fault is in its code, its buffers "
            "or its frozen weights."
        )
    elif first["input"] is None:
        text = "The modules before it agree."
    else:
        text = f"Its input differs, and the modules before it agree: look in {around or model}."
    found.explanation = [text]
    return found
