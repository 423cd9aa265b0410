"""CUDA's two fused attention kernels, through the CPU's one. Neither is chosen with dropout."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from shardcase.emulation.limits import MissingKernel

_aten = torch.ops.aten


def _forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    if dropout:
        raise MissingKernel("a fused attention kernel with dropout")
    output, logsumexp = _aten._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, 0.0, is_causal, attn_mask=bias, scale=scale
    )
    return output, logsumexp.contiguous()


def _flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    output, logsumexp = _forward(query, key, value, None, dropout, is_causal, scale)
    random_state = query.new_zeros(2, dtype=torch.uint64), query.new_zeros((), dtype=torch.uint64)
    lengths = None, None, query.size(2), key.size(2)
    return output, logsumexp, *lengths, *random_state, query.new_empty(0)


def _flash_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    logsumexp: Tensor,
    *rest: Any,
    scale: float | None = None,
) -> Any:
    *_lengths, _dropout, is_causal, _seed, _offset = rest
    return _aten._scaled_dot_product_flash_attention_for_cpu_backward(
        gradient, query, key, value, output, logsumexp, 0.0, is_causal, scale=scale
    )


def _efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    compute_logsumexp: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    output, logsumexp = _forward(query, key, value, bias, dropout, is_causal, scale)
    # The shapes and strides are CUDA's, which a compiled graph and DTensor take for granted.
    output = output.transpose(1, 2).contiguous().transpose(1, 2)
    if compute_logsumexp:
        logsumexp = torch.nn.functional.pad(logsumexp, (0, -query.size(2) % 32))
    else:
        logsumexp = logsumexp[..., :0]
    seed, offset = (torch.zeros((), dtype=torch.long, device="cpu") for _ in range(2))
    return output, logsumexp, seed, offset


def _efficient_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    output: Tensor,
    logsumexp: Tensor,
    seed: Tensor,
    offset: Tensor,
    dropout: float,
    wanted: list[bool],
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor | None, ...]:
    if bias is not None and wanted[3]:
        raise MissingKernel("a fused attention kernel with a gradient for its bias")
    logsumexp = logsumexp[..., : query.size(2)]
    gradients = _aten._scaled_dot_product_flash_attention_for_cpu_backward(
        gradient, query, key, value, output, logsumexp, 0.0, is_causal, attn_mask=bias, scale=scale
    )
    return *gradients, None


KERNELS: dict[str, Callable[..., object]] = {
    "_scaled_dot_product_flash_attention": _flash,
    "_scaled_dot_product_flash_attention_backward": _flash_backward,
    "_scaled_dot_product_efficient_attention": _efficient,
    "_scaled_dot_product_efficient_attention_backward": _efficient_backward,
}
