"""The resumed run trains other parameters than the run that saved the optimizer."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight, stated
from shardcase.diagnosis.partitions import read_partitions
from shardcase.diagnosis.wording import Wording

ORDER = 70

_STATED = {
    Wording("contains a parameter group that doesn't match the size of optimizer's group"): (
        Weight.LIKELY,
        "A parameter group holds another number of tensors than was saved. Under ZeRO-3, another "
        "sub_group_size does that too.",
    ),
    Wording("loaded state dict has a different number of parameter groups"): (
        Weight.LIKELY,
        "The optimizer has another number of parameter groups than was saved. DeepSpeed drops a "
        "group whose parameters are all frozen.",
    ),
    Wording("ZeRO checkpoint parameter-alignment layout does not match"): (
        Weight.LIKELY,
        "DeepSpeed records a padding for each trainable parameter, and the lists differ: the "
        "parameters changed, or zero_optimization.parameter_alignment did.",
    ),
}
_FROZEN = Wording("saved_frozen_params[name]{:text}KeyError: '{name:word}'")
WORDINGS = (*_STATED, _FROZEN)

_REMEDY = (
    "Freeze exactly the parameters that the saved run froze, before the optimizer is built: "
    "`shardcase inspect DIR` gives the saved count. To train others on purpose, load the weights "
    "alone and start a new optimizer."
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    if (partitions := read_partitions(evidence)) and partitions.trainable_set:
        yield Claim(partitions.trainable_set, partitions.explanation, _REMEDY)
    yield from stated(evidence.log, _STATED, _REMEDY)
    for fields in evidence.log.said(_FROZEN)[:1]:
        explanation = (
            f"{fields['name']} is frozen here, and is not among the checkpoint's frozen "
            "parameters: the saved run trained it, or did not have it."
        )
        yield Claim(Weight.LIKELY, explanation, _REMEDY)
