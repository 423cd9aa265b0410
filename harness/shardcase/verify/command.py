"""From a script, a reference and some runs to a stored verification."""

import time
import traceback
from collections.abc import Mapping
from pathlib import Path

from shardcase.errors import ShardcaseError
from shardcase.reporting.junit import verification_junit
from shardcase.results.folder import RunFolder
from shardcase.results.verification import Verification, VerifiedRun
from shardcase.verify import summary
from shardcase.verify.devices import StartAgain
from shardcase.verify.findings import Doubt, NoTrace
from shardcase.verify.inference import InferenceProcedure
from shardcase.verify.judge import Coverage
from shardcase.verify.launches import Launches
from shardcase.verify.procedure import Procedure
from shardcase.verify.references import References
from shardcase.verify.request import Request
from shardcase.verify.runs import Run
from shardcase.verify.sides import Role, Side, sides_for

__all__ = ["Request", "sides_for", "verify"]


def verify(
    request: Request, sides: Mapping[Role, Side], out: Path | None = None
) -> RunFolder[Verification]:
    document = Verification.begun(script=request.name, reference=request.reference.text)
    document.missing = [run.text for run in request.runs]
    with (
        RunFolder(out, document, verification_junit) as folder,
        Launches(request, sides, folder.path) as launches,
    ):
        references = References(launches, request)
        while len(document.runs) < len(request.runs):
            began, run = time.monotonic(), request.runs[len(document.runs)]
            try:
                verified = _verified(request, launches, references, run)
            except StartAgain as again:
                if again.from_the_reference:
                    references = References(launches, request)
                    document.runs, document.missing = [], [run.text for run in request.runs]
                continue
            launches.quote_last_words(verified, run)
            verified.device, verified.seconds = launches.device, round(time.monotonic() - began, 2)
            verified.shares_gpus, launches.shared_gpus = launches.shared_gpus, False
            document.runs.append(verified)
            document.missing.remove(run.text)
            launches.describe(document)
            if request.steps is None and references.steps is not None:
                document.notes.append(
                    f"The script is a long one, so it was stopped, and its first "
                    f"{references.steps} steps were compared. --steps sets that number."
                )
            folder.save()
    return folder


def _verified(
    request: Request, launches: Launches, references: References, run: Run
) -> VerifiedRun:
    try:
        if references.recorded(dropout=True).options.forward_only:
            inference = InferenceProcedure(launches, references, run).verify()
            verified = summary.of_inference(run.text, inference, request.machine_failures)
            inference.discard()
        else:
            attempt = Procedure(launches, references, run).verify()
            verified = summary.of_training(run.text, attempt, request.machine_failures)
            attempt.discard()
    except NoTrace as error:
        return summary.judged(run.text, [error.finding], Coverage(), request.machine_failures)
    except (ShardcaseError, OSError, StartAgain):
        raise
    except Exception:  # it must not end the command with the exit code of a divergence
        reason = f"The comparison failed, which is a fault of shardcase.\n{traceback.format_exc()}"
        return summary.judged(run.text, [Doubt(reason)], Coverage())
    return verified
