import sys
from pathlib import Path
from typing import Annotated

import typer

from shardcase.cli import _shared as shared
from shardcase.environments import quirks
from shardcase.environments.given import Unresolvable
from shardcase.environments.spec import name_of
from shardcase.errors import CouldNotRun, Exit
from shardcase.results.folder import public
from shardcase.scripts.environment import script_spec
from shardcase.scripts.trial import Script, Trial
from shardcase.stage import Settings

_EXITS = {"passed": Exit.AS_EXPECTED, "failed": Exit.UNEXPECTED}


def command(
    script: Annotated[Path, typer.Argument(help="Any Python script.", show_default=False)],
    given: shared.With = None,
    as_of: shared.AsOf = None,
    ranks: shared.RankCount = None,
    timeout: shared.Timeout = shared.TIMEOUT,
    device: shared.DeviceOption = "auto",
    as_json: shared.JsonFlag = False,
) -> None:
    """Run a script on chosen releases. Exit 0 passed, 1 failed, 3 could not tell."""
    output = sys.stderr if as_json else sys.stdout

    def echo(text: str) -> None:
        print(text, end="", file=output, flush=True)

    try:
        Settings.checked(device)
        spec = script_spec(script, given or (), as_of)
        trial = Script(script, ranks, timeout, device).run(spec, shared.say, echo)
        named = sorted({name_of(line) for line in spec.requirements} & trial.packages.keys())
    except (CouldNotRun, Unresolvable) as error:
        trial, named = Trial("could-not-tell", str(error)), []
    for hint in quirks.hints(trial.packages) if trial.outcome == "failed" else ():
        shared.say(f"note: {hint}")
    if as_json:
        shared.print_json(public(vars(trial)))
    else:
        # As pins, so that `new --from-log` finds them in a saved copy of this output.
        pins = " ".join(f"{name}=={trial.packages[name]}" for name in named)
        outcome = trial.outcome.replace("-", " ") + (f" with {pins}" if pins else "")
        print(f"{script}: {outcome}" + (f"\n{trial.reason}" if trial.reason else ""))
    raise typer.Exit(_EXITS.get(trial.outcome, Exit.COULD_NOT_RUN))
