"""shardcase inspect"""

from pathlib import Path
from typing import Annotated

import typer

from shardcase.checkpoints.folders import inspect
from shardcase.cli._shared import JsonFlag, print_json
from shardcase.diagnosis.display import show
from shardcase.errors import Exit


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A checkpoint's root, or one step's folder.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Describe a checkpoint from its metadata, and list its problems. Exits 1 if it has any."""
    checkpoint = inspect(folder)
    facts = {
        "path": str(checkpoint.path),
        "format": checkpoint.format,
        "world_size": checkpoint.world_size,
        "tensor_parallel": checkpoint.tensor_parallel,
        "zero_stage": checkpoint.zero_stage,
        "dtype": checkpoint.dtype,
        "packing": checkpoint.packing,
        "trainable_elements": checkpoint.trainable_elements,
        "writer": checkpoint.writer,
    }
    if as_json:
        print_json(facts | {"problems": checkpoint.problems})
    else:
        for key, value in facts.items():
            if value is not None:
                show(str(value), lead=f"{key.replace('_', ' '):20}")
        print("\nProblems:" if checkpoint.problems else "\nNo problems found.")
        for problem in checkpoint.problems:
            show(problem, lead="  - ")
    if checkpoint.problems:
        raise typer.Exit(Exit.UNEXPECTED)
