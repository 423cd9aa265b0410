"""Attention in float16, with the sequence in a ring of two ranks."""

import torch
from yunchang import LongContextAttention, set_seq_parallel_pg
from yunchang.kernels import AttnType

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches, assert_sharded


def run(ctx: Context, own_length: int = 16, kernel: str = "torch_efficient") -> None:
    set_seq_parallel_pg(1, ctx.world_size, ctx.rank, ctx.world_size)
    qkv = weights.drawn("qkv", (3, 1, own_length * ctx.world_size, 2, 16)) * 4
    qkv = qkv.to(ctx.device, torch.float16)

    def mine(whole: torch.Tensor) -> torch.Tensor:
        return whole.chunk(ctx.world_size, dim=1)[ctx.rank].contiguous()

    assert_sharded(mine(qkv[0]).shape, qkv[0].shape, parts=2, dim=1, name="query")
    output = LongContextAttention(attn_type=AttnType(kernel))(*map(mine, qkv))
    whole = torch.nn.functional.scaled_dot_product_attention(*qkv.float().transpose(2, 3))
    assert_matches(output, mine(whole.transpose(1, 2).half()), name="output")
