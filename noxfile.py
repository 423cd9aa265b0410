"""`nox -s NAME`. Arguments after `--` go to the session's main command."""

import shutil
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "types", "tests"]
# pip, not uv, installs these: only pip reads the user's index and find-links settings.
nox.options.default_venv_backend = "virtualenv"
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")


def install(session: nox.Session, *groups: str) -> None:
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, *groups))


@nox.session
def reproduce(session: nox.Session) -> None:
    """Reproduce the three founding reports."""
    install(session)
    session.run("shardcase", "run", "--tag", "founding", *session.posargs)


@nox.session
def corpus(session: nox.Session) -> None:
    """Run every case."""
    install(session)
    session.run("shardcase", "run", "--jobs", "8", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the test suite, with the founding cases and the other quick ones."""
    install(session, "test")
    everything = ["tests", "cases", "--shardcase-tag=quick", "-n2", "--dist=loadfile"]
    session.run("pytest", *(session.posargs or everything))


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code."""
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session: nox.Session) -> None:
    """Run strict mypy on the source."""
    install(session, "types")
    # mypy refuses two modules of one name, so it reads scenarios under their folders' names.
    links = Path(session.create_tmp(), "scenarios")
    shutil.rmtree(links, ignore_errors=True)
    links.mkdir()
    for file in [*Path("cases").glob("*/*.py"), *Path("properties").glob("*/*.py")]:
        (links / f"{file.parent.name.replace('-', '_')}_{file.name}").symlink_to(file.resolve())
    session.run("mypy", "harness", "fixtures", "noxfile.py", *map(str, sorted(links.iterdir())))


@nox.session
def lock(session: nox.Session) -> None:
    """Regenerate every lock. `-- --upgrade` moves what is not pinned."""
    install(session)
    session.run("shardcase", "env", "lock", *session.posargs)
