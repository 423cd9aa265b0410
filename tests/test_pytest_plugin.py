import subprocess
import sys


def test_loading_the_plugin_imports_nothing_heavy():
    code = "import sys, pytest, shardcase.pytest_plugin; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "shardcase.pytest_plugin" in loaded.split()
    assert not {"torch", "pydantic", "rich", "typer", "hypothesis", "cloudpickle"} & set(
        loaded.split()
    )


def test_variants_are_items_and_a_broken_case_stops_no_other(pytester, write_case):
    write_case("sound")
    write_case("stale", toml=[("for weight", "for bias")])
    folder = write_case("broken", toml=[('"misuse"', '"bug"')]).parent
    result = pytester.runpytest_subprocess(folder, f"--shardcase-python={sys.executable}")
    result.assert_outcomes(passed=3, failed=2)
    result.stdout.fnmatch_lines(["*kind: should be*", "stale/wider: different-failure"])
    chosen = pytester.runpytest_subprocess(
        folder, "-k", "sound and trigger", "--collect-only", "-q"
    )
    chosen.stdout.fnmatch_lines(["*sound/case.toml::wider", "1/5 tests collected*"])


def test_the_fixture_works_under_hypothesis_and_xdist(pytester):
    pytester.makepyfile("""
        import pytest
        from hypothesis import given, settings, strategies as st

        def below(ctx, limit):
            assert ctx.rank < limit

        @pytest.mark.parametrize("limit", [2, 9])
        @settings(deadline=None, derandomize=True, database=None)
        @given(size=st.integers(1, 3))
        def test_sizes(ranks, limit, size):
            ranks.run(below, world_size=size, args=(limit,))
    """)
    result = pytester.runpytest_subprocess("-n2")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*rank 2 of 3 * raised AssertionError: assert 2 < 2", "*size=3*"])
