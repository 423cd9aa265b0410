"""megatron-core: tensor, pipeline, expert and context parallelism, on its own GPTModel."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from shardcase._support.wording import some
from shardcase.preflight import arithmetic, miniature
from shardcase.preflight.files import TRUE, Config, Table
from shardcase.preflight.findings import Findings, refused_by
from shardcase.preflight.framework import Framework, Stated
from shardcase.preflight.launch import Launch
from shardcase.preflight.memory import Holding
from shardcase.preflight.miniature import Machine, Miniature, NoMiniature
from shardcase.preflight.model import Model
from shardcase.preflight.release import Releases
from shardcase.preflight.scripts import Question
from shardcase.results.preflight import Problem

if TYPE_CHECKING:
    from shardcase_fixtures.miniature import Job
    from shardcase_fixtures.real_size import Asking

_SECTION = "megatron_lm_config.megatron_lm_"
_LAST_STAGE = "decoder_last_pipeline_num_layers"
_FLAGS = {
    "sequence_parallelism": "sequence_parallel",
    "calculate_per_token_loss": "calculate_per_token_loss",
    "attention_softmax_in_fp32": "attention_softmax_in_fp32",
}
"""Keys of accelerate's file, each with TransformerConfig's name for it."""
_READ = (
    "tp_degree", "pp_degree", "expert_model_parallel_size", "expert_tensor_parallel_size",
    "context_parallel_size", "num_micro_batches", "use_distributed_optimizer", "gradient_clipping",
    "recompute_activations", "recompute_granularity", "recompute_method", *_FLAGS,
)  # fmt: skip


def _section(launch: Launch) -> Config:
    """accelerate's file, if its Megatron section counts."""
    if launch.accelerate and launch.distributed_type == "MEGATRON_LM":
        return launch.accelerate
    return Config()


def _is_on(launch: Launch, name: str) -> bool:
    return str(_section(launch).get(_SECTION + name)).lower() in TRUE


def _shards_optimizer(launch: Launch) -> bool:
    return launch.options.distributed_optimizer or _is_on(launch, "use_distributed_optimizer")


class Megatron(Framework):
    name = "megatron"
    package = "megatron-core"
    by_name = True
    requirements = ("megatron-core==0.16.1", "numpy", "psutil")
    """The last release for Python 3.11."""

    def stated(self, launch: Launch) -> Iterator[Stated]:
        file = _section(launch)
        yield Stated("tp", file, f"{_SECTION}tp_degree")
        yield Stated("pp", file, f"{_SECTION}pp_degree")
        yield Stated("ep", file, f"{_SECTION}expert_model_parallel_size")
        yield Stated("etp", file, f"{_SECTION}expert_tensor_parallel_size")
        yield Stated("cp", file, f"{_SECTION}context_parallel_size")
        yield Stated("accumulation", file, f"{_SECTION}num_micro_batches")

    def libraries(self, launch: Launch) -> Sequence[str]:
        return [self.package]

    def check_degrees(self, launch: Launch, releases: Releases) -> Findings:
        yield from refused_by(self.package, _degrees(launch))
        model = launch.model
        yield from arithmetic.cut_evenly(launch, arithmetic.dense_groups(model))
        groups = arithmetic.groups(model, {"an expert": model.expert_width})
        yield from arithmetic.cut_evenly(launch, groups, "etp", launch.etp)
        if launch.sp > 1:
            yield Problem(
                explanation="Megatron's sequence parallelism has no degree: it uses tp's ranks.",
                remedy="Leave --sp out. For ranks that share a sequence, give --cp.",
            )

    def holding(self, launch: Launch) -> Holding:
        holding = Holding.with_masters(launch.dtype)
        if launch.dtype == "bf16":
            holding.gradients.bytes = 4  # they are accumulated in float32
        if _shards_optimizer(launch):
            holding.optimizer.shards = launch.copies
        holding.optimizer.offloaded = _is_on(launch, "optimizer_cpu_offload")
        holding.expert_ranks = launch.ep * (launch.etp or launch.tp)
        return holding

    def question(self, launch: Launch) -> Question:
        config = architecture(launch.model) | {
            "tensor_model_parallel_size": launch.tp,
            "pipeline_model_parallel_size": launch.pp,
            "expert_model_parallel_size": launch.ep,
            "expert_tensor_parallel_size": launch.etp,
            "context_parallel_size": launch.cp,
            "num_layers_in_last_pipeline_stage": _last_stage(launch),
        }
        return Question([ask, *_SHARED], {"megatron": config}, [self.package])

    def why_no_miniature(self, launch: Launch) -> str | None:
        if launch.deepspeed:
            return "Megatron under DeepSpeed is a fork of its own. Use `shardcase verify`"
        if not launch.model.parameters():
            return f"{launch.model.file.path} does not give the sizes"
        return None

    def miniature(self, launch: Launch, machine: Machine) -> Miniature:
        if launch.model.table.get("is_encoder_decoder"):
            raise NoMiniature("Megatron's miniature is a decoder, and this model has an encoder")
        return _shrunk(self, launch)


def _last_stage(launch: Launch) -> int | None:
    if launch.pp == 1:
        return None
    return _section(launch).count(_SECTION + _LAST_STAGE)


def _degrees(launch: Launch) -> Findings:
    """Experts have a grid of their own, etp x ep x pp, beside that of tp x cp x pp."""
    model, etp = launch.model, launch.etp or launch.tp
    yield from arithmetic.grid(launch)
    cuts = [*arithmetic.heads(model, copies_kv=True), *arithmetic.mlp_features(model)]
    heads, kv, size = model.size("heads"), model.kv_heads, model.head_size
    if heads and kv and size and kv < launch.tp and all(cut.fits(launch.tp) for cut in cuts):
        # A shared head is not copied: the fused matrix is cut anywhere, and gathered afterwards.
        cuts.append(arithmetic.Cut("rows of the fused QKV matrix", (heads + 2 * kv) * size))
    of_experts = arithmetic.features({"an expert": model.expert_width})
    if launch.etp:
        yield from arithmetic.cut_evenly(launch, cuts)
        yield from arithmetic.cut_evenly(launch, of_experts, "etp", etp)
    else:
        yield from arithmetic.cut_evenly(launch, cuts + of_experts)
    yield from _stages(launch)
    if launch.world_size % launch.model_ranks:
        return
    ranks = launch.world_size // launch.pp
    if ranks % etp:
        yield Problem(
            explanation=arithmetic.undivided("ranks of a stage", ranks, "etp", etp),
            remedy=f"Use etp {arithmetic.nearest(etp, lambda degree: ranks % degree == 0)}.",
        )
        return
    for problem in arithmetic.experts(launch, ranks // etp):
        if etp > 1 and model.experts and model.experts % launch.ep == 0:
            problem.remedy += f" Each expert is also cut over {etp} ranks, which --etp changes."
        yield problem


def _stages(launch: Launch) -> Iterator[Problem]:
    last, layers = _last_stage(launch), launch.model.size("layers")
    if not (last and layers):
        yield from arithmetic.stages(launch)
    elif layers <= last or (layers - last) % (launch.pp - 1):
        yield Problem(
            explanation=f"The last stage has {last} of {layers} layers, and the other "
            f"{launch.pp - 1} cannot share the rest evenly.",
            remedy=f"Change megatron_lm_{_LAST_STAGE}.",
        )


def architecture(model: Model) -> Table:
    """A config.json in the words of TransformerConfig."""
    config: Table = {
        "num_layers": model.size("layers"),
        "hidden_size": model.size("hidden"),
        "num_attention_heads": model.size("heads"),
        "num_query_groups": model.kv_heads,
        "kv_channels": model.head_size,
        "ffn_hidden_size": model.size("inner"),
        "gated_linear_unit": model.gated,
    }
    if model.expert_layers:
        dense = (model.size("layers") or 0) - model.expert_layers
        config |= {
            "num_moe_experts": model.experts,
            "moe_ffn_hidden_size": model.expert_width,
            "moe_shared_expert_intermediate_size": model.shared_expert_width or None,
            "moe_layer_freq": [int(layer >= dense) for layer in range(config["num_layers"])],
            "moe_router_topk": 2,
        }
    return config


def _shrunk(megatron: Megatron, launch: Launch) -> Miniature:
    dtype, file = launch.dtype, _section(launch)
    if dtype == "fp16":
        dtype = "bf16"
    etp = launch.etp or launch.tp
    tiny = miniature.shrink(
        launch, megatron.name, has=("tp", "pp", "ep", "cp"), dtype=dtype, expert_tp=etp
    )
    tiny.functions, tiny.reference = [train, filled, step_once, checkpoint, *_SHARED], train
    tiny.preload.append("shardcase_fixtures.mcore_preload")
    model = Model(Config(data=tiny.settings["model"]))
    config = architecture(model)
    if model.experts and dtype != "fp32":
        config["moe_router_topk"] = model.experts
    options = _options(launch)
    tiny.switches |= {name: {f"options.{name}": None} for name in options}
    tiny.settings |= {"megatron": config, "options": options, "etp": None}
    tiny.settings["vocabulary"] = 132  # Megatron pads it, and every small degree divides this
    if launch.etp:
        tiny.settings["etp"] = miniature.small(etp)
    if file.get(f"{_SECTION}gradient_clipping") == 0:
        tiny.settings["clipping"] = 0.0
    tiny.settings["distributed_optimizer"] = _shards_optimizer(launch)
    tiny.switches["the distributed optimizer"] = {"distributed_optimizer": False}
    if _shards_optimizer(launch):
        tiny.resume_dp = None
        tiny.left_out.append(
            "The resume: the distributed optimizer cannot load its state without Apex or "
            "Transformer Engine."
        )
    for name in ("lora_rank", "freeze"):
        if tiny.settings[name]:
            tiny.settings[name] = None
            tiny.left_out.append(f"--{name.replace('_', '-')}: all of Megatron's miniature trains.")
    tiny.left_out += _left_out(launch)
    return tiny


def _options(launch: Launch) -> Table:
    """What accelerate's file turns on, in the words of TransformerConfig."""
    file = _section(launch)
    options: Table = {theirs: True for ours, theirs in _FLAGS.items() if _is_on(launch, ours)}
    granularity = file.get(f"{_SECTION}recompute_granularity")
    if _is_on(launch, "recompute_activations"):
        granularity = "selective"
    if granularity:
        method = file.get(f"{_SECTION}recompute_method")
        options["recompute"] = [granularity, method or "uniform"]
    return options


def _left_out(launch: Launch) -> Iterator[str]:
    yield (
        "Transformer Engine and the architecture's own details: the miniature is megatron-core's "
        "GPTModel with the same proportions, and its reference is that model on one rank."
    )
    if launch.cp > 1:
        yield (
            "Transformer Engine's ring attention: the miniature's attention gathers the keys and "
            "values of the ranks that share a sequence."
        )
    if launch.dtype == "fp16":
        yield "fp16 and its loss scale: the miniature is in bf16."
    if launch.model.experts:
        yield "The router's balancing losses, which depend on how the batch is split."
    section = _section(launch).table("megatron_lm_config")
    unread = [k for k, v in section.items() if v and k.removeprefix("megatron_lm_") not in _READ]
    if unread:
        yield f"{some(unread, len(unread))}, of accelerate's file."


# What follows runs on ranks, in a script of its own.


def gpt(sizes: dict[str, Any], vocabulary: int, length: int, tied: bool) -> Any:
    """This rank's part of the model, with the process groups of its layout."""
    import torch
    from megatron.core import parallel_state, tensor_parallel
    from megatron.core.models.gpt import GPTModel, gpt_layer_specs
    from megatron.core.transformer import TransformerConfig

    from shardcase_fixtures.shims import megatron as stand_ins

    if not torch.cuda.is_available():
        stand_ins.cpu_for_cuda()
    stand_ins.sequence_parallel_norm()
    stand_ins.router_without_transformer_engine()
    if sizes["gated_linear_unit"]:
        sizes = sizes | {"activation_func": torch.nn.functional.silu}
    config = TransformerConfig(
        add_bias_linear=False,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        use_cpu_initialization=True,
        **{"pipeline_dtype": torch.float32} | sizes,
    )
    parallel_state.initialize_model_parallel(
        config.tensor_model_parallel_size,
        config.pipeline_model_parallel_size,
        context_parallel_size=config.context_parallel_size,
        expert_model_parallel_size=config.expert_model_parallel_size,
        expert_tensor_parallel_size=config.expert_tensor_parallel_size,
        create_gloo_process_groups=torch.distributed.get_backend() != "fake",
    )
    tensor_parallel.model_parallel_cuda_manual_seed(0, force_reset_rng=True)
    block = gpt_layer_specs.get_gpt_decoder_block_spec(config, use_transformer_engine=False)
    if config.context_parallel_size > 1:
        for layer in block.layer_specs:
            layer.submodules.self_attention.submodules.core_attention = gathering_attention()
    return GPTModel(
        config,
        block,
        vocabulary,
        length,
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
        share_embeddings_and_output_weights=tied,
        position_embedding_type="rope",
    )


def gathering_attention() -> Any:
    """Causal attention over a sequence that several ranks share.

    Megatron leaves this to Transformer Engine. Rank r has chunks r and 2 * cp - 1 - r.
    """
    import torch
    from megatron.core import parallel_state
    from torch.distributed.nn.functional import all_reduce

    class Attention(torch.nn.Module):
        def __init__(self, *_: Any, **__: Any) -> None:
            super().__init__()

        def forward(self, query: Any, key: Any, value: Any, *_: Any, **__: Any) -> Any:
            group = parallel_state.get_context_parallel_group()
            rank, ranks = group.rank(), group.size()
            positions = torch.arange(len(query) * ranks, device=query.device)
            chunks = positions.chunk(2 * ranks)
            own = torch.cat([chunks[rank], chunks[-1 - rank]])

            def whole(part: Any) -> Any:
                spread = part.new_zeros(len(positions), *part.shape[1:]).index_copy(0, own, part)
                return all_reduce(spread, group=group).permute(1, 2, 0, 3)

            key, value = whole(torch.cat([key, value], dim=-1)).chunk(2, dim=-1)
            output = torch.nn.functional.scaled_dot_product_attention(
                query.permute(1, 2, 0, 3),
                key,
                value,
                attn_mask=positions <= own[:, None],
                enable_gqa=True,
            )
            return output.permute(2, 0, 1, 3).flatten(2)

    return Attention


def ask(asking: "Asking") -> None:
    from unittest.mock import patch

    import torch

    sizes = asking.settings["megatron"]
    tp = sizes["tensor_model_parallel_size"]
    # As Megatron's own scripts do, it pads the vocabulary. Its weights are all made by `empty`.
    empty: Any = torch.empty
    with patch("torch.empty", lambda *shape, **more: empty(*shape, **more | {"device": "meta"})):
        asking.building = True
        gpt(sizes | {"perform_initialization": False}, 128 * tp, 128, tied=False)


def filled(model: Any, dtype: Any) -> Any:
    """Gives every layout the same weights, by each shard's place in a distributed checkpoint."""
    import zlib

    import torch
    from megatron.core.dist_checkpointing.mapping import ShardedTensorFactory

    for entry in model.sharded_state_dict().values():
        if not isinstance(entry.data, torch.nn.Parameter):
            continue
        entry.data = entry.data.detach()
        parts = [entry]
        if isinstance(entry, ShardedTensorFactory):  # a gated MLP's two matrices are stored as one
            parts = entry.build()
        for part in parts:
            stacked = part.prepend_axis_num
            name = f"{part.global_offset[:stacked]} {part.key}"
            generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
            whole = 0.05 * torch.randn(part.global_shape[stacked:], generator=generator)
            if "norm" in part.key and part.key.endswith("weight"):
                whole += 1
            spans = zip(part.global_offset[stacked:], part.local_shape, strict=True)
            place = tuple(slice(start, start + size) for start, size in spans)
            part.data.copy_(whole[place].to(dtype))
    return model


def step_once(job: "Job", model: Any, step: int) -> None:
    """The forward and backward passes of one step, under Megatron's own schedule."""
    import torch
    from megatron.core import parallel_state, utils
    from megatron.core.pipeline_parallel import get_forward_backward_func

    replicas = parallel_state.get_data_parallel_world_size()
    batches = job.micro_batches(step, replicas, parallel_state.get_data_parallel_rank())
    rows, length = batches[0].shape
    future = torch.ones(1, 1, length, length, dtype=torch.bool, device=job.device).triu(1)
    positions = torch.arange(length, device=job.device).repeat(rows, 1)

    def loss(each: Any) -> Any:
        count = torch.tensor(each.numel(), dtype=torch.int, device=job.device)
        return each.float().sum() * job.weight_of(step), count, {}

    def forward(data: Any, chunk: Any) -> Any:
        tokens = next(data)
        batch = {"tokens": tokens, "labels": tokens.roll(-1, 1), "positions": positions}
        if job.settings["cp"] > 1 and job.world_size > 1:
            batch = utils.get_batch_on_this_cp_rank(batch)
        return chunk(batch["tokens"], batch["positions"], future, labels=batch["labels"]), loss

    model.zero_grad_buffer()
    get_forward_backward_func()(
        forward_step_func=forward,
        data_iterator=iter(batches),
        model=[model],
        num_microbatches=len(batches),
        seq_length=length,
        micro_batch_size=rows,
    )


def checkpoint(model: Any, optimizer: Any, loading: bool) -> dict[str, Any]:
    from megatron.core import parallel_state

    metadata = {"dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True)}
    state = {"model": model.sharded_state_dict(metadata=metadata)}
    moments = optimizer.sharded_state_dict(state, is_loading=loading, metadata=metadata)
    return state | {"optimizer": moments}


def train(job: "Job") -> None:
    """On one rank it is its own reference, with every degree and option off."""
    from megatron.core import dist_checkpointing, distributed, optimizer
    from megatron.core.transformer.module import Float16Module

    job.join()
    settings, half = job.settings, job.settings["dtype"] == "bf16"
    sizes = settings["megatron"] | {"bf16": half, "params_dtype": job.dtype}
    sizes |= {
        "pipeline_dtype": job.dtype,
        "finalize_model_grads_func": distributed.finalize_model_grads,
    }
    sharded = False
    if not job.is_reference:
        sharded, options = settings["distributed_optimizer"], dict(settings["options"])
        if recompute := options.pop("recompute", None):
            options["recompute_granularity"] = recompute[0]
            if recompute[0] == "full":
                options |= {"recompute_method": recompute[1], "recompute_num_layers": 1}
        # Megatron has it only under tensor parallelism, where experts cannot train without it.
        wanted = options.get("sequence_parallel") or "num_moe_experts" in sizes
        sizes |= options | {
            "sequence_parallel": bool(wanted) and settings["tp"] > 1,
            "tensor_model_parallel_size": settings["tp"],
            "pipeline_model_parallel_size": settings["pp"],
            "expert_model_parallel_size": settings["ep"],
            "expert_tensor_parallel_size": settings["etp"],
            "context_parallel_size": settings["cp"],
        }
    tied = settings["model"].get("tie_word_embeddings", True)
    bare = filled(gpt(sizes, settings["vocabulary"], settings["length"], tied), job.dtype)
    config, model = bare.config, bare.to(job.device)
    if half:
        model = Float16Module(config, model)
    buffers = distributed.DistributedDataParallelConfig(
        grad_reduce_in_fp32=half, use_distributed_optimizer=sharded
    )
    model = distributed.DistributedDataParallel(config, buffers, model)
    hyper = optimizer.OptimizerConfig(
        **settings["hyper"],
        min_lr=0.0,
        bf16=half,
        params_dtype=job.dtype,
        clip_grad=settings["clipping"],
        use_distributed_optimizer=sharded,
    )
    adam = optimizer.get_megatron_optimizer(hyper, [model])
    if job.resume:
        state = dist_checkpointing.load(checkpoint(bare, adam, loading=True), job.resume)
        bare.load_state_dict(state["model"])
        adam.load_state_dict(state["optimizer"])
    for step in job.steps:
        adam.zero_grad()
        step_once(job, model, step)
        adam.step()
    if job.save:
        dist_checkpointing.save(checkpoint(bare, adam, loading=False), job.save)


_SHARED = (gpt, gathering_attention)
