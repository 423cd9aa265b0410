"""About how much of a rank's memory the weights, gradients and optimizer state take.

The engine says how it holds each of the three, and the rest is the same for all.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from shardcase.preflight.launch import Dtype, Launch
from shardcase.preflight.model import Parameters
from shardcase.results.preflight import GIB, Memory, Problem

BYTES = {"fp32": 4, "bf16": 2, "fp16": 2}
MOMENTS = 8
"""The bytes of Adam's two moments, in float32."""
_LEFT_OUT = (
    "activations, communication buffers, the layers that are gathered for a moment, the CUDA "
    "context and fragmentation"
)


@dataclass
class State:
    """One value for each parameter."""

    bytes: float
    shards: int = 1
    """How many ranks share one copy of it."""
    offloaded: float = 0
    """The share of it that is not on the GPU."""


@dataclass
class Holding:
    weights: State
    gradients: State
    optimizer: State
    second_copy: State | None = None
    """Of the weights, kept to save a gather."""
    cuts_embedding: bool = True
    cuts_head: bool = True
    """Whether tensor parallelism cuts those two, as it does the layers."""
    expert_ranks: int | None = None
    """How many ranks hold one copy of the experts. Default: ep or tp, whichever is larger."""

    @classmethod
    def in_float32(cls, shards: int = 1) -> "Holding":
        """As under autocast, which rounds the weights only while it uses them."""
        return cls(State(4, shards), State(4, shards), State(MOMENTS, shards))

    @classmethod
    def with_masters(cls, dtype: Dtype) -> "Holding":
        """The model is cast, and the optimizer keeps the weights in float32 too."""
        if dtype == "fp32":
            return cls.in_float32()
        return cls(State(BYTES[dtype]), State(BYTES[dtype]), State(4 + MOMENTS))


def estimate(launch: Launch, holding: Holding, counted: Parameters | None = None) -> Memory | None:
    """For the fullest rank, with Adam. None if the file lacks the sizes.

    `counted` are the parameters of the model as its library built it.
    """
    parameters = counted or launch.model.parameters()
    if not parameters or not parameters.total:
        return None
    given = launch.options
    dense, experts = _before_sharding(launch, holding, parameters)
    spread = holding.expert_ranks or max(launch.ep, launch.tp)

    def elements(state: State) -> float:
        # Spreading the experts leaves fewer ranks that have the same ones.
        return dense / state.shards + experts / spread / max(1, state.shards * launch.tp / spread)

    trainable = given.trainable or parameters.trainable or parameters.total
    adapter = 0
    if given.lora_rank:
        trainable = adapter = given.trainable or launch.model.adapter_parameters(given.lora_rank)
    share = min(1, trainable / parameters.total)
    width = holding.weights.bytes
    if given.bits:
        width = given.bits / 8
    weights = elements(holding.weights) * width * (1 + adapter / parameters.total)
    gradients = elements(holding.gradients) * holding.gradients.bytes * share
    optimizer = elements(holding.optimizer) * holding.optimizer.bytes * share
    offloaded = (
        weights * holding.weights.offloaded
        + gradients * holding.gradients.offloaded
        + optimizer * holding.optimizer.offloaded
    )
    if holding.second_copy:
        weights += elements(holding.second_copy) * holding.second_copy.bytes
    leaves_out = _LEFT_OUT
    if launch.model.has_other_parts and not counted:
        leaves_out += ", and the parts beside the language model"
    return Memory(
        parameters=parameters.total,
        weights=round(weights),
        gradients=round(gradients),
        optimizer=round(optimizer),
        offloaded=round(offloaded),
        leaves_out=leaves_out,
    )


def _before_sharding(launch: Launch, holding: Holding, whole: Parameters) -> tuple[float, float]:
    """The elements of the fullest stage: a rank's own outside the experts, and all inside them."""
    embedding: float = whole.embedding
    head: float = whole.head
    if holding.cuts_embedding:
        embedding /= launch.tp
    if holding.cuts_head:
        head /= launch.tp
    ends = embedding + head
    if launch.pp > 1:  # the first stage has one, and the last the other
        ends = max(embedding, head)
    layers = launch.model.size("layers") or launch.pp
    share = (layers + -layers % launch.pp) / launch.pp / layers
    return whole.layers * share / launch.tp + ends, whole.experts * share


def check(launch: Launch, memory: Memory | None) -> Iterator[Problem]:
    limit = launch.options.gpu_memory
    if memory and limit and memory.on_device > limit * GIB:
        yield Problem(
            explanation=f"Each rank needs about {memory.on_device / GIB:.1f} GiB before any "
            f"activation, and has {limit:g}.",
            remedy="Shard more (a higher stage, tp or pp), offload, or train an adapter.",
        )
