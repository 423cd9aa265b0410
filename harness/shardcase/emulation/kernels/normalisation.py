"""The steps of SyncBatchNorm, and the backward pass of RMSNorm. All work in float32 at least."""

from collections.abc import Callable

import torch
from torch import Tensor


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _all_but_channels(like: Tensor) -> list[int]:
    return [0, *range(2, like.dim())]


def _by_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1 for _ in like.shape[2:]])


def _stats(inputs: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_widened(inputs), _all_but_channels(inputs), correction=0)
    return mean, (variance + eps).rsqrt()


def _gather_stats(
    inputs: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """From one row of statistics for each rank, those of the whole batch."""
    counts = counts.to(means.dtype)[:, None]
    total = counts.sum()
    mean = (means * counts).sum(0) / total
    variances = inverse_deviations**-2 - eps
    variance = ((variances + (means - mean) ** 2) * counts).sum(0) / total
    if running_mean is not None:
        running_mean.lerp_(mean.to(running_mean.dtype), momentum)
    if running_variance is not None:
        unbiased = variance * total / (total - 1)
        running_variance.lerp_(unbiased.to(running_variance.dtype), momentum)
    return mean, (variance + eps).rsqrt()


def _normalise(
    inputs: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    inverse_deviation: Tensor,
    eps: float,
) -> Tensor:
    output = (_widened(inputs) - _by_channel(mean, inputs)) * _by_channel(inverse_deviation, inputs)
    if weight is not None:
        output = output * _by_channel(weight, inputs)
    if bias is not None:
        output = output + _by_channel(bias, inputs)
    return output.to(inputs.dtype)


def _backward_sums(
    gradient: Tensor,
    inputs: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    for_inputs: bool,
    for_weight: bool,
    for_bias: bool,
) -> tuple[Tensor | None, ...]:
    dims, gradient = _all_but_channels(inputs), _widened(gradient)
    plain = gradient.sum(dims)
    centred = (gradient * (inputs - _by_channel(mean, inputs))).sum(dims)
    dtype = mean.dtype if weight is None else weight.dtype
    results = plain, centred, (centred * inverse_deviation).to(dtype), plain.to(dtype, copy=True)
    wanted = for_inputs, for_inputs, for_weight, for_bias
    return tuple(result if wants else None for result, wants in zip(results, wanted, strict=True))


def _backward_inputs(
    gradient: Tensor,
    inputs: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    plain_sum: Tensor,
    centred_sum: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    slope = _by_channel(inverse_deviation**2 * centred_sum / total, inputs)
    centred = inputs - _by_channel(mean, inputs)
    result = gradient - _by_channel(plain_sum / total, inputs) - centred * slope
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    return (result * _by_channel(scale, inputs)).to(inputs.dtype)


def _rms_norm_backward(
    gradient: Tensor,
    inputs: Tensor,
    shape: list[int],
    inverse_rms: Tensor,
    weight: Tensor | None,
    wanted: list[bool],
) -> tuple[Tensor | None, Tensor | None]:
    normalised, gradient = _widened(inputs) * inverse_rms, _widened(gradient)
    of_weight = None
    if weight is not None:
        if wanted[1]:
            of_weight = (gradient * normalised).sum_to_size(shape).to(weight.dtype)
        gradient = gradient * weight
    along = (gradient * normalised).mean(list(range(-len(shape), 0)), keepdim=True)
    return ((gradient - normalised * along) * inverse_rms).to(inputs.dtype), of_weight


KERNELS: dict[str, Callable[..., object]] = {
    "batch_norm_stats": _stats,
    "batch_norm_gather_stats_with_counts": _gather_stats,
    "batch_norm_elemt": _normalise,
    "batch_norm_backward_reduce": _backward_sums,
    "batch_norm_backward_elemt": _backward_inputs,
    "_fused_rms_norm_backward": _rms_norm_backward,
}
