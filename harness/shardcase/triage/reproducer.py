"""A trigger as one script for plain torchrun, and the commands that run it."""

import json
import math
import sys
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from shardcase._support.files import read_text
from shardcase._support.secret_names import is_secret
from shardcase.corpus.loading import Case
from shardcase.corpus.schema import Phase
from shardcase.launch.group import rank_seeds
from shardcase.results.schema import Result
from shardcase.triage.inlining import Inlined
from shardcase.worker.places import FIXTURES

SCRIPT = "reproduce.py"
_DRIVER = "__launch__"
_OFFLINE = {"HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "0", "WANDB_MODE": "disabled"}

_LAUNCH = '''\
"""Starting under torchrun."""

import faulthandler
import os
import random
import shutil
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from shardcase_fixtures import Context
{imports}

def launch(phase: str) -> None:
    rank, local_rank = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
    os.environ["LOCAL_SIZE"] = os.environ["LOCAL_WORLD_SIZE"]
{device}
    dist.init_process_group(backend)
    scratch = Path("reproduce-scratch").resolve()
    mark, workdir = scratch / ".made-by-reproduce", scratch / "work"
    if rank == 0 and phase == {first}:
        if mark.exists():
            shutil.rmtree(scratch)
        scratch.mkdir()  # it fails if the name is taken by a folder that this script did not make
        mark.touch()
    dist.barrier()
    workdir.mkdir(parents=True, exist_ok=True)
    os.chdir(workdir)
    seed = ({seed} + rank) % 2**32
    ctx = Context(rank, dist.get_world_size(), local_rank, device, backend, seed, workdir)
{preparation}    random.seed(ctx.seed)
    torch.manual_seed(ctx.seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(ctx.seed)
{calls}
    else:
        sys.exit("The phase is one of: {phases}")


if __name__ == "__main__":
    launch(sys.argv[1] if sys.argv[1:] else {default})
'''
_DEVICES = {
    "cpu": '    device, backend = torch.device("cpu"), "gloo"',
    "cuda": """\
    device, backend = torch.device("cuda", rank % torch.cuda.device_count()), "{backend}"
    torch.cuda.set_device(device)
    if int(os.environ["WORLD_SIZE"]) > torch.cuda.device_count():
        # NCCL refuses two ranks on one GPU, unless each is a host of its own.
        os.environ.update(NCCL_HOSTID=f"rank-{{rank}}", NCCL_NET="Socket", NCCL_SOCKET_IFNAME="lo")
        # Libraries take the local rank for a device index.
        local_rank = device.index
        os.environ["LOCAL_RANK"] = str(local_rank)""",
}


def _labelled(phases: Sequence[Phase]) -> dict[str, Phase]:
    """Each phase under the word that chooses it on the script's command line."""
    by_function = {phase.function: phase for phase in phases}
    if len(by_function) == len(phases):
        return by_function
    return {f"{number}-{phase.function}": phase for number, phase in enumerate(phases, 1)}


def commands(case: Case, variant: str) -> list[str]:
    lines, phases = [], _labelled(case.phases_of(variant))
    for label, phase in phases.items():
        per_node = phase.ranks_per_node or phase.world_size
        nodes = phase.world_size // per_node
        end = f"--nproc-per-node {per_node} {SCRIPT}"
        if len(phases) > 1:
            end += f" {label}"
        if nodes == 1:
            lines.append(f"torchrun --standalone --local-addr 127.0.0.1 {end}")
            continue
        for node in reversed(range(nodes)):
            agent = f"--nnodes {nodes} --node-rank {node} --master-addr 127.0.0.1"
            lines.append(f"torchrun {agent} {end}")
            if node > 0:
                lines[-1] += " &"
        lines.append("wait")
    return lines


def script(case: Case, result: Result) -> str:
    """For the device on which `result` was seen."""
    device, driver = result.device or "cpu", _driver(case, result)

    def read(module: str) -> str | None:
        if module == _DRIVER:
            return driver
        return _text_of(case, module)

    inlined = Inlined(_DRIVER, "scenario", read)
    # A reader wants the report's own steps first, and the comparison's many lines last.
    last = {m for m in inlined.sources if m.startswith(f"{FIXTURES.name}.reference")}
    last.add(FIXTURES.name)
    others = sorted(set(inlined.sources) - {_DRIVER, "scenario"}, key=lambda m: (m in last, m))
    sections = [
        f"{_comment(inlined.sources[module].summary or module, '# --- ')}\n\n{text}"
        for module in inlined.order(["scenario", *others, _DRIVER])
        if (text := inlined.text(module))
    ]
    imports = inlined.imports()
    standard = [line for package, line in imports if package in sys.stdlib_module_names]
    libraries = [line for _, line in imports if line not in standard]
    variables = case.spec_of(result.variant).variables_on(device)
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    head = [
        _docstring(case, result.variant),
        "from __future__ import annotations",
        "\n".join(standard),
        _setting({**_OFFLINE, **no_gpu, **variables}),
        "\n".join(libraries),
    ]
    return "\n\n".join(["\n\n".join(head) + "\n", *sections])


def _text_of(case: Case, module: str) -> str | None:
    root = case.folder
    if module.partition(".")[0] == FIXTURES.name:
        root = FIXTURES.parent
    path = Path(root, *module.split("."))
    files = (file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file())
    return next((read_text(file) for file in files), None)


def _driver(case: Case, result: Result) -> str:
    declared = case.file.variants[result.variant]
    phases = _labelled(case.phases_of(result.variant))
    imports: list[str] = []
    preparation = []

    def imported(module: str, name: str) -> str:
        # Under an alias, which no name of the driver's own can hide.
        imports.append(f"from {module} import {name} as _{len(imports)}")
        return f"_{len(imports) - 1}"

    for shim in result.shims:
        home, _, name = shim.partition(".")
        if home == "scenario":
            call = imported(home, name)
        else:
            call = f"{imported(f'{FIXTURES.name}.shims', home)}.{name}"
        preparation += [_comment(case.file.shims[shim].why, "    # "), f"    {call}()"]
    if result.error and result.error.type == "Hang":
        seconds = declared.timeout or case.file.timeout
        preparation += [
            "    # A rank that hangs prints where it waits, and exits.",
            f"    faulthandler.dump_traceback_later({seconds:g}, exit=True)",
        ]
    calls: list[str] = []
    for label, phase in phases.items():
        arguments = "".join(f", {name}={_literal(value)}" for name, value in phase.params.items())
        calls += [
            f"    {'elif' if calls else 'if'} phase == {json.dumps(label)}:",
            f"        {imported('scenario', phase.function)}(ctx{arguments})",
        ]
    first = json.dumps(next(iter(phases)))
    return _LAUNCH.format(
        imports="".join(f"{line}\n" for line in imports),
        device=_DEVICES["cpu" if result.device in (None, "cpu") else "cuda"].format(
            backend=result.backend or "nccl"
        ),
        first=first,
        seed=rank_seeds(result.seed, 1)[0],
        preparation="".join(f"{line}\n" for line in preparation),
        calls="\n".join(calls),
        phases=", ".join(phases),
        default=first if len(phases) == 1 else '""',
    )


def _literal(value: object) -> str:
    """Unlike `repr`, it has a spelling for inf and nan."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_literal(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(value)


def _comment(text: str, start: str) -> str:
    return textwrap.fill(
        text, 100, initial_indent=start, subsequent_indent=start.rstrip("- ") + " "
    )


def _docstring(case: Case, variant: str) -> str:
    prose = [f"{case.file.title.rstrip('.')}.", case.file.variants[variant].about]
    usage = "\n".join(f"    {line}" for line in commands(case, variant))
    text = "\n\n".join([*(textwrap.fill(each, 96) for each in prose), usage])
    return '"""' + text.replace("\\", "\\\\").replace('"""', "'''") + '\n"""'


def _setting(variables: Mapping[str, str]) -> str:
    lines = []
    for name, value in variables.items():
        if is_secret(name, value):
            lines.append(f"# Set {name} in your shell.")
        else:
            lines.append(f"os.environ[{name!r}] = {value!r}")
    return "\n".join(["# Libraries read these as they are imported.", *lines])
