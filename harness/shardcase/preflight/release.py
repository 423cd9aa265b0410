"""An installed library's source, read for the keys that it accepts. Nothing is imported."""

import ast
import re
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from shardcase.preflight.files import Config
from shardcase.preflight.findings import Remark
from shardcase.results.preflight import Problem

_NAMED = re.compile(r"""["']-{0,2}(\w+)["']|^    (\w+)(?::| =)""", re.MULTILINE)


class Release:
    """One library in an environment. It is false if that has no such library."""

    def __init__(self, name: str, version: str | None, folder: Path | None) -> None:
        self.label = f"{name} {version or ''}".strip()
        self._folder = folder

    def __bool__(self) -> bool:
        return self._folder is not None

    def source(self, *patterns: str) -> str:
        if not self._folder:
            return ""
        return _source(self._folder, patterns)

    def has(self, file: str, words: str) -> bool:
        """Whether its code has a rule. A release that is not at hand is taken to be the newest."""
        return not self or words in self.source(file)

    def names(self, *patterns: str) -> frozenset[str]:
        """Every string that could be a key, and every field."""
        return _names(self.source(*patterns))

    def fields(self, file: str, *classes: str) -> dict[str, str]:
        """The fields of some classes, and their aliases, each with its annotation."""
        found: dict[str, str] = {}
        for node in _parsed(self.source(file)):
            if not (isinstance(node, ast.ClassDef) and node.name in classes):
                continue
            for line in node.body:
                if isinstance(line, ast.AnnAssign):
                    aliases = re.findall(r"alias='(\w+)'", ast.unparse(line))
                    names = [ast.unparse(line.target), *aliases]
                    found |= dict.fromkeys(names, ast.unparse(line.annotation))
                elif isinstance(line, ast.Assign):
                    found[ast.unparse(line.targets[0])] = ""
        return found

    def table_keys(self, file: str, name: str) -> set[str]:
        """The keys of a dict at the top of a module."""
        table = re.search(rf"(?ms)^{name} = \{{.*?^\}}", self.source(file))
        if not table:
            return set()
        return set(re.findall(r'(?m)^    "(\w+)":', table[0]))

    def refuses(self, file: Config, key: str, names: Collection[str]) -> Problem:
        return Problem(
            explanation=f"{file.place(key)}: {self.label} refuses the unknown key {key}.",
            remedy=did_you_mean(key, names) or "Remove it, or use a release that has it.",
        )

    def ignores(self, file: Config, key: str, names: Collection[str]) -> Remark:
        text = f"{file.place(key)}: {self.label} ignores the unknown key {key}."
        return Remark(f"{text} {did_you_mean(key, names)}".strip())


class Releases:
    """The libraries of one environment. With no arguments, of none."""

    def __init__(
        self, packages: Mapping[str, str] | None = None, search_path: Sequence[str] = ()
    ) -> None:
        self.packages = dict(packages or {})
        self._search_path = search_path

    def __getitem__(self, name: str) -> Release:
        folders = (Path(entry, name) for entry in self._search_path)
        folder = next((each for each in folders if (each / "__init__.py").is_file()), None)
        return Release(name, self.packages.get(name), folder)


def did_you_mean(key: str, names: Collection[str]) -> str:
    """A sentence that names the nearest key, or nothing."""
    lower = [name for name in names if name.islower()]
    near = get_close_matches(key.rpartition(".")[2].lower(), lower, n=1, cutoff=0.8)
    return "".join(f"Did you mean {name}?" for name in near)


@cache
def _source(folder: Path, patterns: tuple[str, ...]) -> str:
    files = (file for pattern in patterns for file in folder.glob(pattern))
    return "\n".join(file.read_text("utf-8") for file in files)


@cache
def _names(source: str) -> frozenset[str]:
    return frozenset(string or field for string, field in _NAMED.findall(source))


@cache
def _parsed(source: str) -> list[ast.stmt]:
    return ast.parse(source).body
