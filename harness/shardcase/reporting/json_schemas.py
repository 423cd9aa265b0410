"""The JSON Schema of each stored format. `python -m` this module with a folder to write them."""

import json
import sys
from pathlib import Path

from pydantic import BaseModel

from shardcase.cases.schema import CaseFile
from shardcase.checking.status import Checked
from shardcase.explore.records import Exploration
from shardcase.files import write_atomically
from shardcase.results.schema import Run

_MODELS: dict[str, type[BaseModel]] = {
    "case": CaseFile,
    "results": Run,
    "check": Checked,
    "explore": Exploration,
}
_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def schemas() -> dict[str, dict[str, object]]:
    return {f"{n}-1.json": _DIALECT | model.model_json_schema() for n, model in _MODELS.items()}


if __name__ == "__main__":
    for name, schema in schemas().items():
        write_atomically(Path(sys.argv[1], name), json.dumps(schema, indent=1) + "\n")
