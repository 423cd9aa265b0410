"""Copies between the GPUs of one process, on which `nn.DataParallel` is built."""

from collections.abc import Sequence

import torch
from torch import Tensor


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [tensor.to(torch.device("cuda", index)) for index in devices]


def _broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int
) -> list[list[Tensor]]:
    if any(tensor.get_device() != devices[0] for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {devices[0]}")
    return [[tensor.to(torch.device("cuda", index)) for tensor in tensors] for index in devices]


def _scatter(
    tensor: Tensor, devices: Sequence[int], sizes: list[int] | None, dim: int, streams: object
) -> list[Tensor]:
    pieces = tensor.split_with_sizes(sizes, dim) if sizes else tensor.chunk(len(devices), dim)
    # A small batch has fewer pieces than there are GPUs.
    places = zip(pieces, devices, strict=False)
    return [piece.to(torch.device("cuda", index)) for piece, index in places]


def _gather(tensors: Sequence[Tensor], dim: int, destination: int) -> Tensor:
    device = torch.device("cpu") if destination == -1 else torch.device("cuda", destination)
    return torch.cat([tensor.to(device) for tensor in tensors], dim)


def add() -> None:
    for function in (_broadcast, _broadcast_coalesced, _scatter, _gather):
        setattr(torch._C, function.__name__, function)
