"""torch's FSDP, in both versions, as accelerate's file sets it up."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from shardcase.preflight import miniature
from shardcase.preflight.files import FALSE, TRUE, Config, Table
from shardcase.preflight.findings import Findings, Remark, refused_by
from shardcase.preflight.framework import Framework
from shardcase.preflight.frameworks import accelerate
from shardcase.preflight.frameworks.accelerate import (
    accelerator_at_real_size,
    accelerator_for,
    train_prepared,
)
from shardcase.preflight.launch import Launch
from shardcase.preflight.memory import BYTES, Holding, State
from shardcase.preflight.miniature import Machine, Miniature
from shardcase.preflight.release import Releases
from shardcase.preflight.scripts import Question
from shardcase.results.preflight import GIB, Problem

if TYPE_CHECKING:
    from shardcase_fixtures.miniature import Job
    from shardcase_fixtures.real_size import Asking

# accelerate takes each of these by its name, or by its number from 1.
_STRATEGIES = ("FULL_SHARD", "SHARD_GRAD_OP", "NO_SHARD", "HYBRID_SHARD", "HYBRID_SHARD_ZERO2")
_PREFETCHES = ("BACKWARD_PRE", "BACKWARD_POST")
_STATE_DICTS = ("FULL_STATE_DICT", "LOCAL_STATE_DICT", "SHARDED_STATE_DICT")
_POLICIES = ("TRANSFORMER_BASED_WRAP", "SIZE_BASED_WRAP", "NO_WRAP")
_FLAGS = ("offload_params", "cpu_ram_efficient_loading", "activation_checkpointing")
_FLAGS_OF_VERSION_1 = ("use_orig_params", "sync_module_states", "forward_prefetch")
_ON_BY_DEFAULT = ("cpu_ram_efficient_loading", "sync_module_states", "reshard_after_forward")
_SMALLEST_UNIT = 5_000


class Settings:
    """The fsdp_config of accelerate's file, in which a key's prefix is optional."""

    def __init__(self, launch: Launch) -> None:
        self.file = launch.accelerate or Config()
        self.version = accelerate.fsdp_version(launch)

    def key(self, name: str) -> str:
        if name in self.file.table("fsdp_config"):
            return f"fsdp_config.{name}"
        return f"fsdp_config.fsdp_{name}"

    def get(self, name: str) -> Any:
        return self.file.get(self.key(name))

    def place(self, name: str) -> str:
        return self.file.place(self.key(name))

    def is_on(self, name: str) -> bool:
        if self.get(name) is None:
            return name in _ON_BY_DEFAULT
        return str(self.get(name)).lower() in TRUE

    def choice(self, name: str, choices: Sequence[str]) -> str | None:
        """None if it is absent, or none of the choices."""
        word = str(self.get(name)).upper().lstrip("_")
        if word.isdecimal() and 1 <= int(word) <= len(choices):
            return choices[int(word) - 1]
        if word in choices:
            return word
        return None

    @property
    def strategy(self) -> str:
        """Version 1's. Under version 2, the one that behaves alike."""
        if self.version == 1:
            return self.choice("sharding_strategy", _STRATEGIES) or "FULL_SHARD"
        if self.is_on("reshard_after_forward"):
            return "FULL_SHARD"
        return "SHARD_GRAD_OP"


def shards(launch: Launch) -> int:
    """How many ranks share one copy of the weights."""
    strategy = Settings(launch).strategy
    if strategy == "NO_SHARD":
        return 1
    if strategy.startswith("HYBRID"):
        return min(launch.copies, launch.node_ranks)
    return max(1, launch.copies // accelerate.grid_size(launch, "dp_replicate"))


class Fsdp(Framework):
    name = "fsdp"
    package = "torch"

    def applies(self, launch: Launch) -> bool:
        return launch.distributed_type == "FSDP"

    def traits(self, launch: Launch) -> set[str]:
        settings, traits = Settings(launch), {self.name}
        if settings.version == 2:
            traits.add("fsdp2")
        if settings.is_on("offload_params"):
            traits.add("offload")
        return traits

    def libraries(self, launch: Launch) -> Sequence[str]:
        return [*miniature.transformers_libraries(launch), "accelerate"]

    def check(self, launch: Launch, releases: Releases) -> Findings:
        settings = Settings(launch)
        yield from refused_by("accelerate", _values(settings))
        yield from refused_by("accelerate", _combinations(settings))
        yield from _unused(settings)
        yield from _unsynchronised(launch)

    def holding(self, launch: Launch) -> Holding:
        settings = Settings(launch)
        holding = Holding.in_float32(shards(launch))
        holding.cuts_embedding = launch.model.tied is not False
        if settings.is_on("offload_params"):
            holding.weights.offloaded = holding.gradients.offloaded = 1
            holding.optimizer.offloaded = 1
        # These keep every layer gathered from its forward pass to its backward pass.
        if settings.strategy in ("SHARD_GRAD_OP", "HYBRID_SHARD_ZERO2") and shards(launch) > 1:
            holding.second_copy = State(BYTES[launch.dtype])
        return holding

    def question(self, launch: Launch) -> Question:
        settings = {"accelerate": accelerate.as_launched(launch)}
        return Question([ask, *accelerate.TO_ASK], settings, ["accelerate", "transformers"])

    def why_no_miniature(self, launch: Launch) -> None:
        return None

    def miniature(self, launch: Launch, machine: Machine) -> Miniature:
        settings, has = Settings(launch), []
        if accelerate.grid_size(launch, "tp") > 1:
            has.append("tp")
        tiny = accelerate.shrink(launch, machine, self.name, has)
        tiny.functions = [train, hybrid_groups, *accelerate.TO_TRAIN]
        table = _tiny_settings(settings, machine, tiny)
        tiny.settings["accelerate"] = {"distributed_type": "FSDP", "fsdp_config": table}
        tiny.settings["shards"] = None
        if 1 < shards(launch) < launch.copies:  # two replicas of two shards
            tiny.settings["shards"] = 2
            _replicate(launch, tiny)
        return tiny


def _values(settings: Settings) -> Findings:
    file, version = settings.file, settings.version
    if version not in (1, 2):
        yield accelerate.one_of(file, settings.key("version"), ["1", "2"])
    choices: dict[str, Sequence[str]] = {"state_dict_type": _STATE_DICTS}
    if str(settings.get("backward_prefetch")).upper() != "NO_PREFETCH":
        choices["backward_prefetch"] = _PREFETCHES
    if version == 1:
        choices["sharding_strategy"] = _STRATEGIES
    for name, words in choices.items():
        if settings.get(name) is not None and not settings.choice(name, words):
            yield accelerate.one_of(file, settings.key(name), words)
    policy = settings.get("auto_wrap_policy")
    if policy is not None and str(policy).upper() not in _POLICIES:
        yield accelerate.one_of(file, settings.key("auto_wrap_policy"), _POLICIES)
    flags = [*_FLAGS, "reshard_after_forward"]
    if version == 1:
        flags = [*_FLAGS, *_FLAGS_OF_VERSION_1]
    for name in flags:
        if settings.get(name) is not None and str(settings.get(name)).lower() not in TRUE + FALSE:
            yield accelerate.one_of(file, settings.key(name), ["true", "false"])
    size = settings.get("min_num_params")
    by_size = str(policy).upper() == "SIZE_BASED_WRAP"
    if by_size and size is not None and not re.fullmatch(r"-?\d+", str(size)):
        yield Problem(
            explanation=f"{settings.place('min_num_params')}: accelerate cannot read {size!r} as a "
            "whole number.",
            remedy="Write out its digits.",
        )


def _combinations(settings: Settings) -> Findings:
    loading, sync = settings.get("cpu_ram_efficient_loading"), settings.get("sync_module_states")
    # The launcher tests these as Python would, for which the text "false" is true.
    if (loading is None or loading) and sync is not None and not sync:
        yield Problem(
            explanation=f"{settings.place('sync_module_states')}: accelerate refuses "
            "fsdp_cpu_ram_efficient_loading, which is on by default, without "
            "fsdp_sync_module_states.",
            remedy="Set fsdp_sync_module_states: true, or fsdp_cpu_ram_efficient_loading: false.",
        )
    local = settings.choice("state_dict_type", _STATE_DICTS) == "LOCAL_STATE_DICT"
    if settings.version == 2 and local:
        yield Problem(
            explanation=f"{settings.place('state_dict_type')}: FSDP2 has no LOCAL_STATE_DICT.",
            remedy="Use SHARDED_STATE_DICT or FULL_STATE_DICT.",
        )
    offload = "activation_checkpointing_offload"
    possible = settings.version == 2 and settings.is_on("activation_checkpointing")
    if settings.is_on(offload) and not possible:
        yield Problem(
            explanation=f"{settings.place(offload)}: accelerate refuses fsdp_{offload} here.",
            remedy="Set fsdp_version: 2 and fsdp_activation_checkpointing: true, or remove it.",
        )


def _unused(settings: Settings) -> Iterator[Remark]:
    """Each version reads its own key for the strategy, and says nothing of the other's."""
    other = settings.choice("reshard_after_forward", _STRATEGIES)
    if settings.version == 1 and other and other != settings.strategy:
        yield Remark(
            f"{settings.place('reshard_after_forward')}: FSDP1 ignores {other} there, and uses "
            f"{settings.strategy}. Give it as fsdp_sharding_strategy."
        )
    other = settings.choice("sharding_strategy", _STRATEGIES)
    if settings.version == 2 and other and other != settings.strategy:
        yield Remark(
            f"{settings.place('sharding_strategy')}: FSDP2 ignores {other}. It reads "
            "fsdp_reshard_after_forward, and dp_replicate_size in parallelism_config."
        )


def _unsynchronised(launch: Launch) -> Iterator[Remark]:
    parameters = launch.model.parameters()
    whole = not (launch.options.lora_rank or launch.options.freeze or launch.options.trainable)
    if parameters and whole and (launch.accumulated or 1) > 1 and shards(launch) > 1:
        size = parameters.total / launch.tp * BYTES[launch.dtype] / GIB
        yield Remark(
            "While it accumulates under no_sync, as accelerate and Trainer do by default, FSDP "
            f"keeps the whole gradient on each rank: about {size:.1f} GiB more than the estimate. "
            "sync_each_batch avoids that."
        )


def _tiny_settings(settings: Settings, machine: Machine, tiny: Miniature) -> Table:
    """The miniature's fsdp_config. Only the file's own keys can be blamed for a difference."""
    given = settings.file.table("fsdp_config")
    table = {f"fsdp_{name.removeprefix('fsdp_')}": value for name, value in given.items()}
    if str(settings.get("auto_wrap_policy")).upper() == "SIZE_BASED_WRAP":
        table["fsdp_min_num_params"] = _SMALLEST_UNIT
        tiny.left_out.append(f"The size of FSDP's units: the miniature's is {_SMALLEST_UNIT}.")
    off = {}
    if settings.version == 1:
        off["cpu_ram_efficient_loading"] = "it loads no weights"
    if not machine.has_cuda:
        names = ("cpu_ram_efficient_loading", "sync_module_states", "offload_params")
        off |= dict.fromkeys(names, "it ran on a CPU")
    for name, reason in off.items():
        key = f"fsdp_{name}"
        if settings.is_on(name) and key in table:
            tiny.left_out.append(f"{key}: the miniature is without it, since {reason}.")
        elif settings.is_on(name):
            tiny.left_out.append(
                f"{key}, which is on by default: the miniature is without it, since {reason}."
            )
        table[key] = False
    for name in given:
        name = name.removeprefix("fsdp_")
        key = f"accelerate.fsdp_config.fsdp_{name}"
        value = str(settings.get(name)).lower()
        if name in off or name in ("version", "sync_module_states") or value in FALSE:
            continue
        tiny.switches[f"fsdp_{name}"] = {key: None}
        if value in TRUE:  # removing it would leave a default that may be on
            tiny.switches[f"fsdp_{name}"] = {key: False}
    return table


def _replicate(launch: Launch, tiny: Miniature) -> None:
    """Gives the miniature two replicas of two shards, and three where it is resumed on more."""
    later = launch.options.resume_world_size or launch.world_size
    tiny.dp = tiny.resume_dp = 4
    if tiny.model_ranks == 1 and later > launch.world_size:
        tiny.resume_dp = 6
    elif tiny.model_ranks == 1 and later < launch.world_size:
        tiny.dp = 6
    tiny.settings["batch"] = 12 * tiny.settings["accumulation"]
    if Settings(launch).version == 2:
        tiny.switches["the replicas"] = {"shards": 0}


# What follows runs on ranks, in a script of its own.


def ask(asking: "Asking") -> None:
    plugin = accelerator_at_real_size(asking).state.fsdp_plugin
    model = asking.model()
    asking.building = True
    plugin.set_auto_wrap_policy(model)


def hybrid_groups(shards: int) -> None:
    """FSDP1 takes a node to have as many ranks as there are devices, and these share one."""
    from torch.distributed.fsdp import _init_utils

    groups = _init_utils._init_intra_and_inter_node_groups
    _init_utils._init_intra_and_inter_node_groups = lambda world, _: groups(world, shards)  # type: ignore[assignment]


def train(job: "Job") -> None:
    import contextlib
    import tempfile
    from unittest.mock import patch

    import torch.distributed as dist

    config, tp = job.settings["accelerate"], job.settings["tp"]
    version = int(config["fsdp_config"].get("fsdp_version", 1))
    shards = job.settings["shards"] or job.world_size // tp
    if version == 1:
        hybrid_groups(shards)
    elif shards < job.world_size:
        config["parallelism_config"] = {
            "parallelism_config_dp_replicate_size": job.world_size // tp // shards,
            "parallelism_config_dp_shard_size": shards,
            "parallelism_config_tp_size": tp,
        }
    accelerator = accelerator_for(job)
    model, plugin = job.whole_model(), accelerator.state.fsdp_plugin
    if tp > 1:  # transformers cuts a model only as it loads one
        with tempfile.TemporaryDirectory() as own:
            folder = [own]
            dist.broadcast_object_list(folder)
            model.save_pretrained(folder[0])
            dist.barrier()
            mesh = accelerator.torch_device_mesh
            model = type(model).from_pretrained(folder[0], tp_plan="auto", device_mesh=mesh)
            dist.barrier()
    model = job.made_trainable(model)
    if job.settings["language_model_only"]:
        present = {type(module).__name__ for module in model.modules()}
        wrapped = [name for name in plugin.transformer_cls_names_to_wrap or () if name in present]
        plugin.transformer_cls_names_to_wrap = wrapped or None
    if version == 2:
        model, optimizer = accelerator.prepare(model, job.optimizer_for(job.trainable(model)))
    else:
        if job.settings["lora_rank"]:  # as Trainer does
            from peft.utils.other import fsdp_auto_wrap_policy

            plugin.auto_wrap_policy = fsdp_auto_wrap_policy(model)
        model = accelerator.prepare(model)
        optimizer = accelerator.prepare(job.optimizer_for(job.trainable(model)))
    train_prepared(job, accelerator, model, optimizer)
    if job.save and not job.has_cuda:
        # FSDP1 takes a move to the CPU for a copy, and frees or reuses the original.
        move = "torch.distributed.fsdp._flat_param.FlatParamHandle.to_cpu"
        patch(move, lambda _: contextlib.nullcontext()).start()
        patch("torch.Tensor.cpu", lambda tensor: tensor.clone()).start()
    if job.save:
        accelerator.save_state(job.save)
