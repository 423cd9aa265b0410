"""The model, the data and the options that the training scripts here share."""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

VOCABULARY, LENGTH, BATCH, HEADS, IGNORED = 62, 8, 8, 4, -100
RANK, WORLD_SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
DEVICE = "cpu"


def options(**more):
    defaults = {"fault": "", "seed": 0, "steps": 4, "precision": "fp32", "accumulate": 1}
    defaults |= {"width": 32, "layers": 2, "dropout": 0.0, "clip": 0.0, "stop": 0}
    defaults |= {"save": "", "resume": "", "tied": False, "recompute": False, "relu": False}
    defaults |= {"device": "cpu"}
    parser = argparse.ArgumentParser()
    for name, default in (defaults | more).items():
        how = {"action": "store_true"} if default is False else {"type": type(default)}
        parser.add_argument(f"--{name.replace('_', '-')}", default=default, **how)
    args = parser.parse_args()
    global DEVICE
    DEVICE = args.device
    return args


def join():
    if DEVICE == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        torch.set_default_device("cuda")
    dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo")


def autocast(args):
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(args.precision)
    return torch.autocast(DEVICE, dtype=dtype, enabled=dtype is not None)


def batch(args, step):
    """Tokens, and labels of which each row ignores its own number."""
    generator = torch.Generator().manual_seed(1000 * args.seed + step)
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH + 1), generator=generator, device="cpu")
    lengths = torch.randint(1, LENGTH + 1, (BATCH, 1), generator=generator, device="cpu")
    tokens, lengths = tokens.to(DEVICE), lengths.to(DEVICE)
    return tokens[:, :-1], tokens[:, 1:].masked_fill(torch.arange(LENGTH) >= lengths, IGNORED)


def summed_loss(logits, labels):
    return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="sum")


def counted(labels):
    return int((labels != IGNORED).sum())


class Attention(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(args.width, args.width) for _ in range(4))
        self.head_width, self.causal = args.width // HEADS, True

    def forward(self, x):
        heads = (
            f(x).unflatten(-1, (-1, self.head_width)).transpose(1, 2)
            for f in (self.q, self.k, self.v)
        )
        mixed = F.scaled_dot_product_attention(*heads, is_causal=self.causal)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.up = nn.Linear(args.width, 4 * args.width)
        self.act = nn.ReLU() if args.relu else nn.GELU()
        self.down = nn.Linear(4 * args.width, args.width)

    def forward(self, x):
        return self.down(self.act(self.up(x)))


class Block(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.norm1, self.attention = nn.LayerNorm(args.width), Attention(args)
        self.norm2, self.mlp = nn.LayerNorm(args.width), Mlp(args)
        self.drop = nn.Dropout(args.dropout)

    def forward(self, x):
        x = x + self.drop(self.attention(self.norm1(x)))
        return x + self.drop(self.mlp(self.norm2(x)))


class Model(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, args.width)
        self.blocks = nn.ModuleList(Block(args) for _ in range(args.layers))
        self.norm = nn.LayerNorm(args.width)
        self.head = nn.Linear(args.width, VOCABULARY, bias=False)
        nn.init.normal_(self.embed.weight, std=0.2)
        if args.tied:
            self.head.weight = self.embed.weight
        self.recompute = {"use_reentrant": False} if args.recompute else None

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x = checkpoint(block, x, **self.recompute) if self.recompute else block(x)
        return self.head(self.norm(x))


def build(args):
    torch.manual_seed(args.seed)
    return Model(args)


def groups(model):
    """Norms and biases in a group of their own, as is usual."""
    trainable = [p for p in model.parameters() if p.requires_grad]
    return [
        {"params": [p for p in trainable if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in trainable if p.ndim < 2], "weight_decay": 0.0},
    ]


def micro_batches(args, step, rank=RANK, ranks=WORLD_SIZE):
    """This rank's, each with what its summed loss is divided by before ranks are averaged."""
    tokens, labels = batch(args, step)
    parts = (side[rank::ranks].chunk(args.accumulate) for side in (tokens, labels))
    return [(x, y, counted(labels) / ranks) for x, y in zip(*parts, strict=True)]
