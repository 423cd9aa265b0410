"""A GPU kernel was given an index past the end of a tensor."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 122

_FIND = "Run one batch on the CPU, or with CUDA_LAUNCH_BLOCKING=1, to see the real line."
_SIGNS = (
    Sign(
        r"t >= 0 && t < n_classes|cur_target >= 0 && cur_target < n_classes"
        r"|Target -?\d+ is out of bounds",
        "A label is outside the classes of the model's output.",
        "Make num_labels, or the vocabulary, cover every label, and mask with -100.",
        Weight.CERTAIN,
    ),
    Sign(
        r"device-side assert triggered|(?:gather kernel |&& \")index out of bounds",
        "A kernel's check failed, most often on a token, position or label past a table's end.",
        "Compare the largest token id with the embedding's rows, and the length with the "
        f"model's limit. {_FIND}",
        Weight.REMOTE,
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
