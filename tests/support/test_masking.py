"""Secrets are masked, and nothing else. Every secret here is made up."""

import json
import shlex
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from shardcase._support import masking, ownership
from shardcase._support.masking import masked, masked_document
from shardcase.verify import runs

HEX = "0123abcd" * 5
HF = "hf_" + "MadeUp" * 6
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(masking, "_known", set())


@pytest.mark.parametrize(
    "template",
    [
        "WANDB_API_KEY={}",
        "export AWS_SECRET_ACCESS_KEY='{}' OTHER=1",
        "Namespace(lr=0.1, hf_token='{}', seed=0)",
        "Config(hub_token={},seed=0)",
        "{{'PGPASSWORD': '{}', 'PWD': '/srv'}}",
        '{{"apiKey":"{}"}}',
        'body: "{{\\"client_secret\\": \\"{}\\"}}"',
        "  wandb_api_key ................ {}",
        "[rank0]:   db.password: {}",
        "os.environ['HF_TOKEN'] = '{}'",
        "python train.py --hf-token {} --lr 1",
        "python train.py --token={}",
        "['train.py', '--wandb-key', '{}']",
        "2: --password {}; 1:",
        "Authorization: Bearer {}",
        "postgresql://me:{}@db.example/runs",
        "\x1b[1mCOMET_API_KEY={}\x1b[0m",
    ],
)
@pytest.mark.parametrize("secret", [HEX, "made-up-s3cret"])
def test_a_value_beside_its_name(template, secret):
    expected = template.format("***").replace("me:***", "***")
    assert masked(template.format(secret)) == expected


@pytest.mark.parametrize(
    "secret",
    [
        HF,
        "ghp_" + "A1" * 18,
        "github_pat_" + "A1_" * 20,
        "glpat-" + "a1" * 10,
        "sk-proj-" + "a1-" * 10,
        "AKIA" + "A1" * 8,
        "xoxb-" + "12-ab" * 5,
        "eyJ" + "a" * 12 + ".eyJ" + "b" * 12 + "." + "c" * 12,
    ],
)
def test_a_known_shape_alone(secret):
    assert masked(f"401 for '{secret}'.") == "401 for '***'."


@pytest.mark.parametrize(
    "text",
    [
        "--max-tokens 512 --tokenizer gpt2 --tokenizer-model tok2.model --max-new-token 64",
        "--eos-token </s> --pad_token=[PAD] --image-token IMG_CONTEXT_1 --text-key content_v2",
        "--calculate-per-token-loss --token-file ./token.txt --use-auth-token True",
        "Namespace(hf_token=None, token='', api_key=False, bos_token='<|startoftext|>')",
        "TOKENIZERS_PARALLELISM=false HF_HUB_DISABLE_IMPLICIT_TOKEN=1 OLDPWD=/srv/project",
        "GOOGLE_APPLICATION_CREDENTIALS=/srv/keys/account.json",
        "Missing key: model.layers.0.self_attn.q_proj.weight",
        "KeyError: 'transformer.h.11.attn.c_attn.weight', key=layer1_block2_conv3",
        "cache key: 0123abcd0123abcd0123abcd",
        "Unexpected token: something, next_token=50256, first pass: 12.5",
        "error: --hf-token is required. Wrong password: please try again",
        "usage: train.py [--hf-token HF_TOKEN]",
        '    login(token=args.hf_token); api_key = os.environ["WANDB_API_KEY"]',
        "def connect(password: str, api_key=api_key): assert secret == other",
        "git+ssh://git@github.com/team/project@0123abcd0123abcd0123abcd0123abcd0123abcd",
        "hf_quantizer_for_this_model_was_not_found and task-1234567890abcdefghijklmnop",
        "--hf-token $HF_TOKEN",
    ],
)
def test_what_is_no_secret_stays(text):
    if text.startswith("--"):
        masking.remember_arguments([f"2: {text}"])
    assert masked(text) == text


def test_the_projects_own_results_and_cases_have_no_false_mask():
    for path in [*ROOT.glob("cases/*/*.*"), *ROOT.glob("properties/*/*.*")]:
        text = path.read_text(encoding="utf-8")
        assert masked(text, code=path.suffix == ".py") == text, path
    results = json.loads((ROOT / "results" / "baseline-cpu" / "results.json").read_bytes())
    assert masked_document(results) == results


@pytest.mark.parametrize("secret", ["swordfish", "pä$$ 'w\"o\\rd;", HEX])
@pytest.mark.parametrize("given", ["variable", "argument", "run", "override"])
def test_a_known_value_wherever_it_turns_up(monkeypatch, secret, given):
    if given == "variable":
        monkeypatch.setenv("DB_PASSWORD", secret)
    else:
        words = {
            "argument": ["--", "--password", secret],
            "run": [f"--run=2: --password {shlex.quote(secret)}; 1:"],
            "override": [f"+db.password={secret}"],
        }
        masking.remember_arguments(words[given])
    for spelling in (secret, repr(secret), json.dumps(secret), shlex.quote(secret), quote(secret)):
        assert masked(f"login with {spelling} failed").replace("'", "").replace('"', "") == (
            "login with *** failed"
        )


def test_a_short_value_is_masked_only_beside_its_name():
    masking.remember_arguments(["--password", "test"])
    assert masked("--password test, in test mode") == "--password ***, in test mode"


def test_a_cut_through_a_secret_leaves_no_long_piece(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", key := "9f8e7d6c5b4a3f2e1d0c1a2b3c4d5e6f7a8b9c0d")
    assert masked(f"{key[:25]} [...] {key[25:]}") == "*** [...] ***"


def test_a_secret_that_one_string_names_is_masked_in_the_others():
    document = {"reason": f"bad {HEX}", "output": f"api_key={HEX}"}
    assert masked_document(document) == {"reason": "bad ***", "output": "api_key=***"}


def test_a_folder_for_sharing_is_masked_and_its_code_still_compiles(tmp_path):
    with ownership.new_folder(tmp_path / "shared") as folder:
        (folder / "run.py").write_text(f"secret = 3 + 4\nlogin(key='{HEX}')\n")
    assert (tmp_path / "shared" / "run.py").read_text() == "secret = 3 + 4\nlogin(key='***')\n"


def test_a_script_that_holds_a_configuration_file_is_masked(tmp_path):
    code = "CONFIG = {'comet': {'api_key': '%s'}}\n"
    ownership.write_new(tmp_path / "miniature.py", code % "made-up")
    assert (tmp_path / "miniature.py").read_text() == code % "***"


def test_a_runs_arguments_are_known_wherever_they_came_from():
    runs.parse("2: --password second-one", ["--hf-token", "first-one"])
    assert masked("first-one, second-one") == "***, ***"


def test_no_command_stores_or_prints_a_secret(shardcase, write_case, tmp_path):
    leak = "import os; print(os.environ['MY_TOKEN']); raise ValueError(os.environ['HUB_PASSWORD'])"
    variables = '[environments.current]\nvariables = { HUB_PASSWORD = "from-the-case" }'
    write_case(
        toml=[("[environments.current]", variables)],
        scenario=[("    saved,", f"    {leak}\n    saved,")],
    )
    (tmp_path / "leak.py").write_text(
        f"import os; open('settings.txt', 'w').write(os.environ['MY_TOKEN']); {leak}"
    )
    (tmp_path / "job.log").write_text(
        'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\n'
        f'OSError: 401 for {HF} with {{"password": "from-the-log"}}\n'
    )
    python = ["--python", sys.executable]
    commands = [
        ["run", "widths", "--variant=same", "--cases=mine", "--out=out", *python],
        ["report", "out"],
        ["try", "leak.py", "--out=out/written", *python],
        ["diagnose", "job.log", "--json"],
        ["list", "--hf-token", HF, "from-the-shell"],
        ["show", "from-the-shell"],
    ]
    printed = [shardcase(*words, env={"MY_TOKEN": "from-the-shell"}) for words in commands]
    assert printed[3].json["failure"]["message"] == '401 for *** with {"password": "***"}'
    texts = [done.stdout + done.stderr for done in printed]
    texts += [path.read_text() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert (tmp_path / "out/written/project/settings.txt").read_text() == "***"
    assert sum("***" in text for text in texts) >= 8
    assert [text for text in texts if "from-the-" in text or HF in text] == []
