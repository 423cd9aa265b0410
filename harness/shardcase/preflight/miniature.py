"""The launch made tiny, as a script for `verify`, and what that leaves out.

`shrink` makes the part that every framework shares: the degrees, the model and the batch. The
framework then adds its own settings, and says which of them can be switched off.
"""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import lcm, prod

from shardcase.preflight import scripts
from shardcase.preflight.files import Config, Table
from shardcase.preflight.launch import Dtype, Launch
from shardcase.preflight.model import Model
from shardcase.preflight.release import Releases
from shardcase.preflight.scripts import Function
from shardcase.preflight.shrinking import Cuts, Degree, shrunk
from shardcase.results.preflight import Row
from shardcase.worker.places import FIXTURES

TEMPLATE = FIXTURES / "miniature.py"
REFERENCE = "1: --plain"
MOST_RANKS = 8
_DEGREES = {
    "tp": "tensor parallelism",
    "pp": "the pipeline",
    "ep": "expert parallelism",
    "sp": "sequence parallelism",
    "cp": "context parallelism",
}
_SHARE_A_BATCH = ("tp", "pp", "sp", "cp")


class NoMiniature(Exception):
    """Its text completes "No miniature ran, because"."""


@dataclass(frozen=True)
class Machine:
    """Where the miniature will run."""

    releases: Releases
    device: str = "cpu"

    @property
    def has_cuda(self) -> bool:
        """Whether the libraries see a GPU, real or emulated."""
        return self.device != "cpu"


@dataclass
class Miniature:
    engine: str
    """For a reader."""
    settings: Table
    """The script's."""
    dp: int
    resume_dp: int | None
    """None if it trains straight through."""
    functions: Sequence[Function] = ()
    """The first is called with a `Job` and trains, and the others are those that it calls."""
    reference: Function | None = None
    """What trains on one rank. Default: plain torch."""
    preload: list[str] = field(default_factory=list)
    """Modules that each launch would otherwise take seconds to import."""
    needs_nccl: bool = True
    """On a GPU, gloo can do little more than an all-reduce."""
    switches: dict[str, Table] = field(default_factory=dict)
    """For each option of the launch, the dotted settings that turn it off. None removes one."""
    left_out: list[str] = field(default_factory=list)

    @property
    def model_ranks(self) -> int:
        return prod(self.settings[name] for name in _SHARE_A_BATCH)

    @property
    def ranks(self) -> int:
        """The most that one of its launches has."""
        return max(self.dp, self.resume_dp or 0) * self.model_ranks

    @property
    def run(self) -> str:
        """As `verify --run` takes it."""
        first = self.dp * self.model_ranks
        if not self.resume_dp:
            return f"{first}:"
        return f"{first}: --save {{dir}} ; {self.resume_dp * self.model_ranks}: --resume {{dir}}"

    def script(self, packages: Mapping[str, str]) -> str:
        """It names the releases in use, and the command that verifies it."""
        pins = [f"{name}=={version}" for name, version in packages.items() if name != "torch"]
        functions, arguments = list(self.functions), ["SETTINGS", self.functions[0].__name__]
        if self.reference:
            functions.append(self.reference)
            arguments.append(self.reference.__name__)
        return (
            scripts.requirements_block(pins)
            + f'\n# shardcase verify SCRIPT --reference "{REFERENCE}" --run "{self.run}"\n'
            + scripts.assembled(TEMPLATE, self.settings, functions, f"main({', '.join(arguments)})")
        )

    def without(self, option: str) -> "Miniature":
        return replace(self, settings=changed(self.settings, self.switches[option]))

    def ablations(self) -> Iterator[tuple[str, "Miniature"]]:
        """Itself without each option in turn."""
        if self.resume_dp:
            yield "the resume", replace(self, resume_dp=None)
        for option in self.switches:
            other = self.without(option)
            if other.settings != self.settings:
                yield option, other


def changed(settings: Table, change: Table) -> Table:
    """Each dotted key gets the new value, or is removed for None. No table is made for one."""
    settings = copy.deepcopy(settings)
    for key, value in change.items():
        above, _, name = key.rpartition(".")
        table = Config(data=settings).table(above)
        if value is None:
            table.pop(name, None)
        elif table:
            table[name] = value
    return settings


def small(degree: int) -> int:
    """The smallest degree that is as awkward: a power of two cuts evenly, and the others do not."""
    if degree == 1:
        return 1
    if degree.bit_count() == 1:
        return 2
    return 3


def shrink(
    launch: Launch, engine: str, *, has: Collection[str], dtype: Dtype, expert_tp: int = 1
) -> Miniature:
    """`has` names the degrees that the framework's miniature can keep.

    `expert_tp` is how many ranks cut each expert, in a framework that both spreads and cuts them.
    """
    given, left_out = launch.options, list[str]()
    degrees = _degrees(launch, has, left_out)
    tiny = {name: degree.tiny for name, degree in degrees.items()}
    dp, resume_dp = _data_parallel(launch, degrees, small(expert_tp), left_out)
    tp, sp = degrees["tp"], degrees["sp"]
    cuts = Cuts(Degree(tp.real * sp.real, tp.tiny * sp.tiny), tp, degrees["ep"], tiny["pp"])
    model = shrunk(launch.model, cuts, every_expert=dtype != "fp32")
    if launch.model.experts and dtype != "fp32":
        left_out.append(
            "The choice of experts: a rounding would change it, so every token goes to all. "
            "In fp32 it is exercised."
        )
    steps = 2
    if launch.accumulated in (1, 3):
        steps = launch.accumulated or steps
    length = 16
    if tiny["tp"] * tiny["sp"] * tiny["cp"] % 3 == 0:
        length = 24
    settings: Table = {
        "model": model.file.data,
        "remote_code": launch.remote_code,
        "language_model_only": launch.model.has_other_parts,
        "dtype": dtype,
        **tiny,
        "batch": 2 * steps * lcm(dp, resume_dp),
        "length": length,
        "accumulation": steps,
        "clipping": 1.0,
        "optimizer": "AdamW",
        "hyper": {"lr": 0.01, "weight_decay": 0.1},
        "lora_rank": min(given.lora_rank or 0, 4),
        "freeze": list(given.freeze),
    }
    switches: dict[str, Table] = {
        "accumulation": {"accumulation": 1},
        dtype: {"dtype": "fp32"},
        "gradient clipping": {"clipping": 0.0},
        **{words: {name: 1} for name, words in _DEGREES.items()},
        "LoRA": {"lora_rank": 0},
        "the frozen parameters": {"freeze": []},
    }
    if model.tied is not False:
        switches["tied weights"] = {"model.tie_word_embeddings": False}
    return Miniature(engine, settings, dp, resume_dp, switches=switches, left_out=left_out)


def _degrees(launch: Launch, has: Collection[str], left_out: list[str]) -> dict[str, Degree]:
    degrees = {}
    for name, words in _DEGREES.items():
        real = getattr(launch, name)
        if name in has:
            degrees[name] = Degree(real, small(real))
        else:
            degrees[name] = Degree()
            if real > 1:
                left_out.append(
                    f"{words.capitalize()} ({name} {real}): this engine's miniature has none "
                    "beside the launch's other options. `shardcase verify` tests your script's."
                )
    if prod(degrees[name].tiny for name in _SHARE_A_BATCH) > MOST_RANKS:
        for name in _SHARE_A_BATCH:
            degrees[name] = Degree(degrees[name].real, min(degrees[name].tiny, 2))
    return degrees


def _data_parallel(
    launch: Launch, degrees: Mapping[str, Degree], expert_tp: int, left_out: list[str]
) -> tuple[int, int]:
    """The miniature's replicas before the resume, and after it."""
    together = prod(degrees[name].tiny for name in _SHARE_A_BATCH)
    # Ranks that would share a sequence, and do not here, are replicas like any other.
    real = launch.tp * launch.pp * degrees["sp"].real * degrees["cp"].real
    before = max(1, launch.world_size // real)
    after = max(1, (launch.options.resume_world_size or launch.world_size) // real)
    stage = together // degrees["pp"].tiny
    # So many are needed for a stage's ranks to hold whole copies of the experts.
    least = lcm(degrees["ep"].tiny * expert_tp, stage) // stage
    if before == after:
        wanted = small(before)
        if together > 1:
            wanted = min(before, 2)
        low = high = lcm(wanted, least)
    else:
        few, many = sorted([before, after])
        low = least
        if few > 1 and together == 1:
            low = max(least, 2)
        high = low + 1
        if many % few == 0 or least > 1:
            high = 2 * low
    if high * together > MOST_RANKS and high > least:
        left_out.append(f"Data parallelism: it would take more than {MOST_RANKS} ranks.")
        return least, least
    if before < after:
        return low, high
    return high, low


def of_transformers(launch: Launch, machine: Machine, tiny: Miniature) -> None:
    """For a miniature whose model transformers builds: checks that it can, and imports ahead."""
    release, kind = machine.releases["transformers"], launch.model.type
    if not kind:
        raise NoMiniature(f"{launch.model.file.path} names no model_type")
    known = release.source("models/auto/*_auto.py", "models/auto/auto_map*.py")
    if f'"{kind}"' not in known and not tiny.settings["remote_code"]:
        reason = f"{release.label} does not know the architecture {kind!r}"
        if "auto_map" in launch.model.file.data:
            reason += ". --trust-remote-code runs the code in the model's folder"
        raise NoMiniature(reason)
    tiny.preload += ["transformers.models.auto.modeling_auto", "shardcase_fixtures.hf_preload"]
    folder = kind.removesuffix("_text")
    if folder.isidentifier() and release.source(f"models/{folder}/modeling_{folder}.py"):
        tiny.preload.append(f"transformers.models.{folder}.modeling_{folder}")
    if launch.options.lora_rank:
        tiny.preload.append("peft")


def transformers_libraries(launch: Launch) -> list[str]:
    """What a miniature whose model transformers builds imports for that."""
    if launch.options.lora_rank:
        return ["transformers", "peft"]
    return ["transformers"]


def rows(launch: Launch, tiny: Miniature) -> list[Row]:
    """The launch beside its miniature. A row in which the miniature has nothing is left out."""
    settings = tiny.settings
    models = launch.model, Model(Config(data=settings["model"]))
    tied = {True: "yes", False: "no", None: None}
    pairs: dict[str, Sequence[object]] = {
        "architecture": [model.type for model in models],
        "layers": [model.size("layers") for model in models],
        "hidden size": [model.size("hidden") for model in models],
        "heads, key/value": [f"{m.size('heads') or '?'}, {m.kv_heads or '?'}" for m in models],
        "experts": [model.experts for model in models],
        "vocabulary": [model.size("vocabulary") for model in models],
        "tied weights": [tied[model.tied] for model in models],
        "engine": [tiny.engine, tiny.engine],
        "dtype": [launch.dtype, settings["dtype"]],
        "ranks": [launch.world_size, tiny.dp * tiny.model_ranks],
        "resumed on": [
            launch.options.resume_world_size or launch.world_size,
            (tiny.resume_dp or 0) * tiny.model_ranks,
        ],
        "tp, pp, ep": [
            f"{launch.tp}, {launch.pp}, {launch.ep}",
            f"{settings['tp']}, {settings['pp']}, {settings['ep']}",
        ],
        "accumulation": [launch.accumulated, settings["accumulation"]],
    }
    if launch.sp * launch.cp > 1:
        pairs["sp, cp"] = [f"{launch.sp}, {launch.cp}", f"{settings['sp']}, {settings['cp']}"]
    return [
        Row(name=name, launch=str(real or "not given"), miniature=str(made))
        for name, (real, made) in pairs.items()
        if made
    ]
