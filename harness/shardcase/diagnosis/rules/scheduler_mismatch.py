"""The learning-rate scheduler was built for another optimizer or another length of run."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 121

_SIGNS = (
    Sign(
        r"zip\(\) argument 2 is (?:longer|shorter) than argument 1",
        "The optimizer has another number of parameter groups than when the scheduler was built. "
        "DeepSpeed drops an empty group, such as the one without weight decay under LoRA.",
        "Leave empty groups out of the optimizer, or build the scheduler after "
        "deepspeed.initialize. If a library builds them, upgrade it. torch checks this since 2.10.",
        where=r"lr_scheduler\.py|param_groups",
    ),
    Sign(
        r"Tried to step (?P<steps>\d+) times\. The specified number of total steps is (?P<n>\d+)",
        "The scheduler was built for {n} steps, and was stepped {steps} times.",
        "accelerate steps a prepared scheduler once for each process. Count its steps from the "
        "data loader before prepare(), and upgrade accelerate.",
        Weight.CERTAIN,
    ),
    Sign(
        r"class input value (?P<here>\S+) and checkpoint ?value (?P<saved>\S+) "
        r"for (?P<name>.{1,60}?) do not match",
        "The schedule's {name} is {saved} in the checkpoint and {here} here.",
        "Pass --override-opt_param-scheduler for the new value, or "
        "--use-checkpoint-opt_param-scheduler for the saved one.",
        Weight.CERTAIN,
    ),
    Sign(
        r"(?P<name>DeepSpeedZeroOptimizer\w*|FP16_\w*Optimizer|BF16_Optimizer) is not an Optimizer",
        "One of torch's schedulers was given DeepSpeed's {name}, which only wraps an optimizer.",
        "Build it on the inner optimizer and pass it to deepspeed.initialize as lr_scheduler, or "
        "name one of DeepSpeed's own schedulers in the configuration.",
        Weight.CERTAIN,
    ),
    Sign(
        r"param 'initial_lr' is not specified",
        "The scheduler resumes at a later step, and the optimizer's state was not loaded.",
        "Load the optimizer first, or build the scheduler with last_epoch=-1 and load its state.",
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
