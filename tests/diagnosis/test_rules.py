from pathlib import Path

import pytest

from shardcase.diagnosis.checkpoints.description import Checkpoint
from shardcase.diagnosis.engine import load_rules

from .logs import decoder, findings, lengths, line, report, traceback, verdicts, watchdog
from .test_signs import ERRORS

RANKS, TRAINED = "zero-world-size", "zero-trainable-set"
ENGINE = "deepspeed/runtime/engine.py"
STEP = (f"{ENGINE}:step", "torch/optim/adam.py:_single_tensor_adam")
ABSENT = "FileNotFoundError: [Errno 2] No such file or directory: '/ckpt/9/{}'"
HEADER = "SafetensorError: Error while deserializing header: HeaderTooLarge"
CONVOLUTION = "RuntimeError: Input type ({}) and weight type ({}) should be the same"
SAVED, WANTED = "torch.Size([1003, 64])", "torch.Size([1000, 64])"


@pytest.mark.parametrize(
    "log",
    [
        f"size mismatch for lm_head.weight: copying a param of {WANTED} from checkpoint, "
        f"where the shape is {SAVED} in current model.",
        'While copying the parameter named "lm_head.weight", whose dimensions in the model are '
        f"{WANTED} and whose dimensions in the checkpoint are {SAVED}.",
        f"newly initialized:\n- lm_head.weight: found shape {SAVED} in the checkpoint and {WANTED} "
        "in the model instantiated",
        "Key | Status |\n----+---+--\n"
        f"lm_head.weight | MISMATCH | Reinit due to size mismatch - "
        f"ckpt: {SAVED} vs model:{WANTED}",
        f'ValueError: Trying to set a tensor of shape {SAVED} in "lm_head.weight" (which has shape '
        f"{WANTED}), this looks incorrect.",
        f"ValueError: Size mismatch between saved {SAVED} and current: {WANTED} for lm_head.weight",
        "Skip loading parameter 'lm_head.weight' to the model due to incompatible shapes: "
        "(1003, 64) in the checkpoint but (1000, 64) in the model!",
        f"Cannot load out because lm_head.weight expected shape {WANTED}, but got {SAVED}.",
        f"Global shape mismatch for loaded ({SAVED}) and expected ((1000, 64)) tensor for key "
        "lm_head.weight",
    ],
)
def test_each_wording_of_a_mismatch_gives_the_name_and_both_shapes(log):
    (finding,) = findings(log)
    start = "lm_head.weight is [1003, 64] in the checkpoint and [1000, 64] here."
    assert finding.claim.explanation.startswith(start)


def setting(name):
    return (
        f"AssertionError: {name} value from checkpoint (4) is not equal to the input argument "
        "value (2)."
    )


STATED = {
    "tensor-parallel-degree": [
        "AssertionError: Loading a checkpoint for MP=2 but world size is 8\n100%|##| 3/3",
        setting("tensor_model_parallel_size"),
        "RuntimeError: (TP, PP) mismatch after resume ((2, 1) vs (1, 1) from checkpoint): "
        "not supported for DistributedOptimizer",
    ],
    "quantization": [
        'Unexpected key(s) in state_dict: "h.0.fc.weight_scale", "h.1.fc.SCB".',
        "ValueError: Missing keys for inference: ['h.0.fc.weight_scale', 'h.1.fc.weight_scale'].",
        "Will continue but found unexpected_keys! Check whether you are loading correct "
        "checkpoints: ['h.0.fc.weight_scale'].",
    ],
    "vocabulary-size": [setting("padded_vocab_size")],
    "zero3-placeholder": [traceback("RuntimeError: 'weight' must be 2-D", f"{ENGINE}:forward")],
    RANKS: [
        "The checkpoint being loaded used a DP world size of 8 but the current world size is 4.",
        traceback(lengths(72, 48), f"{ENGINE}:load_checkpoint", f"{ENGINE}:load_module_state_dict"),
        lengths(900_000, 300_000),
        "    assert len(self.ckpt_list) > 0\nAssertionError",
    ],
    TRAINED: [
        traceback(lengths(42, 90), *STEP),
        traceback(lengths(42, 90), f"{ENGINE}:_load_zero_checkpoint"),
        traceback("RuntimeError: Size mismatch", "deepspeed/ops/adam/fused_adam.py:step"),
        "ValueError: loaded state dict has a different number of parameter groups",
        "    param.data.copy_(saved_frozen_params[name].data)\nKeyError: 'h.0.fc.weight'",
    ],
    "missing-policy": [
        "ValueError: `tp_size=2` was requested, but `Net` has no `tp_plan`. Pass one.",
        "AssertionError: AutoTP not supported for model. Please provide policy.",
        "NotImplementedError: Auto policy for Net (nets.Net) is not implemented\n. Supported",
        "    policy = model_policy_map[model_type]()\nKeyError: 'nopadding_net'",
        "ValueError: Unable to instantiate model policy: 'NoneType' object is not callable",
    ],
    "unknown-model-type": [
        "ValueError: The checkpoint you are trying to load has model type `net-2` but Transformers "
        "does not recognize this architecture.",
        traceback("KeyError: 'net'", "transformers/models/auto/configuration_auto.py:__getitem__"),
        "ValueError: Unrecognized configuration class <class 'n.C'> for this kind of AutoModel: A.",
    ],
    "missing-files": [
        "AssertionError: Loading a checkpoint for MP=0 but world size is 2",
        "OSError: Error no file named model.safetensors found in directory out.",
        "ValueError: Can't find 'adapter_config.json' at 'out'",
        "ValueError: Expected 4 of '*_optim_states.pt' under 'out/9' but found 3 files.",
        "RuntimeError: PytorchStreamReader failed reading zip archive: failed finding central",
        ABSENT.format("model-00002-of-00003.safetensors"),
        traceback("OSError: [Errno 22] Invalid argument", "torch/serialization.py:__init__"),
        traceback("EOFError: Ran out of input", "torch/serialization.py:_legacy_load"),
        traceback(HEADER, "transformers/modeling_utils.py:load_state_dict"),
        "WeightsUnpickler error: \n\nUnsupported operand 118",
    ],
    "different-model": [
        setting("num_attention_heads"),
        'Missing key(s) in state_dict: "layers.2.fc.weight", "layers.2.fc.bias".',
        "RuntimeError: Missing key in checkpoint state_dict: layers.2.fc.weight.",
    ],
    "missing-keys": [
        'in loading state_dict for DataParallel: Unexpected key(s) in state_dict: "module.a.bias"',
        'Missing key(s) in state_dict: "layers.0.fc.weight", "layers.1.fc.weight".',
        'Missing key(s) in state_dict: "layers.2.fc.bias".',
        "RuntimeError: Missing key in checkpoint state_dict: layers.0.fc.weight.",
        'Missing key(s) in state_dict: "h.0.a.bias". Unexpected key(s) in state_dict: "h.1.a.bias"',
    ],
    "key-prefix": ['Unexpected key(s) in state_dict: "_orig_mod.a.weight", "_orig_mod.a.bias"'],
    "collective-timeout": [
        watchdog(0),
        "frame #1: c10d::ProcessGroupNCCL::WorkNCCL::checkTimeout(",
    ],
    "collective-mismatch": [
        "terminate called after throwing an instance of 'gloo::EnforceNotMet'\n"
        "  what():  [enforce fail at pair.cc:1] op.preamble.length <= op.nbytes. 32 vs 16",
        "".join(
            f"[Rank {rank}] Running collective: CollectiveFingerPrint(SequenceNumber=4, "
            f"OpType=ALLREDUCE, TensorShape=[{rows}])\n"
            for rank, rows in enumerate([5, 9])
        ),
        "RuntimeError: Detected a disagreement between rank0 and rank3: [1] != [2]",
    ],
    "rank-killed": [
        "failed (exitcode: -7) local_rank: 0 (pid: 5) of binary: python",
        "Process finished with exit code 137",
        "run.sh: line 3: 512 Killed python train.py",
        "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient "
        "shared memory (shm).\n"
        + traceback("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly", "a.py:f"),
    ],
    "out-of-memory": [
        "torch.OutOfMemoryError: CUDA out of memory.",
        "NCCL WARN Cuda failure 'out of memory'\n"
        + traceback("DistBackendError: NCCL error in: a.cpp:1, unhandled cuda error", "a.py:f"),
    ],
    "ddp-graph": ["AssertionError: Gradient computed twice for this partition."],
    "mixed-dtypes": [
        "ValueError: Must flatten tensors with uniform dtype but got torch.float16 and torch.uint8",
        CONVOLUTION.format("torch.cuda.FloatTensor", "torch.cuda.HalfTensor"),
    ],
    "device-mismatch": [CONVOLUTION.format("torch.FloatTensor", "torch.cuda.FloatTensor")],
    "indivisible": [
        "AssertionError: 14 is not divisible by 4",
        "train: a.cc:6: void f(): Assertion `batchSize % (last - first) == 0' failed.",
        "ValueError: global batch size (30) is not divisible by micro batch size (4)",
        "    assert args.num_layers % args.pipeline_size == 0\nAssertionError",
        "AssertionError: Check batch related parameters. train_batch_size is not equal to "
        "micro_batch_per_gpu * gradient_acc_step * world_size 64 != 4 * 2 * 6",
    ],
    "launch": [
        "RuntimeError: CUDA error: invalid device ordinal",
        "Duplicate GPU detected : rank 2 and rank 0 both on CUDA device 1b000",
        "DistStoreError: Timed out after 901 seconds waiting for clients. 1/2 clients joined.",
        "train.py: error: unrecognized arguments: --local-rank=0",
    ],
    "weights-only": ["UnpicklingError: Weights only load failed. Unsupported operand 149"],
    "wrong-file-format": [HEADER],
}


@pytest.mark.parametrize(("kind", "log"), [(k, log) for k, logs in STATED.items() for log in logs])
def test_the_first_finding(kind, log):
    assert verdicts(log)[0][0] == kind


META = "tensor(..., device='meta', size=(1000, 64))"
VLLM = "ERROR 07-29 19:25:19 worker.py:226] "
WORDED_OTHERWISE = {
    "vocabulary-size": [
        f"Cannot load a because lm_head.weight expected shape {META}, but got {SAVED}.",
        "Expected shape (1000, 64) but received shape (1003, 64) for parameter lm_head.weight",
        "    assert loaded_weight.shape[output_dim] == self.org_vocab_size\nAssertionError",
    ],
    "zero3-placeholder": [
        f"AssertionError: Attempted to load weight (torch.Size([0])) into parameter ({WANTED})",
        "CheckpointError: Recomputed values\nrecomputed metadata: {'shape': torch.Size([0]), 'd",
    ],
    "quantization": [
        f"{VLLM}KeyError: 'layers.0.mlp.down_proj.qweight'",
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (7x512 and 1x131072)",
        line("mlp.w1.weight", (64, 4, 32, 4), (512, 512)),
        "ValueError: Quantization method specified in the model config (gptq) does not match the "
        "quantization method specified in the `quantization` argument (awq).",
    ],
    "key-prefix": [
        "KeyError: '_orig_mod.h.0.fc.weight'",
        "ValueError: There is no module or parameter named 'base_model' in Net",
        "unexpected key in source state_dict: net.a.weight, net.a.bias, net.b.bias\n"
        "missing keys in source state_dict: a.weight, a.bias, b.bias",
        "_IncompatibleKeys(missing_keys=['a.weight'], unexpected_keys=['module.a.weight'])",
        'Missing key(s) in state_dict: "module.stem.weight", "module.stem.bias", "mod',
    ],
    "ddp-graph": ["RuntimeError: expect_autograd_hooks_ INTERNAL ASSERT FAILED at reducer.cpp"],
    "missing-keys": [
        "AssertionError: could not find layer up2 in the loaded model",
        "KeyError: 'lm_head.weight'",
        "RuntimeError: weight fc.bias does not exist",
    ],
    "lora-rank": ["ValueError: LoRA rank 64 is greater than max_lora_rank 16."],
    RANKS: [
        ABSENT.format("model_world_size_4_rank_0.pt"),
        "RuntimeError: Local world size at save time was 8, but at load time was 4",
    ],
    "launch": [
        "RuntimeError: Mesh should not be bigger than default world size 2, but found 4 ranks!",
        "NCCL WARN Multiple Ranks are using the same GPU/Partition.",
    ],
    "rank-killed": [
        "  traceback : Signal 9 (SIGKILL) received by PID 41",
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-01-01T00:00:00 DUE TO PREEMPTION ***",
    ],
    "collective-mismatch": ["init.cc:1247 NCCL WARN Mismatched collective detected, please check"],
    "missing-files": [
        "error: no .gguf models found in directory out",
        ABSENT.format("config.json"),
    ],
    "unknown-model-type": ["    config = CONFIG_MAPPING[name]\nKeyError: 'net'"],
    "indivisible": [f"{VLLM}ValueError: pp_size=3 must divide world_size=8."],
    "mixed-dtypes": ["RuntimeError: the key is bf16, which does not match the fp16 cache"],
    "device-mismatch": ["NotImplementedError: Cannot copy out of meta tensor; no data!"],
}


@pytest.mark.parametrize(
    ("kind", "log"), [(kind, log) for kind, logs in WORDED_OTHERWISE.items() for log in logs]
)
def test_a_cause_is_known_in_other_libraries_words(kind, log):
    assert verdicts(log)[0][0] == kind


def test_a_guess_gives_way_to_a_known_message():
    log = "ValueError: the checkpoint is corrupt: CUDA out of memory"
    assert verdicts(log) == [("out-of-memory", "high")]


def test_memory_that_other_processes_hold_is_pointed_out():
    log = (
        "OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total "
        "capacity of 80.00 GiB of which 512.00 MiB is free. Of the allocated memory {} GiB is "
        "allocated by PyTorch"
    )
    (crowded,), (full,) = findings(log.format(9.5)), findings(log.format(78))
    assert full.claim.explanation.startswith("2.00 GiB was asked for, with 512.00 MiB of 80.00 GiB")
    assert ("nvidia-smi" in crowded.claim.remedy, "nvidia-smi" in full.claim.remedy) == (
        True,
        False,
    )


def test_a_division_comes_with_its_remainder_and_the_degrees_that_fit():
    (finding,) = findings("AssertionError: 14 is not divisible by 4")
    assert finding.claim.explanation == "14 = 3 x 4 + 2. It divides by 1, 2, 7, 14."


def test_an_adapter_with_diffusers_names():
    log = line("attn1.to_q_lora.down.weight", (4, 96), (16, 96))
    assert verdicts(log) == [("lora-rank", "high")]


def test_early_placeholders_of_one_element_are_not_another_model():
    shapes = decoder()
    assert verdicts(report(dict.fromkeys(shapes, (1,)), shapes)) == [("zero3-placeholder", "high")]


@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("device-mismatch", "ValueError: the mask must be on the same device as the scores"),
        ("mixed-dtypes", "TypeError: expected a bf16 residual, but got float32"),
        ("out-of-memory", "RuntimeError: not enough GPU memory for the buffer"),
        ("launch", "    assert gpus <= torch.cuda.device_count()\nAssertionError"),
        ("missing-files", "ValueError: checkpoint out/last does not exist"),
        ("quantization", "RuntimeError: qweight has the wrong shape"),
        ("unknown-model-type", "NotImplementedError: unsupported model type net2"),
        ("missing-keys", "ValueError: missing keys while loading: ['a']"),
    ],
)
def test_a_scripts_own_wording_is_only_suggested(kind, log):
    assert verdicts(log) == [(kind, "low")]


def test_megatrons_two_degrees_are_not_told_apart_by_their_order():
    log = "(TP, PP) mismatch after resume (({}, 1) vs (4, 2) from checkpoint): not supported"
    (finding,) = findings(log.format(2))
    assert "equal to the number of saved shards" in finding.claim.remedy
    assert findings(log.format(4)) == []


def test_rules_are_discovered_and_each_has_an_example():
    assert set(load_rules()) == {*STATED, *ERRORS, "lora-rank"}


@pytest.mark.parametrize(
    "log",
    [
        "",
        "KeyError: 'input_ids'",
        "WARNING: checkpoint out/last does not exist, starting anew",
        "step 1\nstep 2\nno checkpoint found, starting anew\nstep 3",
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (7x512 and 1x64)",
        "FileNotFoundError: dataset train.jsonl does not exist",
        "ValueError: `height` and `width` have to be divisible by 8 but are 100 and 100.",
        "RuntimeError: The size of tensor a (0) must match the size of tensor b (7)",
        "lm_head.weight | MISSING |",
        'Missing key(s) in state_dict: "stem.0.weight", "stem.0.bias", "blo',
        lengths(512, 1024),
        traceback(lengths(512, 1024), f"{ENGINE}:forward", "net.py:forward"),
        traceback(lengths(512, 1024), "torch/optim/adam.py:step"),
        ABSENT.format("train.jsonl"),
        setting("pipeline_model_parallel_size"),
        "(TP, PP) mismatch after resume ((4, 1) vs (1, 1) from checkpoint): RNG state will be",
        traceback("OSError: [Errno 22] Invalid argument", "data.py:__init__"),
        traceback("EOFError", "multiprocessing/connection.py:recv"),
        traceback("LocalEntryNotFoundError: Cannot find", "datasets/load.py:load_dataset"),
        '    328 assert key, "Not able to determine model policy automatically."\nKeyError: 3',
    ],
)
def test_other_failures_give_no_finding(log):
    assert verdicts(log) == []


@pytest.mark.parametrize(
    ("saved", "wanted", "kind"),
    [
        ((40_003, 640), (40_000, 640), "vocabulary-size"),
        ((40_003, 960), (40_000, 640), "different-model"),
        ((60_000, 640), (40_000, 640), "different-model"),
        ((640, 640), (160, 640), "different-model"),
    ],
)
def test_a_tensor_without_a_name_is_judged_by_its_shape(saved, wanted, kind):
    assert verdicts(line("weight", saved, wanted))[0] == (kind, "medium")


def zero(**facts):
    return Checkpoint(
        "deepspeed-zero",
        Path(),
        **{"world_size": 4, "tensor_parallel": 1, "zero_stage": 2, "groups": [800_000]} | facts,
    )


def test_flat_partitions_give_both_causes_until_a_checkpoint_settles_them():
    log = lengths(400_000, 200_000)
    assert verdicts(log) == [(RANKS, "medium"), (TRAINED, "medium")]
    assert verdicts(log, zero()) == [(RANKS, "medium"), (TRAINED, "low")]
    assert verdicts(f"world_size=2\n{log}", zero()) == [(RANKS, "high")]
    assert verdicts(f"world_size=4\n{log}", zero()) == [(TRAINED, "high")]
    assert verdicts(lengths(600_000, 200_000), zero()) == [(TRAINED, "high")]


def test_a_share_that_fits_other_ranks_does_not_outweigh_deepspeeds_own_check():
    log = traceback(lengths(400_000, 200_000), f"{ENGINE}:_load_zero_checkpoint")
    assert verdicts(log, zero()) == [(TRAINED, "medium"), (RANKS, "medium")]


def test_an_absent_shard_was_lost_or_never_saved():
    log = ABSENT.format("mp_rank_02_model_states.pt")
    assert verdicts(log) == [("missing-files", "medium"), ("tensor-parallel-degree", "medium")]
    shapes = report(decoder(degree=2), decoder(degree=4))
    assert verdicts(shapes + log) == [("tensor-parallel-degree", "high"), ("missing-files", "low")]
    whole = Checkpoint("sat", Path(), tensor_parallel=2)
    assert verdicts(log, whole)[0] == ("tensor-parallel-degree", "high")
    broken = Checkpoint("sat", Path(), tensor_parallel=4, missing=["Missing 2 of 4 shards."])
    assert verdicts(log, broken) == [("missing-files", "high")]
