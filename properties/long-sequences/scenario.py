"""Pack documents, tile them or cut them between ranks, and compare with a plain pass over each."""

import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import SkipTest
from unittest.mock import patch

import deepspeed
import torch
import torch.distributed as dist
import transformers
import trl
from datasets import Dataset
from deepspeed.runtime.sequence_parallel import ulysses_sp
from deepspeed.sequence.layer import DistributedAttention
from torch import Tensor, nn
from torch.distributed.tensor.experimental import _attention as ring_attention
from torch.nn import functional
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

from shardcase_fixtures import Context, deepspeed_setup, hf, long_sequences, weights
from shardcase_fixtures.layout import State
from shardcase_fixtures.long_sequences import FIRST_MARK, IGNORED, PAD, RATE, Document
from shardcase_fixtures.reference import assert_matches, assert_sharded, in_float64

_SMOOTHING = 0.25
_LOGIT_ROUNDING = 1e-5
"""The step leaves logits of about 100. Even a loss of nearly zero has their rounding error."""
_RING_BLOCK = 64
"""The length of which each rank's part of a ring must be a multiple, in float32."""


def copy_to_host() -> None:
    patch.object(Tensor, "cpu", Tensor.clone).start()


def record_stream() -> None:
    patch.object(Tensor, "record_stream", lambda *_: None).start()


def _model(ctx: Context, config: Any, **changes: Any) -> Any:
    model = long_sequences.language_model(config.heads, config.kv_heads, config.window, **changes)
    return model.to(ctx.device)


def _require_gpu_for_ring(ctx: Context, config: Any) -> None:
    if config.cut == "ring" and ctx.device.type == "cpu":
        raise SkipTest(
            "torch's ring attention needs a GPU. Without one, choose the device emulated"
        )


# Packing and collating, on one rank.


def packer(ctx: Context, **fields: Any) -> None:
    config = SimpleNamespace(**fields)
    documents = long_sequences.documents(config.lengths, config.prompts)
    rows = _packed(config, documents)
    pieces = _pieces(config, documents)
    assert_matches(_listed(_unpacked(rows)), _listed(pieces), name="packed documents")

    model = _model(ctx, config, attn_implementation="eager" if config.eager else "sdpa")
    count = sum(label != IGNORED for piece in pieces for label in piece["labels"][1:])
    loss = torch.zeros((), device=ctx.device)
    for start in range(0, len(rows), config.batch):
        batch = _collated(config, rows[start : start + config.batch]).to(ctx.device)
        loss += model(**batch, use_cache=False, num_items_in_batch=count).loss
    if not count:  # the rows are so short that only prompts are left
        return
    loss.backward()
    found = {"loss": loss.detach()} | {name: each.grad for name, each in model.named_parameters()}
    long_sequences.assert_step(found, _model(ctx, config, attn_implementation="eager"), pieces)


def _packed(config: Any, documents: list[Document]) -> list[Document]:
    if config.rows not in ("bfd", "bfd_split", "wrapped"):
        return documents
    dataset, mapping = Dataset.from_list(documents), {"batch_size": config.map_batch}
    rows: list[dict[str, list[int]]] = trl.pack_dataset(
        dataset, config.row_length, config.rows, mapping
    ).to_list()
    return rows


def _collated(config: Any, rows: list[Document]) -> Any:
    if config.rows == "flattened":
        collator = transformers.DataCollatorWithFlattening()
    else:
        collator = DataCollatorForLanguageModeling(PAD, padding_free=config.rows == "padding_free")
    return transformers.BatchFeature(collator(rows))


def _cut(document: Document, sizes: list[int]) -> list[Document]:
    pieces, start = [], 0
    for size in sizes:
        pieces.append({key: document[key][start : start + size] for key in ("input_ids", "labels")})
        start += size
    return pieces


def _unpacked(rows: list[Document]) -> list[Document]:
    sizes = [row.get("seq_lengths", [len(row["input_ids"])]) for row in rows]
    return [piece for row, own in zip(rows, sizes, strict=True) for piece in _cut(row, own)]


def _pieces(config: Any, documents: list[Document]) -> list[Document]:
    """The stretches of tokens that trl's manual says each strategy trains on."""
    if config.rows == "bfd":
        return [_cut(document, [config.row_length])[0] for document in documents]
    if config.rows == "wrapped":
        starts = range(0, len(documents), config.map_batch)
        documents = [_joined(documents[start : start + config.map_batch]) for start in starts]
    if config.rows in ("wrapped", "bfd_split"):
        pieces = []
        for document in documents:
            count = math.ceil(len(document["input_ids"]) / config.row_length)
            pieces += _cut(document, [config.row_length] * count)
        return pieces
    return documents


def _joined(documents: list[Document]) -> Document:
    return {key: [token for each in documents for token in each[key]] for key in documents[0]}


def _listed(pieces: list[Document]) -> set[str]:
    """In no order, but with their repetitions."""
    texts = sorted(f"{piece['input_ids']} {piece['labels']}" for piece in pieces)
    return {f"{text} #{texts[:index].count(text)}" for index, text in enumerate(texts)}


# DeepSpeed's tiles: one rank computes a long sequence a piece at a time.


class _Tiled(nn.Module):
    """An embedding, an MLP and a head, with the mean loss over the labels."""

    def __init__(self, tiled: str = "none", tiles: int = 1) -> None:
        super().__init__()
        self.tiled, self.tiles = tiled, tiles
        self.embedding = nn.Embedding(long_sequences.VOCABULARY, 8)
        self.mlp = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
        self.head = nn.Linear(8, long_sequences.VOCABULARY)
        self.tile_sizes: list[int] = []

    def mix(self, x: Tensor) -> Tensor:
        if self.tiled != "TiledFusedLogitsLoss":
            self.tile_sizes.append(x.size(-2))
        output: torch.Tensor = self.mlp(x)
        return output

    def total(self, x: Tensor, labels: Tensor) -> Tensor:
        if self.tiled == "TiledFusedLogitsLoss":
            self.tile_sizes.append(labels.numel())
        return functional.cross_entropy(
            self.head(x).flatten(0, -2), labels.flatten(), reduction="sum"
        )

    def forward(self, ids: Tensor, labels: Tensor) -> Tensor:
        x, mlp = self.embedding(ids), list(self.mlp.parameters())
        if self.tiled == "TiledMLP":
            x = ulysses_sp.TiledMLP.apply(_Tiled.mix, self, x, self.tiles, mlp)
        elif self.tiled == "sequence_tiled_compute":
            x = ulysses_sp.sequence_tiled_compute(
                self.mix, x.size(1), self.tiles, {"x": x}, {}, "x", mlp, output_reduction=None
            )
        else:
            x = self.mix(x)
        if self.tiled == "TiledFusedLogitsLoss":
            head = list(self.head.parameters())
            total = ulysses_sp.TiledFusedLogitsLoss.apply(
                _Tiled.total, self, x, labels, None, self.tiles, head, "sum"
            )
        else:
            total = self.total(x, labels)
        mean: torch.Tensor = total / (labels != IGNORED).sum()
        return mean


def tiles(ctx: Context, **fields: Any) -> None:
    config = SimpleNamespace(**fields)
    documents = long_sequences.documents(config.lengths[:1], config.prompts, config.batch)
    rows = long_sequences.padded(documents)
    batch = rows["input_ids"].to(ctx.device), rows["labels"].to(ctx.device)
    whole = weights.initialised(_Tiled()).to(ctx.device)
    model = weights.initialised(_Tiled(config.tiled, config.tiles)).to(ctx.device)

    deepspeed_setup.join()
    settings = {
        "train_batch_size": config.batch,
        "gradient_clipping": 0.0,
        "zero_optimization": long_sequences.zero(config.stage),
        "zero_allow_untested_optimizer": True,
    }
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=settings)
    loss = engine(*batch)
    engine.backward(loss)
    engine.step()
    length = config.lengths[0]
    if config.tiled == "TiledFusedLogitsLoss":
        length *= config.batch  # it joins the rows first
    assert_sharded(model.tile_sizes[:1], [length], parts=config.tiles, name="first tile")

    def plain(model: nn.Module) -> State:
        loss = model(*batch)
        loss.backward()
        gradients: dict[str, Any] = {name: each.grad for name, each in model.named_parameters()}
        return {"loss": loss.detach()} | gradients

    after = long_sequences.whole_weights(model)
    found = {name: (each.detach() - after[name]) / RATE for name, each in whole.named_parameters()}
    precise = long_sequences.with_rounding(plain(in_float64(whole)))
    assert_matches({"loss": loss.detach()} | found, plain(whole), name="step", precise=precise)


# Attention alone, cut between ranks. Tensors are (row, head, position, feature).


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Causal attention, written out."""
    key, value = (each.repeat_interleave(query.size(1) // key.size(1), 1) for each in (key, value))
    scores = query @ key.mT / math.sqrt(query.size(-1))
    later = torch.ones_like(scores, dtype=torch.bool).triu(1)
    return scores.masked_fill(later, -math.inf).softmax(-1) @ value


def _differentiated(attend: Callable[..., Tensor], tensors: list[Tensor]) -> State:
    """The last tensor is the gradient that comes back into the output."""
    *inputs, incoming = tensors
    query, key, value = (each.detach().requires_grad_() for each in inputs)
    output = attend(query, key, value)
    output.backward(incoming)
    gradients: dict[str, Any] = {"query": query.grad, "key": key.grad, "value": value.grad}
    return {"output": output.detach()} | gradients


def attention(ctx: Context, **fields: Any) -> None:
    config = SimpleNamespace(**fields)
    _require_gpu_for_ring(ctx, config)
    heads = {"q": config.heads, "k": config.kv_heads, "v": config.kv_heads, "o": config.heads}
    dtype = torch.bfloat16 if config.half else torch.float32
    length = config.lengths[0] * config.degree
    tensors = [
        weights.drawn(name, (config.batch, count, length, 8)).mul(3).to(ctx.device, dtype)
        for name, count in heads.items()
    ]
    cut = _ring_attention if config.cut == "ring" else _ulysses_attention
    found = cut(ctx, config, [each.clone() for each in tensors])
    precise = _differentiated(_attend, in_float64(tensors))
    wanted = _differentiated(_attend, tensors)
    assert_matches(_mixed(found), _mixed(wanted), name="attention", precise=_mixed(precise))


def _mixed(state: State) -> State:
    """Flat, with each position beside all others, so that none gets a tolerance of its own.

    The gradient of an early query or a late key is the small difference of two large terms. A fused
    kernel takes one of them from its rounded output, so its error is as large as anywhere else.
    """
    return {name: each.mT.flatten() for name, each in state.items()}


def _ring_attention(ctx: Context, config: Any, tensors: list[Tensor]) -> State:
    mesh, whole = dist.init_device_mesh(ctx.device.type, (config.degree,)), tensors[0].shape
    ring_attention.set_rotate_method(config.rotation)
    ring_attention._cp_options.enable_load_balance = config.balanced
    with ring_attention.context_parallel(mesh, buffers=tensors, buffer_seq_dims=[2, 2, 2, 2]):
        assert_sharded(tensors[0].shape, whole, parts=config.degree, dim=2, name="query")
        grouped = config.kv_heads < config.heads
        attend = partial(
            functional.scaled_dot_product_attention, is_causal=True, enable_gqa=grouped
        )
        own = _differentiated(attend, [each.clone() for each in tensors])
    gathered = ring_attention.context_parallel_unshard(mesh, list(own.values()), [2, 2, 2, 2])
    return dict(zip(own, gathered, strict=True))


def _ulysses_attention(ctx: Context, config: Any, tensors: list[Tensor]) -> State:
    deepspeed_setup.join()
    batch_dim, sequence_dim = (1, 0) if config.sequence_first else (0, 1)

    def theirs(tensor: Tensor) -> Tensor:
        return tensor.transpose(1, 2).movedim(0, batch_dim).contiguous()

    def ours(tensor: Tensor) -> Tensor:
        return tensor.movedim(batch_dim, 0).transpose(1, 2)

    def local(*inputs: Tensor) -> Tensor:
        return theirs(_attend(*map(ours, inputs)))

    layer = DistributedAttention(local, dist.group.WORLD, scatter_idx=2, gather_idx=sequence_dim)
    mine = [each.chunk(config.degree, 2)[ctx.rank] for each in tensors]
    assert_sharded(mine[0].shape, tensors[0].shape, parts=config.degree, dim=2, name="query")
    own = _differentiated(lambda *inputs: ours(layer(*map(theirs, inputs), batch_dim)), mine)
    return {name: torch.cat(_from_all_ranks(each.cpu()), 2) for name, each in own.items()}


def _from_all_ranks(value: Any) -> list[Any]:
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


# One step of a trainer.


def train(ctx: Context, **fields: Any) -> None:
    config = SimpleNamespace(**fields)
    _require_gpu_for_ring(ctx, config)
    rows = ctx.world_size * config.batch * config.accumulation
    if config.rows == "bfd":
        rows *= 3  # several go into each row
    *documents, unseen = long_sequences.documents(config.lengths, config.prompts, rows + 1)
    reference = _model(ctx, config, attn_implementation="eager")
    smoothing = _SMOOTHING if config.loss == "smoothed" else 0.0

    trainer = _trainer(ctx, config, documents, unseen)
    inputs: list[Tensor] = []
    embedding = trainer.model.get_input_embeddings()
    watch = embedding.register_forward_pre_hook(lambda _, args: _note(inputs, args[0]))
    found = _stepped(trainer, reference)
    watch.remove()

    # Which documents a step takes is the sampler's choice, so they are read off what went in.
    seen = torch.cat([each.flatten() for own in _from_all_ranks(inputs) for each in own])
    batch = [documents[mark - FIRST_MARK] for mark in seen[seen >= FIRST_MARK].tolist()]
    tokens = sum(len(document["input_ids"]) for document in batch)
    assert_matches(int((seen != PAD).sum()), tokens, name="tokens that entered the model")
    if config.cut != "none":
        _assert_cut(ctx, config, inputs[0])
    long_sequences.assert_step(found, reference, batch, smoothing)

    if config.evaluate:
        reference.load_state_dict(long_sequences.whole_weights(trainer.model))
        expected = long_sequences.mean_loss(reference, [unseen], smoothing)
        precise = long_sequences.mean_loss(in_float64(reference), [unseen], smoothing)
        precise = precise + _LOGIT_ROUNDING
        loss = torch.tensor(_evaluated(trainer))
        assert_matches(loss, expected, name="evaluation loss", precise=precise)


def _assert_cut(ctx: Context, config: Any, ids: Tensor) -> None:
    """The ranks of a group hold equal parts of rows, each of which starts on the first of them."""
    first = ctx.rank - ctx.rank % config.degree
    parts = _from_all_ranks(ids)[first : first + config.degree]
    whole = torch.cat(parts, dim=1)
    assert_sharded(ids.shape, whole.shape, parts=config.degree, dim=1, name="rows")
    if config.rows == "padded":  # ranks that had rows of their own would each hold a start
        starts = (whole >= FIRST_MARK).sum(dim=1).tolist()
        assert_matches(starts, [1] * len(whole), name="documents in each row")


def _note(inputs: list[Tensor], ids: Tensor) -> None:
    if torch.is_grad_enabled():  # trl may run a second pass for its metrics
        inputs.append(ids.cpu().clone())


def _stepped(trainer: Any, before: Any) -> State:
    return long_sequences.trained_step(trainer, before)


def _evaluated(trainer: Any) -> float:
    return float(trainer.evaluate()["eval_loss"])


def _trainer(ctx: Context, config: Any, documents: list[Document], unseen: Document) -> Any:
    settings = long_sequences.one_step(ctx) | {
        "per_device_train_batch_size": config.batch,
        "per_device_eval_batch_size": config.batch,
        "gradient_accumulation_steps": config.accumulation,
        "gradient_checkpointing": config.recompute,
        "label_smoothing_factor": _SMOOTHING if config.loss == "smoothed" else 0.0,
        "prediction_loss_only": True,
    }
    if config.cut == "ring":
        settings |= long_sequences.ring(config.degree, config.replicas, config.rotation)
    if config.cut == "ulysses":
        settings |= long_sequences.ulysses(ctx, config.degree, config.replicas, config.stage)
    # With one document throughout, every way of averaging over batches gives the same loss.
    held_out = [unseen] * ctx.world_size * config.batch
    model = _model(ctx, config)

    max_length = None
    if config.rows == "bfd":
        max_length = max(*config.lengths, 3 * min(config.lengths))  # no document is cut short
    multiple = _row_multiple(ctx, config, max_length)

    if config.entry == "Trainer":
        collate = _flattened if config.rows == "flattened" else long_sequences.padded
        if config.rows == "bfd":
            collate = _by_positions
            documents = trl.pack_dataset(Dataset.from_list(documents), max_length).to_list()
            held_out = [each | {"seq_lengths": [len(each["labels"])]} for each in held_out]
        arguments = transformers.TrainingArguments(**settings, remove_unused_columns=False)
        collator = partial(collate, multiple=multiple)
        return transformers.Trainer(model, arguments, collator, documents, held_out)

    arguments = trl.SFTConfig(
        **settings,
        bf16=False,
        max_length=max_length,
        packing=config.rows == "bfd",
        padding_free=config.rows == "padding_free",
        pad_to_multiple_of=multiple,
    )
    return trl.SFTTrainer(
        model,
        arguments,
        train_dataset=Dataset.from_list(documents),
        eval_dataset=Dataset.from_list(held_out) if config.evaluate else None,
        processing_class=hf.tokenizer(),
    )


def _row_multiple(ctx: Context, config: Any, max_length: int | None) -> int:
    """Rows are padded to a multiple of this."""
    if config.cut == "ring":
        return int(config.degree * _RING_BLOCK)
    if config.cut == "ulysses" and ctx.backend == "gloo":
        # DeepSpeed gathers the ranks' batches, which gloo can do only if they have one length.
        longest = max_length or max(config.lengths)
        if config.rows in ("flattened", "padding_free"):
            longest *= config.batch
        return int(longest + -longest % config.degree)
    return int(config.degree)


def _by_positions(batch: list[Document], multiple: int) -> State:
    """Packed rows in which only the position ids tell the documents apart."""
    collated = DataCollatorForLanguageModeling(PAD, pad_to_multiple_of=multiple)(batch)
    return {key: collated[key] for key in ("input_ids", "labels", "position_ids")}


def _flattened(batch: list[Document], multiple: int) -> State:
    """transformers' collator cannot pad, so the padding is one more document."""
    if missing := -sum(len(each["input_ids"]) for each in batch) % multiple:
        batch = [*batch, {"input_ids": [PAD] * missing, "labels": [IGNORED] * missing}]
    flattened: dict[str, torch.Tensor] = transformers.DataCollatorWithFlattening()(batch)
    return flattened
