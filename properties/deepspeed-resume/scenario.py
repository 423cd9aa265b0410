"""Train for four steps and save after two. Then resume from there, and compare the ends."""

import copy
import inspect
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import SkipTest

import deepspeed
import torch
from deepspeed.runtime.zero.config import DeepSpeedZeroConfig
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state, zero_to_fp32

from shardcase_fixtures import Context, deepspeed_setup, separable, zero
from shardcase_fixtures.reference import assert_matches, assert_sharded

_MOMENTS = ("exp_avg", "exp_avg_sq")
_RESTORE: dict[str, dict[str, bool]] = {
    "everything": {},
    "no_optimizer": {"load_optimizer_states": False, "load_lr_scheduler_states": False},
    "module_only": {"load_module_only": True},
}


def _groups(c: SimpleNamespace, resumed: bool) -> list[list[str]]:
    """The names in each of the optimizer's groups. A parameter in none of them is frozen."""
    first, *rest = [[f"g{g}p{i}" for i in range(len(sizes))] for g, sizes in enumerate(c.groups)]
    return [
        {
            "none": (first, first),
            "grown": (first, [*first, "extra"]),
            "shrunk": ([*first, "extra"], first),
            "swapped": ([*first, "extra"], [*first, "twin"]),
            "replaced": ([*first, "extra"], [*first, "larger"]),
            "reordered": ([*first, "extra"], ["extra", *first]),
        }[c.change][resumed],
        *rest,
    ]


def _sizes(c: SimpleNamespace) -> dict[str, int]:
    sizes = {f"g{g}p{i}": n for g, group in enumerate(c.groups) for i, n in enumerate(group)}
    sizes |= {f"frozen{i}": size for i, size in enumerate(c.frozen)}
    changing = {"extra": c.extra, "twin": c.extra, "larger": c.extra + 8}
    used = _groups(c, resumed=False)[0] + _groups(c, resumed=True)[0]
    return sizes | {name: size for name, size in changing.items() if name in used}


def _plain(ctx: Context, c: SimpleNamespace, resumed: bool) -> tuple[Any, Any, Any]:
    """The model, its optimizer and any scheduler."""
    shapes = {name: [size] for name, size in _sizes(c).items()}
    model: Any = separable.Model(shapes).requires_grad_(False).to(ctx.device)
    if c.shared:
        model.head = torch.nn.Module()
        model.head.weight = model.g0p0
        model.register_buffer("seen", torch.full([2], 0.0 if resumed else 3.0, device=ctx.device))
    groups = [
        {
            "params": [model.get_parameter(name).requires_grad_() for name in names],
            "lr": 0.2 / (n if c.own_rates else 1),
        }
        for n, names in enumerate(_groups(c, resumed), 1)
    ]
    if resumed:  # whatever the checkpoint holds starts at zero, so that a load which skips it shows
        saved = [name for names in _groups(c, resumed=False) for name in names]
        for name in saved if c.adapter_only else shapes:
            model.get_parameter(name).detach().zero_()
    optimizer = torch.optim.AdamW(groups)
    if not c.scheduler:
        return model, optimizer, None
    return model, optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 1 / (1 + n))


def _option(ctx: Context, c: SimpleNamespace) -> dict[str, Any]:
    settings: dict[str, dict[str, Any]] = {
        "none": {},
        "round_robin_gradients": {"round_robin_gradients": True},
        "parameter_alignment": {"parameter_alignment": True},
        "loose_gradients": {"contiguous_gradients": False, "reduce_scatter": False},
        "sub_groups": {"sub_group_size": 1},
        "nothing_persistent": {"stage3_param_persistence_threshold": 0},
        "hpz": {"zero_hpz_partition_size": ctx.world_size, "stage3_param_persistence_threshold": 0},
    }
    if c.option == "parameter_alignment" and c.option not in DeepSpeedZeroConfig.model_fields:
        raise SkipTest("a release that has parameter_alignment")
    return settings[c.option]


def _engine(ctx: Context, c: SimpleNamespace, resumed: bool) -> Any:
    deepspeed_setup.use_plain_collectives()
    model, optimizer, scheduler = _plain(ctx, c, resumed)
    buckets = ("reduce_bucket_size", "allgather_bucket_size", "stage3_prefetch_bucket_size")
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_clipping": 0.0,
        "bf16": {"enabled": c.dtype == "bfloat16"},
        "zero_optimization": {
            "stage": c.stage,
            "elastic_checkpoint": c.elastic,
            "stage3_gather_16bit_weights_on_model_save": c.export == "16bit",
            **({"offload_optimizer": {"device": "cpu"}} if c.offload else {}),
            **dict.fromkeys(buckets, 1000),
            **_option(ctx, c),
        },
        "zero_force_ds_cpu_optimizer": False,
        "checkpoint": {"load_universal": resumed and c.universal},
    }
    deepspeed.init_distributed(ctx.backend, auto_mpi_discovery=False)
    parts = {"model": model, "optimizer": optimizer, "lr_scheduler": scheduler}
    return deepspeed.initialize(**parts, config=config)[0]


def _steps(engine: Any, *steps: int) -> None:
    for step in steps:
        engine.backward(engine(step))
        engine.step()


def _adam(engine: Any) -> Any:
    return getattr(engine.optimizer, "optimizer", engine.optimizer)


def _weights(engine: Any) -> dict[str, Any]:
    return {**zero.weights(engine), **{n: b.cpu() for n, b in engine.module.named_buffers()}}


def _state(engine: Any, c: SimpleNamespace, resumed: bool) -> dict[str, Any]:
    """Whole tensors, of the parameters that the resume treats as the first run did."""
    before, after = ([n for group in _groups(c, r) for n in group] for r in (False, True))
    kept = {n: p for n, p in engine.module.named_parameters() if (n in before) == (n in after)}
    weights = zero.weights(engine)
    state: dict[str, Any] = {"weights": {name: weights[name] for name in kept}}
    trained = {name: kept[name] for name in before if name in after}
    if c.relinked and hasattr(engine.optimizer, "_hp_optimizer_states_linked"):
        # DeepSpeed has linked only the first group's moments to their parameters.
        engine.optimizer._hp_optimizer_states_linked = False
        engine.optimizer._lazy_init_hp_params_optimizer_state()
    if c.stage:
        state["master weights"] = {n: safe_get_full_fp32_param(p) for n, p in trained.items()}
        for key in _MOMENTS:
            state[key] = {n: safe_get_full_optimizer_state(p, key) for n, p in trained.items()}
    else:
        held = [p for group in _adam(engine).param_groups for p in group["params"]]
        names = after if resumed else before
        for key in _MOMENTS:
            state[key] = {n: _adam(engine).state[held[names.index(n)]][key] for n in trained}
    counts = [int(each["step"]) for each in _adam(engine).state.values()]
    count = torch.tensor(max(counts, default=0))
    most = count.to(engine.device, copy=True)
    torch.distributed.all_reduce(most, torch.distributed.ReduceOp.MAX)
    # A rank that holds only new parameters, or only padding, may rightly count from zero.
    padding = c.universal and c.stage in (1, 2) and not any(engine.optimizer.params_in_partition)
    if c.change != "none" or padding:
        count = most
    rates = [group["lr"] for group in _adam(engine).param_groups]
    # Causes before their effects, so that a finding is named after the cause.
    steps = {"engine": engine.global_steps, "Adam": int(count)}
    if c.scheduler:
        steps["scheduler"] = engine.lr_scheduler.last_epoch
    if c.shared:
        state["weights"]["seen"] = engine.module.seen.cpu()
    return copy.deepcopy({"learning rates": rates, "step": steps, **state})


def train(ctx: Context, **config: Any) -> None:
    c = SimpleNamespace(**config)
    engine = _engine(ctx, c, resumed=False)
    _steps(engine, 1, 2)
    engine.save_checkpoint(ctx.workdir, "direct", exclude_frozen_parameters=c.adapter_only)
    saved = _state(engine, c, resumed=False) if c.change == "none" else None
    if c.export == "16bit":
        engine.save_16bit_model(ctx.workdir, "16bit.pt", exclude_frozen_parameters=c.adapter_only)
    _steps(engine, 3, 4)
    state = _state(engine, c, resumed=False)
    if ctx.rank == 0:
        torch.save(saved, ctx.workdir / "saved.pt")
        torch.save(state, ctx.workdir / "uninterrupted.pt")
        if c.universal:
            _convert(ctx)


def _convert(ctx: Context) -> None:
    zero.convert(ctx.workdir / "direct", ctx.workdir / "universal")


def _exported(ctx: Context, c: SimpleNamespace) -> dict[str, torch.Tensor]:
    folder, options = str(ctx.workdir), {"exclude_frozen_parameters": c.adapter_only}
    if c.export == "16bit":
        return dict(torch.load(ctx.workdir / "16bit.pt", "cpu"))
    if c.export == "into_model":
        model = _plain(ctx, c, resumed=True)[0]
        state = zero_to_fp32.load_state_dict_from_zero_checkpoint(model, folder).state_dict()
        return {n: t for n, t in state.items() if not (c.adapter_only and "frozen" in n)}
    known = inspect.signature(zero_to_fp32.get_fp32_state_dict_from_zero_checkpoint).parameters
    if c.export in ("lazy", "files") and "lazy_mode" not in known:
        raise SkipTest("a release whose zero_to_fp32 works lazily, and writes shards")
    if c.export == "files":
        out = Path(folder, f"files-{ctx.rank}")
        zero_to_fp32.convert_zero_checkpoint_to_fp32_state_dict(folder, str(out), 32, **options)
        return {n: t for file in out.glob("*.bin") for n, t in torch.load(file).items()}
    options |= {"lazy_mode": True} if c.export == "lazy" else {}
    state = zero_to_fp32.get_fp32_state_dict_from_zero_checkpoint(folder, **options)
    return {name: tensor.contiguous() for name, tensor in state.items()}


def _check_export(ctx: Context, c: SimpleNamespace, saved: dict[str, Any]) -> None:
    """By value: whether a frozen weight is widened differs between the exports."""
    whole = saved["weights"] | ({} if c.export == "16bit" else saved["master weights"])
    whole |= {"head.weight": whole["g0p0"]} if c.shared else {}
    reference = {n: t.float() for n, t in whole.items() if not (c.adapter_only and "frozen" in n)}
    exported = {name: tensor.float() for name, tensor in _exported(ctx, c).items()}
    assert_matches(exported, reference, name="exported", exact=True)


def _warm_started(ctx: Context, c: SimpleNamespace, saved: dict[str, Any]) -> dict[str, Any]:
    """The weights after two steps of plain torch from the saved ones, with a fresh optimizer."""
    model, optimizer, scheduler = _plain(ctx, c, resumed=True)
    model.load_state_dict(saved["weights"], strict=False)
    for step in (3, 4):
        model(step).backward()
        optimizer.step()
        optimizer.zero_grad()
        if scheduler:
            scheduler.step()
    return {name: model.state_dict()[name].to(each) for name, each in saved["weights"].items()}


def _load(ctx: Context, engine: Any, c: SimpleNamespace) -> None:
    tag = "universal" if c.universal else "direct"
    options = {"load_module_strict": not c.adapter_only, **_RESTORE[c.restore]}
    engine.load_checkpoint(str(ctx.workdir), tag, **options)


def resume(ctx: Context, **config: Any) -> None:
    c = SimpleNamespace(**config)
    saved, warm = torch.load(ctx.workdir / "saved.pt", "cpu"), c.restore != "everything"
    if c.export != "no":
        _check_export(ctx, c, saved)
    engine = _engine(ctx, c, resumed=True)
    _load(ctx, engine, c)
    if warm:
        assert_matches({"weights": _weights(engine)}, {"weights": saved["weights"]}, name="loaded")
    loaded = saved and not warm and _state(engine, c, resumed=True)
    _steps(engine, 3, 4)

    # Stages 1 and 2 pad a group to two elements a rank, and stage 3 each parameter to one.
    parts, sizes = ctx.world_size if c.stage else 1, _sizes(c)
    trainable = [[sizes[name] for name in names] for names in _groups(c, resumed=True)]
    if c.option == "parameter_alignment":  # each parameter starts at a multiple of 16 bytes
        elements = 16 // getattr(torch, c.dtype).itemsize
        trainable = [[*(n + -n % elements for n in g[:-1]), g[-1]] for g in trainable]
    pieces = [sum(g) for g in trainable] if c.stage in (1, 2) else [n for g in trainable for n in g]
    unit = 2 * parts if c.stage in (1, 2) else parts
    padded = sum(size + -size % unit for size in pieces)
    held = sum(state["exp_avg"].numel() for state in _adam(engine).state.values())
    assert_sharded([held], [padded], parts=parts, name="the optimizer's partition")
    if warm:
        assert_matches(_weights(engine), _warm_started(ctx, c, saved), name="weights")
        return
    state = _state(engine, c, resumed=True)
    if saved:  # after a step, one fault has spoilt everything, and would hide a second
        assert_matches(loaded, saved, name="loaded", exact=True)
    # On another number of ranks, the gradients are averaged with other roundings.
    exact, dtype = c.save_ranks == c.resume_ranks and c.change == "none", getattr(torch, c.dtype)
    for name, reference in torch.load(ctx.workdir / "uninterrupted.pt", "cpu").items():
        assert_matches(state[name], reference, name=name, exact=exact, dtype=dtype)
