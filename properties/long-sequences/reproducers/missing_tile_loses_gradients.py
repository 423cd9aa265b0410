"""TiledMLP's weights get no gradient under ZeRO-3 if torch.chunk returns fewer tiles

With --control, the 4 tokens are cut into 2 tiles, and not into 3.
"""

import sys

import deepspeed
import torch
from deepspeed.runtime.sequence_parallel.ulysses_sp import TiledMLP
from deepspeed.utils import safe_get_full_fp32_param
from torch import nn

tiles = 2 if "--control" in sys.argv else 3
torch.Tensor.record_stream = lambda *_: None  # ZeRO-3 calls it, and the CPU has no streams


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.mlp = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        weights = list(self.mlp.parameters())
        return TiledMLP.apply(lambda mlp, tile: mlp(tile), self.mlp, self.first(x), tiles, weights)


torch.manual_seed(0)
model, x = Model(), torch.randn(1, 4, 4)
(gradient,) = torch.autograd.grad(model.mlp(model.first(x)).sum(), model.mlp.weight)
expected = model.mlp.weight.detach() - gradient
config = {
    "train_batch_size": 1,
    "zero_optimization": {"stage": 3, "reduce_bucket_size": 1000},
    "zero_allow_untested_optimizer": True,
    "gradient_clipping": 0.0,
}
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
engine.backward(engine(x).sum())
engine.step()
torch.testing.assert_close(safe_get_full_fp32_param(model.mlp.weight), expected)
