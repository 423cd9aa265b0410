"""torch's own wrappers: DDP, FSDP1, FSDP2 and DTensor, with a save and a resume."""

import contextlib

import common
import torch
import torch.distributed as dist
from common import RANK, WORLD_SIZE
from torch import nn

args = common.options(
    drawn=False,
    wrap="ddp",
    tp=1,
    optimizer="adamw",
    frozen=False,
    own_seeds=False,
    one_group=False,
    dry="",
)
fault = args.fault
common.join()
generators = torch.cuda if args.device == "cuda" else torch
model = common.build(args)
if args.drawn:  # other random numbers than the reference's
    model = common.Model(args)
if args.own_seeds:
    torch.manual_seed(100 + RANK)
    model = common.Model(args)
if fault in ("half-redrawn", "half-zeroed"):
    for weight, other in zip(model.parameters(), common.Model(args).parameters(), strict=True):
        if weight.ndim == 2:
            half = len(weight) // 2
            weight.data[half:] = other.data[half:] if fault == "half-redrawn" else 0
if args.frozen:
    model.blocks[0].mlp.requires_grad_(False)
if fault == "recompute-random-state":
    model.recompute["preserve_rng_state"] = False
if fault == "untied":
    model.head.weight = nn.Parameter(model.embed.weight.detach().clone())
if fault == "reinitialised":
    model.blocks[1].mlp.down.reset_parameters()
if fault == "ignored-by-ddp":
    model._ddp_params_and_buffers_to_ignore = ["blocks.0.norm2.weight"]
if args.dry == "forward":
    model(common.batch(args, 0)[0])
elif args.dry == "backward":
    from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

    model(common.batch(args, 0)[0]).sum().backward()
    model.zero_grad()
    get_optimizer_state_dict(model, torch.optim.AdamW(model.parameters()))
saved = torch.load(f"{args.resume}/state{RANK if args.dropout else 0}.pt") if args.resume else None
if saved and fault != "weights-not-loaded":
    if fault == "layer-not-loaded":
        del saved["model"]["blocks.1.norm2.weight"]
    model.load_state_dict(saved["model"], strict=False)
bare, replica, replicas = model, RANK // args.tp, WORLD_SIZE // args.tp

if args.wrap == "ddp":
    model = nn.parallel.DistributedDataParallel(model)
elif args.wrap.startswith("fsdp1"):
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.fsdp.wrap import ModuleWrapPolicy

    model = FullyShardedDataParallel(
        model,
        auto_wrap_policy=ModuleWrapPolicy([common.Block]),
        device_id=torch.empty(0).device,
        use_orig_params=args.wrap == "fsdp1-original",
    )
elif args.wrap == "fsdp2":
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
    from torch.distributed.tensor import parallel

    mesh = dist.init_device_mesh(args.device, (replicas, args.tp), mesh_dim_names=("dp", "tp"))
    policy = MixedPrecisionPolicy(torch.bfloat16 if args.precision == "bf16" else None)
    for block in model.blocks:
        if args.tp > 1:
            plan = {f"attention.{name}": parallel.ColwiseParallel() for name in "qkv"}
            plan |= {"attention.out": parallel.RowwiseParallel()}
            plan |= {"mlp.up": parallel.ColwiseParallel(), "mlp.down": parallel.RowwiseParallel()}
            parallel.parallelize_module(block, mesh["tp"], plan)
        fully_shard(block, mesh=mesh["dp"], mp_policy=policy)
    fully_shard(model, mesh=mesh["dp"], mp_policy=policy)
    if fault == "divide-factor":
        model.blocks[1].set_gradient_divide_factor(1.0)
        model.blocks[1].set_force_sum_reduction_for_comms(True)

groups = model.parameters() if args.one_group else common.groups(model)
if fault == "left-out":
    groups[1]["params"] = [p for p in groups[1]["params"] if p is not bare.norm.weight]
if args.optimizer == "two":
    optimizers = [torch.optim.Muon(groups[:1], lr=1e-2), torch.optim.SGD(groups[1:], 0.1, 0.9)]
elif args.optimizer == "zero":
    from torch.distributed.optim import ZeroRedundancyOptimizer

    optimizers = [ZeroRedundancyOptimizer(groups, torch.optim.AdamW, lr=1e-2)]
else:
    optimizers = [torch.optim.AdamW(groups, lr=1e-2, fused=args.optimizer == "fused")]
schedule = torch.optim.lr_scheduler.LambdaLR(optimizers[0], lambda step: 1 / (1 + step))
scaler = torch.amp.GradScaler(args.device, init_scale=1024, enabled=args.precision == "fp16")
torch.manual_seed(args.seed + (RANK if fault == "masks-differ" else replica))
if saved:
    if fault == "moments-lost":
        saved["optimizer"]["state"] = {}
    if fault == "moments-swapped":
        state = saved["optimizer"]["state"]
        state[1], state[2] = state[2], state[1]
    if fault == "count-lost":
        for state in saved["optimizer"]["state"].values():
            state["step"].zero_()
    if fault != "schedule-lost":
        schedule.load_state_dict(saved["schedule"])
    if fault != "random-state-lost":
        generators.set_rng_state(saved["random"])
    optimizers[0].load_state_dict(saved["optimizer"])

start = saved["step"] if saved else 0
for step in range(start, args.stop or args.steps):
    position = step - start if fault == "data-repeated" else step + (fault == "data-skipped")
    parts = common.micro_batches(args, position, 0 if fault == "same-rows" else replica, replicas)
    for number, (tokens, labels, count) in enumerate(parts, 1):
        wait = args.wrap == "ddp" and (number < len(parts) or (fault == "no-sync" and step == 2))
        with model.no_sync() if wait else contextlib.nullcontext():
            with common.autocast(args):
                loss = common.summed_loss(model(tokens), labels)
            if fault == "mean-of-means":
                count = common.counted(labels) * len(parts)
            scaler.scale(loss / count * (len(parts) if fault == "not-divided" else 1)).backward()
    if args.clip:
        scaler.unscale_(optimizers[0])
        if fault == "local-norm":
            nn.utils.clip_grads_with_norm_(
                model.parameters(),
                args.clip,
                nn.utils.get_total_norm([p.grad.to_local() for p in model.parameters()]),
            )
        else:
            nn.utils.clip_grad_norm_(model.parameters(), args.clip)
    for optimizer in optimizers:
        scaler.step(optimizer)
        optimizer.zero_grad()
    scaler.update()
    schedule.step()
    if args.save and step == 1:
        state = {"model": bare.state_dict(), "optimizer": optimizers[0].state_dict(), "step": 2}
        state |= {"schedule": schedule.state_dict(), "random": generators.get_rng_state()}
        torch.save(state, f"{args.save}/state{RANK}.pt")
dist.destroy_process_group()
