"""`export` of a known finding."""

import pytest

from shardcase.errors import BadInput, CouldNotRun, Unexpected
from shardcase.running.runner import Settings
from shardcase.triage.export import export_finding

KNOWN = """
[known.odd]
cause = "The odd mode is off by one."
when = { mode = "odd" }
type = "Mismatch"
minimal = { mode = "odd" }
"""
REPRODUCER = 'reproducer = { script = "reproducers/odd.py" }\n'
SCRIPT = '''"""An odd sum."""
import sys
import torch
CONTROL = "--control" in sys.argv
torch.testing.assert_close(torch.tensor([{}]), torch.tensor([2]))
'''


@pytest.fixture
def export(write_property, tmp_path):
    def run(value="2", name="odd", toml=KNOWN + REPRODUCER, device="cpu"):
        folder = write_property(toml=toml)
        (folder / "reproducers").mkdir()
        (folder / "reproducers" / "odd.py").write_text(SCRIPT.format(value))
        return export_finding(f"{folder}/{name}", tmp_path / "out", Settings(device=device), print)

    return run


@pytest.mark.slow
def test_a_finding_is_exported_with_what_was_seen(export, tmp_path):
    files = export("2 if CONTROL else 3")
    assert files == ["README.md", "reproduce.py", "requirements.txt", "run.sh"]
    text = (tmp_path / "out" / "README.md").read_text()
    for fact in ("# An odd sum\n", "Greatest absolute difference: 1", "off by one", "torchrun"):
        assert fact in text
    assert str(tmp_path) not in text


@pytest.mark.slow
def test_a_message_may_set_flags_and_span_lines(export, tmp_path):
    known = KNOWN.replace('"Mismatch"', """"NameError"\nmessage = '(?si)traceback.*typo'""")
    export("2 if CONTROL else typo", toml=known + REPRODUCER)
    assert "NameError: name 'typo' is not defined" in (tmp_path / "out" / "README.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "error", "why"),
    [
        ("2", Unexpected, "it passes"),
        ("2 if CONTROL else typo", Unexpected, "NameError"),
        ("3", CouldNotRun, "The control of"),
    ],
)
def test_what_is_not_proven_is_not_exported(export, tmp_path, value, error, why):
    with pytest.raises(error, match=why):
        export(value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"name": "od"}, "Did you mean odd"),
        ({"toml": KNOWN}, "neither a reproducer nor a case.*--to-case"),
        ({"device": "cuda"}, "written for a CPU"),
        ({"toml": KNOWN + REPRODUCER.replace(" }", ', device = "cuda" }')}, "written for a GPU"),
    ],
)
def test_bad_input_names_its_cause(export, options, why):
    with pytest.raises(BadInput, match=why):
        export(**options)
