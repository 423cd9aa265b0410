import sys
import textwrap
from pathlib import Path

import pytest

from shardcase.environments.spec import Spec
from shardcase.running.runner import Runner, Settings
from shardcase.verify import command
from shardcase.verify.sides import Side

TRAINING = """
    import sys, torch, torch.distributed as dist

    def train(device="cpu", steps=2):
        rank, ranks = dist.get_rank(), dist.get_world_size()
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 4)).to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        if "--no-reduce" not in sys.argv:
            model = torch.nn.parallel.DistributedDataParallel(model)
        for step in range(steps):
            rows = torch.randn(4, 4, generator=torch.Generator().manual_seed(step))
            model(rows[rank::ranks].to(device)).square().mean().backward()
            if "--crash" in sys.argv and rank == 1:
                raise KeyError("only here")
            optimizer.step()
            optimizer.zero_grad()
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file of a project, in which `training.train` is sound data parallelism."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text).lstrip("\n"))
        return name

    write("training.py", TRAINING)
    return write


@pytest.fixture(scope="package")
def runners():
    cpu, auto = (Runner(Settings.checked(d, python=sys.executable)) for d in ("cpu", "auto"))
    with cpu, auto:
        yield {"cpu": cpu, "auto": auto}


@pytest.fixture
def verified(runners):
    def verify(script, *runs, device="cpu", **options):
        side = Side(runners[device], Spec("verify"))
        request = command.Request.checked(Path(script), runs or ["2:"], timeout=120, **options)
        return command.verify(request, {"reference": side, "run": side}).document

    return verify
