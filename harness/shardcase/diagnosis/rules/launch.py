"""The ranks were started wrongly: their port, their GPUs, their variables or their rendezvous."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight, stated, suggested
from shardcase.diagnosis.signs import Sign, claims
from shardcase.diagnosis.wording import Wording

ORDER = 5
OF_THE_SYSTEM = True

_TAKEN = (Weight.CERTAIN, "Another process holds the rendezvous port.")
_PORT = {
    Wording("port: {port:int}, useIpv6: {:word}, code: -98"): (
        Weight.CERTAIN,
        "Another process holds the rendezvous port, {port}.",
    ),
    Wording("failed to listen on any local network address"): _TAKEN,
    Wording("RuntimeError: Address already in use"): _TAKEN,
    Wording("name: EADDRINUSE"): _TAKEN,
    Wording("but another distributed process is already using that port"): _TAKEN,
    Wording("but another process is utilizing that port"): _TAKEN,
    Wording("The server socket has failed to bind"): (Weight.POSSIBLE, _TAKEN[1]),
    Wording("[Errno 98] Address already in use"): (
        Weight.POSSIBLE,
        "Another process has the port.",
    ),
}
_TOO_FEW = (Weight.CERTAIN, "More GPUs were asked for than this process can see.")
_NO_GPU = (Weight.LIKELY, "The process sees no GPU.")
_GPUS = {
    Wording("Duplicate GPU detected : rank {a:int} and rank {b:int} both on"): (
        Weight.CERTAIN,
        "Ranks {a} and {b} are on one GPU, which NCCL refuses.",
    ),
    Wording("Multiple Ranks are using the same GPU"): (Weight.CERTAIN, "Two ranks share a GPU."),
    Wording("exceeds available GPUs in CUDA_VISIBLE_DEVICES"): _TOO_FEW,
    Wording("devices but this machine only has"): _TOO_FEW,
    Wording("Cannot provide a placement group"): _TOO_FEW,
    Wording("Not enough total available nodes"): _TOO_FEW,
    Wording("GPUs requested but none are available"): _NO_GPU,
    Wording("No supported gpu backend found"): _NO_GPU,
    Wording("invalid device ordinal"): _TOO_FEW,
    Wording("device >= 0 && device < num_gpus"): _TOO_FEW,
    Wording("AssertionError: Invalid device id"): _TOO_FEW,
    Wording("No slot '{:int}' specified on host"): _TOO_FEW,
    Wording("But your machine only has"): _TOO_FEW,
    Wording("exceeds the total number of available {:word}s in the"): _TOO_FEW,
    Wording("World size ({ranks:int}) is larger than the number of available GPUs ({gpus:int})"): (
        Weight.CERTAIN,
        "{ranks} ranks were asked for, on {gpus} GPUs.",
    ),
    Wording("Total available GPUs {gpus:word} is less than total desired GPUs {ranks:last}"): (
        Weight.CERTAIN,
        "{ranks} ranks were asked for, on {gpus} GPUs.",
    ),
    Wording("ProcessGroupNCCL is only supported with GPUs, no GPUs found"): _NO_GPU,
    Wording("Unable to proceed, no GPU resources available"): _NO_GPU,
    Wording("No CUDA GPUs are available"): _NO_GPU,
}
_UNSET = (Weight.CERTAIN, "The script expects a launcher's variables, and they are not set.")
_LAUNCHER = {
    Wording("environment variable {name:name} expected, but not set"): (
        Weight.CERTAIN,
        "{name} is not set, so no launcher started this process.",
    ),
    **{Wording(f"KeyError: '{name}'"): _UNSET for name in ("LOCAL_RANK", "RANK", "WORLD_SIZE")},
    **{Wording(f"KeyError: '{name}'"): _UNSET for name in ("MASTER_ADDR", "SLURM_PROCID")},
    Wording("please try exporting rank 0's hostname as"): _UNSET,
    Wording("No module named 'mpi4py'"): (
        Weight.REMOTE,
        "DeepSpeed looks for MPI only when no launcher has set the rank's variables.",
    ),
    Wording("initialize the default process group twice"): (
        Weight.CERTAIN,
        "The script and a library each call init_process_group.",
    ),
    Wording("start a new process before the current process has finished its bootstrapping"): (
        Weight.CERTAIN,
        "The script spawns its processes outside `if __name__ == '__main__'`.",
    ),
    Wording("Cannot re-initialize CUDA in forked subprocess"): (
        Weight.LIKELY,
        "The process was forked after its parent had used CUDA. Start it with spawn.",
    ),
    Wording("Default process group has not been initialized"): (
        Weight.LIKELY,
        "Distributed code ran in a process that joined no group.",
    ),
    Wording("unrecognized arguments: --local{:word}="): (
        Weight.CERTAIN,
        "The launcher passes the local rank as an option that the script does not take.",
    ),
}
_NO_MASTER = (Weight.LIKELY, "A rank could not reach the rendezvous.")
_NO_INTERFACE = (Weight.LIKELY, "The ranks found no network interface on which to meet.")
_RENDEZVOUS = {
    Wording("waiting for clients. {came:int}/{ranks:int} clients joined"): (
        Weight.LIKELY,
        "{came} of {ranks} ranks came to the rendezvous.",
    ),
    Wording("store based barrier {:text}world_size={ranks:int}, {:word}={came:int}, timeout"): (
        Weight.POSSIBLE,
        "The store counted {came} ranks, and the world has {ranks}.",
    ),
    Wording("The client socket has timed out after"): _NO_MASTER,
    Wording("The client socket has failed to connect to any network address"): _NO_MASTER,
    Wording("RendezvousTimeoutError"): (Weight.LIKELY, "Too few nodes came to the rendezvous."),
    Wording("RendezvousConnectionError"): _NO_MASTER,
    Wording("connect() timed out"): _NO_MASTER,
    Wording("NET/Socket : no interface found"): _NO_INTERFACE,
    Wording("No usable listening interface found"): _NO_INTERFACE,
    Wording("socketStartConnect: Connect to"): (Weight.POSSIBLE, _NO_INTERFACE[1]),
    Wording("ocketPollConnect"): (Weight.POSSIBLE, _NO_INTERFACE[1]),
    Wording("no socket interface found"): _NO_INTERFACE,
    Wording("Unable to find address for:"): _NO_INTERFACE,
    Wording("Gloo connectFullMesh failed"): (Weight.POSSIBLE, _NO_INTERFACE[1]),
}
_OTHER_COUNT = (Weight.CERTAIN, "The launcher started another number of ranks than is configured.")
_COUNTS = {
    **dict.fromkeys(
        map(
            Wording,
            (
                "in Lightning, but the number of",
                "in Lightning, but the product",
                "multiplied should equal the world size",
                "Mesh should not be bigger than default world size",
                "processes, but world_size is",
                "must equal world_size",
                "does not match torch world size",
                "Num nodes is >1 but no extra nodes available via hostfile",
                "Bootstrap Root : mismatch in",
            ),
        ),
        _OTHER_COUNT,
    ),
    Wording("Unsupported nproc_per_node value"): (
        Weight.CERTAIN,
        "The count of ranks is no number.",
    ),
    Wording("Invalid rank requested : {rank:int}/{ranks:last}"): (
        Weight.CERTAIN,
        "Rank {rank} is outside a world of {ranks}.",
    ),
}
_BUILD = {
    Wording("Distributed package doesn't have NCCL built in"): (
        Weight.CERTAIN,
        "The backend is NCCL, which this build of torch lacks.",
    ),
    Wording("use_libuv was requested but PyTorch was buil"): (
        Weight.CERTAIN,
        "The rendezvous uses libuv, which this build of torch lacks.",
    ),
}
_ONE_EACH = (
    "Start one process for each GPU in CUDA_VISIBLE_DEVICES, which are numbered from 0, and "
    "call torch.cuda.set_device(local_rank) before any collective."
)
_COUNT = (
    r"device_count|world.size|num_?gpus?|n_gpus?|gpu count|number of (?:\w+ )?gpus|enough gpus"
    r"|nproc|ntasks|local.rank|available gpus|gpus? (?:are |is )?available"
)
_DIFFERS = (
    r"^assert [^%]*$|equal|exceed|not? enough|(?:more|larger|greater|less) than|only \d|not match"
    r"|out of (?:range|bounds)|!="
)
_NOT_OF_A_SAVE = r"^(?!.*(?:checkpoint|ckpt|saved))"
_REMEDIES = (
    (_PORT, "End the earlier run's leftover processes, or choose another --master-port."),
    (_GPUS, _ONE_EACH),
    (
        _LAUNCHER,
        "Start the script with torchrun, read LOCAL_RANK from the environment, and call "
        "init_process_group before anything distributed.",
    ),
    (
        _RENDEZVOUS,
        "Give every node the same address, port and number of nodes, and a node rank of its own. "
        "Check the firewall, and NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME.",
    ),
    (
        _COUNTS,
        "Make nodes x processes a node, Slurm's tasks and the parallel degrees' product agree.",
    ),
    (_BUILD, "On Windows and macOS, use the gloo backend, and set USE_LIBUV=0."),
)
_WITHOUT_A_LAUNCHER = (
    Sign(
        r"Please launch distributed training with|Please use `FORCE_TORCHRUN=1`"
        r"|only works in distributed training|Distributed training is required",
        "The options need one process for each GPU, and no launcher started them.",
        "Start the job with torchrun. For llamafactory-cli, set FORCE_TORCHRUN=1.",
        Weight.CERTAIN,
    ),
    Sign(
        r"CUDA error: initialization error",
        "CUDA could not start in this process, as when it was forked after its parent used CUDA.",
        "Use CUDA only inside the launched function, not in a notebook's earlier cells or in a "
        "data loader's workers, or start the processes with spawn.",
        Weight.POSSIBLE,
    ),
    Sign(
        r"n_gpu: (?P<gpus>\d+), local_world_size: (?P<ranks>\d+)",
        "This node's {gpus} GPUs cannot be shared out evenly among its {ranks} ranks.",
        "Make NPROC_PER_NODE divide the number of GPUs in CUDA_VISIBLE_DEVICES.",
    ),
    Sign(
        r"Caught \w+ in replica \d+ on device",
        "One process drives several GPUs through nn.DataParallel, which many models do not "
        "survive. Trainer falls back on it when no launcher started the script.",
        "Start the script with torchrun or accelerate launch, or show it one GPU with "
        "CUDA_VISIBLE_DEVICES.",
        Weight.REMOTE,
    ),
)
WORDINGS = tuple(wording for table, _ in _REMEDIES for wording in table)


def examine(evidence: Evidence) -> Iterator[Claim]:
    for table, remedy in _REMEDIES:
        yield from stated(evidence.log, table, remedy)
    yield from claims(evidence, _WITHOUT_A_LAUNCHER)
    yield from suggested(evidence, _ONE_EACH, _COUNT, _DIFFERS, _NOT_OF_A_SAVE)
    yield from suggested(evidence, _REMEDIES[0][1], r"address already in use|port .{0,30}in use")
