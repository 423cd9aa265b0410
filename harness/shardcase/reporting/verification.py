"""`verify`'s answer in words, for the terminal and for the reports."""

import math
import re
from collections.abc import Sequence
from pathlib import PurePath

from shardcase._support.wording import counted, rank_list
from shardcase.results.verification import Divergence, Verification, VerifiedRun

_PLACES = {
    "initial-weights": "the initial weights of",
    "replicas": "the replicas of",
    "setting": "the settings of",
    "final-weights": "the final weights of",
    "buffer": "the buffer",
    "average": "the averaged weight",
    "saved-file": "the saved file",
}
SHARED_GPU = (
    "Its ranks shared a GPU, so each ran as a node of its own, with LOCAL_RANK 0 and one visible "
    "GPU. If the script takes them for one node, that may be the cause. To check, run it with "
    "--device emulated or --device cpu."
)
_WIDEST_LABEL = 24
BANDS = {
    "deep": (0.1, "far within tolerance"),
    "within": (1.0, "within"),
    "over": (100.0, "over"),
    "far": (math.inf, "100 times over"),
}
"""The colours of the chart of errors: the largest ratio of each, and its words in the legend."""


def place(first: Divergence) -> str:
    """Such as `the gradient of 1.norm.weight`."""
    words = _PLACES.get(first.kind, f"the {first.kind.replace('-', ' ')} of")
    return f"{words} {first.names[0]}"


def extent(run: VerifiedRun) -> str:
    """How much of an equal run was compared."""
    if not run.trains:
        return f"{counted(run.steps, 'forward pass', 'forward passes')}, in the model's outputs"
    return f"{counted(run.steps, 'step')}, in {100 * run.compared:.6g}% of the trainable weights"


def lines(run: VerifiedRun) -> list[str]:
    omitted = [f"Not compared: {note}" for note in run.not_compared]
    if run.shares_gpus and run.verdict != "equal":
        omitted.append(SHARED_GPU)
    if first := run.first:
        found = [f"diverges at step {first.step}, in {place(first)}, on {rank_list(first.ranks)}"]
        if first.tolerance:
            found.append(f"error {first.error:.2g}, tolerance {first.tolerance:.2g}.")
        return [*found, *first.explanation, *omitted]
    if run.verdict == "equal":
        return [f"equal over {extent(run)}", f"{run.layout}", *omitted]
    reason = f"{run.verdict.replace('-', ' ')}: {run.reason}"
    return [*reason.splitlines(), *(run.output or "").splitlines(), *omitted]


def text(verification: Verification) -> str:
    """Each run's lines beside its name, or below it if a name is long."""
    width = max((len(run.run) for run in verification.runs), default=0) + 3
    found, before = [], None
    for run in verification.runs:
        first, *rest = lines(run)
        # If the reference cannot run, every run has the same reason and the same long traceback.
        if run.verdict == "could-not-tell" and lines(run) == before:
            first, rest = "could not tell, for the same reason", []
        before = lines(run)
        if width > _WIDEST_LABEL:
            found += [run.run, *(f"    {line}" for line in (first, *rest))]
        else:
            found += [run.run.ljust(width) + first, *(" " * width + line for line in rest)]
    return "\n".join([*found, *verification.notes])


def answer(verification: Verification) -> str:
    """The whole answer in one sentence, with the worst run first."""
    script, runs = PurePath(verification.script).name, verification.runs
    for run in runs:
        if first := run.first:
            return (
                f"{title(run.run, script)} differs from the reference at step {first.step}, in "
                f"{place(first)}."
            )
    for run in runs:
        if run.verdict == "failed":
            return f"{title(run.run, script)} crashes or hangs, and the reference does not."
    for run in runs:
        if run.verdict != "equal":
            return f"{title(run.run, script)} could not be compared with the reference."
    if not runs or verification.incomplete:
        return f"The verification of {script} did not finish."
    same = "trains the same model as" if runs[0].trains else "returns the same as"
    if len(runs) == 1:
        return f"{title(runs[0].run, script)} {same} the reference."
    return f"In all {len(runs)} runs, {script} {same} the reference."


def title(run: str, script: str = "") -> str:
    """A run's text in words, such as `On 2 ranks with --tp 2`, and then the script if given."""
    texts, legs = re.split(r";\s*(?=\d+\s*:)", run), []
    is_short = len(texts) == 1 and len(run) <= _WIDEST_LABEL
    for leg in texts:
        ranks, _, arguments = (part.strip() for part in leg.partition(":"))
        legs.append(f"{ranks} rank" if ranks == "1" else f"{ranks} ranks")
        if arguments and (is_short or not script):
            legs[-1] += f" with {arguments}"
    words = f"On {legs[0]}"
    if len(legs) > 1:
        words = f"Started on {' and continued on '.join(legs)}"
    if script:
        return f"{words}, {script}"
    return words


def band(ratio: float) -> str:
    """The class that colours an error that is `ratio` times its tolerance."""
    for name, (most, _) in BANDS.items():
        if ratio <= most:
            return name
    return "far"


def columns(shape: Sequence[int]) -> int:
    """A weight is drawn as a matrix of its first axis by the rest, and a vector as one row."""
    if len(shape) < 2:
        return math.prod(shape)
    return math.prod(shape[1:])
