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
    if file not in linecache.cache and not (
        os.path.isfile(file) and os.path.getsize(file) <= _MAX_FILE_BYTES
    ):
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
                if not any(
                    isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) for node in around
                ):
                    functions = [node.name for node in around if isinstance(node, ast.FunctionDef)]
                    return Frame(file, number, functions[-1] if functions else "<module>")
    return None


def loops_around(frame: Frame) -> Sequence[ast.stmt | ast.expr]:
    """The loops of the line's function that hold it, outermost first."""
    around = itertools.takewhile(
        lambda node: not isinstance(node, ast.FunctionDef), _around(frame.file, frame.line)[::-1]
    )
    return [node for node in around if isinstance(node, _LOOPS)][::-1]


def carries_state(loop: ast.AST) -> bool:
    """Whether an iteration computes on the result of the one before, other than by adding to it."""
    for node in ast.walk(loop):
        if isinstance(node, ast.Assign):
            stored = {
                name.id
                for target in node.targets
                for name in _names(target)
                if isinstance(name.ctx, ast.Store)
            }
            calls = (call for call in ast.walk(node.value) if isinstance(call, ast.Call))
            read = {name.id for call in calls for argument in call.args for name in _names(argument)}
            if any(_is_first_use(loop, name, node) for name in stored & read) and not re.search(
                r"cat\(|stack\(", ast.unparse(node.value)
            ):
                return True
    return False


def _is_first_use(loop: ast.AST, name: str, assignment: ast.Assign) -> bool:
    """Whether nothing earlier in the loop gives the name a new value."""
    return not any(
        found.id == name and isinstance(found.ctx, ast.Store) and found.lineno < assignment.lineno
        for found in _names(loop)
    )


def _names(node: ast.AST) -> list[ast.Name]:
    return [found for found in ast.walk(node) if isinstance(found, ast.Name)]


def _around(file: str, line: int) -> list[ast.AST]:
    """Outermost first."""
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
