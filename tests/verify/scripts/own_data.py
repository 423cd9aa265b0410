"""Data parallelism in which each rank draws batches of its own, whatever the number of ranks."""

import contextlib
import functools

import common
import torch
import torch.distributed as dist
import torch.nn.functional as F
from common import LENGTH, RANK, VOCABULARY, WORLD_SIZE
from torch import nn
from torch.utils.checkpoint import checkpoint

args = common.options(
    loss="outside",
    wrap="ddp",
    epochs=False,
    unseeded=False,
    compiled=False,
    counted=False,
    reentrant=False,
    alike=False,
)
fault = args.fault
common.join()


def loss_of(logits, labels):
    return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


class Model(common.Model):
    """It may return its own loss beside its logits, or keep a part of the loss for itself."""

    def forward(self, tokens, labels):
        logits = super().forward(tokens)
        self.penalty = logits.square().mean()
        self.kept = [logits.abs().mean()]
        if fault == "logits-shifted":
            logits = logits + torch.arange(VOCABULARY)
        if args.loss == "inside":
            return {"loss": loss_of(logits, labels), "logits": logits}
        return {"logits": logits}


torch.manual_seed(args.seed)
model = bare = Model(args)
if args.reentrant:
    block = model.blocks[0]
    block.forward = functools.partial(checkpoint, block.forward, use_reentrant=True)
if args.counted:  # as trainers do to report their throughput
    with torch.device("meta"):
        shapes = torch.zeros(4, LENGTH, dtype=torch.long)
        Model(args)(shapes, shapes)["logits"].sum().backward()
if args.compiled:
    model = torch.compile(model, backend="aot_eager")
if args.wrap == "fsdp2":
    from torch.distributed.fsdp import fully_shard

    fully_shard(model, mesh=dist.init_device_mesh(args.device, (WORLD_SIZE,)))
elif args.loss != "global" and fault != "unreduced":
    model = nn.parallel.DistributedDataParallel(model, find_unused_parameters=args.counted)
optimizer = torch.optim.AdamW(common.groups(bare), lr=2e-2 if fault == "rate-doubled" else 1e-2)
steps = args.steps // WORLD_SIZE if args.epochs else args.steps
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
start = 0
if args.resume:
    saved = torch.load(f"{args.resume}/last.pt")
    bare.load_state_dict(saved["model"])
    start = saved["step"]
generator = torch.Generator().manual_seed(1000 * args.seed + 7 * (RANK + WORLD_SIZE))
if fault == "same-seed":
    generator.manual_seed(99)
if args.unseeded:
    generator.seed()

for _ in range(start, args.stop or steps):
    for number in range(args.accumulate):
        rows = torch.randint(VOCABULARY, (4, LENGTH + 1), generator=generator, device="cpu")
        if args.alike:  # toy data, in which one row differs from the next by a single token
            rows[:, 1:] = torch.arange(LENGTH) % VOCABULARY
        rows = rows.to(args.device)
        wait = hasattr(model, "no_sync") and number + 1 < args.accumulate
        with model.no_sync() if wait else contextlib.nullcontext():
            with common.autocast(args):
                result = model(rows[:, :-1], labels=rows[:, 1:])
            loss = result.get("loss") or loss_of(result["logits"], rows[:, 1:])
            if args.loss == "attribute":
                loss = loss + bare.penalty
            if args.loss == "penalised":
                loss = loss + bare.kept[0]
            if args.loss == "global":
                loss = loss / WORLD_SIZE
            (loss if fault == "not-divided" else loss / args.accumulate).backward()
    for weight in bare.parameters():
        if args.loss == "global":
            dist.all_reduce(weight.grad)
        if fault == "summed":
            weight.grad *= WORLD_SIZE
    optimizer.step()
    optimizer.zero_grad()
    schedule.step()
if args.save and RANK == 0:
    torch.save({"model": bare.state_dict(), "step": args.stop}, f"{args.save}/last.pt")
dist.destroy_process_group()
