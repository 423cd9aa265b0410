"""An allocation failed, on the accelerator or on the host."""

import re
from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight, stated, suggested
from shardcase.diagnosis.log import Log
from shardcase.diagnosis.wording import Wording

ORDER = 3
OF_THE_SYSTEM = True

_FULL = (Weight.CERTAIN, "The accelerator's memory ran out.")
_LIBRARY = (Weight.LIKELY, "A CUDA library could not allocate its workspace.")
_NO_CACHE = (Weight.CERTAIN, "The weights leave too little memory for the KV cache.")
_MAYBE = (Weight.REMOTE, "A CUDA library could not start, as when no memory is left for it.")
_NO_ROOM = (Weight.LIKELY, "device_map found too little free memory for the model.")
_DEVICE = {
    **{Wording(f"{kind} out of memory"): _FULL for kind in ("CUDA", "HIP", "XPU", "NPU")},
    Wording("MPS backend out of memory"): _FULL,
    Wording("CUDA error: out of memory"): _FULL,
    Wording("cuda runtime error (2) : out of memory"): _FULL,
    Wording("Cuda failure 'out of memory'"): _FULL,
    Wording("Cuda failure 2 'out of memory'"): _FULL,
    Wording("[CUDA]: out of memory"): _FULL,
    Wording("cudaMalloc failed: out of memory"): _FULL,
    Wording("OutOfMemoryError: Allocation on device"): _FULL,
    Wording("OOM when allocating tensor"): _FULL,
    Wording("RESOURCE_EXHAUSTED: Out of memory"): _FULL,
    Wording("CUBLAS_STATUS_ALLOC_FAILED"): _LIBRARY,
    Wording("CUDNN_STATUS_ALLOC_FAILED"): _LIBRARY,
    Wording("Failed to CUDA calloc"): _LIBRARY,
    Wording("Failed to CUDA malloc"): _LIBRARY,
    Wording("cudaErrorMemoryAllocation"): _FULL,
    Wording("CUDA driver error: out of memory"): _FULL,
    Wording("Insufficient memory to allocate KV-caches"): _NO_CACHE,
    Wording("Not enough memory for the cache"): _NO_CACHE,
    Wording("CUBLAS_STATUS_NOT_INITIALIZED when calling 'cublasCreate"): _MAYBE,
    Wording("Unable to find a valid cuDNN algorithm"): _MAYBE,
    Wording("You are trying to offload the whole model to the disk"): _NO_ROOM,
    Wording("We need an 'offload_dir' to dispatch this model"): _NO_ROOM,
    Wording("No executable batch size found, reached zero"): (
        Weight.CERTAIN,
        "accelerate halved the batch at each out-of-memory error, and even one row does not fit.",
    ),
    Wording("No available memory for the cache blocks"): _NO_CACHE,
    Wording("is larger than the maximum number of tokens that can be stored in KV"): _NO_CACHE,
    Wording("which is larger than the available KV cache memory"): _NO_CACHE,
    Wording("on startup is less than desired GPU memory utilization"): (
        Weight.CERTAIN,
        "Other processes hold memory that the engine was told it could use.",
    ),
    Wording("Some modules are dispatched on the CPU or the disk. Make sure you have enough GPU"): (
        Weight.LIKELY,
        "The quantized model does not fit on the GPUs.",
    ),
}
_NO_RAM = (Weight.CERTAIN, "The host's memory ran out.")
_HOST = {
    Wording("DefaultCPUAllocator: {:text}you tried to allocate {size:int} bytes"): (
        Weight.CERTAIN,
        "The host could not allocate {size} bytes.",
    ),
    Wording("[Errno 12] Cannot allocate memory"): _NO_RAM,
    Wording("Cannot allocate memory (12)"): _NO_RAM,
    Wording("Cannot allocate memory (os error 12)"): _NO_RAM,
    Wording("MemoryError: Unable to allocate"): _NO_RAM,
    Wording("unable to mmap memory: you tried to mmap"): _NO_RAM,
    Wording("The paging file is too small"): _NO_RAM,
    Wording("Failed to CUDA host alloc"): (Weight.LIKELY, "The host could not pin more memory."),
    Wording("std::bad_alloc"): (Weight.LIKELY, _NO_RAM[1]),
}
_ASKED = Wording("out of memory. Tried to allocate {size:size}")
_CAPACITY = (
    Wording("has a total capac{:name} of {total:size} of which {free:size} is free"),
    Wording("{:int}; {total:size} total capacity; {:size} already allocated; {free:size} free"),
)
_HELD = (
    Wording("Of the allocated memory {size:size} is allocated by PyTorch"),
    Wording("total capacity; {size:size} already allocated"),
)
_ABSURD = Wording("Tried to allocate more than 1EB memory")
WORDINGS = (*_DEVICE, *_HOST, _ASKED, *_CAPACITY, *_HELD, _ABSURD)

_USE_LESS = (
    "Lower the micro-batch or the sequence length, turn on activation checkpointing, or shard "
    "further (ZeRO-3, FSDP, tensor parallelism, offload). For a serving engine, lower "
    "max_model_len or change gpu_memory_utilization."
)
_OTHERS = (
    "See who holds the rest with nvidia-smi. Ranks pile onto GPU 0 unless each calls "
    "torch.cuda.set_device(local_rank) first and loads with map_location='cpu'."
)
_SHORT = (
    r"out.?of.?(?:device.?)?memory|\boom\b"
    r"|(?:not enough|insufficient) (?:\w+ ){0,2}(?:memory|v?ram)"
    r"|(?:failed to|can.?n?o?t|unable to|could not) allocate"
)
_UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


def examine(evidence: Evidence) -> Iterator[Claim]:
    log = evidence.log
    if log.said(_ABSURD):
        explanation = (
            "The size asked for is garbage, as when ranks read it from different collectives."
        )
        yield Claim(Weight.REMOTE, explanation, "Run with TORCH_DISTRIBUTED_DEBUG=DETAIL.")
        return
    yield from _arithmetic(log)
    yield from stated(log, _DEVICE, _USE_LESS)
    remedy = "Load the weights once for each node or on the meta device, or give the job more RAM."
    yield from stated(log, _HOST, remedy)
    yield from suggested(evidence, _USE_LESS, _SHORT)
    if evidence.failure and evidence.failure.type == "MemoryError":
        yield Claim(*_NO_RAM, remedy)


def _arithmetic(log: Log) -> Iterator[Claim]:
    """What was asked for and what was free, and whether other processes hold the memory."""
    for asked, memory in zip(log.said(_ASKED)[:1], log.said(*_CAPACITY), strict=False):
        explanation = (
            f"{asked['size']} was asked for, with {memory['free']} of {memory['total']} free."
        )
        remedy = _USE_LESS
        for held in log.said(*_HELD)[:1]:
            explanation += f" This process's tensors hold {held['size']}."
            if _bytes(held["size"]) + _bytes(memory["free"]) < _bytes(memory["total"]) / 2:
                explanation += " That leaves over half to other processes, or to fragments."
                remedy = f"{_OTHERS} {_USE_LESS}"
        yield Claim(Weight.CERTAIN, re.sub(r"(?<=\d)(?=[KMGT]iB|bytes)", " ", explanation), remedy)


def _bytes(size: str) -> float:
    return float(size.rstrip("KMGTiBbytes")) * _UNITS.get(size[-3:], 1)
