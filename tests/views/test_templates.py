"""A library that `verify` imports ahead of the script is kept from the real files too."""

import pytest

SCRIPT = """
import torch
import torch.distributed as dist
import library
list({"a set", "so each rank needs its own hash seed"})
dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(2):
    rows = torch.randn(4, 4).chunk(dist.get_world_size())[dist.get_rank()]
    optimizer.zero_grad()
    model(rows).square().mean().backward()
    optimizer.step()
    open("a.txt", "w").write("a rank's own")
"""
WRITES = {
    "native": "ctypes.CDLL(None).unlink(FILE.encode())",
    "child": "subprocess.run(['truncate', '--size=1', FILE], check=True)",
    "only on rank 1": "if os.environ['RANK'] == '1': ctypes.CDLL(None).truncate(FILE.encode(), 0)",
}


def verify(at, library):
    """`run` checks that the user's files are as they were."""
    packages = at.elsewhere / "site-packages"
    packages.mkdir()
    header = f"import ctypes, os, subprocess\nFILE = {str(at.home / 'a.txt')!r}\n"
    (packages / "library.py").write_text(header + library)
    done = at.run("verify", at.write(SCRIPT), "--ranks=2", "--json", PYTHONPATH=str(packages))
    if done.json["protection"] != "overlay":
        pytest.skip("this host allows no overlay, so nothing is imported ahead")
    assert done.json["runs"][0]["verdict"] == "equal", done.stdout
    return done.stderr


@pytest.mark.parametrize(
    ("write", "user"),
    [
        ("native", "same"),
        pytest.param("child", "nobody", marks=pytest.mark.slow),
        pytest.param("only on rank 1", "same", marks=pytest.mark.slow),
    ],
)
def test_a_write_that_python_cannot_see(machine, write, user):
    at = machine("overlay", user)
    assert f"a library changes {at.home / 'a.txt'} as it is imported" in verify(at, WRITES[write])


@pytest.mark.slow
@pytest.mark.parametrize("user", ["same", "nobody"])
def test_a_child_process_that_only_reads_leaves_the_ranks_forked(machine, user):
    said = verify(machine("overlay", user), "subprocess.run(['cat', FILE], check=True)")
    assert "Running" in said
    assert "new interpreter" not in said
