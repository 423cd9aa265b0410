"""The checkpoint and the model do not have the same tensors."""

import re
from collections.abc import Iterator

from shardcase.diagnosis import mismatches
from shardcase.diagnosis.findings import Claim, Evidence, Weight, stated, suggested
from shardcase.diagnosis.wording import Wording

ORDER = 95

_STATED = {
    Wording("Following weights were not initialized from checkpoint"): (
        Weight.LIKELY,
        "The serving engine's model has tensors that the checkpoint lacks.",
    ),
    Wording("because the following keys are missing"): (
        Weight.LIKELY,
        "The model has tensors that the checkpoint lacks.",
    ),
    Wording("The tied weights mapping for this model specifies to tie"): (
        Weight.POSSIBLE,
        "The checkpoint lacks the tensor that a tied weight is copied from.",
    ),
    Wording("NotFoundError: Key {:name} not found in checkpoint"): (
        Weight.POSSIBLE,
        "The model has a variable that the checkpoint lacks.",
    ),
    Wording("Checkpoint module state did not match the model"): (
        Weight.LIKELY,
        "DeepSpeed found keys on one side only.",
    ),
}
_NO_OPTIMIZER_STATE = {
    Wording("Missing optimizer state for parameter '{key:word}"): (
        Weight.LIKELY,
        "The checkpoint has no optimizer state for {key}, which is trainable here.",
    ),
    Wording("is empty. This should happen when use_orig_params=True"): (
        Weight.LIKELY,
        "The checkpoint has no optimizer state for one FSDP unit, as when it never got a gradient.",
    ),
}
WORDINGS = (*_STATED, *_NO_OPTIMIZER_STATE)

_REMEDY = (
    "Build the model with the code, release and options that saved the checkpoint. strict=False is "
    "right only if each key is a buffer that is rebuilt, a tied copy, or a part that starts anew."
)
_SAME_OPTIMIZER = (
    "An optimizer saves no state for a parameter that was frozen or never got a gradient. Freeze "
    "that parameter here too, use the optimizer of the saved run, or load the model alone. If "
    "the key has a number in place of a name, the loader asks wrongly: upgrade it."
)
_ON_ONE_SIDE = (
    r"(?:missing|unexpected).(?:\w+ )?(?:keys?|tensors?|parameters|weights)\b"
    r"|(?:keys|weights) are missing|parameters not in model"
    r"|(?:n.t|not|unable to) find (?:the )?(?:key|layer|parameter|tensor|variable)"
    r"|(?:key|layer|parameter|tensor|variable) \S+ (?:is |was )?(?:not found|missing)"
)
_DERIVED = ("position_ids", "inv_freq", "masked_bias", "attn.bias", "num_batches_tracked")


def examine(evidence: Evidence) -> Iterator[Claim]:
    log = evidence.log
    yield from stated(log, _STATED, _REMEDY)
    yield from stated(log, _NO_OPTIMIZER_STATE, _SAME_OPTIMIZER)
    for key in mismatches.missing_training_state(log)[:1]:
        yield _of_training_state(key)
    for key in mismatches.failed_lookups(log)[:1]:
        yield Claim(
            Weight.POSSIBLE, f"Only one of the checkpoint and the model has {key}.", _REMEDY
        )
    if not mismatches.refused_keys(log):
        yield from suggested(
            evidence, _REMEDY, _ON_ONE_SIDE, r"state.dict|checkp|load|model|key\(s"
        )
        return
    missing, unexpected = mismatches.missing_keys(log), mismatches.unexpected_keys(log)
    sentences = []
    for side, keys in ("model", missing), ("checkpoint", unexpected):
        if len(keys) > 3:
            sentences.append(f"Only the {side} has {', '.join(keys[:3])} and more.")
        elif keys:
            sentences.append(f"Only the {side} has {', '.join(keys)}.")
    # A list that starts at the first layer is what another prefix gives too.
    cut = mismatches.lacks_the_start(missing) and mismatches.ends_in_missing_keys(log)
    if not sentences or cut:
        return
    if all(key.endswith(_DERIVED) for key in missing + unexpected):
        sentences.append("These are buffers that some releases save and others rebuild.")
    elif missing and all("lm_head" in key for key in missing):
        sentences.append("safetensors saves a tied weight once, under the embedding's name.")
    # Any cause that accounts for the keys, or for shapes that differ too, says more than this.
    weight = Weight.REMOTE if mismatches.mismatches(log) else Weight.POSSIBLE
    yield Claim(weight, " ".join(sentences), _REMEDY)


def _of_training_state(key: str) -> Claim:
    explanation = f"The checkpoint lacks {key}, which is training state and not a model's tensor."
    if re.search("scheduler|data_?loader", key):
        remedy = "Resume with the release and the ranks that saved it, or leave it out of the load."
        return Claim(Weight.LIKELY, explanation, remedy)
    return Claim(Weight.LIKELY, explanation, _SAME_OPTIMIZER)
