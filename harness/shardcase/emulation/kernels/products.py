"""Matrix products with `out_dtype`, which take half precision and give float32."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _in_out_dtype(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def kernel(*args: Any, **scalars_and_out: Any) -> Tensor:
        *matrices, dtype = args
        return product(*(matrix.to(dtype) for matrix in matrices), **scalars_and_out)

    return kernel


KERNELS: dict[str, Callable[..., object]] = {
    f"{name}.{overload}": _in_out_dtype(getattr(torch, name))
    for name in ("mm", "bmm", "addmm", "baddbmm")
    for overload in ("dtype", "dtype_out")
}
