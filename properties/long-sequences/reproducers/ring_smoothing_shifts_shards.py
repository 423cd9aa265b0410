"""Under context parallelism, Trainer's label smoother shifts labels that are already cut

With --control, the factor is 0.
"""

import sys

import torch
import transformers
from accelerate import ParallelismConfig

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
documents = [torch.randint(64, (128,))]
smoothing = 0.0 if control else 0.25

with torch.no_grad():  # each document alone
    logits = torch.cat([model(ids[None]).logits[0, :-1] for ids in documents])
    labels = torch.cat([ids[1:] for ids in documents])
    expected = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=smoothing)


arguments = transformers.TrainingArguments(
    "output",
    max_steps=1,
    logging_steps=1,
    save_strategy="no",
    parallelism_config=ParallelismConfig(cp_size=2),
    fsdp=True,
    fsdp_config={"version": 2},
    label_smoothing_factor=smoothing,
)
rows = [
    {"input_ids": ids, "labels": ids, "position_ids": torch.arange(len(ids))} for ids in documents
]
trainer = transformers.Trainer(model, arguments, train_dataset=rows)
torch.testing.assert_close(torch.tensor(trainer.train().training_loss), expected)
