"""The folders in which libraries keep what they download and compile.

What one launch adds to them is there for the next launch of the same command, so that nothing is
fetched or built again. The user's own caches are read, and stay as they are.
"""

import getpass
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

VARIABLES = (
    "XDG_CACHE_HOME",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "HF_MODULES_CACHE",
    "TRANSFORMERS_CACHE",
    "MODELSCOPE_CACHE",
    "TIKTOKEN_CACHE_DIR",
    "TORCH_HOME",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "NLTK_DATA",
)
_IN_HOME = (".cache", ".triton", ".nv", ".cupy", ".keras", "nltk_data")
_DOWNLOADS = ("huggingface", "modelscope", "torch", "kagglehub", "hub", "datasets")
_CHECKPOINT = re.compile("checkpoint|ckpt", re.IGNORECASE)


def folders(own: Sequence[str]) -> list[str]:
    """None lies in another, and none holds one of `own`, where a script's outputs are likely."""
    home, temporary = os.path.expanduser("~"), tempfile.gettempdir()
    named = [os.environ[name] for name in VARIABLES if os.environ.get(name)]
    named += [os.path.join(home, name) for name in _IN_HOME]
    named += [os.path.join(temporary, name) for name in (_inductors(), "data-gym-cache")]
    kept: list[Path] = []
    for folder in sorted(Path(name).expanduser().resolve() for name in named):
        holds_more = any(
            Path(path).resolve().is_relative_to(folder) for path in [*own, home, temporary]
        )
        if not (holds_more or any(map(folder.is_relative_to, kept))):
            kept.append(folder)
    return [str(folder) for folder in kept]


def _inductors() -> str:
    try:
        return f"torchinductor_{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return f"torchinductor_uid_{os.getuid()}"


def outputs_in(added: Path, cache: str, arguments: Sequence[str]) -> list[Path]:
    """The folders of a cache in which a script has saved its own work, as some do in `~/.cache`.

    The next launch must not find those. `added` holds what was written in the cache.
    """
    if not added.is_dir():
        return []
    outputs = []
    for entry in added.iterdir():
        if entry.is_symlink() or entry.name in _DOWNLOADS or "--" in entry.name:  # models--gpt2
            continue
        named = any(Path(path).is_relative_to(Path(cache, entry.name)) for path in arguments)
        names = [entry.name]
        for _, inner, files in os.walk(entry):
            names += inner + files
        if named or any(map(_CHECKPOINT.search, names)):
            outputs.append(entry)
    return outputs
