"""The device cannot do the precision or the kernel that was asked for."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 103

_SIGNS = (
    Sign(
        r"doesn't support bf16|bf16 mixed precision requires|does not support `pure_bf16`"
        r"|(?i:bfloat16) is only supported on|does not support bfloat16|Type bf16 is not supported",
        "bfloat16 was asked for, and torch sees no device that has it.",
        "On a GPU older than Ampere, such as a V100 or T4, use fp16. On a newer one, check that "
        "torch.cuda.is_available() is true.",
    ),
    Sign(
        r"FlashAttention only supports Ampere",
        "FlashAttention needs an Ampere GPU or a newer one.",
        "Load the model with attn_implementation='sdpa' or 'eager'.",
        Weight.CERTAIN,
    ),
    Sign(r"tf32 requires Ampere", "TF32 needs an Ampere GPU or a newer one.", "Turn tf32 off."),
    Sign(
        r"required for FP8 execution|fp8e4nv.{0,30} not supported",
        "FP8 needs a GPU of compute capability 8.9 or higher.",
        "Use bf16, or a checkpoint that is not in FP8.",
    ),
    Sign(
        r"\"?(?P<operation>(?!\w*unscale)\w+)\"? not implemented for '(?P<dtype>Half|BFloat16)'",
        "This torch has no {operation} for {dtype} on the device where it ran.",
        "If it ran on the CPU by mistake, move the model to the GPU. Otherwise compute it in "
        "float32, or upgrade torch.",
    ),
    Sign(
        r"(?:FP16|fp16) [Mm]ixed precision (?:training .{0,120}can only be used on|requires a GPU)"
        r"|Type fp16 is not supported",
        "fp16 was asked for, and torch sees no device that has it.",
        "Check that torch.cuda.is_available() is true, or turn fp16 off.",
    ),
    Sign(
        r"series doesn't support faster communication",
        "These GPUs have no peer-to-peer link.",
        "Set NCCL_P2P_DISABLE=1 and NCCL_IB_DISABLE=1, or start the job with `accelerate launch`.",
        Weight.CERTAIN,
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
