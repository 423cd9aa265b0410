"""A configuration file, read as its library reads it. Every complaint names its line."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hjson
import yaml

from shardcase._support.files import read_text
from shardcase.errors import BadInput

AUTO = "auto"
TRUE = ("true", "t", "yes", "y", "on", "1")
FALSE = ("false", "f", "no", "n", "off", "0")
Table = dict[str, Any]


@dataclass(frozen=True)
class Config:
    """Keys are dotted paths, such as `zero_optimization.stage`."""

    path: Path = Path()
    data: Table = field(default_factory=dict)
    text: str = ""
    """Empty for a configuration that no file holds."""

    def get(self, key: str) -> Any:
        above, _, last = key.rpartition(".")
        return self.table(above).get(last)

    def table(self, key: str) -> Table:
        """Empty if it is absent. The key "" is the whole file."""
        if not key:
            return self.data
        value = self.get(key)
        if value is not None and not isinstance(value, dict):
            raise self.refusal(key, "a table of keys")
        return value or {}

    def count(self, key: str, least: int = 1) -> int | None:
        """None if it is absent or "auto"."""
        value = self.get(key)
        if value in (None, AUTO):
            return None
        if isinstance(value, str) and value.isdecimal():  # people put quotes round numbers
            value = int(value)
        whole = type(value) is int or (type(value) is float and value.is_integer())
        if not whole or value < least:
            raise self.refusal(key, f"a whole number of at least {least}")
        return int(value)

    def flag(self, key: str) -> bool | None:
        """None if it is "auto". The words are those that pydantic takes for a bool."""
        word = str(self.get(key)).lower()
        if word in TRUE:
            return True
        if word in FALSE or word == "none":
            return False
        if word != AUTO:
            raise self.refusal(key, "true or false")
        return None

    def place(self, key: str) -> str:
        """`FILE:LINE`. Each part of the key is sought from the line of the part before it."""
        at = 0
        for part in key.split("."):
            pattern = re.compile(rf"""^(?![ \t]*(#|//)).*?\b({re.escape(part)})["']?\s*:""", re.M)
            if not (found := pattern.search(self.text, self.text.rfind("\n", 0, at) + 1)):
                return str(self.path)
            at = found.start(2)
        line = self.text.count("\n", 0, at) + 1
        return f"{self.path}:{line}"

    def refusal(self, key: str, wanted: str) -> BadInput:
        return BadInput(f"{self.place(key)}: {key} is {self.get(key)!r}, and must be {wanted}.")

    def paths(self) -> Iterator[str]:
        """Every key, at every depth."""
        return _keys(self.data, "")

    def values(self) -> Iterator[tuple[str, Any]]:
        """Every key that holds no table, with its value."""
        return _values(self.data, "")


def without_auto(table: Table) -> Table:
    """A copy without the keys that the training script fills in."""
    kept = {}
    for name, value in table.items():
        if isinstance(value, dict):
            kept[name] = without_auto(value)
        elif value != AUTO:
            kept[name] = value
    return kept


def _values(table: Table, above: str) -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _values(value, f"{above}{name}.")
        else:
            yield f"{above}{name}", value


def _keys(table: Table, above: str) -> Iterator[str]:
    for name, value in table.items():
        yield f"{above}{name}"
        if isinstance(value, dict):
            yield from _keys(value, f"{above}{name}.")


def read_json(path: Path) -> Config:
    return _read(path, json.loads)


def read_yaml(path: Path) -> Config:
    # Through JSON, so that a date or a numeric key cannot reach code that expects neither.
    return _read(path, lambda text: json.loads(json.dumps(yaml.safe_load(text), default=str)))


def read_deepspeed(path: Path) -> Config:
    """DeepSpeed reads Hjson, which has comments and trailing commas, and refuses a repeated key."""
    if path.suffix in (".yaml", ".yml"):
        return read_yaml(path)

    def once(pairs: list[tuple[str, Any]]) -> Table:
        names = [name for name, _ in pairs]
        for name in names:
            if names.count(name) > 1:
                place = Config(path, text=read_text(path)).place(name)
                raise BadInput(f"{place}: {name} is given twice, which DeepSpeed refuses.")
        return dict(pairs)

    return _read(path, lambda text: hjson.loads(text, object_pairs_hook=once))


def _read(path: Path, parse: Callable[[str], Any]) -> Config:
    text = read_text(path).replace("\r\n", "\n")
    try:
        data = parse(text)
    except (json.JSONDecodeError, hjson.HjsonDecodeError) as error:
        raise BadInput(f"{path}:{error.lineno}: cannot be read: {error.msg}.") from None
    except yaml.MarkedYAMLError as error:
        line = 1
        if error.problem_mark:
            line += error.problem_mark.line
        raise BadInput(f"{path}:{line}: cannot be read: {error.problem}.") from None
    except IndexError:  # hjson's answer to a comment or string that never ends
        raise BadInput(f"{path}:{len(text.splitlines())}: it is cut short.") from None
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise BadInput(f"{path}: cannot be read: {error}.") from None
    if not isinstance(data, dict) or not data:
        raise BadInput(f"{path}:1: holds no table of keys.")
    return Config(path, data, text)
