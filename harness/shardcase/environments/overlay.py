"""A user's environment as it would be after an install, while it stays as it is.

The overlay is an environment in the cache. It holds only the packages that the install would add or
replace, and reads the rest from the user's own folders, private builds included.
"""

import contextlib
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from shardcase._support import ownership
from shardcase.environments import store
from shardcase.environments.installer import Progress, input_arguments, run_uv, write_lines
from shardcase.environments.interpreter import Interpreter, probe
from shardcase.environments.overrides import all_pinned, stamp
from shardcase.environments.spec import Spec, local_path, merged, name_of
from shardcase.environments.variables import base_variables

_STAND_IN = "shardcase-stand-in"
_WHEEL = ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"]


def overlaid(own: Interpreter, given: Sequence[str], progress: Progress) -> Interpreter:
    """`own` with each `--with` value, and what those need. torch stays unless it is named."""
    python = own.python.rpartition(".")[0]
    lines = merged(all_pinned(given, Spec("--with", python)))
    local = {name_of(line): stamp(path) for line in lines if (path := local_path(line))}
    shown = (name_of(line) if "@" in line else line for line in lines)
    spec = Spec(f"{own.path} with {', '.join(shown)}", python, lines, lines, local=local)
    sites = [f for f in own.search_path if Path(f).name in ("site-packages", "dist-packages")]

    def fill(folder: Path) -> None:
        task = f"build the environment {spec.label}"
        create: list[str | Path] = ["venv", "--no-project", "--python", own.path, folder]
        run_uv(create, cwd=folder.parent, task=task, progress=progress)
        site = next(folder.glob("lib/python*/site-packages"))
        _write_stand_ins(own, site)
        forced = merged([f"torch=={own.version_of('torch')}"], lines)
        inputs = input_arguments(spec, folder, forced, editable=True)
        install = ["pip", "install", "--python", str(folder / "bin" / "python"), "-r", *inputs]
        run_uv(install, cwd=folder, task=task, progress=progress)
        for left in list(site.glob(f"*.dist-info/{_STAND_IN}")):
            ownership.remove(left.parent)
        # These files are read in the order of their names, and an editable install's comes first.
        write_lines(site / "~own.pth", (f"import site; site.addsitedir({s!a})" for s in sites))

    key = [str(own.path), own.python, sites, sorted(own.packages.items()), spec.inputs]
    built = store.ensure_made(spec, key, fill, progress)
    return probe(built, base_variables(built=False)).model_copy(update={"over": own.path})


def _write_stand_ins(own: Interpreter, site: Path) -> None:
    """Metadata without files, so that uv keeps what fits and removes nothing of the user's."""
    seen = set()
    for installed in metadata.distributions(path=own.search_path):
        name = canonicalize_name("".join(installed.metadata.get_all("Name") or ()))
        if not name or name in seen:
            continue
        seen.add(name)
        with contextlib.suppress(InvalidVersion):
            version = Version(installed.version)
            (info := site / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
            fields = [
                *("Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"),
                *(f"Requires-Dist: {line}" for line in installed.requires or ()),
                *(f"Provides-Extra: {e}" for e in installed.metadata.get_all("Provides-Extra", [])),
            ]
            files = {"METADATA": fields, "WHEEL": _WHEEL, _STAND_IN: []}
            files["RECORD"] = [f"{info.name}/{file},," for file in [*files, "RECORD"]]
            for file, lines in files.items():
                write_lines(info / file, lines)
