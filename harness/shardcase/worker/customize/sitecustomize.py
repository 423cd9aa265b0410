"""Brings shardcase's start-up into each Python process that a user's program starts.

Its folder is put first on PYTHONPATH. Any Python at all may find it there, so it is written for the
oldest, and then hands over to the `sitecustomize` that it hides.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]

if sys.version_info >= (3, 10):  # noqa: UP036
    import importlib
    import runpy

    runpy.run_path(os.path.join(os.path.dirname(_here), "boot.py"))
    importlib.import_module("shardcase.worker.children").follow()

_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if "sitecustomize" not in str(_error):
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)
