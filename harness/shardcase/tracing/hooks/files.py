"""Noting the paths that a script writes, so that its checkpoints can be read once it has ended.

Python's audit events show what Python opens, renames and copies. `torch.save` and safetensors write
from C++ and from Rust, so those two are wrapped.
"""

import importlib.util
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch

_NO_TENSORS = (
    *(".py", ".pyc", ".lock", ".log", ".txt", ".json", ".jsonl", ".yaml", ".yml", ".toml"),
    *(".csv", ".md", ".cpp", ".so", ".o", ".arrow"),
)


class WrittenFiles:
    def __init__(self, ignored: str, on_save: Callable[[], None]) -> None:
        """Nothing below `ignored` is noted. `on_save` is called as tensors are saved."""
        self._on_save = on_save
        self.paths: set[str] = set()
        self._ignored = ("/dev/null", "/dev/tty", "/proc/", ignored)
        self._listening = False

    def install(self, stack: ExitStack) -> None:
        sys.addaudithook(self._audit)  # which cannot be taken out again
        stack.enter_context(patch.object(self, "_listening", True))
        self._wrap(stack, torch.serialization, "_open_zipfile_writer", 0)
        if importlib.util.find_spec("safetensors"):
            importlib.import_module("safetensors")
        for home in (sys.modules.get("safetensors"), sys.modules.get("safetensors.torch")):
            if hasattr(home, "serialize_file"):
                self._wrap(stack, home, "serialize_file", 1)

    def _wrap(self, stack: ExitStack, home: object, name: str, position: int) -> None:
        original = getattr(home, name)

        def write(*args: Any, **kwargs: Any) -> Any:
            self._on_save()
            if len(args) > position:
                self._note(args[position])
            self._note(kwargs.get("filename"))
            return original(*args, **kwargs)

        stack.enter_context(patch.object(home, name, write))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            # `tempfile` announces the folder of a new file, whose other files are not the script's.
            if flags & (os.O_WRONLY | os.O_RDWR) and not os.path.isdir(path):
                self._note(path)
        elif event in ("os.rename", "os.link", "os.symlink"):
            self._note(arguments[1])

    def _note(self, path: object) -> None:
        if not (self._listening and isinstance(path, str | bytes | os.PathLike)):
            return
        text = os.path.abspath(os.fsdecode(path))
        if text.endswith(_NO_TENSORS) or text.startswith(self._ignored) or "__pycache__" in text:
            return
        self.paths.add(text)
