"""Scripts that `verify` has to change or to look into, each with one habit. `faulty` breaks it."""

import pickle
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

habit, faulty = sys.argv[1], "faulty" in sys.argv
dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
splits_model = habit in ("own-shards", "fan-in", "compiled")
hidden_write = faulty and habit == "compiled"


@torch.library.custom_op("helped::reduce_", mutates_args=() if hidden_write else ("values",))
def reduce_(values: torch.Tensor) -> None:
    dist.all_reduce(values)


reduce_.register_fake(lambda values: None)


class Sum(torch.autograd.Function):
    @staticmethod
    def forward(context, partial):
        total = partial.clone()
        reduce_(total)
        return total

    @staticmethod
    def backward(context, gradient):
        return gradient


class Split(nn.Module):
    def __init__(self):
        super().__init__()
        hidden = 64 // ranks
        fan_in = hidden if faulty and habit == "fan-in" else 64
        self.up = nn.Parameter(torch.randn(hidden, 32) / 6)
        self.down = nn.Parameter(torch.randn(32, hidden) / fan_in**0.5)

    def forward(self, x):
        return Sum.apply(F.linear(F.gelu(F.linear(x, self.up)), self.down))


class Mixing(nn.Module):
    def forward(self, x):
        return x + x.roll(1, 0) if faulty else x.clone()


class Labelled(nn.Sequential):
    def forward(self, x, labels):
        return super().forward(x)


class Container(torch.optim.Optimizer):
    def __init__(self, parts):
        self.parts = parts
        super().__init__([p for part in parts for p in part.param_groups[0]["params"]], {})

    def step(self):
        for part in self.parts:
            part.step()


class Decoupled(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight -= 0.1 * weight.decoupled_grad


def build(depth=2):
    return nn.Sequential(*(nn.Linear(32, 32, bias=False) for _ in range(depth)))


torch.manual_seed(0)
trained = build().state_dict()
if habit == "copied-in":  # as a file would hold them: no draw of torch's changes these
    values = (torch.arange(2048.0).double() ** 2).sin().float().view(2, 32, 32) / 7
    trained = dict(zip(trained, values, strict=True))
torch.manual_seed(1 if faulty and habit == "own-shards" else 1 + rank * splits_model)
model = Split() if splits_model else build(8 if habit == "set-order" else 2)
if habit == "pretrained" and not faulty:
    model.load_state_dict(trained)
for name, weight in model.named_parameters() if habit == "copied-in" and not faulty else ():
    weight.data.copy_(trained[name])
if habit == "padded":
    model = Labelled(model[0], Mixing(), model[1])
if habit == "masters":
    model.bfloat16()
forward = torch.compile(model, backend="aot_eager") if habit == "compiled" else model
weights = stepped = list(model.parameters())
if habit == "muon" and ranks > 1:
    from torch.distributed.fsdp import fully_shard

    fully_shard(model, mesh=dist.init_device_mesh("cpu", (ranks,)))
    weights = list(model.parameters())
    stepped = [weight.detach().to_local() for weight in weights] if faulty else weights
if habit == "masters":
    stepped = [weight.detach().clone() if faulty else weight.detach().float() for weight in weights]

if habit == "muon":
    optimizer = torch.optim.Muon(stepped, lr=0.02)
elif habit == "container":
    optimizer = Container([torch.optim.Adam([w], lr=0.02 if faulty else 0.01) for w in weights])
elif habit == "decoupled":
    optimizer = Decoupled(weights, {})
else:
    optimizer = torch.optim.AdamW(stepped, lr=1e-5 if habit == "masters" else 0.01)

for step in range(3):
    x = torch.randn(16, 32, generator=torch.Generator().manual_seed(step)).to(weights[0].dtype)
    x = x if splits_model else x.chunk(ranks)[rank]
    # The labels follow the layout, as those of packed and of padded rows do.
    output = forward(x, torch.arange(5 * ranks)) if habit == "padded" else forward(x)
    if habit == "one-class":
        F.cross_entropy(output[:, :1], x[:, :1].abs()).backward()
    else:
        (100 * F.mse_loss(output.float(), x.float())).backward()
    names = [name for name, _ in model.named_parameters()]
    if habit == "set-order":
        from in_a_set import reordered

        names = reordered(names, faulty)
    for name in names:
        if not splits_model and habit != "muon":
            dist.all_reduce(gradient := model.get_parameter(name).grad)
            gradient /= 1 if faulty and habit in ("clipped-in-parts", "decoupled") else ranks
    if habit == "clipped-in-parts":
        norm = nn.utils.get_total_norm([weight.grad for weight in weights])
        nn.utils.clip_grads_with_norm_(weights, 0.1, norm)
    for weight, copy in zip(weights, stepped, strict=True):
        if habit == "decoupled":
            weight.decoupled_grad, weight.grad = weight.grad, None
        elif copy is not weight:
            copy.grad = weight.grad.to_local() if habit == "muon" else weight.grad.to(copy.dtype)
    optimizer.step()
    model.zero_grad()
    for weight, copy in zip(weights, stepped, strict=True) if habit == "masters" else ():
        weight.data.copy_(copy)
if habit == "pickled" and rank == 0:
    with open(f"{sys.argv[2]}/model.pkl", "wb") as file:
        pickle.dump([weight.tolist() for weight in weights], file)
dist.destroy_process_group()
