"""About how much of a rank's memory the weights, gradients and optimizer state take."""

from collections.abc import Iterator

from shardcase.preflight.launch import Launch
from shardcase.results.preflight import GIB, Memory, Problem

_LEFT_OUT = (
    "activations, communication buffers, the layers that are gathered for a moment, the CUDA "
    "context and fragmentation"
)


def estimate(launch: Launch) -> Memory | None:
    """With Adam. None if the file lacks the sizes."""
    if not (parts := launch.model.parameters()):
        return None
    given, (dense, experts) = launch.options, parts
    total, stage, copies = dense + experts, launch.stage, launch.dp * launch.sp
    held = (dense / launch.tp + experts / max(launch.ep, launch.tp)) / launch.pp
    partition = total / launch.pp / launch.tp / copies
    layers, hidden = launch.model.size("layers") or 0, launch.model.size("hidden") or 0
    # An adapter on every linear layer has about 18 columns of the hidden size in each block.
    adapter = given.lora_rank and given.lora_rank * 18 * hidden * layers
    share = min(1, (given.trainable or adapter or total) / total)
    # DeepSpeed and Megatron cast the model, and keep float32 masters. The others keep it float32.
    cast = launch.dtype != "fp32" and bool(launch.deepspeed or launch.framework)
    width = 2 if cast else 4
    sizes = {
        "weights": (partition if stage >= 3 else held) * (given.bits / 8 if given.bits else width),
        "gradients": (partition if stage >= 2 else held) * share * width,
        "optimizer": (partition if stage >= 1 else held) * share * (12 if cast else 8),
    }
    moved = ["weights"] * bool(launch.offload("param"))
    if launch.offload("optimizer"):
        moved += ["optimizer", *["gradients"] * (stage >= 2)]
    others = ", and the parts beside the language model" * launch.model.has_other_parts
    return Memory(
        parameters=total,
        weights=round(sizes["weights"]),
        gradients=round(sizes["gradients"]),
        optimizer=round(sizes["optimizer"]),
        offloaded=round(sum(sizes[name] for name in moved)),
        leaves_out=_LEFT_OUT + others,
    )


def check(launch: Launch, memory: Memory | None) -> Iterator[Problem]:
    limit = launch.options.gpu_memory
    if memory and limit and memory.on_device > limit * GIB:
        yield Problem(
            explanation=f"Each rank needs about {memory.on_device / GIB:.1f} GiB before any "
            f"activation, and has {limit:g}.",
            remedy="Shard more (a higher stage, tp or pp), offload, or train an adapter.",
        )
