"""The checkpoint and the model do not store their weights in the same quantized form."""

from collections.abc import Iterator
from math import prod

from shardcase.diagnosis import context, roles
from shardcase.diagnosis.findings import Claim, Evidence, Weight, stated, suggested
from shardcase.diagnosis.mismatches import Mismatch, failed_lookups, missing_keys, unexpected_keys
from shardcase.diagnosis.shapes import VALUES_PER_WORD, Change, Shapes, read_shapes
from shardcase.diagnosis.sharding import read_sharding
from shardcase.diagnosis.wording import Wording

ORDER = 30

_UNKNOWN = (Weight.LIKELY, "This release does not know the checkpoint's quantization method.")
_AGAIN = (Weight.LIKELY, "Weights that are already packed were given to the quantizer.")
_STATED = {
    Wording("does not contain 'bitsandbytes__"): (
        Weight.CERTAIN,
        "The model expects bitsandbytes' quantization state, and the checkpoint has none.",
    ),
    Wording("Loading a quantized checkpoint into non-quantized Linear8bitLt"): (
        Weight.CERTAIN,
        "The checkpoint holds 8-bit weights, and the layer has not been quantized yet.",
    ),
    Wording("in the model config ({saved:name}) does not match the quantization method"): (
        Weight.CERTAIN,
        "The checkpoint is quantized with {saved}, and another method was asked for.",
    ),
    Wording(
        "The model is quantized with {saved:name} but you are passing a {wanted:name} config"
    ): (
        Weight.CERTAIN,
        "The checkpoint is quantized with {saved}, and {wanted} was asked for.",
    ),
    Wording("Cannot find the config file for {method:word}"): (
        Weight.LIKELY,
        "{method} was asked for, and the checkpoint has no settings for it: it may be unquantized.",
    ),
    Wording("Unknown quantization type, got"): _UNKNOWN,
    Wording("Unknown quantization method:"): _UNKNOWN,
    Wording("when loading 8-bit prequantized weight. Expected"): (
        Weight.CERTAIN,
        "The configuration says 8-bit, and the checkpoint's weight is not.",
    ),
    Wording("Blockwise quantization only supports 16/32-bit floats, but got torch.uint8"): _AGAIN,
    Wording("quantization only supports 16/32-bit floats, but got torch.int8"): _AGAIN,
    Wording("Only Tensors of floating point {:aside}dtype can require gradients"): (
        Weight.REMOTE,
        "Integer weights, as a quantizer stores them, were given to a trainable parameter.",
    ),
    Wording("assert param_data.shape == loaded_weight.shape"): (
        Weight.REMOTE,
        "vLLM met a weight of another shape, most often one that only one side packs.",
    ),
}
_PRODUCT = Wording("shapes cannot be multiplied ({:int}x{inputs:int} and {a:int}x{b:int})")
WORDINGS = (*_STATED, _PRODUCT)

_OF_A_QUANTIZER = r"q_?weight|qzeros|g_idx|QuantLinear|quant_state|gptq|awq|quantiz"
_DIFFERS = r"shape|size|named|mismatch|not match|keys"
_LOAD_FIRST = (
    "Load the plain weights into a plain model and quantize afterwards (turn off any setting that "
    "says the checkpoint is quantized), or convert the checkpoint first. Reshard before "
    "quantizing. An int8 checkpoint has plain shapes too, and needs an 8-bit model."
)
_QUANTIZE_FIRST = (
    "Quantize the model with the checkpoint's method and bit width before loading it, or load the "
    "original, unquantized checkpoint."
)
_SAME_SETTINGS = "Build the model with the method, bit width and group size of the checkpoint."


def examine(evidence: Evidence) -> Iterator[Claim]:
    shapes = read_shapes(evidence)
    yield from _packed(evidence, shapes)
    yield from filter(None, map(_column, shapes.columns))
    for line in shapes.scales:
        if claim := _scale(evidence, shapes, line):
            yield claim
    yield from _keys(evidence)
    yield from suggested(evidence, _SAME_SETTINGS, _OF_A_QUANTIZER, _DIFFERS)
    yield from stated(evidence.log, _STATED, _SAME_SETTINGS)
    for line in shapes.reshaped:
        few, many = sorted((line.saved, line.wanted), key=len)
        if (len(few), len(many)) == (2, 4) and prod(few) == 8 * prod(many):
            explanation = f"{line}: {prod(few)} / {prod(many)} = 8 int4 values a word, in tiles."
            remedy = _QUANTIZE_FIRST if many == line.saved else _LOAD_FIRST
            yield Claim(Weight.CERTAIN, explanation, remedy)
    for fields in evidence.log.said(_PRODUCT):
        inputs, (one, length) = int(fields["inputs"]), sorted((int(fields["a"]), int(fields["b"])))
        if one == 1 and 0 < 16 * inputs < length and not 8 * length % inputs:
            explanation = f"A layer's weight is one column of {length}, as bitsandbytes packs it."
            yield Claim(Weight.LIKELY, explanation, _QUANTIZE_FIRST)


def _arithmetic(change: Change) -> tuple[str, str]:
    """The explanation and the remedy for an input axis that one side packs."""
    values = "two int4 values a byte" if change.factor == 2 else f"{change.factor} values a word"
    seen = f"{change.line}. {change.division} = {values}"
    if change.ratio > 1:
        return f"{seen}: the checkpoint is packed and the model is not.", _QUANTIZE_FIRST
    return f"{seen}: the model is packed and the checkpoint is not.", _LOAD_FIRST


def _packed(evidence: Evidence, shapes: Shapes) -> Iterator[Claim]:
    """Input axes that differ by the number of values that fit in a byte or a word."""
    inputs = [c for c in shapes.packed or shapes.hidden or shapes.parts if c.is_input]
    change = next((c for c in inputs if c.factor in VALUES_PER_WORD), None)
    if not change:
        return
    explanation, remedy = _arithmetic(change)
    checkpoint = evidence.checkpoint
    if checkpoint and change.ratio > 1 and checkpoint.packing in (None, "int8"):
        return
    confirmed = context.quantizes(evidence.log) or bool(checkpoint and checkpoint.packing)
    doubt = " The lines for the norms and the embedding, or `--checkpoint DIR`, would settle it."
    if shapes.packed and (shapes.same_hidden or confirmed):
        yield Claim(Weight.CERTAIN, explanation, remedy)
    elif shapes.packed:
        yield Claim(
            Weight.LIKELY, f"{explanation} Another hidden size could do that.{doubt}", remedy
        )
    elif len(inputs) == len(shapes.hidden or shapes.parts) and change.factor == 2:
        # Only input axes changed, and none of them is known to be free of a split.
        sharding = read_sharding(evidence)
        if not (checkpoint and sharding and sharding.weight is Weight.CERTAIN):
            weight = Weight.REMOTE if shapes.hidden else Weight.POSSIBLE
            yield Claim(weight, f"{explanation} The rest of the error would settle it.", remedy)


def _column(line: Mismatch) -> Claim | None:
    """A weight that one side holds as [n, 1], as bitsandbytes packs it."""
    if line.saved[1:] == (1,):
        flat, full, side, remedy = line.saved, line.wanted, "checkpoint", _QUANTIZE_FIRST
    else:
        flat, full, side, remedy = line.wanted, line.saved, "model", _LOAD_FIRST
    if full[1:] == (1,):
        explanation = f"{line}: both look packed by bitsandbytes, in storage of different widths."
        factor = max(flat[0], full[0]) / min(flat[0], full[0])
        if factor in (2, 4):
            return Claim(Weight.POSSIBLE, explanation, _SAME_SETTINGS)
        return None
    for values in VALUES_PER_WORD:
        if flat[0] == -(-prod(full) // values):
            explanation = (
                f"{line}. {' x '.join(map(str, full))} / {values} = {flat[0]}: the {side} holds "
                "this weight as bitsandbytes packs it, 4-bit values in one column."
            )
            return Claim(Weight.CERTAIN, explanation, remedy)
    if flat[0] <= max(full):
        return None
    explanation = f"{line}: one column, as bitsandbytes packs a weight, but of another size."
    return Claim(Weight.POSSIBLE, explanation, remedy)


def _scale(evidence: Evidence, shapes: Shapes, line: Mismatch) -> Claim | None:
    """A quantizer's own tensor of another shape: other groups, bits or layout."""
    saved, wanted = line.saved, line.wanted
    if len(saved) != len(wanted):
        groups = max(prod(saved), prod(wanted)) // min(prod(saved), prod(wanted))
        side = "checkpoint" if prod(saved) > prod(wanted) else "model"
        how = f"the {side} has {groups} scale(s) where the other has one, so the groups differ"
        return Claim(Weight.CERTAIN, f"{line}: {how}.", _SAME_SETTINGS)
    if prod(saved) == prod(wanted):
        how = "the same values in another layout, as another method or release writes them"
        return Claim(Weight.CERTAIN, f"{line}: {how}.", _SAME_SETTINGS)
    changed = [(old, new) for old, new in zip(saved, wanted, strict=True) if old != new]
    sharding = read_sharding(evidence)
    if shapes.hidden or (sharding and sharding.weight >= Weight.LIKELY):
        return None
    small, large = sorted(changed[0])
    words = roles.quantizer_field(line.name) in ("qweight", "weight_packed")
    setting = "bit width" if words else "group size"
    explanation = f"{line}. {large} / {small} = {large / small:.4g}: the {setting} differs."
    # A layer of another size changes its packed weight too, and a group size only the scales.
    held = {roles.quantizer_field(other.name) for other in shapes.scales}
    doubted = f"{explanation} A layer of another size could do that."
    if len(changed) > 1 or shapes.parts:
        return Claim(Weight.REMOTE, doubted, _SAME_SETTINGS)
    if held & {"qweight", "weight_packed"}:
        return Claim(Weight.LIKELY, doubted, _SAME_SETTINGS)
    if large % small:
        return Claim(Weight.LIKELY, explanation, _SAME_SETTINGS)
    return Claim(Weight.CERTAIN, explanation, _SAME_SETTINGS)


def _keys(evidence: Evidence) -> Iterator[Claim]:
    """A quantizer's tensors that only one side has."""
    saved, wanted = (
        [key for key in keys(evidence.log) if roles.quantizer_field(key)]
        for keys in (unexpected_keys, missing_keys)
    )
    if saved:
        explanation = (
            f"The checkpoint has a quantizer's {saved[0]}, and the model has no place for it."
        )
        yield Claim(Weight.LIKELY, explanation, _SAME_SETTINGS if wanted else _QUANTIZE_FIRST)
    elif wanted:
        explanation = f"The model wants a quantizer's {wanted[0]}, which the checkpoint lacks."
        yield Claim(Weight.LIKELY, explanation, _LOAD_FIRST)
    for key in filter(roles.quantizer_field, failed_lookups(evidence.log)):
        explanation = f"Only one of the checkpoint and the model has a quantizer's {key}."
        yield Claim(Weight.LIKELY, explanation, _SAME_SETTINGS)
