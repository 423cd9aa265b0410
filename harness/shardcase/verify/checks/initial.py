"""Whether a run's other initial weights are only another draw from the reference's distribution.

If so, the run is given the reference's. That would remove any fault in how its own came about, so
each such fault is looked for first: another distribution, copies where there should be independent
draws, independent draws where there should be copies, and a load that did not happen.
"""

import math
from collections.abc import Iterator

from shardcase._support.wording import counted, some
from shardcase.results.verification import Divergence
from shardcase.tracing.trace import HeldWeight, Resemblance
from shardcase.verify.evidence import Reference, Step, Trace
from shardcase.verify.findings import diverged

_FEW = 16
"""Fewer elements than this say nothing of a distribution."""
_ROUNDED = 0.9999


def same_names(reference: Reference, leg: Trace) -> bool:
    """Otherwise a name may mean another layer, as where each pipeline stage counts from 0."""
    named = {number for _, _, weight in leg.weights() for number in weight.namesakes}
    return reference.used <= named


def _shards(reference: Reference, weight: HeldWeight) -> float:
    """Into how many plain tensors of its size its namesake is cut."""
    if not weight.namesakes:
        return 1
    return reference.parameters[weight.namesakes[0]].size / math.prod(weight.shape)


def _elsewhere(reference: Reference, leg: Trace) -> Iterator[tuple[int, str, HeldWeight]]:
    """The run's random weights that do not have their namesakes' values."""
    by_name = same_names(reference, leg)
    for rank, name, weight in leg.weights():
        if weight.constant or not weight.used:
            continue
        homes = {piece.parameter for piece in weight.pieces}
        if not weight.found or (by_name and weight.namesakes and homes - set(weight.namesakes)):
            yield rank, name, weight


def drawn_anew(reference: Reference, leg: Trace) -> bool:
    """Whether the run looks as if it only started from other random numbers.

    Once two runs draw differently, all later weights differ, or at least all the shards. One layer
    of many that differs is a fault.
    """
    other = list(_elsewhere(reference, leg))
    if not other or other_distribution(reference, leg):
        return False
    if all(_shards(reference, weight) != 1 for _, _, weight in other):
        return True
    random = {name for _, name, weight in leg.weights() if weight.used and not weight.constant}
    names = {name for _, name, _ in other}
    return len(names) > 1 and 3 * len(names) >= len(random)


def other_distribution(reference: Reference, leg: Trace) -> str | None:
    """A sentence on the first weight that cannot have come from its namesake's initialiser."""
    if not same_names(reference, leg):
        return None
    for _, name, weight in leg.weights():
        if weight.used and weight.resemblance and (how := _unlike(weight.resemblance)):
            return f"The run's {name} is no other draw of the same kind: {how}."
    return None


def _unlike(found: Resemblance) -> str | None:
    is_constant = found.size > 1 and not (found.spread and found.their_spread)
    if found.size < _FEW and not is_constant:
        return None
    chance = 6 / math.sqrt(found.size)
    if not found.their_spread / (1 + chance) <= found.spread <= found.their_spread * (1 + chance):
        return (
            f"its standard deviation is {found.spread:.3g}, and the reference's is "
            f"{found.their_spread:.3g}"
        )
    if abs(found.shift) > 1.5 * chance * found.their_spread:
        return f"its mean is {found.shift:+.3g} from the reference's"
    if found.correlation > _ROUNDED:
        return "it is nearly the same, as if it had passed through a coarser type"
    if abs(found.correlation) >= chance:
        return f"its correlation with the reference's is {found.correlation:.2g}"
    return None


def unequal_replicas(reference: Reference, leg: Trace) -> Divergence | None:
    """Copies of a whole parameter that start out different, whatever the reference started from."""
    if not same_names(reference, leg):
        return None
    copies: dict[tuple[int, str], dict[int, int]] = {}
    for rank, _, weight in leg.weights():
        if len(weight.namesakes) == 1 and weight.used:
            number = weight.namesakes[0]
            if weight.shape == reference.parameters[number].shape:
                copies.setdefault((number, weight.share), {})[rank] = weight.checksum
    unequal = {key: held for key, held in copies.items() if len(set(held.values())) > 1}
    if not unequal:
        return None
    ranks = {r for held in unequal.values() for r in held if held[r] != held[min(held)]}
    numbers = list(dict.fromkeys(number for number, _ in unequal))
    differences = Step(reference, leg, leg.start).weights
    errors = [w.difference.error() for _, w in differences if w.parameter == numbers[0]]
    cause = "they were not seeded alike or broadcast"
    if leg.start:
        cause = "not every rank loaded them"
    count = counted(len(numbers), "parameter")
    text = f"The ranks start with different copies of {count}: {cause}."
    names = reference.names(numbers)
    return diverged(leg.start, "replicas", names, ranks, max(errors, default=1.0), 0.0, text)


def wrongly_shared(reference: Reference, leg: Trace) -> Divergence | None:
    """Shards or layers that are copies of one another, or replicas of a shard that are not."""
    if not same_names(reference, leg):
        return None
    held: dict[int, list[tuple[int, HeldWeight]]] = {}
    for rank, _, weight in leg.weights():
        is_random = not weight.constant and math.prod(weight.shape) >= 4
        if is_random and weight.used and len(weight.namesakes) == 1:
            held.setdefault(weight.namesakes[0], []).append((rank, weight))
    copied, apart = [], []
    for number, copies in held.items():
        distinct = len({weight.checksum for _, weight in copies})
        places = len({weight.share for _, weight in copies})
        wanted = places * math.ceil(_shards(reference, copies[0][1]) - 1e-9)
        repeats = any(weight.resemblance and weight.resemblance.repeats for _, weight in copies)
        if repeats or distinct < min(wanted, len(copies)):
            copied.append(number)
        elif distinct > wanted and len({tuple(weight.shape) for _, weight in copies}) == 1:
            apart.append(number)
    if copied:
        kind, numbers = "initial-weights", copied
        text = (
            f"The shards of {counted(len(copied), 'parameter')} are copies of one another: the "
            "ranks drew them from the same seed. Draw the whole weight and slice it, or give each "
            "shard a seed of its own."
        )
    elif apart:
        kind, numbers = "replicas", apart
        text = (
            f"Ranks that hold the same shard of {counted(len(apart), 'parameter')} start with "
            "different values for it: they were not seeded alike or broadcast."
        )
    elif numbers := _repeated_layers(reference, held):
        kind = "initial-weights"
        text = (
            f"{some(reference.names(numbers))} start as copies of one another, and differ in the "
            "reference: they were drawn from the same seed."
        )
    else:
        return None
    ranks = [rank for rank, _ in held[numbers[0]]]
    return diverged(leg.start, kind, reference.names(numbers), ranks, 1.0, 0.0, text)


def _repeated_layers(
    reference: Reference, held: dict[int, list[tuple[int, HeldWeight]]]
) -> list[int]:
    owners: dict[int, dict[int, int]] = {}
    for number, copies in held.items():
        for _, weight in copies:
            owners.setdefault(weight.checksum, {})[reference.parameters[number].checksum] = number
    return next((sorted(alike.values()) for alike in owners.values() if len(alike) > 1), [])


def not_loaded(reference: Reference, leg: Trace) -> Divergence | None:
    """Weights that `load_state_dict` fills in the reference, and not in the run."""
    missed = [
        (rank, weight.namesakes[0])
        for rank, _, weight in _elsewhere(reference, leg)
        if weight.namesakes and reference.was_loaded(weight.namesakes[0]) and not weight.loaded
    ]
    return _not_random(
        reference,
        leg,
        missed,
        "The reference loads {count} from a state dict, and the run does not. Check that the keys "
        "match, and look for strict=False.",
    )


def not_drawn(reference: Reference, redrawn: Trace, leg: Trace) -> Divergence | None:
    """`redrawn` is the reference with other random numbers, which change no loaded weight."""
    fixed = []
    for rank, _, weight in _elsewhere(reference, leg):
        for number in weight.namesakes[:1]:
            parameter = reference.parameters[number]
            holder, name = next(iter(parameter.holders.items()))
            if _checksum(redrawn, holder, name) == parameter.checksum:
                fixed.append((rank, number))
    return _not_random(
        reference,
        leg,
        fixed,
        "The reference does not draw {count} at random, and the run has other values for them: it "
        "did not load them, or loaded others.",
    )


def run_not_drawn(reference: Reference, redrawn: Trace, leg: Trace) -> Divergence | None:
    """The same question of the run. `redrawn` is its first leg with other random numbers."""
    fixed = [
        (rank, weight.namesakes[0])
        for rank, name, weight in _elsewhere(reference, leg)
        if weight.namesakes and _checksum(redrawn, rank, name) == weight.checksum
    ]
    return _not_random(
        reference,
        leg,
        fixed,
        "The reference draws {count} at random, and the run does not: it loaded them from "
        "somewhere, or never initialised them.",
    )


def _checksum(trace: Trace, rank: int, name: str) -> int | None:
    if rank not in trace.ranks or name not in trace.ranks[rank].layout.recorded_weights:
        return None
    return trace.ranks[rank].layout.recorded_weights[name].checksum


def _not_random(
    reference: Reference, leg: Trace, found: list[tuple[int, int]], text: str
) -> Divergence | None:
    """`found` has ranks and parameters."""
    if not found:
        return None
    names, ranks = reference.names(number for _, number in found), (rank for rank, _ in found)
    text = text.format(count=counted(len(names), "parameter"))
    return diverged(leg.start, "initial-weights", names, ranks, 1.0, 0.0, text)
