"""Masking secrets in whatever we store or print.

A secret is found in three ways: as a value that we know (from the environment, the command line or
a case's variables), beside a name that marks it, or by the shape that its service gives it. A value
that is found beside its name is known from then on, so it is also masked where it stands alone.

`RunFolder` masks what is saved, `new_folder` what is exported, and `MaskedStream` what is printed.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from shardcase._support.files import write_atomically
from shardcase._support.secret_names import is_a_word, is_secret, looks_random

MASK = "***"
_SHORTEST_ALONE = 6
"""A shorter value, such as `test`, is masked only beside its name. It would match too much else."""
_SHORTEST_PIECE = 12

_SHAPES = re.compile(
    r"""(?<![A-Za-z0-9])(?:
      (?:hf|api_org)_(?:oauth_)?[A-Za-z0-9]{30,}              # Hugging Face
    | wandb_v1_\w{30,} | local-[0-9a-f]{40}                   # Weights & Biases
    | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{30,}         # GitHub
    | glpat-[\w-]{20,}                                        # GitLab
    | sk-(?:(?:proj|ant|svcacct|or)-[\w-]{20,}|[A-Za-z0-9]{20,})  # OpenAI and Anthropic
    | (?:AKIA|ASIA)[0-9A-Z]{16}                               # AWS
    | AIza[\w-]{35} | ya29\.[\w-]{20,}                        # Google
    | xox[abeprs]-[A-Za-z0-9-]{10,}                           # Slack
    | (?<=hooks\.slack\.com/services/)[\w/]{20,}
    | dapi[0-9a-f]{32} | nvapi-[\w-]{30,} | pypi-AgE[\w-]{30,} | npm_[A-Za-z0-9]{36}
    | eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]{8,}               # a JSON Web Token
    | eyJhcGlfYWRkcmVzcyI6[\w+/=]{20,}                        # Neptune
    | -----BEGIN[A-Z ]{0,20}\ PRIVATE\ KEY-----(?:(?:\s|\\n)+[A-Za-z0-9+/=]+)+
    )""",
    re.VERBOSE,
)
_AUTHORIZATION = re.compile(
    r"((?i:authorization)[\"']?[:=] ?[\"']?(?:Bearer|Basic|[Tt]oken) +|Bearer (?=[\w.~+/=-]{20}))"
    r"[\w.~+/=-]{6,}"
)
_USER_INFO = re.compile(r"(?<=://)(?!(?<=ssh://)[\w.-]+@)[^/\s]{1,2000}@")  # ssh has a plain name
_QUERY = re.compile(
    r"([?&][\w-]{0,40}(?:token|key|secret|password|sig|signature|credential)=)[^&\s\"'`)]+",
    re.IGNORECASE,
)
# The end of a name that may mark a secret, and what follows it. `is_secret` then decides. The value
# is only looked at, so that a name inside it is found too.
_NAMED = re.compile(
    r"""(?i:token|key|key_?id|secret|pass(?:word|wd|phrase)?|credentials?|pwd|pat|auth|dsn
          |cookie|string|webhook(?:_?url)?)
    (?=
      (?P<separator>
          (?:\\?["']\]?)? [ \t]{0,80} (?::\ str\ =|=(?!=)|:|\.{3,}) [ \t]{0,80}  # a setting
        | ["'],\ ? (?=["'])                                                      # a list of words
        | [ \t]{1,80}                                                            # an argument
      )
      (?: \\"(?P<escaped>[^"\n]{0,4096}?)\\"
        | "(?P<double>(?:[^"\\\n]|\\.){0,4096})"
        | '(?P<single>(?:[^'\\\n]|\\.){0,4096})'
        | ["']?(?P<bare>[^\s"'`\x1b]{1,4096})
      )
    )""",
    re.VERBOSE,
)
_NAME = re.compile(r"(?<![\w.-])[\w.-]+\Z")
# A traceback shows source lines, such as `login(token=args.hf_token)`, which hold no value.
_CODE = re.compile(
    r"(?i)[a-z_][\w.]*(\)\.|\)?[(\[]).*|[a-z_]\w*(\.[a-z_]+)+|str|[fbr]"
    r"|([a-z]+_)*(token|key|secret|password)"
)

_known: set[str] = set()


def remember(settings: Mapping[str, str]) -> None:
    """Masks those of these variables' values that are secret, from now on."""
    _known.update(value for name, value in settings.items() if is_secret(name, value))


def remember_arguments(words: Iterable[str]) -> None:
    """The same for a command line: `--name VALUE`, `--name=VALUE` and `name=VALUE`."""
    flag = ""
    for word in words:
        if flag and not word.startswith("--"):
            remember({flag: word})
        if assigned := re.fullmatch(r"(?:\d+:)?\+*([\w.-]+)=(.*)", word, re.DOTALL):
            remember({assigned[1]: assigned[2]})
        named = re.search(r"(?:^|:)(--?[\w.-]+)$", word)
        flag = named[1] if named else ""
        inner = _words_of(word)
        if len(inner) > 1:  # a command line of its own, as the value of --run is
            remember_arguments(inner)
        masked(word)  # for a secret inside JSON or an address


def _words_of(text: str) -> list[str]:
    lexer = shlex.shlex(text, posix=True, punctuation_chars=";")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:  # a quote is left open
        return text.split()


def masked(text: str, *, code: bool = False) -> str:
    """The text with `***` in place of each secret. In Python `code`, expressions are left alone."""
    _remember_environment()
    return _masked(text, code=code)


def masked_document(document: Any, then: Callable[[str], str] = str) -> Any:
    """A JSON value with every string in it masked. All but keys are also passed through `then`."""
    _remember_environment()
    mask = lru_cache(None)(_masked)

    def walk(value: Any, change: Callable[[str], str]) -> Any:
        if isinstance(value, dict):
            return {walk(key, mask): walk(item, change) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [walk(item, change) for item in value]
        if isinstance(value, str):
            return change(value)
        return value

    before = len(_known)
    first = walk(document, lru_cache(None)(lambda text: then(_masked(text))))
    if len(_known) == before:
        return first
    # A later string named a secret, which may stand alone in an earlier one.
    mask.cache_clear()
    return walk(first, mask)


def mask_files(folder: Path) -> None:
    """Masks every text file of a folder that we are writing."""
    _remember_environment()
    for path in sorted(folder.rglob("*")):
        if path.is_symlink() or not path.is_file():
            continue
        if (text := _text_of(path)) is None:
            continue
        if (changed := _masked(text, code=path.suffix == ".py")) != text:
            mode = path.stat().st_mode
            write_atomically(path, changed)
            path.chmod(mode)
            print(f"warning: a secret in {path.name} is written as {MASK}", file=sys.stderr)


def _text_of(path: Path) -> str | None:
    """None for anything else, such as a checkpoint, which a mask would break."""
    with path.open("rb") as file:
        start = file.read(4096)
        if b"\0" in start:
            return None
        try:
            return (start + file.read()).decode()
        except UnicodeDecodeError:
            return None


def _remember_environment() -> None:
    _known.update(_secrets_among(tuple(os.environ.items())))


@lru_cache(1)
def _secrets_among(variables: tuple[tuple[str, str], ...]) -> list[str]:
    return [value for name, value in variables if is_secret(name, value)]


def _masked(text: str, *, code: bool = False) -> str:
    before = len(_known)
    text = _without_known(text)
    if "://" in text or "?" in text:
        text = _QUERY.sub(rf"\1{MASK}", _USER_INFO.sub(_without_user_info, text))
    text = _AUTHORIZATION.sub(rf"\1{MASK}", _SHAPES.sub(MASK, text))
    text = _without_named(text, code)
    if len(_known) > before:
        text = _without_known(text)
    return text


def _without_user_info(found: re.Match[str]) -> str:
    password = found[0].removesuffix("@").rpartition(":")[2]
    if looks_random(password):
        _known.add(password)
    return f"{MASK}@"


def _without_known(text: str) -> str:
    for value in sorted(_known.copy(), key=len, reverse=True):
        if len(value) < _SHORTEST_ALONE:
            break
        for spelling in _spellings(value):
            if spelling not in text:
                continue
            if is_a_word(spelling) or spelling.isdigit():  # but not inside a longer word or number
                text = re.sub(rf"(?<![^\W_])(?<!\d\.){spelling}(?![^\W_])", MASK, text)
            else:
                text = text.replace(spelling, MASK)
        if value[:_SHORTEST_PIECE] in text or value[-_SHORTEST_PIECE:] in text:
            text = _without_pieces(text, value)
    return text


@lru_cache(1024)
def _spellings(value: str) -> list[str]:
    """As it is, and as Python, JSON, a shell and an address write it. A key file's lines too."""
    encoded = quote(value, safe="", errors="replace")
    spellings = [value, repr(value)[1:-1], json.dumps(value)[1:-1], encoded]
    spellings.append(value.replace("'", "'\"'\"'"))
    spellings += [line.strip() for line in value.splitlines() if looks_random(line)]
    return list(dict.fromkeys(spellings))


def _without_pieces(text: str, value: str) -> str:
    """A long log or message is cut short, and the cut may fall inside a secret."""
    if not looks_random(value):
        return text
    for length in range(min(len(value), 256), _SHORTEST_PIECE - 1, -1):
        text = text.replace(value[:length], MASK).replace(value[-length:], MASK)
    return text


def _without_named(text: str, code: bool) -> str:
    pieces, done = [], 0
    for found in _NAMED.finditer(text):
        if found.start() < done:
            continue
        if span := _secret_in(found, code):
            pieces += [text[done : span[0]], MASK]
            done = span[1]
    return "".join([*pieces, text[done:]])


def _secret_in(found: re.Match[str], code: bool) -> tuple[int, int] | None:
    """Where the value is, if this name and value are a secret."""
    before = found.string[max(0, found.start() - 100) : found.end()]
    if not (named := _NAME.search(before)):
        return None
    name, separator = named[0], found["separator"]
    if phrase := re.search(r"[A-Za-z]+ (?i:key|token)\Z", before):  # "API key", "cache key"
        name = phrase[0]
    group = next(g for g in ("escaped", "double", "single", "bare") if found[g] is not None)
    value = found[group]
    if group == "bare":
        value = re.split(r"[,;&](?=[\w-]+=)", value)[0].rstrip(",;.:)]}\\")
    if value.startswith((MASK, "\\")) or not is_secret(name, value):  # masked, or a pattern
        return None
    if code and group == "bare" and not looks_random(value):  # an expression, not a literal
        return None
    if value not in _known:
        is_flag, is_setting = name.startswith("-"), bool(re.search(r"[=:.]", separator))
        if not (is_flag or is_setting or looks_random(value)):
            return None
        if value.startswith("--") or (_CODE.fullmatch(value) and group == "bare"):
            return None
        if group == "bare" and is_a_word(value) and _is_prose(before, name, separator):
            return None
        if len(value) >= 8 and not is_a_word(value) and " " not in value:
            _known.add(value)
    return found.start(group), found.start(group) + len(value)


def _is_prose(before: str, name: str, separator: str) -> bool:
    """As in "--hf-token is required" and "Wrong password: try again"."""
    if "=" in separator or "..." in separator:
        return False
    if name.startswith("-") or " " in name or ":" not in separator:
        return True
    return bool(re.search(r"[A-Za-z] \Z", before.removesuffix(name)))


class MaskedStream:
    """A text stream that masks each write. Everything else is the wrapped stream's."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # click asks in this way whether a stream takes bytes
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        self.stream.write(masked(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)
