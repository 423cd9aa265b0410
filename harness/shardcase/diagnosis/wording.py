"""Templates for a library's messages, which match however the lines were wrapped or joined."""

import re
from collections.abc import Iterator
from functools import cached_property

Fields = dict[str, str]

LOOK_BACK = 400

# Every repeat is bounded, so no pattern can blow up on a long line.
_NAME = r"[\w.{},/*\s-]"
_FIELDS = {
    "int": r"\d(?:\n?\d){0,18}",
    "last": r"\d{1,19}",
    "name": _NAME + "{1,300}?",
    "word": r"[\w.-]{1,100}",
    "shape": r"[a-zA-Z.\s(]{0,16}[\[(][\d,\s]{0,120}[\])][\s)]{0,4}",
    "text": r"[\s\S]{0,400}?",
    "list": r"[\w.,'\"\s]{1,4000}",
    "size": r"\d{1,19}(?:\.\d{1,4})?\s?(?:[KMGT]iB|bytes)",
    "dtype": r"(?:(?:struct|signed|unsigned|long)\s){0,2}\w{1,30}(?:(?:\.|::)\w{1,30}){0,3}",
    "device": r"[a-z]{3,12}(?::\d{1,3})?",
    "aside": r"[\w\s():=]{0,50}",
    "line": r"[^\n]{0,200}",
}
_FIELD = re.compile(r"\{(\w*):(\w+)\}")
_NAME_CHARACTERS = re.compile(_NAME + "*")
_QUOTED_SOURCE = re.compile(r"\d+ [^\n]*[\"']")


def squashed(text: str) -> str:
    return text.replace(" ", "").replace("\n", "")


class Wording:
    """A message, with `{field:type}` for each part that varies.

    A leading field is the name just before the message. `last` is a number that ends the message,
    where a digit on the next line is not its own. A quote stands for any quote, or none.
    """

    def __init__(self, template: str) -> None:
        self.template = template
        leading = _FIELD.match(template)
        self._leading = None
        if leading:
            self._leading, template = leading[1], template[leading.end() :]
        self._parts = _FIELD.split(template)
        literals = (piece for part in self._parts[::3] for piece in squashed(part).split("'"))
        self.anchor = max(literals, key=len)
        """What any text with this message holds once its white space is removed."""

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        pieces: list[str] = []
        for index in range(0, len(self._parts), 3):
            literal = squashed(self._parts[index])
            pieces += ["['\"`]?" if c == "'" else re.escape(c) for c in literal]
            if index + 1 < len(self._parts):
                name, kind = self._parts[index + 1 : index + 3]
                if name:
                    pieces.append(f"(?P<{name}>{_FIELDS[kind]})")
                else:
                    pieces.append(f"(?:{_FIELDS[kind]})")
        return re.compile(r"\s?".join(pieces))

    def find(self, text: str, start: int, stop: int) -> Iterator[Fields]:
        """The fields of each message that begins in `text[start:stop]`."""
        for match in self._pattern.finditer(text, start):
            if match.start() >= stop:
                return
            before = text[max(0, match.start() - LOOK_BACK) : match.start()]
            # A notebook's traceback lists the neighbouring source, with messages never raised.
            line = before.rpartition("\n")[2]
            if line.endswith(('"', "'")) and _QUOTED_SOURCE.fullmatch(line):
                continue
            fields = {key: squashed(value) for key, value in match.groupdict().items()}
            if self._leading:
                name = _NAME_CHARACTERS.match(before[::-1])
                fields[self._leading] = squashed(name[0][::-1] if name else "").rpartition("-")[2]
            yield fields
