"""Other people's training programs get a true verdict, with no file changed."""

import pytest
from public import PROGRAMS, prepare

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["layouts", "resumes"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_public_program(shardcase, tmp_path, name, kind):
    prepare(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    expected = getattr(PROGRAMS[name], kind)
    words = PROGRAMS[name].words(expected, "1:" if kind == "layouts" else "2:")
    done = shardcase("verify", "--json", *words, env={"HF_HUB_OFFLINE": "1"})
    assert {run["run"]: run["verdict"] for run in done.json["runs"]} == expected, done.stdout
    assert sorted(tmp_path.rglob("*")) == before
