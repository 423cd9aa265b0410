"""The loss, the gradients or the logits became infinite or NaN."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 112

_SIGNS = (
    Sign(
        r"loss scale already at minimum",
        "The float16 gradients overflowed at every loss scale, down to the smallest.",
        "Train in bf16, or in fp32 on a GPU without it: a model that was pretrained in bf16 often "
        "overflows in fp16. If it persists, lower the learning rate and look for a batch whose "
        "loss is NaN. A lower min_loss_scale only delays the error.",
        Weight.CERTAIN,
    ),
    Sign(
        r"(?i:found (?:NaN|Inf)) in local (?P<what>grad norm|forward loss)",
        "Megatron found a {what} that is not finite.",
        "Look for a batch with no unmasked token, lower the learning rate, and use bf16 in place "
        "of fp16. If it is always the same rank, test that GPU.",
        Weight.CERTAIN,
    ),
    Sign(
        r"probability tensor contains either .inf., .nan.",
        "The logits were not finite when a token was sampled.",
        "Run the model in bf16 or fp32 in place of fp16, keep the temperature above 0, and check "
        "that training has not diverged. Greedy decoding only hides it.",
    ),
    Sign(
        r"Function '(?P<function>\w+)' returned nan values",
        "Anomaly detection found the first NaN in {function}.",
        "Guard that operation's input, or compute it in float32.",
        Weight.CERTAIN,
    ),
    Sign(
        r"for gradients from `parameters` is non-finite",
        "The gradients' norm is not finite.",
        "Find the first NaN with torch.autograd.detect_anomaly. Under a loss scale, overflows are "
        "expected, so pass error_if_nonfinite=False.",
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
