"""One module for each framework, found by listing this folder.

A module defines a subclass of `Framework`, and nothing else has to name it.
"""

import pkgutil
from functools import cache
from importlib import import_module

from shardcase.errors import unknown
from shardcase.preflight.framework import Framework
from shardcase.preflight.launch import Launch


@cache
def every() -> list[Framework]:
    found = []
    for listed in pkgutil.iter_modules(__path__):
        module = import_module(f"{__name__}.{listed.name}")
        for value in vars(module).values():
            own = isinstance(value, type) and value.__module__ == module.__name__
            if own and issubclass(value, Framework):
                found.append(value())
    return found


def names() -> list[str]:
    """What `--framework` takes."""
    return [framework.name for framework in every() if framework.by_name]


def named(name: str) -> Framework:
    """By its own name, or else by that of its package."""
    choices = [framework for framework in every() if framework.by_name]
    by_package = {framework.package: framework for framework in choices}
    by_name = {framework.name: framework for framework in choices}
    if framework := by_name.get(name) or by_package.get(name):
        return framework
    raise unknown("framework", name, by_name)


def of(launch: Launch) -> list[Framework]:
    """Those that take part in a launch, with the engine last.

    An engine that was named comes after one that a file implies, as SAT does over DeepSpeed.
    """
    found = [framework for framework in every() if framework.applies(launch)]
    if any(framework.is_engine and not framework.assumed for framework in found):
        found = [framework for framework in found if not framework.assumed]
    return sorted(found, key=lambda framework: (framework.is_engine, framework.by_name))


def engine(launch: Launch) -> Framework:
    return of(launch)[-1]
