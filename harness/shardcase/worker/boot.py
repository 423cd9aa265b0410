"""`python boot.py MODULE ARGUMENT...` runs `main` of a worker module in any interpreter.

The two packages are registered by location. Putting their parent folder on `sys.path` would, for
an installed shardcase, let the controller's dependencies shadow the environment's.
"""

import importlib.util
import os
import sys


def _register(folder: str) -> None:
    name = os.path.basename(folder)
    spec = importlib.util.spec_from_file_location(name, os.path.join(folder, "__init__.py"))
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


# Not under the guard below: a child that multiprocessing spawns needs the packages too.
_here = os.path.dirname(os.path.realpath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != _here]
if "shardcase.worker.startup" not in sys.modules:  # or our sitecustomize has been here first
    _register(os.path.dirname(_here))
    _register(str(importlib.import_module("shardcase.worker.places").FIXTURES))
    importlib.import_module("shardcase.worker.startup").run_hooks()

if __name__ == "__main__":
    importlib.import_module(f"shardcase.worker.{sys.argv[1]}").main(*sys.argv[2:])
