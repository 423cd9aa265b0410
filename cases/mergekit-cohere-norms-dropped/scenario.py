"""Average two Cohere models with mergekit, and compare with the average of their weights."""

from mergekit.config import MergeConfiguration
from mergekit.merge import MergeOptions, run_merge
from transformers import CohereConfig, CohereForCausalLM

from shardcase_fixtures import Context, hf, weights
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, norms: bool = True) -> None:
    config = CohereConfig(**hf.SIZES, use_qk_norm=norms, bos_token_id=1, eos_token_id=2)
    first = weights.initialised(CohereForCausalLM(config))
    second = hf.as_if_tuned(CohereForCausalLM(config))
    first.save_pretrained("first")
    second.save_pretrained("second")

    models = [{"model": name, "parameters": {"weight": 0.5}} for name in ("first", "second")]
    recipe = MergeConfiguration.model_validate({"merge_method": "linear", "models": models})
    options = MergeOptions(copy_tokenizer=False, write_model_card=False, quiet=True)
    run_merge(recipe, "merged", options)

    other = second.state_dict()
    average = {name: (tensor + other[name]) / 2 for name, tensor in first.state_dict().items()}
    merged = CohereForCausalLM.from_pretrained("merged").state_dict()
    assert_matches(merged, average, name="merged weights")
