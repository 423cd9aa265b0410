"""Logs with their true causes, and the text file that holds them."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

COMMITTED = Path(__file__).with_name("logs.txt")
_HEADER = "#### "


@dataclass(frozen=True)
class Sample:
    name: str
    causes: list[str]
    library: str
    about: str
    log: str


def write(samples, file):
    with Path(file).open("w", encoding="utf-8") as out:
        for sample in samples:
            fields = asdict(sample)
            log = fields.pop("log")
            out.write(f"{_HEADER}{json.dumps(fields)}\n{log.rstrip()}\n")


def read(file):
    entries = f"\n{Path(file).read_text(encoding='utf-8')}".split(f"\n{_HEADER}")[1:]
    parts = (entry.partition("\n") for entry in entries)
    return [Sample(**json.loads(header), log=f"{log.rstrip()}\n") for header, _, log in parts]
