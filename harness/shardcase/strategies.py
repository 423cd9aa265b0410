"""Hypothesis strategies for the ways in which a model is sharded.

They need no torch. Every value is built directly, with no filter, and shrinks toward one rank, the
smallest sizes and no optional feature. An impossible argument raises `InvalidArgument` at once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from shardcase.launch.options import MAX_WORLD_SIZE

__all__ = [
    "Parameter",
    "TensorParallelLayout",
    "ZeroSetup",
    "device_meshes",
    "quantizations",
    "tensor_parallel_layouts",
    "zero_setups",
]

T = TypeVar("T")
Dtype = Literal["float32", "bfloat16", "float16"]

_RARELY = st.sampled_from([False, False, False, True])


@dataclass(frozen=True)
class TensorParallelLayout:
    """A transformer's sizes, and the degrees at which it is saved and loaded."""

    save_degree: int
    load_degree: int
    heads: int
    kv_groups: int
    """Key/value heads. It divides `heads`, and equals it in plain multi-head attention."""
    head_size: int
    inner_size: int
    vocabulary: int
    fused_qkv: bool
    gated_mlp: bool

    @property
    def hidden_size(self) -> int:
        return self.heads * self.head_size


@dataclass(frozen=True)
class Parameter:
    size: int
    group: int
    frozen: bool


@dataclass(frozen=True)
class ZeroSetup:
    """Groups are numbered from 0 without gaps, and each has a parameter that is not frozen."""

    stage: int
    save_world_size: int
    resume_world_size: int
    dtype: Dtype
    parameters: tuple[Parameter, ...]


def tensor_parallel_layouts(
    *, min_degree: int = 1, max_degree: int = 4, reshard: bool = True, uneven: bool = True
) -> st.SearchStrategy[TensorParallelLayout]:
    """Layouts of a tiny transformer.

    Without `reshard` the two degrees are equal. Without `uneven` both divide `heads`, `kv_groups`,
    `inner_size` and `vocabulary`; with it, each of these is sometimes indivisible, or even smaller
    than the degree. `head_size` is even, as rotary embeddings need.
    """
    _check_count("max_degree", max_degree, MAX_WORLD_SIZE)
    _check_count("min_degree", min_degree, max_degree)
    _check_flags(reshard=reshard, uneven=uneven)
    return _layouts(st.integers(min_degree, max_degree), reshard, uneven)


@st.composite
def _layouts(
    draw: st.DrawFn, degrees: st.SearchStrategy[int], reshard: bool, uneven: bool
) -> TensorParallelLayout:
    save_degree = draw(degrees)
    load_degree = draw(degrees) if reshard else save_degree
    unit = math.lcm(save_degree, load_degree)

    def size(most: int) -> int:
        # The same draws on both branches, so that the shrinker can change one and keep the rest.
        multiple, short = draw(st.integers(1, most)), draw(_RARELY)
        remainder = draw(st.integers(1, max(unit - 1, 1)))
        return unit * (multiple - 1) + (remainder if short and uneven else unit)

    kv_groups = size(2)
    return TensorParallelLayout(
        save_degree=save_degree,
        load_degree=load_degree,
        heads=kv_groups * draw(st.integers(1, 4)),
        kv_groups=kv_groups,
        head_size=draw(st.sampled_from([4, 8])),
        inner_size=size(8),
        vocabulary=size(24),
        fused_qkv=draw(st.booleans()),
        gated_mlp=draw(st.booleans()),
    )


def quantizations() -> st.SearchStrategy[int | None]:
    """Bits for each weight: None for no quantisation, 8 or 4."""
    return st.sampled_from([None, 8, 4])


def zero_setups(
    *,
    stages: Sequence[int] = (0, 1, 2, 3),
    dtypes: Sequence[Dtype] = ("float32", "bfloat16", "float16"),
    max_world_size: int = 4,
    max_parameters: int = 4,
) -> st.SearchStrategy[ZeroSetup]:
    """ZeRO runs that are saved and resumed, about half of them on the same number of ranks.

    Parameters have from 1 to 64 elements, and often fewer than there are ranks.
    """
    _check_count("max_world_size", max_world_size, MAX_WORLD_SIZE)
    _check_count("max_parameters", max_parameters, None)
    return _zero_setups(
        _one_of("stages", stages, (0, 1, 2, 3)),
        _one_of("dtypes", dtypes, ("float32", "bfloat16", "float16")),
        st.integers(1, max_world_size),
        max_parameters,
    )


@st.composite
def _zero_setups(
    draw: st.DrawFn,
    stages: st.SearchStrategy[int],
    dtypes: st.SearchStrategy[Dtype],
    world_sizes: st.SearchStrategy[int],
    max_parameters: int,
) -> ZeroSetup:
    stage, saved_on = draw(stages), draw(world_sizes)
    moves, other = draw(st.booleans()), draw(world_sizes)
    one = st.tuples(st.integers(1, 4) | st.integers(1, 64), st.integers(0, 2), _RARELY)
    drawn = draw(st.lists(one, min_size=1, max_size=max_parameters))
    if all(frozen for _, _, frozen in drawn):
        drawn[0] = (*drawn[0][:2], False)
    groups = list(dict.fromkeys(group for _, group, frozen in drawn if not frozen))
    parameters = tuple(
        Parameter(size, groups.index(group) if group in groups else 0, frozen)
        for size, group, frozen in drawn
    )
    return ZeroSetup(stage, saved_on, other if moves else saved_on, draw(dtypes), parameters)


def device_meshes(*, max_ranks: int = 4, max_dims: int = 2) -> st.SearchStrategy[tuple[int, ...]]:
    """Shapes for `init_device_mesh`, dimensions of size 1 included."""
    _check_count("max_ranks", max_ranks, MAX_WORLD_SIZE)
    _check_count("max_dims", max_dims, None)
    return _meshes(max_ranks, max_dims)


@st.composite
def _meshes(draw: st.DrawFn, max_ranks: int, max_dims: int) -> tuple[int, ...]:
    left, shape = draw(st.integers(1, max_ranks)), []
    for _ in range(draw(st.integers(1, max_dims)) - 1):
        shape.append(draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
        left //= shape[-1]
    return (*shape, left)


def _check_count(name: str, value: object, most: int | None) -> None:
    if type(value) is not int or not 1 <= value <= (most or value):
        span = f"from 1 to {most}" if most else "of at least 1"
        raise InvalidArgument(f"{name} must be an integer {span}, not {value!r}")


def _check_flags(**flags: object) -> None:
    for name, value in flags.items():
        if not isinstance(value, bool):
            raise InvalidArgument(f"{name} must be True or False, not {value!r}")


def _one_of(name: str, given: Sequence[T], allowed: Sequence[T]) -> st.SearchStrategy[T]:
    listed = isinstance(given, Sequence) and not isinstance(given, str)
    if not (listed and given and all(value in allowed for value in given)):
        raise InvalidArgument(f"{name} must list one or more of {list(allowed)}, not {given!r}")
    return st.sampled_from([value for value in allowed if value in given])
