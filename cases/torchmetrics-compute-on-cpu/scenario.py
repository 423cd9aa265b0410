"""Each rank updates a metric with its half of the predictions, and both compute it."""

import torch
import torch.distributed as dist
from torchmetrics.classification import BinaryAUROC
from torchmetrics.functional.classification import binary_auroc

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, compute_on_cpu: bool = True, over_gloo: bool = False) -> None:
    scores = torch.rand(32, generator=weights.generator("scores")).to(ctx.device)
    labels = torch.randint(2, (32,), generator=weights.generator("labels")).to(ctx.device)
    group = dist.new_group(backend="gloo") if over_gloo else None
    metric = BinaryAUROC(compute_on_cpu=compute_on_cpu, process_group=group).to(ctx.device)

    metric.update(scores.chunk(2)[ctx.rank], labels.chunk(2)[ctx.rank])

    assert_matches(metric.compute(), binary_auroc(scores, labels), name="the area under the curve")
