"""Small phrases that the explanations share."""

from collections.abc import Iterable, Sequence


def some(names: Sequence[str], most: int = 3) -> str:
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"


def rank_list(ranks: Iterable[int]) -> str:
    """Such as `ranks 0-3` or `rank 2`."""
    ordered = sorted(ranks)
    if len(ordered) == 1:
        return f"rank {ordered[0]}"
    starts = [rank for rank in ordered if rank - 1 not in ordered]
    stops = [rank for rank in ordered if rank + 1 not in ordered]
    spans = (str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, stops, strict=True))
    return f"ranks {', '.join(spans)}"
