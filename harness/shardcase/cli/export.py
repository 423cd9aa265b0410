import shutil
from pathlib import Path
from typing import Annotated

import typer

from shardcase.cases.loading import Case
from shardcase.cli import _shared as shared
from shardcase.errors import CouldNotRun, Exit
from shardcase.exporting import issue, reproducer
from shardcase.new_folder import new_folder
from shardcase.redaction import redacted
from shardcase.runner import Runner
from shardcase.stage import Settings

_NOT_DATA = ("*.py", "case.toml", "README.md", "locks", "__pycache__", ".*")


def command(
    case_id: Annotated[str, typer.Argument(metavar="CASE", show_default=False)],
    variant: shared.Trigger = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder. Default: CASE-reproducer.")
    ] = None,
    device: shared.DeviceOption = "auto",
    folders: shared.CaseDirs = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Run a case's trigger, and write it as a reproducer that needs no shardcase."""
    case = shared.chosen_cases([case_id], folders)[0][0]
    variant, settings = case.trigger(variant), Settings.checked(device)
    out = out or Path(f"{case.id}-reproducer")
    with new_folder(out) as draft:
        _write(draft, case, variant, settings)
    files = sorted(file.name for file in out.iterdir())
    if as_json:
        shared.print_json({"folder": str(out), "files": files})
    else:
        print(f"Wrote {', '.join(files)} in {out}. README.md is the text for the issue.")


def _write(folder: Path, case: Case, variant: str, settings: Settings) -> None:
    shared.say(f"Running {case.id}/{variant}, to record what is seen")
    with Runner(settings, shared.say) as runner:
        finished = runner.run(case, variant)
    result, environment = finished.result, finished.environment
    if not environment or not result.ran:
        raise CouldNotRun(f"{result.name} cannot be run here: {result.reason}")
    if not result.as_expected:
        why = redacted(result.reason or "")
        shared.say(f"error: {result.name} does not reproduce, so nothing was written: {why}")
        raise typer.Exit(Exit.UNEXPECTED)
    # The case may lie above the draft, which the pattern for hidden names keeps out of the copy.
    ignored = shutil.ignore_patterns(*_NOT_DATA)
    shutil.copytree(case.folder, folder, ignore=ignored, dirs_exist_ok=True)
    texts = {
        reproducer.SCRIPT: reproducer.script(case, result),
        issue.REQUIREMENTS: issue.requirements(case, result, environment),
        "run.sh": issue.shell_script(case, result),
        "README.md": issue.markdown(case, result, environment),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    (folder / "run.sh").chmod(0o755)
