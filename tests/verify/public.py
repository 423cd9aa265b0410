"""Public training programs that install from the package index, and how each is verified.

Nothing of theirs is changed or wrapped. They get arguments, configuration files and tiny data,
which `prepare` writes. docs/public-code.md shows these commands.
"""

import json
import random
import shlex
from dataclasses import dataclass

import torch

WIDTH, VOCABULARY = 32, 320
TRAINER = "--max_steps 4 --save_steps 2 --per_device_train_batch_size 2 --output_dir out"
TRAINER += " --report_to none"
RESUME = "2: ; 2: --resume_from_checkpoint out/checkpoint-2"


@dataclass(frozen=True)
class Program:
    start: str
    requirements: str
    arguments: str
    layouts: dict[str, str]
    """Each run, and its verdict against one rank."""
    resumes: dict[str, str]
    """The same, against two ranks that run straight through."""

    def words(self, runs, reference):
        """What follows `shardcase verify`."""
        words = [*self.start.split(), f"--reference={reference}"]
        words += [f"--with={requirement}" for requirement in self.requirements.split()]
        return [*words, *(f"--run={run}" for run in runs), "--", *shlex.split(self.arguments)]


PROGRAMS = {
    "trl": Program(
        "-m trl.scripts.sft",
        "trl==1.21.0 transformers==5.27.1 accelerate==1.16.0 deepspeed==0.20.3",
        f"--model_name_or_path model --dataset_name prose {TRAINER}",
        {"2:": "equal", "2: --fsdp full_shard": "equal", "2: --deepspeed zero3.json": "equal"},
        {RESUME: "equal"},
    ),
    "ms-swift": Program(
        "-m swift.cli.sft",
        "ms-swift==4.6.0 transformers==5.6.0 datasets==4.8.4 accelerate==1.11.0 trl==0.24.0 "
        "peft==0.18.1 deepspeed==0.20.3",
        "--model model --model_type llama --template default --dataset chat/train.jsonl "
        "--tuner_type full --gradient_accumulation_steps 1 --add_version false --use_hf true "
        f"--check_model false --fp16 false --dataloader_num_workers 0 {TRAINER}",
        {
            "2:": "equal",
            "2: --deepspeed zero3.json": "equal",
            "2: --fsdp fsdp2": "equal",
            "2: --sequence_parallel_size 2": "equal",
        },
        {RESUME: "equal"},
    ),
    "llamafactory": Program(
        "-m llamafactory.launcher",
        "llamafactory==0.9.3 pyarrow==20.0.0 deepspeed==0.16.9",
        "--stage sft --do_train --model_name_or_path model --dataset tiny --dataset_dir data "
        f"--template default --finetuning_type full {TRAINER}",
        {
            "2:": "equal",
            "2: --fsdp 'full_shard auto_wrap'": "equal",
            "2: --deepspeed zero3.json": "diverges",  # the others load weights through float16
        },
        {RESUME: "equal"},
    ),
    "litgpt": Program(
        "litgpt",
        "litgpt==0.5.13 lightning==2.6.6 litdata==0.2.40 tokenizers==0.22.2",
        "pretrain tiny --config litgpt.json --tokenizer_dir model --data TextFiles "
        "--data.train_data_path txt --data.num_workers 0 --train.global_batch_size 8 "
        "--train.micro_batch_size 4 --train.max_tokens 512 --train.lr_warmup_steps 1 "
        "--train.save_interval 2 --eval.max_iters 1 --logger_name csv --precision 32-true "
        "--devices {ranks}",
        # Its learning rate follows the count of micro-batches, so it depends on the ranks.
        {"2: --train.micro_batch_size 2": "equal", "2:": "diverges"},
        {"2: ; 2: --resume out/pretrain/step-00000002/lit_model.pth": "equal"},
    ),
    "torchtitan": Program(
        "-m torchtitan.train",
        "torchtitan==0.2.2 tokenizers==0.22.2 triton==3.7.1",
        "--model.name llama3 --model.flavor debugmodel --model.hf_assets_path model "
        "--training.dataset c4_test --training.dataset_path prose --training.steps 3 "
        "--training.seq_len 16 --training.local_batch_size 2 --training.global_batch_size 4 "
        "--lr_scheduler.warmup_steps 1 --debug.seed 0",
        {
            "2:": "equal",
            "2: --parallelism.data_parallel_replicate_degree 2": "equal",
            "2: --parallelism.tensor_parallel_degree 2": "equal",
            "2: --parallelism.pipeline_parallel_degree 2": "diverges",  # by the count of tokens
            "2: --parallelism.context_parallel_degree 2": "equal",
        },
        {
            "2: --checkpoint.enable --checkpoint.interval 2 ; "
            "2: --checkpoint.enable --checkpoint.load_step 2": "equal"
        },
    ),
}


def prepare(folder):
    """A Llama of two narrow layers, a tokenizer of bytes, and made-up text in each one's format."""
    draw = random.Random(0)

    def sentence(fewest, most):
        words = (
            "".join(draw.choices("abcdefghij", k=3)) for _ in range(draw.randint(fewest, most))
        )
        return " ".join(words)

    texts = [sentence(4, 12) for _ in range(256)]
    pairs = [(sentence(1, 4), sentence(2, 8)) for _ in range(128)]
    chats = [
        {"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]}
        for q, a in pairs
    ]
    automatic = ["train_batch_size", "train_micro_batch_size_per_gpu", "gradient_clipping"]
    zero = {"stage": 3, "stage3_gather_16bit_weights_on_model_save": True}
    zero |= {"reduce_bucket_size": 10_000, "stage3_param_persistence_threshold": 0}
    litgpt = {"n_layer": 2, "n_head": 2, "n_embd": WIDTH, "block_size": 16}
    files = {
        "prose/train.jsonl": "\n".join(json.dumps({"text": text}) for text in texts),
        "chat/train.jsonl": "\n".join(map(json.dumps, chats)),
        "txt/0.txt": " ".join(texts[::2]),
        "txt/1.txt": " ".join(texts[1::2]),
        "data/tiny.json": [{"instruction": q, "input": "", "output": a} for q, a in pairs],
        "data/dataset_info.json": {"tiny": {"file_name": "tiny.json"}},
        "zero3.json": dict.fromkeys([*automatic, "gradient_accumulation_steps"], "auto")
        | {"bf16": {"enabled": "auto"}, "zero_optimization": zero},
        "litgpt.json": {"model_config": litgpt | {"padded_vocab_size": VOCABULARY}},
        **_model_files(),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    torch.save(_weights(), folder / "model" / "pytorch_model.bin")


def _model_files():
    special = ["<pad>", "<s>", "</s>"]
    tokens = [*special, "Ġ", "Ċ", *map(chr, range(33, 127))]  # a space and a line's end come first
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    vocabulary = {token: number for number, token in enumerate(tokens)}
    return {
        "model/tokenizer.json": {
            "version": "1.0",
            "added_tokens": [
                {"id": vocabulary[token], "content": token, "special": True, **flags}
                for token in special
            ],
            "pre_tokenizer": as_bytes,
            "decoder": as_bytes,
            "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        },
        "model/tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            **dict(zip(["pad_token", "bos_token", "eos_token"], special, strict=True)),
        },
        "model/config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "torch_dtype": "float32",
            "vocab_size": VOCABULARY,
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "max_position_embeddings": 256,
            "pad_token_id": 0,
        },
    }


def _weights():
    generator = torch.Generator().manual_seed(0)
    weights = {"model.norm.weight": torch.ones(WIDTH)}
    matrices = {"model.embed_tokens": VOCABULARY, "lm_head": VOCABULARY}
    for layer in ("model.layers.0", "model.layers.1"):
        for name in ("input_layernorm", "post_attention_layernorm"):
            weights[f"{layer}.{name}.weight"] = torch.ones(WIDTH)
        matrices |= {f"{layer}.self_attn.{name}_proj": WIDTH for name in "qkvo"}
        matrices |= {f"{layer}.mlp.{name}_proj": WIDTH for name in ("gate", "up", "down")}
    for name, rows in matrices.items():
        weights[f"{name}.weight"] = 0.05 * torch.randn(rows, WIDTH, generator=generator)
    return weights
