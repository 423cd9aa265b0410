"""`ProcessGroupNCCL`, as torch.distributed expects to find it in a CUDA build.

torch makes an instance and registers it with a group. Ours is a gloo backend, and as it is
registered for `cuda` it is wrapped in the backend of native/backend.h, which is what callers get.
"""

import os
import sys
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

_c10d: Any = sys.modules["torch._C._distributed_c10d"]
_Group, _Gloo = _c10d.ProcessGroup, _c10d.ProcessGroupGloo
_TIMEOUT = timedelta(minutes=10)
_register_backend = _Group._register_backend


class _AnyNccl(type(_Gloo)):  # type: ignore[misc]
    def __instancecheck__(cls, value: Any) -> bool:
        return type(value) is cls or (type(value) is _c10d.Backend and value.name() == "nccl")


class ProcessGroupNCCL(_Gloo, metaclass=_AnyNccl):  # type: ignore[misc, valid-type]
    class NCCLConfig(SimpleNamespace):
        """It takes any of NCCL's settings, none of which has an effect."""

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream = is_high_priority_stream
            self.config = ProcessGroupNCCL.NCCLConfig()
            self.backend, self.group_name, self._timeout = "nccl", "", _TIMEOUT
            self.global_ranks_in_group: list[int] = []

    def __init__(self, store: Any, rank: int, size: int, options: Options | None = None) -> None:
        options = options or self.Options()
        own = _Gloo._Options()
        own._timeout = options._timeout
        own.group_name, own.global_ranks_in_group = (
            options.group_name,
            options.global_ranks_in_group,
        )
        # Left to itself, gloo listens on the host's public address.
        own._devices = [_Gloo.create_device(interface=os.environ.get("GLOO_SOCKET_IFNAME", "lo"))]
        super().__init__(store, rank, size, own)


def _register(group: Any, device: Any, backend_type: Any, backend: Any = None) -> None:
    import torch

    is_nccl = backend_type == _Group.BackendType.NCCL
    if device.type != "cuda" or not (is_nccl or backend_type == _Group.BackendType.GLOO):
        _register_backend(group, device, backend_type, backend)
        return
    holder = _Group(group.rank(), group.size())
    _register_backend(holder, torch.device("cpu"), _Group.BackendType.GLOO, backend)
    if not is_nccl:  # the group asks its backend of that type for its name and sequence numbers
        _register_backend(group, device, backend_type, backend)
    torch.ops.emulated.attach_backend(group.boxed(), holder.boxed(), is_nccl)


def _split(
    parent: Any,
    ranks: list[int],
    timeout: timedelta | None = None,
    opts: object = None,
    group_name: str | None = None,
    group_desc: str | None = None,
    device_types: list[Any] | None = None,
) -> Any:
    """NCCL splits a communicator. gloo makes a new one, among the members alone."""
    ranks = sorted(ranks)
    if parent.rank() not in ranks:
        return None
    name = group_name or f"{parent.group_name}:split:{ranks}"
    store = _c10d.PrefixStore(f"{name}/", parent.get_group_store())
    group = _Group(store, ranks.index(parent.rank()), len(ranks))
    group._set_default_backend(_Group.BackendType.GLOO)
    options = ProcessGroupNCCL.Options()
    options.group_name, options._timeout = name, timeout or _TIMEOUT
    for device in sorted(device_types or parent._device_types, key=str):
        own_store = _c10d.PrefixStore(f"{device.type}/", store)
        if isinstance(parent._get_backend(device), ProcessGroupNCCL):
            group._set_default_backend(_Group.BackendType.NCCL)
            backend = ProcessGroupNCCL(own_store, group.rank(), group.size(), options)
            _register(group, device, _Group.BackendType.NCCL, backend)
        else:
            backend = _Gloo(own_store, group.rank(), group.size(), timeout=options._timeout)
            _register(group, device, _Group.BackendType.GLOO, backend)
    group._set_group_name(name)
    group._set_group_desc(group_desc or f"{parent.group_desc}:split")
    return group


def add() -> None:
    vars(sys.modules["torch.distributed.constants"])["default_pg_nccl_timeout"] = _TIMEOUT
    _c10d.ProcessGroupNCCL = ProcessGroupNCCL
    _Group._register_backend = _register
    _Group.split_group = _split
    # What torch calls on an NCCL backend. Python sees the wrapper as a plain `Backend`.
    backend = _c10d.Backend
    backend.options = property(lambda _: ProcessGroupNCCL.Options())
    backend._set_default_timeout = lambda self, timeout: self.set_timeout(timeout)
    for name in ("perform_nocolor_split", "_add_ephemeral_timeout", "_group_start", "_group_end"):
        setattr(backend, name, lambda *_: None)
