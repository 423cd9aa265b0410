"""What has to divide at the real size: the rules that several frameworks share.

Each problem gives its numbers, and the nearest values that work.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from shardcase.preflight.findings import Findings, Remark
from shardcase.preflight.launch import Launch
from shardcase.preflight.model import Model
from shardcase.results.preflight import Problem

_FARTHEST = 100_000


def nearest(value: int, works: Callable[[int], bool]) -> str:
    """The first values that work, below it and above it. 1 if there is none."""
    below = range(value - 1, max(0, value - _FARTHEST), -1)
    above = range(value + 1, value + _FARTHEST)
    found = [next(filter(works, side), None) for side in (below, above)]
    return " or ".join(str(number) for number in found if number) or "1"


def multiples(value: int, of: int) -> str:
    """The multiples on either side of a value that is none."""
    below = value // of * of
    return " or ".join(str(number) for number in (below, below + of) if number)


def undivided(what: str, size: int, degree: str, by: int) -> str:
    return f"{size} {what} do not divide by {degree} {by}: {size} % {by} = {size % by}."


@dataclass(frozen=True)
class Cut:
    """A size that tensor parallelism shares out."""

    what: str
    size: int
    may_be_copied: bool = False
    """Whether several ranks may share one, when there are more ranks than it has."""

    def fits(self, degree: int) -> bool:
        return self.size % degree == 0 or (self.may_be_copied and degree % self.size == 0)


def heads(model: Model, *, copies_kv: bool = False) -> list[Cut]:
    queries, kv = model.size("heads"), model.kv_heads
    cuts = []
    if queries:
        cuts.append(Cut("attention heads", queries))
    if kv and kv != queries:
        cuts.append(Cut("key/value heads", kv, copies_kv))
    return cuts


def _mlps(model: Model) -> dict[str, int | None]:
    return {"the MLP": model.mlp_width, "the shared expert": model.shared_expert_width}


def _widths(launch: Launch) -> dict[str, int | None]:
    """Experts that are spread over the ranks are not cut as well."""
    if launch.ep > 1:
        return _mlps(launch.model)
    return _mlps(launch.model) | {"an expert": launch.model.expert_width}


def features(widths: dict[str, int | None]) -> list[Cut]:
    return [Cut(f"features of {where}", width) for where, width in widths.items() if width]


def mlp_features(model: Model) -> list[Cut]:
    return features(_mlps(model))


def all_features(launch: Launch) -> list[Cut]:
    return features(_widths(launch))


def groups(model: Model, widths: dict[str, int | None]) -> list[Cut]:
    """A row-parallel layer is cut along its input, where a group must not straddle two ranks."""
    group, cuts = model.quantisation_group, []
    for where, width in widths.items():
        if group and width and width % group == 0:
            cuts.append(Cut(f"quantisation groups of {where} ({width} / {group})", width // group))
    return cuts


def dense_groups(model: Model) -> list[Cut]:
    return groups(model, _mlps(model) | {"attention's output": model.attention_width})


def all_groups(launch: Launch) -> list[Cut]:
    widths = _widths(launch) | {"attention's output": launch.model.attention_width}
    return groups(launch.model, widths)


def even_degrees(launch: Launch, cuts: Sequence[Cut], degree: int) -> str:
    """The degrees next to this one that fit every size, and the world."""
    others = launch.model_ranks // launch.tp

    def works(number: int) -> bool:
        return launch.world_size % (number * others) == 0 and all(c.fits(number) for c in cuts)

    return nearest(degree, works)


def cut_evenly(
    launch: Launch, cuts: Sequence[Cut], name: str = "tp", degree: int | None = None
) -> Iterator[Problem]:
    degree = degree or launch.tp
    for cut in cuts:
        if not cut.fits(degree):
            yield Problem(
                explanation=undivided(cut.what, cut.size, name, degree),
                remedy=f"Use {name} {even_degrees(launch, cuts, degree)}.",
            )


def of_every_launch(launch: Launch) -> Findings:
    """What holds whichever framework runs it."""
    for conflict in launch.conflicts:
        yield Problem(explanation=conflict, remedy="Give the value once, or the same in both.")
    model, tp = launch.model, launch.tp
    queries, kv = model.size("heads"), model.kv_heads
    if queries and kv and queries % kv:
        yield Problem(
            explanation=undivided("attention heads", queries, "the key/value heads,", kv),
            remedy=f"Use {nearest(kv, lambda number: queries % number == 0)} key/value heads.",
        )
    rows = model.size("vocabulary")
    if rows and rows % tp:
        yield Remark(
            f"{undivided('rows of the vocabulary', rows, 'tp', tp)} Code that cuts the embedding "
            f"evenly, as Megatron's does, needs it padded to {rows + -rows % tp}."
        )


def evenly(launch: Launch) -> Findings:
    """The rules of a framework that cuts everything into equal parts."""
    yield from grid(launch)
    cuts = [*heads(launch.model), *all_features(launch), *all_groups(launch)]
    yield from cut_evenly(launch, cuts)
    yield from sequence_heads(launch)
    yield from stages(launch)
    yield from experts(launch, launch.world_size // launch.pp)


def grid(launch: Launch) -> Iterator[Problem]:
    ranks, together = launch.world_size, launch.model_ranks
    if ranks % together == 0:
        return
    factors = f"tp {launch.tp} x pp {launch.pp}"
    if launch.sp > 1:
        factors += f" x sequence {launch.sp}"
    if launch.cp > 1:
        factors += f" x context {launch.cp}"
    yield Problem(
        explanation=f"World size {ranks} is not a multiple of {factors} = {together}.",
        remedy=f"Use {multiples(ranks, together)} ranks.",
    )


def batch(launch: Launch, dp: int, ranks: str = "data-parallel size") -> Iterator[Problem]:
    """What is not given is derived by floor division, and the product must then be the batch."""
    total, micro, steps = launch.batch, launch.micro_batch, launch.accumulation
    if not total or launch.world_size % launch.model_ranks:
        return
    unit = (micro or 1) * (steps or 1) * dp
    product = f"{ranks} {dp}"
    if steps:
        product = f"accumulation {steps} x {product}"
    if micro:
        product = f"micro-batch {micro} x {product}"
    if micro or steps:
        product += f" = {unit}"
    if micro and steps and total != unit:
        remedy = f"Set the batch to {unit}"
        if total % (micro * dp) == 0:
            remedy += f", or the accumulation to {total // (micro * dp)}"
        yield Problem(explanation=f"The batch is {total}, but {product}.", remedy=f"{remedy}.")
    elif total % unit:
        yield Problem(
            explanation=f"The batch of {total} is not a multiple of {product}.",
            remedy=f"Set the batch to {multiples(total, unit)}.",
        )


def sequence_heads(launch: Launch) -> Iterator[Problem]:
    """Inside attention, Ulysses gives each rank the whole sequence of some of the heads."""
    cuts = heads(launch.model, copies_kv=True)

    def works(degree: int) -> bool:
        return launch.world_size % degree == 0 and all(cut.fits(degree) for cut in cuts)

    for cut in cuts:
        if not cut.fits(launch.sp):
            yield Problem(
                explanation=undivided(cut.what, cut.size, "the sequence-parallel size", launch.sp),
                remedy=f"Use a sequence-parallel size of {nearest(launch.sp, works)}.",
            )


def even_stages(launch: Launch, layers: int) -> str:
    others = launch.model_ranks // launch.pp
    return nearest(launch.pp, lambda pp: layers % pp == 0 and not launch.world_size % (pp * others))


def stages(launch: Launch) -> Iterator[Problem]:
    layers = launch.model.size("layers")
    if not layers or layers % launch.pp == 0:
        return
    remedy = f"Use pp {even_stages(launch, layers)}"
    if layers > launch.pp:
        remedy += ", or give each stage its number of layers"
    yield Problem(explanation=undivided("layers", layers, "pp", launch.pp), remedy=f"{remedy}.")


def experts(launch: Launch, ranks: int) -> Iterator[Problem]:
    """`ranks` is how many there are to spread one layer's experts over."""
    ep, count = launch.ep, launch.model.experts
    if ep == 1:
        return
    if not count:
        yield Problem(
            explanation=f"ep is {ep}, but {launch.model.file.path} has no experts.",
            remedy="Leave --ep out.",
        )
        return
    for what, size in ("experts", count), ("ranks that hold the experts", ranks):
        if size % ep:
            others = nearest(ep, lambda number: count % number == 0 and ranks % number == 0)
            yield Problem(explanation=undivided(what, size, "ep", ep), remedy=f"Use ep {others}.")
