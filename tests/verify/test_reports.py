"""Faults that were rebuilt from public bug reports, each beside its sound twin."""

import pytest
from sweep import REPORTS

from shardcase.reporting.verification import lines

MISSED = {
    "accumulation_count_ignores_nodes.py": "it looks like a batch size for one rank",
    "stale_shard_overrides_new_save.py": "its second leg starts over, and is taken for a resume",
}


@pytest.mark.slow
@pytest.mark.parametrize("entry", REPORTS, ids=lambda entry: entry["script"])
def test_the_fault_diverges_and_its_twin_is_equal(bench, entry, request):
    if reason := MISSED.get(entry["script"]):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    sound, faulty = bench.report(entry)
    assert (sound.verdict, faulty.verdict) == ("equal", "diverges"), lines(sound) + lines(faulty)
