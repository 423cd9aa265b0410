"""The founding cases and a sample of the others take their CUDA path on the emulated GPU."""

import pytest

from shardcase.corpus.catalogue import load_catalogue
from shardcase.running.runner import Runner, Settings
from shardcase.running.schedule import batches
from shardcase.running.variants import tasks_of

# Every one of their environments is built for the CPU's run already.
CASES = [
    case
    for case in load_catalogue().select()
    if "founding" in case.file.tags
    or (case.file.library == "torch" and {"quick", "devices"} & set(case.file.tags))
]
TASKS = [
    task
    for batch in batches(tasks_of(CASES))
    for task in batch
    if "cuda" in task.case.file.variants[task.variant].devices
]


@pytest.fixture(scope="module")
def runner():
    with Runner(Settings.checked("emulated")) as made:
        yield made


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
def test_a_variant_is_as_expected(runner, task):
    result = task.run(runner).result
    assert result.as_expected, result.reason
    assert (result.device, result.backend) == ("emulated", "nccl")
    assert [shim for shim in result.shims if shim.startswith("cuda.")] == []
