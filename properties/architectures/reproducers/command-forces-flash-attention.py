"""ShardFormer cannot run Command without flash attention.

The control is a Llama of the same sizes.
"""

import copy
import sys

import torch
import torch.distributed as dist
import transformers
from colossalai.accelerator import CpuAccelerator
from colossalai.shardformer import ShardConfig, ShardFormer

CONTROL = "--control" in sys.argv
SIZES = {
    "vocab_size": 128,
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
# The CPU accelerator refuses to keep a random state, which the parallel layers ask for.
CpuAccelerator.get_rng_state = lambda self, device=None: torch.get_rng_state()
CpuAccelerator.manual_seed = lambda self, seed: torch.manual_seed(seed)

config = transformers.AutoConfig.for_model("llama" if CONTROL else "cohere", **SIZES)
whole = transformers.AutoModelForCausalLM.from_config(config).eval()
alone = dist.new_group([dist.get_rank()], use_local_synchronization=True)
options = ShardConfig(
    tensor_parallel_process_group=dist.group.WORLD, sequence_parallel_process_group=alone
)
sharded = ShardFormer(options).optimize(copy.deepcopy(whole))[0].eval()

ids = torch.randint(3, 32, (2, 8))
mask = torch.ones_like(ids)
losses = [
    model(input_ids=ids, attention_mask=mask, labels=ids, use_cache=False).loss
    for model in (sharded, whole)
]
torch.testing.assert_close(*losses, rtol=1e-3, atol=1e-4)
