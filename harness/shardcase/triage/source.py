"""One Python module, read as top-level statements and the global names that each one uses."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class Import:
    name: str
    """What it binds."""
    target: str
    """The dotted path of what that is."""
    module: str | None
    clause: str
    """It is written `from module import clause`, or without a module `import clause`."""


@dataclass(frozen=True)
class Use:
    chain: tuple[ast.expr, ...]
    """The nodes `a`, `a.b` and `a.b.c`."""
    names: tuple[str, ...]
    shadowed: frozenset[str]
    """The local names where it stands."""
    eager: bool
    """Whether it is evaluated as the module is imported."""


@dataclass(frozen=True, eq=False)
class Statement:
    node: ast.stmt
    first: int
    last: int
    """Line numbers, taking in the comments above it and a docstring below."""
    binds: frozenset[str]
    """Empty if it is there for its effect."""
    uses: tuple[Use, ...]


def imports_of(node: ast.AST) -> list[Import]:
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return []
    found = []
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            target = f"{node.module}.{alias.name}"
            found.append(
                Import(alias.asname or alias.name, target, node.module, ast.unparse(alias))
            )
        else:
            target = alias.name if alias.asname else alias.name.partition(".")[0]
            found.append(Import(alias.asname or target, target, None, ast.unparse(alias)))
    return found


def bound_by(node: ast.AST) -> set[str]:
    """The names that a node binds in the scope in which it stands."""
    if isinstance(node, DEFINITIONS):
        return {node.name}
    if isinstance(node, (ast.Lambda, *_COMPREHENSIONS)):
        return set()
    if isinstance(node, ast.Name):
        if isinstance(node.ctx, ast.Load):
            return set()
        return {node.id}
    names = {each.name for each in imports_of(node)}
    if isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
        names.add(node.name)
    return names.union(*map(bound_by, ast.iter_child_nodes(node)))


class Source:
    def __init__(self, name: str, text: str, is_inlined: Callable[[str], bool]) -> None:
        self.name, self.lines = name, text.encode().splitlines(keepends=True)
        tree = ast.parse(text, name)
        self.summary = " ".join((ast.get_docstring(tree) or "").partition("\n\n")[0].split())
        self.summary = self.summary.partition(". ")[0].rstrip(".")
        # An import of inlined code means the same wherever it stands.
        self.inlined = [
            node
            for node in ast.walk(tree)
            if isinstance(node, ast.Import | ast.ImportFrom)
            and any(is_inlined(each.target) for each in imports_of(node))
        ]
        self.imports = [each for node in {*tree.body, *self.inlined} for each in imports_of(node)]
        self.declared_global = _declared_global(tree)
        self.statements = list(self._statements(tree.body))

    def _statements(self, body: list[ast.stmt]) -> Iterator[Statement]:
        for node, following in zip(body, [*body[1:], None], strict=False):
            typing_only = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
            if imports_of(node) or typing_only or _is_docstring(node):
                continue
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            while first > 1 and self.lines[first - 2].startswith(b"#"):
                first -= 1
            end = following if following and _is_docstring(following) else node
            defines = isinstance(node, (*DEFINITIONS, ast.Assign, ast.AnnAssign, ast.AugAssign))
            uses = tuple(self._uses(node, frozenset(), eager=True))
            binds = frozenset(bound_by(node) if defines else ())
            yield Statement(node, first, end.end_lineno or end.lineno, binds, uses)

    def _uses(self, node: ast.AST, local: frozenset[str], *, eager: bool) -> Iterator[Use]:
        chain: list[ast.expr] = []
        names: list[str] = []
        root = node
        while isinstance(root, ast.Attribute):
            chain, names, root = [root, *chain], [root.attr, *names], root.value
        if isinstance(root, ast.Name):
            if root.id not in local:
                yield Use((root, *chain), (root.id, *names), local, eager)
            return
        inner = local | self._locals(node)
        for field, value in ast.iter_fields(node):
            inside = field == "body" or isinstance(node, _COMPREHENSIONS)
            late = field in ("annotation", "returns") or (inside and isinstance(node, _FUNCTIONS))
            for child in value if isinstance(value, list) else [value]:
                # A class's own names are not visible inside its methods.
                method = isinstance(node, ast.ClassDef) and isinstance(child, _FUNCTIONS)
                if isinstance(child, ast.AST):
                    scope = inner if inside and not method else local
                    yield from self._uses(child, scope, eager=eager and not late)

    def _locals(self, node: ast.AST) -> set[str]:
        if isinstance(node, _COMPREHENSIONS):
            return {name for each in node.generators for name in bound_by(each.target)}
        if not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            return set()
        body = node.body if isinstance(node.body, list) else [node.body]
        names = {name for each in body for name in bound_by(each)}
        hoisted = (each for each in ast.walk(node) if each in self.inlined)
        names -= {each.name for statement in hoisted for each in imports_of(statement)}
        if not isinstance(node, ast.ClassDef):
            names |= {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        return names - _declared_global(node)


def _declared_global(node: ast.AST) -> set[str]:
    return {name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names}


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
