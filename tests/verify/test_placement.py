"""Finding shards in a recorded reference, with no ranks."""

import pytest
import torch
from torch import nn

from shardcase import tracing
from shardcase.tracing import tensors
from shardcase.tracing.placement import partitions
from shardcase.tracing.placement.placement import Placement, renamed
from shardcase.tracing.placement.recording import Recording
from shardcase.tracing.placement.selections import indices
from shardcase.tracing.placement.weights import Weights


@pytest.fixture(params=[torch.float32, torch.bfloat16])
def recorded(request, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")
    torch.manual_seed(0)
    with tracing.watching({"folder": str(tmp_path)}):
        layers = nn.Linear(16, 24), nn.LayerNorm(24), nn.Linear(24, 24), nn.LayerNorm(24)
        model = nn.Sequential(*layers).to(request.param)
        with torch.no_grad():
            model[2].weight[5] = 0
        model(torch.randn(4, 16, dtype=request.param)).sum().backward()
    values = {name: parameter.detach() for name, parameter in model.named_parameters()}
    weights = Weights(tensors.TensorFile(tmp_path / "own", "w+b"), 1, 2)
    return values, Recording(str(tmp_path)).entries(0), weights


def numbered(values):
    """Tensors of the same shapes, in which each element says where it is."""
    return {
        name: 10_000 * number + torch.arange(value.numel()).view(value.shape)
        for number, (name, value) in enumerate(values.items())
    }


def origins(pieces, size, labels):
    found = torch.full((size,), -1)
    for piece in pieces:
        found[piece.local] = labels[piece.source.name].flatten()[indices(piece.where)]
    return found


@pytest.mark.parametrize(
    "cut",
    [
        lambda w: w["0.weight"][12:],
        lambda w: w["0.weight"][:, 8:],
        lambda w: w["0.weight"][12:, 8:],
        lambda w: w["0.weight"].T[3:8],
        lambda w: w["0.weight"][[7, 2, 20]],
        lambda w: w["0.weight"].view(3, 8, 16)[:, 4:],
        lambda w: w["2.weight"][3:10],
        lambda w: torch.cat([w["2.weight"][12:], w["0.weight"].T[:4]]),
    ],
)
def test_a_shard_is_placed_by_its_values_alone(recorded, cut):
    values, entries, weights = recorded
    weight, labels = weights.add("other", cut(values).contiguous()), numbered(values)
    placement = Placement(entries, 1, 2)
    placement.place(weights.all, lambda _: [], 0)
    found = origins(placement.placed[weight].pieces, weight.size, labels)
    assert torch.equal(found, cut(labels).flatten())


def test_other_values_are_placed_nowhere(recorded):
    values, entries, weights = recorded
    weight = weights.add("other", values["0.weight"][12:] * 1.5)
    placement = Placement(entries, 1, 2)
    placement.place(weights.all, lambda _: [], 0)
    assert not placement.placed[weight].pieces


@pytest.mark.parametrize("rank", range(4))
@pytest.mark.parametrize("each", [False, True])
def test_norms_in_a_flat_partition_are_placed_by_order(recorded, rank, each):
    values, entries, _ = recorded

    def cut(named):
        flat = [value.flatten() for value in named.values()]
        shares = flat if each else [torch.cat(flat)]
        return torch.cat([share.chunk(4)[rank] for share in shares])

    pieces = next(partitions.readings(cut(values).float(), [partitions.packed(entries)], rank, 4))
    labels = numbered(values)
    assert torch.equal(origins(pieces, len(cut(labels)), labels), cut(labels))


@pytest.mark.parametrize("rank", range(4))
def test_a_partition_of_only_some_weights_is_placed(recorded, rank):
    values, entries, _ = recorded

    def cut(named):
        first, *_, last = [value for value in named.values() if value.ndim == 2]
        return torch.cat([value.flatten().chunk(4)[rank] for value in (first, last)])

    pieces = partitions.shares_of_some(cut(values).float(), entries, rank, 4)
    labels = numbered(values)
    assert torch.equal(origins(pieces, len(cut(labels)), labels), cut(labels))


def test_a_partition_of_norms_is_cut_as_the_rank_s_other_partitions_are(tmp_path):
    weights = Weights(tensors.TensorFile(tmp_path / "own", "w+b"), 1, 2)
    matrices = {f"{n}.linear.weight": nn.Parameter(torch.randn(4, 4)) for n in range(3)}
    norms = {f"{n}.norm.weight": nn.Parameter(torch.ones(4)) for n in range(4)}
    current = list((matrices | norms).items())
    for name, tensor in current:
        weights.add(name, tensor)
    for group in (matrices, norms):
        partition = torch.cat([tensor.detach().flatten().chunk(2)[1] for tensor in group.values()])
        pieces = weights.locate(partition, current)
        assert [piece.source.name for piece in pieces] == list(group)
    assert [piece.where for piece in pieces] == [slice(2, 4)] * 4


@pytest.mark.parametrize(
    ("name", "ours", "theirs", "expected"),
    [
        ("0.norm.weight", "0.mlp.weight", "blocks.2.mlp.weight", "blocks.2.norm.weight"),
        ("b.0.norm.weight", "b.0.qkv.weight", "b.0.q.weight", "b.0.norm.weight"),
        ("b.0.norm.weight", "b.0.qkv.weight", "b.2.q.weight", "b.2.norm.weight"),
        ("1.weight", "0.mlp.weight", "blocks.2.mlp.weight", None),
    ],
)
def test_a_neighbour_says_what_a_weight_is_called(name, ours, theirs, expected):
    assert renamed(name, ours, theirs) == expected
