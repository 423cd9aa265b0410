"""A pickle as inert data.

The opcodes are walked, not unpickled: a name becomes a `Name` and a call a `Call`, so there is
nothing to import or run. `pickle.Unpickler` with stand-in classes would still let a few bytes ask
for gigabytes of memo, or for the hash of an endlessly nested key.
"""

import pickletools
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

from shardcase.diagnosis.checkpoints.metadata import MAX_OPERATIONS, Damaged, past_limit


@dataclass(eq=False, slots=True)
class Name:
    dotted: str


@dataclass(eq=False, slots=True, repr=False)
class Call:
    """An object that was never built: how it would be made, and what it would be given."""

    function: str
    arguments: tuple[Any, ...]
    fields: dict[Any, Any] = field(default_factory=dict)
    state: object = None
    """What `__setstate__` would be given, where that is no dict of fields."""


PERSISTENT = "persistent_load"

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_EMPTY = {"EMPTY_DICT": dict, "EMPTY_LIST": list, "EMPTY_SET": list, "EMPTY_TUPLE": tuple}
_MAPPINGS = {"collections.OrderedDict", "collections.defaultdict"}

# A record is an object of a class and with field names that the memo already holds. An index has
# three for each rank's piece of each tensor, so each is matched whole, as protocol 4 writes it.
_GET = rb"h.|j...."
_INT = rb"K.|M..|J....|\x8a\x05.{5}"
_TEXT = rb"\x8c(?:%b)\x94" % b"|".join(rb"\x%02x.{%d}" % (n, n) for n in range(256))
_SIZE = rb"(?:%b)(?:(?:%b)\x85|(?:%b){2}\x86|(?:%b){3}\x87)\x94\x85\x94R\x94" % (_GET, *[_INT] * 3)
_FIELD = rb"(%b)(?:(%b)|(%b)|(%b)|(%b)|N)" % (_GET, _INT, _SIZE, _GET, _TEXT)
_RECORD = rb"(?s)(%b)\)\x81\x94}\x94\(%b%b(?:%b)?(?:%b)?ub" % (_GET, *[_FIELD] * 4)


def read_pickle(
    stream: BytesIO, path: Path, operations: int | None = None, unread: Collection[str] = ()
) -> Any:
    """The value of the next pickle in `stream`. Objects of the `unread` classes may lack fields."""
    start, limit = stream.tell(), operations or MAX_OPERATIONS
    # The memo leaves out records and their shapes. A pickle that shares one is walked again.
    machines = [_Machine()]
    if unread:
        machines.insert(0, _Machine(unread))
    for machine in machines:
        stream.seek(start)
        with suppress(ValueError, LookupError, OverflowError):
            for opcode, argument, _ in pickletools.genops(stream):
                machine.step(opcode, argument)
                if machine.unread and opcode.name == "BUILD":
                    machine.read_records(stream, limit)
                if machine.operations > limit:
                    raise past_limit(path, f"{limit:,} pickle operations")
            return machine.stack.pop()
    raise Damaged("holds a malformed pickle")


class _Machine:
    """pickle's stack machine, which builds only plain containers, `Name`s and `Call`s."""

    def __init__(self, unread: Collection[str] = ()) -> None:
        self.unread = unread
        self.operations = self.memoized = 0
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def read_records(self, stream: BytesIO, limit: int) -> None:
        """Take the records that come next, if any."""
        raw, position, match = stream.getvalue(), stream.tell(), re.compile(_RECORD).match
        memo, number = self.memo, int.from_bytes
        while self.operations <= limit and (record := match(raw, position)):
            parts = record.groups()
            kind = memo[number(parts[0][1:], "little")]
            if not isinstance(kind, Name):
                break
            read = kind.dotted not in self.unread
            if read and any(parts[3::5]):
                break
            fields: dict[Any, Any] = {}
            self.memoized += 2
            for start in range(1, record.lastindex or 0, 5):
                key, integer, size, shared, text = parts[start : start + 5]
                value: object = None
                if size:
                    self.memoized += 3
                elif text:
                    value = memo[self.memoized] = text[2:-1].decode(errors="surrogatepass")
                    self.memoized += 1
                if read:
                    if integer:
                        digits = integer[2:] if len(integer) > 5 else integer[1:]
                        value = number(digits, "little", signed=len(digits) > 2)
                    elif shared:
                        value = memo[number(shared[1:], "little")]
                    if isinstance(name := memo[number(key[1:], "little")], str):
                        fields[name[:1000]] = value
            self.stack.append(Call(kind.dotted, (), fields))
            self.operations += 4
            position = record.end()
        stream.seek(position)

    def step(self, opcode: pickletools.OpcodeInfo, argument: Any) -> None:
        """Carry out one opcode."""
        stack, name = self.stack, opcode.name
        self.operations += 1
        # The commonest come first: an index has millions of them.
        match name:
            case "MEMOIZE":
                self.memo[self.memoized] = stack[-1]
                self.memoized += 1
            case "BININT1" | "BININT2" | "BININT" | "SHORT_BINUNICODE" | "BINUNICODE":
                stack.append(argument)
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self.memo[argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "MARK":
                self.marks.append(len(stack))
            case "TUPLE" | "FROZENSET":
                stack.append(tuple(self._marked()))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._top(int(name[-1]))))
            case "REDUCE" | "NEWOBJ":
                stack.append(_call(*self._top(2)))
            case "NEWOBJ_EX":
                stack.append(_call(*self._top(3)[:2]))
            case "BINPERSID":
                stack.append(Call(PERSISTENT, (stack.pop(),)))
            case "GLOBAL":
                stack.append(Name(argument[:400].replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(Name(".".join(p[:200] for p in self._top(2) if isinstance(p, str))))
            case "SETITEM":
                items = self._top(2)
                _fill(stack[-1], items)
            case "SETITEMS":
                items = self._marked()
                _fill(stack[-1], items)
            case "APPEND":
                self._extend(self._top(1))
            case "APPENDS" | "ADDITEMS":
                self._extend(self._marked())
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Call) and isinstance(state, dict):
                    stack[-1].fields = state
                elif isinstance(stack[-1], Call):
                    stack[-1].state = state
            case "DICT":
                stack.append(_fill({}, self._marked()))
            case "LIST":
                stack.append(self._marked())
            case "INST" | "OBJ":
                stack.append(Call("", tuple(self._marked())))
            case "DUP":
                stack.append(stack[-1])
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._marked()
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case _ if name in _EMPTY:
                stack.append(_EMPTY[name]())
            case _:
                stack.append(_CONSTANTS.get(name, argument))

    def _extend(self, items: list[Any]) -> None:
        if isinstance(self.stack[-1], list):
            self.stack[-1].extend(items)

    def _top(self, size: int) -> list[Any]:
        return [self.stack.pop() for _ in range(size)][::-1]

    def _marked(self) -> list[Any]:
        start = self.marks.pop()
        items = self.stack[start:]
        del self.stack[start:]
        return items


def _call(function: object, arguments: object) -> object:
    dotted = function.dotted if isinstance(function, Name) else ""
    if dotted in _MAPPINGS:
        return {}
    return Call(dotted, arguments if isinstance(arguments, tuple) else ())


def _fill(target: object, items: list[Any]) -> object:
    mapping = target.fields if isinstance(target, Call) else target
    if isinstance(mapping, dict):
        # Hashing any other key can take for ever. A `Call` is hashed by its identity.
        for key, value in zip(items[::2], items[1::2], strict=True):
            if isinstance(key, str):
                mapping[key[:1000]] = value
            elif isinstance(key, Call) or (isinstance(key, int) and key.bit_length() < 60):
                mapping[key] = value
    return target
