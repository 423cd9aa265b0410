"""What runs first in every interpreter of a launch, before torch is imported.

Hooks travel in an environment variable, so they reach the server, ranks that are started afresh
and the processes that a script starts itself. A forked rank inherits what they did in the server.
"""

import importlib
import json
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_HOOKS = "SHARDCASE_HOOKS"


@dataclass(frozen=True)
class Hook:
    """A module that prepares an interpreter. It is named, so that the worker need not import it.

    It may define `before_torch(options)`, which is called as the interpreter starts, and
    `after_torch(options)`, which is called as the first `import torch` returns. Importing the
    module must not import torch: many processes never need it, and a script may first want to set
    variables that torch reads.
    """

    module: str
    options: dict[str, Any] = field(default_factory=dict)
    """JSON values."""


def variables_for(hooks: Sequence[Hook]) -> dict[str, str]:
    """The environment variables that make a new interpreter run these hooks."""
    return {_HOOKS: json.dumps([asdict(hook) for hook in hooks])}


def run_hooks() -> None:
    for fields in json.loads(os.environ.get(_HOOKS, "[]")):
        hook = Hook(**fields)
        module = importlib.import_module(hook.module)
        if hasattr(module, "before_torch"):
            module.before_torch(hook.options)
        if hasattr(module, "after_torch"):
            after_import("torch", partial(module.after_torch, hook.options))


def reach_children() -> None:
    """Have every Python that this process starts run the hooks too, through a `sitecustomize`."""
    site = os.path.join(os.path.dirname(__file__), "customize")
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    others = [entry for entry in inherited if entry not in ("", site)]
    os.environ["PYTHONPATH"] = os.pathsep.join([site, *others])


def after_import(name: str, action: Callable[[], object]) -> None:
    """Call `action` once the module is imported, which may be now. Actions run in their order."""
    if name in sys.modules:
        action()
        return
    if _WATCHER not in sys.meta_path:
        sys.meta_path.insert(0, _WATCHER)
    _WATCHER.waiting.setdefault(name, []).append(action)


class _ImportWatcher:
    """A finder that lets the usual ones find a module, and acts when its code has run."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[], object]]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return None
        loader = spec.loader
        execute = loader.exec_module

        # Libraries also ask for a spec only to learn whether torch is installed, so the actions
        # wait until one is really loaded.
        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            for action in self.waiting.pop(module.__name__, []):
                action()

        vars(loader)["exec_module"] = execute_and_act
        return spec


_WATCHER = _ImportWatcher()
