"""The backend, the fallback and the skips, on a made-up GPU whose ranks really run on the CPU."""

import pytest

from shardcase.cli._pytest_verify import Verify
from shardcase.corpus.loading import load_case
from shardcase.launch import sharing
from shardcase.launch.pool import PREPARE_AHEAD
from shardcase.running.runner import Runner, Settings
from shardcase.running.variants import VariantTask

LOAD = "loaded.load_state_dict(saved.state_dict())"
TWO = ("[environments", "phases = [{ world_size = 2 }]\n[environments")
BROKEN_NCCL = """
import os, time, torch.distributed as dist
real = dist.recv
def recv(tensor, source):
    if os.environ["ASKED_BACKEND"] == "nccl":
        {fault}
    else:
        real(tensor, source)
dist.recv = recv
"""


@pytest.fixture
def result_on(machine, launches, write_case, tmp_path, monkeypatch):
    def run(variant="same", *, toml=(), scenario=(), nccl=None, **settings):
        toml = list(toml)
        if nccl:
            (tmp_path / "broken_nccl.py").write_text(BROKEN_NCCL.format(fault=nccl))
            monkeypatch.setenv("PYTHONPATH", str(tmp_path))
            toml.append(('"3.11"', '"3.11"\npreload = ["broken_nccl"]'))
        with Runner(Settings(interpreter=machine(**settings))) as runner:
            return (
                VariantTask(load_case(write_case(toml=toml, scenario=scenario)), variant)
                .run(runner)
                .result
            )

    return run


BY_LOCAL_RANK = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
assert int(os.environ["LOCAL_RANK"]) == dist.get_rank(), "this script is for one node"
for _ in range(2):
    batch = torch.randn(4, 4).chunk(dist.get_world_size())[dist.get_rank()]
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def test_verify_names_a_shared_gpu_beside_a_failure(machine, launches, tmp_path):
    (script := tmp_path / "train.py").write_text(BY_LOCAL_RANK)
    failing = pytest.raises(pytest.fail.Exception, match=r"one node(.|\n)*shared a GPU")
    with Runner(Settings(interpreter=machine())) as runner, failing:
        Verify(runner, "fork")(script, "2:")


def test_nccl_on_a_shared_gpu_is_proven_once(result_on, launches):
    for count in (2, 3):
        (phase,) = result_on(toml=[TWO]).phases
        assert (phase.backend, phase.shares_gpus, phase.why_not_nccl) == ("nccl", True, None)
        assert len(launches) == count


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("raise RuntimeError('Duplicate GPU detected')", "RuntimeError: Duplicate GPU"),
        ("time.sleep(600)", "Hang: the ranks did not finish within 3 s"),
        ("real(tensor, source), tensor.zero_()", "an all-reduce and a send gave"),
    ],
)
def test_where_nccl_fails_ranks_use_gloo(result_on, launches, monkeypatch, fault, why):
    monkeypatch.setattr(sharing, "DEADLINE_SECONDS", 3)
    result = result_on(toml=[TWO], nccl=fault)
    assert (result.verdict, result.backend) == ("passed", "gloo")
    assert why in result.phases[0].why_not_nccl
    assert [group[0]["backend"] for group in launches] == ["nccl", "gloo"]


def test_a_full_gpu_is_no_verdict_and_no_answer_about_nccl(result_on, tmp_path):
    full = "raise RuntimeError('CUDA out of memory. Tried to allocate 2 MiB')"
    assert result_on(toml=[TWO], nccl=full).verdict == "environment-error"
    assert not list(tmp_path.glob("answers/*"))
    result = result_on(scenario=[(LOAD, full)])
    assert (result.verdict, "the GPU is full" in result.reason) == ("environment-error", True)


@pytest.mark.parametrize(
    ("call", "what"),
    [
        ("(dist.recv if ctx.rank else dist.send)(torch.ones(1), 1 - ctx.rank)", "send or receive"),
        ("dist.all_to_all([torch.ones(1)] * 2, [torch.ones(1)] * 2)", "do all_to_all"),
        ("dist.init_device_mesh('cpu', (2,))", "serve DTensor and FSDP2"),
    ],
)
def test_what_gloo_cannot_do_is_skipped_even_if_the_error_is_caught(result_on, call, what):
    body = f"""import contextlib, torch.distributed as dist
    from shardcase.worker.process_group import refuse_what_gloo_cannot
    refuse_what_gloo_cannot("cpu")
    dist.all_reduce(torch.ones(1))
    with contextlib.suppress(Exception): {call}
    {LOAD}"""
    result = result_on(toml=[TWO], scenario=[(LOAD, body)], mig=1)
    assert result.verdict == "skipped"
    assert result.reason.endswith(f"cannot {what} on a GPU, and NCCL does not support MIG slices")


@pytest.mark.parametrize(("gpus", "verdict"), [(1, "skipped"), (2, "passed")])
def test_several_ranks_in_one_node_need_a_gpu_each(result_on, gpus, verdict):
    node = (TWO[0], TWO[1].replace("2 }", "2, ranks_per_node = 2 }"))
    result = result_on(toml=[node], gpus=gpus)
    assert result.verdict == verdict
    assert ("2 ranks in one node" in (result.reason or "")) == (gpus == 1)


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ('devices = ["cpu"]', "it is not declared for cuda"),
        ('backends = ["gloo"]', "it is not declared for cuda with nccl"),
        ('backends = ["nccl"]', None),
    ],
)
def test_a_trigger_runs_only_where_it_has_a_signature(result_on, limit, reason):
    result = result_on("wider", toml=[("fidelity =", f"{limit}\nfidelity =")])
    assert (result.verdict, result.reason) == ("skipped" if reason else "reproduced", reason)


NO_TOOLKIT = (LOAD, "raise Exception('CUDA_HOME does not exist, unable to compile CUDA op(s)')")


@pytest.mark.parametrize(
    "changes", [{"toml": [("cause =", "needs_nvcc = true\ncause =")]}, {"scenario": [NO_TOOLKIT]}]
)
def test_without_nvcc_what_needs_it_is_skipped(result_on, changes):
    result = result_on(**changes)
    assert (result.verdict, "nvcc was not found" in result.reason) == ("skipped", True)
    assert result_on(**changes, build={"nvcc": True}).ran


@pytest.mark.parametrize("has_it", [False, True])
def test_a_shim_is_left_out_where_the_machine_has_the_real_thing(result_on, has_it):
    shim = '[shims."scenario.mend"]\nwhy = "None."\ndevices = ["cuda"]\nunless = "scenario.has"\n'
    functions = f"def has(): return {has_it}\ndef mend(): globals()['mended'] = True\n"
    result = result_on(
        toml=[("[variants.wider]", f"{shim}[variants.wider]")],
        scenario=[
            ("def run", f"{functions}def run"),
            (LOAD, f"assert ('mended' in globals()) != {has_it}; {LOAD}"),
        ],
    )
    assert (result.verdict, result.shims) == ("passed", [] if has_it else ["scenario.mend"])


@pytest.mark.parametrize("second_condition", ["has", "has_too"])
def test_one_shim_does_not_pass_for_the_real_thing_of_the_next(result_on, second_condition):
    shims = "".join(
        f'[shims."scenario.{name}"]\nwhy = "None."\ndevices = ["cuda"]\n'
        f'unless = "scenario.{unless}"\n'
        for name, unless in [("pack", "has"), ("unpack", second_condition)]
    )
    functions = (
        "applied = []\ndef has(): return bool(applied)\ndef has_too(): return bool(applied)\n"
        "def pack(): applied.append('pack')\ndef unpack(): applied.append('unpack')\n"
    )
    result = result_on(
        toml=[("[variants.wider]", f"{shims}[variants.wider]")],
        scenario=[
            ("def run", f"{functions}def run"),
            (LOAD, f"assert applied == ['pack', 'unpack']; {LOAD}"),
        ],
    )
    assert (result.verdict, result.shims) == ("passed", ["scenario.pack", "scenario.unpack"])


@pytest.mark.parametrize(
    ("ahead", "free", "early"), [("1", 6, True), ("1", 5, False), ("", 6, False)]
)
def test_the_next_phase_is_prepared_on_request_and_if_it_fits(
    result_on, launches, monkeypatch, ahead, free, early
):
    monkeypatch.setenv(PREPARE_AHEAD, ahead)
    phases = (TWO[0], "phases = [{ world_size = 2 }, { world_size = 2 }]\n[environments")
    assert result_on(toml=[phases], free=free).verdict == "passed"
    assert [group[0]["connect"] for group in launches[1:]] == [False, early]
