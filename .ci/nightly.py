"""One night: every step runs whatever the ones before it found, and all end up in one folder.

A night keeps to a budget of time, and its folder can be uploaded at any moment: `latest` points to
it from the start, and its summary is rewritten as each step begins and ends.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Container, Mapping
from dataclasses import asdict, dataclass
from datetime import datetime, timezone
from pathlib import Path
from tempfile import mkdtemp

from shardcase._support.files import write_atomically
from shardcase.corpus.catalogue import built_in_properties
from shardcase.errors import BadInput, CouldNotRun, Exit
from shardcase.launch.gpus import driver
from shardcase.results.folder import load
from shardcase.running.runner import Settings

TREND_NIGHTS = 14
CUDA_SCRIPT = "tests/gpu/scripts/train.py"
# No step may take more than this share of the night, so that one that hangs starves no other.
LARGEST_SHARE = 1 / 3
# What an interrupted step has to save its results. The comparison and the report have as long.
CLOSING_SECONDS = 120


@dataclass
class Step:
    name: str
    ok: bool = False
    exit: int | None = None
    """None while it runs, and if it was cut off or there was no time left for it."""
    seconds: float = 0

    @property
    def outcome(self) -> str:
        if self.exit is None:
            return "**DID NOT FINISH**"
        return "ok" if self.ok else "**FAILED**"


class Night:
    def __init__(self, root: Path, device: str, minutes: float) -> None:
        nights = root / device
        nights.mkdir(parents=True, exist_ok=True)
        self.earlier = [folder for folder in sorted(nights.iterdir()) if _is_whole(folder)]
        stamp = f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-"
        self.folder = Path(mkdtemp(prefix=stamp, dir=nights))
        self.folder.chmod(0o755)
        self.device, self.steps = device, list[Step]()
        self._budget, self._began = 60 * minutes, time.monotonic()
        latest = root / "latest"
        if latest.is_symlink():
            latest.unlink()
        if not latest.exists():  # anything else of that name is the user's
            latest.symlink_to(self.folder.resolve())

    @property
    def allowance(self) -> float:
        """The seconds that the next step may take."""
        left = self._budget - (time.monotonic() - self._began)
        return min(left, LARGEST_SHARE * self._budget)

    def step(
        self,
        name: str,
        *command: object,
        good: Container[int] = (0,),
        variables: Mapping[str, str] | None = None,
        seconds: float | None = None,
    ) -> None:
        """Runs a module of Python. With `seconds`, it does so even if the budget is spent."""
        print(f"\n== {name}", flush=True)
        self.steps.append(step := Step(name))
        self.save()
        began, limit = time.monotonic(), seconds or self.allowance
        try:
            if limit > 0:
                words = [sys.executable, "-m", *map(str, command)]
                step.exit = _run_for(limit, words, {**os.environ, **(variables or {})})
        finally:
            step.ok, step.seconds = step.exit in good, round(time.monotonic() - began, 1)
            self.save()

    @property
    def table(self) -> str:
        rows = [f"| {step.name} | {step.outcome} | {step.seconds} s |" for step in self.steps]
        return "\n".join([f"| Step, on {self.device} | Outcome | Time |", "|---|---|---:|", *rows])

    def save(self) -> None:
        steps = json.dumps([asdict(step) for step in self.steps], indent=1)
        write_atomically(self.folder / "steps.json", steps + "\n")
        files = [self.folder / name for name in ("report.md", "table.md")]
        texts = [file.read_text(encoding="utf-8") for file in files if file.exists()]
        write_atomically(self.folder / "summary.md", "\n\n".join([self.table, *texts]))


def _run_for(seconds: float, command: list[str], variables: Mapping[str, str]) -> int | None:
    """Its exit status, or None if it had to be interrupted."""
    with subprocess.Popen(command, env=variables) as process:
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            process.send_signal(signal.SIGINT)  # on which it saves what it has
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(CLOSING_SECONDS)
            process.kill()


def _is_whole(folder: Path) -> bool:
    """A night that was cut short would hide a regression in whatever it did not reach."""
    try:
        saved = load(folder)
    except BadInput:
        return False
    return not saved.interrupted and any(result.ran for result in saved.results)


def run_checks(night: Night, options: argparse.Namespace) -> None:
    """The short steps come first, and the searches take the time that is left."""
    out, device = night.folder, f"--device={night.device}"
    night.step("corpus", "shardcase", "run", device, "-j8", "--download", f"--out={out}")
    if night.device != "cpu":
        runs = ["--run=2:", "--run=2: --wrap fsdp", "--run=4: --wrap fsdp"]
        night.step("verify", "shardcase", "verify", CUDA_SCRIPT, *runs, device, f"--out={out}")
        commands = ["tests/gpu/test_commands.py", "-m", "", "-k", night.device]
        night.step("verify of a faulty script", "pytest", "-q", *commands)
        miniatures = "tests/preflight/test_miniature.py::test_a_healthy_launch_is_equal"
        night.step("preflight's miniatures", "pytest", "-q", "-m", "slow", miniatures)
    if night.device != "cpu":
        public = "tests/verify/test_public.py"
        night.step("verify of public programs", "pytest", "-q", "-m", "slow", public)
    for launcher in ("fork", "spawn"):
        founding = ["--tag=founding", device, f"--launcher={launcher}", f"--out={out / launcher}"]
        night.step(f"founding cases, {launcher}", "shardcase", "run", *founding)
    night.step("fork against spawn", "shardcase", "compare", out / "fork", out / "spawn")
    figures = [f"--benchmark-json={out / 'benchmark.json'}", "--benchmark-quiet"]
    night.step("benchmark", "pytest", "-q", "benchmarks/test_launch.py", *figures)
    newest = ["--newest", "--with=torch"] if options.newest_torch else ["--newest"]
    # The newest releases have known defects, or break a case. `compare` says when that changes.
    night.step(
        "newest releases",
        *("shardcase", "check", device, "-j8", "--download", f"--out={out}", *newest),
        good=(Exit.AS_EXPECTED, Exit.UNEXPECTED, Exit.COULD_NOT_RUN),
    )
    night.step(
        "preflight's rules against the newest releases",
        *("pytest", "-q", "-m", "slow", "tests/preflight/test_agreement.py"),
        variables={"SHARDCASE_NEWEST": "1"},
    )
    # The stored table was made on the CPU, so only a sweep there shows what a release changed.
    night.step(
        "architectures on the newest releases",
        *("shardcase", "explore", "architectures", "--sweep", "--device=cpu", f"--out={out}"),
        *(f"--with={package}" for package in ("transformers", "deepspeed", "peft", "accelerate")),
    )
    # The rest is for building environments and for shrinking a finding.
    each = 0.7 * night.allowance / len(built_in_properties())
    night.step(
        "properties",
        *("shardcase", "explore", device, f"--examples={options.examples}", f"--out={out}"),
        *("--download", f"--budget={max(each, 1):.0f}", f"--database={options.root / 'examples'}"),
    )


def close(night: Night) -> None:
    baseline, earlier = Path("results", f"baseline-{night.device}"), night.earlier
    if not earlier and baseline.exists():
        earlier = [baseline]
    if earlier:
        compared = earlier[-1], night.folder
        night.step("changes", "shardcase", "compare", *compared, seconds=CLOSING_SECONDS)
    shown = *earlier[1 - TREND_NIGHTS :], night.folder
    night.step("report", "shardcase", "report", *shown, seconds=CLOSING_SECONDS)


def main() -> Exit:
    parser = argparse.ArgumentParser(prog="nox -s nightly --", description=__doc__)
    parser.add_argument(
        "--device",
        choices=["auto", "cuda", "emulated", "cpu"],
        default="auto",
        help="auto is cuda, or emulated where there is no GPU",
    )
    parser.add_argument("--root", type=Path, default=Path("results/runs/nightly"))
    parser.add_argument("--minutes", type=float, default=300, help="the budget of time")
    parser.add_argument("--examples", type=int, default=500, help="at most, for each property")
    parser.add_argument("--newest-torch", action="store_true", help="check the newest torch too")
    options = parser.parse_args()
    device = options.device
    if device == "auto":
        # A driver that shows no GPU is a broken host, which a night on the emulator would hide.
        device = "cuda" if driver().version else "emulated"
    try:
        Settings.checked(device)
    except CouldNotRun as error:
        print(f"error: {error}", file=sys.stderr)
        return Exit.COULD_NOT_RUN

    night = Night(options.root, device, options.minutes)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    interrupted = False
    try:
        run_checks(night, options)
    except KeyboardInterrupt:
        interrupted = True
    close(night)
    print(f"\n{night.table}\n\nReport: {night.folder / 'report.html'}")
    if interrupted:
        return Exit.INTERRUPTED
    return Exit.AS_EXPECTED if all(step.ok for step in night.steps) else Exit.UNEXPECTED


if __name__ == "__main__":
    sys.exit(main())
