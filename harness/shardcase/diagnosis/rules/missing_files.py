"""Files of the checkpoint are absent, or were not written or copied to their end."""

import re
from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight, stated, suggested
from shardcase.diagnosis.sharding import read_sharding
from shardcase.diagnosis.wording import Wording

ORDER = 55

_NO_MATCH = "The loader found no checkpoint file: the path is wrong, or the files' extension is."
_NO_TRACKER = (
    "The file that names the latest step is not there. Loaders want the checkpoint's root."
)
_CUT = (Weight.CERTAIN, "A weights file ends early: its save, download or copy did not finish.")
_POINTER = (Weight.LIKELY, "A weights file holds something else, most often a Git LFS pointer.")
_PAGE = (Weight.LIKELY, "A weights file holds a web page: the download got an error or a login.")
_DAMAGED = (Weight.LIKELY, "A weights file is damaged, as by an interrupted save or download.")
_STATED = {
    Wording("Loading a checkpoint for MP=0 "): (
        Weight.CERTAIN,
        f"MP=0 is the count of files matched. {_NO_MATCH}",
    ),
    Wording("AssertionError: no checkpoint files found in"): (Weight.CERTAIN, _NO_MATCH),
    Wording("Error no file named {file:word}"): (Weight.CERTAIN, "The folder has no {file}."),
    Wording("does not appear to have a file named {file:word}"): (
        Weight.CERTAIN,
        "The checkpoint lacks the file {file}",
    ),
    Wording("Can't find '{file:name}.json' at"): (Weight.CERTAIN, "The folder has no {file}.json."),
    Wording("Can't find weights for {:text} in the Hugging Face Hub"): (Weight.CERTAIN, _NO_MATCH),
    Wording("Can't find a valid checkpoint at"): (Weight.LIKELY, _NO_MATCH),
    Wording("is not a local folder and is not a valid model identifier"): (
        Weight.LIKELY,
        _NO_MATCH,
    ),
    Wording("FileNotFoundError: can't find {:text}files in directory"): (Weight.CERTAIN, _NO_MATCH),
    Wording("FileNotFoundError: can't find model states file"): (Weight.CERTAIN, _NO_MATCH),
    Wording("FileNotFoundError: Directory '{:text}' doesn't exist"): (Weight.LIKELY, _NO_MATCH),
    Wording(
        "Expected {saved:int} of '*_optim_states.pt' under {:text} but found {found:int} files"
    ): (
        Weight.CERTAIN,
        "The optimizer was saved by {saved} ranks, and {found} of their files are there.",
    ),
    Wording("is different from saved mp_world_size {saved:last}"): (
        Weight.LIKELY,
        "The model was saved as {saved} shards, and the folder holds another number.",
    ),
    Wording("Unable to find 'latest' file at"): (Weight.LIKELY, _NO_TRACKER),
    Wording("could not find the metadata file"): (Weight.LIKELY, _NO_TRACKER),
    Wording("The following zero checkpoints paths are missing"): (
        Weight.POSSIBLE,
        "Some of ZeRO's optimizer shards are not there.",
    ),
    Wording("Saved fp32 weights are required for this checkpoint load"): (
        Weight.LIKELY,
        "DeepSpeed found the model's file, and not ZeRO's optimizer shards beside it.",
    ),
    Wording("CheckpointingException: {:text}is not a distributed checkpoint"): (
        Weight.LIKELY,
        "The folder has no metadata.json: its save did not finish, or it is not a step's folder.",
    ),
    Wording("OSError: Unable to load weights from pytorch checkpoint file"): (
        Weight.POSSIBLE,
        "torch cannot read a weights file, most often because it is empty or cut short.",
    ),
    Wording("OSError: Unable to load weights from checkpoint file"): (
        Weight.POSSIBLE,
        "A weights file cannot be read, most often because it is empty or cut short.",
    ),
    Wording("OSError: You seem to have cloned a repository without having git-lfs"): (
        Weight.CERTAIN,
        "A weights file is a Git LFS pointer.",
    ),
    Wording("PytorchStreamReader failed reading zip archive"): _CUT,
    Wording("MetadataIncompleteBuffer"): _CUT,
    Wording("incomplete metadata, file not fully covered"): _CUT,
    Wording("deserializing header: InvalidHeaderLength"): _CUT,
    Wording("deserializing header: invalid header length"): _CUT,
    Wording("deserializing header: HeaderTooSmall"): _CUT,
    Wording("deserializing header: header too small"): _CUT,
    Wording("deserializing header: HeaderTooLarge"): _POINTER,
    Wording("deserializing header: header too large"): _POINTER,
    Wording("invalid load key, 'v'"): _POINTER,
    Wording("invalid load key, '<'"): _PAGE,
    # The same characters, to torch's weights-only unpickler.
    Wording("Unsupported operand 118"): _POINTER,
    Wording("Unsupported operand 60"): _PAGE,
    Wording("invalid load key, '/x00'"): _DAMAGED,
    Wording("Unsupported operand 0"): _DAMAGED,
    Wording("deserializing header: InvalidHeader"): _DAMAGED,
    Wording("deserializing header: invalid JSON in header"): _DAMAGED,
    Wording("deserializing header: invalid UTF-8 in header"): _DAMAGED,
    Wording("PytorchStreamReader failed reading file"): _DAMAGED,
    Wording("PytorchStreamReader failed locating file data"): _DAMAGED,
    Wording("RuntimeError: storage has wrong"): _DAMAGED,
    Wording("Unable to {:text}open file (truncated file"): _CUT,
    Wording("data is not within the file bounds"): _CUT,
    Wording("Compressed file ended before the end-of-stream marker"): _CUT,
    Wording("open file (file signature not found)"): _DAMAGED,
    Wording("BadZipFile: File is not a zip file"): (Weight.POSSIBLE, _DAMAGED[1]),
    Wording("model_proto->ParseFromArray"): (
        Weight.LIKELY,
        "tokenizer.model cannot be parsed, most often because it is a Git LFS pointer.",
    ),
    Wording("UnpicklingError: pickle data was truncated"): _CUT,
    Wording("unexpected EOF. The file might be corrupted"): _CUT,
    Wording("unexpected EOF, expected {more:int} more bytes"): (
        Weight.CERTAIN,
        "A weights file ends {more} bytes early: its save, download or copy did not finish.",
    ),
    Wording("file should be of size {whole:int} but has size {size:last}"): (
        Weight.CERTAIN,
        "A download has {size} of its {whole} bytes.",
    ),
    Wording("Cannot find any safetensors model weights with"): (Weight.CERTAIN, _NO_MATCH),
    Wording("Can't find a checkpoint index"): (Weight.CERTAIN, _NO_MATCH),
    Wording("seems a bogus DeepSpeed checkpoint folder"): (Weight.CERTAIN, _NO_MATCH),
    Wording("No checkpoint found in load directory"): (Weight.CERTAIN, _NO_MATCH),
    Wording("Could not find checkpoint files"): (Weight.CERTAIN, _NO_MATCH),
    Wording("Missing ZeRO-3 checkpoint file for"): (Weight.LIKELY, "A rank's shard is not there."),
    Wording("Missing ZeRO optimizer checkpoint for"): (
        Weight.LIKELY,
        "A rank's shard is not there.",
    ),
    Wording("Expert checkpoint file not found"): (Weight.LIKELY, "An expert's file is not there."),
    Wording("make sure you don't have a local directory with the same name"): (
        Weight.POSSIBLE,
        "The folder lacks a file that the loader needs, or the hub could not be reached.",
    ),
    Wording("find {:aside} in the cached files"): (
        Weight.POSSIBLE,
        "The file is not in the cache, and the hub could not be reached.",
    ),
    Wording(".json' is not a valid JSON file"): (Weight.LIKELY, "A JSON file is empty or damaged."),
    Wording("Protobuf parsing failed"): (Weight.POSSIBLE, _DAMAGED[1]),
    Wording("EOFError: Ran out of input"): (
        Weight.REMOTE,
        "A pickled file is empty or ends early.",
    ),
    Wording("Cannot find any model weights with"): (Weight.CERTAIN, _NO_MATCH),
    Wording("No valid checkpoint found in output directory"): (Weight.CERTAIN, _NO_MATCH),
    Wording("does not appear to have files named"): (
        Weight.CERTAIN,
        "The checkpoint lacks shards.",
    ),
    Wording("Repo id must be in the form 'repo_name' or 'namespace/repo_name': '/"): (
        Weight.LIKELY,
        "The path is not a folder here, so it was taken for a name on the hub.",
    ),
    Wording("path to a directory containing a file named"): (Weight.LIKELY, _NO_MATCH),
    Wording("OSError: Incorrect path_or_model_id"): (Weight.LIKELY, _NO_MATCH),
}
# These errors say so only where they are raised.
_RAISED_IN = {
    (Wording("OSError: [Errno 22] Invalid argument"), "torch/serialization.py:__init__"): (
        "torch cannot find the end of a weights file's archive, as when the file is cut short."
    ),
    (Wording("EOFError"), "torch/serialization.py:_legacy_load"): (
        "A weights file is empty or ends early."
    ),
    (Wording("EOFError"), "torch/_weights_only_unpickler.py:load"): (
        "A weights file is empty or ends early."
    ),
    (Wording("TypeError: not a string"), "sentencepiece/__init__.py:LoadFromFile"): (
        "The folder has no tokenizer.model."
    ),
    (Wording("LocalEntryNotFoundError"), "peft/utils/save_and_load.py:load_peft_weights"): (
        "peft found no adapter_model file in the folder, and then none in the hub's cache."
    ),
}
_NO_SHARD = Wording("assert len(self.ckpt_list) > 0")
_ABSENT = Wording("No such file or directory: {path:line}")
WORDINGS = (*_STATED, *(wording for wording, _ in _RAISED_IN), _NO_SHARD, _ABSENT)

_WEIGHTS = re.compile(
    r"[\w.-]{1,100}\.(?:safetensors|pth|pt|bin|ckpt|distcp|gguf|onnx)(?:\.index\.json)?"
    r"|\.metadata\b|tokenizer\.model|(?:(?<=/)config|params|trainer_state|tokenizer)\.json"
)
_A_CHECKPOINT = (
    r"checkpoint|ckpt|weights? file|model (?:file|weights)|shards|safetensors"
    r"|file (?:\w+ ){1,3}corrupt"
    r"|\.(?:pth?|bin|gguf|onnx)\b"
)
_LOST = (
    r"corrupt|truncated|incomplete|not (?:be )?found|n.t exist|not a (?:\w+ )?file|checksum|damaged"
    r"|(?:n.t|unable to|failed to) (?:find|locate)|\bno .{1,40} found|files? (?:is|are) missing"
)
_NOT_OF_A_KEY = r"^(?!.*\b(?:keys?|tensors?|parameters?|variable|layer)\b)"
_REMEDY = (
    "Check the path, and that every node sees all of the files: `shardcase inspect DIR` lists the "
    "missing and truncated ones. Copy or download them again, or resume from an earlier step."
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    log, checkpoint = evidence.log, evidence.checkpoint
    if checkpoint and checkpoint.missing:
        yield Claim(Weight.CERTAIN, " ".join(checkpoint.missing[:3]), _REMEDY)
    yield from stated(log, _STATED, _REMEDY)
    yield from suggested(evidence, _REMEDY, _A_CHECKPOINT, _LOST, _NOT_OF_A_KEY)
    for (wording, place), explanation in _RAISED_IN.items():
        if log.said(wording) and log.passed_through(place):
            yield Claim(Weight.LIKELY, explanation, _REMEDY)
    # A rank beyond the saved ones finds no shard either, though nothing was lost.
    doubt = "It was lost, or more ranks run than were saved: `--checkpoint DIR` would settle it."
    if checkpoint:
        doubt = "The checkpoint is whole here, but another node may not see all of it."
    if log.said(_NO_SHARD):
        weight = Weight.REMOTE if checkpoint else Weight.POSSIBLE
        yield Claim(weight, f"A rank found no model file. {doubt}", _REMEDY)
    for fields in log.said(_ABSENT):
        if file := _WEIGHTS.search(fields["path"]):
            if "_world_size_" in file[0]:
                yield Claim(Weight.POSSIBLE, f"{file[0]} is not there. {doubt}", _REMEDY)
            elif re.search(r"_rank_0*[1-9]", fields["path"]):
                weight = Weight.LIKELY
                if checkpoint or _has_too_few_shards(evidence):
                    weight = Weight.REMOTE
                yield Claim(weight, f"{file[0]} is not there. {doubt}", _REMEDY)
            else:
                yield Claim(Weight.LIKELY, f"{file[0]} is not there.", _REMEDY)


def _has_too_few_shards(evidence: Evidence) -> bool:
    sharding = read_sharding(evidence)
    return bool(sharding and sharding.weight is Weight.CERTAIN and sharding.ratio < 1)
