"""CUDA's storages and legacy tensor types, whose branches a CPU build has compiled out."""

from typing import Any

import torch

from shardcase.emulation.limits import MissingKernel

_KINDS = ("Double", "Float", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


def add() -> None:
    _add_storages()
    _add_legacy_types()


def _add_storages() -> None:
    base: Any = torch._C.StorageBase

    def new(cls: type, *args: Any, device: Any = None, **options: Any) -> Any:
        if device is None:
            return base.__new__(cls, *args, **options)
        if torch.device(device).type != "cuda":
            return base.__new__(cls, *args, device=device, **options)
        if args and not isinstance(args[0], int):
            return torch.tensor(args[0], dtype=torch.uint8, device=device).untyped_storage()
        return torch.empty(args or 0, dtype=torch.uint8, device=device).untyped_storage()

    def resize(storage: torch.UntypedStorage, size: int) -> Any:
        if storage.device.type != "cuda":
            return base.resize_(storage, size)
        torch.ops.emulated.resize_storage(storage, size)
        return storage

    def share(storage: torch.UntypedStorage) -> None:
        raise MissingKernel("CUDA IPC, which passes a tensor to another process")

    for name, method in {"__new__": new, "resize_": resize, "_share_cuda_": share}.items():
        setattr(torch.UntypedStorage, name, method)


class _LegacyType(type):
    """The type of `torch.cuda.FloatTensor` and its like."""

    on_cpu: Any

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.is_cuda and value.dtype == cls.on_cpu.dtype

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        if args and isinstance(args[0], torch.Tensor | torch.UntypedStorage | torch.TypedStorage):
            return torch.empty(0, dtype=cls.on_cpu.dtype, device=args[0].device).new(*args)
        return cls.on_cpu(*args).cuda(device)


def _add_legacy_types() -> None:
    for kind in _KINDS:
        on_cpu = getattr(torch, f"{kind}Tensor")
        facts = {
            "dtype": on_cpu.dtype,
            "layout": torch.strided,
            "is_cuda": True,
            "is_sparse": False,
        }
        # `tensor.type(cls)` goes by the name with which the class was made.
        made = _LegacyType(f"torch.cuda.{kind}Tensor", (), {"on_cpu": on_cpu, **facts})
        made.__module__, made.__qualname__ = "torch.cuda", f"{kind}Tensor"
        setattr(torch.cuda, made.__qualname__, made)

    set_type = torch._C._set_default_tensor_type

    def set_default_type(wanted: Any) -> None:
        was_cuda = torch.get_default_device().type == "cuda"
        if isinstance(wanted, _LegacyType):
            set_type(wanted.on_cpu)
            torch.set_default_device("cuda")
            return
        set_type(wanted)
        if was_cuda:
            torch.set_default_device(None)

    vars(torch._C)["_set_default_tensor_type"] = set_default_type
