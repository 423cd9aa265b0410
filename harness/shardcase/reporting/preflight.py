"""preflight's answer as text for a terminal."""

from collections.abc import Iterator
from textwrap import fill

from shardcase._support.wording import counted, some
from shardcase.reporting import verification
from shardcase.results.preflight import GIB, Memory, Preflight, Row
from shardcase.results.schema import Architecture

_DEVICES = {"cpu": "the CPU", "cuda": "a GPU", "emulated": "the emulated GPU"}


def text(answer: Preflight) -> str:
    title = "Miniature"
    if answer.packages:
        title += ", on " + ", ".join(f"{name} {each}" for name, each in answer.packages.items())
    sections = {
        "Problems": [_item(p.explanation, f"Remedy: {p.remedy}") for p in answer.problems],
        "Warnings": [_item(warning) for warning in answer.warnings],
        "At the real size": [_item(line) for line in _asked(answer)],
        "Memory": [_item(memory_line(each)) for each in [answer.memory] if each],
        "Known faults that this launch can meet": [
            _item(f"{fault.id}: {fault.title}", f"Remedy: {fault.advice()}")
            for fault in answer.known
        ],
        "In the table of architectures": architecture_items(answer.architecture),
        title: list(_miniature(answer)),
        "Not exercised": [_item(line) for line in answer.not_exercised],
    }
    shown = ["\n".join([heading, *lines]) for heading, lines in sections.items() if lines]
    return "\n\n".join([*shown, conclusion(answer)])


def conclusion(answer: Preflight) -> str:
    if answer.problems:
        return f"{counted(len(answer.problems), 'problem')}."
    if answer.verdict == "passed":
        return "No problem found, and the miniature trains as one rank does."
    if answer.runs:
        return "The arithmetic holds, but the miniature gave no verdict."
    return "The arithmetic holds, but no miniature ran."


def architecture_items(row: Architecture | None) -> list[str]:
    """What fails under this launch is told in full, and the rest of the row in one item."""
    if not row:
        return []
    releases = next(iter(row.releases.values()))
    made_on = ", ".join(f"{package} {version}" for package, version in releases.items())
    items = []
    by_outcome: dict[str, list[str]] = {}
    for use in row.uses:
        by_outcome.setdefault(use.outcome, []).append(use.name)
        if use.in_launch and use.outcome != "right":
            more = [f"Remedy: {use.remedy}"] if use.remedy else []
            first = f"{row.model_type} under {use.name}, as in this launch: {use.outcome}."
            items.append(_item(f"{first} {use.why}", *more) + f"\n    {use.replay}")
    outcomes = (f"{word.capitalize()}: {', '.join(uses)}." for word, uses in by_outcome.items())
    items.append(
        _item(
            f"A tiny {row.model_type}, from its default configuration. {' '.join(outcomes)}",
            f"The table was made on {made_on}. Other releases and settings may differ.",
        )
    )
    return items


def memory_line(memory: Memory) -> str:
    def gib(size: int) -> str:
        return f"{size / GIB:.1f}"

    parts = f"weights {gib(memory.weights)}, gradients {gib(memory.gradients)}"
    parts += f", Adam {gib(memory.optimizer)}"
    if memory.offloaded:
        parts += f", less {gib(memory.offloaded)} offloaded"
    return (
        f"About {gib(memory.on_device)} GiB on each GPU, for {memory.parameters / 1e9:.3g} billion "
        f"parameters: {parts}. It leaves out {memory.leaves_out}."
    )


def _asked(answer: Preflight) -> Iterator[str]:
    """Why there was no answer is under "Not exercised"."""
    asked = answer.asked
    if not asked:
        return
    who = some([f"{name} {answer.packages.get(name, '')}".strip() for name in asked.libraries])
    if asked.verdict == "accepted":
        yield f"Accepted by {who}."
    elif asked.verdict == "refused":
        yield f"Refused by {who}: {asked.message}"


def _miniature(answer: Preflight) -> Iterator[str]:
    if not answer.miniature:
        return
    rows = [Row(name="", launch="launch", miniature="miniature"), *answer.miniature]
    left = max(len(row.name) for row in rows)
    middle = max(len(row.launch) for row in rows)
    for row in rows:
        yield f"  {row.name:{left}}  {row.launch:{middle}}  {row.miniature}"
    for run in answer.runs:
        if run.device:
            yield f"  It ran on {_DEVICES[run.device]}."
        yield from (f"  {line}" for line in verification.lines(run))
    for option, verdict in answer.ablations.items():
        yield f"  Without {option}: {verdict}"


def _item(first: str, *more: str) -> str:
    """One entry of a list. Keys and paths are never broken, so that they can be copied."""

    def filled(paragraph: str, indent: str) -> str:
        return fill(
            paragraph,
            100,
            initial_indent=indent,
            subsequent_indent="    ",
            break_long_words=False,
            break_on_hyphens=False,
        )

    return "\n".join([filled(first, "  - "), *(filled(each, "    ") for each in more)])
