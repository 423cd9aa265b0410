"""Bytes to plain lines, each with the process that wrote it, however the log was pasted."""

import codecs
import html
import io
import re
import unicodedata
from collections.abc import Iterator
from typing import BinaryIO

from shardcase._support.files import encoding_of
from shardcase.errors import BadInput

Line = tuple[str, str, str]
"""The writer (`rank3`, `local1`, `task2`, `pid41`, or empty), the prefixes, and the text."""

BLOCK = 2**18
_SAMPLE = 2**16

_ARCHIVES = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_BINARIES = (b"PK\3\4", b"\x80\2", b"\x80\4", b"\x80\5", b"%PDF", b"\x89PNG", b"\xff\xd8\xff")
_NOT_TEXT = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f]")

# Copying from a terminal often loses the escape character, or spells it out.
_COLOUR = re.compile(r"\[(?:\d{1,3}(?:;\d{1,3}){0,12})m")
_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]{0,40}[A-Za-z]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\))")
_SPELLED = (
    dict.fromkeys(("\\x1b[", "\\u001b[", "\\033[", "^[[", "#033[", "\u241b["), "\x1b[")
    # A Windows path through torch.nn holds what is otherwise an escaped line break.
    | {"\\nn\\": "/nn/", "\\n\\t": "\n", "\\n": "\n"}
    | {"\\_": "_", "\\[": "[", "\\]": "]", '\\"': '"', "\\'": "'", "\\": "/"}
    | {"<br>": "\n", "**": ""}
)
_CONTROLS = dict.fromkeys([*range(9), *range(14, 32), 127]) | dict.fromkeys((9, 11, 12), " ")
_TYPOGRAPHY = (
    dict.fromkeys([*range(0x80, 0xA0), 0xAD, *range(0x200B, 0x2010), 0x2060, 0xFEFF])
    | dict.fromkeys(range(0x2500, 0x2580), " ")
    | dict.fromkeys((0x2018, 0x2019), "'")
    | dict.fromkeys((0x201C, 0x201D), '"')
    | dict.fromkeys((0x2010, 0x2011, 0x2013, 0x2014, 0x2212), "-")
    # The ellipsis, ligatures and full-width forms. Other letters and symbols stay as they are.
    | {
        code: unicodedata.normalize("NFKC", chr(code))
        for code in (0x2026, *range(0xFB00, 0xFB05), *range(0xFF01, 0xFF5F))
    }
)

# What launchers, loggers and Markdown put before a line. None may match the rest of a wrapped
# message, such as "[4096, 1024])" or "weight_l0: copying".
_PREFIX = re.compile(
    r"""(?:\ ?(?:
        [>\#] | E\ | <std(?:out|err)>:
      | (?:\d{4}[-/])?\d\d[-/]\d\d(?:[-/]\d{4})?[T\ ]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?
        (?:Z|[+-]\d\d:?\d\d)?
      | (?:[A-Z][a-z]{2}\ \d\d?\ |[IWEF]\d{4}\ )?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?
      | \[(?=[^\]]{0,80}[A-Za-z:.]|[\d,]{1,12}\]<)[^\]]{1,120}\]:?
      | [\w./]{1,120}\.(?:py|cpp|cc):\d{1,6}\]
      | \([^()]{0,80}pid=[^()]{1,60}\)
      | (?:DEBUG|INFO|WARNING|ERROR|CRITICAL|std(?:out|err)\ F)\b:?
      | [A-Za-z\d-]{0,60}\d:\  | [\w.-]{0,60}\d:\ (?!copying|found)
      | [-|]\ (?=DEBUG|INFO|WARNING|ERROR|CRITICAL)
    )){1,12}\ ?""",
    re.VERBOSE,
)
# torch's own label is the global rank. The launchers' labels wrap it, and say less.
_RANK = re.compile(r"\[rank ?(\d{1,6})\]")
_LABEL = re.compile(
    r"\[default(?P<local>\d{1,6})\]|pid=(?P<pid>\d{1,9})|^(?P<task>\d{1,6}): "
    r"|\[\d+,(?P<rank>\d{1,6})\]<"
)
_GLUED = re.compile(r"(?=\[rank\d{1,6}\]:)")


def blocks(stream: BinaryIO, name: str) -> Iterator[str]:
    """Clean text, in pieces of bounded size that join up to the whole."""
    return (parse(piece)[1] for piece in pieces(stream, name))


def pieces(stream: BinaryIO, name: str) -> Iterator[str]:
    """The decoded text, in pieces of bounded size. Each ends a line, if the lines allow it."""
    raw = stream.read(_SAMPLE)
    decoder = codecs.getincrementaldecoder(encoding_of(raw))("replace")
    decode = io.IncrementalNewlineDecoder(decoder, translate=True).decode
    pending = decode(raw)
    _refuse_if_no_log(raw, pending, name)
    while raw:
        raw = stream.read(BLOCK // 4)
        pending += decode(raw, final=not raw)
        if len(pending) >= BLOCK:
            # A line longer than a block is cut at a space where there is one.
            cut = pending.rfind("\n", BLOCK // 2) + 1 or pending.rfind(" ", BLOCK // 2) + 1
            cut = cut or len(pending)
            yield pending[:cut]
            pending = pending[cut:]
    yield pending + "\n"


def parse(piece: str) -> tuple[list[Line], str]:
    """A piece as lines in the log's order, and as text with each writer's lines together."""
    lines = _lines(piece)
    text = _by_writer(lines)
    if piece.endswith(("\n", " ")):
        text += piece[-1]
    return lines, text


def _refuse_if_no_log(sample: bytes, text: str, name: str) -> None:
    if sample.startswith(_ARCHIVES):
        raise BadInput(f"{name} is compressed. Unpack it into: shardcase diagnose -")
    # A few NULs are no proof: network file systems leave holes in real logs.
    controls = len(_NOT_TEXT.findall(text))
    if "\0" in text[:8] or sample.startswith(_BINARIES) or controls > 2 + len(text) / 50:
        raise BadInput(
            f"{name} is binary, not a log. For a checkpoint, run: shardcase inspect FOLDER"
        )


def _lines(text: str) -> list[Line]:
    """Undo quoting, colours and spacing, and split each line into its writer, prefix and text."""
    text = html.unescape(text)
    for spelled, plain in _SPELLED.items():
        text = text.replace(spelled, plain)
    text = _COLOUR.sub("", _ESCAPE.sub("", text)).translate(_CONTROLS)
    lines: list[Line] = []
    for whole in text.split("\n"):
        plain = " ".join(_plain(whole).split())
        line = _line(plain)
        # A rank writes on from where a progress bar, or another rank, left the line.
        if "[rank" in line[2]:
            first, *others = _GLUED.split(line[2])
            lines += [(*line[:2], first.rstrip()), *(_line(other.rstrip()) for other in others)]
        elif plain:
            lines.append(line)
    return lines


def _line(text: str) -> Line:
    if not (match := _PREFIX.match(text)):
        return "", "", text
    prefix, writer = match[0], ""
    if rank := _RANK.search(prefix):
        writer = f"rank{rank[1]}"
    elif label := _LABEL.search(prefix):
        writer = f"{label.lastgroup}{label[label.lastindex or 0]}"
    return writer, prefix, text[match.end() :]


def _by_writer(lines: list[Line]) -> str:
    """A line without a writer continues the one before."""
    writers: dict[str, list[str]] = {}
    texts = writers.setdefault("", [])
    for writer, _, text in lines:
        if writer:
            texts = writers.setdefault(writer, [])
        if text:
            texts.append(text)
    return "\n".join(text for texts in writers.values() for text in texts)


def _plain(line: str) -> str:
    """A line with the typography of editors and terminals turned back into ASCII."""
    if line.isascii():
        return line
    return line.translate(_TYPOGRAPHY)
