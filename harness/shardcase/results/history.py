"""Where the built-in cases have given their expected verdicts, from the committed results."""

import json
from functools import cache

from shardcase._support import paths
from shardcase.corpus.loading import Case
from shardcase.corpus.schema import TriggerSignature
from shardcase.launch.devices import covers
from shardcase.launch.options import BACKENDS, DEVICES, Device


@cache
def _as_expected() -> set[tuple[str, str, str, str]]:
    """Each case, variant, device and backend."""
    return {
        (result["case"], result["variant"], result["device"], result["backend"])
        for file in paths.data("results").glob("*/results.json")
        for result in json.loads(file.read_bytes())["results"]
        if result["as_expected"]
    }


def has_run(
    case: Case, variant: str, device: Device, signature: TriggerSignature | None = None
) -> bool:
    """A team's own case has no committed results, so its `run_on` is taken at its word."""
    if case.folder.parent != paths.data("cases"):
        return device in case.file.run_on
    backends = signature.backends if signature else ("gloo", "nccl")
    return any((case.id, variant, device, backend) in _as_expected() for backend in backends)


def devices(case: Case) -> list[Device]:
    """Those on which every variant has run as expected."""
    return [d for d in DEVICES if all(has_run(case, name, d) for name in case.file.variants)]


def summary(case: Case, device: Device) -> str:
    """Its triggers' fidelity on the device, and how much of it has run there."""
    variants = case.file.variants
    backends = ("nccl",) if device == "emulated" else BACKENDS
    declared = [variant for variant in variants.values() if covers(variant.devices, device)]
    signed = (variant.signature_on(device, backend) for variant in declared for backend in backends)
    fidelities = {signature.fidelity for signature in signed if signature}
    if not fidelities:
        return "not declared"
    ran = sum(has_run(case, name, device) for name in variants)
    if ran == len(variants):
        state = "run"
    elif ran:
        state = f"{ran} of {len(variants)} run"
    else:
        state = "never run"
    return f"{' and '.join(sorted(fidelities))}, {state}"
