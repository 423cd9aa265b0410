"""One side holds ZeRO-3's empty stand-ins instead of the parameters."""

from collections.abc import Iterator

from shardcase.diagnosis import context
from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.shapes import read_shapes
from shardcase.diagnosis.wording import Wording

ORDER = 10

_NOT_A_MATRIX = Wording("'weight' must be 2-D")
# What each operation says of a weight with no elements.
_EMPTY = (
    Wording("but got weight of shape [0]"),
    Wording("size mismatch, got input ({:int}), mat ({:word}), vec (0)"),
    Wording("size mismatch, got {:int}, {:word},0"),
    Wording("'status': 'NOT_AVAILABLE', 'numel': 0"),
    Wording("but expected shape compatible with [0]"),
    Wording("weight of size [0]"),
    # FSDP frees a parameter's storage, and keeps its shape.
    Wording("are out of bounds for storage of size 0"),
    Wording("non-zero number of elements, but its data is not allocated yet"),
)
_RECOMPUTED = (
    Wording("recomputed metadata: {'shape': torch.Size([0])"),
    Wording("saved metadata: {'shape': torch.Size([0])"),
    Wording("recomputed {'shape': [0]"),
)
# These have other causes too.
_MAYBE_EMPTY = (
    Wording("weight should have at least three dimensions"),
    Wording("tensors must be 2-D"),
    Wording("mat2 must be a matrix, got 1-D tensor"),
    Wording("The size of tensor a (0) must match the size of tensor b"),
    Wording("must match the size of tensor b (0) at"),
    Wording("is invalid for input of size 0"),
    Wording("is out of bounds for dimension 0 with size 0"),
    Wording("Padding_idx must be within num_embeddings"),
    Wording("can not be computed for tensor with fewer than 2 dimensions"),
)
WORDINGS = (_NOT_A_MATRIX, *_EMPTY, *_RECOMPUTED, *_MAYBE_EMPTY)

_GATHER = (
    "These weights are not in the file. Rebuild them from the ZeRO shards with zero_to_fp32.py, or "
    "save again with stage3_gather_16bit_weights_on_model_save (under FSDP, a full state dict)."
)
_LOAD_WHOLE = (
    "Load the weights before DeepSpeed partitions the model (outside zero.Init), through "
    "engine.load_checkpoint, or inside deepspeed.zero.GatheredParameters(..., modifier_rank=0)."
)
_THROUGH_ENGINE = (
    "Start the job under a launcher and call the model through its engine, build it outside "
    "zero.Init, or touch the weight inside deepspeed.zero.GatheredParameters."
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    shapes = read_shapes(evidence)
    for line in shapes.placeholders:
        # Early releases of DeepSpeed left one element, not none.
        sure = (0,) in (line.saved, line.wanted) or len(shapes.placeholders) > 2
        weight = Weight.CERTAIN if sure else Weight.POSSIBLE
        if 0 in line.saved or (line.saved == (1,) and 0 not in line.wanted):
            why = "the checkpoint was saved without gathering the parameters from their ranks"
            yield Claim(weight, f"{line}: {why}.", _GATHER)
        else:
            why = "the model is already partitioned by ZeRO-3, and the checkpoint is whole"
            yield Claim(weight, f"{line}: {why}.", _LOAD_WHOLE)
    for line in shapes.flattened:
        explanation = f"{line}: one side is a flat partition, as ZeRO-3 and FSDP keep them."
        if len(line.saved) == 1:
            yield Claim(Weight.POSSIBLE, explanation, _GATHER)
        else:
            yield Claim(Weight.POSSIBLE, explanation, _LOAD_WHOLE)
    if evidence.log.said(_NOT_A_MATRIX):
        weight = Weight.LIKELY if context.uses_deepspeed(evidence.log) else Weight.REMOTE
        explanation = "An embedding is not a matrix, as when ZeRO-3 or FSDP has not gathered it."
        yield Claim(weight, explanation, _THROUGH_ENGINE)
    if evidence.log.said(*_RECOMPUTED):
        explanation = (
            "ZeRO-3 had partitioned a weight again when activation checkpointing recomputed its "
            "layer. It does that to frozen weights, as under LoRA."
        )
        remedy = "Checkpoint with use_reentrant=True, upgrade DeepSpeed, or use ZeRO-2."
        yield Claim(Weight.LIKELY, explanation, remedy)
    explanation = "An operation got a weight with no elements, as when ZeRO-3 has not gathered it."
    if evidence.log.said(*_EMPTY):
        yield Claim(Weight.LIKELY, explanation, _THROUGH_ENGINE)
    elif evidence.log.said(*_MAYBE_EMPTY) and context.uses_stage_3(evidence.log):
        yield Claim(Weight.POSSIBLE, explanation, _THROUGH_ENGINE)
    elif evidence.log.said(*_MAYBE_EMPTY) and context.uses_deepspeed(evidence.log):
        yield Claim(Weight.REMOTE, explanation, _THROUGH_ENGINE)
    if evidence.checkpoint and evidence.checkpoint.placeholders:
        yield Claim(Weight.CERTAIN, evidence.checkpoint.placeholders[0], _GATHER)
