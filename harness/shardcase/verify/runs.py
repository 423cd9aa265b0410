"""The text of a run: `RANKS: ARGUMENTS`, or several such legs joined by `;`."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from shardcase._support import masking
from shardcase.errors import BadInput
from shardcase.launch.options import MAX_WORLD_SIZE

_QUOTED_OR_SEPARATOR = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(;)""", re.DOTALL)


@dataclass(frozen=True)
class Leg:
    ranks: int
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class Run:
    text: str
    legs: tuple[Leg, ...]

    def describe(self, number: int) -> str:
        """One of its legs, for a message."""
        if len(self.legs) == 1:
            return repr(self.text)
        return f"leg {number + 1} of {self.text!r}"


def parse(text: str, shared: Sequence[str] = (), *, option: str = "--run") -> Run:
    """Quotes group words as in a shell, and nothing is expanded. Every leg begins with `shared`."""
    cuts = [found.start() for found in _QUOTED_OR_SEPARATOR.finditer(text) if found[1]]
    legs = []
    for start, stop in zip([-1, *cuts], [*cuts, len(text)], strict=True):
        leg = text[start + 1 : stop].strip()
        ranks, colon, arguments = leg.partition(":")
        if not (colon and re.fullmatch(r"-?[0-9]+", ranks.strip())):
            what = repr(leg) if leg else "an empty leg"
            raise BadInput(
                f"{option} {text!r}: {what} is not RANKS: ARGUMENTS, such as '4: --tp 2' or '1:'."
            )
        try:
            words = shlex.split(arguments)
        except ValueError as error:
            raise BadInput(f"{option} {text!r}: {str(error).lower()}.") from None
        masking.remember_arguments([*shared, *words])  # the script may print any of them
        legs.append(Leg(_checked(int(ranks), f"{option} {text!r}"), (*shared, *words)))
    return Run(text.strip(), tuple(legs))


def on_ranks(counts: str, shared: Sequence[str] = ()) -> list[Run]:
    """One run for each number in a list such as `2,4`."""
    if not re.fullmatch(r" *-?[0-9]+ *(, *-?[0-9]+ *)*", counts):
        raise BadInput(f"--ranks {counts!r} is not a list of numbers, such as 2,4.")
    return [parse(f"{_checked(int(count), '--ranks')}:", shared) for count in counts.split(",")]


def _checked(ranks: int, where: str) -> int:
    if not 1 <= ranks <= MAX_WORLD_SIZE:
        raise BadInput(f"{where}: a run has from 1 to {MAX_WORLD_SIZE} ranks, not {ranks}.")
    return ranks
