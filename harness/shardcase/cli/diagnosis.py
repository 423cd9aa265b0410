"""`diagnose` and `inspect`, which import nothing heavy."""

import shlex
import sys
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from shardcase._support.masking import masked
from shardcase.cli._shared import CaseDirs, JsonFlag, print_json, say
from shardcase.diagnosis.checkpoints import folders
from shardcase.diagnosis.corpus import read_corpus
from shardcase.diagnosis.engine import Diagnosis, diagnose_job
from shardcase.diagnosis.findings import Finding
from shardcase.diagnosis.sources import open_sources
from shardcase.errors import Exit


def diagnose(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="A failed job's log, a folder of its ranks' logs, or - for stdin."
        ),
    ],
    checkpoint: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The checkpoint that failed, to settle an ambiguous log."),
    ] = None,
    cases: CaseDirs = None,
    as_json: JsonFlag = False,
) -> None:
    """Explain a failed job from its log: which rank failed first, why, and the remedy."""
    corpus, warnings = read_corpus(cases or ())
    for warning in warnings:
        say(f"warning: {warning}")
    described = folders.inspect(checkpoint) if checkpoint else None
    diagnosis = diagnose_job(open_sources(file), corpus, described)
    if as_json:
        print_json(_job_document(diagnosis))
    else:
        _print_failure(diagnosis)
        _print(diagnosis.findings, cases or [])


def _job_document(diagnosis: Diagnosis) -> dict[str, object]:
    failure = diagnosis.failure
    waiting, absent = {}, []
    if failure and failure.standstill:
        waiting, absent = failure.standstill.waiting, failure.standstill.absent
    return {
        "failure": failure
        and {"rank": failure.rank, "type": failure.type, "message": failure.message},
        "findings": [_document(finding) for finding in diagnosis.findings],
        "followed": failure.followed if failure else [],
        "waiting": [{"collective": str(call), "ranks": ranks} for call, ranks in waiting.items()],
        "absent": absent,
        "set_aside": [finding.kind for finding in diagnosis.set_aside],
        "advice": failure and failure.advice,
    }


def _print_failure(diagnosis: Diagnosis) -> None:
    if not (failure := diagnosis.failure):
        return
    print("First failure" if failure.rank is None else f"First failure: rank {failure.rank}")
    _show(f"{failure.type}: {failure.message}".removesuffix(": "), lead="   Error      ")
    for fate in failure.followed:
        _show(fate, lead="   Then       ")
    for finding in diagnosis.set_aside:
        _show(f"A message that fits {finding.kind} did not end the job.", lead="   Set aside  ")
    if failure.advice:
        _show(failure.advice, lead="   Note       ")
    print()


def _document(finding: Finding) -> dict[str, object]:
    return {
        "kind": finding.kind,
        "confidence": finding.claim.weight.confidence,
        "explanation": finding.claim.explanation,
        "remedy": finding.claim.remedy,
        "cases": finding.cases,
    }


def _print(findings: list[Finding], roots: list[Path]) -> None:
    if not findings:
        _show("No findings: nothing in this log fits a cause that shardcase knows.")
    options = [word for folder in roots for word in ("--cases", str(folder))]
    for number, finding in enumerate(findings, 1):
        if number > 1:
            print()
        _show(f"{finding.kind} ({finding.claim.weight.confidence} confidence)", lead=f"{number}. ")
        _show(finding.claim.explanation, lead="   Evidence   ")
        _show(finding.claim.remedy, lead="   Remedy     ")
        for case in finding.cases:
            run = shlex.join(["shardcase", "run", case, *options])
            _show(run, lead="   Reproduce  ", wrap=False)


def inspect(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="PATH", help="A run's folder, one step's folder, or a file of weights."
        ),
    ],
    as_json: JsonFlag = False,
) -> None:
    """Prove a checkpoint whole from its metadata, or list its problems. Exits 1 if it has any."""
    checkpoint = folders.inspect(folder)
    keys = (
        "format world_size tensor_parallel pipeline_parallel expert_parallel zero_stage dtype "
        "packing trainable_elements writer"
    )
    facts = {"path": str(checkpoint.path), **{k: getattr(checkpoint, k) for k in keys.split()}}
    if as_json:
        found = {"problems": checkpoint.problems, "unchecked": checkpoint.unchecked}
        print_json(facts | {"whole": checkpoint.whole} | found | {"notes": checkpoint.notes})
    else:
        for key, value in facts.items():
            if value is not None:
                _show(str(value), lead=f"{key.replace('_', ' '):20}")
        verdicts = {
            True: "No problems found. It is whole: every file is there, at its full length.",
            None: "No problems found, but not everything could be checked.",
            False: "Problems:",
        }
        print(f"\n{verdicts[checkpoint.whole]}")
        for problem in checkpoint.problems:
            _show(problem, lead="  - ")
        print("\nNot checked:")
        for doubt in (*checkpoint.unchecked, "The tensors' values, which are never read."):
            _show(doubt, lead="  - ")
        for note in checkpoint.notes:
            print()
            _show(note, lead="Note: ")
    if checkpoint.problems:
        raise typer.Exit(Exit.UNEXPECTED)


def _show(text: str, *, lead: str = "", wrap: bool = True) -> None:
    """Print a paragraph that hangs from `lead`, so that a terminal cannot act on its text."""
    inert = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in masked(text))
    wrapped = textwrap.fill(
        inert,
        width=100 if wrap else sys.maxsize,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
    encoding = sys.stdout.encoding or "utf-8"
    print(wrapped.encode(encoding, "backslashreplace").decode(encoding))
