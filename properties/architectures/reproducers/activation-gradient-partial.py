"""Under Apertus's tp_plan, each rank gets only a part of the gradient of xIELU's parameters.

The control has a rule that sums that gradient over the ranks.
"""

import sys

import torch
import torch.distributed as dist
import transformers
from transformers.distributed import DistributedConfig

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

dist.init_process_group("gloo")
torch.manual_seed(0)
config = transformers.ApertusConfig(**SIZES)
rules = "auto"
if CONTROL:
    rules = {"model.layers.*.mlp.act_fn": "replicated_with_grad_allreduce"}
whole = transformers.ApertusForCausalLM(config)
whole.save_pretrained("saved")
dist.barrier()
plan = DistributedConfig(tp_size=2, tp_plan=rules)
sharded = type(whole).from_pretrained("saved", distributed_config=plan)

ids = torch.randint(3, 32, (2, 8))
for model in (sharded, whole):
    model(ids, labels=ids, use_cache=False).loss.backward()
gradients = [model.model.layers[0].mlp.act_fn.alpha_p.grad for model in (sharded, whole)]
torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)
