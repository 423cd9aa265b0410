"""Under AutoTP, CodeGen splits its queries, keys and values at the wrong places.

The control has an autotp_size of 1.
"""

import copy
import sys

import deepspeed
import torch
import torch.distributed as dist
import transformers

CONTROL = "--control" in sys.argv

dist.init_process_group("gloo")
torch.manual_seed(0)
config = transformers.CodeGenConfig(
    vocab_size=32, n_embd=64, n_layer=1, n_head=8, rotary_dim=4, initializer_range=0.2
)
whole = transformers.CodeGenForCausalLM(config).eval()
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
