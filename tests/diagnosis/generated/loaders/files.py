"""Checkpoints of a real size that take no disk, and the ways in which their files get damaged."""

import json
import os
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp

_DTYPES = {torch.bfloat16: "BF16", torch.float32: "F32", torch.uint8: "U8", torch.int64: "I64"}


def hollow(state):
    """Each tensor as one zero, expanded."""
    return {
        name: torch.zeros((), dtype=value.dtype).expand(value.shape)
        if isinstance(value, torch.Tensor)
        else value
        for name, value in state.items()
    }


def write_safetensors(state, file):
    """A sparse file of zeros."""
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, tensor in sorted(state.items(), key=lambda item: -item[1].element_size()):
        start, end = end, end + tensor.numel() * tensor.element_size()
        dtype, shape = _DTYPES[tensor.dtype], list(tensor.shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    Path(file).write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(file, 8 + len(text) + end)


class _ShapesOnly(dcp.DefaultSavePlanner):
    def resolve_data(self, write_item):
        return torch.zeros(1)


def write_distributed(state, folder):
    dcp.save(hollow(state), checkpoint_id=folder, planner=_ShapesOnly(), no_dist=True)


def damage(file, how):
    file = Path(file)
    size = file.stat().st_size
    if how == "deleted":
        file.unlink()
    elif how == "pointer":
        file.write_text(
            f"version https://git-lfs.github.com/spec/v1\noid sha256:{0:064}\nsize {size}\n"
        )
    else:
        os.truncate(file, {"empty": 0, "truncated": size * 2 // 3}[how])
