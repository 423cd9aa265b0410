"""A rank's dealings with torch.distributed, imported late: the server may never need it."""

import json
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from shardcase.worker.channel import Message, notify
from shardcase_fixtures import Context

EMULATED = "SHARDCASE_EMULATED"
"""The variable that is 1 in every process whose GPUs are emulated."""
# Longer than any deadline of ours, which gives a better report than torch's own timeout does.
_PATIENCE = timedelta(days=1)


def warm_up() -> None:
    """Pay once, before forking, for the lazy set-up behind a first group and a first operation."""
    import torch
    import torch.distributed as dist

    # Neither a CUDA context nor an OpenMP pool survives a fork.
    may_use_a_gpu = os.environ.get("CUDA_VISIBLE_DEVICES") != "" and EMULATED not in os.environ
    if may_use_a_gpu or torch.get_num_threads() > 1:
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
    if device.type == "cuda" and config["backend"] == "gloo":
        refuse_what_gloo_cannot("cuda")
    if config["connect"]:  # NCCL makes its context and connections in the first collective
        dist.all_reduce(ones := torch.ones(1, device=device))
        ones.item()
    return Context(
        rank=config["rank"],
        world_size=config["world_size"],
        local_rank=int(os.environ["LOCAL_RANK"]),
        device=device,
        backend=config["backend"],
        emulated=os.environ.get(EMULATED) == "1",
    )


def is_joined() -> bool:
    dist = sys.modules.get("torch.distributed")
    return bool(dist and dist.is_initialized())


def try_collectives(context: Context) -> None:
    """On two ranks: an all-reduce and a send, each checked."""
    import torch
    import torch.distributed as dist

    total, sent = torch.full((2, 4), context.rank + 1.0, device=context.device)
    dist.all_reduce(total)
    if context.rank == 0:
        dist.send(sent, 1)
    else:
        dist.recv(sent, 0)
    if (got := (total.tolist(), sent.tolist())) != ([3.0] * 4, [1.0] * 4):
        raise RuntimeError(f"an all-reduce and a send gave {got}")


def refuse_what_gloo_cannot(device_type: str) -> None:
    """On CUDA tensors these abort, raise or crash, which would pass for the scenario's failure."""
    import torch.distributed as dist
    from torch.distributed.device_mesh import DeviceMesh

    def refuse(owner: type, name: str, what: str) -> None:
        real: Callable[..., Any] = getattr(owner, name)

        def guarded(self: object, *args: Any, **kwargs: Any) -> Any:
            first = args[0] if args else kwargs.get("device_type")
            kind = first[0].device.type if isinstance(first, list) and first else first
            if kind != device_type:
                return real(self, *args, **kwargs)
            need = f"it needs NCCL, since gloo cannot {what} on a GPU"
            notify(event="note", unmet=need)
            raise RuntimeError(need)

        setattr(owner, name, guarded)

    for name in ("send", "recv", "recv_anysource"):
        refuse(dist.ProcessGroup, name, "send or receive")
    refuse(dist.ProcessGroup, "alltoall", "do all_to_all")
    refuse(DeviceMesh, "__init__", "serve DTensor and FSDP2")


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
