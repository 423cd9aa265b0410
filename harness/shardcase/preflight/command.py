"""From a launch to a stored answer, and the option at fault when the miniature parts."""

import contextlib
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shardcase._support.files import write_atomically
from shardcase.environments.installer import Progress
from shardcase.environments.interpreter import Interpreter
from shardcase.environments.overrides import written
from shardcase.environments.spec import Spec
from shardcase.errors import BadInput, CouldNotRun
from shardcase.launch.options import DeviceChoice
from shardcase.preflight import arithmetic, known, memory, miniature, release, resuming
from shardcase.preflight.launch import Launch
from shardcase.preflight.miniature import REFERENCE, TEMPLATE, Miniature
from shardcase.preflight.release import Release
from shardcase.results.folder import RunFolder
from shardcase.results.preflight import Preflight, Problem
from shardcase.results.verification import Divergence, VerifiedRun
from shardcase.running.check import active_python
from shardcase.running.runner import Runtime, Settings
from shardcase.verify import command, runs
from shardcase.verify.launches import Side, preloading

_LACKING = re.compile(
    r"CUDA|\bnvcc\b|[Nn]inja|[Gg]loo.* (not |un)support|not implemented for|'CPU' backend"
    r"|No module named"
)
"""A failure that tells of this machine, and not of the launch."""


@dataclass(frozen=True)
class Where:
    """The environment and the device, as `verify` takes them."""

    python: str | None = None
    given: Sequence[str] = ()
    device: DeviceChoice = "auto"
    timeout: float = 300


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
    for value in where.given:
        written(value)
    answer, checkpoint = Preflight.begun(), resuming.described(launch)
    answer.memory = memory.estimate(launch)
    _note(answer, arithmetic.check(launch))
    _note(answer, resuming.check(launch, checkpoint))
    _note(answer, memory.check(launch, answer.memory))
    with RunFolder(out, answer) as folder, contextlib.ExitStack() as stack:
        why_not = "--arithmetic-only was given" if arithmetic_only else _why_not(launch, answer)
        try:
            side = _side(launch, where, say, stack, build=not why_not)
            runtime = side.runner.runtime(preloading(side.spec), script=True) if side else None
        except CouldNotRun as error:
            if not answer.problems:
                raise
            side = runtime = None
            answer.warnings.append(f"The environment could not be used: {error}")
        _note_release(launch, answer, runtime.interpreter if runtime else None)
        why_not = why_not or _why_not(launch, answer)
        if side and runtime and not why_not:
            why_not = _try_miniature(launch, answer, side, runtime, where, [script, folder.path])
        if why_not:
            answer.not_exercised.insert(0, f"No miniature ran, because {why_not}.")
            if script:
                say(f"{script} was not written, since there is no miniature.")
        answer.warnings += launch.assumed
        answer.not_exercised += _beyond(launch, checkpoint.unchecked if checkpoint else [])
        answer.problems += [fault.as_problem() for fault in answer.known if fault.certain]
    return folder


def _note(answer: Preflight, findings: Iterable[Problem | str]) -> None:
    for finding in findings:
        if isinstance(finding, Problem):
            answer.problems.append(finding)
        else:
            answer.warnings.append(str(finding))


def _why_not(launch: Launch, answer: Preflight) -> str | None:
    if answer.problems:
        return "the launch would stop at the problems above"
    if launch.framework not in (None, "ms-swift"):
        return f"{launch.framework} needs a model that is written for it. Use `shardcase verify`"
    kind = str(launch.accelerate.get("distributed_type")) if launch.accelerate else "NO"
    if kind not in ("NO", "False", "FSDP", "DEEPSPEED") and not kind.startswith("MULTI_"):
        return f"there is none for accelerate's distributed_type {kind}"
    return None if launch.model.type else f"{launch.model.file.path} names no model_type"


def _libraries(launch: Launch) -> list[str]:
    engine = {"deepspeed": ["deepspeed"], "transformers": []}.get(launch.engine, ["accelerate"])
    return ["torch", "transformers", *engine, *["peft"] * bool(launch.options.lora_rank)]


def _side(
    launch: Launch, where: Where, say: Progress, stack: contextlib.ExitStack, *, build: bool
) -> Side | None:
    """The one that is named, else the active one if it has the libraries, else the script's own."""
    python = where.python
    if python is None and not where.given:
        with contextlib.suppress(BadInput):
            active = Settings.checked(python=active_python()).interpreter
            if active and all(map(active.version_of, _libraries(launch))):
                python = str(active.path)
        if not (python or build):
            return None
        if not python:
            say(
                "The active environment lacks the libraries, so pinned ones are used. See --python."
            )
    sides = command.sides_for(TEMPLATE, python, where.given, (), where.device, say)
    return stack.enter_context(sides)["run"]


def _note_release(launch: Launch, answer: Preflight, interpreter: Interpreter | None) -> None:
    packages = interpreter.packages if interpreter else {}
    answer.packages = {name: packages[name] for name in _libraries(launch) if name in packages}
    _note(answer, release.check(launch, interpreter))
    answer.known = list(known.faults(launch, packages))
    for name, file in ("deepspeed", launch.deepspeed), ("accelerate", launch.accelerate):
        if file and file.text and name not in packages:
            answer.not_exercised.append(
                f"The keys of {file.path}, and which known faults your release has fixed: there "
                f"is no {name} to read. Give --python or --with."
            )


def _try_miniature(
    launch: Launch,
    answer: Preflight,
    side: Side,
    runtime: Runtime,
    where: Where,
    copies: Sequence[Path | None],
) -> str | None:
    """Returns why it could not."""
    if lacking := [name for name in _libraries(launch) if name not in answer.packages]:
        return f"the environment has no {' or '.join(lacking)}"
    transformers, kind = Release(runtime.interpreter, "transformers"), launch.model.type
    remote = "auto_map" in launch.model.file.data
    if f'"{kind}"' not in transformers.source("models/auto/*_auto.py", "models/auto/auto_map*.py"):
        if not (remote and launch.options.trust_remote_code):
            hint = ". --trust-remote-code runs the code in the model's folder" * remote
            return f"{transformers.label} does not know the architecture {kind!r}{hint}"
    else:
        remote = remote and launch.options.trust_remote_code
    deepspeed = Release(runtime.interpreter, "deepspeed")
    tiny = miniature.shrink(launch, deepspeed, gpu=bool(runtime.gpus), remote=remote)
    answer.not_exercised += tiny.left_out
    if launch.accumulates is None:
        answer.warnings.append("The accumulation is not given, so 2 was tried. See --accumulation.")
    script, folder = copies
    for path in filter(None, [script, folder and folder / Preflight.FILES[1]]):
        write_atomically(path, tiny.script(answer.packages))
    side = Side(side.runner, _preloaded(side.spec, launch, transformers))
    run = _verified(tiny, side, where)
    if (first := run.first) and _may_be_rounding(first, tiny):
        answer.not_exercised.append(
            f"{tiny.settings['dtype']}: a gradient differed by {first.error:.2g} against a "
            f"tolerance of {first.tolerance:.2g}, which the order of a sum can cause. The verdict "
            "is that of the miniature in fp32."
        )
        tiny = tiny.in_float32()
        run = _verified(tiny, side, where)
    answer.miniature = miniature.rows(launch, tiny)
    answer.runs.append(run)
    if run.verdict in ("diverges", "failed"):
        answer.problems.append(_blamed(run, tiny, answer, side, where))
    return None


def _may_be_rounding(first: Divergence, tiny: Miniature) -> bool:
    """Ranks add their gradients in half precision, and where those cancel, little is left."""
    slight = first.error < min(3 * first.tolerance, 0.2) and not first.factor
    return first.kind == "gradient" and slight and tiny.settings["dtype"] != "fp32"


def _preloaded(spec: Spec, launch: Launch, transformers: Release) -> Spec:
    """Each launch would otherwise take seconds to import the same modules."""
    kind = launch.model.type.removesuffix("_text")
    own = re.fullmatch(r"\w+", kind) and transformers.source(f"models/{kind}/modeling_{kind}.py")
    modules = ["transformers.models.auto.modeling_auto", "shardcase_fixtures.hf_preload"]
    modules += [f"transformers.models.{kind}.modeling_{kind}"] * bool(own)
    modules += ["peft"] * bool(launch.options.lora_rank)
    if launch.engine == "deepspeed":
        modules.append("shardcase_fixtures.deepspeed_preload")
    elif launch.engine != "transformers":
        modules.append("accelerate.commands.launch")
    return replace(spec, preload=(*spec.preload, *modules))


def _verified(tiny: Miniature, side: Side, where: Where) -> VerifiedRun:
    with tempfile.TemporaryDirectory(prefix="shardcase-") as folder:
        script = Path(folder, "miniature.py")
        write_atomically(script, tiny.script({}))
        request = command.Request(
            script, runs.parse(REFERENCE), [runs.parse(tiny.run)], timeout=where.timeout
        )
        [run] = command.verify(request, {"reference": side, "run": side}).document.runs
    if run.verdict == "failed" and run.error and _LACKING.search(run.error.message):
        run.verdict, run.reason = "could-not-tell", f"This machine cannot run it: {run.reason}"
    return run


def _blamed(
    run: VerifiedRun, tiny: Miniature, answer: Preflight, side: Side, where: Where
) -> Problem:
    for name, other in tiny.ablations():
        side.runner.progress(f"Trying the miniature without {name}")
        answer.ablations[name] = _verified(other, side, where).verdict
    cures = [name for name, verdict in answer.ablations.items() if verdict == "equal"]
    what = " ".join(run.lines()[:3]) if run.first else run.lines()[0]
    matters = f"It is equal without {', or without '.join(cures)}."
    remedy = f"Launch without {' or without '.join(cures)}, or try" if cures else "Try"
    listed = " The known faults below may name the fix." * bool(answer.known)
    return Problem(
        explanation=f"The miniature {what.rstrip('.')}. "
        f"{matters if cures else 'Leaving out any one option does not cure it.'}",
        remedy=f"{remedy} another release with --with.{listed} --script writes a reproducer.",
    )


def _beyond(launch: Launch, unchecked: Sequence[str]) -> Iterator[str]:
    """What no miniature has."""
    given, model = launch.options, launch.model
    if launch.pp > 1:
        yield "The pipeline: its stages are cut by the script. `shardcase verify` tests that."
    if launch.sp > 1:
        yield "Sequence or context parallelism."
    if known.several_nodes(launch):
        yield "Several nodes, and the network between them."
    if model.has_other_parts:
        yield "The parts of the model beside its language model."
    if given.bits in (4, 8) or model.file.get("quantization_config"):
        yield "Quantised weights, and their kernels."
    if given.checkpoint:
        yield " ".join(
            [f"The tensors in {given.checkpoint}: only its metadata was read.", *unchecked]
        )
    if not model.size("heads"):
        yield f"The arithmetic of heads and memory: {model.file.path} does not give the sizes."
    own = f"{launch.framework}'s own code, your" if launch.framework else "Your"
    yield f"{own} training script and its data, and whether the activations fit."
