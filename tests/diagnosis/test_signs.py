"""The rules that read only the failure's own error: the cause, and a remedy that fits it."""

import importlib
import io
import traceback as tracebacks

import pytest
import torch

from shardcase.diagnosis.engine import load_rules

from .logs import findings, labelled, traceback, verdicts

TRAINING = "step 1 loss 2.5\nstep 2 loss 2.4\nstep 3 loss 2.3\nstep 4 loss 2.2\n"
# The error, a part of the remedy that only this error should get, and any frames that it needs.
ERRORS = {
    "missing-package": [
        ("ModuleNotFoundError: No module named 'einops'", "which python torchrun"),
        ("ModuleNotFoundError: No module named 'amp_C'", "Build Apex"),
        ("ModuleNotFoundError: No module named 'megatron.legacy'", "PYTHONPATH"),
        ("NameError: name 'ToyConfig' is not defined", "package that has", "lib/a.py:build"),
        ("PackageNotFoundError: No package metadata was found for optimum", "pip install"),
    ],
    "version-mismatch": [
        ("ImportError: cannot import name 'Gone' from 'peft.utils' (/x.py)", "pip check"),
        ("ModuleNotFoundError: No module named 'torch.gone'", "pip check"),
        ("TypeError: Trainer.__init__() got an unexpected keyword argument 'x'", "pip check"),
        ("TypeError: Net.forward() got an unexpected keyword argument 'ids'", "key of your batch"),
        ("AttributeError: 'ToyTokenizer' object has no attribute 'sp'", "pip check"),
        (
            "ImportError: peft>=0.3,<0.9 is required for a normal functioning of this module, but "
            "found peft==0.1.0.",
            "install 'peft>=0.3,<0.9'",
        ),
    ],
    "shadowed-package": [
        ("AttributeError: partially initialized module 'peft' has no attribute 'x'", "import peft"),
        ("ImportError: cannot import name 'x' from 'toy' (unknown location)", "import toy"),
    ],
    "extension-build": [
        ("RuntimeError: Error building extension 'cpu_lion'", "compiler's first error"),
        ("OSError: CUDA_HOME environment variable is not set.", "set CUDA_HOME"),
        ("TypeError: expected str", "ds_report", "deepspeed/ops/op_builder/builder.py:jit_load"),
    ],
    "binary-mismatch": [
        ("ImportError: /venv/toy_cuda.so: undefined symbol: _ZN3c10", "for this torch"),
        ("ImportError: libcudart.so.9: cannot open shared object file", "LD_LIBRARY_PATH"),
        ("RuntimeError: CUDA error: no kernel image is available for execution", "get_arch_list"),
    ],
    "unsupported-hardware": [
        ("ValueError: Your setup doesn't support bf16/gpu.", "use fp16"),
        ("RuntimeError: \"toy_cpu\" not implemented for 'Half'", "float32"),
    ],
    "not-finite": [
        ("Exception: Current loss scale already at minimum - cannot decrease scale", "bf16"),
        ("AssertionError: Rank 3: found NaN in local grad norm for bucket #0", "same rank"),
    ],
    "refused-options": [
        ("ValueError: Some keys are not used by the HfArgumentParser: ['lr']", "--help"),
        ("ValidationError: 1 validation error for DeepSpeedZeroConfig\nstages", "upgrade DeepSp"),
        ("ValueError: steps is negative", "message names", "toy/options.py:__post_init__"),
    ],
    "dataset-format": [
        ("IndexError: Invalid key: 3 is out of bounds for size 0", "remove_unused_columns"),
        ("KeyError: 'poem'", "Print one row", "datasets/formatting/formatting.py:__getitem__"),
    ],
    "sequence-length": [
        ("ValueError: Asking to pad but the tokenizer does not have a padding token.", "pad_token"),
    ],
    "media-tokens": [
        ("ValueError: Image features and image tokens do not match: tokens: 3", "length limit"),
    ],
    "nothing-to-train": [("KeyError: 'loss'", "`labels`", "transformers/trainer.py:compute_loss")],
    "autograd-graph": [
        ("CheckpointError: Recomputed values for the following tensors have different metadata",
         "KV cache"),
    ],
    "wrapped-model": [
        ("AttributeError: 'Net' object has no attribute 'module'", "several ranks"),
    ],
    "mixed-dtensor": [
        ("RuntimeError: aten.mm.default: got mixed torch.Tensor and DTensor", "full_tensor"),
    ],
    "write-failed": [
        ("OSError: [Errno 122] Disk quota exceeded", "df -h"),
        ("PermissionError: [Errno 13] Permission denied: '/cache'", "HF_HOME"),
    ],
    "scheduler-mismatch": [
        ("ValueError: Tried to step 9 times. The specified number of total steps is 8", "prepare"),
        ("TypeError: BF16_Optimizer is not an Optimizer", "as lr_scheduler"),
    ],
    "index-out-of-range": [("RuntimeError: CUDA error: device-side assert triggered", "token id")],
    "zero3-module-order": [("RuntimeError: still have inflight params [3]", "leaf_modules")],
    "accelerator-state": [
        ("AttributeError: `AcceleratorState` object has no attribute `device`.", "before any"),
    ],
    "hub-access": [("OSError: You are trying to access a gated repo.", "HF_TOKEN")],
    "lora-targets": [
        ("ValueError: Target modules {'q'} not found in the base model.", "all-linear"),
    ],
    "nccl-transport": [("DistBackendError: NCCL error, unhandled system error", "NCCL_DEBUG")],
    "launch": [
        ("ValueError: Please use `FORCE_TORCHRUN=1` to launch it.", "torchrun"),
        ("RuntimeError: CUDA error: initialization error", "with spawn"),
        ("AssertionError: n_gpu: 2, local_world_size: 3", "NPROC_PER_NODE"),
    ],
    "unknown-model-type": [("ValueError: Processor was not found", "Upgrade transformers")],
}  # fmt: skip
ROWS = [(kind, row[0], row[1], row[2:]) for kind, rows in ERRORS.items() for row in rows]


def test_every_rule_with_signs_has_a_row():
    with_signs = {kind for kind, rule in load_rules().items() if hasattr(rule, "claims")}
    assert with_signs == set(ERRORS)


@pytest.mark.parametrize(("kind", "error", "remedy", "frames"), ROWS)
def test_the_cause_and_its_remedy(kind, error, remedy, frames):
    log = labelled("[rank2]: ", traceback(error, "train.py:<module>", *frames))
    first = findings(TRAINING + log)[0]
    assert first.kind == kind
    assert remedy in first.claim.remedy


def test_errors_that_the_job_outlived_explain_nothing():
    survived = "".join(traceback(error, *frames) + TRAINING for _, error, _, frames in ROWS)
    warned = "".join(f"WARNING: {error}\n" for _, error, _, frames in ROWS if "\n" not in error)
    end = traceback("ZeroDivisionError: division by zero", "train.py:<module>")
    assert verdicts(survived + warned + end) == []
    assert verdicts(TRAINING + warned) == []


def backward_twice():
    loss = torch.ones(1, requires_grad=True).exp()
    loss.backward()
    loss.backward()


def step_with_a_dropped_group():
    groups = [{"params": [torch.ones(1, requires_grad=True)]}, {"params": []}]
    optimizer = torch.optim.SGD(groups)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1)
    optimizer.param_groups.pop()
    optimizer.step()
    scheduler.step()


def save_to_a_full_disk():
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(28, "No space left on device")

    torch.save(torch.ones(1), Full())


@pytest.mark.parametrize(
    ("kind", "provoke"),
    [
        ("missing-package", lambda: importlib.import_module("not_installed")),
        ("version-mismatch", lambda: torch.nn.Linear(1, 1, gone=True)),
        ("nothing-to-train", lambda: torch.ones(1).backward()),
        ("nothing-to-train", lambda: torch.optim.SGD([])),
        ("autograd-graph", backward_twice),
        ("autograd-graph", lambda: torch.ones(1, requires_grad=True).exp().add_(1).backward()),
        ("wrapped-model", lambda: torch.nn.DataParallel(torch.nn.Identity()).generate),
        ("scheduler-mismatch", step_with_a_dropped_group),
        ("sequence-length", lambda: torch.tensor([[1, 2], [3]])),
        ("sequence-length", lambda: torch.utils.data.default_collate([*map(torch.ones, (1, 2))])),
        ("dataset-format", lambda: torch.utils.data.RandomSampler([])),
        ("not-finite", lambda: torch.multinomial(torch.tensor([1, torch.nan]), 1)),
        ("write-failed", save_to_a_full_disk),
        (
            "index-out-of-range",
            lambda: torch.nn.functional.cross_entropy(torch.ones(1, 2), torch.tensor([2])),
        ),
    ],
)
def test_what_python_and_torch_really_raise(kind, provoke):
    try:
        provoke()
    except Exception:
        assert findings(tracebacks.format_exc())[0].kind == kind
    else:
        pytest.fail("Nothing was raised.")


@pytest.mark.parametrize(
    "log",
    [
        traceback("AttributeError: 'NoneType' object has no attribute 'shape'", "a.py:forward"),
        traceback("KeyError: 'poem'", "a.py:forward"),
        traceback("AssertionError: No scope is open. Please use `open_scope`.", "a.py:forward"),
        traceback("ValueError: zip() argument 2 is longer than argument 1", "a.py:pair"),
        traceback("RuntimeError: stack expects each tensor to be equal size", "a.py:forward"),
        traceback("ValueError: it broke", "toy/options.py:__post_init__", "a.py:b", "c.py:d"),
        # A notebook shows the source around each frame, with messages that were not raised.
        "File a.py:3, in f()\n  2 raise ImportError('pip install toy')\n--> 3 g()\nKeyError: 3",
    ],
)
def test_an_error_that_many_causes_share_gets_none(log):
    assert verdicts(log) == []


@pytest.mark.parametrize(
    "log",
    [
        "[node:12:0:34] Caught signal 7 (Bus error: nonexistent physical address)",
        "[1]    12 bus error (core dumped)  python train.py",
        "[1]+  Bus error               (core dumped) python train.py",
        "[node:12] Signal: Bus error (7)",
        "*** SIGBUS received at time=1 on cpu 3 ***",
        "[ERROR] [launch.py:1:sigkill_handler] ['python', 'train.py'] exits with return code = -7",
        traceback("OSError: [Errno 28] No space left on device: '/dev/shm/a'", "a.py:<module>"),
    ],
)
def test_a_small_shared_memory_is_not_taken_for_a_full_disk(log):
    (finding,) = findings(TRAINING + log)
    assert "Enlarge /dev/shm" in finding.claim.remedy


@pytest.mark.parametrize(
    ("key", "remedy"),
    [
        ("optimizer.state.layers.5.gate.weight.step", "never got a gradient"),
        ("optim.param_groups.layers.5.gate.weight.lr", "never got a gradient"),
        ("dataloader.dp_rank_4", "leave it out of the load"),
    ],
)
def test_missing_training_state_is_not_a_missing_weight(key, remedy):
    (finding,) = findings(f"RuntimeError: Missing key in checkpoint state_dict: {key}.")
    assert finding.kind == "missing-keys"
    assert remedy in finding.claim.remedy


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("Unrecognized configuration class Toy for this kind of AutoModel", "Load it with the"),
        ("Unrecognized model in out. Should have a `model_type` key in its", "Check that the path"),
    ],
)
def test_a_wrong_class_or_folder_is_suspected_before_an_old_release(error, remedy):
    assert findings(f"ValueError: {error}")[0].claim.remedy.startswith(remedy)


def test_a_weight_that_zero_3_took_away_before_the_recomputation():
    error = "CheckpointError: other tensors\nsaved {'shape': [8]} vs recomputed {'shape': [0]}"
    assert "use_reentrant=True" in findings(error)[0].claim.remedy


def test_a_token_in_a_quoted_command_line_is_not_repeated():
    token = "hf_" + "a1B2" * 9
    (finding,) = findings(f"train.py: error: unrecognized arguments: --hub {token}")
    assert finding.kind == "refused-options"
    assert token not in finding.claim.explanation
