import gzip
import html
import json
import pickle
import random
import textwrap
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardcase.diagnosis import decoding
from shardcase.diagnosis.engine import load_rules
from shardcase.errors import BadInput

from .logs import decoder, diagnosis, findings, lengths, line, report, traceback, verdicts
from .test_rules import STATED, STEP

LOGS = {
    "shapes": "using world size: 2 and model-parallel size: 2\n"
    + report(decoder(degree=8), decoder(degree=2, pack=2)),
    "step": traceback(lengths(256, 1280), *STEP),
    "table": "Key | Status |\n---+---+--\nmodel.layers.{0, 1}.mlp.up_proj.weight | MISMATCH | "
    "Reinit due to size mismatch - ckpt: torch.Size([48, 32]) vs model:torch.Size([56, 32])\n",
    "type": STATED["unknown-model-type"][0],
}


def each(template):
    return lambda log: "".join(template.format(row) + "\n" for row in log.splitlines())


def cut_every(width):
    return lambda log: "\n".join(
        row[start : start + width]
        for row in log.splitlines()
        for start in range(0, len(row), width)
    )


def wrapped(log):
    return "\n".join(textwrap.fill(row, 50, break_long_words=False) for row in log.splitlines())


def interleaved(log):
    return "".join(f"[rank{r}]: {row}\n" for row in wrapped(log).splitlines() for r in range(3))


PASTES = {
    "rank": each("[rank0]: {}"),
    "timestamp": lambda log: each("2025-03-01T10:00:00.123Z {}")(wrapped(log)),
    "logger": lambda log: each("node7: [2025-03-01 10:00:00,5] [ERROR] [a.py:3] {}")(wrapped(log)),
    "ray": lambda log: each("\x1b[36m(Worker pid=41)\x1b[0m {}")(wrapped(log)),
    "srun": lambda log: each(" 3: {}")(wrapped(log)),
    "interleaved": interleaved,
    "colour": lambda log: log.replace(" ", "\x1b[0m \x1b[1;31m"),
    "colour without escapes": lambda log: log.replace(" ", "[0m [1;31m"),
    "quoted": lambda log: each("> > {}")(f"```\n{wrapped(log)}\n```"),
    "markdown escapes": lambda log: log.replace("_", "\\_").replace("[", "\\["),
    "html": html.escape,
    "json": json.dumps,
    "box": lambda log: each("\u2502 {} \u2502")(wrapped(log)),
    "wrapped": wrapped,
    "cut at 80": cut_every(80),
    "cut at 53": cut_every(53),
    "joined": lambda log: " ".join(log.split()),
    "crlf": lambda log: wrapped(log).replace("\n", "\r\n"),
    "cr": lambda log: wrapped(log).replace("\n", "\r"),
    "typography": lambda log: (
        log.replace(" ", "\xa0").replace(":", "\uff1a").replace('"', "\u201d")
    ),
    "chinese": lambda log: f"加载模型时报错\n{log}\n请问怎么解决",
    "gbk": lambda log: f"加载模型时报错\n{log}".encode("gbk"),
    "cut off": lambda log: log + "\n" + line("lm_head.weight", (9, 96), (1234, 96))[:-10],
    "hole": lambda log: "starting up\n" + "\0" * 500 + log,
    **{
        encoding: lambda log, encoding=encoding: f"报错\n{log}".encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
    },
}


@pytest.mark.parametrize("paste", PASTES)
def test_a_pasted_log_gives_the_findings_of_the_clean_one(paste):
    for log in LOGS.values():
        assert findings(PASTES[paste](log)) == findings(log) != []


@pytest.mark.parametrize(
    "frame",
    [
        "File ~/venv/{}:12, in Adam.{}(self)",
        "~/venv/{} in {}(self)",
        "\u2502 /venv/{}:12 in {} \u2502",
        '  File "C:\\venv\\{}", line 12, in {}',
    ],
)
def test_frames_are_read_in_each_style_of_traceback(frame):
    frames = "\n".join(frame.format(*place.split(":")) for place in STEP)
    frames = frames.replace("/", "\\") if "C:" in frame else frames
    assert findings(f"{frames}\n{lengths(256, 1280)}") == findings(LOGS["step"])


@pytest.mark.parametrize("filler", ["step 1 loss 0.5\n", "x"])
def test_a_message_is_whole_wherever_a_block_ends(monkeypatch, filler):
    monkeypatch.setattr(decoding, "BLOCK", 2**12)
    monkeypatch.setattr(decoding, "_SAMPLE", 2**10)
    monkeypatch.setattr("shardcase.diagnosis.log._MAX_MESSAGE", 2**10)
    log = LOGS["table"] if filler == "x" else wrapped(LOGS["shapes"])
    expected = findings(log)
    for size in range(2000, 6200, 61):
        padding = filler * (size // len(filler))
        assert findings(f"{padding} {log}\n{padding * 3}") == expected


@pytest.mark.parametrize(
    "raw",
    [
        random.Random(0).randbytes(5000),
        bytes(5000),
        pickle.dumps({"a": "b"}),
        (70).to_bytes(8, "little") + b'{"weight": {}}' * 500,
        gzip.compress(b"a log", mtime=0),
    ],
    ids=["random", "zeros", "pickle", "safetensors", "gzip"],
)
def test_binary_input_is_refused(raw):
    with pytest.raises(BadInput, match=r"binary|compressed"):
        findings(raw)


def test_memory_does_not_grow_with_the_log(monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK", 2**15)
    monkeypatch.setattr("shardcase.diagnosis.log._MAX_FIELD_CHARACTERS", 2**14)
    monkeypatch.setattr("shardcase.diagnosis.tracebacks._MAX_ERRORS", 2**9)
    monkeypatch.setattr("shardcase.diagnosis.log._MAX_MESSAGE", 2**13)
    peaks = []
    for rows in 1000, 4000:
        raw = "".join(f"KeyError: '{n}' {'x' * 500}\n" for n in range(rows)).encode()
        tracemalloc.start()
        findings(raw)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < len(raw) / 2


@pytest.mark.parametrize(
    "unit", ["[", "1", " ", "\x1b[", "\u0301\u0327", "size mismatch for ", "a.py", "Error:", "> "]
)
def test_a_long_line_does_not_hide_what_follows(unit):
    log = "start " * 12000 + unit * (200_000 // len(unit)) + "\n" + LOGS["type"]
    assert verdicts(log) == [("unknown-model-type", "high")]


names = st.sampled_from(
    [
        *decoder("llama", layers=1),
        *("weight", "q.qweight", "q.scales", "q_proj.lora_A.weight", "o_proj.lora_B.weight"),
        *("score.bias", "wpe.weight", "attn.c_proj.weight", "experts.w2", "q.weight.absmax"),
    ]
)
shapes = st.lists(st.sampled_from([0, 1, 2, 3, 4, 8, 16, 1000, 10**30]), max_size=3)
sizes = st.sampled_from([0, 1, 2, 6, 10**6, 10**18])
samples = st.sampled_from([log for logs in STATED.values() for log in logs])
pieces = st.one_of(
    st.builds(line, names, shapes, shapes),
    st.builds(line, names, *[st.lists(st.sampled_from([2, 4, 8]), min_size=2, max_size=2)] * 2),
    st.builds(lengths, sizes, sizes),
    st.builds("using world size: {} and model-parallel size: {}\n".format, sizes, sizes),
    st.builds(
        lambda log, at, junk: log[:at] + junk + log[at:], samples, st.integers(0, 99), st.text()
    ),
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(pieces, max_size=6).map("".join) | st.binary())
def test_any_input_gives_ranked_findings_or_a_refusal(log):
    with suppress(BadInput):
        found = findings(log)
        weights = [finding.claim.weight for finding in found]
        assert weights == sorted(weights, reverse=True)
        assert {finding.kind for finding in found} <= set(load_rules())
        assert not any("\x1b" in finding.claim.explanation for finding in found)


def test_a_messages_own_symbols_are_kept():
    message = "/data/\u2116 5/8 \u33a1/53 \u00b5m is empty"
    assert diagnosis(f"ValueError: {message}").failure.message == message
