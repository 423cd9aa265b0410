"""A sharded load scrambles weights that the checkpoint stores fused.

The control saves the weights under the model's own names, so that the load converts nothing.
"""

import sys

import torch
import torch.distributed as dist
import transformers
from transformers.distributed import DistributedConfig

CONTROL = "--control" in sys.argv

dist.init_process_group("gloo")
torch.manual_seed(0)
config = transformers.HrmTextConfig(
    vocab_size=32,
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=1,
    num_attention_heads=4,
    head_dim=8,
    initializer_range=0.2,
)
whole = transformers.HrmTextForCausalLM(config)
whole.save_pretrained("saved", save_original_format=not CONTROL)
dist.barrier()
plan = DistributedConfig(tp_size=2)
sharded = type(whole).from_pretrained("saved", distributed_config=plan)

ids = torch.randint(3, 32, (2, 8))
with torch.no_grad():
    logits = [model.eval()(ids, use_cache=False).logits for model in (sharded, whole)]
torch.testing.assert_close(*logits, rtol=1e-3, atol=1e-4)
