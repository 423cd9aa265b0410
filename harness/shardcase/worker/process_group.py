"""A rank's dealings with torch.distributed, imported late: the server may never need it."""

import json
import os
import sys
from datetime import timedelta

from shardcase.worker.channel import Message
from shardcase.worker.context import Context

# Longer than any deadline of ours, which gives a better report than torch's own timeout does.
_PATIENCE = timedelta(days=1)


def warm_up() -> None:
    """Pay once, before forking, for the lazy set-up behind a first group and a first operation."""
    import torch
    import torch.distributed as dist

    # Neither a CUDA context nor an OpenMP pool survives a fork.
    if os.environ.get("CUDA_VISIBLE_DEVICES") != "" or torch.get_num_threads() > 1:
        return
    hook = sys.excepthook
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    dist.all_reduce(torch.randn(8, 8) @ torch.ones(8, 8))
    dist.destroy_process_group()
    sys.excepthook = hook


def join(config: Message) -> Context:
    import torch
    import torch.distributed as dist

    device = torch.device(config["device"])
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if config["check_collectives"]:
        dist.set_debug_level(dist.DebugLevel.DETAIL)
    store: dist.Store
    if "store" in config:
        store = dist.FileStore(config["store"], -1)
    else:
        # The prefix leaves the agent's store clean for a job that makes a group of its own.
        address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        store = dist.PrefixStore("shardcase", dist.TCPStore(*address))
    dist.init_process_group(
        config["backend"],
        store=store,
        rank=config["rank"],
        world_size=config["world_size"],
        timeout=_PATIENCE,
    )
    return Context(
        rank=config["rank"],
        world_size=config["world_size"],
        local_rank=int(os.environ["LOCAL_RANK"]),
        device=device,
        backend=config["backend"],
    )


def last_collective() -> str | None:
    """The newest entry of torch's flight recorder, where this torch and backend keep one."""
    try:
        from torch._C import _distributed_c10d as c10d

        entries = [
            entry
            for dump in ("_dump_fr_trace_json", "_dump_nccl_trace_json")
            if hasattr(c10d, dump)
            for entry in json.loads(getattr(c10d, dump)()).get("entries", [])
        ]
        last = max(entries, key=lambda entry: entry["time_created_ns"])
        shapes = ", ".join(
            f"{dtype}{size}"
            for dtype, size in zip(last["input_dtypes"], last["input_sizes"], strict=False)
        )
        return f"#{last['collective_seq_id']} {last['profiling_name']}({shapes})"
    except Exception:  # the recorder is private to torch, and a report must not depend on it
        return None
