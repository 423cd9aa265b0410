from dataclasses import replace
from pathlib import Path

import pytest

from shardcase.corpus.catalogue import Catalogue, load_catalogue, select_properties
from shardcase.corpus.loading import Case
from shardcase.errors import BadInput
from shardcase.reporting import docs as listing
from shardcase.reporting import findings

DOCS = Path(__file__).parents[2] / "docs"
README = DOCS.with_name("README.md")
WARMUP = "deepspeed-warmup-group-lr"


def case(case_id: str = WARMUP, **changes: object) -> Case:
    built_in = load_catalogue().get(case_id)
    return replace(built_in, file=built_in.file.model_copy(update=changes))


def cells(of: Case) -> list[str]:
    return listing.page([of]).splitlines()[-1].strip("| ").split(" | ")


@pytest.fixture
def output(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setattr(listing, "PAGE", tmp_path / "cases.md")
    monkeypatch.setattr(listing, "README", tmp_path.with_name(f"{tmp_path.name}.md"))
    listing.README.write_text(README.read_text().replace(" defects](", "0 defects]("))
    return listing.PAGE


@pytest.mark.parametrize("name", ["cases.md", "findings.md"])
def test_the_committed_page_is_current(output: Path, name: str) -> None:
    listing.main()
    written = output.with_name(name).read_text()
    assert (DOCS / name).read_text() == written, f"run: {listing.COMMAND}"


def test_the_readmes_counts_are_current(output: Path) -> None:
    assert listing.README.read_text() != README.read_text()
    listing.main()
    assert listing.README.read_text() == README.read_text(), f"run: {listing.COMMAND}"


def test_only_defects_are_in_the_headline() -> None:
    (prop,) = select_properties(["deepspeed-resume"])
    names = ["reordered-set-accepted", "newly-frozen-key-error", "later-groups-unlinked"]
    known = {name: prop.file.known[name] for name in [*names, "universal-zero3-first-rate"]}
    known["bare"] = known[names[0]].model_copy(update={"kind": None})
    page = findings.page([replace(prop, file=prop.file.model_copy(update={"known": known}))], "")
    assert "**2 defects** in the releases below. Of them, 1 are silent" in page
    assert "| `deepspeed-resume` | deepspeed 0.20.3 | 2 | 1 | 1 |" in page
    order = ["## Defects", names[2], "## Unclear", names[1], "## Documented", names[0], "`bare`"]
    assert sorted(order, key=page.index) == order


def test_nothing_is_written_outside_a_checkout(output: Path) -> None:
    output.parent.rmdir()
    with pytest.raises(SystemExit, match="editable install"):
        listing.main()


def test_every_case_links_to_its_readme() -> None:
    cases = load_catalogue().cases
    page = listing.page(cases.values())
    for case_id in cases:
        link = f"../cases/{case_id}/README.md"
        assert page.count(f"[{case_id}]({link})") == 1
        assert (DOCS / link).is_file()


def test_a_row_has_the_symptom_both_releases_and_the_report() -> None:
    report = "[#8171](https://github.com/deepspeedai/DeepSpeed/pull/8171)"
    assert cells(case())[2:6] == ["silent", "0.19.3", "0.19.4", report]


def test_a_row_says_what_is_missing() -> None:
    assert cells(case(fixed_in=None, source=None))[4:6] == [
        "none confirmed",
        "found with shardcase",
    ]


def test_affected_has_every_trigger_s_release() -> None:
    assert cells(case("glm130b-int4-mp2"))[3:5] == ["0.4.12, 0.2.12", "misuse"]
    assert cells(case("torch-dcp-state-dict-steps"))[3] == "2.13.0"


def test_a_title_cannot_break_the_table() -> None:
    assert cells(case(title="Q | K"))[1] == r"Q \| K"


def test_a_deprecated_case_stays_with_its_reason() -> None:
    assert cells(case(deprecated="Yanked."))[1].endswith("**Deprecated:** Yanked.")


def test_silent_faults_come_first() -> None:
    page = listing.page([case("deepspeed-bf16-stage0-load"), case(WARMUP)])
    assert page.index(WARMUP) < page.index("deepspeed-bf16-stage0-load")


def test_what_has_run_where_comes_from_the_committed_results() -> None:
    assert cells(case("swift-zero2-resume"))[6:8] == ["analogue, run", "exact, run"]
    assert cells(case("deepspeed-universal-multi-node", run_on=["cuda"]))[7] == "exact, 2 of 3 run"
    renamed = replace(case(run_on=["cpu", "cuda"]), folder=case().folder.with_name("new"))
    assert cells(renamed)[6:] == ["exact, never run"] * 3


def test_a_broken_case_is_not_left_out_quietly(
    output: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    broken = Catalogue({WARMUP: case()}, {"typo": BadInput("typo/case.toml: title: is required.")})
    monkeypatch.setattr(listing, "load_catalogue", lambda: broken)
    with pytest.raises(SystemExit, match="title: is required"):
        listing.main()
    assert not output.exists()
