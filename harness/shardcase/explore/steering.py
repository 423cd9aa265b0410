"""Which configuration to run next.

Drawing a configuration takes a few milliseconds, and running one takes a second. So the search
draws many, and runs the one that brings most labels together for the first time: pairs above all,
and then triples.

An example ends at its first failure, so one that ends in a finding covers nothing. A configuration
with the labels of an earlier finding is a *suspect*. Suspects are rationed, and not left out: those
labels are often wider than the fault, and another fault may have them too. Only a finding that has
hung is avoided altogether, since each repeat would wait for its deadline.
"""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

from shardcase.corpus.loading import Property
from shardcase.corpus.schema import Configuration
from shardcase.results.schema import LeftPair, Pairs, Tried

Label = tuple[str, str]
"""An axis, and a value on it."""
Combination = tuple[Label, ...]

_INVALID = "invalid since"
"""One more axis, which only invalid configurations have. Its values are the reasons."""
_REPEATS = 0.1
"""The share of examples that may end in a finding that the search has seen already."""
_PAIR_IN_TRIPLES = 30
_AFTER_A_FINDING = 0.2
"""What is left of a combination's worth when an example with it ends early."""
_FINALISTS = 10
"""Triples are too many to count for all. So many of the best by pairs compete, and so many more."""


@dataclass(eq=False)
class Candidate:
    config: Configuration
    seed: int
    """Of the round that drew it. Hypothesis must draw it again in order to shrink it."""
    labels: tuple[Label, ...]
    invalid: bool
    suspected_of: list[str] = field(default_factory=list)
    pairs: float = 0
    """What its pairs are still worth."""


@dataclass
class _Region:
    """The labels under which a finding appears, and how the examples with them have ended."""

    when: Mapping[str, Sequence[str]]
    stopped: int = 1
    through: int = 0

    def holds(self, labels: Iterable[Label]) -> bool:
        given = dict(labels)
        return all(given[axis] in values for axis, values in self.when.items())

    @property
    def chance(self) -> float:
        """That the next example gets past it, by the rule of succession."""
        return (self.through + 1) / (self.through + self.stopped + 2)


class _Worth:
    """What it is worth to run each combination: 1 at first, and 0 once it is covered.

    It falls with each example that ends early, so the search gives up on what it cannot reach.
    """

    def __init__(self) -> None:
        self._worth: dict[Combination, float] = {}
        self.holders: dict[Combination, list[Candidate]] = defaultdict(list)
        """The candidates that have each pair."""

    def of(self, combination: Combination) -> float:
        return self._worth.get(combination, 1)

    def offer(self, candidate: Candidate) -> None:
        for pair in itertools.combinations(candidate.labels, 2):
            self.holders[pair].append(candidate)
            candidate.pairs += self.of(pair)

    def scale(self, combinations: Iterable[Combination], factor: float) -> None:
        for combination in combinations:
            if before := self.of(combination):
                self._worth[combination] = before * factor
                for candidate in self.holders.get(combination, ()):
                    candidate.pairs -= before * (1 - factor)


def _triples(candidate: Candidate) -> Iterator[Combination]:
    """An invalid configuration should stop at set-up, so only the triples with its reason count."""
    if not candidate.invalid:
        return itertools.combinations(candidate.labels, 3)
    *labels, reason = candidate.labels
    return ((*pair, reason) for pair in itertools.combinations(labels, 2))


class Steering:
    def __init__(self, prop: Property, random: Random) -> None:
        self._property, self._random = prop, random
        self._seen: dict[str, Candidate] = {}
        self._waiting: dict[str, Candidate] = {}
        # A refusal says nothing of how its labels work together, so it covers no valid pair.
        self._valid, self._invalid = _Worth(), _Worth()
        self._regions = {name: _Region(known.when) for name, known in prop.file.known.items()}
        self._ended: dict[Combination, set[str | None]] = defaultdict(set)
        """For each pair, the findings in which its examples ended. None stands for a skip."""
        self._findings: Counter[str] = Counter()
        self._hung: set[str] = set()
        self._examples = 0

    @property
    def has_candidates(self) -> bool:
        return bool(self._waiting)

    def offer(self, config: Configuration, seed: int) -> bool:
        """Add a candidate. False if it has been offered before."""
        if (brief := config.brief) in self._seen:
            return False
        given, reason = self._property.labels(config), self._property.space.invalid(config)
        labels = [(axis, given[axis]) for axis in self._property.file.coverage]
        if reason:
            labels.append((_INVALID, reason))
        candidate = Candidate(config, seed, tuple(labels), invalid=bool(reason))
        candidate.suspected_of = [name for name, r in self._regions.items() if r.holds(labels)]
        self._worth(candidate).offer(candidate)
        self._seen[brief] = self._waiting[brief] = candidate
        return True

    def _worth(self, candidate: Candidate) -> _Worth:
        return self._invalid if candidate.invalid else self._valid

    def avoid(self, finding: str, when: Mapping[str, Sequence[str]]) -> None:
        """Steer away from a new finding too."""
        region = self._regions[finding] = _Region(when)
        for candidate in self._waiting.values():
            if region.holds(candidate.labels):
                candidate.suspected_of.append(finding)

    def forget(self, finding: str) -> None:
        """Stop steering away from a known finding that this release does not have."""
        del self._regions[finding]
        for candidate in self._seen.values():
            if finding in candidate.suspected_of:
                candidate.suspected_of.remove(finding)

    def choose(self) -> Candidate:
        waiting = list(self._waiting.values())
        clear = [each for each in waiting if not each.suspected_of]
        suspects = [each for each in waiting if each.suspected_of]
        quick = [each for each in suspects if self._hung.isdisjoint(each.suspected_of)]
        if clear or quick:
            suspects = quick
        repeats = self._findings.total() - len(self._findings)
        if clear and repeats >= _REPEATS * self._examples:
            suspects = []
        finalists = []
        for group, invalid in itertools.product((clear, suspects), (False, True)):
            alike = [each for each in group if each.invalid == invalid]
            finalists += self._random.sample(alike, min(_FINALISTS, len(alike)))
            finalists += heapq.nlargest(_FINALISTS, alike, key=lambda c: c.pairs * self._chance(c))
        return max(finalists, key=self._score)

    def _chance(self, candidate: Candidate) -> float:
        chance = 1.0
        for name in candidate.suspected_of:
            chance *= self._regions[name].chance
        return chance

    def _score(self, candidate: Candidate) -> float:
        triples = sum(map(self._worth(candidate).of, _triples(candidate)))
        return (_PAIR_IN_TRIPLES * candidate.pairs + triples) * self._chance(candidate)

    def note(self, config: Configuration, tried: Tried) -> None:
        """Learn from an example, whether or not it was chosen here."""
        self.offer(config, seed=0)
        candidate = self._waiting.pop(config.brief)
        self._examples += 1
        pairs = list(itertools.combinations(candidate.labels, 2))
        if tried.finding or tried.outcome == "skipped":
            self._worth(candidate).scale([*pairs, *_triples(candidate)], _AFTER_A_FINDING)
            for pair in pairs:
                self._ended[pair].add(tried.finding)
        else:
            self._worth(candidate).scale([*pairs, *_triples(candidate)], 0)
            self._invalid.scale(pairs, 0)
        if tried.finding:
            self._findings[tried.finding] += 1
            if tried.outcome == "hang":
                self._hung.add(tried.finding)
        for name in candidate.suspected_of:
            if tried.finding:
                self._regions[name].stopped += 1
            elif tried.outcome == "passed":
                self._regions[name].through += 1

    def pairs(self) -> Pairs:
        """How many pairs of labels are covered, and why each of the others is not."""
        axes = [
            [(axis, v) for v in values] for axis, values in self._property.file.coverage.items()
        ]
        declared = (p for two in itertools.combinations(axes, 2) for p in itertools.product(*two))
        result = Pairs()
        for pair in dict.fromkeys([*declared, *self._invalid.holders]):
            worth = self._valid if pair in self._valid.holders else self._invalid
            ended, labels = self._ended.get(pair, set()), dict(pair)
            if not worth.of(pair):
                result.covered += 1
            elif pair not in worth.holders:
                result.never_drawn.append(labels)
            elif findings := sorted(name for name in ended if name):
                result.left.append(LeftPair(labels=labels, why="hidden", findings=findings))
            elif ended:
                result.left.append(LeftPair(labels=labels, why="skipped"))
            else:
                result.left.append(LeftPair(labels=labels, why="untried"))
        return result
