"""Tracing a difference back to the data, or to the first module whose output differs.

An inner module's output only locates. A layout may rightly return slices, partial sums or padding,
so it never decides whether a run diverges.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from shardcase._support.wording import rank_list
from shardcase.results.verification import Divergence
from shardcase.tracing.afterwards.answers import DataDifference, ModuleComparison, StepComparison
from shardcase.verify.evidence import Step
from shardcase.verify.findings import diverged


@dataclass(frozen=True)
class Output:
    """One module's output against the reference's, with its tolerance."""

    module: ModuleComparison
    allowed: float
    allowed_if_reordered: float = 0.0
    """Sorted rows are alike even by chance, so their noise is measured by itself."""

    @property
    def name(self) -> str:
        return self.module.name

    @property
    def differs(self) -> bool:
        reordered = self.module.reordered_error
        if reordered is not None and reordered <= self.allowed_if_reordered:
            return False
        return self.module.error > self.allowed

    @property
    def is_partial(self) -> bool:
        """Whether the ranks' outputs differ, and add up to the reference's."""
        return self.differs and self._within(self.module.summed_error)

    @property
    def reads_right(self) -> bool:
        return self._within(self.module.input_error)

    def _within(self, error: float | None) -> bool:
        return error is not None and error <= self.allowed


def with_tolerances(
    compared: StepComparison, noise: StepComparison, least: float, margin: float
) -> list[Output]:
    """`compared` has the run's modules against the reference's, and `noise` a twin's."""
    twins, outputs = {(module.name, module.use): module for module in noise.modules}, []
    for module in compared.modules:
        twin = twins.get((module.name, module.use), ModuleComparison(module.name))
        allowed, reordered = margin * twin.error, margin * (twin.reordered_error or 0.0)
        outputs.append(Output(module, max(least, allowed), max(least, reordered)))
    return outputs


def locate(
    found: Divergence, step: Step, compared: StepComparison, outputs: Sequence[Output]
) -> Divergence:
    """The earliest cause of `found` that the data and the outputs show, or else `found` itself."""
    model, data, suspects = step.reference.model, compared.data, _suspects(outputs)
    # Labels and masks follow the padding, so they are to blame only if no output differs.
    if data and (data.is_first or not suspects):
        text = _about_data(data, step)
        names = [data.module or model]
        return diverged(step.number, "input", names, data.ranks, data.error, 0.0, text)
    if suspects:
        located = _at_output(suspects, step)
        if data:
            located.explanation.append(f"The model's input `{data.argument}` differs too.")
        return located
    recomputed = [r.recomputed for r in step.records.values() if r.recomputed is not None]
    if recomputed:
        name = step.leg.in_reference(recomputed[0]) or model
        text = (
            f"When the backward pass recomputes {name}, it returns other values than before: its "
            "input or the random state has changed."
        )
        found.names, found.explanation = [name, *found.names], [text, *found.explanation]
    elif not outputs or compared.cut_short:
        found.explanation.append("Not every module's output could be compared.")
    elif found.kind == "gradient":
        found.explanation[0] += " The modules' outputs agree."
        if len(found.explanation) == 1 and not found.factor and _begins_at_the_loss(found, step):
            found.explanation.append(
                "The last layer's gradient already differs, so look at the loss. A mean over each "
                "rank's or micro-batch's own tokens is not the mean over all of them."
            )
    return found


def _begins_at_the_loss(found: Divergence, step: Step) -> bool:
    reached = [parameter for parameter in step.reference.parameters if parameter.reached]
    return any(parameter.reached == 1 and parameter.name in found.names for parameter in reached)


def _about_data(data: DataDifference, step: Step) -> str:
    if data.of_step is not None:
        text = f"It reads the batch of the reference's step {data.of_step}: data is "
        text += "repeated" if data.of_step < step.number else "skipped"
        if step.resumed:
            text += ", because the position in it was not restored"
        return f"{text}."
    share = data.size / data.their_size
    if data.same_rows and share < 1:
        return f"Every rank reads the same rows, {share:.0%} of the reference's batch."
    if step.number == 0 and len(set(step.leg.data(0))) < step.leg.world_size and share >= 1:
        return "Some ranks read the same rows, and together they do not read the reference's."
    if share < 1:
        return (
            f"Together the ranks read {share:.0%} of the reference's batch: some read the same "
            "rows, or rows are left out."
        )
    if share > 1 and step.leg.behind:
        return (
            f"Fewer optimizer steps were taken on {rank_list(step.leg.behind)} than on the others. "
            "If one rank skips a step, all must."
        )
    if share > 1:
        return f"Together the ranks read {share:.3g} times as much as the reference."
    return "The batch has the reference's size and other data. A shuffle may depend on the layout."


def _inside(name: str, outer: str) -> bool:
    return name != outer and (not outer or name.startswith(f"{outer}."))


def _suspects(outputs: Sequence[Output]) -> list[Output]:
    """The first module that surely differs, and those just before it that may be the cause."""
    whole = [output for output in outputs if output.module.certain and not output.is_partial]
    sound = [output for output in whole if output.module.error <= output.allowed / 2]
    if outputs and outputs[-1] in sound:
        return []
    # A difference that is gone when the module around it returns belongs to the layout.
    around = [output.name for output in sound if not output.module.use]
    live = [o for o in outputs if not any(_inside(o.name, outer) for outer in around)]
    first = next((output for output in live if output in whole and output.differs), None)
    if first is None:
        return []
    before: list[Output] = []
    for output in reversed(live[: live.index(first)]):
        if not output.differs or (first.reads_right and not _inside(output.name, first.name)):
            break
        before.insert(0, output)
    likely = [output for output in before if output.is_partial or output.reads_right]
    return [*likely, first, *(output for output in before if output not in likely)]


def _at_output(suspects: Sequence[Output], step: Step) -> Divergence:
    first, module, model = suspects[0], suspects[0].module, step.reference.model
    around = first.name.rpartition(".")[0]
    names = dict.fromkeys(name or model for name in [*(o.name for o in suspects), around])
    ranks = [int(rank) for rank, error in module.ranks.items() if error > first.allowed]
    found = diverged(
        step.number, "output", names, ranks or step.leg.ranks, module.error, first.allowed
    )
    if first.is_partial:
        text = "The ranks' outputs sum to the reference's: the reduction is missing or wrong."
    elif module.scaled_error is not None and module.scaled_error <= first.allowed:
        found.factor, text = module.factor, f"It is {module.factor:.3g} times the reference's."
    elif first.reads_right and step.reference.options.forward_only:
        text = "Its input agrees, so the fault is in its weights, its buffers or its code."
    elif first.reads_right:
        text = "Its input and its weights agree, so the fault is in its code."
    elif module.input_error is None:
        text = "The modules before it agree."
    else:
        text = f"Its input differs, and the modules before it agree: look in {around or model}."
    found.explanation = [text]
    return found
