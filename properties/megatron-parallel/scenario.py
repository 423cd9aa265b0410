"""Train a step, save, load on another layout and train one more, all against one rank."""

from itertools import chain
from types import SimpleNamespace
from typing import Any
from unittest import SkipTest

import torch
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.dist_checkpointing.strategies import fully_parallel
from megatron.core.dist_checkpointing.strategies import torch as strategies

from shardcase_fixtures import Context, mcore, weights
from shardcase_fixtures.reference import assert_matches

SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "model": {
        "experts": {"num_moe_experts": 4},
        "shared-expert": {"num_moe_experts": 4, "moe_shared_expert_intermediate_size": 12},
    },
    "attention": {
        "grouped": {"num_query_groups": 2},
        "one-group": {"num_query_groups": 1},
        "qk-norm": {"qk_layernorm": True},
        "gated": {"attention_output_gate": True, "num_query_groups": 2},
        "sink": {"softmax_type": "learnable"},
    },
    "balancing": {
        "aux_loss": {"moe_aux_loss_coeff": 0.1},
        "seq_aux_loss": {
            "moe_router_load_balancing_type": "seq_aux_loss",
            "moe_aux_loss_coeff": 0.1,
        },
        "z-loss": {"moe_z_loss_coeff": 0.1},
        "expert-bias": {
            "moe_router_enable_expert_bias": True,
            "moe_router_score_function": "sigmoid",
            "moe_router_bias_update_rate": 0.1,
        },
    },
    "loss": {
        "per-token": {"calculate_per_token_loss": True},
        "fused": {"cross_entropy_loss_fusion": True},
    },
    "recompute": {
        "selective": {"recompute_granularity": "selective"},
        **{
            way: {
                "recompute_granularity": "full",
                "recompute_method": way,
                "recompute_num_layers": n,
            }
            for way, n in (("uniform", 2), ("block", 1))
        },
    },
}


def _stages(c: SimpleNamespace, on: SimpleNamespace) -> dict[str, Any]:
    chunks = on.pipeline * (1 + on.interleaved)
    each, more = divmod(c.layers, chunks)
    layout = "|".join("t" * (each + (chunk < more)) for chunk in range(chunks))
    splits: dict[str, dict[str, Any]] = {
        "first-stage": {"num_layers_in_first_pipeline_stage": each + 1},
        "last-stage": {"num_layers_in_last_pipeline_stage": each + 1},
        "embedding": {"account_for_embedding_in_pipeline_split": True},
        "loss": {"account_for_loss_in_pipeline_split": True},
        "layout": {"pipeline_model_parallel_layout": f"E{layout}L"},
    }
    return splits.get(on.split, {}) | {
        "pipeline_model_parallel_size": on.pipeline,
        "virtual_pipeline_model_parallel_size": 2 if on.interleaved else None,
        "batch_p2p_comm": c.messages in ("batched", "with-shapes"),
        "overlap_p2p_comm": c.messages == "overlapped" and on.interleaved,
        # The all-gather dispatcher takes no lengths that vary.
        "variable_seq_lengths": c.messages == "with-shapes" and (c.model == "gpt" or c.all_to_all),
    }


def _build(ctx: Context, c: SimpleNamespace, layout: dict[str, Any] | None = None) -> mcore.Gpt:
    settings = {"num_layers": c.layers, "add_bias_linear": c.bias}
    settings["moe_token_dispatcher_type"] = (
        "alltoall" if c.all_to_all or c.model == "gpt" else "allgather"
    )
    for axis, choices in SETTINGS.items():
        settings |= choices.get(getattr(c, axis), {})
    if c.gated_mlp:
        settings |= {"gated_linear_unit": True, "activation_func": torch.nn.functional.silu}
    model = {
        "position_embedding_type": "rope" if c.rotary else "learned_absolute",
        "share_embeddings_and_output_weights": c.tied,
        "parallel_output": c.loss != "gathered-logits",
    }
    if not layout:
        return mcore.Gpt(ctx, model, **settings)
    on = SimpleNamespace(**layout)
    if c.all_to_all and on.expert > 1 and on.expert_tensor > 1 and ctx.backend == "gloo":
        raise SkipTest("NCCL, since gloo cannot gather unequal numbers of tokens")
    ddp: dict[str, Any] = {"use_distributed_optimizer": c.optimizer != "plain"}
    if c.optimizer == "overlapped":
        ddp |= {"overlap_grad_reduce": True, "overlap_param_gather": True, "bucket_size": 1000}
    return mcore.Gpt(
        ctx,
        model,
        ddp,
        tensor_model_parallel_size=on.tensor,
        sequence_parallel=on.sequence,
        expert_model_parallel_size=on.expert,
        expert_tensor_parallel_size=on.expert_tensor,
        **settings | _stages(c, on),
    )


def _states(adam: Any) -> list[dict[str, torch.Tensor]]:
    inner = [each.optimizer for each in adam.chained_optimizers if each.optimizer]
    return [state for optimizer in inner for state in optimizer.state.values()]


def _step(gpt: mcore.Gpt, adam: Any, c: SimpleNamespace, step: int) -> dict[str, Any]:
    adam.zero_grad()
    losses = gpt.forward_backward(c.microbatches, step)
    # The distributed optimizer leaves each rank only its own part of the summed gradient.
    gradients = {"gradients": gpt.gradients()} if c.optimizer == "plain" else {}
    _, norm, _ = adam.step()
    if gpt.ddp.overlap_param_gather:
        for chunk in gpt.wrapped:
            chunk.start_param_sync(force_sync=True)
    counts = [float(state["step"]) for state in _states(adam)]  # a stage may have no layer
    return {
        "losses": losses,
        **gradients,
        "gradient norm": torch.tensor(float(norm)),
        "step count": torch.tensor(max(chain(*mcore.gathered(counts)))),
        "weights": gpt.weights(),
    }


def _state(gpt: mcore.Gpt, adam: Any, loading: bool) -> dict[str, Any]:
    group = parallel_state.get_data_parallel_group(with_context_parallel=True)
    metadata = {"distrib_optim_sharding_type": "fully_reshardable", "dp_cp_group": group}
    metadata["chained_optim_avoid_prefix"] = True
    state = {f"model{i}": m.sharded_state_dict(metadata=metadata) for i, m in enumerate(gpt.chunks)}
    return state | {"adam": adam.sharded_state_dict(state, is_loading=loading, metadata=metadata)}


def _save(ctx: Context, c: SimpleNamespace, gpt: mcore.Gpt, adam: Any) -> None:
    strategy = strategies.TorchDistSaveShardedStrategy("torch_dist", 1)
    if c.checkpoint == "fully-parallel":
        group = parallel_state.get_data_parallel_group()
        strategy = fully_parallel.FullyParallelSaveStrategyWrapper(strategy, group)
    (ctx.workdir / "checkpoint").mkdir(exist_ok=True)
    dist_checkpointing.save(_state(gpt, adam, False), str(ctx.workdir / "checkpoint"), strategy)


def _load(ctx: Context, c: SimpleNamespace, gpt: mcore.Gpt, adam: Any) -> None:
    strategy = strategies.TorchDistLoadShardedStrategy()
    if c.checkpoint == "fully-parallel":
        group = parallel_state.get_data_parallel_group()
        strategy = fully_parallel.FullyParallelLoadStrategyWrapper(strategy, group)
    state = dist_checkpointing.load(
        _state(gpt, adam, True), str(ctx.workdir / "checkpoint"), strategy
    )
    for index, chunk in enumerate(gpt.chunks):
        chunk.load_state_dict(state.get(f"model{index}", {}))  # a stage may have no layer
    loaded = gpt.weights()
    if ctx.rank == 0:
        saved = mcore.for_replicas(loaded, torch.load(ctx.workdir / "saved.pt"))
        assert_matches(loaded, saved, name="loaded weights", exact=True)
    torch.distributed.barrier()
    adam.load_state_dict(state["adam"])


def unsharded(ctx: Context, **config: Any) -> None:
    c = SimpleNamespace(**config | {"optimizer": "plain"})

    def steps(gpt: mcore.Gpt) -> list[dict[str, Any]]:
        adam = gpt.adam()
        return [_step(gpt, adam, c, step) for step in range(1 + c.resumes)]

    mcore.keep_reference(ctx, lambda: _build(ctx, c), steps)


def train(ctx: Context, **config: Any) -> None:
    c = SimpleNamespace(**config)
    gpt = _build(ctx, c, c.train)
    gpt.assert_sharded()
    adam = gpt.adam()
    found = _step(gpt, adam, c, 0)
    mcore.assert_as_reference(ctx, found)
    if c.resumes:
        if ctx.rank == 0:
            torch.save(found["weights"], ctx.workdir / "saved.pt")
        torch.distributed.barrier()
        _save(ctx, c, gpt, adam)


def resume(ctx: Context, **config: Any) -> None:
    c = SimpleNamespace(**config)
    gpt = _build(ctx, c, c.resume)
    gpt.assert_sharded()
    gpt.fill(lambda name, shape: weights.drawn(f"not yet loaded {name}", shape))
    adam = gpt.adam()
    if c.loader != "fresh":  # as a job does that rolls back after a loss spike
        _step(gpt, adam, c, 0)
    _load(ctx, c, gpt, adam)
    if c.loader == "own-counters":  # works round adam-step-shared, which would hide the moments
        for state in _states(adam):
            state["step"] = state["step"].clone()
    mcore.assert_as_reference(ctx, _step(gpt, adam, c, 1), step=1)
