"""Tiny checkpoints in each library's layout, written with torch."""

import json
import warnings
from argparse import Namespace
from collections import OrderedDict
from itertools import product
from math import prod

import torch
import torch.distributed.checkpoint as dcp


def save(state, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(state, path, **options)


def layer(degree, *, hidden=16, bits=16):
    pack, dtype = (2 if bits == 4 else 1), (torch.half if bits == 16 else torch.int8)
    shapes = {
        "attention.query_key_value.weight": (3 * hidden // degree, hidden // pack),
        "attention.dense.weight": (hidden, hidden // degree // pack),
    }
    state = OrderedDict((f"layers.0.{n}", torch.zeros(s, dtype=dtype)) for n, s in shapes.items())
    state["layers.0.input_layernorm.weight"] = torch.ones(hidden).half()
    return state


def sat(root, degree=4, **options):
    for rank in range(degree):
        save({"module": layer(degree, **options)}, root / f"7/mp_rank_{rank:02}_model_states.pt")
    (root / "latest").write_text("7")
    return root / "7"


def megatron(root, degree=2, stages=2, experts=1, optimizer=False, **more):
    args = Namespace(tensor_model_parallel_size=degree, pipeline_model_parallel_size=stages)
    vars(args).update(more, expert_model_parallel_size=experts, use_distributed_optimizer=optimizer)
    step = root / "iter_0000007"
    for rank, stage, expert in product(range(degree), range(stages), range(experts)):
        model = {"language_model": {f"stage{stage}": layer(degree)}}
        state = {"args": args, "checkpoint_version": 3.0, "iteration": 7, "model": model}
        ends = "".join(f"_{n:03}" for n, size in [(stage, stages), (expert, experts)] if size > 1)
        folder = step / f"mp_rank_{rank:02}{ends}"
        if optimizer:
            state["optimizer"] = {"param_groups": []}
            save([{0: {(torch.half, torch.float): torch.ones(4)}}], folder / "distrib_optim.pt")
        save(state, folder / "model_optim_rng.pt")
    (root / "latest_checkpointed_iteration.txt").write_text("7")
    return step


def zero(root, stage=2, ranks=3, groups=((91, 33), (13, 3)), **config):
    step = root / "global_step1"
    shapes = [OrderedDict((f"p{n}", torch.Size([n])) for n in group) for group in groups]
    module = {
        name: torch.zeros(0 if stage == 3 else shape).bfloat16()
        for group in shapes
        for name, shape in group.items()
    }
    model = {"module": module, "param_shapes": shapes, "frozen_param_shapes": None}
    model |= {"dp_world_size": ranks, "mp_world_size": 1, "ds_version": "0.15.3"}
    model["ds_config"] = config
    for rank in range(ranks):
        prefix = f"zero_pp_rank_{rank}_"
        if stage == 3:
            padded = [torch.zeros(sum(-(-n // ranks) for n in group)) for group in groups]
            state = {"partition_count": ranks, "fp32_flat_groups": padded}
        else:
            flats = [torch.zeros(sum(group)) for group in groups]
            shares = [(len(flat) + -len(flat) % (2 * ranks)) // ranks for flat in flats]
            padded = [torch.zeros(share) for share in shares]
            held = [flat[rank * n :][:n] for flat, n in zip(flats, shares, strict=True)]
            state = {"partition_count": [ranks] * len(groups)}
            state["single_partition_of_fp32_groups"] = held
        inner = "optimizer_state_dict" if stage == 3 else "base_optimizer_state"
        state |= {
            "zero_stage": stage,
            inner: {"state": dict(enumerate({"exp_avg": p} for p in padded))},
        }
        save({"optimizer_state_dict": state}, step / f"bf16_{prefix}mp_rank_00_optim_states.pt")
        save(model, step / f"{prefix if stage == 3 else ''}mp_rank_00_model_states.pt")
    (root / "latest").write_text(step.name)
    return step


def safetensors(path, shapes):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    return with_header(path, json.dumps(header).encode(), bytes(end))


def with_header(path, header, data=b""):
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)
    return path


def pickled(path, shapes):
    save({name: torch.zeros(shape).bfloat16() for name, shape in shapes.items()}, path)
    return path


def sharded(root, stem="model", suffix="safetensors", write=safetensors):
    places = {f"w{n}": f"{stem}-0000{n}-of-00003.{suffix}" for n in (1, 2, 3)}
    for name, file in places.items():
        write(root / file, {name: [4, 4]})
    (root / f"{stem}.{suffix}.index.json").write_text(json.dumps({"weight_map": places}))
    (root / "config.json").write_text('{"transformers_version": "4.45.2"}')
    return root


def sharded_bin(root):
    save({"lr": 0.1}, root / "training_args.bin")
    return sharded(root, "pytorch_model", "bin", pickled)


def distributed(root):
    state = {"model": layer(1), "step": 7}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        dcp.save(state, storage_writer=dcp.FileSystemWriter(root, thread_count=2))
    return root
