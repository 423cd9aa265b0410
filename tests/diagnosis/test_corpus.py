import pytest

from shardcase.corpus.catalogue import load_catalogue
from shardcase.diagnosis.corpus import read_corpus
from shardcase.errors import BadInput

from .logs import findings, lengths, traceback, verdicts
from .test_decoding import interleaved, wrapped
from .test_rules import STEP

ERROR = "Stalled: the loader waited for shard 3 of the second pipeline stage, and gave up"


def corpus(folder, *, tags=(), kind="Stalled", message=r"shard \d+ of .* gave up", **keys):
    (folder / "my-case").mkdir()
    (folder / "my-case/case.toml").write_text(
        f"title = 'A title'\ncause = 'A cause.'\nremedy = 'A remedy.'\ntags = {list(tags)}\n"
        f"{keys.get('extra', '')}\n[[variants.trigger.signatures]]\n"
        f"type = '{kind}'\nmessage = '{message}'\nframe = '{keys.get('frame', 'lib/io.py:load')}'\n"
    )
    return [entry for entry in read_corpus([folder])[0] if entry.id == "my-case"]


@pytest.mark.parametrize(
    ("log", "confidence"),
    [
        (traceback(ERROR, "lib/io.py:load"), "high"),
        (wrapped(traceback(ERROR, "lib/io.py:load")), "high"),
        (interleaved(traceback(ERROR, "lib/io.py:load")), "high"),
        (traceback(ERROR, "lib/engine.py:start"), "medium"),
        (ERROR, "low"),
        (traceback(ERROR, "other/io.py:load"), None),
        (traceback(ERROR.replace("Stalled", "ValueError"), "lib/io.py:load"), None),
        (traceback("Stalled: for another reason", "lib/io.py:load"), None),
    ],
)
def test_a_match_is_as_sure_as_the_parts_of_the_signature_that_it_shows(tmp_path, log, confidence):
    expected = [("known-case", confidence)] if confidence else []
    assert verdicts(log, corpus=corpus(tmp_path)) == expected


def test_a_message_that_any_program_can_raise_needs_the_cases_frame(tmp_path):
    cases = corpus(tmp_path, kind="IndexError", message="out of range")
    error = "IndexError: list index out of range"
    assert verdicts(traceback(error, "lib/io.py:load"), corpus=cases) == [("known-case", "high")]
    assert verdicts(traceback(error, "lib/engine.py:start"), corpus=cases) == []
    assert verdicts(error, corpus=cases) == []


def test_a_match_is_no_surer_than_the_cause_that_the_case_illustrates(tmp_path):
    cases = corpus(
        tmp_path,
        tags=["zero-trainable-set"],
        kind="RuntimeError",
        message="must match",
        frame=STEP[1],
    )
    first, known, other = findings("resume\n" + traceback(lengths(4, 20), *STEP), corpus=cases)
    assert (first.kind, first.cases) == ("zero-trainable-set", ("my-case",))
    assert (known.kind, known.claim.weight.confidence) == ("known-case", "medium")
    assert (known.cases, known.claim.remedy) == (("my-case",), "A remedy.")
    assert other.cases == ()


def test_a_renamed_package_still_matches(tmp_path):
    cases = corpus(tmp_path, frame="lib/training/io.py:load")
    log = traceback(ERROR, "OldName/training/io.py:load")
    assert verdicts(log, corpus=cases) == [("known-case", "medium")]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("shard.*gave", True),
        ("gave.*shard", False),
        ("(shard.*gave) up", True),
        ("x.*y|gave", True),
    ],
)
def test_a_pattern_keeps_its_meaning_when_searched_in_parts(tmp_path, pattern, found):
    assert bool(findings(ERROR, corpus=corpus(tmp_path, message=pattern))) == found


def test_a_pattern_with_many_wildcards_ends_on_a_repetitive_line(tmp_path):
    cases = corpus(tmp_path, message="a.*a.*a.*a.*a.*a.*b")
    assert findings("Stalled: " + "a" * 100_000, corpus=cases) == []


def test_a_shared_error_with_another_cause_is_not_the_case(tmp_path):
    cases = corpus(tmp_path, tags=["lora-rank"], kind="OSError", message="no file")
    log = traceback("OSError: Error no file named model.safetensors", "lib/io.py:load")
    assert verdicts(log, corpus=cases) == [("missing-files", "high")]


def test_a_deprecated_case_is_left_out(tmp_path):
    assert corpus(tmp_path, extra="deprecated = 'Gone.'") == []


def test_a_broken_case_is_a_warning(tmp_path):
    assert corpus(tmp_path, message="(") == []
    assert "my-case" in read_corpus([tmp_path])[1][-1]


def test_a_folder_without_cases_is_refused(tmp_path):
    with pytest.raises(BadInput, match="holds no case"):
        read_corpus([tmp_path])


def test_the_quick_reader_agrees_with_the_catalogue():
    expected = {
        case.id: (
            tuple(case.file.tags),
            [
                (s.type, tuple(s.message), s.frame)
                for variant in case.file.variants.values()
                for s in variant.signatures
                if s.type
            ],
        )
        for case in load_catalogue().select()
    }
    entries, warnings = read_corpus()
    read = {e.id: (e.tags, [(s.type, s.patterns, s.frame) for s in e.signatures]) for e in entries}
    assert (read, warnings) == (expected, [])
