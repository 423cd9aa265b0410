"""From a script, a reference and some runs to a stored verification."""

import time
import traceback
from collections.abc import Mapping
from pathlib import Path

from shardcase.errors import ShardcaseError
from shardcase.reporting.junit import verification_junit
from shardcase.results.folder import RunFolder
from shardcase.results.schema import ErrorRecord
from shardcase.results.verification import Verification, VerifiedRun
from shardcase.verify.divergence import CannotTell
from shardcase.verify.launches import Launches, ScriptFailed
from shardcase.verify.procedure import Procedure
from shardcase.verify.request import Request
from shardcase.verify.runs import Run
from shardcase.verify.sides import Role, Side, sides_for
from shardcase.verify.summary import summarised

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
        procedure = Procedure(launches, request.reference.legs[0], request.steps)
        for run in request.runs:
            began = time.monotonic()
            verified = _verified(procedure, run)
            verified.device, verified.seconds = launches.device, round(time.monotonic() - began, 2)
            document.runs.append(verified)
            document.missing.remove(run.text)
            launches.describe(document)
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
