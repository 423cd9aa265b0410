"""An environment with the user's `--with` values in it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from shardcase.environments import locks, quirks
from shardcase.environments.given import pinned, stamp
from shardcase.environments.spec import Spec, exact_version, is_exact, local_path, merged, name_of
from shardcase.errors import BadInput


def with_requirements(spec: Spec, given: Sequence[str]) -> Spec:
    """`spec` with each value added, or forced in place of the package that it has.

    A value is a requirement, a path or a git URL. A bare name or a range means the newest release
    that the index has now. A checkout is run in place. The spec's other pins stay, except those
    that the new packages need moved. A value that names nothing is `BadInput`.
    """
    if not given:
        return spec
    extras = {name_of(line): Requirement(line).extras for line in spec.requirements}
    new = [Requirement(line) for line in all_pinned(given, spec)]
    undeclared: list[str] = []
    for requirement in new:
        name, version = name_of(str(requirement)), exact_version(str(requirement))
        requirement.extras |= extras.get(name, set())  # an override replaces the extras too
        for quirk in quirks.of({name: version} if version else {}):
            requirement.extras |= extras.keys() & quirk.extras
            undeclared += quirk.requires
    lines = [str(requirement) for requirement in new]
    kept, preferred = _loosened(spec)
    names = {name_of(line) for line in lines}
    local = {name_of(line): stamp(path) for line in lines if (path := local_path(line))}
    return replace(
        spec,
        label=f"{spec.label} with {', '.join(map(_short, new))}",
        requirements=merged(kept, undeclared, lines),
        overrides=merged(spec.overrides, lines),
        lock=None,
        base=spec,
        preferred=tuple(pin for pin in preferred if name_of(pin) not in names),
        local={name: value for name, value in spec.local.items() if name not in names} | local,
    )


def renewed(spec: Spec) -> Spec:
    """`spec` as a fresh install would resolve today. What it forces stays, torch included."""
    return replace(
        spec,
        requirements=merged(_loosened(spec)[0]),
        lock=None,
        base=None,
        preferred=(),
        as_of=None,
        day=date.today().isoformat(),
    )


def all_pinned(given: Sequence[str], spec: Spec) -> list[str]:
    by_name: dict[str, str] = {}
    for value in given:
        line = pinned(value, spec.python, spec.as_of)
        if by_name.setdefault(name_of(line), line) != line:
            raise BadInput(f"--with: {name_of(line)} is given twice, differently. Keep one.")
    return list(by_name.values())


def applicable(spec: Spec, given: Sequence[str]) -> list[str]:
    """Those of the values whose package the environment has, directly or through another."""
    has = {name_of(line) for line in (*spec.requirements, *locks.nearest_pins(spec))}
    names = {value: name_of(pinned(value, spec.python, spec.as_of)) for value in given}
    if not has.issuperset(names.values()) and not locks.is_current(spec):
        has.update(map(name_of, locks.pins(spec)))
    return [value for value, name in names.items() if name in has]


def _loosened(spec: Spec) -> tuple[list[str], list[str]]:
    """The requirements without their versions, and those versions as preferences."""
    locked = {name_of(pin) for pin in locks.nearest_pins(spec)}
    forced = {name_of(line) for line in spec.forced}
    kept, exact = [], []
    for line in spec.requirements:
        requirement, name = Requirement(line), name_of(line)
        if name not in forced and (is_exact(line) or name in locked):
            exact += [f"{name}{requirement.specifier}"] * is_exact(line)
            requirement.specifier = SpecifierSet()
        kept.append(str(requirement))
    return kept, list(merged(spec.preferred, exact))


def _short(requirement: Requirement) -> str:
    if not requirement.url:
        return f"{requirement.name}{requirement.specifier}"
    path = local_path(str(requirement))
    return f"{requirement.name} from {path or 'its URL'}"
