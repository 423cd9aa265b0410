"""The cases and findings whose conditions a launch meets."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from shardcase._support import paths, toml
from shardcase.corpus.loading import Case, load_case, load_property
from shardcase.corpus.schema import LaunchConditions
from shardcase.preflight import frameworks, reading, resuming
from shardcase.preflight.launch import USUAL_NODE, Launch, Options
from shardcase.results.preflight import KnownFault


def traits(launch: Launch) -> set[str]:
    """The words of a case's `launch` conditions that hold for it."""
    given, model = launch.options, launch.model
    vocabulary = model.size("vocabulary")
    loads = given.checkpoint or given.checkpoint_tp or given.checkpoint_bits
    holds = {
        launch.dtype: True,
        "data-parallel": launch.dp > 1,
        "tensor-parallel": launch.tp > 1,
        "pipeline": launch.pp > 1,
        "expert-parallel": launch.ep > 1,
        "sequence-parallel": launch.sp * launch.cp > 1,
        "several-nodes": launch.several_nodes,
        "accumulation": launch.accumulated != 1,
        "resume": loads or given.resume_world_size or given.resume_freeze is not None,
        "reshard": resuming.resized(launch) or given.checkpoint_tp not in (None, launch.tp),
        "lora": given.lora_rank,
        "frozen": given.lora_rank or given.freeze or given.resume_freeze,
        "quantized": launch.quantised,
        "experts": model.experts,
        "tied": model.tied is not False,
        "grouped-query": model.kv_heads != model.size("heads"),
        "uneven-vocabulary": vocabulary and vocabulary % launch.tp,
    }
    found = {name for name, value in holds.items() if value}
    for framework in frameworks.of(launch):
        found |= framework.traits(launch)
    return found


def resumed_launch(options: Options) -> Launch:
    """For `check`, which asks what a launch meets sooner or later, and needs no exact size."""
    if not (options.world_size or options.accelerate):
        options = replace(options, world_size=USUAL_NODE)
    launch = reading.read(options)
    launch.options = replace(options, resume_world_size=launch.world_size)
    return launch


def cases_met(launch: Launch, cases: Iterable[Case]) -> list[str]:
    """The ids of the cases that a launch can meet on any release."""
    held, model = traits(launch), launch.model.type
    return [c.id for c in cases if c.file.launch and c.file.launch.hold_for(held, model)]


def faults(launch: Launch, packages: Mapping[str, str]) -> Iterator[KnownFault]:
    """`packages` are the releases in use. One that is not known may have any fault."""
    versions, held = dict(packages), traits(launch)
    if launch.framework and launch.framework_release:
        versions[frameworks.named(launch.framework).package] = launch.framework_release

    def meets(when: LaunchConditions, version: str | None, fixed_in: str | None) -> bool:
        return when.hold_for(held, launch.model.type) and when.affects(version, fixed_in)

    shown = set()
    for case in map(load_case, _folders("cases/*/case.toml", held, launch.model.type)):
        file, version = case.file, versions.get(canonicalize_name(case.file.library))
        if file.launch and not file.deprecated and meets(file.launch, version, file.fixed_in):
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
    for each in map(load_property, _folders("properties/*/property.toml", held, launch.model.type)):
        for name, known in each.file.known.items():
            library = known.library or each.file.library
            version = versions.get(canonicalize_name(library))
            if known.case in shown or not known.launch:
                continue
            if meets(known.launch, version, known.fixed_in):
                yield KnownFault(
                    id=f"{each.id}/{name}",
                    library=library,
                    version=version,
                    title=known.cause,
                    remedy=known.remedy,
                    fixed_in=known.fixed_in,
                    certain=known.launch.certain,
                )


def _folders(pattern: str, held: set[str], model: str) -> Iterator[Path]:
    """The built-in folders with a condition that holds. Loading all would take most of a second."""
    root, _, files = pattern.partition("/")
    for path in sorted(paths.data(root).glob(files)):
        text = path.read_text("utf-8")
        if not re.search(r"\blaunch *(=|\.|\])", text):
            continue
        table = toml.loads(text)
        given = (each.get("launch") for each in [table, *table.get("known", {}).values()])
        conditions = (LaunchConditions.model_validate(each) for each in given if each)
        if any(each.hold_for(held, model) for each in conditions):
            yield path.parent
