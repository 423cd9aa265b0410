"""What a log says about the run around the error."""

from shardcase.diagnosis.log import Log
from shardcase.diagnosis.wording import Wording

_WORLD = (
    Wording("using world size: {n:last}"),
    Wording("world_size={n:last}"),
    Wording("WORLD_SIZE={n:last}"),
)
_DEGREE = (
    Wording("model-parallel size: {n:last}"),
    Wording("model parallel with size {n:last}"),
    Wording("tensor_model_parallel_size={n:last}"),
    Wording("tensor_parallel_size={n:last}"),
    Wording("--tensor-model-parallel-size {n:last}"),
    Wording("--model-parallel-size {n:last}"),
)
_PIPELINE = (
    Wording("pipeline-model-parallel size: {n:last}"),
    Wording("pipeline model parallel with size {n:last}"),
)
_TENSOR = (
    Wording("tensor-model-parallel size: {n:last}"),
    Wording("tensor model parallel with size {n:last}"),
)
_VOCABULARY = Wording("dummy tokens (new size: {n:int})")
_DEEPSPEED = (Wording("deepspeed"), Wording("DeepSpeed"), Wording("ZeRO"))
_STAGE_3 = tuple(map(Wording, ("zero3", "ZeRO-3", "stage3", "partition_parameters", "zero.Init")))
_RESUMING = (Wording("resum"), Wording("Resum"), Wording("load_checkpoint"))
_WEIGHTS_ONLY = (Wording("load_optimizer_states=False"), Wording("load_module_only=True"))
_QUANTIZING = (Wording("Quantizing"), Wording("from_quantized_checkpoint=True"))
_REPORT = (Wording("in loading state_dict for"), Wording("LOAD REPORT"))

WORDINGS = (
    *_WORLD,
    *_DEGREE,
    *_PIPELINE,
    *_TENSOR,
    _VOCABULARY,
    *_DEEPSPEED,
    *_STAGE_3,
    *_RESUMING,
    *_WEIGHTS_ONLY,
    *_QUANTIZING,
    *_REPORT,
)


def _number(log: Log, *wordings: Wording) -> int | None:
    """A setting, if the log gives it one value: a log of several runs settles nothing."""
    values = {int(fields["n"]) for fields in log.said(*wordings)} - {0}
    if len(values) == 1:
        return values.pop()
    return None


def world_size(log: Log) -> int | None:
    return _number(log, *_WORLD)


def configured_degree(log: Log) -> int | None:
    """The tensor-parallel degree asked for. "Model-parallel size" may be a pipeline's too."""
    if log.said(*_PIPELINE):
        return _number(log, *_TENSOR)
    return _number(log, *_DEGREE)


def running_degree(log: Log) -> int | None:
    """The tensor-parallel degree in force, which libraries cap at the number of processes."""
    degree, world = configured_degree(log), world_size(log)
    if world == 1:
        return 1
    if degree and world:
        return min(degree, world)
    return degree


def padded_vocabulary(log: Log) -> int | None:
    return _number(log, _VOCABULARY)


def uses_deepspeed(log: Log) -> bool:
    return bool(log.said(*_DEEPSPEED))


def uses_stage_3(log: Log) -> bool:
    return bool(log.said(*_STAGE_3))


def resumes(log: Log) -> bool:
    return bool(log.said(*_RESUMING))


def skips_optimizer(log: Log) -> bool:
    return bool(log.said(*_WEIGHTS_ONLY))


def quantizes(log: Log) -> bool:
    return bool(log.said(*_QUANTIZING))


def has_report_start(log: Log) -> bool:
    """Whether the list of mismatches is there from its start, so that an absent line is a fact."""
    return bool(log.said(*_REPORT))
