"""From a script, a reference and some runs to a stored verification."""

import contextlib
import tempfile
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shardcase.environments.installer import Progress
from shardcase.environments.overrides import all_pinned
from shardcase.environments.spec import Spec, name_of
from shardcase.errors import BadInput, ShardcaseError
from shardcase.launch.options import DeviceChoice, Launcher
from shardcase.reporting.junit import verification_junit
from shardcase.results.folder import RunFolder
from shardcase.results.schema import ErrorRecord
from shardcase.results.verification import Verification, VerifiedRun
from shardcase.running.check import active_python
from shardcase.running.runner import Runner, Settings
from shardcase.triage.scripts import BLOCK, TIMEOUT, read_script, script_spec
from shardcase.verify import runs
from shardcase.verify.divergence import CannotTell
from shardcase.verify.launches import Launches, Role, ScriptFailed, Side, depends_on_hashes
from shardcase.verify.procedure import Procedure
from shardcase.verify.runs import Run
from shardcase.verify.summary import summarised


@dataclass(frozen=True)
class Request:
    script: Path
    reference: Run
    runs: Sequence[Run]
    steps: int | None = None
    timeout: float = TIMEOUT
    launcher: Launcher = "fork"

    @classmethod
    def checked(
        cls,
        script: Path,
        texts: Sequence[str] = (),
        *,
        ranks: str | None = None,
        reference: str = "1:",
        arguments: Sequence[str] = (),
        steps: int | None = None,
        timeout: float = TIMEOUT,
        launcher: Launcher | None = None,
    ) -> "Request":
        """From a user's words. What is malformed fails here, before anything is built."""
        source = read_script(script)
        theirs = runs.parse(reference, arguments, option="--reference")
        if len(theirs.legs) > 1:
            raise BadInput(
                f"--reference {reference!r}: the reference runs straight through, in one leg."
            )
        ours = [] if ranks is None else runs.on_ranks(ranks, arguments)
        ours += [runs.parse(text, arguments) for text in texts]
        if not ours:
            raise BadInput("There is no run to verify. Give --ranks 2,4 or --run '4: ARGUMENTS'.")
        launcher = launcher or ("spawn" if depends_on_hashes(source) else "fork")
        return cls(script, theirs, ours, steps, timeout, launcher)


@contextlib.contextmanager
def sides_for(
    script: Path,
    python: str | None,
    given: Sequence[str],
    reference_given: Sequence[str],
    device: DeviceChoice,
    say: Progress,
) -> Iterator[dict[Role, Side]]:
    """The user's own environment, unless requirements are given or the script declares some."""
    if python == "":
        raise BadInput("--python: the path is empty.")
    with contextlib.ExitStack() as stack:

        def side(requirements: Sequence[str], own: str | None) -> Side:
            spec = Spec(script.name) if own else script_spec(script, requirements, None)
            settings = Settings.checked(device, python=own, given=requirements, progress=say)
            return Side(stack.enter_context(Runner(settings, say)), spec)

        built = given or BLOCK.search(read_script(script))
        ours = theirs = side(given, python if built or python is not None else active_python())
        if reference_given:
            blank = Spec(script.name)
            replaced = set(map(name_of, all_pinned(reference_given, blank)))
            kept = [line for line in given if name_of(all_pinned([line], blank)[0]) not in replaced]
            theirs = side([*kept, *reference_given], python)
        yield {"reference": theirs, "run": ours}


def verify(
    request: Request, sides: Mapping[Role, Side], out: Path | None = None
) -> RunFolder[Verification]:
    document = Verification.begun(script=str(request.script), reference=request.reference.text)
    document.missing = [run.text for run in request.runs]
    with (
        RunFolder(out, document, verification_junit) as folder,
        tempfile.TemporaryDirectory(prefix="shardcase-", ignore_cleanup_errors=True) as scratch,
    ):
        launches = Launches(request.script, sides, Path(scratch), request.timeout, request.launcher)
        procedure = Procedure(launches, request.reference.legs[0], request.steps)
        for run in request.runs:
            began = time.monotonic()
            verified = _verified(procedure, run)
            verified.device, verified.seconds = launches.device, round(time.monotonic() - began, 2)
            document.runs.append(verified)
            document.missing.remove(run.text)
            folder.save()
    return folder


def _verified(procedure: Procedure, run: Run) -> VerifiedRun:
    try:
        attempt = procedure.verify(run)
        verified = summarised(run.text, attempt)
        attempt.discard()
        return verified
    except CannotTell as doubt:
        return VerifiedRun(run=run.text, verdict="could-not-tell", reason=str(doubt))
    except ScriptFailed as failed:
        # A run's failure counts only while the reference works.
        return VerifiedRun(
            run=run.text,
            verdict="failed" if failed.role == "run" else "could-not-tell",
            reason=str(failed),
            error=ErrorRecord.of(failed.failure),
            output=failed.output,
        )
    except (ShardcaseError, OSError):
        raise
    except Exception:  # it must not end the command with the exit code of a divergence
        reason = f"The comparison failed, which is a fault of shardcase.\n{traceback.format_exc()}"
        return VerifiedRun(run=run.text, verdict="could-not-tell", reason=reason)
