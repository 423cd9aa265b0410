"""The ways in which libraries say that a saved tensor, key or setting does not fit."""

import re
from dataclasses import dataclass, replace

from shardcase.diagnosis.log import Log
from shardcase.diagnosis.wording import Wording

Shape = tuple[int, ...]

_LOCAL = (
    # torch since 1.0; transformers and peft pass it on.
    Wording(
        "size mismatch for {name:name}: copying a param with shape {saved:shape} from checkpoint, "
        "the shape in current model is {wanted:shape}"
    ),
    # torch 0.4.1 printed the two shapes the wrong way round.
    Wording(
        "size mismatch for {name:name}: copying a param of {wanted:shape} from checkpoint, "
        "where the shape is {saved:shape}"
    ),
    Wording(
        "the parameter named '{name:name}', whose dimensions in the model are {wanted:shape} "
        "and whose dimensions in the checkpoint are {saved:shape}"
    ),
    # transformers 4 and peft, told to ignore mismatched sizes.
    Wording("{name:name}: found shape {saved:shape} in the checkpoint and {wanted:shape} in the"),
    # The load report of transformers 5.
    Wording(
        "{name:name}| MISMATCH | Reinit due to size mismatch{:name}: {saved:shape} "
        "vs model: {wanted:shape}"
    ),
    # fvcore and detectron2
    *(
        Wording(
            verb + " '{name:word}' {:name} incompatible shapes: {saved:shape} in the checkpoint "
            "but {wanted:shape} in the model"
        )
        for verb in ("Unable to load", "Skip loading parameter")
    ),
    # diffusers
    Wording("because {name:name} expected shape {wanted:shape}, but got {saved:shape}"),
    Wording(
        "because {name:name} expected shape tensor({:text}size={wanted:shape}{:text}, but got "
        "{saved:shape}"
    ),
    Wording(
        "Cannot load {name:name} because it has shape {saved:shape} in the checkpoint but shape "
        "{wanted:shape}"
    ),
    # transformers' Flax loader, MLX and vLLM
    Wording(
        "pretrained weight for {name:text} failed: checkpoint has shape {saved:shape} which is "
        "incompatible with the model shape {wanted:shape}"
    ),
    Wording(
        "xpected shape {wanted:shape} but received shape {saved:shape} for parameter {name:word}"
    ),
    Wording("Attempted to load {name:word} ({saved:shape} into parameter ({wanted:shape}"),
    # accelerate
    Wording(
        "Trying to set a tensor of shape {saved:shape} in '{name:name}' "
        "(which has shape {wanted:shape}"
    ),
)
# Distributed checkpoints, torch's and Megatron's, compare the shapes of whole tensors.
_GLOBAL = (
    Wording(
        "Size mismatch between saved {saved:shape} and current: {wanted:shape} for {name:word}"
    ),
    Wording(
        "Global shape mismatch for loaded ({saved:shape} and expected ({wanted:shape} "
        "tensor for key {name:word}"
    ),
)
# Some releases of transformers load one module at a time, so its class is all that names a tensor.
_MODULE = Wording("in loading state_dict for {module:name}: size mismatch for {name:word}:")
_SETTING = Wording(
    "{name:name} value from checkpoint ({saved:word}) is not equal to the {:name} "
    "argument value ({wanted:word})"
)
# A distributed checkpoint's loader stops at the first key that it lacks.
_FIRST_MISSING = Wording("Missing key in checkpoint state_dict: {key:word}")
# torch's list, SAT's list, and a row of the load report of transformers 5.
_MISSING = (
    Wording("Missing key(s) in state_dict: {keys:list}"),
    Wording("Missing keys for inference: [{keys:list}"),
    Wording("{key:name}| MISSING"),
    _FIRST_MISSING,
    # mmengine, transformers 4, peft, vLLM, and what scripts print of load_state_dict's result.
    Wording("missing keys in source state_dict: {keys:list}"),
    Wording("and are newly initialized: [{keys:list}"),
    Wording("missing adapter keys while loading the checkpoint: [{keys:list}"),
    Wording("weights were not initialized from checkpoint: {{keys:list}"),
    Wording("issing keys{:aside}[{keys:list}"),
    Wording("issing_keys{:aside}[{keys:list}"),
)
_UNEXPECTED = (
    Wording("Unexpected key(s) in state_dict: {keys:list}"),
    Wording("unexpected key '{key:word}' in state_dict"),
    Wording("found unexpected_keys! {:text}checkpoints: [{keys:list}"),
    Wording("{key:name}| UNEXPECTED"),
    Wording("unexpected key in source state_dict: {keys:list}"),
    Wording("were not used when initializing {:name}: [{keys:list}"),
    Wording("nexpected keys{:aside}[{keys:list}"),
    Wording("nexpected_keys{:aside}[{keys:list}"),
)
# A loader that walks the keys itself stops at the first that the other side lacks.
_LOOKED_UP = (
    Wording("KeyError: '{key:word}"),
    Wording("There is no module or parameter named '{key:word}"),
    Wording("does not have a parameter or a buffer named {key:word}"),
    Wording("does not contain tensor {key:word}"),
    Wording("Error: weight {key:name} does not exist"),
    Wording("contains a key '{key:name}' that does not exist in the loaded checkpoint"),
    Wording("key: {key:name} is not found in the checkpoint"),
)
_TENSOR = re.compile(r"\.(?:\w*weight\w*|bias|running_mean|qzeros|scales|g_idx|SCB)(?:\.|$)")
_TRAINING_STATE = re.compile(
    r"(?:^|\.)(?:optim(?:izers?)?(?:_state\w*)?|param_groups|(?:lr_)?schedulers?|data_?loader)\."
    r"|^state\..*\.step$|\.exp_avg(?:_sq)?$"
)

WORDINGS = (*_LOCAL, *_GLOBAL, _MODULE, _SETTING, *_MISSING, *_UNEXPECTED, *_LOOKED_UP)


@dataclass(frozen=True)
class Mismatch:
    name: str
    saved: Shape
    wanted: Shape
    is_global: bool = False
    repeats: bool = False
    """The log has the same line for another layer."""

    def __str__(self) -> str:
        return f"{self.name} is {list(self.saved)} in the checkpoint and {list(self.wanted)} here"


def mismatches(log: Log) -> list[Mismatch]:
    """One for each tensor: the layers of a model repeat, and so do the ranks of a job."""
    modules = {fields["name"]: fields["module"] for fields in log.said(_MODULE)}
    found: dict[tuple[str, Shape, Shape], Mismatch] = {}
    for wording in (*_LOCAL, *_GLOBAL):
        for fields in log.said(wording):
            name, saved, wanted = fields["name"], _shape(fields["saved"]), _shape(fields["wanted"])
            if "." not in name and name in modules:
                name = f"{modules[name]}.{name}"
            if saved != wanted:
                key = re.sub(r"\.(\d+|\{[\d,.]*\})(?=\.\w+\.)", ".N", name), saved, wanted
                line = Mismatch(name, saved, wanted, wording in _GLOBAL, repeats="{" in name)
                if found.setdefault(key, line).name != name:
                    found[key] = replace(found[key], repeats=True)
    return [found[key] for key in sorted(found)]


def changed_settings(log: Log, pattern: str) -> list[tuple[str, str, str]]:
    """Megatron's arguments that differ from the checkpoint's: name, saved value, current value."""
    return [
        (name[0], fields["saved"], fields["wanted"])
        for fields in log.said(_SETTING)
        if (name := re.search(f"(?:{pattern})$", fields["name"]))
    ]


def missing_keys(log: Log) -> list[str]:
    """The model's tensors that the checkpoint lacks."""
    return [key for key in _keys(log, _MISSING) if not _TRAINING_STATE.search(key)]


def missing_training_state(log: Log) -> list[str]:
    """The keys of an optimizer, a scheduler or a data loader that the checkpoint lacks."""
    return [key for key in _keys(log, _MISSING) if _TRAINING_STATE.search(key)]


def unexpected_keys(log: Log) -> list[str]:
    return _keys(log, _UNEXPECTED)


def failed_lookups(log: Log) -> list[str]:
    """Tensors that one side lacks, where the error does not say which side."""
    keys = filter(_TENSOR.search, _keys(log, _LOOKED_UP[:1]))
    return [*keys, *_keys(log, _LOOKED_UP[1:])]


def refused_keys(log: Log) -> bool:
    """Whether a loader raised over the keys. Others only report them, and go on."""
    return bool(log.said(*_MISSING[:2], _FIRST_MISSING, *_UNEXPECTED[:2]))


def ends_in_missing_keys(log: Log) -> bool:
    """Whether the log is cut before the point where torch would list the unexpected keys."""
    lists = [fields["keys"] for fields in log.said(_MISSING[0])]
    cut = [keys for keys in lists if len(keys) < 3000 and not re.search(r"[\"']\.(?!\.)", keys)]
    return bool(lists) and cut == lists and not unexpected_keys(log)


def lacks_the_start(missing: list[str]) -> bool:
    """Whether the list starts at the first layer, as it does when no name fits at all."""
    return bool(missing and re.fullmatch(r"\D*[01]?\D*\.weight", missing[0]))


def stops_at_first_key(log: Log) -> bool:
    return bool(log.said(_FIRST_MISSING))


def _keys(log: Log, wordings: tuple[Wording, ...]) -> list[str]:
    keys = []
    for fields in log.said(*wordings):
        if "key" in fields:
            keys.append(fields["key"].rstrip("."))
        else:
            quoted = re.findall(r"[\"']([\w.]+)[\"']", fields["keys"])
            # Without quotes, the last key runs into whatever follows it.
            keys += quoted or re.findall(r"(\w+\.[\w.]+),", fields["keys"])
    return list(dict.fromkeys(keys))


def _shape(text: str) -> Shape:
    return tuple(int(size) for size in re.findall(r"\d+", text))
