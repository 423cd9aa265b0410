"""A library does not know one of the job's options, or refuses them together."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 120

_UNKNOWN = (
    "Check the spelling and the shell's line breaks, and compare with this release's --help: "
    "options get renamed and removed. Use the release that the command was written for."
)
_AS_IT_SAYS = "Change the options that the message names."
_VALIDATION = (
    r"in (?:__post_init__|validate_\w*args|get_(?:train|infer)_args|_verify_\w+_args"
    r"|_do_(?:sanity|error)_check|_validate_\w+)\n[^\n]*\n(?:[^\n]*\n){0,3}\w+Error"
)
_SIGNS = (
    Sign(
        r"(?:arguments|keys) are not used by the HfArgumentParser: [\[{]'(?P<name>[\w.-]*)",
        "This release has no option {name!r}.",
        _UNKNOWN,
        Weight.CERTAIN,
    ),
    Sign(
        r"(?:unrecognized arguments|remaining_argv): \[?'?(?P<name>(?!-*local.rank)-*\w[\w.-]*)",
        "This release has no option {name!r}.",
        _UNKNOWN,
        Weight.CERTAIN,
    ),
    Sign(
        r"error: (?P<said>(?:argument \S+ |the following arguments are required|ambiguous option)"
        r".{1,200})",
        "The command line was refused: {said}",
        _UNKNOWN,
    ),
    Sign(
        r"validation errors? for (?P<section>DeepSpeed\w+) (?P<key>[\w.]+)",
        "DeepSpeed refuses {key} in its {section}.",
        "If the key is unknown to it, correct its name or upgrade DeepSpeed. Sizes must be whole "
        "numbers, and only transformers and accelerate fill in 'auto'.",
        Weight.CERTAIN,
    ),
    Sign(
        r"DeepSpeed config values that mismatch TrainingArguments",
        "DeepSpeed's configuration and TrainingArguments give one setting two values.",
        "Set the listed keys to 'auto' in DeepSpeed's configuration.",
        Weight.CERTAIN,
    ),
    Sign(
        r"using ZeRO-Offload with a client provided optimizer",
        "ZeRO-Offload was given another optimizer than DeepSpeedCPUAdam.",
        "Use DeepSpeedCPUAdam, or set zero_force_ds_cpu_optimizer to false.",
        Weight.CERTAIN,
    ),
    Sign(
        r"using an untested ZeRO Optimizer",
        "ZeRO was given an optimizer that DeepSpeed has not tested.",
        "Set zero_allow_untested_optimizer to true, or use Adam.",
        Weight.CERTAIN,
    ),
    Sign(
        r"no_sync context manager is incompatible with gradient partitioning",
        "Gradients are accumulated under no_sync, which ZeRO-2 and ZeRO-3 refuse.",
        "Upgrade transformers and accelerate, which now skip it, or use DeepSpeed 0.15.4.",
        Weight.CERTAIN,
    ),
    Sign(
        r"same `Accelerator\(\)` instance with multiple models",
        "One Accelerator was asked to prepare several models, and its engine takes one.",
        "Prepare only the trained model, put the models in one module, or give each a "
        "DeepSpeedPlugin of its own.",
        Weight.CERTAIN,
    ),
    Sign(
        r"requires you to pass at least one of training or evaluation dataloaders",
        "DeepSpeed needs the batch size, and prepare() was given no data loader to read it from.",
        "Prepare the data loader in the same call, or set train_micro_batch_size_per_gpu.",
        Weight.CERTAIN,
    ),
    Sign(
        r"Zero-3 is not compatible with `low_cpu_mem_usage=True` or with passing a `device_map`"
        r"|Zero-3 is not compatible with passing a `device_map`",
        "ZeRO-3 places the weights itself, and from_pretrained was told where to put them.",
        "Leave out device_map and low_cpu_mem_usage.",
        Weight.CERTAIN,
    ),
    Sign(
        r"CUDA_DEVICE_MAX_CONNECTIONS",
        "Megatron needs CUDA_DEVICE_MAX_CONNECTIONS to have another value for this layout.",
        "Export the value that the message names, on every node.",
    ),
    Sign(
        r"(?:Value|Assertion|NotImplemented)Error: (?P<said>.{0,160}?(?:[`_]\w|--\w|ZeRO|FSDP)"
        r".{0,120}?(?:incompatible with|not compatible with|cannot be (?:set|used)"
        r"|(?:must|has to) be (?:set|specified|provided)).{0,160})",
        "The library refuses these options: {said}",
        _AS_IT_SAYS,
        Weight.REMOTE,
    ),
    Sign(
        r"(?:Value|Assertion)Error: (?P<said>.{0,200}?(?:[Pp]lease (?:set|specify|enable) [`-]"
        r"|You (?:cannot|can't) specify|you didn't pass an? `).{0,200})",
        "The library refuses these options: {said}",
        f"{_AS_IT_SAYS} If the command is from another release's docs, they may have new names.",
        Weight.REMOTE,
    ),
    Sign(
        r"(?:Value|Assertion)Error: (?P<said>.{1,300})",
        "The error comes from the library's check of its options: {said}",
        _AS_IT_SAYS,
        Weight.REMOTE,
        where=_VALIDATION,
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
