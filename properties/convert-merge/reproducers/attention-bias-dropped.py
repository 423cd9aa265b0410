"""With attention_bias=True, the bridge's Llama has no bias on its output projection.

The control has no biases. Megatron's local layers are used, so that no GPU is needed.
"""

import sys

import torch
import torch.distributed as dist
from mbridge import AutoBridge
from megatron.core import parallel_state
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer.spec_utils import build_module
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

CONTROL = "--control" in sys.argv
dist.init_process_group("gloo")
parallel_state.initialize_model_parallel()

config = LlamaConfig(
    hidden_size=16, intermediate_size=16, num_attention_heads=2, attention_bias=not CONTROL
)
bridge = AutoBridge.from_config(config)
bridge.set_extra_args(use_cpu_initialization=True, masked_softmax_fusion=False)
converted = build_module(get_gpt_layer_local_spec(normalization="RMSNorm"), config=bridge.config)


def size(layer):
    print({name: parameter.numel() for name, parameter in layer.named_parameters()})
    return sum(parameter.numel() for parameter in layer.parameters())


torch.testing.assert_close(size(converted), size(LlamaDecoderLayer(config, layer_idx=0)))
