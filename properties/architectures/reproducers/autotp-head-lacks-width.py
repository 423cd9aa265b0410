"""Under AutoTP, Apertus 1.5 fails on the out_features of its head.

The control has an autotp_size of 1.
"""

import copy
import sys

import deepspeed
import torch
import torch.distributed as dist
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

dist.init_process_group("gloo")
torch.manual_seed(0)
config = transformers.AutoConfig.for_model("apertus1p5_text", **SIZES)
whole = transformers.AutoModelForCausalLM.from_config(config).eval()
model = copy.deepcopy(whole)

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it takes a minute to compile
deepspeed.init_distributed(dist.get_backend())
settings = {
    "train_micro_batch_size_per_gpu": 2,
    "tensor_parallel": {"autotp_size": 1 if CONTROL else 2},
}
sharded = deepspeed.initialize(
    model=model, optimizer=torch.optim.SGD(model.parameters()), config=settings
)[0]

ids = torch.randint(3, 32, (2, 8))
with torch.no_grad():
    logits = [each(ids, labels=ids, use_cache=False).logits for each in (sharded, whole)]
torch.testing.assert_close(*logits, rtol=1e-3, atol=1e-4)
