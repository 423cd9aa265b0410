import subprocess

import pytest

from .index import index

__all__ = ["index"]


@pytest.fixture
def ask():
    """What a Python expression gives in an environment, with `module` imported."""

    def evaluate(python, module, expression="VERSION"):
        code = f"from {module} import *; print({expression})"
        return subprocess.check_output([python, "-B", "-c", code], text=True).strip()

    return evaluate
