"""What the `verify` fixture is."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from shardcase._support import masking
from shardcase.environments.spec import Spec
from shardcase.launch.options import Launcher
from shardcase.reporting.verification import text
from shardcase.results.verification import VerifiedRun
from shardcase.running.runner import Runner
from shardcase.running.scripts import TIMEOUT
from shardcase.verify import command
from shardcase.verify.launches import Side


@dataclass(frozen=True)
class Verify:
    _runner: Runner
    _launcher: Launcher

    def __call__(
        self,
        script: str | Path,
        *runs: str,
        reference: str = "1:",
        arguments: Sequence[str] = (),
        steps: int | None = None,
        timeout: float = TIMEOUT,
    ) -> list[VerifiedRun]:
        """As `shardcase verify`. A run that could not be told fails the test too."""
        __tracebackhide__ = True
        request = command.Request.checked(
            Path(script),
            runs,
            reference=reference,
            arguments=arguments,
            steps=steps,
            timeout=timeout,
            launcher=None if self._launcher == "fork" else self._launcher,
        )
        side = Side(self._runner, Spec("verify"))
        verification = command.verify(request, {"reference": side, "run": side}).document
        if verification.exit_code():
            pytest.fail(masking.masked(text(verification)), pytrace=False)
        return verification.runs
