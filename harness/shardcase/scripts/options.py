"""Options of the commands that make an environment from the command line."""

from typing import Annotated

import typer

from shardcase.launch.options import MAX_WORLD_SIZE

With = Annotated[
    list[str] | None,
    typer.Option(
        "--with",
        metavar="REQ",
        help="A requirement, a checkout or a git URL. A bare name is the newest. Repeatable.",
    ),
]
AsOf = Annotated[
    str | None,
    typer.Option("--as-of", metavar="DATE", help="Other packages as they were on YYYY-MM-DD."),
]
RankCount = Annotated[
    int | None,
    typer.Option(
        "--ranks", min=1, max=MAX_WORLD_SIZE, help="Start the script as torchrun would, on N ranks."
    ),
]
Timeout = Annotated[
    int, typer.Option("--timeout", min=1, metavar="SECONDS", help="A script's deadline.")
]
TIMEOUT = 600
Trigger = Annotated[
    str | None,
    typer.Option("--variant", metavar="NAME", help="A case's trigger. Default: its first."),
]
