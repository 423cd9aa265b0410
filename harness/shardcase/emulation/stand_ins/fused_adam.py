"""DeepSpeed's FusedAdam: Adam or AdamW over lists of tensors, computed in float32."""

from torch import Tensor

from shardcase.emulation.limits import note_stand_in


def multi_tensor_adam(
    chunk_size: int,
    skip: Tensor,
    tensors: list[list[Tensor]],
    rate: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
    decouples_decay: int,
    corrects_bias: int,
    decay: float,
) -> None:
    note_stand_in("emulated.fused_adam")
    correction1 = 1 - beta1**step if corrects_bias else 1.0
    correction2 = 1 - beta2**step if corrects_bias else 1.0
    for given in zip(*tensors, strict=True):
        # Through `data`, since autograd does not see what a kernel reads and writes.
        gradient, weight, mean, square = (tensor.data.float() for tensor in given)
        if not decouples_decay:
            gradient = gradient + decay * weight
        mean = beta1 * mean + (1 - beta1) * gradient
        square = beta2 * square + (1 - beta2) * gradient * gradient
        update = (mean / correction1) / ((square / correction2).sqrt() + eps)
        if decouples_decay:
            update = update + decay * weight
        for tensor, value in zip(given[1:], (weight - rate * update, mean, square), strict=True):
            tensor.data.copy_(value)
