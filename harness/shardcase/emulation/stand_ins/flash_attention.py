"""flash-attention's functions for training, through torch's own attention.

The package cannot be installed without the CUDA toolkit. So a program's own code can import it even
where it is absent, while a library that only looks for it still finds that it is not there.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from itertools import pairwise
from types import FrameType, ModuleType
from typing import Any

import torch
from torch import Tensor

from shardcase.emulation.limits import MissingKernel, note_stand_in
from shardcase.emulation.stand_ins.unbuilt import Unbuilt

_RELEASE = "2.8.3"


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor:
    """Tensors are (batch, position, head, feature)."""
    if softcap or alibi_slopes is not None or return_attn_probs:
        raise MissingKernel("flash-attention with softcap, alibi_slopes or return_attn_probs")
    if not torch.compiler.is_compiling():
        note_stand_in("emulated.flash_attention")
    # Where the lengths differ, the last query is level with the last key.
    queries = torch.arange(q.size(1), device=q.device)[:, None] + k.size(1) - q.size(1)
    ahead = torch.arange(k.size(1), device=q.device) - queries
    left, right = window_size
    seen = torch.ones_like(ahead, dtype=torch.bool)
    if causal:
        right = 0
    if left >= 0:
        seen &= ahead >= -left
    if right >= 0:
        seen &= ahead <= right
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(
        q, k, v, seen, dropout_p, scale=softmax_scale, enable_gqa=q.size(1) != k.size(1)
    ).transpose(1, 2)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *args: Any,
    block_table: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """Tensors are (position, head, feature), with the sequences one after another."""
    if block_table is not None:
        raise MissingKernel("flash-attention with a block_table")
    outputs = []
    bounds = pairwise(cu_seqlens_q.tolist()), pairwise(cu_seqlens_k.tolist())
    for (first_query, query_end), (first_key, key_end) in zip(*bounds, strict=True):
        queries = q[None, first_query:query_end]
        keys, values = k[None, first_key:key_end], v[None, first_key:key_end]
        outputs.append(flash_attn_func(queries, keys, values, *args, **options)[0])
    return torch.cat(outputs)


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **options: Any) -> Tensor:
    q, k, v = qkv.unbind(2)
    return flash_attn_func(q, k, v, *args, **options)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **options: Any) -> Tensor:
    k, v = kv.unbind(2)
    return flash_attn_func(q, k, v, *args, **options)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **options: Any
) -> Tensor:
    q, k, v = qkv.unbind(1)
    lengths = cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    return flash_attn_varlen_func(q, k, v, *lengths, *args, **options)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **options: Any) -> Tensor:
    k, v = kv.unbind(1)
    return flash_attn_varlen_func(q, k, v, *args, **options)


class Finder:
    """Serves `flash_attn`. Of an installed one, the modules in plain Python stay its own."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in ("flash_attn", "flash_attn_2_cuda"):
            return None
        installed = PathFinder.find_spec(name, path)
        is_top = "." not in name
        if is_top and not installed and _asked_by_a_library():
            return None
        if installed and not is_top and name != "flash_attn.flash_attn_interface":
            return installed
        spec = ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if installed and installed.submodule_search_locations:
            spec.submodule_search_locations = installed.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Unbuilt(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in ("flash_attn", "flash_attn.flash_attn_interface"):
            functions = {n: value for n, value in globals().items() if n.startswith("flash_attn_")}
            vars(module).update(functions, __version__=_RELEASE)


def _asked_by_a_library() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "shardcase.")):
        frame = frame.f_back
    return frame is None or "-packages" in frame.f_code.co_filename
