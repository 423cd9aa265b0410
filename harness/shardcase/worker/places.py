"""Where the worker's code is, in a checkout and in a wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
BOOT = PACKAGE / "worker" / "boot.py"
FIXTURES = PACKAGE.parent / "shardcase_fixtures"
if not FIXTURES.is_dir():
    FIXTURES = PACKAGE.parents[1] / "fixtures" / FIXTURES.name
