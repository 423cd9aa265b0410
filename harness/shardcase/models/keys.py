"""The keys under which a config.json gives each size.

Architectures name one size in many ways. The first key of each group is transformers' own, which a
model that has another name for it accepts too.
"""

LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
ENCODER_LAYERS = ("encoder_layers", "num_layers", "num_hidden_layers")
DECODER_LAYERS = ("decoder_layers", "num_decoder_layers", "num_hidden_layers")

HIDDEN = ("hidden_size", "n_embd", "n_embed", "d_model", "dim")
EMBEDDING_WIDTH = ("embedding_size", "word_embed_proj_dim")
"""In a model whose embedding is narrower than its layers."""
VOCABULARY = ("padded_vocab_size", "vocab_size")
"""Where both are given, the embedding has the padded number of rows."""

HEADS = (
    "num_attention_heads",
    "n_head",
    "n_heads",
    "num_heads",
    "decoder_attention_heads",
    "encoder_attention_heads",
)
KV_HEADS = (
    "num_key_value_heads",
    "multi_query_group_num",
    "num_kv_heads",
    "n_head_kv",
    "n_kv_heads",
    "num_query_groups",
)
HEAD_SIZE = ("head_dim", "kv_channels", "d_kv")

INNER = (
    "intermediate_size",
    "ffn_hidden_size",
    "inner_hidden_size",
    "n_inner",
    "d_ff",
    "ffn_dim",
    "hidden_dim",
    "decoder_ffn_dim",
    "encoder_ffn_dim",
    "intermediate_size_mlp",
)
"""The features inside an MLP."""

EXPERTS = (
    "num_local_experts",
    "n_routed_experts",
    "num_experts",
    "moe_num_experts",
    "num_moe_experts",
)
EXPERTS_PER_TOKEN = ("num_experts_per_tok", "experts_per_token", "top_k_experts", "moe_k")
EXPERT_INNER = ("moe_intermediate_size",)
SHARED_EXPERT_INNER = ("shared_expert_intermediate_size", "moe_shared_expert_intermediate_size")
