"""A ZeRO checkpoint is resumed on another number of ranks."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight, stated, suggested
from shardcase.diagnosis.partitions import read_partitions
from shardcase.diagnosis.wording import Wording

ORDER = 60

_COUNTED = Wording("DP world size of {saved:int} but the current world size is {running:last}")
_NO_SHARD = {
    Wording("assert len(self.ckpt_list) > 0"): (
        Weight.LIKELY,
        "A rank found no model file of its own, as when more ranks run than ZeRO-3 saved from.",
    ),
    Wording("No such file or directory: '{:text}zero_pp_rank_{rank:int}_"): (
        Weight.POSSIBLE,
        "There is no shard for rank {rank}, as when more ranks run than were saved.",
    ),
}
_STATED = {
    Wording("partitioning with a new world size is not currently supported"): (
        Weight.CERTAIN,
        "The optimizer is partitioned over another number of ranks than are running.",
    ),
}
_OF_FSDP = {
    Wording("Local shard size = {wanted:int} and the tensor in the state_dict is {saved:last}"): (
        Weight.LIKELY,
        "FSDP's shard has {wanted} elements here and {saved} in the checkpoint.",
    ),
    Wording("world size at save time was {saved:int}, but at load time was {running:last}"): (
        Weight.CERTAIN,
        "The tensor was sharded over {saved} ranks, and {running} are running.",
    ),
    Wording("No such file or directory: '{:text}_world_size_{running:int}_rank_"): (
        Weight.LIKELY,
        "The shards' names hold the number of ranks, and none was saved for {running}. The files "
        "may also be lost.",
    ),
}
WORDINGS = (_COUNTED, *_STATED, *_OF_FSDP, *_NO_SHARD)

_RANKS = r"world.size|dp.(?:size|degree)|number of (?:gpus|ranks|processes)"
_DIFFERS = r"match|differ|not equal|!=|changed| but "
_REMEDY = (
    "Resume on the saved number of ranks, or convert the checkpoint with ds_to_universal.py and "
    "set checkpoint.load_universal. For the weights alone, use zero_to_fp32.py."
)
_RESHARD = (
    "Resume on the saved number of ranks. To change it, merge the shards there, or save with "
    "torch.distributed.checkpoint, which loads on any number."
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    for fields in evidence.log.said(_COUNTED):
        explanation = "The optimizer is partitioned over {saved} ranks, and {running} are running."
        yield Claim(Weight.CERTAIN, explanation.format_map(fields), _REMEDY)
    yield from stated(evidence.log, _STATED, _REMEDY)
    yield from stated(evidence.log, _OF_FSDP, _RESHARD)
    yield from suggested(evidence, _REMEDY, _RANKS, r"checkpoint|ckpt|saved|resum", _DIFFERS)
    if (partitions := read_partitions(evidence)) and partitions.world_size:
        yield Claim(partitions.world_size, partitions.explanation, _REMEDY)
    checkpoint = evidence.checkpoint
    for claim in stated(evidence.log, _NO_SHARD, _REMEDY):
        if not checkpoint:
            doubt = "The file may also be lost: `--checkpoint DIR` would settle it."
            yield Claim(claim.weight, f"{claim.explanation} {doubt}", _REMEDY)
        elif checkpoint.zero_stage and not checkpoint.missing:
            whole = f"No file is seen missing from the checkpoint of {checkpoint.world_size} ranks."
            yield Claim(Weight.LIKELY, f"{claim.explanation} {whole}", _REMEDY)
