"""The checkpoint has the model's tensors, under names that a wrapper has changed."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.mismatches import (
    failed_lookups,
    lacks_the_start,
    missing_keys,
    unexpected_keys,
)
from shardcase.diagnosis.wording import Wording

ORDER = 25
_WRAPPED = (
    Wording("in loading state_dict for DataParallel"),
    Wording("in loading state_dict for DistributedDataParallel"),
)
WORDINGS = _WRAPPED

_WRAPPERS = {
    "module.": "DistributedDataParallel, DataParallel or DeepSpeed",
    "_orig_mod.": "torch.compile",
    "_fsdp_wrapped_module.": "FSDP",
    "_checkpoint_wrapped_module.": "activation checkpointing",
    "_forward_module.": "Lightning",
    "_module.": "a wrapper",
    "base_model.model.": "peft",
}
_WRAPPER = re.compile(rf"(?<![^.])(?:{'|'.join(map(re.escape, _WRAPPERS))})")
_NESTS = re.compile(r"(?:model_?|net_?)?state(?:_dict)?|model|module|net|params(?:_ema)?|ema")
_DEPTH = 4
_REMEDY = (
    "Save and load the unwrapped model, or rename the keys, as with key.removeprefix(...). Do not "
    "pass strict=False: it would load none of these tensors."
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    missing, unexpected = missing_keys(evidence.log), unexpected_keys(evidence.log)
    if pair := _renaming(unexpected, missing):
        saved, wanted = pair
        explanation = f"The checkpoint has {saved} where the model has {wanted}."
        wrapper = _wrapper([saved], [wanted]) or _wrapper([wanted], [saved])
        if wrapper:
            explanation += f" {wrapper!r} is added by {_WRAPPERS[wrapper]}."
        yield Claim(Weight.CERTAIN, explanation, _REMEDY)
    elif nest := next(filter(_NESTS.fullmatch, unexpected), None):
        explanation = f"The file is a whole training checkpoint, with the weights under {nest!r}."
        yield Claim(Weight.LIKELY, explanation, f"Load checkpoint[{nest!r}].")
    elif wrapper := _wrapper(unexpected, missing):
        # Without the model's side, a prefix that the model has too would prove nothing.
        usual = wrapper == "base_model.model." or evidence.log.said(*_WRAPPED)
        if missing or not usual:
            yield _one_sided("checkpoint", unexpected[0], wrapper)
    elif unexpected and (wrapper := _wrapper(missing, unexpected)):
        yield _one_sided("model", missing[0], wrapper)
    elif (wrapper := _wrapper(missing, [])) and lacks_the_start(missing):
        yield replace(_one_sided("model", missing[0], wrapper), weight=Weight.POSSIBLE)
    for key in failed_lookups(evidence.log)[:1]:
        # vLLM names only the first module of the key.
        if wrapper := _wrapper(["base_model.model." if key == "base_model" else f"{key}."], []):
            explanation = f"Only one side has {key}. {wrapper!r} is added by {_WRAPPERS[wrapper]}."
            yield Claim(Weight.POSSIBLE, explanation, _REMEDY)


def _one_sided(side: str, key: str, wrapper: str) -> Claim:
    explanation = f"The {side}'s keys, such as {key}, hold {wrapper!r}, from {_WRAPPERS[wrapper]}."
    return Claim(Weight.LIKELY, explanation, _REMEDY)


def _wrapper(keys: list[str], others: list[str]) -> str | None:
    """The wrapper's name that every one of `keys` holds, and none of `others`."""
    if not keys:
        return None
    common = set.intersection(*(set(_WRAPPER.findall(key)) for key in keys))
    return min(common.difference(*map(_WRAPPER.findall, others)), default=None)


def _renaming(saved: list[str], wanted: list[str]) -> tuple[str, str] | None:
    """Two names of one tensor, if one change of prefix pairs most of the keys."""
    enough = max(1, min(len(saved), len(wanted)) / 2)
    bare = {_WRAPPER.sub("", key): key for key in wanted}
    pairs = [(key, bare[name]) for key in saved if (name := _WRAPPER.sub("", key)) in bare]
    if len(pairs := [pair for pair in pairs if pair[0] != pair[1]]) >= enough:
        return pairs[0]
    tails: dict[str, list[str]] = {}
    for key in wanted:
        for head, tail in _cuts(key):
            tails.setdefault(tail, []).append(head)
    votes: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], tuple[str, str]] = {}
    for key in saved:
        for old, tail in _cuts(key):
            for new in tails.get(tail, ())[:8]:
                # "fc.weight" and "head.weight" are two layers, not one under two prefixes.
                if old != new and (not old or not new or tail.count(".") > 1):
                    votes[old, new] += 1
                    examples.setdefault((old, new), (old + tail, new + tail))
    return next((examples[heads] for heads, n in votes.most_common(1) if n >= enough), None)


def _cuts(key: str) -> Iterator[tuple[str, str]]:
    """Each way to cut a key after a prefix. A layer's number is no part of one."""
    names = key.split(".")
    for count in range(min(_DEPTH + 1, len(names))):
        if count and names[count - 1].isdigit():
            return
        yield "".join(f"{name}." for name in names[:count]), ".".join(names[count:])
