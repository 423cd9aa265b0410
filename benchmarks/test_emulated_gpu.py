"""The emulated GPU against the CPU, in one run. `pytest -s` prints each ratio.

The two take turns, so that a busy machine slows both.
"""

import statistics
import sys
import time

import pytest
import torch
import torch.distributed as dist
from torch import nn

from shardcase import Ranks
from shardcase.environments import emulator
from shardcase.running.runner import Settings


def _report(what, seconds):
    cpu, emulated = (statistics.median(seconds[device]) for device in ("cpu", "emulated"))
    times = f"{1000 * emulated:.1f} ms emulated, {1000 * cpu:.1f} ms on the CPU"
    print(f"\n{what}: {times}: {emulated / cpu:.2f} times")


@pytest.fixture(scope="module")
def both():
    with Ranks(device="cpu") as cpu, Ranks(device="emulated") as emulated:
        yield {"cpu": cpu, "emulated": emulated}


def _reduce(ctx):
    ones = torch.ones(4, device=ctx.device)
    dist.all_reduce(ones)
    assert ones[0] == ctx.world_size


@pytest.mark.parametrize("world_size", [2, 4])
def test_a_warm_launch(both, world_size):
    seconds = {device: [] for device in both}
    for _ in range(8):
        for device, ranks in both.items():
            ranks.run(_reduce, world_size)
            began = time.perf_counter()
            for _ in range(10):
                ranks.run(_reduce, world_size)
            seconds[device].append((time.perf_counter() - began) / 10)
    _report(f"A warm launch of {world_size} ranks", seconds)


def _time_steps(ctx, width):
    layers = (
        nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, batch_first=True) for _ in range(3)
    )
    model = nn.Sequential(nn.Embedding(512, width), *layers, nn.Linear(width, 512)).to(ctx.device)
    optimizer = torch.optim.AdamW(model.parameters())
    tokens, seconds = torch.randint(512, (4, 64), device=ctx.device), []
    for _ in range(7):
        began = time.perf_counter()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        loss.backward()
        optimizer.step()
        loss.item()
        seconds.append(time.perf_counter() - began)
    return sum(parameter.numel() for parameter in model.parameters()), seconds[2:]


@pytest.mark.parametrize("width", [512, 16])
def test_a_training_step(both, width):
    seconds = {device: [] for device in both}
    for _ in range(3):
        for device, ranks in both.items():
            ((parameters, taken),) = ranks.run(_time_steps, 1, args=(width,), timeout=600)
            seconds[device] += taken
    _report(f"A step of a transformer with {parameters:,} parameters", seconds)


def test_the_first_compile(tmp_path, monkeypatch):
    interpreter = Settings.checked("cpu", python=sys.executable).interpreter
    monkeypatch.setenv("SHARDCASE_CACHE", str(tmp_path))
    began = time.perf_counter()
    emulator.prepare(interpreter)
    print(f"\nThe first compile: {time.perf_counter() - began:.0f} s")
