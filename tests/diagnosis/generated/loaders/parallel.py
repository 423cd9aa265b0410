"""Tensor-parallel models of SwissArmyTransformer, Megatron and torch, one shard to a rank."""

from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch

from shardcase_fixtures import glm
from shardcase_fixtures.shims import sat as sat_shims

from . import files


@contextmanager
def _on_meta():
    """The `meta_weights` shim, for one build only."""
    with patch("torch.empty", torch.empty), patch("torch.cuda.current_device"):
        sat_shims.meta_weights()
        yield


def _sat(ctx, sizes, bits):
    keys = ("layers", "hidden", "inner", "heads", "vocabulary")
    size = dict(zip(glm.FULL_SIZE, (sizes[key] for key in keys), strict=True))
    with _on_meta():
        if sizes["gated"]:
            return glm.build(ctx, size, bits)
        args = glm.arguments(ctx, size)
        model = glm.sat("model.base_model").BaseModel(args).half()
        model.args = args
        if bits:
            glm.quantize(model, bits)
        return model


def save_sat(ctx, sizes, bits=None):
    glm.write_shard(Path("checkpoint"), ctx.rank, _sat(ctx, sizes, bits).state_dict())


def load_sat(ctx, sizes, bits=None, damage=None):
    model = _sat(ctx, sizes, bits)
    if damage:
        files.damage(next(Path("checkpoint").rglob(damage[0])), damage[1])
    return lambda: glm.load(model, Path("checkpoint"))


def _megatron(ctx, sizes):
    from megatron.core import parallel_state
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
    from megatron.core.transformer import TransformerConfig

    if not parallel_state.model_parallel_is_initialized():
        parallel_state.initialize_model_parallel(ctx.world_size)
    config = TransformerConfig(
        num_layers=sizes["layers"],
        hidden_size=sizes["hidden"],
        ffn_hidden_size=sizes["inner"],
        num_attention_heads=sizes["heads"],
        num_query_groups=sizes["kv_heads"],
        gated_linear_unit=sizes["gated"],
        add_bias_linear=not sizes["gated"],
        tensor_model_parallel_size=ctx.world_size,
        use_cpu_initialization=True,
        perform_initialization=False,
    )
    # Megatron's training script pads the vocabulary to 128 rows for each shard.
    padded = sizes["vocabulary"] + -sizes["vocabulary"] % (128 * ctx.world_size)
    with torch.device("meta"):
        return GPTModel(config, get_gpt_layer_local_spec(), padded, max_sequence_length=2048)


def save_megatron(ctx, sizes):
    state = files.hollow(_megatron(ctx, sizes).state_dict())
    folder = Path(f"checkpoint/iter_0001000/mp_rank_{ctx.rank:02d}")
    folder.mkdir(parents=True)
    torch.save({"model": state}, folder / "model_optim_rng.pt")
    Path("checkpoint/latest_checkpointed_iteration.txt").write_text("1000")


def load_megatron(ctx, sizes):
    model = _megatron(ctx, sizes)
    state = torch.load("checkpoint/iter_0001000/mp_rank_00/model_optim_rng.pt")["model"]
    return lambda: model.load_state_dict(state)


def megatron_distributed(ctx, saved, current, damage=None):
    """Megatron's own loader. Its saver would write every byte, so torch writes the shapes."""
    from megatron.core import dist_checkpointing
    from megatron.core.dist_checkpointing import core, mapping

    def tensors(sizes):
        state = _megatron(ctx, sizes).sharded_state_dict()
        mapping.apply_factories(state)
        parts = [p for value in state.values() for p in (value if type(value) is list else [value])]
        return [part for part in parts if isinstance(part, mapping.ShardedTensor)]

    whole = {part.key: torch.empty(part.global_shape, device="meta") for part in tensors(saved)}
    files.write_distributed(whole, "checkpoint")
    torch.save({}, "checkpoint/common.pt")
    core.save_config(core.CheckpointingConfig("torch_dist", 1), "checkpoint")
    if damage:
        files.damage(Path("checkpoint", damage), "deleted")
    # The loader accepts an embedding of any size, and spends gigabytes on clearing it first.
    wanted = {"model": [part for part in tensors(current) if not part.allow_shape_mismatch]}
    for part in wanted["model"]:
        part.data = torch.empty_like(part.data, device="cpu")
    return lambda: dist_checkpointing.load(wanted, "checkpoint", validate_access_integrity=False)


def _local_llama(ctx, sizes):
    """A Llama that holds, as plain tensors, what torch's tensor parallelism leaves on this rank."""
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import DTensor, parallel

    from .hub import build

    config = {
        "model_type": "phi3" if sizes["fused"] else "llama",
        "pad_token_id": None,
        "num_hidden_layers": sizes["layers"],
        "hidden_size": sizes["hidden"],
        "intermediate_size": sizes["inner"],
        "num_attention_heads": sizes["heads"],
        "num_key_value_heads": sizes["kv_heads"],
        "vocab_size": sizes["vocabulary"],
    }
    model = build({"auto": "AutoModelForCausalLM", "config": config})
    mesh = DeviceMesh.from_group(torch.distributed.group.WORLD, "cpu")
    for name, layer in model.named_modules():
        if name.endswith("_proj") or (name == "lm_head" and sizes["gated"]):
            by_rows = name.endswith(("o_proj", "down_proj"))
            style = parallel.RowwiseParallel() if by_rows else parallel.ColwiseParallel()
            parallel.parallelize_module(layer, mesh, style, src_data_rank=None)
            assert isinstance(layer.weight, DTensor)
            layer.weight = torch.nn.Parameter(layer.weight.to_local())
    return model


def save_torch(ctx, sizes):
    if ctx.rank == 0:
        torch.save(files.hollow(_local_llama(ctx, sizes).state_dict()), "rank0.pt")


def load_torch(ctx, sizes):
    if ctx.rank:
        return None
    model, state = _local_llama(ctx, sizes), torch.load("rank0.pt")
    return lambda: model.load_state_dict(state)
