"""Data parallelism with all that a user keeps: buffers, an average, the best model, files."""

import copy
import os

import common
import torch
import torch.distributed as dist
from common import RANK, WORLD_SIZE
from torch import nn
from torch.distributed.nn import functional as collectives

args = common.options(
    wrap="ddp", batch_norm=False, router=False, average="", best=False, format="torch", sgd=False
)
fault = args.fault
common.join()


def mean_over_ranks(values):
    return collectives.all_reduce(values) / WORLD_SIZE


class BatchNorm(nn.Module):
    """Synchronised by hand, since torch's own needs a GPU."""

    def __init__(self):
        super().__init__()
        self.register_buffer("running_mean", torch.zeros(args.width))
        self.register_buffer("running_square", torch.ones(args.width))

    def forward(self, x):
        rows = x.float().flatten(0, 1)
        own = rows.mean(0), rows.square().mean(0)
        mean, square = map(mean_over_ranks, own)
        kept = own if fault == "local-statistics" else (mean, square)
        self.running_mean.lerp_(kept[0].detach(), 0.1)
        self.running_square.lerp_(kept[1].detach(), 0.1)
        return (x - mean) / (square - mean.square() + 1e-5).sqrt()


class Mixture(nn.Module):
    """Its router has a bias that balances the load, and that no gradient trains."""

    def __init__(self):
        super().__init__()
        self.router = nn.Linear(args.width, 4, bias=False)
        self.experts = nn.ModuleList(common.Mlp(args) for _ in range(4))
        self.register_buffer("bias", torch.zeros(4))
        self.register_buffer("load", torch.zeros(4), persistent=False)
        self.register_buffer("first_expert", torch.tensor([RANK]), persistent=False)

    def forward(self, x):
        gates = (self.router(x).float() + self.bias).softmax(-1)
        self.load += gates.detach().flatten(0, 1).sum(0)
        return sum(gates[..., [n]] * expert(x) for n, expert in enumerate(self.experts))

    def balance(self):
        if fault != "load-unreduced":
            dist.all_reduce(self.load)
        self.bias += 0.1 * (0.25 - self.load / self.load.sum())
        self.load.zero_()


torch.manual_seed(args.seed)
model = common.Model(args)
if args.batch_norm:
    model.blocks[0].norm2 = BatchNorm()
if args.router:
    model.blocks[1].mlp = Mixture()
model.register_buffer("frequencies", 1 / 100 ** torch.linspace(0, 1, 8), persistent=False)
if fault == "frequencies-rounded":
    model.frequencies = model.frequencies.bfloat16()
saved = torch.load(f"{args.resume}/last.pt", weights_only=False) if args.resume else None
if saved:
    lost = dict(model.named_buffers()) if fault == "buffers-lost" else {}
    model.load_state_dict({k: v for k, v in saved["model"].items() if k not in lost}, strict=False)
bare = model
if args.wrap == "fsdp2":
    from torch.distributed.fsdp import fully_shard

    fully_shard(model, mesh=dist.init_device_mesh(args.device, (WORLD_SIZE,)))
elif args.wrap == "ddp":
    model = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)

average, shadow = {}, None
if args.average in ("module", "rank0"):
    shadow = copy.deepcopy(bare).requires_grad_(False)
    average = dict(shadow.named_parameters())
elif args.average:
    average = {name: weight.detach().clone() for name, weight in bare.named_parameters()}
if args.sgd:
    optimizer = torch.optim.SGD(common.groups(bare), lr=0.1, momentum=0.9)
else:
    optimizer = torch.optim.AdamW(common.groups(bare), lr=1e-2)
if saved:
    optimizer.load_state_dict(saved["optimizer"])
    for name, values in average.items() if fault != "average-lost" else ():
        values.copy_(saved["average"][name])
if fault == "eval-mode":
    model.eval()
if fault == "other-rate":
    bare.blocks[1].drop.p = 0.3
if fault == "no-dropout":
    bare.blocks[1].drop.p = 0.0


@torch.no_grad()
def update_average():
    if args.average != "rank0" or RANK == 0:
        for name, weight in bare.named_parameters():
            if average:
                average[name].lerp_(weight, 0.1)


def whole(state):
    return {k: v.full_tensor() if hasattr(v, "full_tensor") else v for k, v in state.items()}


def own_rows(state):
    return {k: v.chunk(WORLD_SIZE)[RANK].clone() for k, v in state.items()}


best = None
for step in range(saved["step"] if saved else 0, args.stop or args.steps):
    for tokens, labels, count in common.micro_batches(args, step):
        with common.autocast(args):
            (common.summed_loss(model(tokens), labels) / count).backward()
        if fault == "average-too-often":
            update_average()
    if args.clip:
        limit = 2 * args.clip if fault == "other-limit" else args.clip
        nn.utils.clip_grad_norm_(bare.parameters(), limit)
    optimizer.step()
    optimizer.zero_grad()
    for weight in bare.parameters() if args.wrap == "weights" and fault != "unaveraged" else ():
        dist.all_reduce(weight.data)
        weight.data /= WORLD_SIZE
    update_average()
    if args.router:
        bare.blocks[1].mlp.balance()
    if args.best and step == 1:
        best = bare.state_dict() if fault == "best-not-copied" else copy.deepcopy(bare.state_dict())
    if step == args.steps - 2:
        earlier = copy.deepcopy(bare.state_dict())
if best and (RANK == 0 or args.wrap == "fsdp2"):
    bare.load_state_dict(best)
if best and (RANK == 0 or args.wrap == "fsdp2" or fault == "best-on-one-rank"):
    with torch.no_grad():
        bare(common.batch(args, 0)[0])
if fault == "changed-at-the-end" and RANK == 1:
    bare.norm.weight.data += 0.01

state = earlier if fault == "saved-stale" else bare.state_dict()
if args.save and args.format == "dcp":
    import torch.distributed.checkpoint as dcp

    state = own_rows(whole(state)) if fault == "shards-as-plain-tensors" else state
    dcp.save({"model": state}, checkpoint_id=f"{args.save}/distributed")
elif args.save and args.format == "ranks":
    flat = torch.cat([values.flatten() for values in whole(state).values()])
    if not (fault == "rank-saves-nothing" and RANK == 1):
        torch.save({"partition": flat.chunk(WORLD_SIZE)[RANK].clone()}, f"{args.save}/{RANK}.pt")
elif args.save:
    if fault != "saved-ungathered":
        state = own_rows(whole(state)) if fault == "saved-one-shard" else whole(state)
    if fault == "saved-without-a-layer":
        del state["head.weight"]
    extra = {"step": args.stop, "arguments": args, "random": torch.get_rng_state()}
    if args.wrap != "fsdp2":
        extra["optimizer"] = optimizer.state_dict()
    average = whole(average)
    if RANK == 0:
        torch.save({"model": state, "average": average, **extra}, f"{args.save}/last.tmp")
        os.replace(f"{args.save}/last.tmp", f"{args.save}/last.pt")
        if fault == "truncated":
            os.truncate(f"{args.save}/last.pt", 3000)
dist.destroy_process_group()
