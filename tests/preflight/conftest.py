import contextlib
import json
import os

import pytest

from shardcase.preflight import command, frameworks, reading, trial
from shardcase.preflight.environment import Where
from shardcase.preflight.launch import Options

LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "hidden_act": "silu",
    "tie_word_embeddings": False,
}


@pytest.fixture
def launch(tmp_path):
    """A dict of `model` changes an 8B Llama. A file is a dict, or its text."""

    def written(name, content):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name

    def read(model=(), deepspeed=None, accelerate=None, world_size=64, **options):
        config = model if isinstance(model, str) else LLAMA | dict(model)
        return reading.read(
            Options(
                written("config.json", config),
                deepspeed and written("ds.json", deepspeed),
                accelerate and written("accelerate.yaml", accelerate),
                world_size,
                **options,
            )
        )

    return read


@pytest.fixture
def preflight(launch):
    """Without a miniature, unless `given` has the requirements for one."""

    def answer(*files, given=None, script=None, device="cpu", **options):
        where = Where(given=given or (), device=device)
        made = launch(*files, **options)
        folder = command.preflight(made, where, print, arithmetic_only=given is None, script=script)
        return folder.document

    return answer


OF_TRANSFORMERS = [
    "transformers.models.auto.modeling_auto",
    "transformers.models.llama.modeling_llama",
]
PRELOAD = {
    "megatron-core": ["shardcase_fixtures.mcore_preload"],
    "colossalai": [*OF_TRANSFORMERS, "colossalai.booster"],
    "accelerate": [
        *OF_TRANSFORMERS,
        "accelerate.commands.launch",
        "shardcase_fixtures.deepspeed_preload",
    ],
}
"""By the first requirement of each pinned environment."""


@pytest.fixture(scope="module")
def bench_for():
    """One server for each environment, so that its libraries are imported once.

    With SHARDCASE_NEWEST=1 it has the newest releases, and not the pinned ones.
    """
    benches = {}
    with contextlib.ExitStack() as stack:

        def bench(launch, device="cpu"):
            names = [line.partition("==")[0] for line in frameworks.engine(launch).requirements]
            if names[0] not in benches:
                where = Where(
                    given=names if os.environ.get("SHARDCASE_NEWEST") else (), device=device
                )
                made = stack.enter_context(trial.bench(launch, where, lambda _: None))
                made.preload(PRELOAD[names[0]])
                benches[names[0]] = made
            return benches[names[0]]

        yield bench
