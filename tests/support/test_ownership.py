"""We remove and replace only what we made."""

import ast
import json
import shutil
from pathlib import Path

import pytest

from shardcase._support import ownership
from shardcase.environments import store
from shardcase.errors import BadInput
from shardcase.launch import sharing
from shardcase.reporting.junit import junit
from shardcase.reporting.report import write_reports
from shardcase.results.folder import RunFolder
from shardcase.results.preflight import Preflight
from shardcase.results.schema import Checked, Exploration, Run
from shardcase.results.verification import Verification

STORED = Path(__file__).parents[1] / "data" / "version-1" / "run"
HEX = "0123456789abcdef"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def contents(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_text() for path in files}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDCASE_CACHE", str(tmp_path / "disk"))
    return tmp_path / "disk"


THEIRS = {
    "environments/my-task/task.py": "mine",
    "environments/my-task.lock": "mine",
    "environments/my-venv/pyvenv.cfg": "home = /usr/bin",
    f"environments/{HEX}/pyvenv.cfg": "named by a hash of the user's",
    "extensions/my-kernel/kernel.cu": "mine",
    f"extensions/{HEX}/kernel.cu": "mine",
    "locks/requirements.txt": "torch==2.13.0",
    f"locks/{HEX}.txt": "torch==2.13.0",
    "shared-gpus/rota.json": '"mine"',
    f"emulator/{HEX}/notes.txt": "mine",
    "bytecode/notes.txt": "mine",
    "bytecode/model.cpython-311.pyc": "mine",
    "bytecode/my-project/model.cpython-311.pyc": "mine",
    "bytecode/tmp/notes.txt": "mine",
}
# As release 0.1.0 leaves them: a whole environment, one whose build was killed, and the rest.
OURS = {
    f"environments/{'a' * 16}/shardcase.json": json.dumps({"label": "case/affected"}),
    f"environments/{'a' * 16}/lib/torch.py": "",
    f"environments/{'b' * 16}/pyvenv.cfg": "",
    f"extensions/{'c' * 16}/{'d' * 16}/cpu_adam/cpu_adam.so": "",
    f"locks/{'e' * 16}.txt": "# It has 1 pins.\ntorch==2.13.0\n",
    f"locks/with-{'e' * 16}.txt": "deepspeed==0.18.4",
    f"shared-gpus/{'f' * 16}.json": "null",
    f"emulator/{'a' * 16}/{ownership.MARK}": "",
    "bytecode/releases/torch-2.13.0/torch/nn.cpython-311.pyc": "",
    "bytecode/tmp/project/train.cpython-311.pyc": "",
}


def test_prune_takes_all_of_ours_and_nothing_of_theirs(cache, tmp_path):
    locks = {f"environments/{letter * 16}.lock": "" for letter in "ab"}
    write(cache, THEIRS | OURS | locks)
    write(tmp_path, {"elsewhere/shardcase.json": '{"label": "a copy"}'})
    (cache / "environments" / ("9" * 16)).symlink_to(tmp_path / "elsewhere")
    (cache / "environments" / ("a" * 16) / "data").symlink_to(tmp_path / "elsewhere")
    (cache / "bytecode/tmp/torch").symlink_to(cache / "bytecode/releases/torch-2.13.0/torch")

    assert [folder.name for folder in store.prune([])] == ["a" * 16, "b" * 16]
    assert contents(cache) == THEIRS | locks
    assert not (cache / "bytecode" / "releases").exists()
    assert not (cache / "bytecode/tmp/torch").is_symlink()
    assert (tmp_path / "elsewhere" / "shardcase.json").exists()


def test_forgetting_gpu_answers_spares_other_files(cache):
    write(cache, {"shared-gpus/rota.json": '"mine"', f"shared-gpus/{HEX}.json": "null"})
    sharing.forget_answers()
    assert list(contents(cache)) == ["shared-gpus/rota.json"]


def test_a_link_in_our_scratch_does_not_make_its_target_ours(tmp_path):
    write(tmp_path, {"data/set/rows.csv": "mine"})
    with ownership.scratch(tmp_path) as folder:
        (folder / "data").symlink_to(tmp_path / "data")
        write(folder, {"closed/deep/file": ""})
        (folder / "closed" / "deep").chmod(0o500)
        (folder / "closed").chmod(0)
        for path in (folder / "data" / "set", folder / "..", folder / ".." / "data"):
            with pytest.raises(ownership.NotOurs):
                ownership.remove(path)
        ownership.remove(folder / "data")
    assert not folder.exists()
    assert contents(tmp_path) == {"data/set/rows.csv": "mine"}


DOCUMENTS = [
    Run.begun(),
    Checked.begun(),
    Exploration.begun(),
    Preflight.begun(),
    Verification.begun(script="train.py", reference="1:"),
]


@pytest.mark.parametrize(
    ("document", "name"), [(each, name) for each in DOCUMENTS for name in each.FILES]
)
def test_out_is_refused_if_a_file_of_the_users_is_in_the_way(tmp_path, document, name):
    mine = '{"schema_version": 1, "results": [0.93]}'
    write(tmp_path, {name: mine})
    with pytest.raises(BadInput, match=f"{name} was not written by shardcase"):
        RunFolder(tmp_path, document)
    assert {n: text for n, text in contents(tmp_path).items() if text} == {name: mine}


def test_a_stored_run_is_moved_aside_whole(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    with RunFolder(tmp_path, Run.begun(), junit), RunFolder(tmp_path, Checked.begun()):
        RunFolder(tmp_path, Exploration.begun())
    moved = {name.split("/", 1)[1]: text for name, text in contents(tmp_path / "earlier").items()}
    assert moved == contents(STORED)


def test_a_report_replaces_neither_the_users_page_nor_their_notes_on_ours(tmp_path):
    page, markdown = write_reports([STORED], tmp_path)
    write_reports([STORED], tmp_path)
    assert not (tmp_path / "earlier").exists()

    edited = {path.name: path.read_text() + "My notes." for path in (page, markdown)}
    write(tmp_path, edited)
    write_reports([STORED], tmp_path)
    (aside,) = (tmp_path / "earlier").iterdir()
    assert contents(aside) == edited

    markdown.write_text("# 🟢 My own report")
    with pytest.raises(BadInput, match=r"report\.md was not written"):
        write_reports([STORED], tmp_path)
    assert markdown.read_text() == "# 🟢 My own report"


def test_a_new_file_does_not_replace_a_dangling_link(tmp_path):
    (tmp_path / "tiny.py").symlink_to(tmp_path / "unmounted" / "tiny.py")
    with pytest.raises(BadInput, match="already exists"):
        ownership.write_new(tmp_path / "tiny.py", "")


# These run in a rank, which cannot import `ownership`, and remove only inside our scratch folders.
IN_A_RANK = ("worker/views/", "worker/server.py", "worker/extensions.py")
REMOVALS = ("rmtree", "unlink", "rmdir", "removedirs", "os.remove", "os.replace", "shutil.move")


def test_no_other_module_removes_a_path_by_itself():
    package, found = Path(ownership.__file__).parents[1], set()
    for file in package.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Attribute) and ast.unparse(node).endswith(REMOVALS):
                found.add(str(file.relative_to(package)))
    outside = {name for name in found if not name.startswith(IN_A_RANK)}
    assert outside == {"_support/ownership.py", "_support/files.py"}
