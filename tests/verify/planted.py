"""Healthy layouts of the scripts in `scripts/`, and the faults that are planted in them."""

from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).parent / "scripts"
PACKAGES = {
    "with_deepspeed": ["deepspeed==0.20.3"],
    "with_trainer": ["transformers==4.57.6", "accelerate==1.14.0"],
    "with_accelerate": ["accelerate==1.15.0"],
    "with_lightning": ["lightning==2.5.1"],
}


@dataclass(frozen=True)
class Layout:
    script: str
    run: str
    shared: str = ""
    reference: str = "1:"

    def __str__(self):
        return " ".join(f"{self.script} {self.shared} {self.run}".split())


@dataclass(frozen=True)
class Fault:
    layout: Layout
    name: str
    step: int
    kind: str
    place: str | None = None
    """A regular expression for the first name, if the fault has a place."""
    factor: float | None = None
    says: str = ""

    @property
    def run(self):
        return f"{self.layout.run} --fault {self.name}"

    def __str__(self):
        return f"{self.layout.script} {self.name}"


RESUME = "2: --stop 2 --save {dir} ; 2: --resume {dir}"
DDP = Layout("data_parallel", "2: --accumulate 2", "--tied")
CLIPPED = Layout("data_parallel", "2: --accumulate 2", "--clip 0.1 --relu")
FSDP2 = Layout("data_parallel", "2: --wrap fsdp2", "--clip 0.1")
DTENSOR = Layout("data_parallel", "4: --wrap fsdp2 --tp 2")
RESUMED = Layout("data_parallel", "2: --stop 2 --save {dir} ; 4: --resume {dir}")
DROPOUT = Layout("data_parallel", "2: --recompute", "--dropout 0.1")
RESUMED_DROPOUT = Layout("data_parallel", RESUME, "--dropout 0.1", "2:")
TP = Layout("tensor_parallel", "4: --tp 2", "--relu")
SP = Layout("tensor_parallel", "2: --tp 2 --sequence", "--clip 0.1 --tied")
PIPELINE = Layout("pipeline", "2:", "--tied")
FLAT = Layout("flat_partitions", "2:")
ZERO2 = Layout("with_deepspeed", "2: --stage 2 --accumulate 2", "", "1: --stage 1")
ZERO3 = Layout("with_deepspeed", "2: --stage 3", "--tied", "1: --stage 1")
ZERO_RESUMED = Layout("with_deepspeed", RESUME, "--stage 1", "2:")
TRAINER = Layout("with_trainer", "2: --accumulate 2", "--even")
TRAINER_RESUMED = Layout("with_trainer", "1: --save {dir} ; 1: --resume {dir}")
ACCELERATE = Layout("with_accelerate", "2: --accumulate 2")
LIGHTNING = Layout("with_lightning", "2: --accumulate 2")
EXPERTS = Layout("experts", "2:")
SAVE = "--save {dir}"
BATCH_NORM = Layout("keeping", "2:", f"--batch-norm {SAVE}")
ROUTER = Layout("keeping", "2: --accumulate 2", "--router")
AVERAGED = Layout("keeping", "2: --accumulate 2", f"--average module {SAVE}")
KEPT_RESUMED = Layout(
    "keeping", "2: --stop 2 ; 1: --resume {dir}", f"--batch-norm --average dict {SAVE}"
)
BEST = Layout("keeping", "2:", "--best")
GATHERED = Layout("keeping", "2: --wrap fsdp2", f"--average dict {SAVE}")
DISTRIBUTED = Layout("keeping", "2: --wrap fsdp2", f"--format dcp {SAVE}")
PARTITIONED = Layout("keeping", "2: --format ranks", SAVE)
LOCAL_SGD = Layout("keeping", "2: --wrap weights", "--sgd")
WITH_DROPOUT = Layout("keeping", "2:", "--dropout 0.1")
SPLIT = Layout("serving", "2: --form split")
CONVERTED = Layout("serving", "1: --form converted")
MERGED = Layout("serving", "1: --form merged", "--dropout 0.1")
INT8 = Layout("serving", "1: --form int8")
INT4 = Layout("serving", "1: --form int4")
DEQUANTISED = Layout("serving", "1: --form dequantised")
ROWS = Layout("serving", "2: --form rows")
BATCHES = Layout("serving", "2: --form batches")

HEALTHY = [
    EXPERTS,
    *(DDP, CLIPPED, FSDP2, DTENSOR, RESUMED, DROPOUT, RESUMED_DROPOUT, TP, SP, PIPELINE, FLAT),
    Layout("data_parallel", "2: --wrap fsdp1", "--tied --one-group"),
    Layout("data_parallel", "4: --wrap fsdp1-original", "--one-group"),
    Layout("data_parallel", "2: --optimizer zero", "--frozen"),
    Layout("data_parallel", "2:", "--optimizer two"),
    Layout("data_parallel", "2: --own-seeds --wrap ddp"),
    Layout("data_parallel", "1:", "", "4: --wrap fsdp2 --tp 2"),
    Layout("tensor_parallel", "2: --tp 2 --own-draws"),
    Layout("tensor_parallel", "4: --tp 2", "", "2: --tp 2"),
    Layout("pipeline", "2:", "--cloned"),
    Layout("flat_partitions", "4: --each"),
    *(ZERO2, ZERO3, ZERO_RESUMED, TRAINER, TRAINER_RESUMED, ACCELERATE, LIGHTNING),
    *(BATCH_NORM, ROUTER, AVERAGED, KEPT_RESUMED, BEST, GATHERED, DISTRIBUTED, PARTITIONED),
    *(LOCAL_SGD, WITH_DROPOUT, SPLIT, CONVERTED, MERGED, INT8, INT4, ROWS, BATCHES),
    DEQUANTISED,
    Layout("keeping", "2:", f"--average rank0 {SAVE}"),
    Layout("serving", "2: --form vocabulary"),
    Layout("serving", "2: --form split --compiled"),
]

EARLY = [
    Fault(DDP, "mean-of-means", 0, "gradient", says="look at the loss"),
    Fault(DDP, "not-divided", 0, "gradient", factor=2, says="accumulation steps"),
    Fault(CLIPPED, "not-divided", 0, "gradient", factor=2, says="before clipping"),
    Fault(DDP, "same-rows", 0, "input", says="same rows"),
    Fault(DDP, "no-sync", 2, "gradient", says="average to the reference's"),
    Fault(DDP, "untied", 0, "gradient", "embed.weight", says="tied weights"),
    Fault(DDP, "ignored-by-ddp", 0, "gradient", "blocks.0.norm2.weight"),
    Fault(DDP, "left-out", 0, "update", "norm.weight"),
    Fault(DDP, "reinitialised", 0, "initial-weights", "blocks.1.mlp.down.(weight|bias)"),
    Fault(FSDP2, "local-norm", 0, "gradient"),
    Fault(DROPOUT, "recompute-random-state", 0, "gradient", "blocks.1.drop", says="random state"),
    Fault(RESUMED, "moments-lost", 2, "update", says="lost in the resume"),
    Fault(RESUMED, "schedule-lost", 3, "update", says="learning rate"),
    Fault(RESUMED, "data-repeated", 2, "input", says="step 0: data is repeated"),
    Fault(RESUMED, "weights-not-loaded", 2, "initial-weights", says="not loaded"),
    Fault(RESUMED_DROPOUT, "random-state-lost", 2, "output", "blocks.0.drop", says="not restored"),
    Fault(TP, "forward-reduction", 0, "output", "blocks.1.mlp.down"),
    Fault(TP, "backward-reduction", 0, "gradient", "blocks.1.norm2.(weight|bias)"),
    Fault(TP, "vocabulary-mask", 0, "output", "embed"),
    Fault(TP, "reduced-twice", 0, "gradient", "blocks.1.norm2.bias", factor=2),
    Fault(TP, "summed", 0, "gradient", factor=2),
    Fault(TP, "same-slice", 0, "initial-weights", "blocks.1.mlp.up.weight"),
    Fault(
        SP, "norm-unreduced", 0, "gradient", "blocks.0.norm1.weight", says="sum to the reference's"
    ),
    Fault(PIPELINE, "layer-dropped", 0, "initial-weights", r"blocks.2\..*"),
    Fault(PIPELINE, "layers-swapped", 0, "output", r"blocks.2\..*"),
    Fault(PIPELINE, "tied-unreduced", 0, "gradient", "embed.weight"),
    Fault(FLAT, "stale-partition", 0, "update", says="did not reach the model"),
    Fault(ZERO2, "divided-twice", 0, "gradient", factor=0.5),
    Fault(ZERO_RESUMED, "moments-lost", 2, "update"),
    Fault(TRAINER_RESUMED, "data-repeated", 2, "input"),
    Fault(ACCELERATE, "loader-unprepared", 0, "input"),
    Fault(LIGHTNING, "divided-by-ranks", 0, "gradient", factor=0.5, says="world size"),
]
"""Written while `verify` was."""

LATE = [
    Fault(EXPERTS, "router-unreduced", 0, "gradient", "mixture.router.weight"),
    Fault(EXPERTS, "experts-reduced", 0, "gradient", "mixture.experts.[13].down.weight"),
    Fault(EXPERTS, "same-experts", 0, "initial-weights", r"mixture.experts.[23]\..*"),
    Fault(EXPERTS, "local-positions", 0, "output", "positions"),
    Fault(EXPERTS, "gathered-backwards", 0, "output", "attention(.out)?"),
    Fault(EXPERTS, "context-degree", 0, "gradient", factor=0.5),
    Fault(EXPERTS, "rate-on-one-rank", 2, "update", says="learning rate"),
    Fault(EXPERTS, "gradients-kept", 2, "gradient"),
    Fault(EXPERTS, "clamped-on-one-rank", 1, "replicas", "head.weight"),
    Fault(TP, "bias-on-every-rank", 0, "output", "blocks.0.mlp.down"),
    Fault(TP, "attention-scale", 0, "output", "blocks.1.attention(.out)?"),
    Fault(SP, "mean-reduction", 0, "output", "blocks.0.attention.out"),
    Fault(SP, "counted-twice", 0, "gradient"),
    Fault(FSDP2, "divide-factor", 0, "gradient", r"blocks.1\..*"),
    Fault(
        Layout("data_parallel", "2: --wrap fsdp2 --tp 2", "--dropout 0.1"),
        "masks-differ",
        0,
        "replicas",
    ),
    Fault(RESUMED, "moments-swapped", 2, "update", "blocks.0.attention.[qk].weight"),
    Fault(RESUMED, "count-lost", 2, "update", says="step count"),
    Fault(RESUMED, "layer-not-loaded", 2, "initial-weights", "blocks.1.norm2.weight"),
    Fault(RESUMED, "data-skipped", 2, "input", says="skipped"),
    Fault(PIPELINE, "scaled-twice", 0, "gradient", factor=0.25),
    Fault(ZERO3, "decay-everywhere", 0, "update", r".*(bias|norm.?\.weight)", says="weight decay"),
    Fault(ZERO3, "not-causal", 0, "output", "blocks.1.attention(.out)?"),
    Fault(ACCELERATE, "unwrapped", 0, "gradient"),
    Fault(LIGHTNING, "same-rows", 0, "input"),
]
"""Written afterwards, to be scored before anything was changed for them."""

KEPT = [
    Fault(BATCH_NORM, "local-statistics", 0, "buffer", "blocks.0.norm2.running_.*"),
    Fault(BATCH_NORM, "frequencies-rounded", 0, "buffer", "frequencies"),
    Fault(ROUTER, "load-unreduced", 0, "buffer", "blocks.1.mlp.bias", says="ranks' copies differ"),
    Fault(KEPT_RESUMED, "buffers-lost", 2, "buffer", says="not saved or loaded"),
    Fault(KEPT_RESUMED, "average-lost", 2, "average"),
    Fault(AVERAGED, "average-too-often", 1, "average"),
    Fault(BEST, "best-not-copied", 3, "final-weights"),
    Fault(BEST, "best-on-one-rank", 3, "final-weights", says="ranks' copies differ"),
    Fault(Layout("keeping", "2:", "--clip 100"), "other-limit", 0, "setting", says="norm of 200"),
    Fault(GATHERED, "saved-ungathered", 3, "saved-file", says="not gathered"),
    Fault(DEQUANTISED, "scale-off", 0, "output", "blocks.1.mlp.up"),
    Fault(ROUTER, "changed-at-the-end", 3, "final-weights", "norm.weight"),
    Fault(GATHERED, "saved-one-shard", 3, "saved-file", "{dir}/last.pt", says="not gathered"),
    Fault(GATHERED, "saved-stale", 3, "saved-file", says="other values"),
    Fault(GATHERED, "saved-without-a-layer", 3, "saved-file", says="head.weight is not in them"),
    Fault(GATHERED, "truncated", 3, "saved-file", says="truncated"),
    Fault(DISTRIBUTED, "shards-as-plain-tensors", 3, "saved-file", "{dir}/distributed"),
    Fault(PARTITIONED, "rank-saves-nothing", 3, "saved-file"),
    Fault(LOCAL_SGD, "unaveraged", 0, "gradient", says="a reduction is missing"),
    Fault(WITH_DROPOUT, "eval-mode", 0, "setting", "blocks.0.drop", says="eval mode"),
    Fault(WITH_DROPOUT, "other-rate", 0, "setting", "blocks.1.drop", says="rate is 0.3"),
    Fault(WITH_DROPOUT, "no-dropout", 0, "setting", "blocks.1.drop", says="rate is 0,"),
    Fault(SPLIT, "same-columns", 0, "output", r"blocks.0.mlp(\.down)?"),
    Fault(CONVERTED, "q-and-k", 0, "output", r"blocks.0.attention(\.out)?"),
    Fault(MERGED, "scale-forgotten", 0, "output", "blocks.0.attention.v"),
    Fault(MERGED, "training-mode", 0, "setting", "blocks.0.drop", says="model.eval()"),
    Fault(INT8, "scale-off", 0, "output", "blocks.1.mlp.up"),
    Fault(INT4, "nibbles-swapped", 0, "output", "blocks.1.mlp.up"),
    Fault(ROWS, "not-loaded-on-one-rank", 0, "output", "blocks.1.mlp.down"),
]
"""Faults in what a user keeps, and in scripts with no optimizer. Written with their checks."""
