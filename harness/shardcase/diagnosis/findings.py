"""What a rule reads and what it returns."""

import re
from dataclasses import dataclass
from enum import IntEnum

from shardcase.diagnosis.checkpoints.description import Checkpoint
from shardcase.diagnosis.failure import Failure, Manner
from shardcase.diagnosis.log import Log
from shardcase.diagnosis.wording import Wording

_ASSERTED = re.compile(r"^(assert [^\n]{1,200})\n(?:[~^ ]+\n)?AssertionError", re.MULTILINE)
_RAISED = re.compile(r"^\w+(?:Error|Exception): (.+)", re.MULTILINE)
_COMPLAINT = re.compile(r"error|exception|fatal|fail|\bassert |\braise ", re.IGNORECASE)
_HARMLESS = re.compile(r"(?i:warn|retry)|\bINFO\b|\bDEBUG\b")


class Weight(IntEnum):
    """How well the evidence supports a cause. The two in the middle rank rival explanations."""

    REMOTE = 1
    POSSIBLE = 2
    LIKELY = 3
    CERTAIN = 4

    @property
    def confidence(self) -> str:
        return {Weight.REMOTE: "low", Weight.CERTAIN: "high"}.get(self, "medium")


@dataclass(frozen=True)
class Claim:
    weight: Weight
    explanation: str
    remedy: str
    guessed: bool = False
    """It rests on the error's words alone, so any better claim displaces it."""


@dataclass(frozen=True)
class Finding:
    kind: str
    claim: Claim
    cases: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Evidence:
    log: Log
    checkpoint: Checkpoint | None = None
    failure: Failure | None = None


def stated(log: Log, table: dict[Wording, tuple[Weight, str]], remedy: str) -> list[Claim]:
    """A claim for each message that states its cause outright, its fields put in the text."""
    return [
        Claim(weight, explanation.format_map(fields), remedy)
        for wording, (weight, explanation) in table.items()
        for fields in log.said(wording)[:1]
    ]


def complaints(evidence: Evidence, *vocabularies: str) -> list[str]:
    """What the failure says, or the assertion that failed, if it has a word of each vocabulary.

    Scripts and small libraries word their checks for themselves, so no template can know them.
    """
    failure = evidence.failure
    if failure and failure.manner is Manner.RAISED:
        first = failure.text.partition("\nTraceback \n")[0]
        said = [failure.message, *_ASSERTED.findall(first)[:1], *_RAISED.findall(first)]
    elif not failure or failure.manner is Manner.UNTOLD:
        said = last_complaints(evidence.log)
    else:
        return []
    texts = dict.fromkeys(text[:300] for text in said)
    return [t for t in texts if all(re.search(words, t, re.IGNORECASE) for words in vocabularies)]


def last_complaints(log: Log) -> list[str]:
    """The lines at the end of a log that read like an error, for a log without an exception.

    A program may print its error and exit, and a report may quote the message alone.
    """
    is_quote = len(log.last_lines) < 3
    said = [line for line in log.last_lines if is_quote or _COMPLAINT.search(line)]
    return [line for line in said if not _HARMLESS.search(line)]


def suggested(evidence: Evidence, remedy: str, *vocabularies: str) -> list[Claim]:
    """The weakest claim, for an error that only reads like this kind's."""
    return [
        Claim(
            Weight.REMOTE, f"No known message, but it reads like this cause: {text}", remedy, True
        )
        for text in complaints(evidence, *vocabularies)
    ]
