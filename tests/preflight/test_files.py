import json

import pytest

from shardcase.errors import BadInput
from shardcase.preflight import frameworks, reading
from shardcase.preflight.frameworks.deepspeed.settings import Settings
from shardcase.preflight.launch import Options

COMMENTED = """{
  // for one rank
  "train_micro_batch_size_per_gpu": 2,
  "bf16": {"enabled": "auto",},  # Trainer decides
  "zero_optimization": {"stage": 3, "offload_param": {"device": "nvme"}},
}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_deepspeeds_file_as_people_save_it(launch, tmp_path, encoding, newline):
    launch()
    (tmp_path / "saved.json").write_text(COMMENTED, encoding, newline=newline)
    read = reading.read(Options(tmp_path, tmp_path / "saved.json", world_size=8))
    assert (read.micro_batch, Settings(read).stage, read.dtype) == (2, 3, "bf16")
    assert Settings(read).offload("param") == "nvme"


def test_a_nested_language_model(launch):
    inner = {"model_type": "qwen2", "num_attention_heads": 28, "num_key_value_heads": 4}
    model = launch(
        json.dumps({"model_type": "llava", "hidden_size": 9, "text_config": inner})
    ).model
    assert (model.type, model.size("heads"), model.kv_heads) == ("qwen2", 28, 4)


def test_accelerates_file_gives_the_launch(launch):
    text = (
        "distributed_type: DEEPSPEED\nmixed_precision: 'no'\nnum_processes: 16\n"
        "deepspeed_config:\n  gradient_accumulation_steps: 4\n  offload_optimizer_device: cpu\n"
    )
    read = launch(accelerate=text, world_size=None)
    assert (frameworks.engine(read).name, read.dtype, read.world_size) == ("deepspeed", "fp32", 16)
    assert Settings(read).stage == 2
    assert (read.accumulation, Settings(read).offload("optimizer")) == (4, "cpu")


def test_accelerates_file_may_name_deepspeeds(launch, tmp_path):
    (tmp_path / "z.json").write_text(COMMENTED)
    text = "distributed_type: DEEPSPEED\ndeepspeed_config:\n  deepspeed_config_file: {}\n"
    assert Settings(launch(accelerate=text.format("configs/z.json"))).stage == 3
    with pytest.raises(BadInput, match=r"accelerate\.yaml:3: there is no lost\.json"):
        launch(accelerate=text.format("lost.json"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"model": '{\n"a": 1,\n"b" 2}'}, r"config\.json:3: cannot be read"),
        ({"model": '{"lr": 1}'}, "is not a model's config.json"),
        ({"model": '{"model_type": "x",\n"n_head": "many"}', "tp": 2}, r"json:2: n_head is 'many'"),
        ({"deepspeed": '{\n"fp16": {"enabled": true]\n}'}, r"ds\.json:2: cannot be read"),
        ({"deepspeed": '{\n"fp16": {"enabled": true},\n'}, r"ds\.json:\d: "),
        ({"deepspeed": '{"a": 1,\n"a": 2}'}, "a is given twice"),
        ({"deepspeed": '{\n\n"train_batch_size": 1.5}'}, r"ds\.json:3: train_batch_size is 1\.5"),
        ({"deepspeed": '{\n"zero_optimization": 2}'}, r"ds\.json:2: .* must be a table"),
        ({"deepspeed": "[1]"}, "holds no table"),
        ({"accelerate": "distributed_type: FSDP\na: [\nb: c: d"}, r"accelerate\.yaml:3: cannot"),
        ({"accelerate": "mixed_precision: bf16"}, "no distributed_type"),
        ({"world_size": None}, "Give --world-size"),
        ({"framework": "megatorn"}, "Did you mean megatron"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(preflight, files, message):
    with pytest.raises(BadInput, match=message):
        preflight(**files)


def test_the_command_stores_what_it_prints(launch, shardcase, tmp_path):
    launch(deepspeed={"train_batch_size": 100})
    words = ["--model", ".", "--deepspeed", "ds.json", "--world-size", 64]
    done = shardcase("preflight", *words, "--json", "--out", "run")
    assert done.returncode == 1
    assert done.json["problems"][0]["remedy"] == "Set the batch to 64 or 128."
    assert done.json["runs"] == []
    assert json.loads((tmp_path / "run/preflight.json").read_text()) == done.json
    assert shardcase("preflight", *words, "--tp", 0).returncode == 2


def test_check_marks_what_the_launch_can_meet(launch, shardcase):
    launch(deepspeed={"train_batch_size": 64, "scheduler": {"type": "WarmupLR"}})
    cases = ["deepspeed-pipeline-scaled-per-stage", "deepspeed-warmup-group-lr"]
    entries = shardcase("check", *cases, "--deepspeed", "ds.json", "--json").json["results"]
    assert {e["case"]: e["first"] for e in entries} == {cases[0]: False, cases[1]: True}


def test_report_and_compare_follow_a_launch(launch, shardcase, tmp_path):
    def stored(name, **config):
        launch(deepspeed=config)
        words = ["--model", ".", "--deepspeed", "ds.json", "--world-size", 64, "--arithmetic-only"]
        shardcase("preflight", *words, "--out", name)

    stored("before", train_batch_size=64)
    stored("after", train_batch_size=100)
    assert shardcase("compare", "after", "after").returncode == 0
    compared = shardcase("compare", "before", "after", "--json")
    [change] = compared.json["changes"]
    assert (compared.returncode, change["kind"], change["after"]) == (1, "broken", "problems")
    assert shardcase("report", "after").returncode == 0
    for form in ("md", "html"):
        report = (tmp_path / f"after/report.{form}").read_text()
        assert "1 thing needs attention" in report
        assert "Set the batch to 64 or 128." in report
