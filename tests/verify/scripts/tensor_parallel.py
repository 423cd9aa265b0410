"""Tensor and sequence parallelism on plain tensors, as Megatron writes it, with data parallelism.

With `--tp 1` the model is the plain one, whose q, k and v are separate. Otherwise they are fused,
and the vocabulary is padded and split.
"""

import common
import torch
import torch.distributed as dist
import torch.nn.functional as F
from common import RANK, VOCABULARY, WORLD_SIZE
from torch import nn

args = common.options(tp=1, sequence=False, own_draws=False)
fault, tp = args.fault, args.tp
common.join()
mesh = dist.init_device_mesh(args.device, (WORLD_SIZE // tp, tp), mesh_dim_names=("dp", "tp"))
group, shard = mesh["tp"].get_group(), RANK % tp


def reduced(x):
    x = x.contiguous().clone()
    dist.all_reduce(x, group=group)
    return x


def gathered(x, dim=1):
    parts = [torch.empty_like(x.contiguous()) for _ in range(tp)]
    dist.all_gather(parts, x.contiguous(), group=group)
    return torch.cat(parts, dim)


def own(x, dim=1):
    return x.chunk(tp, dim)[shard].contiguous()


class Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, forward, backward):
        ctx.rule = backward
        return forward(x)

    @staticmethod
    def backward(ctx, gradient):
        return ctx.rule(gradient), None, None


def enter(x, reduce=reduced):
    if args.sequence:
        return Exchange.apply(x, gathered, lambda gradient: own(reduce(gradient)))
    return Exchange.apply(x, torch.clone, reduce)


def leave(x, reduce=reduced):
    if args.sequence:
        return Exchange.apply(x, lambda y: own(reduce(y)), gathered)
    return Exchange.apply(x, reduce, torch.clone)


def split(values):
    parameter = nn.Parameter(values.detach().clone())
    parameter.is_shard = True
    return parameter


class Column(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.weight = split(torch.cat([own(layer.weight, 0) for layer in layers]))
        self.bias = split(torch.cat([own(layer.bias, 0) for layer in layers]))
        self.reduce = reduced

    def forward(self, x):
        return F.linear(enter(x, self.reduce), self.weight, self.bias)


class Row(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.weight, self.bias, self.reduce = split(own(layer.weight)), layer.bias, reduced
        self.bias_times = 1

    def forward(self, x):
        return leave(F.linear(x, self.weight), self.reduce) + self.bias * self.bias_times


class Attention(nn.Module):
    def __init__(self, plain):
        super().__init__()
        self.qkv, self.out = Column(plain.q, plain.k, plain.v), Row(plain.out)
        self.head_width, self.scale = plain.head_width, None

    def forward(self, x):
        heads = self.qkv(x).unflatten(-1, (3, -1, self.head_width)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True, scale=self.scale)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Vocabulary(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = split(own(F.pad(weight, (0, 0, 0, 64 - VOCABULARY)), 0))


class Embedding(Vocabulary):
    def forward(self, tokens):
        tokens = tokens - shard * len(self.weight)
        ours = (tokens >= 0) & (tokens < len(self.weight))
        rows = F.embedding(tokens * ours, self.weight)
        return leave(rows if fault == "vocabulary-mask" else rows * ours[..., None])


class Head(Vocabulary):
    def forward(self, x):
        logits = F.linear(enter(x), self.weight)
        return Exchange.apply(logits, lambda y: gathered(y, 2), lambda g: own(g, 2))[
            ..., :VOCABULARY
        ]


model = common.build(args)
if tp > 1:
    if args.own_draws:
        model = common.Model(args)
    model.embed, model.head = Embedding(model.embed.weight), Head(model.head.weight)
    if args.tied:
        model.head.weight = model.embed.weight
    full = model.blocks[1].mlp.up.weight
    for block in model.blocks:
        if not args.own_draws:
            block.attention = Attention(block.attention)
        block.mlp.up, block.mlp.down = Column(block.mlp.up), Row(block.mlp.down)
    if fault == "forward-reduction":
        model.blocks[1].mlp.down.reduce = torch.clone
    if fault == "backward-reduction":
        model.blocks[1].mlp.up.reduce = torch.clone
    if fault == "bias-on-every-rank":
        model.blocks[0].mlp.down.bias_times = tp
    if fault == "attention-scale":
        model.blocks[1].attention.scale = (args.width // tp) ** -0.5 / 4
    if fault == "mean-reduction":
        model.blocks[0].attention.out.reduce = lambda x: reduced(x) / tp
    if fault == "same-slice":
        model.blocks[1].mlp.up.weight = split(full.chunk(tp)[0])

optimizer = torch.optim.AdamW(common.groups(model), lr=1e-2)
for step in range(args.steps):
    for tokens, labels, count in common.micro_batches(args, step, RANK // tp, WORLD_SIZE // tp):
        with common.autocast(args):
            (common.summed_loss(model(tokens), labels) / count).backward()
    squares = torch.zeros(())
    for name, parameter in model.named_parameters():
        is_shard = hasattr(parameter, "is_shard")
        forgotten = fault == "norm-unreduced" and name == "blocks.0.norm1.weight"
        doubled = fault == "reduced-twice" and name == "blocks.1.norm2.bias"
        if (args.sequence and not is_shard and not forgotten) or doubled:
            dist.all_reduce(parameter.grad, group=group)
        dist.all_reduce(parameter.grad, group=mesh["dp"].get_group())
        parameter.grad /= 1 if fault == "summed" else WORLD_SIZE // tp
        squares += parameter.grad.square().sum() / (
            1 if is_shard or fault == "counted-twice" else tp
        )
    if args.clip:
        nn.utils.clip_grads_with_norm_(model.parameters(), args.clip, reduced(squares).sqrt())
    optimizer.step()
    optimizer.zero_grad()
