import subprocess
import sys


def test_list_gives_id_library_and_kind(shardcase, write_case):
    write_case()
    cases = {c["id"]: c for c in shardcase("list", "--cases", "mine", "--json").json["cases"]}
    assert (cases["widths"]["library"], cases["widths"]["kind"]) == ("torch", "misuse")
    assert cases["swift-zero2-resume"]["kind"] == "defect"


def test_show_says_where_a_signature_has_never_been_run(shardcase):
    out = shardcase("show", "swift-zero2-resume").stdout
    assert "analogue on cpu, emulated" in out
    assert "exact on cuda: RuntimeError" in out
    out = shardcase("show", "transformers-best-model-deadlock").stdout
    assert "exact on cuda (never run) with nccl" in out


def test_doctor_names_a_cache_that_cannot_be_written(shardcase, tmp_path):
    (tmp_path / "file").touch()
    broken = {"SHARDCASE_CACHE": str(tmp_path / "file" / "cache")}
    done = shardcase("doctor", "--python", sys.executable, "--json", env=broken)
    assert done.returncode == 3
    assert [c["name"] for c in done.json["checks"] if c["status"] == "problem"] == ["cache"]


def test_no_command_imports_torch():
    code = "import sys, shardcase.cli; shardcase.cli.build_app(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
