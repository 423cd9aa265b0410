import os
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from shardcase.errors import BadInput
from shardcase.verify import runs
from shardcase.verify.command import Request
from shardcase.verify.hashes import depends_on_hashes

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "train.py"


def test_the_tutorial(shardcase, tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    (scratch := tmp_path / "scratch").mkdir()
    resumed = "2: --reduce-norms --stop 2 --save {dir} ; 2: --reduce-norms --resume {dir}"
    words = ["--ranks", "2", "--run", "2: --reduce-norms", "--run", resumed, "--out", "out"]
    words += ["--json", "--python", sys.executable, "--device", "cpu", "--", "--stop", "3"]
    done = shardcase("verify", "train.py", *words, env={"TMPDIR": str(scratch)})
    assert done.returncode == 1
    faulty, fixed, lost = done.json["runs"]
    first = faulty["first"]
    assert (first["step"], first["kind"], first["ranks"]) == (0, "gradient", [0, 1])
    assert first["names"] == ["1.norm.weight", "0.norm.weight"]
    assert (fixed["verdict"], fixed["compared"], fixed["first"]) == ("equal", 1, None)
    assert fixed["steps"] == 3
    assert (lost["first"]["step"], lost["first"]["kind"]) == (2, "update")
    suites = ElementTree.parse(tmp_path / "out" / "junit.xml").getroot()
    assert (suites.get("tests"), suites.get("failures")) == ("3", "2")
    page = (tmp_path / "out" / "report.html").read_text()
    assert "On 2 ranks, train.py differs from the reference at step 0, in the gradient of" in page
    assert page.count('<table class="heat') == 3
    assert '<td class="far" title="1.norm.weight, step 0' in page
    assert lost["holdings"]["name"] == "0.down"
    assert [rank["blocks"] for rank in lost["holdings"]["ranks"]] == [
        [[0, 32, 0, 32]],
        [[0, 32, 32, 64]],
    ]
    assert sorted(os.listdir(tmp_path)) == ["out", "scratch", "train.py"]
    assert not list(scratch.glob("shardcase*"))


def test_the_fixture_fails_a_test_with_the_explanation(verify):
    assert verify(EXAMPLE, "2: --reduce-norms", steps=1)[0].verdict == "equal"
    with pytest.raises(pytest.fail.Exception, match="a reduction is missing"):
        verify(EXAMPLE, "2:", steps=1)


def test_a_missing_script_exits_2(shardcase):
    done = shardcase("verify", "absent.py", "--ranks", "2")
    assert (done.returncode, done.stderr) == (2, "error: There is no script absent.py.\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no run to verify"),
        ({"texts": ["--tp 2"]}, "is not RANKS: ARGUMENTS"),
        ({"texts": ["2: ;"]}, "an empty leg"),
        ({"texts": ["0:"]}, "from 1 to 128 ranks, not 0"),
        ({"texts": ["2: 'open"]}, "no closing quotation"),
        ({"ranks": "2,x"}, "not a list of numbers"),
        ({"ranks": "2", "reference": "1: ; 1:"}, "in one leg"),
    ],
)
def test_a_malformed_request_says_what_is_wrong(options, message):
    with pytest.raises(BadInput, match=message):
        Request.checked(EXAMPLE, **options)


def test_arguments_are_kept_as_typed():
    run = runs.parse("2: --name 'a; b' $HOME * `id` a:b; 4:", ["--shared"])
    words = ("--shared", "--name", "a; b", "$HOME", "*", "`id`", "a:b")
    assert run.legs == (runs.Leg(2, words), runs.Leg(4, ("--shared",)))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("for name in set(names): reduce(name)", True),
        ("decayed = set(a) - b\ngroup = [p[n] for n in decayed]", True),
        ("seed = hash(name)", True),
        ("def names(model): return {name for name in model}", True),
        ("self.names = a.keys() & b.keys()\nreduce_all(self.names)", True),
        ("seen = set()\nseen.add(1)\nassert len(seen) and seen <= {1, 2}", False),
        ("for letter in sorted(set(text)): pass", False),
        ("skip = {'a', 'b'}\nif name in skip: pass", False),
    ],
)
def test_a_script_that_goes_through_a_set_is_not_forked(source, expected):
    assert depends_on_hashes(source) is expected


@pytest.mark.slow
def test_a_script_that_imports_flash_attention_gets_the_emulated_gpu(shardcase, tmp_path):
    (tmp_path / "train.py").write_text(f"import flash_attn\n{EXAMPLE.read_text()}")
    words = ["--run", "2: --reduce-norms", "--steps", "1", "--python", sys.executable, "--json"]
    (run,) = shardcase("verify", "train.py", *words).json["runs"]
    assert (run["verdict"], run["device"]) == ("equal", "emulated")
