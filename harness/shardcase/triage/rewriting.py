"""A plain script, rearranged so that ranks can call it. Its lines and comments are kept."""

import ast
import io
import tokenize
from collections.abc import Iterator

from shardcase.running.scripts import BLOCK
from shardcase.triage.source import DEFINITIONS, bound_by


def scenario_of(script: str, *, on_ranks: bool) -> tuple[str, str]:
    """The text of scenario.py, and the name of its function for the phase."""
    text = BLOCK.sub("", script)
    if text.startswith("#!"):
        text = text.partition("\n")[2]
    text = text.strip("\n") + "\n"
    tree, lines = ast.parse(text), io.StringIO(text).readlines()
    # Definitions stay at the top level, where a process that the script spawns can find them.
    count = next((n for n, node in enumerate(tree.body) if not _is_inert(node)), len(tree.body))
    while 0 < count < len(tree.body) and tree.body[count].lineno == tree.body[count - 1].end_lineno:
        count -= 1
    top, rest = tree.body[:count], tree.body[count:]
    cut = _last_line(top)
    shared = _needed_globally(top, rest)
    body = _body(text, _unannotated(lines, rest, shared), cut, rest)

    taken = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | bound_by(tree)
    inner, entry, runner = (_free(name, taken) for name in ("script", "run", "run_script"))
    if shared:
        body = f"    global {', '.join(sorted(shared))}\n{body}"
    imported, arguments = "run_script", f"ctx, {inner}"
    if runner != imported:
        imported += f" as {runner}"
    if on_ranks:
        arguments += ", on_ranks=True"
    leading = next((n for n, node in enumerate(top) if not _is_heading(node)), len(top))
    after = _last_line(top[:leading])
    stars = [f"{ast.unparse(node)}\n" for node in rest if _is_star(node)]
    heading = [
        *lines[:after],
        *stars,
        f"\nfrom shardcase_fixtures.script import {imported}\n",
    ]
    parts = [
        "".join([*heading, *lines[after:cut]]).lstrip("\n"),
        f"def {inner}():\n{body}",
        f"def {entry}(ctx):\n    {runner}({arguments})\n",
    ]
    return "\n\n".join(parts), entry


def _last_line(statements: list[ast.stmt]) -> int:
    return max((node.end_lineno or 0 for node in statements), default=0)


def _body(text: str, lines: list[str], cut: int, rest: list[ast.stmt]) -> str:
    """The lines after `cut`, indented, except inside strings."""
    in_strings: set[int] = set()
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.string:
            in_strings.update(range(token.start[0] + 1, token.end[0] + 1))
    for node in rest:
        if _is_star(node):  # which a function may not hold
            lines[node.lineno - 1] = "pass\n"
        elif isinstance(node, ast.If) and _is_main_guard(node.test):
            lines[node.lineno - 1] = lines[node.lineno - 1].replace("__name__", '"__main__"', 1)
            if not node.orelse and node.body[0].col_offset == 4:
                lines[node.lineno - 1] = ""
                in_strings.update(range(node.lineno, (node.end_lineno or 0) + 1))
    if not rest:
        return "    pass\n"
    indented = []
    for number, line in enumerate(lines[cut:], cut + 1):
        if number in in_strings or not line.strip():
            indented.append(line)
        else:
            indented.append(f"    {line}")
    return "".join(indented).lstrip("\n")


def _unannotated(lines: list[str], rest: list[ast.stmt], shared: set[str]) -> list[str]:
    """A function may not annotate a global."""
    lines = list(lines)
    for node in (each for statement in rest for each in _in_scope(statement)):
        if isinstance(node, ast.AnnAssign) and bound_by(node.target) & shared:
            line, hint = lines[node.lineno - 1].encode(), node.annotation
            if node.value and hint.end_lineno == node.lineno:
                line = line[: node.target.end_col_offset] + line[hint.end_col_offset :]
                lines[node.lineno - 1] = line.decode()
    return lines


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, DEFINITIONS):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _in_scope(child)


def _needed_globally(top: list[ast.stmt], rest: list[ast.stmt]) -> set[str]:
    """What the moved code binds and other code looks for at the top level, as pickle does."""
    bound = {name for node in rest if not _is_star(node) for name in bound_by(node)}
    wanted = {node.name for node in rest if isinstance(node, DEFINITIONS)}
    for node in top:
        local = {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
        names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        if isinstance(node, ast.FunctionDef):
            names -= local
        wanted |= names | bound_by(node)
    declared = [each for node in rest for each in ast.walk(node) if isinstance(each, ast.Global)]
    wanted.update(name for each in declared for name in each.names)
    wanted.update(n for t in top for g in ast.walk(t) if isinstance(g, ast.Global) for n in g.names)
    return bound & wanted


def _is_heading(node: ast.stmt) -> bool:
    constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return constant or isinstance(node, ast.Import | ast.ImportFrom)


def _is_inert(node: ast.stmt) -> bool:
    calls = any(isinstance(each, ast.Call | ast.Subscript) for each in ast.walk(node))
    assigns = isinstance(node, ast.Assign | ast.AnnAssign)
    return _is_heading(node) or isinstance(node, DEFINITIONS) or (assigns and not calls)


def _is_star(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.names[0].name == "*"


def _is_main_guard(test: ast.expr) -> bool:
    return ast.unparse(test) in ("__name__ == '__main__'", "'__main__' == __name__")


def _free(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name
