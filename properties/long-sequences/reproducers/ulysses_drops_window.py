"""Ulysses with SDPA ignores a model's sliding window

With --control, the model has no window.
"""

import os
import sys

import torch
import transformers
from accelerate import ParallelismConfig, PartialState
from accelerate.utils import DeepSpeedSequenceParallelConfig

control = "--control" in sys.argv
torch.manual_seed(0)
config = transformers.MistralConfig(
    vocab_size=64,
    hidden_size=16,
    intermediate_size=16,
    num_hidden_layers=1,
    num_attention_heads=2,
    num_key_value_heads=2,
    initializer_range=0.3,
    sliding_window=None if control else 3,
)
model = transformers.MistralForCausalLM(config)
documents = [torch.randint(64, (8,))] * 2  # one for each rank's loader

with torch.no_grad():  # each document alone
    logits = torch.cat([model(ids[None]).logits[0, :-1] for ids in documents])
    labels = torch.cat([ids[1:] for ids in documents])
    expected = torch.nn.functional.cross_entropy(logits, labels)

os.environ["ACCELERATE_USE_DEEPSPEED"] = "true"
PartialState(backend="gloo")  # accelerate chooses a backend only for a GPU
handler = DeepSpeedSequenceParallelConfig(sp_attn_implementation="sdpa")
arguments = transformers.TrainingArguments(
    "output",
    max_steps=1,
    logging_steps=1,
    save_strategy="no",
    train_sampling_strategy="sequential",
    optim="sgd",
    accelerator_config={"use_configured_state": True},
    parallelism_config=ParallelismConfig(sp_backend="deepspeed", sp_size=2, sp_handler=handler),
    deepspeed={
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "zero_optimization": {"stage": 0},
    },
    per_device_train_batch_size=1,
)
rows = [
    {"input_ids": ids, "labels": ids, "position_ids": torch.arange(len(ids))} for ids in documents
]
trainer = transformers.Trainer(model, arguments, train_dataset=rows)
torch.testing.assert_close(torch.tensor(trainer.train().training_loss), expected)
