"""Causes that the failure's own error states, each with the remedy that fits its wording.

A `Wording` is looked for in the whole log, which suits a message that only a failure prints. Words
such as "No module named" are in the warnings of healthy jobs too, so a `Sign` is looked for only in
the error that ended the job.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from shardcase.diagnosis.failure import Manner
from shardcase.diagnosis.findings import Claim, Evidence, Weight, last_complaints

# An exception's line, and the few after it, which hold the rest of a long or a wrapped message.
_ERROR = re.compile(
    r"^[\w.]*(?:Error|Exception|Assertion)\b.*(?:\n(?!File |Traceback|During |The above ).*){0,3}",
    re.MULTILINE,
)
_MAX_ERROR = 1500


@dataclass(frozen=True)
class Sign:
    pattern: str
    """A regular expression. Its named groups fill the fields of the explanation and the remedy."""
    explanation: str
    remedy: str
    weight: Weight = Weight.LIKELY
    where: str = ""
    """For a message that says too little alone: a pattern that its traceback must hold too."""


def claims(evidence: Evidence, signs: Iterable[Sign]) -> Iterator[Claim]:
    """A claim for each sign that the error shows, in the order of `signs`."""
    errors, traceback = _error_of(evidence)
    for sign in signs:
        for error in errors:
            match = re.search(sign.pattern, error)
            if match and re.search(sign.where, traceback):
                fields = match.groupdict()
                explanation = sign.explanation.format_map(fields)
                remedy = sign.remedy.format_map(fields)
                yield Claim(sign.weight, explanation, remedy, guessed=sign.weight is Weight.REMOTE)
                break


@lru_cache(maxsize=1)
def _error_of(evidence: Evidence) -> tuple[list[str], str]:
    """The failure's error and those that it was chained to, each on one line, and its traceback."""
    failure = evidence.failure
    if failure and failure.manner is Manner.RAISED:
        traceback = failure.text.partition("\nTraceback \n")[0]
        errors = [*reversed(_ERROR.findall(traceback)), f"{failure.type}: {failure.message}"]
    elif not failure or failure.manner is Manner.UNTOLD:
        traceback = "\n".join(evidence.log.last_lines)
        errors = last_complaints(evidence.log)
        # A report may quote a message without its exception, wrapped over a few lines.
        if len(errors) == len(evidence.log.last_lines):
            errors.append(" ".join(errors))
    else:
        return [], ""
    return [" ".join(error.split())[:_MAX_ERROR] for error in errors], traceback
