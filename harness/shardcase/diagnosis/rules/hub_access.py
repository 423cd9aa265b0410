"""The model hub could not be reached, or refused the request."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 53

_SIGNS = (
    Sign(
        r"gated repo|GatedRepoError|Access to model \S+ is restricted",
        "The repository is gated, and this process has no token that may read it.",
        "Accept its terms on the hub, and set HF_TOKEN on every node.",
        Weight.CERTAIN,
    ),
    Sign(
        r"couldn't connect to 'https?://|Couldn't reach (?:'|https?:)"
        r"|ConnectionPool\(host='(?:[\w-]+\.)*(?:huggingface\.co|hf\.co|modelscope\.cn)'",
        "The hub could not be reached, and the files are not in the cache.",
        "If a local folder was meant, correct its path. Otherwise download the files first and "
        "pass their folder, or set a proxy or HF_ENDPOINT.",
    ),
    Sign(
        r"429 Client Error: Too Many Requests",
        "The hub limits requests, and every rank makes its own.",
        "Download the files once, then run with HF_HUB_OFFLINE=1.",
        Weight.CERTAIN,
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
