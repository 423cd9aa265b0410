"""ProphetNet's logits for a text depend on the shape of its batch.

The control has no relative position embeddings in the predicting stream.
"""

import sys

import torch
import transformers

CONTROL = "--control" in sys.argv

torch.manual_seed(0)
config = transformers.ProphetNetConfig(
    vocab_size=32,
    hidden_size=32,
    decoder_ffn_dim=48,
    num_decoder_layers=1,
    num_decoder_attention_heads=4,
    init_std=0.2,
)
model = transformers.ProphetNetForCausalLM(config).eval()
if CONTROL:
    model.prophetnet.decoder.layers[0].self_attn.get_predict_relative_pos_embeddings = lambda *_: 0

ids = torch.randint(3, 32, (2, 8))
with torch.no_grad():
    together = model(ids, use_cache=False).logits[1]
    alone = model(ids[1:, :5], use_cache=False).logits[0]
torch.testing.assert_close(together[:5], alone, rtol=1e-3, atol=1e-4)
