"""How an interpreter of the user's compares with what a case pins."""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from shardcase.cases.loading import Case
from shardcase.environments import locks
from shardcase.environments.interpreter import Interpreter
from shardcase.environments.spec import Spec, name_of


def pinned_versions(spec: Spec, python: str) -> dict[str, str]:
    """The exact versions that the spec's lock, or else the spec itself, gives on this platform."""
    markers = {"python_full_version": python, "python_version": ".".join(python.split(".")[:2])}
    return {
        canonicalize_name(requirement.name): clause.version
        for requirement in map(Requirement, locks.known_pins(spec) or spec.requirements)
        if not requirement.marker or requirement.marker.evaluate(markers)
        for clause in requirement.specifier
        if clause.operator == "=="
    }


def _is(found: str | None, pinned: str | None) -> bool:
    return found is not None and pinned in (found, found.partition("+")[0])


def differences(spec: Spec, interpreter: Interpreter) -> dict[str, tuple[str, str | None]]:
    """Pinned and found versions. An absent package is listed only if the spec names it."""
    named = {name_of(requirement) for requirement in spec.requirements}
    found: dict[str, tuple[str, str | None]] = {}
    if not interpreter.python.startswith(f"{spec.python}."):
        found["python"] = (spec.python, interpreter.python)
    return found | {
        name: (pinned, version)
        for name, pinned in pinned_versions(spec, interpreter.python).items()
        if not _is(version := interpreter.version_of(name), pinned) and (version or name in named)
    }


def closest(case: Case, interpreter: Interpreter) -> str:
    """The environment that the interpreter stands for: one with its release, or else the first."""
    library = case.file.library
    same = [
        name
        for name in case.environments
        if _is(interpreter.version_of(library), _release(case, name, interpreter))
    ]
    return min(
        same or list(case.environments)[:1],
        key=lambda name: len(differences(case.environments[name], interpreter)),
    )


def why_not(case: Case, variant: str, interpreter: Interpreter) -> str | None:
    """Why a variant cannot be run in this interpreter, which can be only one environment."""
    library = case.file.library
    found = interpreter.version_of(library)
    if not found:
        return f"this interpreter has no {library}"
    wanted, standing = case.environment_of(variant), closest(case, interpreter)
    if case.environments[wanted].inputs == case.environments[standing].inputs:
        return None
    release = _release(case, wanted, interpreter)
    return (
        f"it needs the environment {wanted!r} ({library} {release}), and this interpreter "
        f"({library} {found}) stands for {standing!r}"
    )


def _release(case: Case, environment: str, interpreter: Interpreter) -> str | None:
    pinned = pinned_versions(case.environments[environment], interpreter.python)
    return pinned.get(canonicalize_name(case.file.library))
