"""Training the reference on a run's data, where the run's ranks rightly read other data than it.

Nothing here knows the script's loader. A first launch of the run keeps what enters the model in
each pass, and the gradient that comes back into its outputs. The reference then runs forward on
those inputs and backward from those gradients, one rank's after another. So does the run when it is
compared, each rank with its own, so that both sides start every backward pass from the same values.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from shardcase.tracing import storage, tensors
from shardcase.tracing.hooks.modules import Forward, Inputs
from shardcase.tracing.scene import Scene


@dataclass(frozen=True)
class _Kept:
    """A tensor that can be loaded on another rank's device."""

    values: Tensor
    on_gpu: bool

    @classmethod
    def of(cls, tensor: Tensor) -> "_Kept":
        return cls(tensors.local(tensor).to("cpu", copy=True), tensor.is_cuda)

    def tensor(self) -> Tensor:
        if self.on_gpu:
            return self.values.cuda()
        return self.values


def _load(path: Path) -> Any:
    return tree_map_only(_Kept, _Kept.tensor, torch.load(path, weights_only=False))


def _inputs_file(folder: Path, step: int, number: int) -> Path:
    return folder / f"inputs-{step}-{number}.pt"


def _gradients(folder: Path, step: int, number: int) -> dict[int, Tensor]:
    """By the output's place among those that have a gradient."""
    files = folder.glob(f"gradient-{step}-{number}-*.pt")
    return {int(file.stem.rpartition("-")[2]): _load(file) for file in files}


class Replay:
    """Stands around each call of the model. `forward` is traced, and `unseen` is not."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._options = scene, scene.options
        self._delivered_in: int | None = None
        self._passes: Counter[int] = Counter()

    @cached_property
    def _folders(self) -> dict[int, Path]:
        assert self._options.replay is not None
        return {rank: own.folder for rank, own in storage.read_ranks(self._options.replay).items()}

    def call(self, module: nn.Module, inputs: Inputs, forward: Forward, unseen: Forward) -> Any:
        step = self._scene.step
        number = self._passes[step]
        self._passes[step] += 1
        forward, unseen = _with_its_losses(module, forward), _with_its_losses(module, unseen)
        if self._options.keep_passes:
            result, losses = self._keep(module, inputs, forward, number)
        elif self._options.replay_ranks:
            result, losses = self._stand_in(module, inputs, forward, unseen)
        else:
            result, losses = self._repeat(inputs, forward, number)
        for (owner, name), loss in losses.items():
            vars(owner)[name] = loss
        return result

    def _refuse(self, reason: str) -> None:
        self._scene.layout.not_replayable = self._scene.layout.not_replayable or reason

    def _keep(self, module: nn.Module, inputs: Inputs, forward: Forward, number: int) -> Any:
        scene, step = self._scene, self._scene.step
        if any(isinstance(leaf, Tensor) and leaf.requires_grad for leaf in tree_leaves(inputs)):
            self._refuse("the model's input has a gradient, as in a pipeline")
        elif any(_mixes_rows(inner) for inner in module.modules()):
            self._refuse("batch norm makes each row's result depend on the others")
        else:
            kept = tree_map_only(Tensor, _Kept.of, inputs)
            torch.save(kept, _inputs_file(scene.folder, step, number))

        def write(place: int, value: Tensor, gradient: Tensor) -> None:
            scene.record.loss_size += _loss_size(value, gradient)
            torch.save(_Kept.of(gradient), scene.folder / f"gradient-{step}-{number}-{place}.pt")

        return _with_hooks(forward(inputs), write)

    def _repeat(self, inputs: Inputs, forward: Forward, number: int) -> Any:
        folder, step = self._folders[self._scene.rank], self._scene.step
        if not _inputs_file(folder, step, number).exists():
            return forward(inputs)
        kept, gradients = (
            _load(_inputs_file(folder, step, number)),
            _gradients(folder, step, number),
        )
        if _shapes(kept) != _shapes(inputs):
            self._refuse("it reads batches of other shapes each time that it is run")
            return forward(inputs)

        def replace(place: int, _: Tensor, gradient: Tensor) -> Tensor | None:
            if tensors.is_distributed(gradient):
                return None
            return gradients.get(place)

        return _with_hooks(forward(kept), replace)

    def _stand_in(self, module: nn.Module, own: Inputs, forward: Forward, unseen: Forward) -> Any:
        """The script gets the result of its own batch, and its backward pass drives the others."""
        step = self._scene.step
        if not _inputs_file(self._folders[self._options.replay_ranks[0]], step, 0).exists():
            return forward(own)  # the run has ended, and this step will not be taken
        _spare_a_lone_reducer()
        redirected = vars(module).get("forward")

        def again(inputs: Inputs) -> Any:
            """Lightning points `forward` at its training step for one call only."""
            result = forward(inputs)
            if redirected is not None:
                vars(module)["forward"] = redirected
            return result

        pairs = []
        if self._delivered_in != step:
            for rank in self._options.replay_ranks:
                pairs += self._passes_of(self._folders[rank], step, again)
        result = self._without_effect(module, lambda: unseen(own))
        outputs = _outputs(result)
        if not outputs:
            self._refuse("the model returns its results in an object that cannot be looked into")
            return result

        def backward(gradients: Sequence[Tensor | None]) -> list[Tensor | None]:
            for value, gradient in zip(outputs, gradients, strict=True):
                if gradient is not None:
                    self._scene.record.loss_size += _loss_size(value, gradient)
            zeros = [None if g is None else torch.zeros_like(g) for g in gradients]
            if self._delivered_in == step:
                return [*zeros, *(None for _ in pairs)]
            self._delivered_in = step
            return [*zeros, *(gradient for _, gradient in pairs)]

        join: Callable[..., Sequence[Tensor]] = _Joined.apply
        joined = iter(join(backward, len(outputs), *outputs, *(output for output, _ in pairs)))
        return _mapped(result, lambda _: next(joined))

    def _passes_of(self, folder: Path, step: int, forward: Forward) -> list[tuple[Tensor, Tensor]]:
        """Run one rank's passes of a step. Returns each output, with the gradient that it got."""
        pairs, number = [], 0
        while (file := _inputs_file(folder, step, number)).exists():
            outputs = _outputs(forward(_load(file)))
            for place, gradient in _gradients(folder, step, number).items():
                if place < len(outputs) and outputs[place].shape == gradient.shape:
                    scaled = gradient * self._options.replay_weight
                    pairs.append((outputs[place], scaled.to(outputs[place])))
                else:
                    self._refuse("its ranks return other shapes than the reference, such as shards")
            number += 1
        return pairs

    def _without_effect(self, module: nn.Module, run: Callable[[], Any]) -> Any:
        """The script's own pass must leave the buffers alone, and get no gradient but zeros."""
        buffers = [(b, b.detach().clone()) for b in module.buffers() if tensors.readable(b)]

        def require_zeros(gradient: Tensor | None) -> None:
            if gradient is not None and tensors.local(gradient).any():
                self._refuse("its loss uses values from inside the model, beside those it returns")

        def watch(inner: nn.Module, _: object, output: object) -> None:
            if isinstance(output, Tensor) and output.requires_grad:
                output.register_hook(require_zeros)

        with nn.modules.module.register_module_forward_hook(watch):
            result = run()
        for buffer, before in buffers:
            if buffer.shape == before.shape:
                buffer.data.copy_(before)
        return result


class _Joined(torch.autograd.Function):
    """Returns its first `count` tensors, and asks `backward` for the gradients of all."""

    @staticmethod
    def forward(context: Any, backward: Any, count: int, *values: Tensor) -> tuple[Tensor, ...]:
        context.set_materialize_grads(False)
        context.decide = backward
        return tuple(value.clone() for value in values[:count])

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *context.decide(gradients)


def _with_its_losses(module: nn.Module, forward: Forward) -> Forward:
    """A model may leave a loss in an attribute, for the script to take. That is an output too."""

    def scalars() -> dict[tuple[nn.Module, str], Tensor]:
        return {
            (owner, name): value
            for owner in module.modules()
            for name, value in vars(owner).items()
            if isinstance(value, Tensor) and value.grad_fn and not value.ndim
        }

    def call(inputs: Inputs) -> Any:
        before = scalars()
        result = forward(inputs)
        return result, {key: new for key, new in scalars().items() if new is not before.get(key)}

    return call


def _spare_a_lone_reducer() -> None:
    """DDP on one rank has nothing to reduce, and would refuse a gradient that arrives twice.

    Under reentrant checkpointing, one arrives from each of the passes that share a backward pass.
    """
    wrapper = nn.parallel.DistributedDataParallel._active_ddp_module
    if wrapper is None or wrapper.static_graph or wrapper._comm_hooks:
        return
    if wrapper.process_group.size() == 1:
        wrapper.require_backward_grad_sync = False


def _mixes_rows(module: nn.Module) -> bool:
    return isinstance(module, nn.modules.batchnorm._BatchNorm) and module.training


def _loss_size(value: Tensor, gradient: Tensor) -> float:
    """A size that is about the same for any batch, as long as the loss is a mean over it."""
    size = float(tensors.local(gradient).abs().sum(dtype=torch.float32))
    if value.numel() == 1:  # it is the loss itself
        size *= abs(float(tensors.local(value)))
    if math.isfinite(size):
        return size
    return 0.0


def _shapes(inputs: Inputs) -> list[torch.Size]:
    return [leaf.shape for leaf in tree_leaves(inputs) if isinstance(leaf, Tensor)]


def _outputs(result: Any) -> list[Tensor]:
    found: list[Tensor] = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    _mapped(result, note)
    return found


def _with_hooks(result: Any, hook: Callable[[int, Tensor, Tensor], Tensor | None]) -> Any:
    """On copies, so that logits get only their gradient from outside, and none from the loss."""

    def call(place: int, value: Tensor, gradient: Tensor | None) -> Tensor | None:
        # DDP, looking for unused parameters, sends None to an output that the loss does not use.
        if gradient is None:
            return None
        return hook(place, value, gradient)

    copies = []
    for place, output in enumerate(_outputs(result)):
        copies.append(output.clone())
        copies[-1].register_hook(partial(call, place, output.detach()))
    remaining = iter(copies)
    return _mapped(result, lambda _: next(remaining))


def _mapped(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A model's result, with each tensor that has a gradient changed. Other objects are kept."""
    if isinstance(value, Tensor) and value.requires_grad:
        return change(value)
    if isinstance(value, dict):
        for key in list(value):
            value[key] = _mapped(value[key], change)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, _mapped(getattr(value, field.name), change))
    elif isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_mapped(item, change) for item in value)
    elif type(value) in (list, tuple):
        return type(value)(_mapped(item, change) for item in value)
    return value
