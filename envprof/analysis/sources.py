"""The text of the user's source files."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import os
import re
import warnings
from collections.abc import Iterable, Sequence

from envprof.messages import storable
from envprof.store.samples import Frame

_MAX_FILE_BYTES = 1 << 21
_MAX_CHARS = 300
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.GeneratorExp, ast.DictComp, ast.SetComp)


def lines_of(file: str) -> list[str]:
    """Empty if it cannot be read. A notebook's cells are only in Python's own cache."""
    is_cached = file in linecache.cache
    if not is_cached and not (os.path.isfile(file) and os.path.getsize(file) <= _MAX_FILE_BYTES):
        return []
    linecache.checkcache(file)
    return linecache.getlines(file)


def text(frame: Frame) -> str | None:
    lines = lines_of(frame.file)
    return storable(lines[frame.line - 1].strip()[:_MAX_CHARS]) if 0 < frame.line <= len(lines) else None


def find(files: Iterable[str], pattern: str) -> Frame | None:
    """The first line whose code matches, in the first file that has one. A docstring is no code."""
    for file in files:
        for number, line in enumerate(lines_of(file), 1):
            code = line.partition("#")[0]
            if re.search(pattern, code) and not code.lstrip().startswith(("import ", "from ")):
                around = _around(file, number)
                if not any(map(_is_docstring, around)):
                    functions = [node.name for node in around if isinstance(node, ast.FunctionDef)]
                    return Frame(file, number, functions[-1] if functions else "<module>")
    return None


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def loops_around(frame: Frame) -> Sequence[ast.stmt | ast.expr]:
    """The loops of the line's function that hold it, outermost first."""
    around = itertools.takewhile(
        lambda node: not isinstance(node, ast.FunctionDef), _around(frame.file, frame.line)[::-1]
    )
    return [node for node in around if isinstance(node, _LOOPS)][::-1]


def carries_state(loop: ast.AST) -> bool:
    """Whether an iteration computes on the result of the one before, other than by adding to it."""
    set_in_loop = _stored_names(loop)
    for node in ast.walk(loop):
        if isinstance(node, ast.Assign):
            stored = {name.id for target in node.targets for name in _stored_names(target)}
            calls = (call for call in ast.walk(node.value) if isinstance(call, ast.Call))
            read = {name.id for call in calls for argument in call.args for name in _names(argument)}
            # A name that the loop has set already does not come from the iteration before.
            fresh = {name.id for name in set_in_loop if name.lineno < node.lineno}
            if (stored & read) - fresh and not re.search(r"cat\(|stack\(", ast.unparse(node.value)):
                return True
    return False


def _stored_names(node: ast.AST) -> list[ast.Name]:
    return [name for name in _names(node) if isinstance(name.ctx, ast.Store)]


def _names(node: ast.AST) -> list[ast.Name]:
    return [found for found in ast.walk(node) if isinstance(found, ast.Name)]


def _around(file: str, line: int) -> list[ast.AST]:
    """The syntax nodes that hold the line, outermost first."""
    tree = _parse("".join(lines_of(file)))
    nodes = ast.walk(tree) if tree else ()
    return [
        node
        for node in nodes
        if getattr(node, "lineno", 2**31) <= line <= (getattr(node, "end_lineno", 0) or 0)
    ]


@functools.lru_cache(8)
def _parse(source: str) -> ast.AST | None:
    try:
        with warnings.catch_warnings():  # the job has had any warning about its source already
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None
