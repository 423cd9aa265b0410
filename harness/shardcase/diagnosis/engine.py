"""Finds a log's first failure, runs every rule, and ranks the findings that bear on it."""

import io
import pkgutil
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType
from typing import BinaryIO

from shardcase._support.masking import masked
from shardcase.diagnosis import context, mismatches, partitions, rules
from shardcase.diagnosis.checkpoints.description import Checkpoint
from shardcase.diagnosis.corpus import Entry, known_cases
from shardcase.diagnosis.failure import Failure, Manner, first_failure
from shardcase.diagnosis.findings import Claim, Evidence, Finding, Weight
from shardcase.diagnosis.log import Log, read_log
from shardcase.diagnosis.sources import Source

# Errors whose reason a library prints before them, or a scheduler after.
_OF_A_LOAD = re.compile(
    r"state_dict|from_pretrained|ignore_mismatched_sizes|above report"
    r"|\bin _?load_\w*(?:model|check)"
    r"|(?:load|resum)\w*[ _](?:\w+[ _]){0,3}(?:checkpoint|ckpt|weights)|load_path|client_s"
)
_OF_THE_SYSTEM = re.compile(r"NCCL|nccl|DataLoader worker|Dist\w+Error|[sS]ocket|CUDA error")


@dataclass(frozen=True)
class Diagnosis:
    failure: Failure | None
    findings: list[Finding]
    """Likeliest first."""
    set_aside: list[Finding]
    """What other messages point to, which did not end the job."""


def load_rules() -> dict[str, ModuleType]:
    """Each rule by its kind, which is its module's name."""
    names = [module.name for module in pkgutil.iter_modules(rules.__path__)]
    return {name.replace("_", "-"): import_module(f"{rules.__name__}.{name}") for name in names}


def diagnose(
    stream: BinaryIO, name: str, corpus: list[Entry], checkpoint: Checkpoint | None = None
) -> list[Finding]:
    """The findings of one log, likeliest first."""
    return diagnose_job([Source(stream, name)], corpus, checkpoint).findings


def diagnose_job(
    sources: Iterable[Source], corpus: list[Entry], checkpoint: Checkpoint | None = None
) -> Diagnosis:
    """Read all of a job's logs in one pass, and explain its first failure."""
    by_kind = dict(sorted(load_rules().items(), key=lambda item: item[1].ORDER))
    readers = (context, mismatches, partitions, *by_kind.values())
    wordings = [wording for reader in readers for wording in getattr(reader, "WORDINGS", ())]
    error_types = {signature.type for entry in corpus for signature in entry.signatures}
    log = read_log(sources, wordings, error_types)
    failure = first_failure(log.job)
    findings = _examine(by_kind, Evidence(log, checkpoint, failure))
    set_aside: list[Finding] = []
    if findings and failure and failure.manner is not Manner.UNTOLD:
        # A warning or a caught error can fit a rule too, so the rules see the failure by itself.
        alone = Evidence(_failure_alone(log, failure), checkpoint, failure)
        own = {finding.kind for finding in _examine(by_kind, alone)}
        kept = []
        for finding in findings:
            if finding.kind in own:
                kept.append(finding)
            elif not _may_explain(by_kind[finding.kind], failure):
                set_aside.append(finding)
            elif failure.manner is Manner.RAISED:
                kept.append(finding)
            else:
                kept.append(_doubted(finding))
        findings = kept
    return Diagnosis(failure, _with_cases(log, corpus, findings, set(by_kind)), set_aside)


def _failure_alone(log: Log, failure: Failure) -> Log:
    """A log of only the failure's tracebacks, which still knows the run's settings."""
    text = f"The failure:\n{failure.text}".encode(errors="replace")
    alone = read_log([Source(io.BytesIO(text), "")], log.messages)
    alone.messages |= {wording: log.messages[wording] for wording in context.WORDINGS}
    alone.frames = alone.frames or log.frames
    return alone


def _examine(by_kind: dict[str, ModuleType], evidence: Evidence) -> list[Finding]:
    """Each rule's weightiest claim. Guesses are dropped where any rule knows better."""
    findings = []
    for kind, rule in by_kind.items():
        claims: list[Claim] = list(rule.examine(evidence))
        if claims:
            best = max(claims, key=lambda claim: claim.weight)
            # An explanation may quote the log, and users paste it into public reports.
            best = replace(best, explanation=masked(best.explanation))
            findings.append(Finding(kind, best))
    if any(finding.claim.weight > Weight.REMOTE for finding in findings):
        return [finding for finding in findings if not finding.claim.guessed]
    return findings


def _may_explain(rule: ModuleType, failure: Failure) -> bool:
    """Whether a cause that shows only outside the failure's traceback can still be its cause."""
    if getattr(rule, "OF_THE_SYSTEM", False):
        return failure.manner is not Manner.RAISED or bool(_OF_THE_SYSTEM.search(failure.text))
    return failure.manner is Manner.RAISED and bool(_OF_A_LOAD.search(failure.text))


def _doubted(finding: Finding) -> Finding:
    weight = min(finding.claim.weight, Weight.POSSIBLE)
    return replace(finding, claim=replace(finding.claim, weight=weight))


def _with_cases(
    log: Log, corpus: list[Entry], findings: list[Finding], kinds: set[str]
) -> list[Finding]:
    """The findings with their related cases, and the cases that match, weightiest first."""
    known = list(known_cases(log, corpus, findings, kinds))
    matched = {finding.cases[0] for finding in known}
    ranked = sorted(corpus, key=lambda entry: entry.id not in matched)
    related = [
        replace(finding, cases=tuple(entry.id for entry in ranked if finding.kind in entry.tags))
        for finding in findings
    ]
    return sorted([*related, *known], key=lambda finding: -finding.claim.weight)
