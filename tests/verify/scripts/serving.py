"""No optimizer: a model that is split, converted, merged or quantised, and then only called."""

import common
import torch
import torch.distributed as dist
import torch.nn.functional as F
from common import RANK, WORLD_SIZE
from torch import nn

args = common.options(form="", compiled=False)
fault, form = args.fault, args.form
common.join()


class Adapted(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.scale = base, 2.0
        self.a = nn.Linear(base.in_features, 4, bias=False)
        self.b = nn.Linear(4, base.out_features, bias=False)

    def forward(self, x):
        return self.base(x) + self.scale * self.b(self.a(x))

    def merged(self):
        scale = 1.0 if fault == "scale-forgotten" else self.scale
        self.base.weight.data += scale * self.b.weight @ self.a.weight
        return self.base


class Split(nn.Module):
    def __init__(self, mlp):
        super().__init__()
        self.up, self.down = mlp.up, mlp.down
        other = 0 if fault == "same-columns" else RANK
        self.up.weight.data = self.up.weight.data.chunk(WORLD_SIZE)[RANK]
        self.up.bias.data = self.up.bias.data.chunk(WORLD_SIZE)[RANK]
        self.down.weight.data = self.down.weight.data.chunk(WORLD_SIZE, 1)[other]
        self.down.bias.data /= WORLD_SIZE

    def forward(self, x):
        partial = self.down(F.gelu(self.up(x)))
        dist.all_reduce(partial)
        return partial


class Fused(nn.Module):
    """Other names, one matrix for q, k and v, and the heads in the opposite order."""

    def __init__(self, plain):
        super().__init__()
        order = torch.arange(args.width).view(common.HEADS, -1).flip(0).flatten()
        parts = (plain.k, plain.q, plain.v) if fault == "q-and-k" else (plain.q, plain.k, plain.v)
        self.wqkv, self.wo = nn.Linear(args.width, 3 * args.width), plain.out
        self.wqkv.weight.data = torch.cat([part.weight[order] for part in parts])
        self.wqkv.bias.data = torch.cat([part.bias[order] for part in parts])
        self.wo.weight.data = self.wo.weight.data[:, order]

    def forward(self, x):
        heads = self.wqkv(x).unflatten(-1, (3, common.HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        return self.wo(mixed.transpose(1, 2).flatten(2))


class Quantised(nn.Module):
    def __init__(self, layer, bits, faulty):
        super().__init__()
        self.bits, self.bias, self.faulty = bits, layer.bias, faulty
        scale = layer.weight.detach().abs().amax(1, keepdim=True) / (2 ** (bits - 1) - 1)
        levels = (layer.weight.detach() / scale).round()
        if bits == 4:
            levels = (levels[:, ::2] + 8) * 16 + levels[:, 1::2] + 8
        self.register_buffer("levels", levels.to(torch.uint8 if bits == 4 else torch.int8))
        self.register_buffer("scale", scale * (1.1 if faulty == "scale-off" else 1))

    def forward(self, x):
        levels = self.levels
        if self.bits == 4:
            halves = [levels // 16, levels % 16]
            halves = halves[::-1] if self.faulty == "nibbles-swapped" else halves
            levels = torch.stack(halves, -1).flatten(1).float() - 8
        return F.linear(x, levels * self.scale, self.bias)


model = common.build(args)
model.blocks[0].attention.v = Adapted(model.blocks[0].attention.v)
if form == "merged":  # it is tried before it is merged
    with torch.no_grad(), common.autocast(args):
        model.eval()(common.batch(args, 0)[0])
if form in ("merged", "converted"):
    model.blocks[0].attention.v = model.blocks[0].attention.v.merged()
for number, block in enumerate(model.blocks):
    if form == "split":
        block.mlp = Split(block.mlp)
    if form == "converted":
        block.attention = Fused(block.attention)
    if form == "dequantised":
        quantised = Quantised(block.mlp.up, 8, fault if number else "")
        block.mlp.up.weight.data = quantised.levels * quantised.scale
    if form in ("int8", "int4"):
        block.mlp.up = Quantised(block.mlp.up, int(form[-1]), fault if number else "")
        block.mlp.down = Quantised(block.mlp.down, int(form[-1]), "")
if form == "vocabulary":
    model.head.weight.data = F.pad(model.head.weight.data, (0, 0, 0, 2)).chunk(WORLD_SIZE)[RANK]
if fault == "not-loaded-on-one-rank" and RANK == 1:
    model.blocks[1].mlp.down.reset_parameters()
if fault == "zeros":
    model.head.weight.data.zero_()
model.train(fault == "training-mode")
call = torch.compile(model, backend="aot_eager") if args.compiled else model

for step in range(args.steps):
    tokens, _ = common.batch(args, step)
    if form == "batches" and step % WORLD_SIZE != RANK:
        continue
    with torch.inference_mode(not args.compiled), torch.no_grad(), common.autocast(args):
        call(tokens[RANK::WORLD_SIZE] if form == "rows" else tokens)
