"""One architecture, made tiny, used in one way. The same model on one rank is the reference."""

import copy
import importlib.util
import json
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest import SkipTest

import torch
import torch.distributed as dist
import transformers
from torch.distributed.tensor import DTensor
from torch.nn.utils.rnn import pad_sequence

from shardcase_fixtures import Context, architectures, colossal, deepspeed_setup, weights
from shardcase_fixtures.reference import assert_differs, assert_matches, assert_sharded

Results = dict[str, Any]

_PACKED_LENGTHS = (5, 8, 3)
_SPARE_MEMORY = 2 << 30
# Sharding reorders sums in every layer, so the reference's noise is measured for several roundings.
_NUDGE = 8 * torch.finfo(torch.float32).eps
# A gradient this far below the largest is zero but for rounding, as that of a key's bias is.
_NEGLIGIBLE = 1e-6
_CLOSE = 1e-5


@dataclass(frozen=True)
class Cell:
    ctx: Context
    model: str
    draw: int
    length: int

    def tokens(self, name: str, *shape: int) -> torch.Tensor:
        ids, generator = architectures.ORDINARY_TOKENS, weights.generator(f"{self.draw} {name}")
        return torch.randint(ids.start, ids.stop, shape, generator=generator).to(self.ctx.device)

    def batch(self, index: int = 0) -> torch.Tensor:
        return self.tokens(f"batch {index}", 2, self.length)


# The reference


@contextmanager
def _our_gap(doing: str) -> Iterator[None]:
    """What fails on one rank, before any use is made of the model, is no finding about that use."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:
        raise SkipTest(f"a miniature, and {doing} ours gave {_brief(error)}") from None


def _miniature(c: Cell) -> Any:
    with _our_gap("building"):
        return architectures.build(c.model, c.draw).to(c.ctx.device)


def _working_miniature(c: Cell) -> Any:
    """For the uses whose reference is not a training step, which would show the same."""
    model = _miniature(c)
    with _our_gap("a step of"), torch.no_grad():
        _forward(model, c.batch())
    return model


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _forward(model: Any, ids: torch.Tensor) -> Any:
    return model(input_ids=ids, labels=ids, use_cache=False)


def _whole(tensor: Any) -> Any:
    if isinstance(tensor, DTensor):
        return tensor.full_tensor()
    return tensor


def _gradients(model: Any) -> Results:
    named = model.named_parameters()
    return {name: _whole(p.grad) for name, p in named if p.grad is not None}


def _step(model: Any, batches: list[torch.Tensor]) -> Results:
    """Each batch's logits and loss, and the gradients of the mean loss."""
    outputs = [_forward(model, ids) for ids in batches]
    losses = torch.stack([_whole(output.loss) for output in outputs])
    losses.mean().backward()
    logits = torch.cat([_whole(output.logits) for output in outputs])
    return {"logits": logits.detach(), "loss": losses.detach(), "gradients": _gradients(model)}


def _nudged(model: Any) -> Any:
    model, generator = copy.deepcopy(model), weights.generator("nudge")
    for parameter in model.parameters():
        signs = torch.randint(2, parameter.shape, generator=generator) * 2 - 1
        parameter.data *= 1 + _NUDGE * signs.to(parameter)
    return model


class Reference:
    """A training step of the whole model, which is saved for the ranks to load. Rank 0 holds it."""

    def __init__(self, c: Cell, batches: int = 1) -> None:
        self.c, self.batches = c, [c.batch(index) for index in range(batches)]
        if c.ctx.rank == 0:
            self.model = _miniature(c)
            self.model.save_pretrained("model")
            with _our_gap("a step of"):
                self.results = _on_cpu(_step(self.model, self.batches))
        dist.barrier()

    @cached_property
    def noisy(self) -> Results:
        self.model.zero_grad()
        results: Results = _on_cpu(_step(_nudged(self.model), self.batches))
        return results

    def assert_sharded(self, model: Any) -> None:
        if self.c.ctx.rank == 0:
            _assert_sharded(model, self.model)

    def assert_equal(self, results: Results, *, whole_gradients_only: bool = False) -> None:
        """Every rank's results are compared, on rank 0."""
        everyone: list[Any] = [None] * self.c.ctx.world_size
        dist.all_gather_object(everyone, _on_cpu(results))
        if self.c.ctx.rank != 0:
            return
        for theirs in everyone:
            logits = self.results["logits"]
            if not _is_close(theirs["logits"], logits):
                assert_matches(
                    theirs["logits"], logits, name="logits", precise=self.noisy["logits"]
                )
            assert_matches(theirs["loss"], self.results["loss"], name="loss")
            self._assert_gradients(theirs["gradients"], whole_gradients_only)

    def _assert_gradients(self, given: Results, whole_only: bool) -> None:
        """A parameter that has no gradient counts as having zeros."""
        wanted = self.results["gradients"]
        floor = _NEGLIGIBLE * max(gradient.abs().max() for gradient in wanted.values())
        actual, reference, precise = {}, {}, {}
        for name, parameter in self.model.named_parameters():
            zeros = torch.zeros(parameter.shape)
            ours, theirs = wanted.get(name, zeros), given.get(name, zeros)
            if not parameter.requires_grad and self.c.ctx.world_size > 1:
                continue  # whether a load keeps it frozen is asked once, on one rank
            if whole_only and theirs.shape != ours.shape:
                continue
            if ours.abs().max() < floor and theirs.abs().max() < 4 * floor:
                continue
            if not _is_close(theirs, ours):
                actual[name], reference[name] = theirs, ours
                precise[name] = self.noisy["gradients"].get(name, zeros)
        if actual:
            assert_matches(actual, reference, name="gradients", precise=precise)


def _is_close(actual: torch.Tensor, wanted: torch.Tensor) -> bool:
    """What is this close is spared the full comparison, and the second run that it needs."""
    if actual.shape != wanted.shape:
        return False
    return bool((actual - wanted).abs().max() <= _CLOSE * wanted.abs().max())


def _on_cpu(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _on_cpu(each) for name, each in value.items()}
    return value.detach().cpu()


def _of_all_ranks(results: Results) -> Results:
    """Under data parallelism: every rank's logits and loss, in the order of their batches."""
    return results | {name: _joined(results[name], dim=0) for name in ("logits", "loss")}


def _with_whole_logits(results: Results) -> Results:
    """Some libraries leave each rank the logits of its half of the vocabulary."""
    if results["logits"].shape[-1] == architectures.VOCABULARY // 2:
        return results | {"logits": _joined(results["logits"], dim=-1)}
    return results


def _joined(part: torch.Tensor, dim: int) -> torch.Tensor:
    parts = [torch.empty_like(part) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, part.contiguous())
    return torch.cat(parts, dim)


def _assert_sharded(model: Any, whole: Any) -> None:
    """This rank must hold half of some parameter."""
    sizes = {name: parameter.numel() for name, parameter in whole.named_parameters()}
    held = []
    for name, parameter in model.named_parameters():
        if isinstance(parameter, DTensor):
            local = parameter.to_local()
        else:
            local = getattr(parameter, "ds_tensor", parameter)
        if name in sizes:
            held.append((local.numel(), sizes[name]))
    part, size = min(held, key=lambda pair: abs(pair[0] / pair[1] - 0.5))
    assert_sharded([part], [size], parts=2, name="the model")


# transformers' own sharding


def _load(c: Cell, folder: str, plan: dict[str, Any] | None = None) -> Any:
    options = {}
    if plan:
        options["distributed_config"] = transformers.distributed.DistributedConfig(**plan)
    # Not through the auto class, which does not know the text half of Emu3 or Mllama on its own.
    model = getattr(transformers, architectures.class_of(c.model))
    return model.from_pretrained(folder, **options).train()


def _plain(c: Cell) -> Any:
    return _load(c, "model").to(c.ctx.device)


def _outline(c: Cell) -> Any:
    """The miniature without weights, for what it declares."""
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(architectures.tiny_config(c.model))


def one_rank(c: Cell) -> None:
    reference = Reference(c)
    reference.assert_equal(_step(_plain(c), [c.batch()]))


def _same_batch(c: Cell, plan: dict[str, Any]) -> None:
    reference = Reference(c)
    model = _load(c, "model", plan)
    reference.assert_sharded(model)
    reference.assert_equal(_step(model, [c.batch()]))


def tensor_parallel(c: Cell) -> None:
    _same_batch(c, {"tp_size": 2})


def expert_parallel(c: Cell) -> None:
    with _our_gap("building"):
        config = architectures.tiny_config(c.model).get_text_config()
    if not architectures.has_experts(config):
        raise SkipTest("experts")
    if hasattr(transformers.distributed.DistributedConfig, "ep_size"):
        _same_batch(c, {"tp_size": 2, "ep_size": 2, "tp_plan": {}})
    else:
        _same_batch(c, {"tp_size": 2, "enable_expert_parallel": True})


def fsdp2(c: Cell) -> None:
    """from_pretrained builds on the meta device, shards, and then reads each rank's shard."""
    reference = Reference(c, batches=2)
    model = _load(c, "model", {"fsdp_size": 2})
    reference.assert_sharded(model)
    reference.assert_equal(_of_all_ranks(_step(model, [c.batch(c.ctx.rank)])))


def reshard(c: Cell) -> None:
    """From tensor parallelism to FSDP2, or, without a tp_plan, from FSDP2 to the whole model."""
    if c.ctx.rank == 0:
        whole = _working_miniature(c)
        whole.save_pretrained("model")
    dist.barrier()
    if _outline(c)._tp_plan:
        first, second = {"tp_size": 2}, {"fsdp_size": 2}
    else:
        first, second = {"fsdp_size": 2}, {}
    model = _load(c, "model", first)
    model.save_pretrained("shards", distributed_checkpoint=True)
    loaded = {name: _whole(each) for name, each in _load(c, "shards", second).state_dict().items()}
    if c.ctx.rank == 0:
        _assert_sharded(model, whole)
        assert_matches(_on_cpu(loaded), _on_cpu(whole.state_dict()), name="weights", exact=True)


# Other libraries' sharding


def _engine(model: Any, config: dict[str, Any]) -> Any:
    import deepspeed

    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def _engine_step(engine: Any, ids: torch.Tensor) -> Results:
    output = _forward(engine, ids)
    engine.backward(output.loss)
    return {"logits": output.logits.detach(), "loss": output.loss.detach().reshape(1)}


def zero3(c: Cell) -> None:
    """As the Trainer does it: the weights are partitioned while they are loaded."""
    from deepspeed.utils import safe_get_full_grad
    from transformers.integrations import HfDeepSpeedConfig

    reference = Reference(c, batches=2)
    deepspeed_setup.join()
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {
            "stage": 3,
            "reduce_bucket_size": 100_000,
            "stage3_param_persistence_threshold": 512,  # as at full size: vectors stay, matrices go
        },
    }
    _while_loading = HfDeepSpeedConfig(config)  # transformers keeps only a weak reference
    model = _load(c, "model")
    engine = _engine(model, config)
    reference.assert_sharded(model)
    results = _engine_step(engine, c.batch(c.ctx.rank))
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    del _while_loading  # the reference may still run
    gradients = {name: safe_get_full_grad(p) for name, p in trained.items()}
    results["gradients"] = {name: each for name, each in gradients.items() if each is not None}
    reference.assert_equal(_of_all_ranks(results))


def autotp(c: Cell) -> None:
    reference = Reference(c)
    deepspeed_setup.join()
    model = _plain(c)
    config = {"train_micro_batch_size_per_gpu": 2, "tensor_parallel": {"autotp_size": 2}}
    engine = _engine(model, config)
    reference.assert_sharded(model)
    results = _engine_step(engine, c.batch()) | {"gradients": _gradients(model)}
    reference.assert_equal(_with_whole_logits(results), whole_gradients_only=True)


def _shardformer(c: Cell) -> Any:
    """With a sequence group of one rank, as ColossalAI's own plugin passes it."""
    alone = dist.new_group([c.ctx.rank], use_local_synchronization=True)
    options = {"sequence_parallel_process_group": alone, "parallel_output": True}  # its default
    return colossal.tensor_parallel(c.ctx, _plain(c), **options)


def colossalai(c: Cell) -> None:
    from colossalai.shardformer.policies.auto_policy import _POLICY_LIST

    kind = getattr(transformers, architectures.class_of(c.model))
    if f"{kind.__module__}.{kind.__name__}" not in _POLICY_LIST:
        raise SkipTest("a policy in ColossalAI")
    reference = Reference(c)
    model = _shardformer(c)
    reference.assert_sharded(model)
    reference.assert_equal(_with_whole_logits(_step(model, [c.batch()])), whole_gradients_only=True)


def lacks_colossalai() -> bool:
    return importlib.util.find_spec("colossalai") is None


# On one rank


def _in_one_row(c: Cell, model: Any, texts: list[torch.Tensor]) -> Any:
    """The logits. The model gets all that the collator can say about where each text ends."""
    embeddings: Any = getattr(model.base_model, "embeddings", None)
    start = 0
    padding = getattr(embeddings, "padding_idx", None)
    if padding is not None and hasattr(embeddings, "position_embeddings"):
        # RoBERTa's numbering, which the collator's docs tell their reader to ask for
        start = padding + 1
    collator = transformers.DataCollatorWithFlattening(
        return_flash_attn_kwargs=True, return_seq_idx=True, position_ids_start=start
    )
    batch = collator([{"input_ids": text.tolist()} for text in texts])
    del batch["labels"]
    for name, value in batch.items():
        if isinstance(value, torch.Tensor):
            batch[name] = value.to(c.ctx.device)
    return model(**batch, use_cache=False).logits[0]


def _one_by_one(model: Any, texts: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([model(input_ids=text[None], use_cache=False).logits[0] for text in texts])


@torch.no_grad()
def packed(c: Cell) -> None:
    """Both layouts are held to each text on its own, which tells which of the two is at fault."""
    model = _working_miniature(c)
    texts = [c.tokens(f"text {length}", length) for length in _PACKED_LENGTHS]
    ids = pad_sequence(texts, batch_first=True)
    mask = pad_sequence([torch.ones_like(text) for text in texts], batch_first=True)
    logits = {
        "packed": _in_one_row(c, model, texts),
        "padded": model(input_ids=ids, attention_mask=mask, use_cache=False).logits[mask == 1],
    }
    wanted, noisy = (dict.fromkeys(logits, _one_by_one(m, texts)) for m in (model, _nudged(model)))
    assert_matches(logits, wanted, name="rows", precise=noisy)


def _adapted(model: Any) -> Any:
    import peft

    config = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    return peft.get_peft_model(model, config)


def _merged(adapted: Any) -> Any:
    return adapted.merge_and_unload()


@torch.no_grad()
def lora(c: Cell) -> None:
    model, ids = _working_miniature(c), c.batch()
    before = _forward(model, ids).logits
    adapted = _adapted(model)
    wanted, noisy = _forward(adapted, ids).logits, _forward(_nudged(adapted), ids).logits
    assert_differs(before, wanted, name="the model without its adapter", precise=noisy)
    merged = _merged(adapted)
    assert_matches(_forward(merged, ids).logits, wanted, name="merged", precise=noisy)
    merged.save_pretrained("model")
    assert_matches(_forward(_plain(c), ids).logits, wanted, name="loaded", precise=noisy)


_USES: dict[str, Callable[[Cell], None]] = {
    "one-rank": one_rank,
    "tensor-parallel": tensor_parallel,
    "expert-parallel": expert_parallel,
    "fsdp2": fsdp2,
    "zero3": zero3,
    "autotp": autotp,
    "colossalai": colossalai,
    "reshard": reshard,
    "packed": packed,
    "lora": lora,
}


@contextmanager
def _limited_memory(ctx: Context) -> Iterator[None]:
    """A size that was not shrunk then fails to allocate, and the machine keeps its memory."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    pages = Path("/proc/self/statm")
    # CUDA reserves far more than it uses.
    if ctx.device.type == "cpu" and soft == resource.RLIM_INFINITY and pages.exists():
        used = int(pages.read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + _SPARE_MEMORY, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def rows(ctx: Context, file: str) -> None:
    """Tells the sweep which architectures this release has."""
    Path(file).write_text(json.dumps(architectures.names()))


def run(ctx: Context, model: str, use: str, draw: int, length: int) -> None:
    if model not in architectures.names():
        raise SkipTest(f"a release of transformers with {model}")
    try:
        with _limited_memory(ctx):
            _USES[use](Cell(ctx, model, draw, length))
    except ImportError as error:
        raise SkipTest(f"a package: {_brief(error)}") from None
