"""The memory estimate, against what the ranks of a miniature really hold."""

from dataclasses import replace

import pytest

from shardcase.corpus.schema import Phase
from shardcase.preflight import frameworks, memory
from shardcase.preflight.files import Config
from shardcase.preflight.frameworks.megatron import architecture
from shardcase.preflight.model import Model
from shardcase.running.judge import Subject

pytestmark = pytest.mark.slow

# Counts every storage on the GPU that is alive just before the second step's backward pass, or
# just after it. Buckets and activations are small beside these layers.
MEASURING = """
def measured(train):
    import gc
    from torch.optim.optimizer import register_optimizer_step_post_hook

    def alive():
        gc.collect()
        found = {}
        for tensor in gc.get_objects():
            if issubclass(type(tensor), torch.Tensor):
                for each in (tensor, tensor.grad if tensor.is_leaf else None):
                    each = getattr(each, "_local_tensor", each)
                    if each is not None and each.device.type == "cuda":
                        found[each.untyped_storage()._cdata] = each.untyped_storage().nbytes()
        return found

    held, updates = {}, []
    register_optimizer_step_post_hook(lambda *_: updates.append(1))

    def watched(*args, **kwargs):
        before = alive() if updates else {}
        engine(*args, **kwargs)
        if updates:
            after = alive()
            held[0] = sum(max(before.get(k, 0), after.get(k, 0)) for k in before | after)

    engine = torch.autograd.backward
    torch.autograd.backward = watched

    def run(job):
        job.steps = range(2)
        train(job)
        print("held:", held[0])

    return run
"""


def zero(stage, **more):
    return {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": stage, **more}}


def fsdp(version, grid=(), **keys):
    table = {"version": version, "auto_wrap_policy": "TRANSFORMER_BASED_WRAP", **keys}
    file = {"distributed_type": "FSDP", "num_machines": 2}
    file["fsdp_config"] = {f"fsdp_{name}": value for name, value in table.items()}
    file["parallelism_config"] = {f"parallelism_config_{n}_size": v for n, v in dict(grid).items()}
    return {"accelerate": file}


BF16 = {"dtype": "bf16"}
MIXTRAL = {"model": {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}}
STRATEGIES = {
    "ddp": BF16,
    "lora": {"lora_rank": 4},
    "fsdp1": fsdp(1) | BF16,
    "fsdp1-grad-op": fsdp(1, sharding_strategy="SHARD_GRAD_OP") | BF16,
    "fsdp1-hybrid": fsdp(1, sharding_strategy="HYBRID_SHARD") | {"world_size": 4},
    "fsdp2": fsdp(2) | BF16,
    "fsdp2-kept": fsdp(2, reshard_after_forward=False) | BF16,
    "fsdp2-replicas": fsdp(2, {"dp_replicate": 2, "dp_shard": 2}) | {"world_size": 4},
    "tp": {"tp": 2},
    "ep": MIXTRAL | {"ep": 2},
    "zero0": {"deepspeed": zero(0)} | BF16,
    "zero1": {"deepspeed": zero(1)} | BF16,
    "zero2": {"deepspeed": zero(2)} | BF16,
    "zero2-fp32": {"deepspeed": zero(2)},
    "zero2-offload": {"deepspeed": zero(2, offload_optimizer={"device": "cpu"})} | BF16,
    "zero3": {"deepspeed": zero(3)} | BF16,
    "hpz": {"deepspeed": zero(3, zero_hpz_partition_size=2), "world_size": 4} | BF16,
    "autotp": {"deepspeed": zero(1) | {"tensor_parallel": {"autotp_size": 2}}} | BF16,
    "deepspeed-pipeline": {"deepspeed": zero(1), "pp": 2} | BF16,
    "megatron-tp": {"framework": "megatron", "tp": 2} | BF16,
    "megatron-distributed": {"framework": "megatron", "distributed_optimizer": True} | BF16,
    "megatron-ep": MIXTRAL | {"framework": "megatron", "ep": 2} | BF16,
    "shardformer": {"framework": "shardformer", "tp": 2} | BF16,
}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_estimate_is_within_a_tenth(launch, bench_for, tmp_path, strategy):
    made = launch(**{"world_size": 2, "accumulation": 1} | STRATEGIES[strategy])
    engine, bench = frameworks.engine(made), bench_for(made, "auto")
    tiny = engine.miniature(made, bench.machine)
    bench.choose_backend(tiny)
    assert tiny.ranks == made.world_size
    model = tiny.settings["model"] | {"num_hidden_layers": 8, "intermediate_size": 768}
    if strategy == "ep":  # the plainest implementation, which any device runs
        model["experts_implementation"] = "eager"
    tiny.settings |= {"model": model, "length": 4, "batch": tiny.dp}
    if "megatron" in tiny.settings:
        tiny.settings["megatron"] = architecture(Model(Config(data=model)))
    train = tiny.functions[0].__name__
    source = tiny.script({}).replace("\nif __name__", f"\n{MEASURING}\nif __name__")
    script = tmp_path / "measured.py"
    script.write_text(
        source.replace(f"main(SETTINGS, {train}", f"main(SETTINGS, measured({train})")
    )

    phase = Phase(world_size=tiny.ranks)
    ran = bench.side.runner.run(Subject(bench.spec, script, [phase], 300, "script", proofs=()))
    assert ran.verdict == "passed", ran.failure and ran.failure.traceback
    held = max(int(log.rpartition("held:")[2].split()[0]) for log in ran.outcomes[-1].logs)
    small = replace(made, model=Model(Config(data=model)))
    parts = memory.estimate(small, engine.holding(small))
    estimate = parts.on_device
    if strategy == "zero0":  # its all-reduce buffer cannot be shrunk, and takes every gradient
        held -= parts.gradients
    print(f"{strategy}: estimated {estimate}, held {held}, ratio {estimate / held:.3f}")
    assert estimate == pytest.approx(held, rel=0.1)
