"""Several modules as one: only the definitions that are used, with their comments."""

import ast
import builtins
from collections import defaultdict
from collections.abc import Callable

from shardcase.errors import BadInput
from shardcase.triage.source import Import, Source, Statement, Use

Symbol = tuple[str, str]
"""A module, and a name that it defines."""


class Inlined:
    def __init__(self, root: str, keep_names_of: str, read: Callable[[str], str | None]) -> None:
        """`read` gives the text of a module to inline, and None for one to import as usual."""
        self._read = read
        self.sources: dict[str, Source] = {}
        self._kept: set[Statement] = set()
        self._imports: set[Import] = set()
        self._sites: dict[Symbol, list[tuple[Source, Use, int]]] = defaultdict(list)
        self._load(root)
        # Its imports may be there for their effects, and its author chose them.
        for each in self.sources[keep_names_of].imports:
            self._import(each)
        self._names = self._named(keep_names_of)

    def _is_inlined(self, dotted: str) -> bool:
        return self._has(tuple(dotted.split(".")[:1]))

    def _has(self, path: tuple[str, ...]) -> bool:
        return self._read(".".join(path)) is not None

    def _load(self, module: str) -> Source:
        if module not in self.sources:
            source = Source(module, self._read(module) or "", self._is_inlined)
            self.sources[module] = source
            for statement in source.statements:
                if not statement.binds:
                    self._keep(source, statement)
        return self.sources[module]

    def _import(self, each: Import) -> None:
        if not self._is_inlined(each.target) and each.module != "__future__":
            self._imports.add(each)

    def _keep(self, source: Source, statement: Statement) -> None:
        if statement not in self._kept:
            self._kept.add(statement)
            for use in statement.uses:
                if found := self._resolve(source, use.names):
                    self._sites[found[0]].append((source, use, len(use.names) - found[1] - 1))

    def _resolve(self, source: Source, names: tuple[str, ...]) -> tuple[Symbol, int] | None:
        """Keep what a dotted name leads to. Returns that, and how many names are left after it."""
        defining = [each for each in source.statements if names[0] in each.binds]
        for statement in defining:
            self._keep(source, statement)
        imports = [each for each in source.imports if each.name in (names[0], "*")]
        for each in imports:
            self._import(each)
        if defining:
            return (source.name, names[0]), len(names) - 1
        for each in (each for each in imports if self._is_inlined(each.target)):
            path = (*each.target.split("."), *names[1:])
            depth = max(n for n in range(1, len(path) + 1) if self._has(path[:n]))
            if depth == len(path) or each.name == "*":
                raise BadInput(
                    f"{source.name} uses {each.target} as a whole, so export cannot tell which "
                    "parts to copy. Name the ones that it needs."
                )
            return self._resolve(self._load(".".join(path[:depth])), path[depth:])
        return None

    def _named(self, first: str) -> dict[Symbol, str]:
        """`glm.load` becomes `glm_load`. A name that was imported bare stays, where it can."""
        meanings = {each.name: each.target for each in self._imports}
        for each in self._imports:
            if each.name != "*" and meanings[each.name] != each.target:
                both = " and ".join(sorted([each.target, meanings[each.name]]))
                raise BadInput(f"{each.name} stands for {both}, and one file cannot hold both.")
        taken = {*meanings, *dir(builtins)}
        # A name in a `global` statement keeps its spelling.
        names = {(s.name, n): n for s in self.sources.values() for n in s.declared_global}
        taken.update(names.values())
        for symbol in sorted(self._sites.keys() - names, key=lambda s: (s[0] != first, s)):
            (module, name), sites = symbol, self._sites[symbol]
            shadowed = {local for _, use, _ in sites for local in use.shadowed}
            is_class = name.lstrip("_")[:1].isupper() and not name.isupper()
            dotted = any(depth for _, _, depth in sites) and not is_class
            home = module.rpartition(".")[2]
            if name.isupper():
                home = home.upper()
            chosen = name
            if dotted or name in taken | shadowed:
                chosen = f"{home}_{name.lstrip('_')}"
            while chosen in taken | shadowed:
                chosen += "_"
            taken.add(names.setdefault(symbol, chosen))
        return names

    def imports(self) -> list[tuple[str, str]]:
        """Each import statement after its top-level package, in the usual order."""
        plain = {each.clause for each in self._imports if not each.module}
        grouped: dict[str, set[str]] = defaultdict(set)
        for each in self._imports:
            if each.module:
                grouped[each.module].add(each.clause)
        lines = [(clause, f"import {clause}") for clause in sorted(plain)]
        for module, clauses in sorted(grouped.items()):
            if "*" in clauses:
                lines.append((module, f"from {module} import *"))
            if named := sorted(clauses - {"*"}):
                lines.append((module, f"from {module} import {', '.join(named)}"))
        return [(module.split()[0].partition(".")[0], line) for module, line in lines]

    def order(self, preferred: list[str]) -> list[str]:
        """The modules as `preferred` has them, but each after those that importing it needs."""
        placed: list[str] = []

        def place(module: str, waiting: frozenset[str]) -> None:
            if module not in placed and module not in waiting:
                for (home, _), sites in self._sites.items():
                    if home != module and any(s.name == module and u.eager for s, u, _ in sites):
                        for needed in self._reach(home, set()):
                            place(needed, waiting | {module})
                placed.append(module)

        for module in preferred:
            place(module, frozenset())
        return placed

    def _reach(self, module: str, seen: set[str]) -> list[str]:
        """A function that is called at import may call on into any module that its own uses."""
        seen.add(module)
        used = [home for (home, _), s in self._sites.items() if any(e[0].name == module for e in s)]
        return [*(m for home in used if home not in seen for m in self._reach(home, seen)), module]

    def text(self, module: str) -> str:
        source = self.sources[module]
        lines = list(source.lines)
        edits = [
            (use.chain[depth], ".".join(use.names[: depth + 1]), self._names[symbol])
            for symbol, sites in self._sites.items()
            for user, use, depth in sites
            if user is source
        ]
        for node, old, new in sorted(edits, key=lambda edit: -edit[0].col_offset):
            if old != new:
                _replace(lines, node, old, new, module)
        for (home, name), new in self._names.items():
            if home != module or name == new:
                continue
            for each in source.statements:
                if getattr(each.node, "name", None) == name:
                    at = each.node.lineno - 1
                    lines[at] = lines[at].replace(f" {name}".encode(), f" {new}".encode(), 1)
        for statement in source.inlined:
            lines[statement.lineno - 1 : statement.end_lineno] = _blanked(lines, statement)
        text, previous = "", None
        for each in (each for each in source.statements if each in self._kept):
            spacious = any(hasattr(s.node, "body") for s in (each, previous) if s)
            if spacious and previous is not None:
                text += "\n\n"
            kept = [n for n in lines[each.first - 1 : each.last] if b"__tracebackhide__" not in n]
            text, previous = text + b"".join(kept).decode().rstrip() + "\n", each
        return text


def _replace(lines: list[bytes], node: ast.expr, old: str, new: str, module: str) -> None:
    line, start, end = lines[node.lineno - 1], node.col_offset, node.end_col_offset
    # Before Python 3.12, a position inside a long f-string can be wrong.
    if line[start:end] != old.encode():
        raise BadInput(f"{module}, line {node.lineno}: put {old} in a variable, to export it.")
    lines[node.lineno - 1] = line[:start] + new.encode() + line[end:]


def _blanked(lines: list[bytes], node: ast.stmt) -> list[bytes]:
    """As many lines as the import had, since it may be all that its block holds."""
    indent = lines[node.lineno - 1][: node.col_offset]
    return [indent + b"pass\n", *[b""] * ((node.end_lineno or node.lineno) - node.lineno)]
