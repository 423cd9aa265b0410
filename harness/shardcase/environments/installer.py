"""Running uv, with the user's settings, live progress and errors that name their cause."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from uv import find_uv_bin

from shardcase.environments import pip_settings
from shardcase.environments.spec import Spec, local_path, name_of
from shardcase.errors import CouldNotRun
from shardcase.redaction import without_credentials
from shardcase.worker.text import clipped

Progress = Callable[[str], None]

_UNSATISFIABLE = "its requirements cannot be satisfied"
_CAUSES = {
    r"No space left on device|Disk quota exceeded": (
        "the disk is full. Free some space (`shardcase env prune`), or point SHARDCASE_CACHE and "
        "UV_CACHE_DIR at a larger one"
    ),
    r"invalid peer certificate|UnknownIssuer": (
        "the package index's certificate is not trusted. Set PIP_CERT to your CA bundle"
    ),
    r"error sending request|Failed to fetch|dns error|Network connectivity is disabled": (
        "the package index cannot be reached. Check the network and pip's index settings, or use "
        "an interpreter that has the packages, with --python"
    ),
    r"No interpreter found|No download found|python-build-standalone": (
        "its Python was not found. Install that version and put it on PATH"
    ),
    r"No solution found": _UNSATISFIABLE,
    r"Failed to (download and )?build": "a package cannot be built",
}


class Unsatisfiable(CouldNotRun):
    """The index answered, and has no releases that meet the requirements."""


def silent(_: str) -> None:
    pass


def run_uv(arguments: Sequence[str | Path], *, cwd: Path, task: str, progress: Progress) -> None:
    """`task` completes "Could not ...", such as "build the environment x"."""
    options, variables = pip_settings.for_uv()
    command = [find_uv_bin(), *arguments, *(options if arguments[0] == "pip" else ())]
    lines = []
    with subprocess.Popen(
        [*command, "--color=never", "--no-progress", f"--project={cwd}"],
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        try:
            for line in process.stderr or ():
                lines.append(without_credentials(line))
                if re.match(r"\s*(Resolved|Downloading|Building|Prepared|Installed) ", line):
                    progress(f"  {lines[-1].strip()}")
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        output = "".join(lines)
        known = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, output))
        cause = next(known, f"uv exited with status {process.returncode}")
        start = re.search(r"^(error:|\s*\u00d7)", output, re.MULTILINE)
        detail = clipped(output[start.start() if start else 0 :].strip(), 2000)
        kind = Unsatisfiable if cause == _UNSATISFIABLE else CouldNotRun
        raise kind(f"Could not {task}: {cause}.\n{detail}")


def write_lines(path: Path, lines: Iterable[str]) -> str:
    """Returns the file as a URL, since uv splits some of its path options at spaces."""
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path.as_uri() if re.search(r"\s", os.fspath(path)) else os.fspath(path)


def input_arguments(
    spec: Spec, folder: Path, forced: Iterable[str], *, editable: bool = False
) -> list[str]:
    """Write what `spec` asks for into `folder`. The first argument is the requirements file."""

    def lines(requirements: Iterable[str]) -> list[str]:
        return [f"-e {r}" if editable and _is_checkout(spec, r) else r for r in requirements]

    write_lines(folder / "requirements.in", lines(spec.requirements))
    return [
        str(folder / "requirements.in"),
        *("--override", write_lines(folder / "forced.in", lines(forced))),
        *(f"--refresh-package={name}" for name in spec.local),
    ]


def _is_checkout(spec: Spec, requirement: str) -> bool:
    path = local_path(requirement) if name_of(requirement) in spec.local else None
    return bool(path and path.is_dir())
