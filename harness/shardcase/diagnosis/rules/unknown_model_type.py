"""The installed library does not know the checkpoint's architecture."""

import re
from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight, stated, suggested
from shardcase.diagnosis.signs import Sign, claims
from shardcase.diagnosis.wording import Wording

ORDER = 90

_NOT_SERVED = (Weight.CERTAIN, "This release of vLLM has no implementation of the architecture.")
_STATED = {
    Wording("has model type '{type:name}' but Transformers does not recognize"): (
        Weight.CERTAIN,
        "The installed transformers has no model type {type!r}.",
    ),
    Wording("Unrecognized configuration class {:text} to build an AutoTokenizer"): (
        Weight.CERTAIN,
        "No tokenizer is registered for the model's configuration.",
    ),
    Wording("Tokenizer class {tokenizer:name} does not exist or is not currently imported"): (
        Weight.LIKELY,
        "The installed transformers has no {tokenizer}.",
    ),
    Wording("Model architectures [{:text}] are not supported for now"): (
        Weight.CERTAIN,
        "The serving engine has no implementation of this architecture.",
    ),
    Wording("contains custom code which must be executed to correctly load the model"): (
        Weight.POSSIBLE,
        "The architecture is defined by the checkpoint's own code, not by transformers.",
    ),
    Wording("'rope_scaling' must be a dictionary with {:text}two fields"): (
        Weight.LIKELY,
        "config.json has a kind of rope_scaling that is newer than the installed transformers.",
    ),
    Wording("requires you to execute the {:word} file in that repo"): (
        Weight.POSSIBLE,
        "The architecture is defined by the checkpoint's own code, not by transformers.",
    ),
    Wording("unknown model architecture: '{type:word}"): (
        Weight.CERTAIN,
        "The engine has no implementation of {type!r}.",
    ),
    Wording("is not supported anymore. Please use an older version of vLLM"): _NOT_SERVED,
    Wording("is not supported in-tree anymore"): _NOT_SERVED,
    Wording("has no vLLM implementation"): _NOT_SERVED,
    Wording("GGUF model with architecture {type:name} is not supported yet"): (
        Weight.CERTAIN,
        "The installed transformers cannot read {type!r} from GGUF.",
    ),
    Wording("No module named 'transformers.models.{type:word}"): (
        Weight.LIKELY,
        "The installed transformers has no models.{type}.",
    ),
    **{
        Wording(f"Unrecognized {part} in"): (
            Weight.POSSIBLE,
            f"The installed transformers has no such {part}, or the folder does not name one.",
        )
        for part in ("processing class", "image processor", "video processor", "feature extractor")
    },
    Wording("data did not match any variant of untagged enum"): (
        Weight.POSSIBLE,
        "tokenizer.json is in a newer format than the installed tokenizers reads.",
    ),
}
_OTHER_CLASS = {
    Wording("Unrecognized configuration class {:text} for this kind of AutoModel"): (
        Weight.CERTAIN,
        "The model's configuration is not registered with this Auto class.",
    ),
}
_NO_TYPE = {
    Wording("Should have a 'model_type' key in its"): (
        Weight.LIKELY,
        "config.json names no model_type. The same is said when the folder has no config.json.",
    ),
}
_IMPORTS = tuple(
    Wording(template.replace("LIBRARY", library))
    for library in ("transformers", "diffusers")
    for template in (
        "cannot import name '{name:name}' from 'LIBRARY'",
        "module 'LIBRARY' has no attribute '{name:word}",
    )
)
_TABLE = (Wording("CONFIG_MAPPING["), Wording("MAPPING_NAMES["))
_KEY = Wording("KeyError: '{key:word}'")
_OF_A_TRAINER = (
    Sign(
        r"[Pp]rocessor was not found",
        "LLaMA-Factory could not load the model's processor, most often because transformers is "
        "older than the model.",
        "The reason is above, after 'Failed to load processor'. Upgrade transformers, "
        "check the folder for preprocessor_config.json, and check that `template` is this model's.",
    ),
    Sign(
        r"(?:model_type:|Template) '?(?P<name>[\w.-]+)'? (?:not in \[|does not exist)",
        "This release of the trainer does not know {name!r}.",
        "Check the name against its list of models, or upgrade the trainer.",
    ),
)
WORDINGS = (*_STATED, *_OTHER_CLASS, *_NO_TYPE, *_IMPORTS, *_TABLE, _KEY)

_UNKNOWN = (
    r"(?:unknown|unsupported|unrecognized) (?:model.type|(?:model )?architecture)"
    r"|(?:model(?:.type)?|architecture):? \S+ (?:is )?not (?:yet |currently )?supported"
    r"(?! (?:on|with))|^\S+ isn't supported yet"
)
_OF_A_MODEL = r"[a-z\d]For[A-Z]|\d\w*(?:Config|Model|Tokenizer|Processor)|\wPipeline"
_REMEDY = (
    "Install the release that config.json's transformers_version names, or a newer one. If the "
    "checkpoint brings its own modelling code and you trust it, pass trust_remote_code=True, with "
    "an Auto class that its auto_map lists."
)
_USE_ITS_CLASS = (
    "Load it with the class under `architectures` in config.json, or that kind's Auto class. A "
    "multimodal or encoder-decoder model is no AutoModelForCausalLM."
)
_CHECK_THE_FOLDER = "Check that the path is the model's own folder, with its config.json."


def examine(evidence: Evidence) -> Iterator[Claim]:
    log = evidence.log
    yield from stated(log, _STATED, _REMEDY)
    yield from stated(log, _OTHER_CLASS, f"{_USE_ITS_CLASS} Otherwise: {_REMEDY}")
    yield from stated(log, _NO_TYPE, f"{_CHECK_THE_FOLDER} Otherwise: {_REMEDY}")
    yield from claims(evidence, _OF_A_TRAINER)
    yield from suggested(evidence, _REMEDY, _UNKNOWN)
    for fields in log.said(*_IMPORTS):
        if re.search(_OF_A_MODEL, fields["name"]):
            yield Claim(Weight.LIKELY, f"The installed release has no {fields['name']}.", _REMEDY)
    places = ("configuration_auto.py:__getitem__", "configuration_auto.py:_LazyConfigMapping")
    if any(map(log.passed_through, places)) or log.said(*_TABLE):
        for fields in log.said(_KEY)[-1:]:
            explanation = f"The installed transformers has no model type {fields['key']!r}."
            yield Claim(Weight.CERTAIN, explanation, _REMEDY)
