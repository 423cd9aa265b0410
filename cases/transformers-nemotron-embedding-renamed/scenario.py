"""Save a Nemotron-H, and read the file as a program other than transformers would."""

from safetensors.torch import load_file
from transformers import NemotronHConfig, NemotronHForCausalLM

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, original: bool = True) -> None:
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "head_dim": 16}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = NemotronHConfig(**sizes, layers_block_type=["attention", "mlp"])
    model = weights.initialised(NemotronHForCausalLM(config)).to(ctx.device)

    model.save_pretrained("saved", save_original_format=original)

    expected = model.state_dict()
    if original:  # the published checkpoints differ from the model in this prefix alone
        expected = {name.replace("model.", "backbone."): value for name, value in expected.items()}
    assert_matches(load_file("saved/model.safetensors"), expected, name="saved weights", exact=True)
