"""The pytest plugin: the `ranks` and `verify` fixtures, and test items for cases, properties and
the verifications in a pyproject.toml.

Every pytest run in the environment loads this module, so it imports the rest only on use.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import pytest

from shardcase.errors import UnmetNeed
from shardcase.launch.options import DeviceChoice, Launcher

if TYPE_CHECKING:
    from shardcase.cli._pytest_verify import Verify
    from shardcase.ranks import Ranks


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("shardcase")
    group.addoption("--shardcase-device", choices=get_args(DeviceChoice), default="auto")
    group.addoption("--shardcase-launcher", choices=get_args(Launcher), default="fork")
    group.addoption(
        "--shardcase-python", metavar="PATH", help="run cases and properties in this interpreter"
    )
    group.addoption(
        "--shardcase-download", action="store_true", help="fetch another torch where one is needed"
    )
    group.addoption("--shardcase-tag", metavar="NAME", help="collect only cases with this tag")
    group.addoption(
        "--shardcase-database",
        metavar="DIR",
        type=Path,
        help="search properties at random and for longer, and keep their findings here",
    )


def pytest_report_header(config: pytest.Config) -> str | None:
    if config.option.shardcase_device == "emulated":
        return "shardcase: the GPUs are emulated"
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> None:
    """A test that needs a kernel which the emulated GPU lacks has not failed."""
    if call.excinfo and isinstance(call.excinfo.value, UnmetNeed):
        reason = str(call.excinfo.value)
        call.excinfo = pytest.CallInfo.from_call(lambda: pytest.skip(reason), call.when).excinfo


def _lists_verifications(file: Path) -> bool:
    """A quick look, which spares every other project the import of the rest."""
    return (
        file.name == "pyproject.toml" and file.is_file() and b"tool.shardcase" in file.read_bytes()
    )


def pytest_configure(config: pytest.Config) -> None:
    """A bare `pytest` runs the project's verifications, even if `testpaths` leaves its top out."""
    file = config.rootpath / "pyproject.toml"
    if config.args_source == config.ArgsSource.TESTPATHS and _lists_verifications(file):
        config.args.append(str(file))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if _lists_verifications(file_path):
        from shardcase.cli._pytest_project import ProjectCollector

        return ProjectCollector.from_parent(parent, path=file_path)
    if file_path.name not in ("case.toml", "property.toml"):
        return None
    if not file_path.with_name("scenario.py").exists():
        return None
    from shardcase.cli._pytest_items import CaseCollector, PropertyCollector

    collector = CaseCollector if file_path.name == "case.toml" else PropertyCollector
    return collector.from_parent(parent, path=file_path)


@pytest.fixture(scope="session")
def ranks(pytestconfig: pytest.Config) -> Iterator["Ranks"]:
    """A `shardcase.Ranks`. Launches get fresh processes, so tests and examples can share it."""
    from shardcase.ranks import Ranks

    options = pytestconfig.option
    with Ranks(device=options.shardcase_device, launcher=options.shardcase_launcher) as made:
        yield made


@pytest.fixture(scope="session")
def verify(pytestconfig: pytest.Config) -> Iterator["Verify"]:
    """`verify("train.py", "4: --tp 2")` fails unless every run is equal to the reference."""
    from shardcase.cli._pytest_verify import Verify
    from shardcase.running.runner import Runner, Settings

    options = pytestconfig.option
    python = options.shardcase_python or sys.executable
    with Runner(Settings.checked(options.shardcase_device, python=python)) as runner:
        yield Verify(runner, options.shardcase_launcher)
