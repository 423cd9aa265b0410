"""The founding cases and a sample of the others take their CUDA path on the emulated GPU."""

from dataclasses import replace

import pytest

from shardcase.corpus.catalogue import load_catalogue
from shardcase.running.runner import Runner, Settings
from shardcase.running.schedule import batches
from shardcase.running.variants import VariantTask, tasks_of

# Every one of their environments is built for the CPU's run already.
CASES = [
    case
    for case in load_catalogue().select()
    if "founding" in case.file.tags
    or (case.file.library == "torch" and {"quick", "devices"} & set(case.file.tags))
]
TASKS = [task for batch in batches(tasks_of(CASES)) for task in batch]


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


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    # Two name GPUs in their own code, and cannot be tried without any.
    [c for c in load_catalogue().select(tags=["devices"]) if not c.id.endswith("-gpu")],
    ids=lambda case: case.id,
)
def test_a_trigger_for_devices_passes_on_the_cpu(case):
    subject = VariantTask(case, case.trigger(None)).subject
    with Runner(Settings.checked("cpu")) as runner:
        trial = runner.run(replace(subject, devices=["cpu"], signatures=()))
    assert trial.verdict == "passed", trial.reason
