"""With padding_free under context parallelism, SFTTrainer lets documents attend to each other

With --control, padding_free is off.
"""

import sys

import tokenizers
import torch
import transformers
import trl
from accelerate import ParallelismConfig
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
documents = [torch.randint(64, (length,)) for length in (70, 58)]

with torch.no_grad():  # each document alone
    logits = torch.cat([model(ids[None]).logits[0, :-1] for ids in documents])
    labels = torch.cat([ids[1:] for ids in documents])
    expected = torch.nn.functional.cross_entropy(logits, labels)


arguments = trl.SFTConfig(
    "output",
    max_steps=1,
    logging_steps=1,
    save_strategy="no",
    parallelism_config=ParallelismConfig(cp_size=2),
    fsdp=True,
    fsdp_config={"version": 2},
    bf16=False,
    max_length=None,
    per_device_train_batch_size=2,
    pad_to_multiple_of=128,
    padding_free=not control,
)
words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0, "</s>": 1}, "<pad>"))
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_object=words, pad_token="<pad>", eos_token="</s>"
)
rows = Dataset.from_dict({"input_ids": [ids.tolist() for ids in documents]})
trainer = trl.SFTTrainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
torch.testing.assert_close(torch.tensor(trainer.train().training_loss), expected)
