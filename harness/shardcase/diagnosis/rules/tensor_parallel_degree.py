"""The checkpoint is split over another number of ranks than the model."""

import re
from collections.abc import Iterator
from fractions import Fraction

from shardcase.diagnosis import context
from shardcase.diagnosis.findings import Claim, Evidence, Weight, stated, suggested
from shardcase.diagnosis.mismatches import changed_settings
from shardcase.diagnosis.roles import Part
from shardcase.diagnosis.shapes import Change, read_shapes
from shardcase.diagnosis.sharding import SETTLE, Sharding, read_sharding
from shardcase.diagnosis.wording import Wording

ORDER = 20

_COUNTS = Wording("Loading a checkpoint for MP={saved:int} but world size is {running:last}")
# Some releases of Megatron print the checkpoint's pair first, and others the run's.
_PAIRS = Wording(
    "mismatch after resume (({a:int}, {:int}) vs ({b:int}, {:int}) from checkpoint): not supported"
)
_ABSENT = Wording("No such file or directory: '{:text}mp_rank_{rank:int}{rest:word}")
_STATED = {
    Wording(template): (Weight.LIKELY, "DeepSpeed cannot fit the saved shards to this degree.")
    for template in (
        "Invalid checkpoints and world size for sd",
        "Please use a as many GPUs as TP-size for the checkpoint",
        "We require the quantization scales for larger TP-size",
    )
}
WORDINGS = (_COUNTS, _PAIRS, _ABSENT, *_STATED)

_DEGREE = r"(?:tensor|model).parallel|\b[tm]p(?:\b|_)|number of (?:checkpoint|shard)"
_SAVED = r"^(?!.*(?:pipeline|\bpp\b)).*(?:checkpoint|ckpt|saved|shards)"
_DIFFERS = r"match|differ|not equal|!=| but "


def examine(evidence: Evidence) -> Iterator[Claim]:
    log = evidence.log
    counts = [(fields["saved"], fields["running"]) for fields in log.said(_COUNTS)]
    counts += [s[1:] for s in changed_settings(log, r"(?<!pipeline_)model_parallel_size")]
    for saved, running in counts:
        if saved not in ("0", running):
            explanation = f"The loader counted {saved} shards saved, {running} running."
            yield Claim(Weight.CERTAIN, explanation, _remedy(saved, running))
    for fields in log.said(_PAIRS):
        if fields["a"] != fields["b"]:
            explanation = "Of the checkpoint and this run, one has degree {a} and the other {b}."
            yield Claim(Weight.CERTAIN, explanation.format_map(fields), _remedy())
    if sharding := read_sharding(evidence):
        yield _from_shapes(evidence, sharding)
    elif (shapes := read_shapes(evidence)).hidden and not shapes.same_hidden:
        yield from _with_packing(shapes.hidden)
    yield from _from_absent_shard(evidence)
    yield from stated(log, _STATED, _remedy())
    if not counts:
        yield from suggested(evidence, _remedy(), _DEGREE, _SAVED, _DIFFERS)


def _remedy(saved: object = None, running: object = None) -> str:
    return (
        f"Run with tensor-parallel size {saved or 'equal to the number of saved shards'}, on as "
        f"many processes, or convert the checkpoint to {running or 'the running number of'} "
        "shard(s) with the model's own tool: fused QKV and gated MLP weights cannot simply be cut "
        "or joined. Do not ignore the mismatched sizes, which discards these weights."
    )


def _from_shapes(evidence: Evidence, sharding: Sharding) -> Claim:
    """Show the division that gives the degrees, on the line where it is plainest."""
    ratio, log = sharding.ratio, evidence.log
    shown = min(
        sharding.explained,
        key=lambda c: (c.ratio != ratio, c.part is not Part.VOCABULARY, c.is_input),
    )
    running = context.running_degree(log)
    saved = evidence.checkpoint.tensor_parallel if evidence.checkpoint else None
    total = context.padded_vocabulary(log)
    sentences = [f"{shown.line}."]
    if total and shown.part is Part.VOCABULARY and total % shown.saved == total % shown.wanted == 0:
        saved, running = total // shown.saved, total // shown.wanted
        sentences.append(f"{total} / {shown.saved} = {saved} shards saved, {running} running.")
    else:
        saved = saved or (running and int(running * ratio))
        running = running or (saved and int(saved / ratio))
        sign = "=" if shown.ratio == ratio else "is about"
        counts = f"{saved} shards saved, {running} running"
        if not saved:
            counts = f"{ratio.numerator} shard(s) saved for every {ratio.denominator} running"
        sentences.append(f"{shown.division} {sign} {max(ratio, 1 / ratio)}: {counts}.")
    if (configured := context.configured_degree(log)) and running and configured != running:
        sentences.append(
            f"The log says model-parallel size {configured}, but that is not in force."
        )
    sentences += _strays(sharding, running)
    if sharding.weight < Weight.CERTAIN:
        sentences.append(f"A model of another size could give the same shapes. {SETTLE}")
    return Claim(sharding.weight, " ".join(sentences), _remedy(saved, running))


def _strays(sharding: Sharding, running: int | None) -> list[str]:
    """A sentence for a line that another degree would explain, if there is one."""
    # Key-value heads are replicated once ranks outnumber them, so their ratio may be another.
    for change in sharding.others:
        if change.factor.denominator == 1 and change.part is not Part.KEY_VALUE:
            shards = change.ratio * (running or 0)
            count = "another factor"
            if shards >= 1:
                count = f"{shards} shards saved"
            return [
                f"The line for {change.line.name} comes from a different shard count "
                f"({change.division} = {change.factor}, so {count}): the log may join two attempts."
            ]
    return []


def _with_packing(hidden: list[Change]) -> Iterator[Claim]:
    """Both axes grew alike and no line shows the hidden size: a split and packing do that too."""
    line = hidden[0].line
    if all(change.is_input and change.factor == 2 for change in hidden):
        rows = Fraction(line.wanted[0], line.saved[0])
        if rows != 1 and 1 in (rows.numerator, rows.denominator):
            explanation = f"{line}: another degree together with int4 packing would do that."
            yield Claim(Weight.REMOTE, f"{explanation} {SETTLE}", _remedy())


def _from_absent_shard(evidence: Evidence) -> Iterator[Claim]:
    """A later rank found no file, as when more ranks run than were saved."""
    absent = [f for f in evidence.log.said(_ABSENT) if not re.match(r"_optim|_\d", f["rest"])]
    ranks = [int(fields["rank"]) for fields in absent]
    if not ranks or not min(ranks):
        return
    explanation = f"Rank {min(ranks)} found no shard of its own, and rank 0 reports no such error."
    checkpoint = evidence.checkpoint
    if not checkpoint:
        explanation += " Fewer shards were saved than are running, or some were lost. "
        yield Claim(Weight.POSSIBLE, explanation + "`--checkpoint DIR` would settle it.", _remedy())
    elif not checkpoint.missing and 0 < (checkpoint.tensor_parallel or 0) <= min(ranks):
        explanation += (
            f" The checkpoint has {checkpoint.tensor_parallel} shards, and none is seen missing."
        )
        yield Claim(Weight.CERTAIN, explanation, _remedy(checkpoint.tensor_parallel))
