"""What runs in a user's environment can count on the standard library and torch alone."""

import ast
import sys

import pytest

from shardcase.worker.places import PACKAGE

ALLOWED = {*sys.stdlib_module_names, "torch", "shardcase", "shardcase_fixtures"}


@pytest.mark.parametrize("package", ["worker", "tracing", "emulation"])
def test_nothing_else_is_imported(package):
    files = list((PACKAGE / package).rglob("*.py"))
    assert files
    others = set()
    for file in files:
        for node in ast.walk(ast.parse(file.read_bytes(), feature_version=(3, 10))):
            if isinstance(node, ast.Import):
                others |= {(file.name, alias.name.partition(".")[0]) for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                others.add((file.name, node.module.partition(".")[0]))
    assert {each for each in others if each[1] not in ALLOWED} <= {("pickling.py", "cloudpickle")}
