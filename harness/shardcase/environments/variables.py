"""The environment variables that ranks start with."""

import os
import re

from shardcase.environments import bytecode, libraries, store
from shardcase.environments.interpreter import Interpreter
from shardcase.launch.options import Device
from shardcase.worker.extensions import OWN_FOLDER

_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "TRANSFORMERS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # On a GPU, transformers 5 would otherwise fetch kernels from the hub for every model.
    "USE_HUB_KERNELS": "0",
    "DO_NOT_TRACK": "1",
    "WANDB_MODE": "disabled",
    "TOKENIZERS_PARALLELISM": "false",
    # glibc then sends no DNS query, which also stops a hub client that has no offline switch.
    "RES_OPTIONS": "attempts:0",
}
# Old releases migrate a hub cache as they are imported, and datasets adds to it at every run.
SCRATCH = (
    "TMPDIR",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "MODELSCOPE_CACHE",
)
"""Each is pointed at a folder that goes when the ranks' server does."""
# What an outer launcher or scheduler says about *its* ranks would mislead libraries about ours.
_OUTER = re.compile(
    r"(SLURM|OMPI|PMI|PMIX|MV2|TORCHELASTIC|PET)_.*|(LOCAL_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)"
    r"|NCCL_(COMM_ID|HOSTID)"
    r"|(?i:(https?|all)_proxy)|PYTHONDONTWRITEBYTECODE|PYTHONOPTIMIZE|PYTEST_.*"
)
_OTHER_PYTHON = re.compile(r"PYTHON(PATH|HOME|WARNINGS)|VIRTUAL_ENV")


def base_variables(*, built: bool) -> dict[str, str]:
    """For an environment that shardcase `built`, or for a user's own, which keeps its path."""
    variables = {name: value for name, value in os.environ.items() if not _OUTER.fullmatch(name)}
    if built:
        variables = {n: value for n, value in variables.items() if not _OTHER_PYTHON.fullmatch(n)}
    elif path := variables.get("PYTHONPATH"):  # ranks work in another folder
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, path.split(os.pathsep)))
    return {
        **variables,
        **_OFFLINE,
        "OMP_NUM_THREADS": "1",
        "PYTHONPYCACHEPREFIX": str(bytecode.prefix()),
        "PYTHONUTF8": "1",
    }


def rank_variables(
    interpreter: Interpreter, device: Device, *, built: bool, script: bool
) -> dict[str, str]:
    variables = base_variables(built=built)
    if script:  # it keeps the network that it was written for, and has no case.toml to set more
        facts = libraries.of(interpreter.packages) if device == "cpu" else []
        variables = {
            **{name: value for each in facts for name, value in each.cpu_variables.items()},
            **{name: value for name, value in variables.items() if name not in _OFFLINE},
            # Each client of a TCPStore asks DNS for the loopback's name, and may stall on it.
            "RES_OPTIONS": "timeout:2 attempts:1",
            **{
                n: v for n, v in os.environ.items() if n in _OFFLINE or n.lower().endswith("_proxy")
            },
        }
    # Libraries that compile at run time need tools, such as ninja, and a folder to build in.
    extensions = str(store.extensions_of(interpreter.path) / interpreter.fingerprint)
    tools = [str(python.parent) for python in (interpreter.path, interpreter.over) if python]
    if built and not script:  # by default it is under TMPDIR, which goes with the server
        variables["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(extensions, "inductor")
    return variables | {
        "PATH": os.pathsep.join([*tools, os.environ.get("PATH", "")]),
        "TORCH_EXTENSIONS_DIR": extensions,
        OWN_FOLDER: extensions,
    }
