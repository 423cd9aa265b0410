"""accelerate: the rules of its file, and the training loop that DDP and FSDP share.

It is no engine itself. Its launcher turns the file into environment variables, from which
`Accelerator` sets up DDP, FSDP, DeepSpeed or Megatron.
"""

from collections.abc import Collection, Iterator
from math import prod
from typing import TYPE_CHECKING, Any

from shardcase.preflight import arithmetic, miniature
from shardcase.preflight.files import Config, Table
from shardcase.preflight.findings import Findings, Remark, refused_by
from shardcase.preflight.framework import Framework, Stated
from shardcase.preflight.launch import Dtype, Launch
from shardcase.preflight.miniature import Machine, Miniature
from shardcase.preflight.release import Release, Releases
from shardcase.results.preflight import Problem

if TYPE_CHECKING:
    from shardcase_fixtures.miniature import Job
    from shardcase_fixtures.real_size import Asking

GRID = "parallelism_config.parallelism_config_"
_DEVICES = ("CPU", "GPU", "NPU", "MLU", "SDAA", "MUSA", "XPU", "HPU", "NEURON")
_TYPES = ("NO", "DEEPSPEED", "FSDP", "XLA", "MEGATRON_LM", *(f"MULTI_{d}" for d in _DEVICES))
_PRECISIONS: dict[str, Dtype] = {"no": "fp32", "fp16": "fp16", "bf16": "bf16", "fp8": "bf16"}
"""fp8 computes on weights in bf16."""
_DYNAMO_BACKENDS = (
    "NO", "EAGER", "AOT_EAGER", "INDUCTOR", "AOT_TS_NVFUSER", "NVPRIMS_NVFUSER", "CUDAGRAPHS",
    "OFI", "FX2TRT", "ONNXRT", "TENSORRT", "AOT_TORCHXLA_TRACE_ONCE", "TORCHXLA_TRACE_ONCE", "TVM",
    "HPU_BACKEND", "NEURON",
)  # fmt: skip
_SECTIONS = {
    "deepspeed_config": "DEEPSPEED",
    "fsdp_config": "FSDP",
    "megatron_lm_config": "MEGATRON_LM",
}
"""Each is read under one distributed_type alone."""
_UNDERSTOOD = (
    *_SECTIONS, "parallelism_config", "distributed_type", "mixed_precision", "fp16",
    "num_processes", "num_machines",
    # Where the ranks start and how they meet, which "Several nodes" covers.
    "compute_environment", "machine_rank", "main_process_ip", "main_process_port", "rdzv_backend",
    "same_network", "gpu_ids", "main_training_function",
)  # fmt: skip
_OFF: tuple[object, ...] = (None, False, "no", "NO", "false", [], {})


class Accelerate(Framework):
    name = "accelerate"
    package = "accelerate"
    is_engine = False

    def applies(self, launch: Launch) -> bool:
        return launch.accelerate is not None

    def stated(self, launch: Launch) -> Iterator[Stated]:
        if launch.accelerate and _reads_grid(launch):
            yield Stated("tp", launch.accelerate, f"{GRID}tp_size")
            yield Stated("cp", launch.accelerate, f"{GRID}cp_size")
            if launch.distributed_type == "DEEPSPEED":
                yield Stated("sp", launch.accelerate, f"{GRID}sp_size")

    def complete(self, launch: Launch) -> None:
        launch.dtype = launch.options.dtype or precision(launch) or "fp32"

    def check(self, launch: Launch, releases: Releases) -> Findings:
        file, release = _file(launch), releases["accelerate"]
        if file.get("compute_environment") == "AMAZON_SAGEMAKER":  # it has other keys and values
            return
        yield from refused_by("accelerate", _values(launch, file))
        if release:
            yield from refused_by("accelerate", _keys(file, release))
        if _reads_grid(launch):
            yield from refused_by("accelerate", _grid(launch, file))
        yield from _ranks(launch, file)

    def not_exercised(self, launch: Launch, releases: Releases) -> Iterator[str]:
        file = _file(launch)
        if not releases["accelerate"]:
            yield unread_keys(file, "accelerate")
        for name, value in file.data.items():
            values = [value]
            if isinstance(value, dict):
                values = list(value.values())
            if name not in _UNDERSTOOD and any(each not in _OFF for each in values):
                yield f"{name}, of accelerate's file."
        if str(file.get("mixed_precision")).lower() == "fp8":
            yield "fp8, in place of which the miniature has bf16."


def unread_keys(file: Config, library: str) -> str:
    return (
        f"The keys of {file.path}, and which known faults your release has fixed: there is no "
        f"{library} to read. Give --python or --with."
    )


def _file(launch: Launch) -> Config:
    assert launch.accelerate
    return launch.accelerate


def on_gpus(launch: Launch) -> bool:
    """Whether accelerate starts several ranks with an accelerator each."""
    return launch.distributed_type not in (None, "NO", "XLA", "MULTI_CPU")


def _reads_grid(launch: Launch) -> bool:
    return on_gpus(launch) and bool(_file(launch).table("parallelism_config"))


def precision(launch: Launch) -> Dtype | None:
    """What the file's mixed_precision asks for, if it has a valid one."""
    file = launch.accelerate or Config()
    if "mixed_precision" not in file.data and file.get("fp16"):  # as early releases wrote it
        return "fp16"
    return _PRECISIONS.get(str(file.get("mixed_precision")).lower())


def grid_size(launch: Launch, name: str) -> int:
    """One of the sizes in parallelism_config, such as `dp_shard`."""
    if not launch.accelerate or not _reads_grid(launch):
        return 1
    return launch.accelerate.count(f"{GRID}{name}_size", least=0) or 1


def fsdp_version(launch: Launch) -> int | None:
    if launch.distributed_type != "FSDP":
        return None
    file = _file(launch)
    return file.count("fsdp_config.fsdp_version") or file.count("fsdp_config.version") or 1


def one_of(file: Config, key: str, choices: Collection[str]) -> Problem:
    """For a value that is none of the choices."""
    value = file.get(key)
    if isinstance(value, bool):
        return Problem(
            explanation=f"{file.place(key)}: YAML reads the value of {key} as {value}, and "
            "accelerate fails on that.",
            remedy=f"Put it in quotes. It is one of: {', '.join(choices)}.",
        )
    near = [choice for choice in choices if choice.lower() == str(value).lower()]
    return Problem(
        explanation=f"{file.place(key)}: accelerate refuses {value!r} for {key}.",
        remedy=f"Write {' or '.join(near) or 'one of: ' + ', '.join(choices)}.",
    )


def _values(launch: Launch, file: Config) -> Findings:
    if launch.distributed_type not in _TYPES:
        yield one_of(file, "distributed_type", _TYPES)
    if file.get("compute_environment") not in (None, "LOCAL_MACHINE"):
        yield one_of(file, "compute_environment", ["LOCAL_MACHINE", "AMAZON_SAGEMAKER"])
    mixed = file.get("mixed_precision")
    if mixed is not None and str(mixed).lower() not in _PRECISIONS:
        yield one_of(file, "mixed_precision", _PRECISIONS)
    for key in ("dynamo_backend", "dynamo_config.dynamo_backend", "dynamo_config.backend"):
        unknown = file.get(key) is not None and str(file.get(key)).upper() not in _DYNAMO_BACKENDS
        if unknown and launch.distributed_type != "DEEPSPEED":  # whose launcher does not read it
            yield one_of(file, key, _DYNAMO_BACKENDS)
    ids = file.get("gpu_ids")
    if ids is not None and not isinstance(ids, str):
        yield Problem(
            explanation=f"{file.place('gpu_ids')}: gpu_ids is {ids!r}, and accelerate reads text.",
            remedy="Put it in quotes, as in '0,1', or write all.",
        )
    elif on_gpus(launch) and str(launch.distributed_type).startswith("MULTI_"):
        only_one = ids not in (None, "all") and "," not in ids
        if only_one and (launch.nodes or 1) == 1:
            yield Problem(
                explanation=f"{file.place('gpu_ids')}: {launch.distributed_type} needs at least "
                "two gpu_ids.",
                remedy="Name more GPUs, or write all.",
            )


def _keys(file: Config, release: Release) -> Findings:
    fields = release.fields("commands/config/config_args.py", "BaseConfig", "ClusterConfig")
    names = release.names("commands/launch.py", "commands/config/cluster.py", "utils/launch.py")
    for key in file.paths():
        section, _, name = key.rpartition(".")
        spellings = {name}
        if section in ("fsdp_config", "fp8_config", "dynamo_config"):  # their prefix is optional
            spellings.add(section.removesuffix("config") + name)
        if not section and name not in (*fields, "fp16", "dynamo_backend"):
            yield release.refuses(file, key, fields)
        elif section in fields and not names & spellings:
            yield release.ignores(file, key, names)


def _ranks(launch: Launch, file: Config) -> Findings:
    """What accelerate lets through, and then runs on other ranks than were meant."""
    kind, ranks = launch.distributed_type, launch.world_size
    if launch.nodes and ranks % launch.nodes:
        yield Problem(
            explanation=arithmetic.undivided("processes", ranks, "num_machines", launch.nodes),
            remedy="num_processes counts all machines. "
            f"Use {arithmetic.multiples(ranks, launch.nodes)}.",
        )
    if kind == "NO" and ranks > 1:
        yield Remark(f"With distributed_type NO, accelerate starts one process and not {ranks}.")
    for section, needed in _SECTIONS.items():
        if file.table(section) and kind != needed and kind in _TYPES:
            yield Remark(f"{file.place(section)}: {section} is ignored under {kind}.")


def _grid(launch: Launch, file: Config) -> Findings:
    """The rules of ParallelismConfig."""
    place = file.place("parallelism_config")
    sizes = {
        name: grid_size(launch, name) for name in ("dp_replicate", "dp_shard", "tp", "cp", "sp")
    }
    for name in sizes:
        if file.get(f"{GRID}{name}_size") == 0:
            yield Problem(explanation=f"{place}: {name}_size is 0.", remedy="1 turns it off.")
    for name, choices in ("cp_backend", ["torch"]), ("sp_backend", ["deepspeed"]):
        if file.get(GRID + name) not in (None, *choices):
            yield one_of(file, GRID + name, choices)
    version, total = fsdp_version(launch), prod(sizes.values())
    deepspeed = launch.distributed_type == "DEEPSPEED"
    if sizes["cp"] > 1:
        yield from _context(launch, file, sizes)
    if version == 1 and total > 1:
        yield Problem(
            explanation=f"{place}: accelerate refuses parallelism_config with FSDP1.",
            remedy="Set fsdp_version: 2.",
        )
    if version == 2 and total > 1 and sizes["dp_shard"] * sizes["cp"] == 1:
        yield Problem(
            explanation=f"{place}: dp_shard_size and cp_size are 1, so FSDP shards nothing.",
            remedy="Raise dp_shard_size, or use distributed_type MULTI_GPU.",
        )
    if sizes["sp"] > 1 and not deepspeed:
        yield Remark(f"{place}: sp_size does nothing without DeepSpeed, and the sizes are unused.")
    elif total not in (1, launch.world_size):
        together = sizes["tp"] * sizes["cp"] * sizes["sp"]
        yield Problem(
            explanation=f"parallelism_config describes {sizes['dp_replicate']} replicas x "
            f"{sizes['dp_shard']} shards x {together} = {total} ranks, and the world size is "
            f"{launch.world_size}.",
            remedy=f"Use {total} ranks, or sizes whose product is {launch.world_size}.",
        )


def _context(launch: Launch, file: Config, sizes: dict[str, int]) -> Iterator[Problem]:
    place = file.place(f"{GRID}cp_size")
    if file.get(f"{GRID}cp_comm_strategy") not in (None, "allgather", "alltoall"):
        yield one_of(file, f"{GRID}cp_comm_strategy", ["allgather", "alltoall"])
    if sizes["sp"] > 1:
        yield Problem(
            explanation=f"{place}: accelerate refuses cp_size together with sp_size.",
            remedy="Set one of them to 1.",
        )
    if sizes["dp_replicate"] > 1 and sizes["dp_shard"] == 1:
        yield Problem(
            explanation=f"{place}: accelerate refuses context parallelism over replicas alone.",
            remedy=f"Move the {sizes['dp_replicate']} from dp_replicate_size to dp_shard_size.",
        )
    if launch.distributed_type not in ("FSDP", "DEEPSPEED"):
        yield Problem(
            explanation=f"{place}: context parallelism needs FSDP2.",
            remedy="Set distributed_type: FSDP, and fsdp_version: 2.",
        )


def as_launched(launch: Launch) -> Table:
    """The file's keys for `start`, with the number of ranks that the command line may replace."""
    file = launch.accelerate or Config(data={"distributed_type": "MULTI_GPU"})
    return file.data | {"num_processes": launch.world_size}


def shrink(launch: Launch, machine: Machine, engine: str, has: Collection[str] = ()) -> Miniature:
    """The part that the miniatures of DDP and FSDP share."""
    dtype, on_cpu = launch.dtype, []
    if dtype == "fp16" and not machine.has_cuda:
        dtype = "bf16"
        on_cpu.append("fp16, which accelerate has only on a GPU. The miniature is in bf16.")
    tiny = miniature.shrink(launch, engine, has=has, dtype=dtype)
    miniature.of_transformers(launch, machine, tiny)
    tiny.left_out += on_cpu
    tiny.preload.append("accelerate.commands.launch")
    tiny.settings["accelerate"] = {"distributed_type": "MULTI_GPU"}
    return tiny


# What follows runs on ranks, in a script of its own.


def start(config: dict[str, Any]) -> None:
    """Lets accelerate's own launcher read the file, and takes on the variables that it sets."""
    import json
    import os
    import tempfile
    from unittest.mock import patch

    import accelerate
    import torch
    from accelerate.commands import launch

    def with_deepspeed(args: Any) -> None:
        os.environ.update(launch.prepare_deepspeed_cmd_env(args)[1])

    def on_several(args: Any) -> None:
        os.environ.update(launch.prepare_multi_gpu_env(args))

    def on_one(args: Any) -> None:
        os.environ.update(launch.prepare_simple_launcher_cmd_env(args)[1])

    launch.deepspeed_launcher = with_deepspeed
    launch.multi_gpu_launcher = on_several
    launch.simple_launcher = launch.tpu_launcher = launch.tpu_pod_launcher = on_one
    ours = {name: os.environ[name] for name in ("CUDA_VISIBLE_DEVICES",) if name in os.environ}
    with (
        tempfile.TemporaryDirectory() as folder,
        patch("accelerate.utils.launch.is_port_in_use", return_value=False, create=True),
    ):
        path = os.path.join(folder, "accelerate.json")
        with open(path, "w", encoding="utf-8") as file:
            json.dump(config, file)
        words = ["--config_file", path, "train.py"]
        launch.launch_command(launch.launch_command_parser().parse_args(words))
    os.environ.update(ours)
    os.environ.pop("ACCELERATE_CPU_AFFINITY", None)
    if not torch.cuda.is_available():  # on a CPU, it would leave FSDP out without a word
        os.environ.update(ACCELERATE_TORCH_DEVICE="cpu", ACCELERATE_BYPASS_DEVICE_MAP="true")
        as_on_gpus = "gloo", accelerate.DistributedType.MULTI_GPU
        accelerate.PartialState._prepare_backend = lambda *_: as_on_gpus


def accelerator_at_real_size(asking: "Asking") -> Any:
    from unittest.mock import patch

    import accelerate
    import torch

    start(asking.settings["accelerate"])
    if not asking.has_cuda:  # FSDP1 refuses sync_module_states, which is on by default, on a CPU
        backend = "accelerate.utils.dataclasses.get_torch_accelerator_backend"
        patch(backend, return_value=("cuda", torch.cuda), create=True).start()
    return accelerate.Accelerator()


def accelerator_for(job: "Job") -> Any:
    import accelerate

    precision = job.settings["dtype"].replace("fp32", "no")
    start(
        job.settings["accelerate"] | {"num_processes": job.world_size, "mixed_precision": precision}
    )
    job.join()
    return accelerate.Accelerator(
        gradient_accumulation_steps=job.settings["accumulation"],
        step_scheduler_with_optimizer=False,
        kwargs_handlers=[
            accelerate.DistributedDataParallelKwargs(find_unused_parameters=True),  # as Trainer's
            accelerate.GradScalerKwargs(init_scale=job.loss_scale),
        ],
    )


def train_prepared(job: "Job", accelerator: Any, model: Any, optimizer: Any) -> None:
    """Loads the checkpoint, if there is one, and trains. Saving is left to the caller."""
    scheduler = job.schedule(optimizer.optimizer)
    accelerator.register_for_checkpointing(scheduler)
    if job.resume:
        accelerator.load_state(job.resume)
    tp = job.settings["tp"]
    for step in job.steps:
        for tokens in job.micro_batches(step, job.world_size // tp, job.rank // tp):
            with accelerator.accumulate(model):
                accelerator.backward(job.loss(model, tokens, step))
                if accelerator.sync_gradients and job.settings["clipping"]:
                    accelerator.clip_grad_norm_(model.parameters(), job.settings["clipping"])
                optimizer.step()
                optimizer.zero_grad()
        scheduler.step()


TO_ASK = (accelerator_at_real_size, start)
TO_TRAIN = (accelerator_for, train_prepared, start)
