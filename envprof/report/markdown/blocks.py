"""Builds Markdown, and escapes the job's own text so that it is never read as markup."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from envprof import units
from envprof.messages import printable
from envprof.report.names import shortened
from envprof.report.table_model import Cell, Table, Unit
from envprof.report.text import cell_text

_MAX_CELL_CHARS = 120
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$#]")
_LIST_OPENING = re.compile(r"^(?=[-+=])|^\d+(?=[.)](?: |$))")
# A backslash does not stop GitHub from making links of these, or from notifying someone.
_LINKED = re.compile(r"((?<!\S)(?=\S*(?:@|://|www\.|#\d|GH-\d))\S+)", re.IGNORECASE)


def code(text: str) -> str:
    """Shows a name verbatim, as inline code."""
    text = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    space = " " if text != text.strip("` ") and not text.isspace() else ""
    return f"{fence}{space}{text}{space}{fence}" if text else ""


def prose(text: str) -> str:
    """Escapes a sentence that may contain the job's names."""
    parts = _LINKED.split(printable(text).strip())
    parts = [code(part) if odd % 2 else _MARKUP.sub(r"\\\g<0>", part) for odd, part in enumerate(parts)]
    return _LIST_OPENING.sub(r"\g<0>\\", "".join(parts))


def table(shown: Table) -> str:
    columns = shown.columns
    short = shortened((cell for row in shown.rows for cell in row if isinstance(cell, str)), _MAX_CELL_CHARS)
    lines = [
        [prose(column.title) for column in columns],
        ["---" if column.unit == "text" else "--:" for column in columns],
        *(
            [_cell(cell, column.unit, short) for cell, column in zip(row, columns, strict=True)]
            for row in shown.rows
        ),
    ]
    basis = f"{prose(shown.basis)}." if shown.basis else ""
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    more = f"{units.counted(shown.omitted_rows, 'more row')} left out; `--rows -1` shows all."
    return joined([basis, grid, more if shown.omitted_rows else ""])


def _cell(cell: Cell, unit: Unit, short: Mapping[str, str]) -> str:
    # Markdown splits a row at each | before it recognises code, so code needs the escape too.
    return code(short[cell]).replace("|", r"\|") if isinstance(cell, str) else cell_text(cell, unit)


def bullets(items: Iterable[str]) -> str:
    """`items` are Markdown."""
    return "\n".join(f"- {item}" for item in items)


def folded(title: str, *blocks: str) -> str:
    """`title` is envprof's own text, and `blocks` are Markdown."""
    return joined([f"<details><summary>{title}</summary>", *blocks, "</details>"])


def joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks))
