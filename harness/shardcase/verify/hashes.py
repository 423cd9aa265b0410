"""Whether a script's order of work may depend on Python's hash seed.

Under torchrun each rank and each launch has a seed of its own, so a set of names has another order
in each. Forked ranks share one seed, and would hide a reduction that goes through such a set.
"""

import ast
import warnings
from collections.abc import Iterable
from pathlib import Path

from shardcase.worker.libraries import is_installed

_ORDERLESS = ("sorted", "len", "bool", "any", "all", "min", "max", "sum", "isinstance")
_SET_METHODS = ("union", "intersection", "difference", "symmetric_difference", "copy")


def any_depends_on_hashes(files: Iterable[str]) -> bool:
    """Of installed packages, only the modules that mention torch are read."""
    for file in files:
        try:
            source = Path(file).read_bytes()
        except OSError:  # the script made it, in its own view of the files
            continue
        if (not is_installed(file) or b"torch" in source) and depends_on_hashes(source):
            return True
    return False


def depends_on_hashes(source: str | bytes) -> bool:
    """Whether it calls `hash`, or does more with a set than to sort it, fill it or look in it.

    A wrong yes only costs the time to start each rank afresh.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return False
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Assign) and _is_set(node.value, names):
            names.update(ast.unparse(target) for target in node.targets)
        elif isinstance(node, ast.AnnAssign) and node.value and _is_set(node.value, names):
            names.add(ast.unparse(node.target))
    for node in nodes:
        if _called(node) == "hash":
            return True
        for child in ast.iter_child_nodes(node):
            if _is_set(child, names) and not _ignores_order(node, child, names):
                return True
    return False


def _called(node: ast.AST) -> str | None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return node.func.id
    return None


def _method(node: ast.AST) -> str | None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.attr
    return None


def _is_set(node: ast.AST, names: set[str]) -> bool:
    if isinstance(node, ast.Set | ast.SetComp) or _called(node) in ("set", "frozenset"):
        return True
    if isinstance(node, ast.BinOp):
        sides = node.left, node.right
        return any(_is_set(side, names) or _method(side) in ("keys", "items") for side in sides)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.attr in _SET_METHODS and _is_set(node.func.value, names)
    if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
        return bool(names) and ast.unparse(node) in names
    return False


def _ignores_order(parent: ast.AST, child: ast.AST, names: set[str]) -> bool:
    if isinstance(parent, ast.Attribute):
        return parent.attr not in ("pop", "__iter__")
    if isinstance(parent, ast.Call):
        return _called(parent) in _ORDERLESS or _is_set(parent, names)
    if isinstance(parent, ast.If | ast.While | ast.IfExp | ast.Assert):
        return child is parent.test
    if isinstance(parent, ast.Assign):
        return all(isinstance(target, ast.Name | ast.Attribute) for target in parent.targets)
    harmless = ast.Compare, ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.AugAssign, ast.AnnAssign
    return isinstance(parent, (*harmless, ast.FormattedValue))
