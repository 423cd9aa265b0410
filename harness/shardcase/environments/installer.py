"""Running uv, with the user's settings, live progress and errors that name their cause."""

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tomli_w
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from shardcase._support.masking import masked
from shardcase.environments import indexes, libraries
from shardcase.environments.spec import Spec, local_path, name_of
from shardcase.errors import CouldNotRun
from shardcase.worker.text import clipped

Progress = Callable[[str], None]


class Uninstallable(CouldNotRun):
    """The fault lies with the packages, not with this machine or its network."""


class Unsatisfiable(Uninstallable):
    """The index answered, and has no releases that meet the requirements."""


_CAUSES: dict[str, tuple[type[CouldNotRun], str]] = {
    r"No space left on device|Disk quota exceeded": (
        CouldNotRun,
        "the disk is full. Free some space (`shardcase env prune`), or point SHARDCASE_CACHE and "
        "UV_CACHE_DIR at a larger one",
    ),
    r"invalid peer certificate|UnknownIssuer": (
        CouldNotRun,
        "the package index's certificate is not trusted. Set PIP_CERT to your CA bundle",
    ),
    r"\(40[137] [A-Z]|returned a 403": (CouldNotRun, indexes.REFUSED),
    r"404 Not Found": (Uninstallable, "a file that it needs is not at its address"),
    r"Failed to parse: `?\S*uv\.toml|Failed to parse environment variable|Required uv version"
    r"|(?m:^error: (invalid value|the argument))|Failed to read `--find-links`": (
        CouldNotRun,
        "uv cannot use one of your settings for it or for pip",
    ),
    r"error sending request|Failed to fetch|dns error|Network connectivity is disabled"
    r"|network was disabled|network timeout|HTTP status (client|server) error"
    r"|some unexpected (JSON|HTML)": (
        CouldNotRun,
        "the package index cannot be reached. Check the network and pip's index settings, or use "
        "an interpreter that has the packages, with --python",
    ),
    r"No interpreter found|No download found|python-build-standalone": (
        CouldNotRun,
        "its Python was not found. Install that version and put it on PATH",
    ),
    r"incompatible with the current platform|is compatible with|are compatible with": (
        Uninstallable,
        "a wheel is for another platform or C library",
    ),
    r"No solution found": (Unsatisfiable, "its requirements cannot be satisfied"),
    r"Failed to (download and )?build": (Uninstallable, "a package cannot be built"),
    r"Git operation failed": (CouldNotRun, "git cannot fetch it"),
}
_UNBUILT = re.compile(r"Failed to (?:download and )?build `([\w.-]+)==([\w.!+]+)`")
_ABSENT = re.compile(
    r"(?:no|following) versions? of ([\w.-]+)|only ([\w.-]+)[\[{<>=]"
    r"|([\w.-]+)\S* was not found in the"
)
_UNDATED = re.compile(r"([\w.-]+?)-\d\S* is missing an upload date")


def silent(_: str) -> None:
    pass


def run_uv(arguments: Sequence[str | Path], *, cwd: Path, task: str, progress: Progress) -> None:
    """`task` completes "Could not ...", such as "build the environment x"."""
    status, output = _run(arguments, cwd, progress)
    # Which release will be built is not known until uv has chosen it.
    if status and (unbuilt := _UNBUILT.search(output)):
        known = libraries.of({canonicalize_name(unbuilt[1]): unbuilt[2]})
        if needed := [line for facts in known for line in facts.builds_with]:
            setting = {"extra-build-dependencies": {unbuilt[1]: needed}}
            status, output = _run(arguments, cwd, progress, setting)
    if status:
        kind, cause = _cause(status, output)
        start = re.search(r"^(error:|\s*\u00d7)", output, re.MULTILINE)
        if start:
            output = output[start.start() :]
        detail = clipped(output.strip(), 2000)
        raise kind(f"Could not {task}: {cause}.\n{detail}")


def _cause(status: int, output: str) -> tuple[type[CouldNotRun], str]:
    causes = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, output))
    kind, cause = next(causes, (Uninstallable, f"uv exited with status {status}"))
    if kind is Unsatisfiable and (hidden := _hidden_cause(output)):
        return CouldNotRun, hidden
    return kind, cause


def _hidden_cause(output: str) -> str | None:
    """Why releases that uv calls absent may well exist."""
    from shardcase.environments.releases import refusal  # its HTTP client is slow to import

    absent = {canonicalize_name("".join(names)) for names in _ABSENT.findall(output)}
    if undated := absent.intersection(map(canonicalize_name, _UNDATED.findall(output))):
        return (
            f"the package index gives no upload times for {', '.join(sorted(undated))}, which "
            "--as-of and uv's exclude-newer need. Use an index that does, or pin versions instead"
        )
    refused = refusal(sorted(absent))
    return refused and f"{indexes.REFUSED} ({refused})"


@contextlib.contextmanager
def _uv(
    arguments: Sequence[str | Path], settings: dict[str, Any] | None = None
) -> Iterator[tuple[list[str | Path], dict[str, str]]]:
    """The command and its variables, with a uv.toml of its own for as long as it runs."""
    options, variables = indexes.for_uv()
    with tempfile.TemporaryDirectory(prefix="shardcase-") as private:  # it can hold a password
        file = Path(private, "uv.toml")
        write_lines(file, [tomli_w.dumps(indexes.combined(settings, indexes.uv_toml()))])
        command = [find_uv_bin(), *arguments]
        if arguments[0] == "pip":
            command += options
            # uv would fetch a Python that it is only asked to resolve for. Only `venv` needs one.
            command.append("--no-python-downloads")
        yield (
            [*command, "--color=never", "--no-progress"],
            variables | {"UV_CONFIG_FILE": str(file), "UV_NO_WRAP": "1"},
        )


def _run(
    arguments: Sequence[str | Path],
    cwd: Path,
    progress: Progress,
    settings: dict[str, Any] | None = None,
) -> tuple[int, str]:
    lines, hidden = [], {name for each in libraries.known() for name in each.hidden_from_builds}
    with (
        _uv(arguments, settings) as (command, variables),
        subprocess.Popen(
            [*command, f"--project={cwd}"],
            env={name: v for name, v in variables.items() if name not in hidden},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as process,
    ):
        try:
            for line in process.stderr or ():
                lines.append(masked(line))
                if re.match(r"\s*(Resolved|Downloading|Building|Prepared|Installed) ", line):
                    progress(f"  {lines[-1].strip()}")
        except BaseException:
            process.terminate()
            raise
    return process.returncode, "".join(lines)


def ask(
    requirement: str, *arguments: str, settings: dict[str, Any] | None = None
) -> subprocess.CompletedProcess[str]:
    """Which release the indexes offer, asked once and briefly."""
    question = ["pip", "compile", "-", "--no-deps", "--no-header", "--no-annotate", *arguments]
    with _uv(question, settings) as (command, variables):
        variables |= {"UV_HTTP_TIMEOUT": "15", "UV_HTTP_RETRIES": "0"}
        done = subprocess.run(
            command, env=variables, input=requirement, capture_output=True, text=True
        )
    if done.returncode and indexes.REFUSED in (cause := _cause(done.returncode, done.stderr)[1]):
        done.stderr = f"error: {cause}."
    return done


def write_lines(path: Path, lines: Iterable[str]) -> str:
    """Returns the file as a URL, since uv splits some of its path options at spaces."""
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    if re.search(r"\s", os.fspath(path)):
        return path.as_uri()
    return os.fspath(path)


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
    if name_of(requirement) not in spec.local:
        return False
    path = local_path(requirement)
    return bool(path and path.is_dir())
