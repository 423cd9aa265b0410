"""Average two Cohere models with mergekit, and compare with the average of their weights."""

from mergekit.config import MergeConfiguration
from mergekit.merge import MergeOptions, run_merge
from transformers import AutoConfig, AutoModelForCausalLM

from shardcase_fixtures import Context, hf, weights
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, model_type: str = "cohere") -> None:
    settings = {"use_qk_norm": True, "bos_token_id": 1, "eos_token_id": 2}
    config = AutoConfig.for_model(model_type, **hf.SIZES, **settings)
    first = weights.initialised(AutoModelForCausalLM.from_config(config))
    second = hf.as_if_tuned(AutoModelForCausalLM.from_config(config))
    first.save_pretrained("first")
    second.save_pretrained("second")

    models = [{"model": name, "parameters": {"weight": 0.5}} for name in ("first", "second")]
    recipe = MergeConfiguration.model_validate({"merge_method": "linear", "models": models})
    options = MergeOptions(copy_tokenizer=False, write_model_card=False, quiet=True)
    run_merge(recipe, "merged", options)

    other = second.state_dict()
    average = {name: (tensor + other[name]) / 2 for name, tensor in first.state_dict().items()}
    merged = AutoModelForCausalLM.from_pretrained("merged").state_dict()
    assert_matches(merged, average, name="merged weights")
