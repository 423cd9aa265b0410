"""Give a MoE layer's experts known gradients, and have the engine clip them to a norm of 1."""

import deepspeed
import torch
from deepspeed.moe.layer import MoE

from shardcase_fixtures import Context, deepspeed_setup, weights
from shardcase_fixtures.reference import assert_matches, assert_sharded

WIDTH, EXPERTS = 8, 4


def run(ctx: Context, ep_size: int = 2) -> None:
    deepspeed_setup.join()
    layer = MoE(WIDTH, torch.nn.Linear(WIDTH, WIDTH, bias=False), EXPERTS, ep_size)
    optimizer = torch.optim.SGD(layer.parameters(), lr=1.0)
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 1.0}
    engine = deepspeed.initialize(model=layer, optimizer=optimizer, config=config)[0]
    mine = layer.deepspeed_moe.experts.deepspeed_experts
    assert_sharded([len(mine)], [EXPERTS], parts=ep_size, name="experts")

    gradients = weights.drawn("gradients", (EXPERTS, WIDTH, WIDTH)).to(ctx.device)
    held = gradients.chunk(ep_size)[ctx.rank % ep_size]
    for expert, gradient in zip(mine, held, strict=True):
        expert.weight.grad = gradient.clone()
    engine.clip_fp32_gradients()

    clipped = torch.stack([expert.weight.grad for expert in mine])
    assert_matches(clipped, held / gradients.norm(), name="clipped gradients")
