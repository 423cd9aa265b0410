"""An adapter was trained with another rank than the one it is loaded into."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.shapes import read_shapes

ORDER = 40
WORDINGS = ()


def examine(evidence: Evidence) -> Iterator[Claim]:
    changes = read_shapes(evidence).lora_ranks
    if not changes:
        return
    first = changes[0]
    explanation = f"{first.line}: the adapter has rank {first.saved}, and the model {first.wanted}."
    setting = f"r={first.saved}"
    if len(ranks := sorted({change.saved for change in changes})) > 1:
        explanation += f" Its layers have different ranks: {', '.join(map(str, ranks[:8]))}."
        setting = "its own rank_pattern"
    remedy = (
        f"Build the adapter with {setting} and the lora_alpha that it was trained with, or let "
        "PeftModel.from_pretrained read the adapter_config.json that was saved with it."
    )
    yield Claim(Weight.CERTAIN, explanation, remedy)
