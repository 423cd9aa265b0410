"""The text of a new case's files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shardcase.drafting.signature import Draft
from shardcase.toml import table

EXAMPLE_SCENARIO = '''\
"""Replace this with the report's own steps, on a tiny model."""

import torch

from shardcase_fixtures.reference import assert_matches


def run(ctx, width):
    saved, loaded = torch.nn.Linear(width, 2), torch.nn.Linear(2, 2)
    loaded.to(ctx.device).load_state_dict(saved.state_dict())
    # End with a comparison against a live reference, so that it passes once the fault is gone.
    assert_matches(loaded.state_dict(), saved.state_dict(), name="weights")
'''
EXAMPLE_SIGNATURE = Draft(
    "error",
    {
        "type": "RuntimeError",
        "message": "size mismatch for weight",
        "frame": "torch/nn/modules/module.py:load_state_dict",
    },
)
_EXAMPLE_CONTROL = """
[variants.healthy]
role = "control"
about = "The nearest set-up that works."
params = { width = 2 }
"""


@dataclass(frozen=True)
class Sketch:
    title: str
    library: str
    python: str
    requirements: Sequence[str]
    signature: Draft
    function: str = "run"
    world_size: int = 1
    is_example: bool = False
    overrides: Sequence[str] = ()
    cpu_variables: Mapping[str, str] = field(default_factory=dict)
    reported: Mapping[str, str] = field(default_factory=dict)


def case_toml(sketch: Sketch) -> str:
    # The example is a misuse, so that `check` does not blame a stack for it.
    head = {
        "schema_version": 1,
        "title": sketch.title,
        "library": sketch.library,
        "kind": "misuse" if sketch.is_example else "defect",
        "symptom": sketch.signature.symptom,
        "cause": "Not known yet.",
        "reported": sketch.reported,
        "phases": [{"function": sketch.function, "world_size": sketch.world_size}],
    }
    environment = {
        "python": sketch.python,
        "requirements": sketch.requirements,
        "overrides": sketch.overrides,
        "cpu_variables": sketch.cpu_variables,
    }
    trigger = {
        "role": "trigger",
        "about": "As reported.",
        "params": {"width": 3} if sketch.is_example else {},
    }
    tables = [
        table("", head),
        table("[environments.affected]", environment),
        table("[variants.reported]", trigger),
        table("[[variants.reported.signatures]]", {"fidelity": "exact", **sketch.signature.keys}),
    ]
    return "\n".join(tables) + _EXAMPLE_CONTROL * sketch.is_example


def readme(case_id: str) -> str:
    return (
        f"# {case_id}\n\nReport: none yet.\n\n**Cause.** Not known yet.\n\n**Remedy.** None yet.\n"
    )
