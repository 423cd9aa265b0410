"""The sizes in a model's config.json, and the count of its parameters."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from shardcase.errors import BadInput
from shardcase.models import keys
from shardcase.preflight.files import Config, Table, read_json

Size = Literal[
    "layers", "hidden", "heads", "kv_heads", "head_size", "inner", "vocabulary", "experts",
    "expert_inner", "shared_inner",
]  # fmt: skip
NAMES: dict[Size, tuple[str, ...]] = {
    "layers": (*keys.LAYERS, *keys.DECODER_LAYERS, *keys.ENCODER_LAYERS),
    "hidden": (*keys.HIDDEN, *keys.EMBEDDING_WIDTH),
    "heads": keys.HEADS,
    "kv_heads": keys.KV_HEADS,
    "head_size": keys.HEAD_SIZE,
    "inner": keys.INNER,
    "vocabulary": keys.VOCABULARY,
    "experts": keys.EXPERTS,
    "expert_inner": keys.EXPERT_INNER,
    "shared_inner": keys.SHARED_EXPERT_INNER,
}
_TOWERS = ("text_config", "llm_config", "language_config")
_GATED = re.compile(r"silu|swi|glu|gated|gemma|glm")
_ACTIVATION_KEY = re.compile(r"_act|act_|_proj$")
_DTYPES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32"}


@dataclass(frozen=True)
class Parameters:
    """How many elements each part of a model has. Parallelism cuts each part in its own way."""

    layers: int
    """All that is none of the others."""
    experts: int
    """The routed ones."""
    embedding: int
    head: int
    """0 if it is tied to the embedding."""
    trainable: int | None = None
    """None if all of them train."""

    @property
    def total(self) -> int:
        return self.layers + self.experts + self.embedding + self.head


@dataclass(frozen=True)
class Model:
    """None stands for a size that the file does not give."""

    file: Config
    tower: str = ""
    """The key of the language model, in a model that has other parts too."""

    @classmethod
    def read(cls, path: Path) -> "Model":
        if path.is_dir():
            path = path / "config.json"
        file = read_json(path)
        model = cls(file, next((key for key in _TOWERS if file.table(key)), ""))
        if not model.type and not any(model.size(what) for what in NAMES):
            raise BadInput(
                f"{file.path}: is not a model's config.json: it has no model_type, and no size "
                "such as hidden_size."
            )
        return model

    @property
    def table(self) -> Table:
        """The language model's keys."""
        return self.file.table(self.tower)

    def size(self, what: Size) -> int | None:
        for name in NAMES[what]:
            value = self.table.get(name)
            if isinstance(value, list):  # one for each layer
                return next((each for each in value if type(each) is int and each > 0), None)
            if value not in (None, 0, -1):
                return self.file.count(self._key(name))
        return None

    def number(self, name: str) -> int:
        """A key that only some architectures have. 0 if it is absent."""
        return self.file.count(self._key(name), least=0) or 0

    def _key(self, name: str) -> str:
        return f"{self.tower}.{name}".lstrip(".")

    @property
    def type(self) -> str:
        return str(self.table.get("model_type") or self.file.data.get("model_type") or "")

    @property
    def kv_heads(self) -> int | None:
        table = self.table
        if table.get("multi_query") and not table.get("new_decoder_architecture"):
            return 1
        if not table.get("multi_query_attention", True):
            return self.size("heads")
        return self.size("kv_heads") or self.size("heads")

    @property
    def head_size(self) -> int | None:
        hidden, heads = self.size("hidden"), self.size("heads")
        if hidden and heads:
            return self.size("head_size") or hidden // heads
        return None

    @property
    def attention_width(self) -> int | None:
        """The features that enter attention's output projection. Not always the hidden size."""
        heads, size = self.size("heads"), self.number("v_head_dim") or self.head_size
        if heads and size:
            return heads * size
        return self.size("hidden")

    @property
    def experts(self) -> int | None:
        experts = self.size("experts")
        if experts == 1:
            return None
        return experts

    @property
    def expert_layers(self) -> int:
        """How many layers have experts in place of one MLP."""
        if not self.experts:
            return 0
        layers = max(0, (self.size("layers") or 1) - self.number("first_k_dense_replace"))
        step = self.number("interleave_moe_layer_step") or self.number("decoder_sparse_step") or 1
        dense = self.table.get("mlp_only_layers")
        if isinstance(dense, list):
            return max(0, layers // step - len(dense))
        return layers // step

    @property
    def mlp_width(self) -> int | None:
        """None also where every layer has experts: the file's value is then unused, or theirs."""
        if self.expert_layers >= (self.size("layers") or 1):
            return None
        return self.size("inner")

    @property
    def expert_width(self) -> int | None:
        if not self.expert_layers:
            return None
        return self.size("expert_inner") or self.size("inner")

    @property
    def shared_expert_width(self) -> int | None:
        if not self.expert_width:
            return None
        return self.size("shared_inner") or self.expert_width * self.number("n_shared_experts")

    @property
    def gated(self) -> bool:
        """Whether an MLP has three matrices, and not two."""
        words = [str(value) for key, value in self.table.items() if _ACTIVATION_KEY.search(key)]
        return bool(_GATED.search(" ".join([self.type, *words])))

    @property
    def tied(self) -> bool | None:
        tied = self.table.get("tie_word_embeddings", self.file.data.get("tie_word_embeddings"))
        if tied is None:
            return None
        return bool(tied)

    @property
    def dtype(self) -> str | None:
        return _DTYPES.get(str(self.file.data.get("dtype") or self.file.data.get("torch_dtype")))

    @property
    def has_other_parts(self) -> bool:
        return bool(self.tower or self.file.data.keys() & {"vision_config", "audio_config"})

    @property
    def quantisation_group(self) -> int | None:
        """How many of a row's features share one scale. Each method has its own key for it."""
        for key, value in Config(data=self.file.table("quantization_config")).values():
            if "activations" in key:
                continue
            if key.endswith(("weight_block_size", "block_structure")) and isinstance(value, list):
                value = next(reversed(value), None)
            elif not key.endswith("group_size"):
                continue
            if type(value) is int and value > 0:
                return value
        return None

    def parameters(self) -> Parameters | None:
        """About how many elements its matrices hold. None if the file lacks the sizes."""
        layers, hidden = self.size("layers"), self.size("hidden")
        if not (layers and hidden and self.size("heads")):
            return None
        attention = self._attention_parameters(hidden)
        for_each_feature = 2 * hidden
        if self.gated:
            for_each_feature = 3 * hidden
        sparse = self.expert_layers
        features = (layers - sparse) * (self.size("inner") or 4 * hidden)
        features += sparse * (self.shared_expert_width or 0)
        dense = layers * attention + features * for_each_feature
        if self.table.get("is_encoder_decoder"):  # two stacks, and attention between them
            dense = 2 * dense + layers * attention
        experts = sparse * (self.experts or 0) * (self.expert_width or 4 * hidden)
        embedding = (self.size("vocabulary") or 0) * hidden
        head = 0
        if self.tied is False:
            head = embedding
        return Parameters(dense, experts * for_each_feature, embedding, head)

    def _attention_parameters(self, hidden: int) -> int:
        heads = self.size("heads") or 1
        latent = self.number("kv_lora_rank")
        if not latent:
            return 2 * hidden * (self.head_size or 0) * (heads + (self.kv_heads or heads))
        plain, rotary = self.number("qk_nope_head_dim"), self.number("qk_rope_head_dim")
        value, low = self.number("v_head_dim"), self.number("q_lora_rank")
        queries = hidden * low + (low or hidden) * heads * (plain + rotary)
        keys_and_values = hidden * (latent + rotary) + latent * heads * (plain + value)
        return queries + keys_and_values + hidden * heads * value

    def adapter_parameters(self, rank: int) -> int:
        """Those of LoRA on every linear layer: the rank times each one's inputs and outputs."""
        hidden, width = self.size("hidden") or 0, self.attention_width or 0
        key_width = (self.kv_heads or 0) * (self.head_size or 0)
        attention = 4 * hidden + 2 * width + 2 * key_width
        mlp = hidden + (self.size("inner") or 4 * hidden)
        matrices = 2
        if self.gated:
            matrices = 3
        return rank * (self.size("layers") or 0) * (attention + matrices * mlp)
