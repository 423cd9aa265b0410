"""What the stored table of architectures says about the model of a launch."""

import json

from shardcase._support import paths
from shardcase.corpus.loading import load_property
from shardcase.preflight import known
from shardcase.preflight.launch import Launch
from shardcase.reporting.table import replay
from shardcase.results.schema import Architecture, Use
from shardcase.results.table import WORDS, Table

# The traits of a launch that goes through each column's code. No file says whether it packs.
_COLUMNS = {
    "tensor-parallel": {"transformers", "tensor-parallel"},
    "expert-parallel": {"transformers", "expert-parallel"},
    "fsdp2": {"fsdp2"},
    "zero3": {"zero-3"},
    "autotp": {"deepspeed", "tensor-parallel"},
    "colossalai": {"shardformer", "tensor-parallel"},
    "reshard": {"transformers", "reshard"},
    "lora": {"lora"},
}


def consult(launch: Launch) -> Architecture | None:
    """None for a model that the table cannot speak for."""
    if "auto_map" in launch.model.file.data and launch.options.trust_remote_code:
        return None  # its own code runs, whatever transformers has under that name
    folder = paths.data("properties") / "architectures"
    data = json.loads((folder / Table.FILES[0]).read_bytes())
    types = launch.model.file.data.get("model_type"), launch.model.type
    row = next((name for name in types if isinstance(name, str) and name in data["cells"]), None)
    if row is None:
        return None
    table = Table.model_validate(data | {"cells": {row: data["cells"][row]}})  # all would be slow
    prop, traits = load_property(folder), known.traits(launch)
    if "transformers" in traits and launch.dp > 1:
        traits.add("fsdp2")
    uses = []
    for column, cell in table.cells[row].items():
        if cell.outcome == "skipped":
            continue
        use = Use(
            name=column,
            outcome=WORDS[cell.outcome],
            in_launch=column in _COLUMNS and _COLUMNS[column] <= traits,
            why=cell.detail,
            replay=replay(prop, table, row, column),
        )
        if finding := prop.file.known.get(cell.finding or ""):
            use.finding, use.why, use.remedy = cell.finding, finding.cause, finding.remedy
        uses.append(use)
    return Architecture(model_type=row, releases=table.releases, uses=uses)
