"""`explore`: each property as a task, and a replayed finding written out as a case."""

import contextlib
import json
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import NoSuchExample
from pydantic import ValidationError

from shardcase._support import paths
from shardcase._support.ownership import new_folder
from shardcase._support.redaction import redacted
from shardcase.corpus import drafting
from shardcase.corpus.catalogue import select_properties
from shardcase.corpus.loading import Property
from shardcase.corpus.schema import NAME, Configuration
from shardcase.environments import locks
from shardcase.environments.overrides import all_pinned, applicable, with_requirements
from shardcase.environments.spec import Spec, name_of
from shardcase.errors import BadInput
from shardcase.explore.examples import Example, Findings
from shardcase.explore.search import Limits as Limits
from shardcase.explore.search import Search
from shardcase.results.folder import RunFolder, new_run_folder
from shardcase.results.schema import Exploration, Explored
from shardcase.running.runner import Runner
from shardcase.running.schedule import Observer, Scheduler

_SAMPLES = 200
_CONTROLS_TRIED = 40
_README = "# {}\n\nFound with shardcase:\n\n```sh\n{}\n```\n\n**Cause.** {}\n"


@dataclass(frozen=True)
class PropertyTask:
    prop: Property
    limits: Limits
    seed: int = 0
    options: Sequence[str] = ()
    """The words that a replay needs in order to get the same environment."""
    replay: str | None = None
    to_case: Path | None = None

    @property
    def name(self) -> str:
        return self.prop.id

    @property
    def spec(self) -> Spec:
        return self.prop.spec

    @property
    def ranks(self) -> int:
        return max(_ranks(self.prop, config) for config in _samples(self.prop))

    @property
    def waits(self) -> bool:
        return False

    def run(self, runner: Runner, so_far: Callable[[Explored], None] = lambda _: None) -> Explored:
        findings = Findings(self.prop, self.seed, self.options)
        so_far(findings.record)
        with Search(self.prop, runner, findings, lambda: so_far(findings.record)) as search:
            if self.replay is None:
                search.run(self.limits)
            else:
                search.count(config := self.prop.parse(self.replay, "--replay"))
                if self.to_case:
                    _write_case(self.to_case, self.prop, search, search.example(config))
                    runner.progress(f"Wrote {self.to_case}. Run it with --cases {self.to_case}")
        return findings.record

    def cut_short(self, record: Explored | None, why: str) -> Explored:
        return (record or Findings(self.prop, self.seed).record).model_copy(update={"problem": why})


def chosen(names: Sequence[str] | None, given: Sequence[str], ignore_known: bool) -> list[Property]:
    """Named properties get every `--with`. Otherwise the values choose whose library they are."""
    properties = select_properties(names)
    if given and not names:
        packages = {name_of(line) for line in all_pinned(given, properties[0].spec)}
        libraries = ", ".join(each.file.library for each in properties)
        if not (properties := [p for p in properties if name_of(p.file.library) in packages]):
            raise BadInput(f"--with: name a property, or give one of their libraries: {libraries}.")

    def changed(prop: Property) -> Property:
        values, file = given, prop.file
        if not names:
            values = applicable(prop.spec, given)
        if ignore_known:
            file = file.model_copy(update={"known": {}})
        return Property(prop.folder, file, _with_values(prop, values))

    return list(map(changed, properties))


def _with_values(prop: Property, values: Sequence[str]) -> dict[str, Spec]:
    """A value goes to the first environment, unless only a later one has its package.

    A later one exists because its library needs other releases of the first one's packages.
    """
    first, *later = prop.environments
    specs, left = dict(prop.environments), list(values)
    for name in later:
        own = [v for v in applicable(specs[name], left) if not applicable(specs[first], [v])]
        specs[name] = with_requirements(specs[name], own)
        left = [value for value in left if value not in own]
    specs[first] = with_requirements(specs[first], left)
    return specs


def explore(
    tasks: Sequence[PropertyTask], scheduler: Scheduler, out: Path | None, observer: Observer
) -> RunFolder[Exploration]:
    for task in tasks:
        _ = task.prop.space
        _check(task, len(tasks), scheduler)
    set_hypothesis_home_dir(paths.cache() / "hypothesis")  # or it litters the current folder
    exploration, records = Exploration.begun(), {}
    if scheduler.array:  # its jobs need a folder that they share
        out = out or new_run_folder()
    folder = RunFolder(out, exploration)

    def keep(record: Explored) -> None:
        records[record.id] = record
        exploration.properties = [records[task.name] for task in tasks if task.name in records]

    scheduler.run(tasks, folder, keep, observer)
    return folder


def _check(task: PropertyTask, count: int, scheduler: Scheduler) -> None:
    if task.replay is not None:
        if count != 1:
            raise BadInput("--replay: name the one property that the configuration belongs to.")
        if scheduler.array:
            raise BadInput("--replay runs one configuration, here. Drop --slurm.")
        task.prop.parse(task.replay, "--replay")
    if not (folder := task.to_case):
        return
    if task.replay is None:
        raise BadInput("--to-case: add it to a finding's replay command, which has --replay.")
    if not re.fullmatch(NAME, folder.name):
        raise BadInput(
            f"--to-case: {folder.name!r} becomes the case id, so it takes only "
            "lower-case letters, digits, '.', '_' and '-'."
        )
    if folder.exists():
        raise BadInput(f"--to-case: {folder} exists already. Name a new folder.")


def _write_case(folder: Path, prop: Property, search: Search, trigger: Example) -> None:
    """The nearest configuration that passes becomes its control."""
    if not (trigger.is_finding and (failure := trigger.failure)):
        raise BadInput(f"--to-case: this configuration is no finding ({trigger.outcome}).")
    (finding,) = search.record.findings
    draft = drafting.drafted(failure, [name_of(prop.file.library).replace("-", "_")])
    if not draft or trigger.outcome == "mispredicted":
        raise BadInput(
            "--to-case: a case needs a worded error from the library's code, a signal, a hang or "
            f"a wrong number, and this is {failure.headline}"
        )
    near = map(search.example, _neighbours(prop, trigger))
    if not (control := next((each for each in near if each.outcome == "passed"), None)):
        raise BadInput("--to-case: no configuration near this one passes, so there is no control.")
    changes = ", ".join(
        f"{key} = {json.dumps(getattr(control.config, key))}"
        for key in _changed(trigger.config, control.config)
    )
    head = {
        "title": f"{prop.file.library}: {finding.id if finding.known else finding.cause}",
        "library": prop.file.library,
        "cause": finding.cause,
        "property": prop.id,
        "run_on": [search.record.device],
        "timeout": prop.file.timeout,
        "shims": {name: shim.model_dump() for name, shim in prop.file.shims.items()},
    }
    variants = {
        "found": _variant(prop, "trigger", "What the search found.", trigger),
        "nearest": _variant(prop, "control", f"The same with {changes}.", control),
    }
    with new_folder(folder) as written:
        shutil.copyfile(prop.scenario, written / "scenario.py")
        readme = _README.format(folder.name, finding.replay, finding.cause)
        (written / "README.md").write_text(redacted(readme), encoding="utf-8")
        spec = prop.spec_of(trigger.config)
        case = drafting.write_case(written, head, draft, {"current": spec}, variants)
        if spec.lock and locks.is_current(spec):
            (written / "locks").mkdir()
            shutil.copyfile(spec.lock, written / "locks" / "current.txt")
        else:
            locks.write_lock(replace(case.environments["current"], base=spec))


def _changed(first: Configuration, second: Configuration) -> list[str]:
    return [key for key, value in first if getattr(second, key) != value]


def _samples(prop: Property) -> list[Configuration]:
    drawn: list[Configuration] = []

    def keep(config: Configuration) -> bool:
        drawn.append(config)
        return False

    settings = hypothesis.settings(max_examples=_SAMPLES, database=None, deadline=None)
    with contextlib.suppress(NoSuchExample):
        hypothesis.find(prop.space.configurations(), keep, settings=settings, random=Random(0))
    return drawn


def _neighbours(prop: Property, trigger: Example) -> list[Configuration]:
    """Valid configurations, nearest first: one field changed, then whatever the strategy gives."""
    drawn = _samples(prop)
    near, start = {config.brief: config for config in drawn}, trigger.config
    for key, value in {(key, value) for config in drawn for key, value in config}:
        with contextlib.suppress(ValidationError):
            config = prop.space.Config.model_validate({**dict(start), key: value})
            near[config.brief] = config

    def distance(config: Configuration) -> tuple[int, bool, int, int, str]:
        # A control on fewer ranks passes for want of sharding, and so shows less.
        fewer = _ranks(prop, config) < _ranks(prop, start)
        labels = sum(label != trigger.labels[axis] for axis, label in prop.labels(config).items())
        return len(_changed(start, config)), fewer, not labels, len(config.brief), config.brief

    valid = [c for c in near.values() if c != start and not prop.space.invalid(c)]
    valid = [c for c in valid if prop.spec_of(c) == prop.spec_of(start)]
    return sorted(valid, key=distance)[:_CONTROLS_TRIED]


def _ranks(prop: Property, config: Configuration) -> int:
    return max(phase.world_size for phase in prop.space.phases(config))


def _variant(prop: Property, role: str, about: str, example: Example) -> dict[str, object]:
    # A trigger must fail in its last phase, so it ends where it failed.
    reached = prop.space.phases(example.config)[: len(example.trial.outcomes)]
    phases = [phase.model_dump(exclude_unset=True, exclude_none=True) for phase in reached]
    params = example.config.model_dump(mode="json")
    return {"role": role, "about": about, "phases": phases, "params": params}
