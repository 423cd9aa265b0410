"""The bridge for Llama treats Llama 3.1's rope_scaling as linear interpolation.

The control's scaling is linear. Only the rotary angles are compared, so that no GPU is needed.
"""

import sys

import torch
import torch.distributed as dist
from mbridge import AutoBridge
from megatron.core import parallel_state
from megatron.core.models.common.embeddings import RotaryEmbedding
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

CONTROL = "--control" in sys.argv
dist.init_process_group("gloo")
parallel_state.initialize_model_parallel()

rope = {"rope_type": "linear", "rope_theta": 500000.0, "factor": 8.0}
if not CONTROL:
    rope |= {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    rope |= {"original_max_position_embeddings": 8192}
config = LlamaConfig(rope_parameters=rope, max_position_embeddings=131072)
expected = torch.outer(torch.arange(16.0), LlamaRotaryEmbedding(config).inv_freq)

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
