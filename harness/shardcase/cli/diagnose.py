"""shardcase diagnose"""

import shlex
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from shardcase.cli._shared import CaseDirs, JsonFlag, print_json, warn
from shardcase.diagnosis.corpus import read_corpus
from shardcase.diagnosis.display import show
from shardcase.diagnosis.engine import diagnose
from shardcase.diagnosis.findings import Finding
from shardcase.errors import BadInput


def command(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="The log of a failed load, or - for stdin.")
    ],
    checkpoint: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The checkpoint that failed, to settle an ambiguous log."),
    ] = None,
    cases: CaseDirs = None,
    as_json: JsonFlag = False,
) -> None:
    """Explain a failed load from its log: the cause, the remedy and the case that reproduces it."""
    corpus, warnings = read_corpus(cases or ())
    for warning in warnings:
        warn(warning)
    described = None
    if checkpoint:
        from shardcase.checkpoints.folders import inspect

        described = inspect(checkpoint)
    try:
        source = nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb")  # noqa: SIM115
    except IsADirectoryError:
        raise BadInput(
            f"{file} is a folder. For a checkpoint, run: shardcase inspect DIR"
        ) from None
    except OSError as error:
        raise BadInput(f"{file} cannot be read: {error.strerror}.") from None
    with source as stream:
        findings = diagnose(stream, "The input" if file == "-" else file, corpus, described)
    if as_json:
        print_json({"findings": [_document(finding) for finding in findings]})
    else:
        _print(findings, cases or [])


def _document(finding: Finding) -> dict[str, object]:
    return {
        "kind": finding.kind,
        "confidence": finding.claim.weight.confidence,
        "explanation": finding.claim.explanation,
        "remedy": finding.claim.remedy,
        "cases": finding.cases,
    }


def _print(findings: list[Finding], folders: list[Path]) -> None:
    if not findings:
        show("No findings: nothing in this log fits a cause that shardcase knows.")
    options = [word for folder in folders for word in ("--cases", str(folder))]
    for number, finding in enumerate(findings, 1):
        if number > 1:
            print()
        show(f"{finding.kind} ({finding.claim.weight.confidence} confidence)", lead=f"{number}. ")
        show(finding.claim.explanation, lead="   Evidence   ")
        show(finding.claim.remedy, lead="   Remedy     ")
        for case in finding.cases:
            run = shlex.join(["shardcase", "run", case, *options])
            show(run, lead="   Reproduce  ", wrap=False)
