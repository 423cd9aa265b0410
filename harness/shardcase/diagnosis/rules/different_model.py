"""The checkpoint is of a model with other dimensions than the one that was built."""

import re
from collections.abc import Iterator
from math import prod

from shardcase.diagnosis import roles
from shardcase.diagnosis.findings import Claim, Evidence, Weight, suggested
from shardcase.diagnosis.mismatches import (
    changed_settings,
    missing_keys,
    stops_at_first_key,
    unexpected_keys,
)
from shardcase.diagnosis.roles import Part
from shardcase.diagnosis.shapes import Change, Shapes, read_shapes
from shardcase.diagnosis.sharding import SETTLE, read_sharding, unexplained

ORDER = 58
WORDINGS = ()

_SETTINGS = (
    "num_layers|(?:ffn_)?hidden_size|num_attention_heads|max_position_embeddings|num_experts"
    "|num_query_groups|kv_channels"
)
_SIZES = r"hidden.(?:size|dim)|num(?:ber of|_)\s?(?:layers|classes|labels|heads)"
_REMEDY = (
    "Build the model from the configuration that was saved with the checkpoint, or load the "
    "checkpoint (for an adapter, the base model) that belongs to this configuration."
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    for name, saved, wanted in changed_settings(evidence.log, _SETTINGS):
        yield Claim(
            Weight.CERTAIN, f"{name} is {saved} in the checkpoint and {wanted} here.", _REMEDY
        )
    shapes = read_shapes(evidence)
    yield from _hidden(shapes)
    sharding = read_sharding(evidence)
    for change, weight in unexplained(evidence):
        if change.part is Part.VOCABULARY:
            continue
        explanation, remedy = _explain(change), _REMEDY
        if change.part is Part.LABELS:
            remedy = (
                f"Pass num_labels={change.saved}. To train a new head on purpose, "
                "ignore_mismatched_sizes=True is right: it drops only the mismatched tensors."
            )
        if change.part is Part.OTHER or (change.is_input and change.factor == 2):
            weight = min(weight, Weight.LIKELY)
        if sharding and change.part in roles.SPLIT:
            explanation += f" Another tensor-parallel degree could do that too. {SETTLE}"
        yield Claim(weight, explanation, remedy)
    yield from _layouts(shapes)
    yield from _depth(evidence)
    yield from suggested(evidence, _REMEDY, _SIZES, r"checkpoint|ckpt|pretrained", r"match|differ")


def _explain(change: Change) -> str:
    return (
        f"{change.line}: the {change.part.value} differs ({change.saved} against {change.wanted})."
    )


def _hidden(shapes: Shapes) -> Iterator[Claim]:
    for change in shapes.hidden:
        # On an input axis it may be packing, on an embedding a split, and elsewhere a guess.
        part = roles.layer(change.line.name)[0]
        whole = change.factor.denominator == 1
        unsure = part is Part.OTHER or (whole and (change.is_input or part is Part.VOCABULARY))
        yield Claim(Weight.LIKELY if unsure else Weight.CERTAIN, _explain(change), _REMEDY)
    if shapes.packed and not shapes.same_hidden:
        explanation = f"{_explain(shapes.packed[0])} Packing is likelier, as no norm is listed."
        yield Claim(Weight.REMOTE, explanation, _REMEDY)


def _layouts(shapes: Shapes) -> Iterator[Claim]:
    """Tensors whose change is not one of a single, known axis."""
    for line in shapes.reshaped:
        how = "the layer has other dimensions"
        if prod(line.saved) == prod(line.wanted):
            how = "the same number of values in another layout, as another implementation has them"
        yield Claim(Weight.POSSIBLE, f"{line}: {how}.", _REMEDY)
    for line in shapes.columns:
        if line.saved[1:] == line.wanted[1:] or line.saved[0] == line.wanted[0]:
            yield Claim(Weight.POSSIBLE, f"{line}: the layer has another size.", _REMEDY)
    for line in shapes.scales:
        if len(line.saved) == len(line.wanted) == 2 and prod(line.saved) != prod(line.wanted):
            both = all(old != new for old, new in zip(line.saved, line.wanted, strict=True))
            if both and roles.quantizer_field(line.name) in ("qweight", "weight_packed"):
                yield Claim(Weight.LIKELY, f"{line}: both of the layer's sizes differ.", _REMEDY)


def _depth(evidence: Evidence) -> Iterator[Claim]:
    """Whole later layers on one side only. A renaming would affect layer 0, and both sides."""
    missing, unexpected = missing_keys(evidence.log), unexpected_keys(evidence.log)
    if bool(missing) == bool(unexpected):
        return
    found = [
        re.search(r"(?:layers?|h|blocks?)\.\{?(\d{1,5})", key) for key in missing or unexpected
    ]
    layers = [int(match[1]) for match in found if match]
    if len(layers) < len(found) or not min(layers):
        return
    if stops_at_first_key(evidence.log):
        explanation = (
            f"The first key that the checkpoint lacks is {missing[0]}, past layer 0: the model is "
            "deeper, or its later layers are of another kind."
        )
        yield Claim(Weight.POSSIBLE, explanation, _REMEDY)
    elif len(layers) > 1:
        side = "model" if missing else "checkpoint"
        explanation = f"Only the {side} has layers from {min(layers)} on: the depths differ."
        yield Claim(Weight.LIKELY, explanation, _REMEDY)
