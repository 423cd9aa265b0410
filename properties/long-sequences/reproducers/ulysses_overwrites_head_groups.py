"""UlyssesSPAttentionHF leaves num_key_value_groups changed, which breaks disable_in_eval

With --control, there are as many key/value heads as ranks.
"""

import sys

import deepspeed
import torch
import transformers
from deepspeed.runtime.sequence_parallel.ulysses_sp import UlyssesSPAttentionHF

deepspeed.init_distributed("gloo")
torch.manual_seed(0)
config = transformers.LlamaConfig(
    vocab_size=64,
    hidden_size=16,
    intermediate_size=16,
    num_hidden_layers=1,
    num_attention_heads=4,
    num_key_value_heads=4 if "--control" in sys.argv else 2,
)
model = transformers.LlamaForCausalLM(config)
ids, positions = torch.randint(64, (1, 8)), torch.arange(8)[None]
expected = model.eval()(ids).logits

UlyssesSPAttentionHF.register_with_transformers(
    model, "sdpa", sequence_parallel_size=4, micro_batch_size=1, disable_in_eval=True
)
rank = torch.distributed.get_rank()
model.train()(ids.chunk(4, 1)[rank], position_ids=positions.chunk(4, 1)[rank], use_cache=False)
torch.testing.assert_close(model.eval()(ids).logits, expected)
