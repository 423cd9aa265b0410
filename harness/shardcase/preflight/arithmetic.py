"""What has to divide, and what cannot be combined, at the real size."""

from collections.abc import Callable, Iterator
from math import prod

from shardcase.preflight.files import AUTO
from shardcase.preflight.launch import BATCH_KEYS, Launch
from shardcase.results.preflight import Problem, Remark

Findings = Iterator[Problem | Remark]
_FARTHEST = 100_000


def check(launch: Launch) -> Findings:
    for conflict in launch.conflicts:
        yield Problem(explanation=conflict, remedy="Give the value once, or the same in both.")
    yield from _grid(launch)
    if not launch.world_size % launch.model_ranks:
        yield from batch(launch, launch.dp)
    yield from _tensor_parallel(launch)
    yield from _pipeline(launch)
    yield from _experts(launch)
    if launch.deepspeed:
        yield from _deepspeed(launch)


def nearest(value: int, works: Callable[[int], bool]) -> str:
    """The first values that work, below it and above it."""
    sides = range(value - 1, max(0, value - _FARTHEST), -1), range(value + 1, value + _FARTHEST)
    return " or ".join(str(n) for side in sides if (n := next(filter(works, side), None)))


def _multiples(value: int, of: int) -> str:
    return " or ".join(str(n) for n in (value // of * of, -(-value // of) * of) if n)


def _undivided(what: str, size: int, degree: str, by: int) -> str:
    return f"{size} {what} do not divide by {degree} {by}: {size} % {by} = {size % by}."


def _grid(launch: Launch) -> Findings:
    ranks, together = launch.world_size, launch.model_ranks
    if ranks % together:
        sequence = f" x sequence {launch.sp}" * (launch.sp > 1)
        yield Problem(
            explanation=f"World size {ranks} is not a multiple of tp {launch.tp} x pp {launch.pp}"
            f"{sequence} = {together}.",
            remedy=f"Use {_multiples(ranks, together)} ranks.",
        )
    if not launch.accelerate:
        return
    if launch.nodes and ranks % launch.nodes:
        yield Problem(
            explanation=_undivided("processes", ranks, "num_machines", launch.nodes),
            remedy=f"num_processes counts all machines. Use {_multiples(ranks, launch.nodes)}.",
        )
    grid = "parallelism_config.parallelism_config_dp_{}_size"
    sizes = [launch.accelerate.count(grid.format(n), 0) or 1 for n in ("replicate", "shard")]
    total = prod(sizes) * together
    if launch.engine == "fsdp" and total not in (1, ranks):
        yield Problem(
            explanation=f"parallelism_config describes {sizes[0]} replicas x {sizes[1]} shards x "
            f"{together} = {total} ranks, and the world size is {ranks}.",
            remedy=f"Use {total} ranks, or sizes whose product is {ranks}.",
        )


def batch(launch: Launch, dp: int) -> Iterator[Problem]:
    """DeepSpeed derives what is missing by floor division, and then asserts the product."""
    total, micro, steps = launch.batch, launch.micro_batch, launch.accumulation
    file = launch.deepspeed
    if file and not (total or micro or AUTO in map(file.get, BATCH_KEYS[:2])):
        if not (launch.framework or launch.accelerate):  # these fill it in themselves
            yield Problem(
                explanation=f"{file.path} gives neither {BATCH_KEYS[0]} nor {BATCH_KEYS[1]}.",
                remedy='Give one of them, or "auto" under Trainer. If the script adds it, say so '
                "with --micro-batch.",
            )
        return
    if not total:
        return
    unit = (micro or 1) * (steps or 1) * dp
    factors = [f"micro-batch {micro}"] * bool(micro) + [f"accumulation {steps}"] * bool(steps)
    product = f"{' x '.join([*factors, f'data-parallel size {dp}'])}"
    product += f" = {unit}" * bool(factors)
    if micro and steps and total != unit:
        fits, rest = divmod(total, micro * dp)
        other = "" if rest else f", or the accumulation to {fits}"
        yield Problem(
            explanation=f"The batch is {total}, but {product}.",
            remedy=f"Set the batch to {unit}{other}.",
        )
    elif total % unit:
        yield Problem(
            explanation=f"The batch of {total} is not a multiple of {product}.",
            remedy=f"Set the batch to {_multiples(total, unit)}.",
        )


def _tensor_parallel(launch: Launch) -> Findings:
    model, tp = launch.model, launch.tp
    heads, kv = model.size("heads"), model.kv_heads
    if heads and kv and heads % kv:
        yield Problem(
            explanation=_undivided("attention heads", heads, "the key/value heads,", kv),
            remedy=f"Use {nearest(kv, lambda n: not heads % n)} key/value heads.",
        )
    if tp == 1:
        return
    # Megatron copies a key/value head to the ranks that share it, and also cuts experts that
    # are spread by ep. transformers does neither.
    megatron = launch.framework == "megatron"
    sizes = {"attention heads": heads, "key/value heads": kv if kv != heads else None}
    sizes["features of the MLP"] = model.size("inner")
    if megatron or launch.ep == 1:
        sizes["features of an expert"] = model.size("expert_inner")
    groups = _quantised_rows(launch)

    def fails(degree: int) -> dict[str, int]:
        return {
            what: size
            for what, size in (sizes | groups).items()
            if size and size % degree
            if not (megatron and what == "key/value heads" and not degree % size)
        }

    others = nearest(tp, lambda n: not fails(n) and not launch.world_size % (n * launch.pp))
    for what, size in fails(tp).items():
        text = _undivided(what, size, "tp", tp)
        if launch.autotp and what not in groups and size >= tp and (kv or tp) >= tp:
            yield Remark(f"{text} AutoTP gives the ranks unequal shares. tp {others} is even.")
        else:
            yield Problem(explanation=text, remedy=f"Use tp {others or 1}.")
    if (rows := model.size("vocabulary")) and rows % tp:
        text = _undivided("rows of the vocabulary", rows, "tp", tp)
        yield Remark(
            f"{text} Code that cuts the embedding evenly, as Megatron's does, needs it padded to "
            f"{-(-rows // tp) * tp}."
        )


def _quantised_rows(launch: Launch) -> dict[str, int | None]:
    """A row-parallel layer is cut along its input, where a group must not straddle two ranks."""
    model = launch.model
    settings = model.file.table("quantization_config")
    block = settings.get("weight_block_size")
    group = block[-1] if isinstance(block, list) and block else settings.get("group_size")
    if type(group) is not int or group < 1:
        return {}
    widths = {"the MLP": model.size("inner"), "attention's output": model.size("hidden")}
    return {
        f"quantisation groups of {where} ({width} / {group})": width // group
        for where, width in widths.items()
        if width and not width % group
    }


def _pipeline(launch: Launch) -> Findings:
    pp, layers = launch.pp, launch.model.size("layers")
    if pp == 1:
        return
    if launch.deepspeed and launch.stage >= 2:
        yield Problem(
            explanation=f"DeepSpeed refuses ZeRO stage {launch.stage} with pp {pp}.",
            remedy="Use stage 0 or 1, or no pipeline.",
        )
    if not (layers and layers % pp):
        return
    others = nearest(pp, lambda n: not layers % n and not launch.world_size % (n * launch.tp))
    text = _undivided("layers", layers, "pp", pp)
    if launch.deepspeed and launch.framework != "megatron" and layers > pp:
        yield Remark(
            f"{text} DeepSpeed's pipeline takes uneven stages, and Megatron's needs them even. "
            f"pp {others} is even."
        )
    else:
        uneven = ", or give each stage its number of layers" * (layers > pp)
        yield Problem(explanation=text, remedy=f"Use pp {others or 1}{uneven}.")


def _experts(launch: Launch) -> Findings:
    ep, experts = launch.ep, launch.model.experts
    if ep == 1:
        return
    if not experts:
        yield Problem(
            explanation=f"ep is {ep}, but {launch.model.file.path} has no experts.",
            remedy="Leave --ep out.",
        )
        return
    # Megatron also cuts each expert by tp. Elsewhere, experts are spread over a stage's ranks.
    megatron = launch.framework == "megatron"
    ranks = launch.world_size // launch.pp // (launch.tp if megatron else 1)
    unit = launch.tp if launch.engine == "transformers" and not launch.framework else 1
    others = nearest(ep, lambda n: not (experts % n or ranks % n or n % unit))
    remedy = f"Use ep {others or 1}."
    if experts % ep:
        yield Problem(explanation=_undivided("experts", experts, "ep", ep), remedy=remedy)
    if ranks % ep:
        text = _undivided("ranks that hold the experts", ranks, "ep", ep)
        yield Problem(explanation=text, remedy=remedy)
    if ep % unit:
        yield Remark(f"transformers needs ep {ep} to be a multiple of tp {unit}. {remedy}")


def _deepspeed(launch: Launch) -> Findings:
    file = launch.deepspeed
    assert file
    if launch.stage > 3:
        place = file.place("zero_optimization.stage")
        yield Problem(
            explanation=f"{place}: ZeRO has no stage {launch.stage}.", remedy="Use stage 0 to 3."
        )
    if launch.half_flag("fp16") and launch.half_flag("bf16"):
        yield Problem(
            explanation=f"{file.place('fp16')}: fp16 and bf16 are both enabled.",
            remedy="Enable one of them.",
        )
    if "max_grad_norm" in file.table("optimizer.params"):
        yield Problem(
            explanation=f"{file.place('optimizer.params.max_grad_norm')}: DeepSpeed refuses "
            "max_grad_norm among the optimizer's parameters.",
            remedy="Use gradient_clipping.",
        )
    zero = file.get("zero_optimization")
    offloaded = isinstance(zero, dict) and file.get("zero_optimization.offload_param.device")
    if launch.stage < 3 and offloaded in ("cpu", "nvme"):
        yield Remark(f"offload_param does nothing at stage {launch.stage}. It needs stage 3.")
