"""The cases that a log matches, or that illustrate a finding.

Only the few keys needed are read, unvalidated: building the schema and validating every case would
be a large share of a diagnosis's time. `shardcase list` is what reports a faulty case.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardcase._support import paths
from shardcase._support.toml import read_toml
from shardcase.diagnosis.checkpoints.metadata import sequence, table
from shardcase.diagnosis.findings import Claim, Finding, Weight
from shardcase.diagnosis.log import Log
from shardcase.errors import BadInput

_WINDOW = 1000
"""A case's pattern sees this much at a time, which bounds what a careless one can cost."""
_OF_ANY_PROGRAM = re.compile(
    r"\w+ index out of range|'NoneType' object|(?:\w+ )?division by zero|pop from empty"
    r"|(?:too many|not enough) values to unpack|\w+\(\) arg(?:ument)? is an empty|\w+\(\) iterable"
)
"""Python's own messages. Without the case's frame, they say nothing of a cause."""


@dataclass(frozen=True)
class Signature:
    type: str
    patterns: tuple[str, ...]
    frame: str


@dataclass(frozen=True)
class Entry:
    id: str
    title: str
    cause: str
    remedy: str
    tags: tuple[str, ...]
    signatures: tuple[Signature, ...]


def read_corpus(extra: Iterable[Path] = ()) -> tuple[list[Entry], list[str]]:
    """The current cases, and a warning for each that cannot be read."""
    roots = [paths.data("cases"), *extra]
    files = [folder / "case.toml" for root in roots for folder in paths.case_folders(root)]
    entries: dict[str, Entry] = {}
    warnings = []
    for file in files:
        try:
            data = read_toml(file)
            if not data.get("deprecated"):
                entry = _entry(file.parent.name, data)
                entries.setdefault(entry.id, entry)
        except (BadInput, ValueError, re.error) as error:
            warnings.append(f"{file} is left out: {error}")
    return list(entries.values()), warnings


def _entry(case_id: str, data: dict[str, Any]) -> Entry:
    """What diagnose needs of one case.toml. A bad pattern raises here, and not in a search."""
    signatures = []
    for variant in table(data.get("variants")).values():
        for signature in map(table, sequence(table(variant).get("signatures"))):
            if all(signature.get(key) for key in ("type", "message", "frame")):
                patterns = tuple(map(str, sequence(signature["message"]) or [signature["message"]]))
                for pattern in patterns:
                    re.compile(pattern)
                signatures.append(
                    Signature(str(signature["type"]), patterns, str(signature["frame"]))
                )
    title, cause, remedy = (
        " ".join(str(data.get(key, "")).split()) for key in ("title", "cause", "remedy")
    )
    tags = tuple(map(str, sequence(data.get("tags"))))
    return Entry(case_id, title, cause, remedy, tags, tuple(signatures))


def known_cases(
    log: Log, corpus: list[Entry], findings: list[Finding], kinds: set[str]
) -> Iterator[Finding]:
    """A finding for each case whose signature the log shows."""
    found = {finding.kind: finding.claim.weight for finding in findings}
    for entry in corpus:
        matches = [match for signature in entry.signatures if (match := _match(log, signature))]
        if not matches:
            continue
        weight, how = max(matches)
        # Many causes share one error, so a match is no surer than the cause that the case shows.
        if illustrated := kinds.intersection(entry.tags):
            support = max(found.get(kind, 0) for kind in illustrated)
            if not support and (findings or weight < Weight.CERTAIN):
                continue
            weight = Weight(min(weight, support or Weight.LIKELY))
        explanation = f"{entry.title.rstrip('.')}. The log has this case's {how}. {entry.cause}"
        claim = Claim(weight, explanation.strip(), entry.remedy or "None is known.")
        yield Finding("known-case", claim, (entry.id,))


def _match(log: Log, signature: Signature) -> tuple[Weight, str] | None:
    """How surely the log shows a signature, and the words for what of it the log has."""
    messages = [
        error.message
        for error in log.errors
        if error.type.endswith(signature.type.rpartition(".")[2])
        and all(_holds(pattern, error.message) for pattern in signature.patterns)
    ]
    if not messages:
        return None
    if log.passed_through(signature.frame):
        return Weight.CERTAIN, f"{signature.type}, message and frame ({signature.frame})"
    package, _, inside = signature.frame.partition("/")
    # Packages get renamed and vendored, and keep their layout.
    if "/" in inside and log.passed_through(f"/{inside}"):
        return Weight.LIKELY, f"{signature.type}, message and frame, under another package's name"
    if all(map(_OF_ANY_PROGRAM.match, messages)):
        return None
    if log.passed_through(f"{package}/"):
        return Weight.POSSIBLE, f"{signature.type} and message, from another place in {package}"
    if not log.frames:
        return Weight.REMOTE, f"{signature.type} and message, but no traceback to confirm it"
    return None


def _holds(pattern: str, message: str) -> bool:
    # Indentation is gone from the text, and a line may have been wrapped at a space or in a word.
    pieces = _pieces(pattern.replace(r"\n\t", r"\s"))
    return any(
        _in_order(pieces, text, start, start + _WINDOW)
        for text in {message, message.replace("\n", " "), message.replace("\n", "")}
        for start in range(0, len(text), _WINDOW // 2)
    )


def _pieces(pattern: str) -> list[re.Pattern[str]]:
    """The parts between a pattern's `.*`, which in one search would backtrack on each other."""
    if "|" not in pattern and "(?" not in pattern:
        with suppress(re.error):
            return [re.compile(piece, re.MULTILINE) for piece in re.split(r"\.\*\??", pattern)]
    return [re.compile(pattern, re.MULTILINE)]


def _in_order(pieces: list[re.Pattern[str]], text: str, start: int, stop: int) -> bool:
    for piece in pieces:
        if not (match := piece.search(text, start, stop)):
            return False
        start = match.end()
    return True
