"""One module per checkpoint format.

A module exposes `describe(folder) -> Checkpoint | None`, None when the folder is not in its format,
and `ORDER`: a folder can hold the files of several formats, and the lowest is asked first.
"""

import pkgutil
from importlib import import_module
from pathlib import Path

from shardcase.diagnosis.checkpoints.description import Checkpoint


def describe(folder: Path) -> Checkpoint | None:
    """The folder as the first format that recognises it reads it."""
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    modules = [import_module(f"{__name__}.{name}") for name in names]
    for module in sorted(modules, key=lambda module: module.ORDER):
        checkpoint: Checkpoint | None = module.describe(folder)
        if checkpoint:
            return checkpoint
    return None
