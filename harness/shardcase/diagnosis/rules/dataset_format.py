"""The data set is empty, cannot be read, or lacks the fields that the trainer looks for."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 114

_COLUMNS = (
    "Print one row as it is loaded, and give it the fields that the trainer expects, or map them: "
    "`columns` and `formatting` in LLaMA-Factory's dataset_info.json, --columns in ms-swift, "
    "dataset_text_field in trl."
)
_UNUSED = (
    "Tokenize the data set first, so that its columns have the names of forward()'s arguments, or "
    "set remove_unused_columns=False."
)
_USUAL_FIELDS = (
    "instruction|input|output|messages|conversations|prompt|completion|response|chosen|rejected"
    "|text|content|role|from|query"
)
_SIGNS = (
    Sign(
        r"Cannot find (?:valid|sufficient) sampl|Failed to retrieve the dataset",
        "Preprocessing left no usable row.",
        f"The warnings above say why rows were dropped, and a length limit drops some. {_COLUMNS}",
    ),
    Sign(
        r"Undefined dataset \S+ in|Cannot open \S*dataset_info\.json",
        "LLaMA-Factory does not find the data set in a dataset_info.json.",
        "Add it to the dataset_info.json under dataset_dir, and check that this is valid JSON.",
        Weight.CERTAIN,
    ),
    Sign(
        r"The dataset is not applicable in the current training stage",
        "The data set is of pairs where the stage wants single answers, or the reverse.",
        "Reward and preference stages need `ranking: true` with chosen and rejected columns.",
        Weight.CERTAIN,
    ),
    Sign(
        r"No columns in the dataset match the model's forward|The batch received was empty",
        "Trainer dropped every column, since none is an argument of the model's forward().",
        _UNUSED,
        Weight.CERTAIN,
    ),
    Sign(
        r"Invalid key: \d+ is out of bounds for size 0",
        "The data set has no rows, most often because Trainer dropped every column as unused.",
        _UNUSED,
    ),
    Sign(
        r"should supply an encoding or a list of encodings|have to specify (?:either|exactly one)"
        r".{0,20} (?:decoder_)?input_ids|must specify exactly one of input_ids",
        "The batch has no token ids.",
        f"{_UNUSED} An encoder-decoder also needs labels or decoder_input_ids.",
        Weight.POSSIBLE,
    ),
    Sign(
        r"num_samples should be a positive integer value, but got num_samples=0"
        r"|corresponds to no data|no sample to consume|no samples left to consume",
        "The data set, or this split of it, is empty.",
        "Check its path, the split's share, and what filtering or packing leaves of it.",
    ),
    Sign(
        r"DatasetGeneration\w*Error|ArrowInvalid|ArrowTypeError|Couldn't cast (?:array|\w+:)",
        "datasets could not put the rows into one table.",
        "Check that each file is valid, and that a field has one type in every row and file.",
    ),
    Sign(
        r"chat_template is not set|does not have a chat template",
        "The data are conversations, and the tokenizer has no chat template.",
        "Use the instruct model's tokenizer, or set tokenizer.chat_template.",
        Weight.CERTAIN,
    ),
    Sign(
        r"roles must alternate|System role not supported",
        "The chat template refuses the order or the roles of a conversation's messages.",
        "Make user and assistant alternate, and fold the system message into the first turn.",
        Weight.CERTAIN,
    ),
    Sign(
        rf"KeyError: '(?P<name>{_USUAL_FIELDS})'",
        "A row has no field {name!r}.",
        _COLUMNS,
        Weight.POSSIBLE,
    ),
    Sign(
        r"Column '?(?P<name>\w+)'? (?:not in the dataset|doesn't exist)",
        "The data set has no column {name!r}.",
        _COLUMNS,
    ),
    Sign(
        r"KeyError: (?P<name>'\w+'|None)",
        "A row was asked for the field {name}, which it lacks.",
        _COLUMNS,
        Weight.POSSIBLE,
        where=r"datasets/formatting/|/data/(?:aligner|converter)\.py",
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
