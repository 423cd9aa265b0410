"""A finding, written out as a case folder with the nearest healthy configuration as its control."""

import contextlib
import re
import shutil
from dataclasses import replace
from pathlib import Path
from random import Random

import hypothesis
from hypothesis.errors import NoSuchExample
from pydantic import ValidationError

from shardcase.cases.loading import load_case
from shardcase.cases.schema import NAME
from shardcase.environments import locks
from shardcase.environments.spec import TORCH
from shardcase.errors import BadInput
from shardcase.explore.loading import Property
from shardcase.explore.schema import Configuration
from shardcase.explore.search import Search
from shardcase.explore.trial import Trial, place_of
from shardcase.launch.outcome import Failure
from shardcase.redaction import redacted
from shardcase.toml import inline, table
from shardcase.verdicts import is_comparison

_SAMPLES = 200
_CONTROLS_TRIED = 40
_SYMPTOMS = {"difference": "silent", "type": "error", "signal": "crash", "hang": "hang"}
_README = """# {id}

Found with shardcase:

```sh
{replay}
```

**Cause.** {cause}
"""


def check_destination(folder: Path) -> None:
    if not re.fullmatch(NAME, folder.name):
        raise BadInput(
            f"--to-case: {folder.name!r} becomes the case id, so it takes only "
            "lower-case letters, digits, '.', '_' and '-'."
        )
    if folder.exists():
        raise BadInput(f"--to-case: {folder} exists already. Name a new folder.")


def write_case(folder: Path, prop: Property, search: Search, config: Configuration) -> None:
    """`config` is the one example that `search` has counted."""
    trigger = search.play(config)
    if not (trigger.is_finding and trigger.failure):
        raise BadInput(f"--to-case: this configuration is no finding ({trigger.outcome}).")
    (finding,) = search.record.findings
    signature = _signature(prop, trigger.failure)
    control = next(
        (c for c in _neighbours(prop, trigger) if search.play(c).outcome == "passed"), None
    )
    if control is None:
        raise BadInput("--to-case: no configuration near this one passes, so there is no control.")
    spec = prop.spec
    head = {
        "schema_version": 1,
        "title": f"{prop.file.library}: {finding.id if finding.known else finding.cause}",
        "library": prop.file.library,
        "kind": "defect",
        "symptom": next(symptom for key, symptom in _SYMPTOMS.items() if key in signature),
        "cause": finding.cause,
        "property": prop.id,
        "run_on": [search.record.device],
        "timeout": prop.file.timeout,
    }
    environment = {
        "python": spec.python,
        "requirements": [line for line in spec.requirements if line != TORCH],
        "overrides": spec.overrides,
        "preload": spec.preload,
        "variables": spec.variables,
        "cpu_variables": spec.cpu_variables,
    }
    changes = ", ".join(
        f"{key} = {inline(getattr(control, key))}" for key in _changed(trigger.config, control)
    )
    tables = [
        table("", head),
        table("[environments.current]", environment),
        *(table(f'[shims."{name}"]', shim.model_dump()) for name, shim in prop.file.shims.items()),
        table("[variants.found]", _variant(prop, "trigger", "What the search found.", trigger)),
        table("[[variants.found.signatures]]", {"fidelity": "exact", **signature}),
        table(
            "[variants.nearest]",
            _variant(prop, "control", f"The same with {changes}.", search.play(control)),
        ),
    ]
    folder.mkdir(parents=True)
    (folder / "case.toml").write_text("\n".join(tables), encoding="utf-8")
    shutil.copyfile(prop.scenario, folder / "scenario.py")
    readme = _README.format(id=folder.name, replay=finding.replay, cause=finding.cause)
    (folder / "README.md").write_text(redacted(readme), encoding="utf-8")
    written = load_case(folder).environments["current"]
    assert written.lock
    if spec.lock and locks.is_current(spec):
        written.lock.parent.mkdir()
        shutil.copyfile(spec.lock, written.lock)
    else:
        locks.write_lock(replace(written, base=spec))


def _signature(prop: Property, failure: Failure) -> dict[str, object]:
    place = place_of(prop, failure)
    if is_comparison(failure) and failure.type != "AssertionError":
        name = failure.message.partition(": ")[0]
        return {"difference": name, "allow_nan": failure.type == "NanMismatch"}
    if failure.kind == "signal":
        return {"signal": failure.type}
    if place and failure.kind == "hang":
        return {"hang": f"{place.file}:{place.function}"}
    if place and failure.kind == "exception" and failure.type != "Mispredicted":
        # Up to the first path, which differs from run to run.
        opening = re.split(r"\n|(?<!\w)/\w", failure.message.strip())[0][:120]
        if opening:
            message = re.escape(opening).replace("\\ ", " ")
            return {
                "type": failure.type,
                "message": message,
                "frame": f"{place.file}:{place.function}",
            }
    raise BadInput(
        f"--to-case: a case needs a worded error from the library's code, a signal, a hang or a "
        f"wrong number, and this is {failure.type}: {failure.message[:200]}"
    )


def _changed(first: Configuration, second: Configuration) -> list[str]:
    return [key for key, value in first if getattr(second, key) != value]


def _neighbours(prop: Property, trigger: Trial) -> list[Configuration]:
    """Valid configurations, nearest first: one field changed, then whatever the strategy gives."""
    drawn: list[Configuration] = []

    def keep(config: Configuration) -> bool:
        drawn.append(config)
        return False

    settings = hypothesis.settings(max_examples=_SAMPLES, database=None, deadline=None)
    with contextlib.suppress(NoSuchExample):
        hypothesis.find(prop.space.configurations(), keep, settings=settings, random=Random(0))
    near, start = {config.brief: config for config in drawn}, trigger.config
    for key, value in {(key, value) for config in drawn for key, value in config}:
        try:
            config = prop.space.Config.model_validate({**dict(start), key: value})
        except ValidationError:
            continue
        near[config.brief] = config

    def distance(config: Configuration) -> tuple[int, bool, int, int, str]:
        # A control on fewer ranks passes for want of sharding, and so shows less.
        fewer = _ranks(prop, config) < _ranks(prop, start)
        labels = sum(label != trigger.labels[axis] for axis, label in prop.labels(config).items())
        return len(_changed(start, config)), fewer, not labels, len(config.brief), config.brief

    valid = [c for c in near.values() if c != start and not prop.space.invalid(c)]
    return sorted(valid, key=distance)[:_CONTROLS_TRIED]


def _ranks(prop: Property, config: Configuration) -> int:
    return max(phase.world_size for phase in prop.space.phases(config))


def _variant(prop: Property, role: str, about: str, trial: Trial) -> dict[str, object]:
    # A trigger must fail in its last phase, so it ends where it failed.
    played = prop.space.phases(trial.config)[: len(trial.played)]
    phases = [phase.model_dump(exclude_unset=True) for phase in played]
    params = trial.config.model_dump(mode="json")
    return {"role": role, "about": about, "phases": phases, "params": params}
