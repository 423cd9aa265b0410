"""What a rank took from outside its environment: copies of packages, and the user's files."""

import importlib.metadata
import json
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from shardcase.worker.channel import notify


def note_reads() -> None:
    """From now on, tell the controller of each file that Python code reads or imports."""
    foreign = ("/proc/", "/sys/", "/dev/", f"{sys.prefix}/", f"{sys.base_prefix}/lib/")
    seen = set()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":  # a module with cached bytecode is not opened
            file = getattr(arguments[0], "co_filename", None)
        elif event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            file = arguments[0]
        else:
            return
        if isinstance(file, str | Path) and (path := os.path.abspath(file)) not in seen:
            seen.add(path)
            if not (path.startswith(foreign) or path.endswith(".pyc") or "-packages/" in path):
                notify(event="note", read=path)

    sys.addaudithook(hook)


def imported_instead() -> dict[str, str]:
    """The version of each, by its name on PyPI. A checkout on the path has no metadata."""
    hiding = {
        name: module
        for name, module in sys.modules.copy().items()
        if "." not in name and name not in sys.stdlib_module_names
        if _hides_another(name, getattr(module, "__dict__", {}).get("__file__"))
    }
    owners = importlib.metadata.packages_distributions() if hiding else {}
    return {
        owner: str(vars(module).get("__version__", "0+unknown"))
        for name, module in hiding.items()
        for owner in owners.get(name, [name])[:1]
        if not _is_installed(Path(module.__file__ or "").resolve(), owner)
    }


def _hides_another(name: str, file: object) -> bool:
    if not isinstance(file, str) or "-packages/" in file or name.startswith(("shardcase", "_")):
        return False
    found = (PathFinder.find_spec(name, [entry]) for entry in sys.path)
    others = (spec.origin for spec in found if spec and spec.origin)
    return any(os.path.realpath(other) != os.path.realpath(file) for other in others)


def _is_installed(file: Path, package: str) -> bool:
    for found in importlib.metadata.distributions(name=package):
        editable = json.loads(found.read_text("direct_url.json") or "{}").get("url", "").rstrip("/")
        places = (Path(str(found.locate_file(""))).resolve().as_uri(), editable)
        return any(parent.as_uri() in places for parent in file.parents)
    return True  # nothing names a version for it
