"""The table's silently wrong cells are wrong without shardcase, for the stated cause."""

import json
import os
import subprocess

import pytest

from shardcase.corpus.catalogue import built_in_properties
from shardcase.corpus.loading import load_property
from shardcase.running.runner import Runner, Settings
from shardcase.worker.launchers import free_port
from shardcase.worker.places import FIXTURES

SAVE = """
import json, torch
from shardcase_fixtures import architectures
for model in {model for model, _, _ in json.load(open("cells.json"))}:
    built = architectures.build(model)
    torch.save((built.config, built.state_dict()), f"{model}.pt")
"""


@pytest.mark.slow
def test_each_wrong_cell_is_confirmed_by_the_libraries_alone(tmp_path):
    prop = load_property(built_in_properties()["architectures"])
    table = json.loads((prop.folder / "table.json").read_bytes())
    cells = [
        (model, use, cell["finding"])
        for model, row in table["cells"].items()
        for use, cell in row.items()
        if cell["outcome"] == "wrong" and use != "colossalai"  # which has another environment
    ]
    (tmp_path / "cells.json").write_text(json.dumps(cells))
    with Runner(Settings(device="cpu")) as runner:
        python = runner.runtime(prop.spec).interpreter.path
    variables = os.environ | prop.spec.variables_on("cpu") | {"OMP_NUM_THREADS": "1"}
    with_fixtures = variables | {"PYTHONPATH": str(FIXTURES.parent)}
    subprocess.run([python, "-c", SAVE], cwd=tmp_path, env=with_fixtures, check=True)
    torchrun = [python, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    subprocess.run([*torchrun, prop.folder / "confirm.py", tmp_path], env=variables, check=True)

    answers = json.loads((tmp_path / "confirmed.json").read_bytes())
    assert len(answers) == len(cells) >= 20
    for cell, answer in answers.items():
        print(cell, answer)
    for cell, answer in answers.items():
        assert answer["as_it_is"] > 1e-3, cell
        assert answer["cured"] < 1e-4 if "cured" in answer else answer["through"], cell
