"""torch's pipeline schedules, on stages that each number their layers from 0."""

import copy

import common
import torch
import torch.distributed as dist
from common import RANK, WORLD_SIZE
from torch import nn

args = common.options(layers=4, cloned=False, drawn=False)
fault = args.fault
common.join()
model = common.build(args)
if args.drawn and WORLD_SIZE > 1:  # other random numbers than the reference's
    model = common.Model(args)
if args.cloned:  # as nn.TransformerEncoder makes its layers
    model.blocks = nn.ModuleList(copy.deepcopy(model.blocks[0]) for _ in model.blocks)
first, last = RANK == 0, RANK == WORLD_SIZE - 1
if WORLD_SIZE > 1:
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    each = args.layers // WORLD_SIZE
    blocks = list(model.blocks[RANK * each : (RANK + 1) * each])
    if fault == "stages-alike":
        blocks = list(model.blocks[:each])
    if fault == "layer-dropped" and last:
        del blocks[0]
    if fault == "layers-swapped" and last:
        blocks.reverse()
    model = nn.Sequential(*[model.embed] * first, *blocks, *[model.norm, model.head] * last)
    stage = PipelineStage(model, RANK, WORLD_SIZE, torch.empty(0).device)
    schedule = Schedule1F1B(stage, 4, common.summed_loss, scale_grads=fault == "scaled-twice")

optimizer = torch.optim.AdamW(common.groups(model), lr=1e-2)
for step in range(args.steps):
    tokens, labels = common.batch(args, step)
    with common.autocast(args):
        if WORLD_SIZE == 1:
            common.summed_loss(model(tokens), labels).backward()
        else:
            schedule.step(*[tokens.contiguous()] * first, target=labels if last else None)
    if args.tied and WORLD_SIZE > 1 and fault != "tied-unreduced":
        dist.all_reduce(model[0 if first else -1].weight.grad)
    optimizer.step()
    optimizer.zero_grad()
