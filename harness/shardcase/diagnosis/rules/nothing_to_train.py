"""There is no loss, or no trainable parameter that the loss depends on."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 117

_UNFREEZE = (
    "Print the parameters that have requires_grad before the optimizer is built. An adapter that "
    "is loaded from disk is frozen unless is_trainable=True."
)
_SIGNS = (
    Sign(
        r"element 0 of tensors does not require grad",
        "The loss is not connected to any trainable parameter.",
        "With frozen embeddings and activation checkpointing, call "
        "model.enable_input_require_grads() or pass use_reentrant=False. Otherwise look for "
        f"no_grad or detach on the way to the loss. {_UNFREEZE}",
    ),
    Sign(
        r"optimizer got an empty parameter list|No inf checks were recorded",
        "The optimizer has no parameter that gets a gradient.",
        _UNFREEZE,
    ),
    Sign(
        r"cannot perform fine-tuning on purely quantized models",
        "Quantized weights cannot be trained, and the model has no adapter.",
        "Add one with peft, or load the model without quantization.",
        Weight.CERTAIN,
    ),
    Sign(
        r"model did not return a loss|KeyError: 'loss'",
        "The model's output has no loss.",
        "Put `labels` in the batch and use a model class with a head that computes a loss, or "
        "override Trainer.compute_loss.",
        where=r"did not return a loss|compute_loss",
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
