"""The bridge for Qwen2 ignores rope_scaling.

The control is a Llama with the same scaling. Only the rotary angles are compared, so that no GPU is
needed.
"""

import sys

import torch
import torch.distributed as dist
from mbridge import AutoBridge
from megatron.core import parallel_state
from megatron.core.models.common.embeddings import RotaryEmbedding
from transformers import LlamaConfig, Qwen2Config
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding
from transformers.models.qwen2.modeling_qwen2 import Qwen2RotaryEmbedding

CONTROL = "--control" in sys.argv
dist.init_process_group("gloo")
parallel_state.initialize_model_parallel()

config_class, rotary_class = Qwen2Config, Qwen2RotaryEmbedding
if CONTROL:
    config_class, rotary_class = LlamaConfig, LlamaRotaryEmbedding
rope = {"rope_type": "linear", "rope_theta": 10000.0, "factor": 4.0}
config = config_class(rope_parameters=rope)
expected = torch.outer(torch.arange(16.0), rotary_class(config).inv_freq)

# mbridge reads these where transformers 4 kept them.
vars(config).update(rope_theta=rope["rope_theta"], rope_scaling=rope)
bridge = AutoBridge.from_config(config)
arguments = bridge._get_gptmodel_args()
rotary = RotaryEmbedding(  # as GPTModel builds it
    bridge.config.kv_channels,
    rotary_percent=1.0,
    rotary_base=arguments["rotary_base"],
    seq_len_interpolation_factor=arguments.get("seq_len_interpolation_factor"),
    rope_scaling=arguments.get("rope_scaling", False),
    use_cpu_initialization=True,
)
torch.testing.assert_close(rotary.get_freqs_non_repeated(16), expected)
