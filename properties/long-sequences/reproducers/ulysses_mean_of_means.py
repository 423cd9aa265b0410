"""Under Ulysses, Trainer does not weigh accumulated batches by their labels

With --control, both batches have labels on all their tokens.
"""

import os
import sys

import torch
import transformers
from accelerate import ParallelismConfig, PartialState
from accelerate.utils import DeepSpeedSequenceParallelConfig

control = "--control" in sys.argv
torch.manual_seed(0)
config = transformers.LlamaConfig(
    vocab_size=64,
    hidden_size=16,
    intermediate_size=16,
    num_hidden_layers=1,
    num_attention_heads=2,
    num_key_value_heads=2,
    initializer_range=0.3,
)
model = transformers.LlamaForCausalLM(config)
documents = list(torch.randint(64, (2, 8)))
targets = [ids.clone() for ids in documents]
if not control:
    targets[1][:6] = -100  # a prompt

with torch.no_grad():  # each document alone
    logits = torch.cat([model(ids[None]).logits[0, :-1] for ids in documents])
    labels = torch.cat([own[1:] for own in targets])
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
    gradient_accumulation_steps=2,
)
rows = [
    {"input_ids": ids, "labels": own, "position_ids": torch.arange(8)}
    for ids, own in zip(documents, targets, strict=True)
]
trainer = transformers.Trainer(model, arguments, train_dataset=rows)
torch.testing.assert_close(torch.tensor(trainer.train().training_loss), expected)
