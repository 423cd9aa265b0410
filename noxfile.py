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
    """Run the test suite, the quick cases (the founding ones among them) and properties."""
    # Most tests start an interpreter. Each module is compiled once, and only if it is used.
    session.env.update(PIP_COMPILE="0", PYTHONDONTWRITEBYTECODE=None)
    install(session, "test")
    everything = ["tests", "cases", "properties", "--shardcase-tag=quick", "-n2", "--dist=loadfile"]
    session.run("pytest", *(session.posargs or everything))


@nox.session
def explore(session: nox.Session) -> None:
    """Search sharding configurations for faults."""
    install(session)
    session.run("shardcase", "explore", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Time a launch on every launcher, and update results/benchmark.json. Needs a quiet machine."""
    install(session, "test")
    saved = "results/benchmark.json"
    options = [f"--benchmark-json={saved}", "--benchmark-quiet"]
    session.run("pytest", "benchmarks/test_launch.py", *options, *session.posargs)
    session.run("python", "benchmarks/tables.py", saved)


@nox.session(name="bench-corpus")
def bench_corpus(session: nox.Session) -> None:
    """Time the warm corpus against its imports. `-- --corpus-run=DIR` takes a saved run."""
    install(session, "test")
    session.run("pytest", "benchmarks/test_corpus.py", "-s", "--benchmark-quiet", *session.posargs)


@nox.session
def nightly(session: nox.Session) -> None:
    """Everything that a night runs, then the report. Without a GPU, it is emulated."""
    install(session, "test")
    session.run("python", ".ci/nightly.py", *session.posargs)


@nox.session
def slurm(session: nox.Session) -> None:
    """Test against a real single-node Slurm. Needs root, iproute2, slurmctld and slurmd."""
    install(session, "test")
    # The cluster's namespace has no network to build these in.
    session.run("shardcase", "run", "--tag=founding", f"--out={session.create_tmp()}", silent=True)
    session.run("shardcase", "env", "build", "sat-reshard", "torch-dcp-reshard")
    tests = ["pytest", "tests/running/test_slurm.py", "-m", "slurm", *session.posargs]
    session.run("unshare", "--net", *tests, external=True)


@nox.session
def docs(session: nox.Session) -> None:
    """Regenerate the catalogue of cases and the JSON Schemas."""
    install(session)
    session.run("python", "-m", "shardcase.reporting.docs")


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and hold the harness to its layers."""
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": "harness"})


@nox.session
def types(session: nox.Session) -> None:
    """Run strict mypy on the source."""
    session.env["PIP_COMPILE"] = "0"  # nothing here imports torch, which takes a minute to compile
    install(session, "types")
    # mypy refuses two modules of one name, so it reads scenarios under their folders' names.
    links = Path(session.create_tmp(), "scenarios")
    shutil.rmtree(links, ignore_errors=True)
    links.mkdir()
    for file in [*Path("cases").glob("*/*.py"), *Path("properties").glob("*/*.py")]:
        (links / f"{file.parent.name.replace('-', '_')}_{file.name}").symlink_to(file.resolve())
    session.run(
        "mypy",
        "harness",
        "fixtures",
        "noxfile.py",
        ".ci/nightly.py",
        *map(str, sorted(links.iterdir())),
    )


@nox.session
def lock(session: nox.Session) -> None:
    """Regenerate every lock. `-- --upgrade` moves what is not pinned."""
    install(session)
    session.run("shardcase", "env", "lock", *session.posargs)
