"""The command line. A command takes options, makes one call and prints.

Only the module of the command that was asked for is imported, so a light one never pays for a heavy
one.
"""

import os
import sys
import traceback
from importlib import import_module
from typing import Annotated

import typer

from shardcase._support import interruption, masking
from shardcase.cli._help import Command, Group
from shardcase.errors import CouldNotRun, Exit, ShardcaseError

# Each is a function of its module, or a `typer.Typer` when it has sub-commands.
_MODULES = {
    "catalogue": ["list_", "show"],
    "running": ["run", "check", "explore"],
    "verify": ["verify"],
    "preflight": ["preflight"],
    "triage": ["try_", "bisect", "new", "export"],
    "diagnosis": ["diagnose", "inspect"],
    "reporting": ["compare", "report"],
    "environments": ["env", "doctor"],
}


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"shardcase {version('shardcase')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Reproduce large-model infrastructure failures: real libraries, tiny models, real ranks.

    Exit codes: 0 as expected, 1 not as expected, 2 bad input, 3 could not run.
    """


def build_app(only: str | None = None) -> typer.Typer:
    """The application, holding just the command `only` if there is such a command."""
    app = typer.Typer(
        cls=Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
    )
    app.callback()(_root)
    homes = {name.rstrip("_"): (home, name) for home, names in _MODULES.items() for name in names}
    if only and only in homes:
        homes = {only: homes[only]}
    for name in homes:
        command = getattr(import_module(f"{__name__}.{homes[name][0]}"), homes[name][1])
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=Command)(command)
    return app


def main() -> None:
    interruption.listen()
    masking.remember_arguments(sys.argv[1:])
    sys.stdout, sys.stderr = masking.MaskedStream(sys.stdout), masking.MaskedStream(sys.stderr)
    try:
        try:
            build_app(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="shardcase")
        finally:
            interruption.raise_if_received()
    except ShardcaseError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(CouldNotRun.exit_code)
    except KeyboardInterrupt:
        sys.exit(Exit.INTERRUPTED)
    except SystemExit as leaving:
        # Typer and rich answer a closed pipe with 1, which here is a verdict.
        closed = isinstance(leaving.__context__, BrokenPipeError)
        sys.exit(Exit.COULD_NOT_RUN if closed else leaving.code)
    except Exception as error:
        if os.environ.get("SHARDCASE_TRACEBACK"):
            traceback.print_exc()
        place = traceback.extract_tb(error.__traceback__)[-1]
        print(
            f"error: shardcase itself failed, so there is no verdict. {type(error).__name__}: "
            f"{error} ({os.path.basename(place.filename)}:{place.lineno})\n"
            "Please report this. SHARDCASE_TRACEBACK=1 prints the traceback.",
            file=sys.stderr,
        )
        sys.exit(Exit.COULD_NOT_RUN)
