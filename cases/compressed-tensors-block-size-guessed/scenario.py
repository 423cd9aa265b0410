"""Compress a weight to float8 in blocks of 128 x 128, and decompress it."""

import math

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import preset_name_to_scheme

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches

BLOCK = 128


def run(ctx: Context, rows: int = 192, columns: int = 256) -> None:
    weight = weights.drawn("weight", (rows, columns)).to(ctx.device)
    blocks = math.ceil(rows / BLOCK), math.ceil(columns / BLOCK)
    scales = 2.0 ** -torch.arange(4, 4 + math.prod(blocks), device=ctx.device).reshape(blocks)

    scheme = preset_name_to_scheme("FP8_BLOCK", ["Linear"])
    compressor = BaseCompressor.get_value_from_registry("float-quantized")
    stored = compressor.compress({"weight": weight, "weight_scale": scales}, scheme)
    restored = compressor.decompress(stored, scheme)["weight"]

    each = scales.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)[:rows, :columns]
    rounded = (weight / each).to(torch.float8_e4m3fn).float() * each
    assert_matches(restored, rounded, name="weight")
