"""What the installed releases accept, read from their source. Nothing is imported."""

import ast
import json
import re
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path

from shardcase.environments.interpreter import Interpreter
from shardcase.preflight.arithmetic import Findings
from shardcase.preflight.files import AUTO, Config
from shardcase.preflight.launch import Launch
from shardcase.results.preflight import Problem, Remark

# The sections whose pydantic models forbid other keys, in the releases that have the model.
_STRICT = {
    "zero_optimization": ("zero/config.py", "DeepSpeedZeroConfig"),
    "zero_optimization.offload_param": (
        "zero/offload_config.py",
        "DeepSpeedZeroOffloadParamConfig",
    ),
    "zero_optimization.offload_optimizer": (
        "zero/offload_config.py",
        "DeepSpeedZeroOffloadOptimizerConfig",
    ),
    "fp16": ("precision_config.py", "DeepSpeedFP16Config"),
    "bf16": ("precision_config.py", "DeepSpeedBF16Config"),
    "bfloat16": ("precision_config.py", "DeepSpeedBF16Config"),
}
_REMOVED = {"": "_REMOVED_TOP_LEVEL_CONFIG_KEYS", "zero_optimization.": "_REMOVED_ZERO_CONFIG_KEYS"}
_PASSED_ON = ("optimizer.params.", "scheduler.params.")
_COMMENT = re.compile(r"\W|_|comment")
_NAMED = re.compile(r"""["']-{0,2}(\w+)["']|^    (\w+)(?::| =)""", re.MULTILINE)


class Release:
    """One library in an environment. It is false if that has no such library."""

    def __init__(self, interpreter: Interpreter | None, name: str) -> None:
        self.label = f"{name} {interpreter and interpreter.version_of(name)}"
        folders = (Path(entry, name) for entry in (interpreter.search_path if interpreter else ()))
        self.folder = next((f for f in folders if (f / "__init__.py").is_file()), None)

    def __bool__(self) -> bool:
        return self.folder is not None

    def source(self, *patterns: str) -> str:
        files = (f for p in patterns for f in (self.folder.glob(p) if self.folder else ()))
        return "\n".join(file.read_text("utf-8") for file in files)

    def names(self, *patterns: str) -> set[str]:
        """Every string that could be a key, and every field."""
        return {a or b for a, b in _NAMED.findall(self.source(*patterns))}

    def fields(self, file: str, *classes: str) -> set[str]:
        """Their fields, with the aliases."""
        found = set()
        for node in ast.parse(self.source(file)).body:
            if isinstance(node, ast.ClassDef) and node.name in classes:
                for line in node.body:
                    if isinstance(line, ast.AnnAssign | ast.Assign):
                        text = ast.unparse(line)
                        found |= {re.split(r"\W", text)[0], *re.findall(r"alias='(\w+)'", text)}
        return found

    def table_keys(self, file: str, name: str) -> set[str]:
        table = re.search(rf"(?ms)^{name} = \{{.*?^\}}", self.source(file))
        return set(re.findall(r'(?m)^    "(\w+)":', table[0] if table else ""))


def check(launch: Launch, interpreter: Interpreter | None) -> Findings:
    deepspeed, accelerate = Release(interpreter, "deepspeed"), Release(interpreter, "accelerate")
    if launch.deepspeed and launch.deepspeed.text:
        yield from _strict_json(launch.deepspeed)
        yield from _deepspeed(launch.deepspeed, deepspeed) if deepspeed else ()
    if launch.accelerate and accelerate:
        yield from _accelerate(launch.accelerate, accelerate)


def ignored(file: Config, release: Release) -> list[str]:
    """The keys of DeepSpeed's file that its source never names."""
    names = _deepspeed_names(release)
    keys = [key for key in file.paths() if not key.startswith(_PASSED_ON)]
    return [key for key in keys if key.rpartition(".")[2] not in names]


def _deepspeed_names(release: Release) -> set[str]:
    folders = ("", "*/", "*/*/", "*/*/*/")
    files = [f"{folder}{name}" for folder in folders for name in ("*config.py", "constants.py")]
    return release.names(*files, "module_inject/auto_ep_presets/base.py")


def _near(key: str, names: Collection[str]) -> Sequence[str]:
    lower = [name for name in names if name.islower()]
    return get_close_matches(key.rpartition(".")[2].lower(), lower, n=1, cutoff=0.8)


def _refused(file: Config, key: str, release: Release, names: Collection[str]) -> Problem:
    near = _near(key, names)
    return Problem(
        explanation=f"{file.place(key)}: {release.label} refuses the unknown key {key}.",
        remedy=f"Did you mean {near[0]}?" if near else "Remove it, or use a release that has it.",
    )


def _ignores(file: Config, key: str, release: Release, names: Collection[str]) -> Remark:
    near = "".join(f" Did you mean {name}?" for name in _near(key, names))
    return Remark(f"{file.place(key)}: {release.label} ignores the unknown key {key}.{near}")


def _deepspeed(file: Config, release: Release) -> Findings:
    settled: list[str] = []
    for above, table in _REMOVED.items():
        for name in sorted(release.table_keys("runtime/config.py", table)):
            if (key := above + name) in file.paths():
                settled.append(key)
                yield Problem(
                    explanation=f"{file.place(key)}: {release.label} has removed {key}, and "
                    "refuses a file that has it.",
                    remedy="Remove it, or use an earlier release.",
                )
    for section, (source, model) in _STRICT.items():
        fields = release.fields(f"runtime/{source}", model)
        inside = [key for key in file.paths() if key.rpartition(".")[0] == section]
        for key in inside if fields else ():
            # The models drop a value of "auto" before they look at its key.
            if (
                key.rpartition(".")[2] not in fields
                and key not in settled
                and file.get(key) != AUTO
            ):
                settled.append(key)
                yield _refused(file, key, release, fields)
        for name in sorted(fields & file.data.keys()) if section == "zero_optimization" else ():
            if name not in release.names("runtime/constants.py"):
                yield Remark(
                    f"{file.place(name)}: {name} is ignored here. It belongs in {section}."
                )
    names = _deepspeed_names(release)
    for key in ignored(file, release):
        if not any(f"{key}.".startswith(f"{known}.") for known in settled):
            settled.append(key)
            if not _COMMENT.match(key.rpartition(".")[2]):
                yield _ignores(file, key, release, names)


def _accelerate(file: Config, release: Release) -> Findings:
    fields = release.fields("commands/config/config_args.py", "BaseConfig", "ClusterConfig")
    names = release.names("commands/launch.py", "commands/config/cluster.py", "utils/launch.py")
    for key in file.paths():
        section, _, name = key.rpartition(".")
        prefixed = f"{section.removesuffix('config')}{name}"
        if not section and name not in fields | {"fp16", "dynamo_backend"}:
            yield _refused(file, key, release, fields)
        elif section in fields and not names & {name, prefixed}:
            yield _ignores(file, key, release, names)


def _strict_json(file: Config) -> Iterator[Remark]:
    if file.path.suffix in (".yaml", ".yml") or AUTO not in map(file.get, file.paths()):
        return
    try:
        json.loads(file.text)
    except json.JSONDecodeError as error:
        yield Remark(
            f"{file.path}:{error.lineno}: DeepSpeed can read this, but Trainer and accelerate, "
            'which fill in "auto", read strict JSON: no comments, and no trailing commas.'
        )
