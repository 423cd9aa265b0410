"""Where shardcase's own files are, in a checkout and in a wheel."""

import os
from pathlib import Path

from platformdirs import user_cache_path

PACKAGE = Path(__file__).resolve().parent


def built_in_cases() -> Path:
    installed = PACKAGE / "_cases"
    return installed if installed.is_dir() else PACKAGE.parents[1] / "cases"


def fixtures() -> Path:
    installed = PACKAGE.parent / "shardcase_fixtures"
    return installed if installed.is_dir() else PACKAGE.parents[1] / "fixtures" / installed.name


def cache() -> Path:
    chosen = os.environ.get("SHARDCASE_CACHE")
    return (Path(chosen).expanduser() if chosen else user_cache_path("shardcase")).resolve()
