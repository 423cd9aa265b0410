"""What a CUDA build adds to `torch._C`. With these, torch's own `torch.cuda` runs unchanged.

They are added while torch is being imported, so nothing at the top of this module may use more of
it than `torch._C`.
"""

import sys
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NoReturn

from shardcase.emulation import CUDA_VERSION, library
from shardcase.emulation.limits import MissingKernel

_C: Any = sys.modules["torch._C"]
_CUDA = 1  # in c10::DeviceType
_NCCL_VERSION = (2, 28, 9)


@dataclass(frozen=True)
class DeviceProperties:
    """Those of an A100, which has bfloat16 and which every library knows."""

    uuid: uuid.UUID
    pci_bus_id: int
    name: str = "Emulated GPU"
    major: int = 8
    minor: int = 0
    total_memory: int = 80 * 2**30
    multi_processor_count: int = 108
    warp_size: int = 32
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 48 * 2**10
    shared_memory_per_block_optin: int = 163 * 2**10
    shared_memory_per_multiprocessor: int = 164 * 2**10
    L2_cache_size: int = 40 * 2**20
    clock_rate: int = 1_410_000
    memory_clock_rate: int = 1_593_000
    memory_bus_width: int = 5120
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    pci_device_id: int = 0
    pci_domain_id: int = 0
    gcnArchName: str = "Emulated GPU"


class StreamBase(_C.Stream):  # type: ignore[misc]
    priority = 0

    def __new__(cls, priority: int = 0, stream_ptr: int = 0, **identity: int) -> Any:
        if stream_ptr:
            identity = {"stream_id": stream_ptr, "device_index": _device(), "device_type": _CUDA}
        if identity:
            return super().__new__(cls, **identity)
        stream = super().__new__(cls, _C.device("cuda", _device()))
        stream.priority = priority
        return stream

    @property
    def cuda_stream(self) -> int:
        return int(self.stream_id)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3


class EventBase(_C.Event):  # type: ignore[misc]
    """It keeps its own time, since `torch.Event` measures only against its exact type."""

    cuda_event = 0
    _is_timed = False
    _recorded_at: float | None = None

    def __new__(cls, enable_timing: bool = False, **_: bool) -> Any:
        event = super().__new__(cls, _C.device("cuda"), enable_timing=enable_timing)
        event._is_timed = enable_timing
        return event

    def record(self, stream: object) -> None:
        super().record(stream)
        self._recorded_at = time.perf_counter()

    def elapsed_time(self, end: "EventBase") -> float:
        if not (self._is_timed and end._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._recorded_at is None or end._recorded_at is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return (end._recorded_at - self._recorded_at) * 1000


class Graph:
    def __new__(cls, *_: object, **__: object) -> NoReturn:
        raise MissingKernel("a CUDA graph")


def _nothing(*_: object, **__: object) -> None:
    pass


def _success(*_: object) -> int:
    return 0


def _device() -> int:
    return int(_C._accelerator_getDeviceIndex())


def _device_count() -> int:
    library.native.wake()  # as on CUDA, a child that is forked after this cannot use the GPU
    return int(library.native.device_count())


def _init() -> None:
    import torch

    if not (count := _device_count()):
        raise RuntimeError("No CUDA GPUs are available")
    generators = [torch.ops.emulated.default_generator(index) for index in range(count)]
    vars(torch.cuda).update(
        default_generators=tuple(generators), _get_device_properties=_properties
    )


def _properties(index: int) -> DeviceProperties:
    number = library.native.number_in_the_node(index)
    return DeviceProperties(uuid.UUID(int=number), pci_bus_id=number)


def _exchange_device(index: int) -> int:
    if index < 0:
        return -1
    return int(_C._accelerator_exchangeDevice(index))


def _current_stream(index: int) -> tuple[int, int, int]:
    return _C._accelerator_getStream(index).stream_id, index, _CUDA


def _set_stream(**identity: int) -> None:
    _C._accelerator_setStream(_C.Stream(**identity))


def _memory_stats(index: int) -> dict[str, Any]:
    stats: dict[str, Any] = _C._accelerator_getDeviceStats(index)
    # `memory_summary` also reads these, which only a caching allocator has.
    for name in ("segment", "inactive_split", "inactive_split_bytes"):
        stats.setdefault(
            name, {pool: dict.fromkeys(stat, 0) for pool, stat in stats["active"].items()}
        )
    return stats


def add() -> None:
    major, minor = map(int, CUDA_VERSION.split("."))
    functions = {
        "init": _init,
        "isInBadFork": lambda: bool(library.native.in_bad_fork()),
        "getDeviceCount": _device_count,
        "getDevice": _device,
        "setDevice": _C._accelerator_setDeviceIndex,
        "exchangeDevice": _exchange_device,
        "maybeExchangeDevice": lambda index: _exchange_device(index),  # Dynamo tells them apart
        "synchronize": lambda: _C._accelerator_synchronizeDevice(_device()),
        "getCurrentStream": _current_stream,
        "getCurrentRawStream": lambda index: _current_stream(index)[0],
        "getDefaultStream": lambda index: (0, index, _CUDA),
        "setStream": _set_stream,
        "isCurrentStreamCapturing": lambda: False,
        "hasPrimaryContext": lambda index: True,
        "canDeviceAccessPeer": lambda index, peer: index != peer,
        "getArchFlags": lambda: "sm_80",
        "getCompiledVersion": lambda: major * 1000 + minor * 10,
        "memoryStats": _memory_stats,
        "hostMemoryStats": lambda: defaultdict(int),
        "resetPeakMemoryStats": _C._accelerator_resetPeakStats,
        "resetAccumulatedMemoryStats": _C._accelerator_resetAccumulatedStats,
        "memorySnapshot": lambda *_: {"segments": [], "device_traces": []},
        "getMemoryFraction": lambda index: 1.0,
        "getAllocatorBackend": lambda: "native",
        "cudaCachingAllocator_is_enabled": lambda: True,
        "isHistoryEnabled": lambda: False,
        "get_sync_debug_mode": lambda: 0,
        "get_cudnn_benchmark_limit": lambda: 10,
    }
    # They tune or observe what is not emulated: the allocator's cache, cuBLAS and the clock.
    without_effect = [
        "emptyCache", "ipc_collect", "setMemoryFraction", "resetPeakHostMemoryStats",
        "resetAccumulatedHostMemoryStats", "record_memory_history", "record_memory_history_legacy",
        "attach_out_of_memory_observer", "cudaCachingAllocator_set_allocator_settings",
        "clearCublasWorkspaces", "set_cudnn_benchmark_limit", "set_sync_debug_mode", "sleep",
    ]  # fmt: skip
    for name, function in (functions | dict.fromkeys(without_effect, _nothing)).items():
        setattr(_C, f"_cuda_{name}", function)

    _C._has_cuda = True
    _C._CudaDeviceProperties = DeviceProperties
    _C._CudaStreamBase, _C._CudaEventBase, _C._CUDAGraph = StreamBase, EventBase, Graph
    _C._graph_pool_handle = lambda: (0, 1)
    _C._host_emptyCache = _nothing
    _C._nccl_version = lambda: _NCCL_VERSION[0] << 32 | _NCCL_VERSION[1] << 16 | _NCCL_VERSION[2]
    _C._nccl_version_suffix = lambda: b""
    ranges = ["rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA"]
    _C._nvtx = SimpleNamespace(**dict.fromkeys(ranges, _success))
    calls = ["cudaProfilerStart", "cudaProfilerStop", "cudaHostRegister", "cudaHostUnregister"]
    _C._cudart = SimpleNamespace(
        **dict.fromkeys(calls, _success),
        cudaError=SimpleNamespace(success=0),
        cudaMemGetInfo=_C._accelerator_getMemoryInfo,
    )


def answer_for_nvml() -> None:
    """torch counts GPUs through NVML, which leaves the driver asleep. It would find real ones."""
    vars(sys.modules["torch.cuda"])["_device_count_nvml"] = lambda: library.native.device_count()
