"""On Jamba, all-linear puts an adapter on dt_proj that the forward pass never uses.

It is merged all the same. The control leaves dt_proj out.
"""

import sys

import peft
import torch
import transformers

CONTROL = "--control" in sys.argv
SIZES = {
    "vocab_size": 32,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}

torch.manual_seed(0)
config = transformers.JambaConfig(
    **SIZES, num_experts=1, num_experts_per_tok=1, attn_layer_period=2, attn_layer_offset=0
)
model = transformers.JambaForCausalLM(config)
for name, parameter in model.named_parameters():
    if name.endswith("conv1d.weight"):
        torch.nn.init.normal_(parameter)
excluded = ["dt_proj"] if CONTROL else None
lora = peft.LoraConfig(
    target_modules="all-linear", exclude_modules=excluded, init_lora_weights=False
)
adapted = peft.get_peft_model(model, lora).eval()

ids = torch.randint(3, 32, (2, 8))
with torch.no_grad():
    before = adapted(ids, use_cache=False).logits
    after = adapted.merge_and_unload()(ids, use_cache=False).logits
torch.testing.assert_close(after, before, rtol=1e-3, atol=1e-4)
