"""The report, as one self-contained HTML page and as Markdown."""

import re
from collections.abc import Sequence
from typing import Literal

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from shardcase.reporting import digest
from shardcase.reporting.comparison import compare, described
from shardcase.reporting.saved import Saved
from shardcase.worker.text import clipped, printable


def _inline(value: object) -> str:
    """Any value as inert Markdown on one line."""
    if isinstance(value, Markup):
        return value
    text = " ".join(printable(str(value)).split())
    return re.sub(r"[\\`*\[\]<>|&~$@#]|(?<!\w)_|_(?!\w)|:(?=//)", r"\\\g<0>", text)


def _fenced(text: str) -> Markup:
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return Markup(f"{fence}\n{printable(text).strip()}\n{fence}")


def _plain(value: object) -> object:
    return printable(value) if type(value) is str else value


def render(runs: Sequence[Saved], form: Literal["html", "md"]) -> str:
    """The report on the last of `runs`. The ones before it give the changes and the trends."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=form == "html",
        finalize=_plain if form == "html" else _inline,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(clipped=clipped, described=described, fenced=_fenced)
    saved = runs[-1]
    comparison = compare(runs[-2], saved) if len(runs) > 1 else None
    return environment.get_template(f"report.{form}.jinja").render(
        saved=saved,
        runs=runs,
        digest=digest,
        comparison=comparison,
        concerns=list(digest.concerns(saved, comparison)),
        devices=sorted({part.device for part in saved.results if part.device}),
        cuda=next((e.cuda for e in saved.run.environments.values() if e.cuda), None)
        if saved.run
        else None,
    )
