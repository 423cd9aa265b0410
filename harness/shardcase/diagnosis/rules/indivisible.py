"""Heads, layers, a batch or the ranks themselves do not divide as the layout asks."""

import re
from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight, complaints
from shardcase.diagnosis.wording import Wording

ORDER = 12

_BATCH = Wording(
    "gradient_acc_step * world_size {total:int} != {micro:int} * {steps:int} * {ranks:last}"
)
_PAIRS = (
    Wording("Error: {whole:int} is not divisible by {parts:last}"),
    Wording("world_size ({whole:int}) is not divisible by {:name} ({parts:int})"),
    Wording("heads ({whole:int}) must be divisible by {:name} ({parts:int})"),
)
_QUANTIZED = Wording("size is not aligned with the quantized weight shape")
WORDINGS = (_BATCH, *_PAIRS, _QUANTIZED)

_DIVIDES = (
    r"divisible|divi[sd]able|multiples? of|(?:must|not) divide|uneven"
    r"|divided? (?:evenly|by)|evenly (?:divi|split|distrib)"
    r"|divisor of|equal chunk|split \w+ evenly|[\w)] ?% ?[\w(].{0,100}?[=!]= ?0"
)
_LAYOUT = (
    r"head|batch|layers|world|parallel|\b[tpdec]p(?:\b|_)|gpu|ranks|processes|devices|experts"
    r"|\bsp_|ulysses|num_split|nodes|chunk|generations|mesh|partition|shard|stages|replicas|query_groups"
)
_REMEDY = (
    "Choose a parallel degree or number of processes that divides it, and give the other GPUs to "
    "another axis. Where it is a batch, a vocabulary or a sequence, pad or round that instead."
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    log = evidence.log
    for fields in log.said(_BATCH)[:1]:
        total, micro, steps, ranks = map(int, fields.values())
        explanation = (
            f"train_batch_size is {total}, but {micro} a micro-batch x {steps} accumulation steps "
            f"x {ranks} ranks = {micro * steps * ranks}."
        )
        remedy = "Set two of the three batch settings and leave out the third."
        if ranks == 1:
            remedy += " If more ranks were meant, DeepSpeed read its configuration before they met."
        yield Claim(Weight.CERTAIN, explanation, remedy)
    for fields in log.said(*_PAIRS):
        if arithmetic := _arithmetic(int(fields["whole"]), int(fields["parts"])):
            yield Claim(Weight.CERTAIN, arithmetic, _REMEDY)
    if log.said(_QUANTIZED):
        explanation = "A rank's share of a layer is not a whole number of the quantizer's groups."
        yield Claim(Weight.LIKELY, explanation, _REMEDY)
    for check in complaints(evidence, _DIVIDES, _LAYOUT):
        numbers = [int(n) for n in re.findall(r"(?<![\w.])[1-9]\d{0,11}(?!\w)", check)]
        stated = f"{check.rstrip('.')}."
        if len(numbers) == 2 and (arithmetic := _arithmetic(*numbers)):
            yield Claim(Weight.CERTAIN, f"{stated} {arithmetic}", _REMEDY)
        else:
            yield Claim(Weight.LIKELY, stated, _REMEDY)


def _arithmetic(whole: int, parts: int) -> str:
    if not parts or not whole % parts:
        return ""
    divisors = ", ".join(str(n) for n in range(1, 65) if not whole % n)
    return f"{whole} = {whole // parts} x {parts} + {whole % parts}. It divides by {divisors}."
