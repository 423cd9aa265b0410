"""from_pretrained makes a model's frozen sinusoidal positions trainable.

The control builds the model from its configuration, and loads the same weights into it.
"""

import sys

import torch
import transformers

CONTROL = "--control" in sys.argv

torch.manual_seed(0)
config = transformers.MarianConfig(
    vocab_size=32,
    d_model=16,
    decoder_layers=1,
    decoder_attention_heads=2,
    decoder_ffn_dim=16,
    pad_token_id=0,
    decoder_start_token_id=0,
)
model = transformers.MarianForCausalLM(config)
model.save_pretrained("saved")
if CONTROL:
    loaded = transformers.MarianForCausalLM(config)
    loaded.load_state_dict(model.state_dict())
else:
    loaded = transformers.MarianForCausalLM.from_pretrained("saved")

positions = loaded.model.decoder.embed_positions.weight
before = positions.detach().clone()
ids = torch.randint(3, 32, (2, 8))
loaded(ids, labels=ids).loss.backward()
torch.optim.SGD(loaded.parameters(), lr=1).step()
torch.testing.assert_close(positions.detach(), before)
