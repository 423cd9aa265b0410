"""A module of kernels that were never compiled."""

from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

from shardcase.emulation.limits import MissingKernel


class Unbuilt(ModuleType):
    """Any name can be taken from it, as a library does on import. Calling one raises."""

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def kernel(*_: object, **__: object) -> NoReturn:
            raise MissingKernel(f"the kernel {self.__name__}.{name}")

        return kernel
