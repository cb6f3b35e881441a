"""Reads what is intact of a process's files, and notes what is not."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from envprof.messages import InputError, Message, cause
from envprof.store import records, steps
from envprof.store.folder import Log, ProcessFolder

_T = TypeVar("_T")
_FOLDER_NAME = re.compile(r"(?:rank([0-9]{1,9})-)?(.*)-([0-9]{1,10})(?:\.[0-9]+)?")


def note(folder: ProcessFolder, file: Path, effect: str) -> Message:
    return Message("file-damaged", f"{folder.relative_path}/{file.name} is damaged, so {effect}.")


def read_snapshot(folder: ProcessFolder, name: str, kind: type[_T], notes: list[Message]) -> _T | None:
    try:
        return folder.read_snapshot(name, kind)
    except (InputError, OSError):
        if (message := note(folder, Path(f"{name}.json"), "what it held is missing")) not in notes:
            notes.append(message)
        return None


def read_steps(folder: ProcessFolder, notes: list[Message], *, is_growing: bool) -> steps.Rows:
    try:
        rows, is_whole, ends_in_row = steps.salvage(folder.steps)
    except OSError:
        rows, is_whole, ends_in_row = np.empty(0, steps.ROW), False, False
    if not is_whole or (ends_in_row and not is_growing):
        notes.append(note(folder, folder.steps, "steps may be missing"))
    return rows


def read_log(folder: ProcessFolder) -> Log | None:
    """None if the process has yet to write anything. The folder's name stands in for a lost beginning."""
    name = _FOLDER_NAME.fullmatch(folder.name)
    blank = records.Start(
        run_id=folder.run.path.resolve().name,
        parent_run_id=None,
        script="",
        host=name[2] if name else "",
        pid=int(name[3]) if name else 0,
        created_s=0,
        started_us=0,
        device="",
        options={},
        versions={},
        hardware={},
    )
    try:
        log = folder.read_log(if_no_start=blank)
    except OSError:
        log = Log(blank, is_damaged=True)
    assert log
    if log.start is blank:
        if not log.is_damaged and not any(file != folder.log for file in folder.path.iterdir()):
            return None
        log.is_damaged = True
        log.placement.rank = int(name[1]) if name and name[1] else log.placement.rank
    return log


@contextlib.contextmanager
def contained(folder: ProcessFolder, part: str, notes: list[Message]) -> Iterator[None]:
    """Damage can leave a file readable but its numbers impossible, and that must cost only what uses them."""
    try:
        yield
    except (ArithmeticError, LookupError, ValueError) as error:
        text = (
            f"{part} of {folder.relative_path} are missing ({cause(error)}). One of its files may be damaged."
        )
        notes.append(Message("analysis-failed", text))
