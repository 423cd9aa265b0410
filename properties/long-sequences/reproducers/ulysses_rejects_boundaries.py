"""SFTTrainer with packing raises IndexError under Ulysses

With --control, packing is off.
"""

import os
import sys

import tokenizers
import torch
import transformers
import trl
from accelerate import ParallelismConfig, PartialState
from accelerate.utils import DeepSpeedSequenceParallelConfig
from datasets import Dataset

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
documents = [torch.randint(64, (8,))] * 2  # one for each rank's loader

with torch.no_grad():  # each document alone
    logits = torch.cat([model(ids[None]).logits[0, :-1] for ids in documents])
    labels = torch.cat([ids[1:] for ids in documents])
    expected = torch.nn.functional.cross_entropy(logits, labels)

os.environ["ACCELERATE_USE_DEEPSPEED"] = "true"
PartialState(backend="gloo")  # accelerate chooses a backend only for a GPU
handler = DeepSpeedSequenceParallelConfig(sp_attn_implementation="sdpa")
arguments = trl.SFTConfig(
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
    bf16=False,
    max_length=8,
    packing=not control,
)
words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0, "</s>": 1}, "<pad>"))
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_object=words, pad_token="<pad>", eos_token="</s>"
)
rows = Dataset.from_dict({"input_ids": [ids.tolist() for ids in documents]})
trainer = trl.SFTTrainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
torch.testing.assert_close(torch.tensor(trainer.train().training_loss), expected)
