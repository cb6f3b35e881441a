"""`%load_ext envprof`, and the cell magic `%%envprof`."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import re
import traceback
from types import CodeType
from typing import Any

from envprof.api.block import Profile
from envprof.isolation import Isolated
from envprof.messages import InputError, printable


def load_ipython_extension(shell: Any) -> None:
    from IPython.core import magic

    @functools.wraps(_profile_cell, assigned=["__doc__"])
    def envprof(line: str, cell: str | None = None) -> object:
        return _profile_cell(shell, line, cell)

    if hasattr(magic, "output_can_be_silenced"):  # COMPAT: IPython 7 cannot hide a magic's value after `;`.
        magic.output_can_be_silenced(envprof)
    # Without `no_var_expand`, IPython would take the braces of JSON for Python's.
    shell.register_magic_function(magic.no_var_expand(envprof), "line_cell")


def _profile_cell(shell: Any, line: str, cell: str | None) -> object:
    """Profiles the cell, and shows the result under it.

    The options are those of PROF_OPTIONS, as JSON or as pairs:

        %%envprof record_shapes=true schedule.active=5
    """
    from IPython.core.error import UsageError

    if cell is None:
        raise UsageError(
            "%%envprof profiles a cell: put it, with two percent signs, on the cell's first line"
        )
    statements, last_value = _compile(shell, cell, _cell_number(shell))
    try:
        block, is_quiet = _block(line)
    except InputError as error:
        raise UsageError(f"%%envprof: {printable(str(error))}") from None
    try:
        with block:
            exec(statements, shell.user_global_ns, shell.user_ns)
            return eval(last_value, shell.user_global_ns, shell.user_ns) if last_value else None
    finally:
        if not is_quiet:
            _show(shell, block)


def _block(line: str) -> tuple[Profile, bool]:
    """The block prints nothing itself. The second value is the user's `quiet`."""
    with Isolated():
        from envprof.options import from_keywords, keys
        from envprof.options.text import read_values

        given = read_values(line) if line.strip() else {}
    values = {keys.canonical(key): value for key, value in keys.flatten(given)}
    is_quiet = from_keywords({"quiet": values.get("quiet", False)}).quiet
    return Profile(None, values | {"quiet": True}), is_quiet


def _cell_number(shell: Any) -> int:
    """The running cell's number. Some versions of IPython have already advanced `execution_count`."""
    for frame, _ in traceback.walk_stack(None):
        if number := re.search(r"\d+", _cell_name(shell, frame.f_code.co_filename) or ""):
            return int(number[0])
    return int(shell.execution_count)


def _cell_name(shell: Any, file: str) -> str | None:
    """Such as `In[3]`. A kernel gives a cell's file a number that the user never sees."""
    # COMPAT: IPython 7 cannot tell.
    found = shell.compile.format_code_name(file) if hasattr(shell.compile, "format_code_name") else None
    return str(found[1]) if found else None


def _compile(shell: Any, cell: str, number: int) -> tuple[CodeType, CodeType | None]:
    """The statements, and the last expression if the cell ends with one."""
    # IPython drops the blank lines at a cell's start. They and the magic's own line count in line numbers.
    blank = len(cell) - len(cell.lstrip())
    source = "\n" * (1 + cell.count("\n", 0, blank)) + shell.transform_cell(cell)
    name = shell.compile.cache(source, number)
    tree = shell.transform_ast(shell.compile.ast_parse(source, name))
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    return shell.compile(tree, name, "exec"), last and shell.compile(ast.Expression(last.value), name, "eval")


def _show(shell: Any, block: Profile) -> None:
    from IPython.display import display

    from envprof.report import brief

    if block.summary is not None and block.path is not None:
        text = brief.render(block.summary, saved=str(block.path / "report.html"))
        names = {os.path.basename(file): _cell_name(shell, file) for file in list(linecache.cache)}
        shown = {"text/plain": text.rstrip("\n"), "text/html": block._repr_html_() or ""}
        for kind, content in shown.items():
            shown[kind] = re.sub(r"\b\d+\.py\b", lambda file: names.get(file[0]) or file[0], content)
        display(shown, raw=True)
