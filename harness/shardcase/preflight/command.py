"""From a launch to a stored answer."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from shardcase._support import ownership
from shardcase.diagnosis.checkpoints.description import Checkpoint
from shardcase.environments.installer import Progress
from shardcase.errors import BadInput, CouldNotRun
from shardcase.preflight import (
    architecture,
    arithmetic,
    environment,
    frameworks,
    known,
    memory,
    miniature,
    resuming,
)
from shardcase.preflight.environment import Where
from shardcase.preflight.findings import Findings, Refusal, Remark
from shardcase.preflight.launch import Launch
from shardcase.preflight.miniature import Miniature, NoMiniature
from shardcase.preflight.model import Parameters
from shardcase.preflight.release import Releases
from shardcase.results.folder import RunFolder
from shardcase.results.preflight import Asked, Preflight, Problem

if TYPE_CHECKING:
    from shardcase.preflight.trial import Bench

_STOPPED = "the launch would stop at the problems above"


def preflight(
    launch: Launch,
    where: Where,
    say: Progress,
    *,
    arithmetic_only: bool = False,
    script: Path | None = None,
    out: Path | None = None,
) -> RunFolder[Preflight]:
    if script and script.exists():
        raise BadInput(f"--script: {script} already exists, and is left as it is.")
    if where.given:
        from shardcase.environments.overrides import written  # slow to import

        for value in where.given:
            written(value)  # refuses a malformed one before an earlier answer is moved aside
    engine = frameworks.engine(launch)
    checkpoint = resuming.described(launch, engine)
    stopped = _has_problem(list(rules(launch, checkpoint, Releases())))
    why_not = engine.why_no_miniature(launch)
    if arithmetic_only:
        why_not = "--arithmetic-only was given"
    answer = Preflight.begun()
    with RunFolder(out, answer) as folder, contextlib.ExitStack() as stack:
        # No environment is built only to confirm a problem.
        try:
            releases, bench = _libraries(launch, where, say, stack, not why_not, stopped)
        except CouldNotRun as error:
            if not stopped:
                raise
            releases, bench = Releases(), None
            answer.warnings.append(f"The environment could not be used: {error}")
        names = environment.libraries(launch)
        answer.packages = {n: releases.packages[n] for n in names if n in releases.packages}
        answer.known = list(known.faults(launch, releases.packages))
        answer.architecture = architecture.consult(launch)
        found = list(rules(launch, checkpoint, releases))
        tiny = counted = None
        lacking = [name for name in names if name not in answer.packages]
        if bench and lacking and not why_not:
            why_not = f"the environment has no {' or '.join(lacking)}"
        if bench and not why_not:
            tiny, why_not = _shrunk(launch, bench)
            found, counted = _asked(launch, bench, found, answer)
        answer.memory = memory.estimate(launch, engine.holding(launch), counted)
        _note(answer, [*found, *memory.check(launch, answer.memory)])
        if answer.problems and not arithmetic_only:
            why_not = _STOPPED
        if bench and tiny and not why_not:
            why_not = _try(launch, tiny, bench, where, answer, script, folder.path)
        if why_not:
            answer.not_exercised.insert(0, f"No miniature ran, because {why_not}.")
            if script:
                say(f"{script} was not written, since there is no miniature.")
        answer.warnings += launch.assumed
        answer.not_exercised += _beyond_any_miniature(launch, releases, checkpoint)
        answer.problems += [fault.as_problem() for fault in answer.known if fault.certain]
    return folder


def rules(launch: Launch, checkpoint: Checkpoint | None, releases: Releases) -> Findings:
    """All that can be said without running a library."""
    taking_part = frameworks.of(launch)
    engine = taking_part[-1]
    yield from arithmetic.of_every_launch(launch)
    yield from engine.check_degrees(launch, releases)
    yield from engine.check_batch(launch)
    for framework in taking_part:
        yield from framework.check(launch, releases)
    yield from resuming.check(launch, engine, checkpoint)
    for framework in taking_part:
        yield from framework.check_resume(launch, checkpoint)


def _has_problem(found: Sequence[Problem | Remark]) -> bool:
    return any(isinstance(finding, Problem) for finding in found)


def _note(answer: Preflight, found: Sequence[Problem | Remark]) -> None:
    for finding in found:
        if isinstance(finding, Problem):
            answer.problems.append(Problem(explanation=finding.explanation, remedy=finding.remedy))
        else:
            answer.warnings.append(str(finding))


def _libraries(
    launch: Launch,
    where: Where,
    say: Progress,
    stack: contextlib.ExitStack,
    runs: bool,
    stopped: bool,
) -> "tuple[Releases, Bench | None]":
    """The releases to read, and a bench if any of them `runs`."""
    if not where.given:
        interpreter = environment.at_hand(launch, where)
        if not runs or (stopped and not interpreter):
            return environment.releases_of(interpreter), None
        if interpreter:
            where = replace(where, python=str(interpreter.path))
        else:
            say(
                "The active environment lacks the libraries, so pinned ones are used. See --python."
            )
    if not runs:
        where = replace(where, device="cpu")  # so that no GPU is emulated for nothing
    from shardcase.preflight import trial  # it imports all of verify, which the rules do not need

    bench = stack.enter_context(trial.bench(launch, where, say))
    return bench.machine.releases, bench


def _shrunk(launch: Launch, bench: "Bench") -> tuple[Miniature | None, str | None]:
    """The miniature, or why there is none."""
    try:
        tiny = frameworks.engine(launch).miniature(launch, bench.machine)
    except NoMiniature as reason:
        return None, str(reason)
    bench.preload(tiny.preload)
    return tiny, None


def _asked(
    launch: Launch, bench: "Bench", found: list[Problem | Remark], answer: Preflight
) -> tuple[list[Problem | Remark], Parameters | None]:
    """The findings once the libraries have answered, and the parameters that they counted."""
    question = frameworks.engine(launch).question(launch)
    if not question or _has_problem([each for each in found if not isinstance(each, Refusal)]):
        return found, None
    reply = bench.ask(launch, question)
    answer.asked = reply.asked
    if reply.asked.verdict == "unanswered":
        answer.not_exercised.append(
            f"The libraries' own checks at the real size, in part: {reply.asked.message}"
        )
    return list(settled(found, reply.asked)), reply.parameters


def settled(found: Sequence[Problem | Remark], asked: Asked) -> Findings:
    """A library's own answer overrules our copy of its rules, in both directions."""
    accepting = []
    if asked.verdict == "accepted":
        accepting = asked.libraries
    for finding in found:
        if isinstance(finding, Refusal) and finding.library in accepting:
            yield Remark(
                f"The installed {finding.library} accepts this, and other releases refuse it: "
                f"{finding.explanation}"
            )
        else:
            yield finding
    if asked.verdict == "refused" and not _has_problem(found):
        yield Problem(
            explanation=f"{asked.libraries[0]} refuses the launch at its start. {asked.message}",
            remedy="Change the value that it names, or try another release with --with.",
        )


def _try(
    launch: Launch,
    tiny: Miniature,
    bench: "Bench",
    where: Where,
    answer: Preflight,
    script: Path | None,
    folder: Path | None,
) -> str | None:
    """Runs the miniature, and returns why it could not."""
    try:
        bench.choose_backend(tiny)
    except NoMiniature as reason:
        return str(reason)
    tiny = bench.run(tiny, answer)
    chose_emulated = where.device == "auto" and bench.machine.device == "emulated"
    if chose_emulated and answer.runs[-1].verdict == "could-not-tell":
        why = str(answer.runs.pop().reason).partition("\n")[0]
        answer.not_exercised.append(f"A GPU, since the emulated one gave no verdict: {why}")
        bench.use("cpu")
        tiny = bench.run(frameworks.engine(launch).miniature(launch, bench.machine), answer)
    answer.miniature = miniature.rows(launch, tiny)
    answer.not_exercised += tiny.left_out
    if launch.accumulated is None:
        answer.warnings.append("The accumulation is not given, so 2 was tried. See --accumulation.")
    if script:
        ownership.write_new(script, tiny.script(answer.packages))
    if folder:
        ownership.write_new(folder / Preflight.FILES[1], tiny.script(answer.packages))
    return None


def _beyond_any_miniature(
    launch: Launch, releases: Releases, checkpoint: Checkpoint | None
) -> Iterator[str]:
    given, model = launch.options, launch.model
    for framework in frameworks.of(launch):
        yield from framework.not_exercised(launch, releases)
    if launch.several_nodes:
        yield "Several nodes, and the network between them."
    if model.has_other_parts:
        yield "The parts of the model beside its language model."
    if launch.quantised:
        yield "Quantised weights, and their kernels."
    if given.checkpoint and checkpoint:
        read = f"The tensors in {given.checkpoint}: only its metadata was read."
        yield " ".join([read, *checkpoint.unchecked])
    if not model.size("heads"):
        yield f"The arithmetic of heads and memory: {model.file.path} does not give the sizes."
    yield "Your training script with its data and learning rate, and whether the activations fit."
