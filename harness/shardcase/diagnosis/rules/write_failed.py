"""The file system refused a write."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 113

_MAKE_ROOM = (
    "Check the space and the quota where the job writes, with `df -h` and `quota`: the output "
    "folder, TMPDIR and HF_HOME. Keep fewer checkpoints, and do not resume from the cut one."
)
_SIGNS = (
    # A full /dev/shm gives the same error, and is the `rank-killed` rule's to report.
    Sign(
        r"^(?!.*(?:/dev/shm|</torch_|shared memory)).*(?:No space left on device|quota exceeded"
        r"|Not enough disk space)",
        "A disk or a quota is full.",
        _MAKE_ROOM,
        Weight.CERTAIN,
        where=r"(?s)\A(?!.*SemLock)",
    ),
    Sign(
        r"PytorchStreamWriter failed writing|inline_container\.cc:\d+\] \. unexpected pos",
        "torch.save could not finish a file, most often because a disk or a quota is full.",
        _MAKE_ROOM,
    ),
    Sign(
        r"(?:Permission denied|Read-only file system): '(?P<path>[^']{1,200})'",
        "This user may not open or write {path}.",
        "Change its owner or mode, or choose a folder of your own. Caches move with HF_HOME, "
        "TORCH_EXTENSIONS_DIR and TRITON_CACHE_DIR.",
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
