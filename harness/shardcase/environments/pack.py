"""Environments as one archive, for a host with no network.

A pack is a zip file with `pack.json` and `wheels/`. The wheels are those of every environment, of
shardcase itself and of what it needs, so a host that has only Python can install from it too.
"""

import csv
import io
import platform
import re
import shutil
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Annotated, Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import BaseModel, Field, ValidationError

from shardcase._support import ownership, paths
from shardcase._support.masking import masked
from shardcase.environments import locks, pythons, store
from shardcase.environments.installer import Progress, run_uv
from shardcase.environments.interpreter import Interpreter
from shardcase.environments.spec import Spec, name_of
from shardcase.environments.torch_build import is_torchs
from shardcase.errors import BadInput, CouldNotRun

_MANIFEST = "pack.json"
_OF_THE_INSTALL = re.compile(r".*\.dist-info/(RECORD|INSTALLER|REQUESTED|\w+\.json)|.*\.pyc")
Python = Annotated[str, Field(pattern=r"^3\.\d+$")]


class Packed(BaseModel):
    label: str
    python: Python
    """The one that its case names."""
    runs_on: Python
    """The one that its wheels are for."""
    pins: list[str]
    resolution: Annotated[str, Field(pattern=r"^\w+$")] | None
    """Where the cache keeps those pins, if it has no lock."""
    wheels: list[Annotated[str, Field(pattern=r"^\w[\w.+!-]*\.whl$")]]


class Manifest(BaseModel):
    schema_version: Literal[1]
    platform: str
    has_torch: bool
    environments: list[Packed]


def _platform() -> str:
    return f"{sys.platform} {platform.machine()}"


def write_pack(
    path: Path, specs: Sequence[Spec], *, python: str | None, torch: bool, progress: Progress
) -> Manifest:
    """`python` is the host's version, if not each case's own."""
    ownership.refuse_if_taken(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with ownership.scratch(path.parent, ".shardcase-") as scratch:
        with zipfile.ZipFile(scratch / "pack", "w", zipfile.ZIP_DEFLATED) as archive:
            environments = []
            for spec in specs:
                progress(f"Packing {spec.label}")
                pins, runs_on = locks.pins(spec, progress), python or spec.pythons[0]
                _refuse_secrets(spec, pins)
                packed = Packed(
                    label=spec.label,
                    python=spec.pythons[0],
                    runs_on=runs_on,
                    pins=pins,
                    resolution=None if locks.is_current(spec) else locks.resolution_key(spec),
                    wheels=_add_environment(archive, spec, pins, runs_on, torch, progress),
                )
                environments.append(packed)
            progress("Packing shardcase itself")
            _add_shardcase(archive, environments[0].runs_on, progress)
            manifest = Manifest(
                schema_version=1, platform=_platform(), has_torch=torch, environments=environments
            )
            archive.writestr(_MANIFEST, manifest.model_dump_json(indent=1))
        ownership.place_new(scratch / "pack", path)
    return manifest


def _refuse_secrets(spec: Spec, pins: list[str]) -> None:
    """A masked pin would name another environment, so the pack could not stand for this one."""
    for pin in pins:
        if masked(pin) != pin:
            raise BadInput(
                f"{spec.label} pins {masked(pin)}, whose secret would be written into the pack. "
                "Take it out of the address, and give it through ~/.netrc."
            )


def _add_environment(
    archive: zipfile.ZipFile,
    spec: Spec,
    pins: list[str],
    python: str,
    torch: bool,
    progress: Progress,
) -> list[str]:
    """Installed as a build would install it, so that sdists arrive built and settings apply."""
    paths.cache().mkdir(parents=True, exist_ok=True)
    with ownership.scratch(paths.cache(), ".pack-") as folder:
        where = ["--target", str(folder / "site"), "--python-version", python]
        # torch's own Python dependencies come along, so that only its binaries are the host's.
        wanted = spec if torch else spec.changed(spec.label, _beside_torch(spec, pins))
        store.install(wanted, pins, folder, where, progress, torch=torch)
        installed = metadata.distributions(path=[str(folder / "site")])
        return sorted(_add_wheel(archive, each, folder) for each in installed)


def _beside_torch(spec: Spec, pins: list[str]) -> list[str]:
    named = set(map(name_of, spec.requirements))
    return [pin for pin in pins if name_of(pin) not in named and not is_torchs(name_of(pin))]


def _add_shardcase(archive: zipfile.ZipFile, python: str, progress: Progress) -> None:
    own = metadata.distribution("shardcase")
    spec = Spec("shardcase", python, tuple(r for r in own.requires or () if "extra ==" not in r))
    _add_environment(archive, spec, [], python, True, progress)
    with ownership.scratch() as folder:
        checkout = paths.data("cases").parent
        if not (checkout / "pyproject.toml").exists():
            _add_wheel(archive, own, folder)
            return
        build: list[str | Path] = ["build", "--wheel", "--out-dir", folder, checkout]
        run_uv(build, cwd=folder, task="build shardcase's wheel", progress=progress)
        for wheel in folder.glob("*.whl"):
            archive.write(wheel, f"wheels/{wheel.name}")


def _add_wheel(archive: zipfile.ZipFile, installed: metadata.Distribution, scratch: Path) -> str:
    """An installed distribution, as a wheel again."""
    stem = f"{canonicalize_name(installed.name).replace('-', '_')}-{installed.version}"
    tags = re.findall(r"^Tag: (\S+)", installed.read_text("WHEEL") or "", re.MULTILINE)
    parts = zip(*(tag.split("-") for tag in tags), strict=True)
    name = "-".join([stem, *(".".join(sorted(set(part))) for part in parts)]) + ".whl"
    if f"wheels/{name}" in archive.NameToInfo:
        return name
    files = installed.files or []
    info = next(file.parent for file in files if re.fullmatch(r"[^/]+-info/WHEEL", str(file)))
    generated = {entry.name for entry in installed.entry_points if "_scripts" in entry.group}
    with zipfile.ZipFile(scratch / name, "w", strict_timestamps=False) as wheel:
        for file in files:
            source = Path(str(file.locate()))
            if file.parts[0] == "bin" and file.name not in generated:
                script = zipfile.ZipInfo(f"{info.stem}.data/scripts/{file.name}")
                script.external_attr = 0o100755 << 16
                wheel.writestr(script, re.sub(rb"^#!.*python.*", b"#!python", source.read_bytes()))
            elif file.parts[0] not in ("bin", "..") and not _OF_THE_INSTALL.fullmatch(str(file)):
                wheel.write(source, str(file))
        record = io.StringIO()
        csv.writer(record).writerows([n, "", ""] for n in [*wheel.namelist(), f"{info}/RECORD"])
        wheel.writestr(f"{info}/RECORD", record.getvalue())
    archive.write(scratch / name, f"wheels/{name}")
    ownership.remove(scratch / name)
    return name


def unpack(path: Path, host: Interpreter | None, progress: Progress) -> Manifest:
    """Build the pack's environments in the cache. With `host`, over that interpreter's torch."""
    paths.cache().mkdir(parents=True, exist_ok=True)
    with ownership.scratch(paths.cache(), ".pack-") as scratch:
        manifest = _extract(path, scratch, host)
        for packed in {(p.python, *p.pins): p for p in manifest.environments}.values():
            progress(f"Unpacking {packed.label}")
            _build(packed, scratch, host, progress)
    for packed in manifest.environments:
        if packed.resolution:
            locks.keep_resolution(packed.resolution, packed.pins)
    return manifest


def _extract(path: Path, folder: Path, host: Interpreter | None) -> Manifest:
    """Everything is checked before any environment is touched. Only plain names are written."""
    if not path.is_file():
        raise BadInput(f"There is no pack {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = Manifest.model_validate_json(archive.read(_MANIFEST))
            _check_fit(path, manifest, host)
            for name in {name for packed in manifest.environments for name in packed.wheels}:
                with archive.open(f"wheels/{name}") as source, open(folder / name, "wb") as copy:
                    shutil.copyfileobj(source, copy)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise BadInput(f"{path} is damaged or cut short, or is no pack: {error}.") from None
    except KeyError as error:
        raise BadInput(f"{path} is incomplete: {error.args[0]}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(
            f"{path} is damaged, or from a newer shardcase: {_MANIFEST}: "
            f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
        ) from None
    return manifest


def _check_fit(path: Path, manifest: Manifest, host: Interpreter | None) -> None:
    if manifest.platform != _platform():
        raise CouldNotRun(f"{path} is for {manifest.platform}, and this host is {_platform()}.")
    if not (manifest.has_torch or host):
        raise BadInput(f"{path} has no torch. Name an interpreter that has, with --torch-from.")
    for packed in manifest.environments:
        if host and not host.python.startswith(f"{packed.runs_on}."):
            raise CouldNotRun(
                f"{path} is for Python {packed.runs_on}, and {host.path} is {host.python}. Pack "
                f"it again with --python-version {host.python.rpartition('.')[0]}."
            )


def _build(packed: Packed, wheels: Path, host: Interpreter | None, progress: Progress) -> None:
    names = {canonicalize_name(wheel.partition("-")[0]): wheel for wheel in packed.wheels}
    hosted = dict(_torch_of(host, set(names))) if host else {}

    def fill(folder: Path) -> None:
        task = f"unpack the environment {packed.label}"
        python = host.path if host else pythons.find(packed.runs_on) or packed.runs_on
        create: list[str | Path] = ["venv", "--offline", "--no-project", "-p", python, folder]
        run_uv(create, cwd=folder.parent, task=task, progress=progress)
        if chosen := [wheels / wheel for name, wheel in names.items() if name not in hosted]:
            install: list[str | Path] = ["pip", "install", "--offline", "--no-deps", "-p", folder]
            run_uv([*install, *chosen], cwd=folder, task=task, progress=progress)
        site = next(folder.glob("lib/python*/site-packages"))
        for installed in hosted.values():
            for top in {file.parts[0] for file in installed.files or ()} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(str(installed.locate_file(top)))

    spec = Spec(packed.label, packed.python)
    store.replace(spec, packed.pins, fill, progress, host_torch=host is not None)


def _torch_of(host: Interpreter, packed: set[str]) -> Iterator[tuple[str, metadata.Distribution]]:
    """The host's torch, its binaries, and what else it needs that the pack lacks. Nothing more:
    libraries change their ways when they find apex, flash-attn or an older copy of each other."""
    found = reversed(list(metadata.distributions(path=host.search_path)))
    installed: dict[str, metadata.Distribution] = {
        canonicalize_name(each.name): each for each in found if each.metadata.get_all("Name")
    }
    markers = {"extra": "", "python_version": host.python.rpartition(".")[0]}
    waiting = list(filter(is_torchs, installed))
    for name in waiting:
        yield name, installed[name]
        for needed in map(Requirement, installed[name].requires or ()):
            other = canonicalize_name(needed.name)
            applies = not needed.marker or needed.marker.evaluate(markers)
            if applies and other in installed and other not in {*packed, *waiting}:
                waiting.append(other)
