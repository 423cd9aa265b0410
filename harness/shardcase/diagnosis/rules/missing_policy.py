"""The library has no recipe for sharding or wrapping this architecture."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight, stated, suggested
from shardcase.diagnosis.wording import Wording

ORDER = 80

_AUTO_TP = (Weight.CERTAIN, "DeepSpeed found no tensor-parallel policy for the model's layers.")
_STATED = {
    Wording("Not able to determine model policy automatically"): _AUTO_TP,
    Wording("AutoTP not supported for model"): _AUTO_TP,
    Wording("No default policy found"): _AUTO_TP,
    Wording("Auto policy for {model:name} ({:name}) is not implemented"): (
        Weight.CERTAIN,
        "ShardFormer has no policy for {model}. It looks policies up by the class's full name.",
    ),
    Wording("Unable to instantiate model policy: 'NoneType'"): (
        Weight.CERTAIN,
        "The engine looked up a policy for the model's type and got None.",
    ),
    Wording("does not have a tensor parallel plan"): (
        Weight.CERTAIN,
        "The model's class has no tensor-parallel plan.",
    ),
    Wording("has no 'tp_plan'"): (
        Weight.CERTAIN,
        "The model's class has no tensor-parallel plan.",
    ),
    Wording("'_tp_plan' must be set on the model class"): (
        Weight.CERTAIN,
        "The model's class has no tensor-parallel plan.",
    ),
    Wording("needs to implement the '_no_split_modules' attribute"): (
        Weight.CERTAIN,
        "The model's class does not say which modules device_map must keep whole.",
    ),
    Wording("Injection policy layer'{layer:text}' not valid"): (
        Weight.CERTAIN,
        "injection_policy names {layer}, which the model does not have.",
    ),
    Wording("Unknown policy {:text} for model"): _AUTO_TP,
    Wording("Could not find the transformer layer class"): (
        Weight.LIKELY,
        "FSDP's wrapping policy names no layer class that this model has.",
    ),
}
_KEY = Wording("KeyError: '{key:word}'")
_LOOKUPS = (Wording("policy_map"), Wording("_POLICIES["), Wording("_POLICY_LIST["))
_ENGINE = Wording("ValueError: Unsupported model type {key:word}")
WORDINGS = (*_STATED, _KEY, *_LOOKUPS, _ENGINE)

_UNSUPPORTED = (
    r"not support (?:tensor|pipeline).parallel|(?:parallel\w*|sharded|sharding) is not supported"
    r"|no (?:\w+ )?(?:policy|plan) (?:found|for)"
)
_REMEDY = (
    "Use an engine or release that supports this architecture, or pass a policy written for it "
    "(injection_policy in DeepSpeed, a Policy in ShardFormer, the layer class for FSDP). Compare "
    "the output with the unsharded model's: a policy that does not fit can be silently wrong."
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    log = evidence.log
    yield from stated(log, _STATED, _REMEDY)
    yield from suggested(evidence, _REMEDY, _UNSUPPORTED, r"model|architecture|ForCausalLM")
    for fields in log.said(_KEY):
        explanation = f"The table of policies has no entry {fields['key']!r}."
        if log.said(*_LOOKUPS):
            weight = Weight.CERTAIN if len(log.said(_KEY)) == 1 else Weight.POSSIBLE
            yield Claim(weight, explanation, _REMEDY)
        elif fields["key"].startswith(("nopadding_", "padding_")):
            yield Claim(Weight.LIKELY, f"{explanation} ColossalAI's engine has such keys.", _REMEDY)
    if log.passed_through("deepspeed/inference/"):
        for fields in log.said(_ENGINE):
            yield Claim(Weight.CERTAIN, f"The engine has no policy for {fields['key']}.", _REMEDY)
