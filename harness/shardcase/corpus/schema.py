"""The formats of case.toml and property.toml, version 1."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    model_validator,
)

from shardcase.corpus.signature import OneOrMore, Pattern, Signature, Table, listed, upstream_end
from shardcase.environments import libraries, pythons
from shardcase.launch.devices import covers
from shardcase.launch.options import BACKENDS, MAX_WORLD_SIZE, Backend, Device, Launcher
from shardcase.launch.outcome import Failure, Frame

Kind = Literal["defect", "misuse"]
FindingKind = Literal["defect", "unclear", "documented"]
Symptom = Literal["error", "crash", "hang", "silent"]
Role = Literal["trigger", "control", "remedy"]
Fidelity = Literal["exact", "analogue"]

# Names become file names and pytest ids.
NAME = r"^[a-z0-9][a-z0-9._-]*$"


def _requirement(text: str) -> str:
    try:
        Requirement(text)
    except InvalidRequirement:
        raise ValueError("is not a requirement such as 'deepspeed==0.16.0'") from None
    return text


Name = Annotated[str, Field(pattern=NAME)]
Prose = Annotated[str, Field(min_length=1), AfterValidator(lambda text: " ".join(text.split()))]
Requirements = list[Annotated[str, AfterValidator(_requirement)]]
ShimName = Annotated[str, Field(pattern=r"^\w+\.\w+$")]
WorldSize = Annotated[int, Field(ge=1, le=MAX_WORLD_SIZE)]
Labels = Mapping[str, str]


def _library(name: str) -> str:
    if canonicalize_name(name) not in (known := sorted({f.library for f in libraries.known()})):
        raise ValueError(f"has no file in libraries/, which has: {', '.join(known)}")
    return name


class TriggerSignature(Signature):
    """How a trigger fails on some hardware. It leaves nothing open."""

    devices: list[Device] = Field(default=["cpu", "cuda"], min_length=1)
    backends: list[Backend] = Field(default=list(BACKENDS), min_length=1)
    """A hang waits in another place on NCCL, whose collectives return at once, than on gloo."""
    fidelity: Fidelity
    type: str | None = None
    """The exception's class name. Needs `message` and `frame`."""

    def _candidates(self, failure: Failure, own: Path) -> list[Frame]:
        return upstream_end(failure.frames, own)

    @model_validator(mode="after")
    def _has_one_form(self) -> "TriggerSignature":
        forms = [key for key in ("type", "signal", "hang", "difference") if getattr(self, key)]
        if len(forms) != 1:
            raise ValueError("needs exactly one of: type, signal, hang, difference")
        if self.type and not (self.message and self.frame):
            raise ValueError("an exception signature needs all of: type, message, frame")
        if (self.frame and not self.type) or (self.message and (self.signal or self.hang)):
            raise ValueError("frame goes with type only, and message with type or difference")
        return self


def signature_for(
    signatures: Sequence[TriggerSignature], device: Device, backend: str | None
) -> TriggerSignature | None:
    """One that names the emulated GPU comes before the real one's."""
    fitting = [s for s in signatures if covers(s.devices, device) and backend in s.backends]
    named = [signature for signature in fitting if device in signature.devices]
    return next(iter(named or fitting), None)


class Phase(Table):
    """One launch: a function of scenario.py, called on every rank."""

    function: str = Field(default="run", pattern=r"^[A-Za-z_]\w*$")
    world_size: WorldSize = 1
    ranks_per_node: WorldSize | None = None
    """Give it where the layout matters. On GPUs, a node then needs one for each of its ranks."""
    params: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _fills_its_nodes(self) -> "Phase":
        if self.ranks_per_node and self.world_size % self.ranks_per_node:
            raise ValueError(
                f"ranks_per_node {self.ranks_per_node} does not divide world_size {self.world_size}"
            )
        return self


class Variant(Table):
    role: Role
    about: Prose
    environment: str | None = None
    """Default: the case's first environment."""
    phases: list[Phase] | None = Field(default=None, min_length=1)
    """Default: the case's phases."""
    params: dict[str, JsonValue] = {}
    """Keyword arguments for the function of every phase."""
    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    launcher: Launcher | None = None
    """A launcher this variant cannot do without, whatever the run asks for."""
    devices: list[Device] = Field(default=["cpu", "cuda"], min_length=1)
    signatures: list[TriggerSignature] = []

    @model_validator(mode="after")
    def _signs_if_trigger(self) -> "Variant":
        if self.role == "trigger" and not self.signatures:
            raise ValueError("a trigger needs signatures")
        if self.role != "trigger" and self.signatures:
            raise ValueError(f"a {self.role} must pass, so it takes no signatures")
        pairs = [(d, b) for s in self.signatures for d in s.devices for b in s.backends]
        if len(pairs) != len(set(pairs)):
            raise ValueError("two signatures name the same device and backend")
        return self

    def signature_on(self, device: Device, backend: str | None) -> TriggerSignature | None:
        return signature_for(self.signatures, device, backend)


class Shim(Table):
    why: Prose
    devices: list[Device] = Field(min_length=1)
    variants: list[str] | None = None
    """Default: every variant."""
    unless: ShimName | None = None
    """A function, named as a shim is, that says whether this machine has the real thing."""


def _pythons(text: str) -> str:
    pythons.allowed(text)
    return text


class Environment(Table):
    extends: str | None = None
    """An earlier environment. Requirements given here replace its ones of the same name."""
    python: Annotated[str, AfterValidator(_pythons)] | None = None
    """One version, such as "3.11", or a range, such as ">=3.12"."""
    requirements: Requirements = []
    overrides: Requirements = []
    """Versions forced past the caps that other packages declare."""
    libraries: list[Annotated[str, AfterValidator(_library)]] = []
    """Those whose preloads and variables, from their files in libraries/, come before its own."""
    preload: list[str] | None = None
    """Modules that the fork server imports once."""
    variables: dict[str, str] = {}
    cpu_variables: dict[str, str] = {}


LaunchTrait = Literal[
    "deepspeed", "ddp", "fsdp", "fsdp2", "transformers", "accelerate",
    "megatron", "sat", "shardformer", "colossalai-inference", "ms-swift",
    "zero-0", "zero-1", "zero-2", "zero-3", "fp32", "bf16", "fp16",
    "data-parallel", "tensor-parallel", "pipeline", "expert-parallel", "sequence-parallel",
    "several-nodes", "accumulation", "offload", "warmup", "resume", "reshard", "universal",
    "lora", "frozen", "quantized", "experts", "tied", "grouped-query", "uneven-vocabulary",
]  # fmt: skip


class LaunchConditions(Table):
    """The launches that can meet a fault. `preflight` lists it for those."""

    needs: list[LaunchTrait | list[LaunchTrait]] = Field(min_length=1)
    """All of these. Of an inner list, any one."""
    frameworks: list[str] = []
    """The launch uses one of these, by its name in `preflight`. Default: any."""
    models: list[str] = []
    """The values of model_type that have it. Default: all."""
    releases: Annotated[str, AfterValidator(lambda text: str(SpecifierSet(text)))] | None = None
    """Such as ">=0.19.3,<0.19.6". Default: all before `fixed_in`."""
    certain: bool = False
    """Whether every such launch meets it, whatever its script does."""

    def hold_for(self, traits: set[str], model: str) -> bool:
        met = (traits & ({need} if isinstance(need, str) else set(need)) for need in self.needs)
        if self.frameworks and traits.isdisjoint(self.frameworks):
            return False
        return all(met) and model in (self.models or [model])

    def affects(self, version: str | None, fixed_in: str | None) -> bool:
        """A release that is not known may be affected."""
        releases = SpecifierSet(self.releases or (f"<{fixed_in}" if fixed_in else ""))
        return version is None or releases.contains(version, prereleases=True)


class FolderFile(Table):
    """What case.toml and property.toml have in common."""

    schema_version: Literal[1]
    title: Prose
    library: str = Field(min_length=1)
    """The package at fault, by its name on PyPI."""
    environments: dict[Name, Environment] = Field(min_length=1)
    shims: dict[ShimName, Shim] = {}

    @model_validator(mode="after")
    def _extends_what_exists(self) -> "FolderFile":
        for index, (name, table) in enumerate(self.environments.items()):
            _require(f"environments.{name}.extends", table.extends, [*self.environments][:index])
        return self


class CaseFile(FolderFile):
    kind: Kind
    symptom: Symptom
    tags: list[Name] = []
    source: str | None = None
    """The public report. Without one, the fault was found with shardcase."""
    cause: Prose
    remedy: Prose | None = None
    """Left out when none is known."""
    affects: Prose | None = None
    """Who is hit."""
    fixed_in: str | None = None
    reported: dict[str, str] = {}
    """The versions that the report names; `environments` has the ones that reproduce it."""
    run_on: list[Device] = []
    """The devices on which it has been run. For a built-in case, committed results say that."""
    property: str | None = None
    """The property that covers the configurations around this case."""
    launch: LaunchConditions | None = None
    deprecated: Prose | None = None
    """Why the case no longer works. It then runs only when asked for by id."""
    needs_nvcc: bool = False
    """Whether the library compiles CUDA code when the case runs on a GPU."""
    timeout: float = Field(default=120, gt=0, allow_inf_nan=False)
    """Seconds for each phase, once its ranks are up."""
    phases: list[Phase] = Field(default=[Phase()], min_length=1)
    variants: dict[Name, Variant] = Field(min_length=1)

    @model_validator(mode="after")
    def _refers_to_what_exists(self) -> "CaseFile":
        for name, environment in self.environments.items():
            if not environment.extends and not environment.python:
                raise ValueError(f'environments.{name}.python: is required, such as "3.11"')
        for name, variant in self.variants.items():
            _require(f"variants.{name}.environment", variant.environment, list(self.environments))
        for name, shim in self.shims.items():
            for user in shim.variants or []:
                _require(f"shims.{name}.variants", user, list(self.variants))
        if not any(variant.role == "trigger" for variant in self.variants.values()):
            raise ValueError('variants: one must have role = "trigger"')
        return self


def _require(key: str, name: str | None, allowed: list[str]) -> None:
    if name is not None and name not in allowed:
        raise ValueError(f"{key}: {name!r} is not one of: {', '.join(allowed) or '(none)'}")


class Configuration(Table):
    """One point of a property's space. Its fields are the scenario's keyword arguments.

    Defaults are the simplest values, and no field is None, which TOML cannot hold.
    """

    @property
    def brief(self) -> str:
        """The JSON of what departs from the defaults, as `--replay` takes it."""
        changed = self.model_dump(mode="json", exclude_defaults=True)
        return json.dumps(changed, separators=(",", ":"))


class Reported(Signature):
    """The failure of a case, which space.py's `predicts` foretells for every configuration."""

    case: Name


class Reproducer(Table):
    """A script for plain torchrun. It fails as the finding does, and passes with `--control`."""

    script: str = Field(pattern=r"^reproducers/[\w.-]+\.py$")
    ranks: list[WorldSize] = Field(default=[1], min_length=1)
    """It is launched once for each, in one folder. Only the last launch fails."""
    device: Literal["cpu", "cuda"] = "cpu"
    """What it is written for. One for `cuda` is proven on the emulated GPU by default."""


class Known(Signature):
    cause: Prose
    when: dict[str, Annotated[list[str], OneOrMore]] = Field(min_length=1)
    """The coverage labels under which it appears. The same failure elsewhere is a new finding."""
    minimal: dict[str, JsonValue]
    library: str | None = None
    """The package at fault, if it is not the property's."""
    kind: FindingKind | None = None
    """A defect, an unclear message for an invalid configuration, or documented behaviour."""
    evidence: Prose | None = None
    """What the library's own docs, code or tests say, which decides the kind."""
    real_sizes: bool | None = None
    """Whether a model of a real size can hit it."""
    detail: Prose | None = None
    """What a maintainer needs besides the cause: the function at fault, and what it takes."""
    remedy: Prose | None = None
    fixed_in: Annotated[str, AfterValidator(lambda text: str(Version(text)))] | None = None
    """The release after the pinned one that mends it."""
    source: str | None = Field(default=None, pattern=r"^https?://\S+$")
    """The upstream report, if a search found one."""
    case: Name | None = None
    """The case that shows it."""
    reproducer: Reproducer | None = None
    launch: LaunchConditions | None = None

    @property
    def is_silent(self) -> bool:
        """Whether only a comparison with the reference shows it."""
        return bool(self.difference) or any(t.endswith("Mismatch") for t in listed(self.type or []))

    def applies_to(self, labels: Labels) -> bool:
        return all(labels[axis] in values for axis, values in self.when.items())

    @model_validator(mode="after")
    def _names_its_failure(self) -> "Known":
        if not (self.type or self.signal or self.hang or self.difference):
            raise ValueError("needs one of: type, signal, hang, difference")
        return self

    @model_validator(mode="after")
    def _backs_its_kind(self) -> "Known":
        if self.kind and (not self.evidence or self.real_sizes is None):
            raise ValueError("kind needs both of: evidence, real_sizes")
        return self


class Planted(Table):
    """A fault that the tests plant in the `healthy` configuration, and the property must catch."""

    after: str
    """The function of scenario.py whose result it spoils."""
    fault: str
    message: str


class Grid(Table):
    """Two fields of the configuration, every pair of whose values `explore --sweep` runs."""

    rows: str
    """scenario.py's function `rows` lists its values, since the library's release decides them."""
    columns: str
    """An axis of the coverage too. Its first label is the control, which a row needs to run."""


class PropertyFile(FolderFile):
    set_up: list[str] = []
    """The functions of scenario.py in which the library may refuse an invalid configuration."""
    refusals: list[Pattern] = []
    """The messages that name what is wrong with it. Any other error there is a finding."""
    unsupported: list[Pattern] = []
    """The messages by which a library says there that it cannot take a valid configuration."""
    unsharded: dict[str, list[str]] = {}
    """By axis, the labels under which an example shards nothing, and so need not prove it."""
    group_by: list[str] = []
    """Coverage axes whose values tell one cause from another, such as the model."""
    quick_examples: int = Field(default=10, ge=1)
    """How many examples pytest tries by default."""
    slow: bool = False
    """Whether its quick examples carry pytest's mark `slow`, as for an environment of its own."""
    timeout: float = Field(default=60, gt=0, allow_inf_nan=False)
    shares_gpus: bool = True
    """False if the library needs NCCL on a GPU. Examples that would get gloo are then skipped."""
    coverage: dict[str, list[str]] = Field(min_length=1)
    """Each axis of the space, with every label that space.py's `labels` can give on it."""
    reported: Reported | None = None
    known: dict[Name, Known] = {}
    healthy: dict[str, JsonValue] | None = None
    """A configuration that is sharded, and passes."""
    planted: list[Planted] = []
    table: Grid | None = None

    @model_validator(mode="after")
    def _refers_to_its_axes(self) -> "PropertyFile":
        for axis in self.group_by:
            if axis not in self.coverage:
                raise ValueError(f"group_by: {axis!r} is not an axis of [coverage]")
        if self.table and self.table.columns not in self.coverage:
            raise ValueError(f"table.columns: {self.table.columns!r} is not an axis of [coverage]")
        for name, known in self.known.items():
            for axis, values in known.when.items():
                if not set(values) <= set(self.coverage.get(axis, ())):
                    raise ValueError(f"known.{name}.when: {axis} = {values} is not in [coverage]")
        return self
