"""The cases and findings whose conditions a launch meets."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from packaging.utils import canonicalize_name

from shardcase.corpus.catalogue import load_catalogue, select_properties
from shardcase.corpus.loading import Case
from shardcase.corpus.schema import LaunchConditions
from shardcase.preflight import resuming
from shardcase.preflight.launch import FRAMEWORKS, Launch, Options
from shardcase.results.preflight import KnownFault


def traits(launch: Launch) -> set[str]:
    """Those of `LaunchTrait` that hold for it."""
    given, model = launch.options, launch.model
    heads, vocabulary = model.size("heads"), model.size("vocabulary")
    resized = given.resume_world_size not in (None, launch.world_size)
    scheduler = launch.deepspeed.get("scheduler.type") if launch.deepspeed else None
    loads = given.checkpoint or given.checkpoint_tp or given.checkpoint_bits
    holds = {
        "shardformer": launch.framework == "colossalai",
        "colossalai-inference": launch.framework == "colossalai",
        launch.engine: launch.framework in (None, "ms-swift") or bool(launch.deepspeed),
        f"zero-{launch.stage}": launch.deepspeed,
        "fsdp2": launch.engine == "fsdp" and str(launch.fsdp("version")) == "2",
        launch.dtype: True,
        "accelerate": launch.accelerate,
        "data-parallel": launch.dp > 1,
        "tensor-parallel": launch.tp > 1,
        "pipeline": launch.pp > 1,
        "expert-parallel": launch.ep > 1,
        "sequence-parallel": launch.sp > 1,
        "several-nodes": several_nodes(launch),
        "accumulation": launch.accumulates is not False,
        "offload": launch.offload("optimizer") or launch.offload("param"),
        "warmup": str(scheduler).startswith("Warmup"),
        "resume": loads or given.resume_world_size or given.resume_freeze is not None,
        "reshard": resized or given.checkpoint_tp not in (None, launch.tp),
        "universal": resuming.universal(launch) or (resized and launch.deepspeed),
        "lora": given.lora_rank,
        "frozen": given.lora_rank or given.freeze or given.resume_freeze,
        "quantized": given.bits in (4, 8) or model.file.get("quantization_config"),
        "experts": model.experts,
        "tied": model.tied is not False,
        "grouped-query": model.kv_heads != heads,
        "uneven-vocabulary": vocabulary and vocabulary % launch.tp,
    }
    return {name for name, value in holds.items() if value} | {launch.framework or ""}


def several_nodes(launch: Launch) -> bool:
    return launch.nodes > 1 if launch.nodes else launch.world_size > 8


def meets(launch: Launch, conditions: LaunchConditions | None) -> bool:
    return bool(conditions and conditions.hold_for(traits(launch), launch.model.type))


def met_sooner_or_later(options: Options, cases: Iterable[Case]) -> list[str]:
    """The ids of the cases that a launch can meet on any release, if it is also resumed."""
    ranks = options.world_size or (None if options.accelerate else 8)
    launch = Launch.read(replace(options, world_size=ranks))
    launch.options = replace(options, resume_world_size=launch.world_size)
    return [case.id for case in cases if meets(launch, case.file.launch)]


def faults(launch: Launch, packages: Mapping[str, str]) -> Iterator[KnownFault]:
    versions = dict(packages)
    if launch.framework and launch.framework_release:
        versions[FRAMEWORKS[launch.framework]] = launch.framework_release
    shown = set()
    for case in load_catalogue().select():
        file, version = case.file, versions.get(canonicalize_name(case.file.library))
        if (
            file.launch
            and meets(launch, file.launch)
            and file.launch.affects(version, file.fixed_in)
        ):
            shown.add(case.id)
            yield KnownFault(
                id=case.id,
                library=file.library,
                version=version,
                title=file.title,
                cause=file.cause,
                remedy=file.remedy,
                fixed_in=file.fixed_in,
                certain=file.launch.certain,
            )
    for each in select_properties(None):
        version = versions.get(canonicalize_name(each.file.library))
        for name, known in each.file.known.items():
            when = None if known.case in shown else known.launch
            if when and meets(launch, when) and when.affects(version, known.fixed_in):
                yield KnownFault(
                    id=f"{each.id}/{name}",
                    library=each.file.library,
                    version=version,
                    title=known.cause,
                    remedy=known.remedy,
                    fixed_in=known.fixed_in,
                    certain=when.certain,
                )
