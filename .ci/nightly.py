"""One night: every step runs whatever the ones before it found, and all end up in one folder."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Container
from datetime import datetime, timezone
from pathlib import Path
from tempfile import mkdtemp

from shardcase._support.files import write_atomically
from shardcase.errors import BadInput, CouldNotRun, Exit
from shardcase.launch.gpus import driver
from shardcase.results.folder import load

TREND_NIGHTS = 14


class Night:
    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self.earlier = [folder for folder in sorted(root.iterdir()) if _is_whole(folder)]
        stamp = f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-"
        self.folder = Path(mkdtemp(prefix=stamp, dir=root))
        self.folder.chmod(0o755)
        self.steps: list[dict[str, object]] = []

    def step(self, name: str, *command: object, good: Container[int] = (0,)) -> None:
        print(f"\n== {name}", flush=True)
        began = time.monotonic()
        code = subprocess.run([sys.executable, "-m", *map(str, command)]).returncode
        seconds = round(time.monotonic() - began, 1)
        self.steps.append({"name": name, "ok": code in good, "exit": code, "seconds": seconds})
        write_atomically(self.folder / "steps.json", json.dumps(self.steps, indent=1) + "\n")


def _is_whole(folder: Path) -> bool:
    """A night that was cut short would hide a regression in whatever it did not reach."""
    try:
        saved = load(folder)
    except BadInput:
        return False
    return not saved.interrupted and any(result.ran for result in saved.results)


def main() -> Exit:
    parser = argparse.ArgumentParser(prog="nox -s nightly --", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--root", type=Path, default=Path("results/runs/nightly"))
    parser.add_argument("--examples", type=int, default=500, help="for each property")
    parser.add_argument("--newest-torch", action="store_true", help="check the newest torch too")
    options = parser.parse_args()
    if options.device == "cuda":
        try:
            driver().require()
        except CouldNotRun as error:
            print(f"error: a night needs a GPU, or --device cpu. {error}", file=sys.stderr)
            return Exit.COULD_NOT_RUN

    night = Night(options.root / options.device)
    out, device = night.folder, f"--device={options.device}"
    newest = ["--newest", *["--with=torch"] * options.newest_torch]
    night.step("corpus", "shardcase", "run", device, "-j8", "--download", f"--out={out}")
    # The newest releases have known defects, or break a case. `compare` says when that changes.
    night.step(
        "newest releases",
        *("shardcase", "check", device, "-j8", "--download", f"--out={out}", *newest),
        good=(Exit.AS_EXPECTED, Exit.UNEXPECTED, Exit.COULD_NOT_RUN),
    )
    night.step(
        "properties",
        *("shardcase", "explore", device, f"--examples={options.examples}", f"--out={out}"),
        "--download",
        f"--database={options.root / 'examples'}",
    )
    for launcher in ("fork", "spawn"):
        founding = ["--tag=founding", device, f"--launcher={launcher}", f"--out={out / launcher}"]
        night.step(f"founding cases, {launcher}", "shardcase", "run", *founding)
    night.step("fork against spawn", "shardcase", "compare", out / "fork", out / "spawn")
    figures = [f"--benchmark-json={out / 'benchmark.json'}", "--benchmark-quiet"]
    night.step("benchmark", "pytest", "-q", "benchmarks/test_launch.py", *figures)
    baseline = Path("results", f"baseline-{options.device}")
    earlier = night.earlier or [baseline] * baseline.exists()
    if earlier:
        night.step("changes", "shardcase", "compare", earlier[-1], out)
    night.step("report", "shardcase", "report", *earlier[1 - TREND_NIGHTS :], out)

    rows = [
        f"| {s['name']} | {'ok' if s['ok'] else '**FAILED**'} | {s['seconds']} s |"
        for s in night.steps
    ]
    table = "\n".join(["| Step | Outcome | Time |", "|---|---|---:|", *rows])
    report = out / "report.md"
    text = report.read_text(encoding="utf-8") if report.exists() else ""
    write_atomically(out / "summary.md", f"{table}\n\n{text}")
    latest = options.root / "latest"
    if latest.is_symlink():
        latest.unlink()
    if not latest.exists():  # anything else of that name is the user's
        latest.symlink_to(out.resolve())
    print(f"\n{table}\n\nReport: {out / 'report.html'}")
    return Exit.AS_EXPECTED if all(step["ok"] for step in night.steps) else Exit.UNEXPECTED


if __name__ == "__main__":
    sys.exit(main())
