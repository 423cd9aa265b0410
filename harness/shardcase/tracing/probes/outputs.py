"""What each module read and returned. Both sides write it, and `afterwards/` compares the two."""

import inspect
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from shardcase.tracing import storage, tensors
from shardcase.tracing.follower import Follower
from shardcase.tracing.hooks import names, quantisation
from shardcase.tracing.hooks.modules import ModuleCall
from shardcase.tracing.probes import Probe
from shardcase.tracing.recorder import Recorder
from shardcase.tracing.scene import Update
from shardcase.tracing.trace import Activation, Call, Evaluation

_STEP_BYTES = 128 << 20
_TRACE_BYTES = 2 << 30
_LAST_EVALUATIONS = 8


class Outputs(Probe):
    def __init__(self, side: Recorder | Follower) -> None:
        super().__init__(side)
        self._file = tensors.TensorFile(self.scene.folder / storage.CALLS, "w+b")
        self._known_modules: list[int] = []
        self._evaluated: deque[tuple[int, Tensor, nn.Module]] = deque(maxlen=_LAST_EVALUATIONS)

    def record_opened(self) -> None:
        self._running: dict[ModuleCall, Call] = {}
        self._kept: dict[int, tuple[weakref.ref[Tensor], int, Activation]] = {}
        self._sums: dict[str, list[float]] = {}
        self._began = self._file.size

    def step_begins(self) -> None:
        """Where the outputs decide, their tolerance depends on the format of the weights."""
        modules, options = self.scene.names.modules, self.scene.options
        if options.forward_only and self._known_modules != list(map(id, modules.values())):
            self._known_modules = list(map(id, modules.values()))
            self.scene.layout.formats = quantisation.formats(modules)
            quantisation.round_matrices(modules, options)

    def module_called(self, call: ModuleCall) -> None:
        if call.recomputed:
            return
        self._running[call] = kept = Call(call.name, call.outermost)
        if call.outermost:
            kept.inputs = self._model_inputs(call)
            return
        for _, first in _tensors((call.args, call.kwargs), ""):
            if activation := self._keep(first):
                kept.inputs["first"] = activation
            break

    def _model_inputs(self, call: ModuleCall) -> dict[str, Activation]:
        names = _argument_names(call.module, len(call.args))
        arguments = {**dict(zip(names, call.args, strict=False)), **call.kwargs}
        record, inputs = self.scene.record, {}
        for key, tensor in _tensors(arguments, ""):
            if not tensor.requires_grad:
                record.data = tensors.checksum(tensors.flat(tensor), record.data)
            if activation := self._keep(tensor, always=not tensor.requires_grad):
                inputs[key] = activation
        return inputs

    def module_returned(self, call: ModuleCall) -> None:
        output = next((t for _, t in _tensors(call.result, "") if t.is_floating_point()), None)
        if output is not None:
            self._check_recomputation(call, output)
            spacing = tensors.working_spacing(output, _operation(call.module))
            self.scene.layout.spacing = max(self.scene.layout.spacing, spacing)
        if call.outermost and not self.scene.options.forward_only:
            self.evaluated(call)  # unless an update follows
        kept = self._running.pop(call, None)
        if kept is None:
            return
        decides = call.outermost and self.scene.options.forward_only
        if output is not None:
            kept.output = self._keep(output, always=decides)
        if decides:
            for key, tensor in _tensors(call.result, "", scalars=True):
                if tensor is not output and (activation := self._keep(tensor, always=True)):
                    kept.more_outputs[key] = activation
        self.scene.record.calls.append(kept)

    def updated(self, updates: Sequence[Update]) -> None:
        self._evaluated.clear()

    def evaluated(self, call: ModuleCall) -> None:
        """What the script evaluates in the end shows which model the user is left with."""
        output = next((t for _, t in _tensors(call.result, "") if t.is_floating_point()), None)
        if output is None or call.drew or output.nbytes > _STEP_BYTES // _LAST_EVALUATIONS:
            return
        data = 0
        for _, tensor in _tensors((call.args, call.kwargs), ""):
            data = tensors.checksum(tensors.flat(tensor), data)
        self._evaluated.append((data, tensors.local(output).clone(), call.module))

    def script_ended(self) -> None:
        known = self.scene.weights.by_name
        trained = {id(held) for name, held in self.scene.names.weights() if name in known}
        for data, output, module in self._evaluated:
            own = {id(held) for inner in module.modules() for _, held in names.own_weights(inner)}
            if own:
                kept = Activation(
                    self._file.append(tensors.flat(output)), list(output.shape), False
                )
                model = type(module).__name__
                self.scene.layout.evaluations.append(
                    Evaluation(data, kept, model, not own & trained)
                )

    def _keep(self, tensor: Tensor, *, always: bool = False) -> Activation | None:
        """One module's output is the next one's input, and is written once."""
        version = 0
        if not tensor.is_inference():
            version = tensor._version
        known = self._kept.get(id(tensor))
        # Under inference mode nothing says whether a tensor was changed in place.
        if known and known[0]() is tensor and known[1] == version and not tensor.is_inference():
            return known[2]
        values = tensors.local(tensor)
        end = self._file.size + values.numel() * values.element_size()
        if not always and (end - self._began > _STEP_BYTES or end > _TRACE_BYTES):
            self.scene.record.cut_short = True
            return None
        stored = self._file.append(tensors.flat(tensor))
        kept = Activation(stored, list(values.shape), is_data=not tensor.requires_grad)
        self._kept[id(tensor)] = weakref.ref(tensor), version, kept
        return kept

    def _check_recomputation(self, call: ModuleCall, output: Tensor) -> None:
        total = float(tensors.local(output).abs().sum(dtype=torch.float32))
        earlier, record = self._sums.setdefault(call.name, []), self.scene.record
        if not call.recomputed:
            earlier.append(total)
        elif earlier and record.recomputed is None:
            is_new = all(abs(total - other) > 1e-5 * total for other in earlier)
            if is_new:
                record.recomputed = call.name


def _operation(module: nn.Module) -> str:
    if isinstance(module, nn.modules.conv._ConvNd):
        return "conv"
    if isinstance(module, nn.RNNBase):
        return "rnn"
    return "matmul"


def _tensors(
    value: object, key: str, depth: int = 0, *, scalars: bool = False
) -> Iterator[tuple[str, Tensor]]:
    """The tensors in nested lists and dicts, each with its path."""
    if isinstance(value, Tensor):
        if tensors.readable(value) and (value.ndim or scalars):
            yield key, value
        return
    if isinstance(value, Mapping):
        items = list(value.items())
    elif isinstance(value, list | tuple):
        items = list(enumerate(value))
    else:
        return
    if depth < 3:
        for inner, item in items:
            yield from _tensors(item, names.join(key, str(inner)), depth + 1, scalars=scalars)


def _argument_names(module: nn.Module, count: int) -> list[str]:
    try:
        parameters = inspect.signature(module.forward).parameters.values()
        named = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        named = []
    return [*named, *map(str, range(len(named), count))]
