"""One step of an LSTM and of a GRU. Each forward pass keeps its gates in a workspace."""

from collections.abc import Callable

import torch
from torch import Tensor


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    write, keep, new, show = gates.chunk(4, 1)
    write, keep, new, show = write.sigmoid(), keep.sigmoid(), new.tanh(), show.sigmoid()
    cell = keep * cell + write * new
    return show * cell.tanh(), cell, torch.cat([write, keep, new, show], 1)


def _lstm_backward(
    of_hidden: Tensor | None,
    of_cell: Tensor | None,
    old_cell: Tensor,
    cell: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    if of_hidden is None:
        of_hidden = torch.zeros_like(cell)
    write, keep, new, show = workspace.chunk(4, 1)
    squashed = cell.tanh()
    of_cell = _biased(of_hidden * show * (1 - squashed**2), of_cell)
    of_each_gate = [
        of_cell * new * write * (1 - write),
        of_cell * old_cell * keep * (1 - keep),
        of_cell * write * (1 - new**2),
        of_hidden * squashed * show * (1 - show),
    ]
    of_gates = torch.cat(of_each_gate, 1)
    return of_gates, of_cell * keep, of_gates.sum(0) if has_bias else None


def _gru(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_reset, input_keep, input_new = _biased(from_input, input_bias).chunk(3, 1)
    hidden_reset, hidden_keep, hidden_new = _biased(from_hidden, hidden_bias).chunk(3, 1)
    reset, keep = (input_reset + hidden_reset).sigmoid(), (input_keep + hidden_keep).sigmoid()
    new = (input_new + reset * hidden_new).tanh()
    return new + keep * (hidden - new), torch.cat([reset, keep, new, hidden, hidden_new], 1)


def _gru_backward(gradient: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, keep, new, hidden, hidden_new = workspace.chunk(5, 1)
    of_keep = gradient * (hidden - new) * keep * (1 - keep)
    of_new = gradient * (1 - keep) * (1 - new**2)
    of_reset = of_new * hidden_new * reset * (1 - reset)
    of_input = torch.cat([of_reset, of_keep, of_new], 1)
    of_hidden = torch.cat([of_reset, of_keep, of_new * reset], 1)
    if not has_bias:
        return of_input, of_hidden, gradient * keep, None, None
    return of_input, of_hidden, gradient * keep, of_input.sum(0), of_hidden.sum(0)


KERNELS: dict[str, Callable[..., object]] = {
    "_thnn_fused_lstm_cell": _lstm,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_backward,
    "_thnn_fused_gru_cell": _gru,
    "_thnn_fused_gru_cell_backward": _gru_backward,
}
