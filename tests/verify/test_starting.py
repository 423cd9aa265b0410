"""Importing a script's libraries once, ahead of it, changes nothing that the script does."""

import os
import socket
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from shardcase.environments.spec import Spec
from shardcase.running.runner import Runner, Settings
from shardcase.verify import command
from shardcase.verify.sides import Side

COUNTED = """
import os, socket
with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
    line.sendto(b"imported", "\\0" + os.environ["IMPORTS_GO_TO"])
"""
SCRIPT = """
import os, random, sys
import torch
import torch.distributed as dist
{before}
import library
list({{"a set", "so each rank needs its own hash seed"}})
dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(2):
    rows = torch.randn(4, 4).chunk(dist.get_world_size())[dist.get_rank()]
    optimizer.zero_grad()
    (model(rows).square().mean() * library.scale()).backward()
    {after_backward}
    optimizer.step()
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder whose `site-packages` is on the path, and a runner for it."""
    folder = tmp_path_factory.mktemp("starting")
    (folder / "site-packages").mkdir()
    said = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder / "site-packages"), prepend=os.pathsep)
        patch.setenv("IMPORTS_GO_TO", f"shardcase-imports-{os.getpid()}")
        with Runner(Settings.checked("cpu", python=sys.executable), said.append) as runner:
            yield folder, Side(runner, Spec("verify")), said


@pytest.fixture
def verified(project, request):
    folder, side, said = project
    name = f"library_{abs(hash(request.node.name))}"
    script = folder / f"train_{name}.py"

    def verify(library=None, *, before="", after_backward="", run="2:", more=None):
        if library is not None:
            for suffix, text in {"": library, **(more or {})}.items():
                text = textwrap.dedent(text).replace("library", name)
                (folder / "site-packages" / f"{name}{suffix}.py").write_text(text)
            text = SCRIPT.format(before=textwrap.dedent(before), after_backward=after_backward)
            script.write_text(text.replace("library", name))
        said.clear()
        wanted = command.Request.checked(script, [run])
        (result,) = command.verify(wanted, {"reference": side, "run": side}).document.runs
        return result, " ".join(said)

    return verify


def test_a_library_is_imported_once_for_each_rank_and_its_clipping_is_seen(verified):
    library = f"""{COUNTED}
from torch.nn.utils import clip_grad_norm_
def scale(): return int(os.environ["WORLD_SIZE"])
def clip(model): clip_grad_norm_(model.parameters(), 1e-3)
"""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
        line.bind("\0" + os.environ["IMPORTS_GO_TO"])
        line.setblocking(False)

        def imports():
            count = 0
            try:
                while line.recv(20):
                    count += 1
            except BlockingIOError:
                return count

        result, _ = verified(library, after_backward="library.clip(model)")
        # Clipping hides the wrong scale from all but the hook on torch's function.
        assert result.verdict == "diverges"
        assert "clip" in " ".join(result.first.explanation)
        assert imports() == 3  # in the first launch, and in two templates
        assert verified()[0].first == result.first
        assert imports() == 0


def test_a_library_that_reads_the_world_size_on_import_gets_each_launch_s_own(verified):
    library = """
        import os
        SIZE = int(os.environ["WORLD_SIZE"])
        def scale(): return SIZE
    """
    for result, _ in (verified(library), verified()):
        assert result.first.factor == pytest.approx(2)


@pytest.mark.slow
def test_a_variable_that_the_script_sets_before_the_import_is_read(verified):
    library = """
        import os
        SCALE = int(os.environ.get("LOSS_SCALE", "1"))
        def scale(): return SCALE
    """
    before = 'if "--double" in sys.argv: os.environ["LOSS_SCALE"] = "2"'
    result, said = verified(library, before=before, run="2: --double")
    assert result.first.factor == pytest.approx(2)
    assert "it sets LOSS_SCALE" in said


@pytest.mark.slow
def test_a_function_that_the_script_replaces_before_the_import_is_taken(verified):
    before = """
        import library_base
        if "--double" in sys.argv:
            library_base.scale = lambda: 2
    """
    more = {"_base": "def scale(): return 1"}
    result, said = verified(
        "from library_base import scale", before=before, run="2: --double", more=more
    )
    assert result.first.factor == pytest.approx(2)
    assert "it replaces" in said


@pytest.mark.slow
def test_a_library_that_writes_on_import_does_so_only_in_the_view(verified, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    library = f"""
        open({str(folder / "notes.txt")!r}, "w").close()
        def scale(): return 1
    """
    assert verified(library)[0].verdict == verified()[0].verdict == "equal"
    assert not os.listdir(folder)


@pytest.mark.slow
def test_a_library_finds_the_temporary_folder_that_it_made_on_import(verified):
    library = """
        import pathlib, tempfile
        KEPT = pathlib.Path(tempfile.mkdtemp(prefix="library"), "scale")
        KEPT.write_text("1")
        def scale(): return int(KEPT.read_text())
    """
    result, said = verified(library)
    assert result.verdict == "equal"
    assert "new interpreter" not in said
    assert not list(Path(tempfile.gettempdir()).glob("library_*"))


@pytest.mark.slow
def test_a_library_that_takes_the_arguments_on_import_gets_the_run_s(verified):
    library = """
        import sys
        def scale(arguments=sys.argv[1:]): return 2 if "--double" in arguments else 1
    """
    assert verified(library, run="2: --double")[0].first.factor == pytest.approx(2)


@pytest.mark.slow
def test_a_library_that_draws_on_import_leaves_an_unseeded_script_repeatable(verified):
    library = """
        import random
        random.random()
        def scale(): return random.random()
    """
    assert verified(library, run="1:")[0].verdict == "equal"
