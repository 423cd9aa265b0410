"""Finding a user's program, and what its source says about how it must be started."""

import ast
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from shardcase.environments.interpreter import Interpreter
from shardcase.errors import BadInput

_READ_ON_IMPORT = re.compile(r"(TORCH|PYTORCH|C10|ATEN|CUDA|OMP|KMP|MKL|OPENBLAS|ONEDNN|DNNL|NPY)")
"""How the variables begin that torch, numpy and their native libraries read as they are loaded."""
_READ_BY_THE_COMPILER = re.compile(r"TORCH(DYNAMO|INDUCTOR|_COMPILE)")
"""Those that a part of torch reads which is imported later than the rest, but before a fork."""
_DECLARE_AN_OPTION = ("add_argument", "option", "Option")
_A_SIZE = re.compile(
    r"(?i)(^|--|\.)((n|num)?[_-]?(hidden[_-])?layers?|depth|width|dim|d[_-]model|n[_-]embd"
    r"|hidden([_-](size|dim))?|vocab([_-]size)?|arch|flavor"
    r"|model([_-](name|size|config|name[_-]or[_-]path))?|config[_-]name)$"
)
_MOST_FILES = 300


def is_a_command(name: Path) -> bool:
    """A plain word that is no file here can only mean a console script of the environment."""
    return len(name.parts) == 1 and name.suffix != ".py" and not name.is_file()


def command_file(name: str, interpreter: Interpreter) -> Path:
    """The Python file that an installer wrote for a console script."""
    tools = [str(python.parent) for python in (interpreter.path, interpreter.over) if python]
    found = shutil.which(name, path=os.pathsep.join([*tools, os.environ.get("PATH", "")]))
    if found is None:
        what = "It is a folder" if os.path.isdir(name) else f"{tools[-1]} has no such command"
        raise BadInput(f"There is no script {name}. {what}.")
    with open(found, "rb") as file:
        # Where the interpreter's path is long, the first line starts a shell that starts it.
        if not re.match(rb"#!(.*python|/bin/sh\n'''exec')", file.read(1024)):
            raise BadInput(f"{found} is not a Python program. Name the script that it starts.")
    return Path(found)


def module_file(name: str) -> Path | None:
    """What `python -m` would run, if that is in the current folder and not installed."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise BadInput(f"-m {name}: that is not the name of a module, such as package.train.")
    stem = Path(*name.split("."))
    return next(filter(Path.is_file, (stem / "__main__.py", stem.with_suffix(".py"))), None)


def sets_early_variables(script: Path) -> bool:
    """Whether it, or a module of its project, may set a variable that torch reads on import.

    A forked rank has imported torch already, so such a script needs a new interpreter.
    """
    watched = _READ_ON_IMPORT
    for number, tree in enumerate(_with_its_modules(script)):
        is_first = number == 0 and not (script.parent / "__init__.py").is_file()
        if is_first and _imports_torch_first(tree):
            watched = _READ_BY_THE_COMPILER
        top_level = {id(node) for node in _run_on_import(tree)}
        for node in ast.walk(tree):
            for name in _variables_set_by(node):
                # A name that is worked out at run time could be any.
                if name is None and id(node) in top_level and watched is _READ_ON_IMPORT:
                    return True
                if name is not None and watched.match(name):
                    return True
    return False


def size_options(script: Path, arguments: Sequence[str]) -> list[str]:
    """The options that seem to set the model's size, in these arguments or in the source."""
    words = [word.partition("=")[0] for word in arguments if word.startswith("--")]
    for number, tree in enumerate(_with_its_modules(script)):
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_DECLARE_AN_OPTION):
                words += [text for text in map(_spelt_out, node.args) if text and "--" in text]
        if number == 0:  # a script may keep its settings as plain numbers at the top
            for node in tree.body:
                if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant):
                    words += map(ast.unparse, node.targets)
    return list(dict.fromkeys(word for word in words if _A_SIZE.search(word)))


def _imports_torch_first(script: ast.Module) -> bool:
    """Whether only the standard library is imported before torch, and no variable is set."""
    for statement in script.body:
        if isinstance(statement, ast.Import):
            packages = [alias.name.partition(".")[0] for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            packages = [(statement.module or "").partition(".")[0]]
        else:
            for node in ast.walk(statement):
                if _variables_set_by(node) or isinstance(node, ast.Import | ast.ImportFrom):
                    return False
            continue
        for package in packages:
            if package not in sys.stdlib_module_names:
                return package == "torch"
    return False


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield child
            yield from _run_on_import(child)


def _variables_set_by(node: ast.AST) -> list[str | None]:
    """Their names, with None for one that is not spelt out."""
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        return [_spelt_out(node.slice)] if _is_environ(node.value) else []
    if isinstance(node, ast.AugAssign) and _is_environ(node.target):
        return _keys_of(node.value)
    if not isinstance(node, ast.Call):
        return []
    function = ast.unparse(node.func)
    if function.endswith(("environ.setdefault", "putenv")):
        return [_spelt_out(key) for key in node.args[:1]]
    if function.endswith("environ.update"):
        given = [key for mapping in node.args for key in _keys_of(mapping)]
        return [*given, *(keyword.arg for keyword in node.keywords)]
    return [None] if function.endswith("load_dotenv") else []


def _is_environ(node: ast.AST) -> bool:
    return ast.unparse(node).rpartition(".")[2] == "environ"


def _keys_of(mapping: ast.AST) -> list[str | None]:
    return list(map(_spelt_out, mapping.keys)) if isinstance(mapping, ast.Dict) else [None]


def _spelt_out(node: ast.AST | None) -> str | None:
    return str(node.value) if isinstance(node, ast.Constant) else None


def _with_its_modules(script: Path) -> Iterator[ast.Module]:
    """The script, and the files that it imports from its own folder or the current one."""
    roots = [script.resolve().parent, Path.cwd()]
    files = [script.resolve()]
    for file in files:  # the list grows
        try:
            tree = ast.parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError):  # running it will say so
            continue
        yield tree
        for found in _imported_by(tree, file, roots):
            if found not in files and len(files) < _MOST_FILES:
                files.append(found)


def _imported_by(tree: ast.Module, file: Path, roots: Sequence[Path]) -> Iterator[Path]:
    if (file.parent / "__init__.py").is_file():
        yield file.parent / "__init__.py"
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names, places = [alias.name for alias in node.names], roots
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
            places = list(file.parents)[node.level - 1 : node.level] if node.level else roots
        else:
            continue
        for name in names:
            for place in places:
                for part in filter(None, name.split(".")):
                    place = place / part
                    yield from filter(
                        Path.is_file, (place / "__init__.py", place.with_suffix(".py"))
                    )
