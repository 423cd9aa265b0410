"""Mixtral's bridge sets moe_router_pre_softmax=True, so its gates do not add up to one.

The control sets it to False. Only the router is compared, so that no GPU is needed.
"""

import sys

import torch
import torch.distributed as dist
from mbridge import AutoBridge
from megatron.core import parallel_state
from megatron.core.transformer.moe.moe_utils import topk_routing_with_score_function
from transformers import MixtralConfig
from transformers.models.mixtral.modeling_mixtral import MixtralTopKRouter

CONTROL = "--control" in sys.argv
dist.init_process_group("gloo")
parallel_state.initialize_model_parallel()

config = MixtralConfig()
router = MixtralTopKRouter(config)
torch.nn.init.normal_(router.weight, std=0.02)
logits, chosen_gates, chosen = router(torch.randn(4, config.hidden_size))
expected = torch.zeros_like(logits).scatter(1, chosen, chosen_gates)

bridge = AutoBridge.from_config(config)
if CONTROL:
    bridge.set_extra_args(moe_router_pre_softmax=False)
gates, _ = topk_routing_with_score_function(
    logits,
    bridge.config.moe_router_topk,
    use_pre_softmax=bridge.config.moe_router_pre_softmax,
    score_function=bridge.config.moe_router_score_function,
)
torch.testing.assert_close(gates, expected)
