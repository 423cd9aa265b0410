"""From a bug report to a case: `try`, `bisect`, `new` and `export`."""

import shlex
import sys
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Annotated, TextIO

import typer

from shardcase._support import ownership
from shardcase._support.redaction import public, redacted
from shardcase.cli import _shared as shared
from shardcase.cli._shared import argument, option
from shardcase.errors import BadInput, Exit
from shardcase.launch.options import MAX_WORLD_SIZE
from shardcase.launch.views import DESCRIPTIONS
from shardcase.running.runner import Runner, Settings
from shardcase.running.scripts import TIMEOUT
from shardcase.triage import bisect as bisection
from shardcase.triage.export import export_case, export_finding
from shardcase.triage.new import new_case
from shardcase.triage.scripts import Script, try_script
from shardcase.worker.plan import Protection

AsOf = Annotated[str | None, option("--as-of", "DATE", "Other packages as on YYYY-MM-DD.")]
RankCount = Annotated[
    int | None, option("--ranks", "N", "Start it as torchrun would.", min=1, max=MAX_WORLD_SIZE)
]
Timeout = Annotated[int, option("--timeout", "SECONDS", "A script's deadline.", min=1)]
Trigger = Annotated[str | None, option("--variant", "NAME", "A trigger. Default: the first.")]
_LONGEST_LINE = 100_000
_EXITS = {"passed": Exit.AS_EXPECTED, "failed": Exit.UNEXPECTED}


class _LineEcho:
    """Passes a script's output on in whole lines, so that no secret is masked by halves."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._unfinished = stream, ""

    def __call__(self, text: str) -> None:
        lines, end, self._unfinished = (self._unfinished + text).rpartition("\n")
        print(lines + end, end="", file=self._stream, flush=True)
        if len(self._unfinished) > _LONGEST_LINE:
            self.finish()

    def finish(self) -> None:
        print(self._unfinished, end="", file=self._stream, flush=True)
        self._unfinished = ""


def try_(
    script: Annotated[Path, argument("SCRIPT", "Any Python script.")],
    given: shared.With = None,
    as_of: AsOf = None,
    ranks: RankCount = None,
    timeout: Timeout = TIMEOUT,
    device: shared.Device = "auto",
    as_json: shared.JsonFlag = False,
    python: Annotated[
        str | None, option("--python", "PATH", "This environment, with --with laid over it.")
    ] = None,
    in_place: shared.InPlace = False,
    out: Annotated[
        Path | None, option("--out", "DIR", "A new folder, for the files that it writes.")
    ] = None,
) -> None:
    """Run a script on chosen releases. Exit 0 passed, 1 failed, 3 could not tell."""
    echo = _LineEcho(sys.stderr if as_json else sys.stdout)
    if in_place and out:
        raise BadInput("With --in-place the script's files stay where it writes them. Drop --out.")
    with ownership.new_folder(out) if out else nullcontext() as kept:
        subject = Script(script, given or (), as_of, ranks, timeout, in_place, kept)
        tried = try_script(subject, device, shared.say, echo, python)
    echo.finish()
    if tried.protection:
        shared.say(f"Files: {DESCRIPTIONS[tried.protection]}.")
    # As pins, so that `new --from-log` finds them in a saved copy of this output.
    pins = " ".join(f"{name}=={tried.packages[name]}" for name in tried.named)
    outcome = tried.outcome.replace("-", " ") + (f" with {pins}" if pins else "")
    document = {
        "outcome": tried.outcome,
        "reason": tried.reason,
        "packages": tried.packages,
        "protection": tried.protection,
    }
    shared.answer(as_json, public(document), f"{script}: {outcome}\n{tried.reason or ''}".rstrip())
    raise typer.Exit(_EXITS.get(tried.outcome, Exit.COULD_NOT_RUN))


def bisect(
    target: Annotated[str, argument("CASE|SCRIPT")],
    package: Annotated[str, option("--package", "NAME", "Whose releases to search.")],
    between: Annotated[tuple[str, str], option("--between", "OLD NEW", "The two ends.")],
    given: shared.With = None,
    as_of: AsOf = None,
    ranks: RankCount = None,
    timeout: Timeout = TIMEOUT,
    variant: Trigger = None,
    repeat: Annotated[int, typer.Option(min=1, help="A pass takes this many runs.")] = 1,
    everything: Annotated[bool, option("--all-releases", None, "Yanked and pre-releases.")] = False,
    device: shared.Device = "auto",
    folders: shared.CaseDirs = None,
    in_place: shared.InPlace = False,
    as_json: shared.JsonFlag = False,
) -> None:
    """Find, by running them, the release that broke or fixed a case or a script."""
    span = bisection.Span.checked(package, between, everything)
    protection: Protection | None = None
    with Runner(Settings.checked(device), shared.say) as runner, ExitStack() as stack:
        if target.endswith(".py") or "/" in target or Path(target).is_file():
            if variant:
                raise BadInput("--variant is for a case, and a script has none.")
            script = Script(Path(target), given or (), as_of, ranks, timeout, in_place)
            views = stack.enter_context(script.views())
            protection = views.host.protection if views else "none"
            shared.say(f"Files: {DESCRIPTIONS[protection]}.")
            test = bisection.of_script(script, views)
        elif ranks or as_of or in_place or timeout != TIMEOUT:
            raise BadInput(
                "--in-place, --ranks, --timeout and --as-of are for a script, not a case."
            )
        else:
            case = shared.chosen_cases([target], folders)[0][0]
            test = bisection.of_case(case, case.trigger(variant), given or (), span.package)
        flip, text = bisection.bisect(test, span, given or (), repeat, runner)
    flip.protection = protection
    text += f"\n\n```sh\n{shlex.join(['shardcase', *sys.argv[1:]])}\n```"
    shared.answer(as_json, public(flip.model_dump(mode="json")), redacted(text))


def new(
    case_id: Annotated[str, argument("ID")],
    script: Annotated[
        Path | None, option("--from", "SCRIPT", "Its scenario. It is run once, without a log.")
    ] = None,
    log: Annotated[
        Path | None, option("--from-log", "FILE", "A log with the traceback and versions.")
    ] = None,
    given: shared.With = None,
    as_of: AsOf = None,
    ranks: RankCount = None,
    root: Annotated[Path, option("--cases", "DIR", "The folder of your cases.")] = Path("cases"),
    as_json: shared.JsonFlag = False,
) -> None:
    """Write a new case's folder, from a script, from a log or as a small example."""
    new_case(root, case_id, script, log, given or (), as_of, ranks, shared.say)
    lines = [f"Wrote {root / case_id}."]
    if log and not script:
        lines += [
            "Its scenario.py is an example, which will not give the log's failure: replace it."
        ]
    lines += [f"Run it: {shlex.join(['shardcase', 'run', case_id, '--cases', str(root)])}"]
    shared.answer(as_json, {"folder": str(root / case_id)}, "\n".join(lines))


def export(
    case_id: Annotated[str, argument("CASE|PROPERTY/FINDING")],
    variant: Trigger = None,
    out: Annotated[Path | None, option("--out", "DIR", "Default: CASE-reproducer.")] = None,
    device: shared.Device = "auto",
    folders: shared.CaseDirs = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Write a case's trigger or a known finding as a proven reproducer that needs no shardcase."""
    settings = Settings.checked(device)
    out = out or Path(f"{Path(case_id).name}-reproducer")
    if "/" not in case_id:
        case = shared.chosen_cases([case_id], folders)[0][0]
        files = export_case(case, case.trigger(variant), out, settings, shared.say)
    elif variant:
        raise BadInput("--variant is for a case, and a finding has none.")
    else:
        files = export_finding(case_id, out, settings, shared.say)
    text = f"Wrote {', '.join(files)} in {out}. README.md is the text for the issue."
    shared.answer(as_json, {"folder": str(out), "files": files}, text)
