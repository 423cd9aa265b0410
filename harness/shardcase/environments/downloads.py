"""What building environments would download, asked of the index before anything is fetched."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from packaging.requirements import Requirement

from shardcase._support import paths, toml
from shardcase._support.wording import counted
from shardcase.environments import installer, locks, pythons, store, torch_build
from shardcase.environments.spec import PYTHON, TORCH, Spec, name_of
from shardcase.errors import UnmetNeed

Sizes = Mapping[str, int | None]
"""Bytes by `name==version`. None where the index does not say, and 0 for a file on this machine."""


def require_no_other_torch(spec: Spec) -> None:
    """Raises `UnmetNeed` if its case or property would download a torch that the rest do not share.

    Another Python needs another torch too, of the same release.
    """
    declared = spec
    while declared.base and not declared.lock:
        declared = declared.base
    shared = _torch(declared) == TORCH and PYTHON in declared.pythons
    if shared or store.is_built(store.folder_of(spec)):
        return
    python = store.python_for(spec)
    if (sizes := _of_torch(spec, python)) and set(sizes.values()) != {0}:
        raise UnmetNeed(
            f"it needs {_torch(spec)} for Python {python}, a download of {_amount(sizes)}. "
            "Name it, or add --download"
        )


def announcement(specs: Iterable[Spec], *, other_torch: bool) -> str | None:
    """What is fetched for those that are not built, without those that will be skipped."""
    wanted: dict[object, tuple[Spec, str]] = {}
    for spec in {spec.identity: spec for spec in specs}.values():
        if not store.is_built(folder := store.folder_of(spec)):
            try:
                if not other_torch:
                    require_no_other_torch(spec)
                wanted[folder or spec.inputs] = spec, store.python_for(spec)
            except UnmetNeed:
                continue
    if not wanted:
        return None
    parts, torches, others = [], set(), dict[str, dict[str, int | None]]()
    for spec, python in wanted.values():
        known = others.setdefault(python, {})
        if (python, torch := _torch(spec)) not in torches:
            torches.add((python, torch))
            if (sizes := _of_torch(spec, python)) and set(sizes.values()) != {0}:
                parts.append(f"{torch} for Python {python} ({_amount(sizes)})")
        pins = _here(locks.known_pins(spec) or spec.requirements, python)
        new = [p for p in pins if not torch_build.is_torchs(name_of(p)) and p not in known]
        known |= _sizes(_absent(new, python), python)
    fetched = {f"{v} {pin}": size for v, each in others.items() for pin, size in each.items()}
    if fetched := {pin: size for pin, size in fetched.items() if size != 0}:
        parts.append(f"{counted(len(fetched), 'package')} ({_amount(fetched)})")
    if unlocked := sum(locks.known_pins(spec) is None for spec, _ in wanted.values()):
        parts.append(f"the dependencies of {unlocked} without a lock")
    parts += [f"Python {python}" for python in others if not pythons.find(python)]
    text = f"To build in {paths.cache()}: {counted(len(wanted), 'environment')}."
    if parts:
        text += f" To download, unless uv has cached it: {', '.join(parts)}."
    return text


def _torch(spec: Spec) -> str | None:
    return next((line for line in spec.forced if name_of(line) == "torch"), None)


def _of_torch(spec: Spec, python: str) -> Sizes:
    """With the CUDA libraries that this machine's build of it needs."""
    if not (wanted := _absent(list(filter(None, [_torch(spec)])), python)):
        return {}
    sizes = _sizes(wanted, python, *torch_build.arguments(wanted[0], python))
    if any(pin.endswith("+cpu") for pin in sizes):
        return sizes
    pins = _here(locks.known_pins(spec) or (), python)
    beside = [
        pin for pin in pins if torch_build.is_torchs(name := name_of(pin)) and name != "torch"
    ]
    everything = {**sizes, **_sizes(_absent(beside, python), python)}
    if not pins and set(sizes.values()) != {0}:  # without a lock, they are not known yet
        everything["its libraries"] = None
    return everything


def _here(lines: Iterable[str], python: str) -> list[str]:
    """Those whose markers hold, without their markers and extras."""
    markers = {"python_version": python, "python_full_version": f"{python}.0"}
    parsed = (r for r in map(Requirement, lines) if not r.marker or r.marker.evaluate(markers))
    return [f"{name_of(r.name)}{r.specifier}" for r in parsed if not r.url]


def _absent(lines: Sequence[str], python: str) -> tuple[str, ...]:
    """Those that no built environment has. What one has, uv takes from its cache."""
    has = store.installed(python)
    return tuple(
        line
        for line in lines
        if not any(Requirement(line).specifier.contains(v) for v in has.get(name_of(line), ()))
    )


def _sizes(lines: tuple[str, ...], python: str, *arguments: str) -> Sizes:
    if not lines:
        return {}
    return _asked(lines, python, arguments, str(paths.cache()))


@cache
def _asked(lines: tuple[str, ...], python: str, arguments: tuple[str, ...], _cache: str) -> Sizes:
    """An index that fails here is left for the build to report."""
    # Or uv would read each one's metadata, which for an sdist, and on some indexes, is a download.
    unread = {"dependency-metadata": [{"name": name_of(line)} for line in lines]}
    question = ["--format=pylock.toml", "--python-version", python, *arguments]
    done = installer.ask("\n".join(lines), *question, settings=unread)
    if done.returncode:
        return dict.fromkeys(lines)
    sizes = {}
    for package in toml.loads(done.stdout).get("packages", []):
        file = next(iter(package.get("wheels", [])), package.get("sdist", {}))
        pin = package["name"]
        if "version" in package:
            pin += f"=={package['version']}"
        is_remote = file.get("url", "").startswith("http")
        sizes[pin] = file.get("size") if is_remote else 0
    return sizes


def _amount(sizes: Sizes) -> str:
    total = sum(size or 0 for size in sizes.values())
    if not total:
        return "unknown size"
    shown = f"{max(1, round(total / 1e6))} MB"
    if total >= 1e9:
        shown = f"{total / 1e9:.1f} GB"
    if None in sizes.values():
        return f"at least {shown}"
    return shown
