"""A signal ended a rank, or one of its data loader's workers."""

from collections.abc import Iterator

from shardcase.diagnosis.failure import Failure, Manner
from shardcase.diagnosis.findings import Claim, Evidence, Weight, stated
from shardcase.diagnosis.log import Log
from shardcase.diagnosis.wording import Wording

ORDER = 2
OF_THE_SYSTEM = True

_FREE_MEMORY = (
    "Give the job more host memory (--mem, the container's limit), or use less: every rank on a "
    "node loads its own copy of the weights, so load them on one rank or on the meta device, and "
    "cut CPU offload and the data loader's workers. `dmesg -T` confirms the kernel's OOM killer."
)
_SHARE_MORE = (
    "Enlarge /dev/shm (docker run --shm-size or --ipc=host; a memory-backed emptyDir on "
    "Kubernetes), or lower the data loader's num_workers and prefetch_factor."
)
_TRACE = (
    "Run with PYTHONFAULTHANDLER=1 to see the call that crashed, and check that compiled "
    "extensions, NCCL and the driver match this torch."
)
_KEEP_ALIVE = (
    "Find the sender: a time limit, pre-emption, or a closed terminal. torchrun acts on SIGHUP "
    "even under nohup, so start it in tmux or with setsid."
)

_KERNEL = (Weight.CERTAIN, "The kernel killed a process because host memory ran out.")
_MEMORY = {
    Wording("Detected {:int} oom-kill event"): _KERNEL,
    Wording("Detected {:int} oom_kill event"): _KERNEL,
    Wording("ut of memory: Killed process"): _KERNEL,
    Wording("Exceeded job memory limit"): (Weight.LIKELY, "The job went over Slurm's --mem."),
    Wording("exceeded memory limit ("): (Weight.LIKELY, "The job went over Slurm's --mem."),
    Wording("step tasks have been OOM Killed"): _KERNEL,
    Wording("OOMKilled"): _KERNEL,
    Wording(": Out Of Memory"): _KERNEL,
    Wording("due to the node running low on memory"): (
        Weight.CERTAIN,
        "Ray killed a worker because its node's memory ran low.",
    ),
    Wording("due to memory pressure (OOM)"): (Weight.LIKELY, "Ray killed workers to free memory."),
    Wording("is killed by signal: Killed"): (
        Weight.CERTAIN,
        "A data loader's worker was sent SIGKILL, most often because host memory ran out.",
    ),
    Wording("Worker unexpectedly exits with a connection error code 2"): (
        Weight.POSSIBLE,
        "A Ray worker ended without an error, most often killed because host memory ran out.",
    ),
}
_FULL = (Weight.CERTAIN, "Shared memory (/dev/shm) ran out.")
_SHARED = {
    Wording("insufficient shared memory (shm)"): _FULL,
    Wording("is killed by signal: Bus error"): _FULL,
    Wording("unable to write to file </torch_"): _FULL,
    Wording("unable to allocate shared memory(shm)"): _FULL,
    Wording("Error while creating shared memory segment"): _FULL,
    Wording("workers are out of shared memory"): _FULL,
    Wording("Couldn't allocate shared memory segment"): _FULL,
    Wording("to shared memory segment /dev/shm/nccl"): _FULL,
    Wording("failed to extend /dev/shm/nccl"): _FULL,
    Wording("No space left on device: '/dev/shm"): _FULL,
    Wording("SemLock({:text}No space left on device"): _FULL,
}
# Where UCX, Open MPI or Ray catches the signal, or an interactive shell reports it.
_BUS_ERROR = {
    Wording(template): (
        Weight.LIKELY,
        "A process got a bus error, most often because shared memory (/dev/shm) ran out.",
    )
    for template in (
        "Bus error: nonexistent physical address",
        "Signal: Bus error",
        "SIGBUS received at",
        "us error (core dumped)",
    )
}
_CRASHED = {
    Wording("is killed by signal: Segmentation fault"): (
        Weight.CERTAIN,
        "A data loader's worker crashed in native code.",
    ),
}
_WORKER_GONE = {
    Wording("DataLoader worker (pid(s) {:text}) exited unexpectedly"): (
        Weight.POSSIBLE,
        "A data loader's worker ended without an error, most often for lack of memory.",
    ),
}
_TIME_LIMIT = Wording("DUE TO TIME LIMIT")
_SCHEDULED = {
    Wording("DUE TO PREEMPTION"): (Weight.CERTAIN, "Slurm gave the nodes to another job."),
    Wording("DUE TO NODE FAILURE"): (Weight.CERTAIN, "Slurm lost one of the job's nodes."),
}
WORDINGS = (*_MEMORY, *_SHARED, *_BUS_ERROR, *_CRASHED, *_WORKER_GONE, *_SCHEDULED, _TIME_LIMIT)

_FROM_OUTSIDE = ("It came from outside the job.", _KEEP_ALIVE)
_NATIVE = ("It crashed in native code.", _TRACE)
_BY_SIGNAL = {
    "SIGKILL": ("The usual sender is the kernel, when host memory runs out.", _FREE_MEMORY),
    "SIGBUS": ("Shared memory (/dev/shm) is full, or a mapped file was cut short.", _SHARE_MORE),
    **dict.fromkeys(("SIGSEGV", "SIGILL", "SIGFPE", "SIGABRT"), _NATIVE),
    **dict.fromkeys(("SIGTERM", "SIGHUP"), _FROM_OUTSIDE),
}


def examine(evidence: Evidence) -> Iterator[Claim]:
    log, failure = evidence.log, evidence.failure
    yield from stated(log, _SHARED, _SHARE_MORE)
    yield from stated(log, _MEMORY, _FREE_MEMORY)
    yield from stated(log, _CRASHED, _TRACE)
    yield from stated(log, _WORKER_GONE, f"{_FREE_MEMORY} num_workers=0 shows a worker's error.")
    yield from stated(log, _SCHEDULED, "Submit with --requeue, and save often enough to resume.")
    if failure and failure.manner is Manner.KILLED:
        yield from _by_signal(log, failure)
    yield from stated(log, _BUS_ERROR, _SHARE_MORE)


def _by_signal(log: Log, failure: Failure) -> Iterator[Claim]:
    if log.said(_TIME_LIMIT):
        remedy = "Raise --time, or save often enough to resume."
        yield Claim(Weight.CERTAIN, "Slurm ended the job at its time limit.", remedy)
    # An abort prints its reason, so in a short excerpt the reason is merely out of sight.
    elif failure.type in _BY_SIGNAL and (failure.type != "SIGABRT" or failure.followed):
        why, remedy = _BY_SIGNAL[failure.type]
        who = "The job" if failure.rank is None else f"Rank {failure.rank}"
        yield Claim(Weight.LIKELY, f"{who} was ended by {failure.type}. {why}", remedy)
