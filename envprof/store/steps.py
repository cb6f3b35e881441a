"""The step log: a line of JSON that names the columns, then rows of little-endian 64-bit integers.

A row is one step, or after compaction `count` steps of one stretch of the run with the same flags and
nearly the same duration. Weighted by `count`, the rows therefore keep the distribution of step times.
"""

from __future__ import annotations

import functools
import json
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from envprof.originals import open, os
from envprof.store import files

Rows = NDArray[np.void]

UNKNOWN = -1

# Flags: why a step is not an ordinary one.
FIRST = 1
RECORDED = 2
PROBED = 4
EVALUATION = 8
OPEN_ENDED = 16  # the job ended it, so it holds whatever followed the loop
SET_UP = 32  # it holds the building of a new segment's model
IDLE = 64  # the job waited for input in it

# Each column with the way that compaction joins it.
_COLUMNS: dict[str, np.ufunc] = {
    "numbering": np.minimum,
    "flags": np.minimum,
    "index": np.minimum,
    "last_index": np.maximum,
    "count": np.add,
    "start_ns": np.minimum,  # since the process started
    "duration_ns": np.add,  # without the time that envprof spent opening and saving windows
    "data_ns": np.add,
    "forward_ns": np.add,
    "backward_ns": np.add,
    "optimizer_ns": np.add,
    "thread_cpu_ns": np.add,
    "process_cpu_ns": np.add,
    "gc_ns": np.add,
    "compile_ns": np.add,
    "rss_bytes": np.maximum,
    "device_allocated_bytes": np.maximum,
    "device_reserved_bytes": np.maximum,
    "no_grad_calls": np.add,
    "rollout_ns": np.add,  # while one model was called again and again without gradients
    "idle_ns": np.add,  # by samples
    "call_ns": np.add,  # if a model's call ended the step: the calls' own time on their thread
}
ROW = np.dtype([(name, "<i8") for name in _COLUMNS])
pack_row = struct.Struct(f"<{len(_COLUMNS)}q").pack
_HEADER = json.dumps({"columns": list(_COLUMNS)}).encode() + b"\n"
_RELEASED_HEADER = json.dumps({"columns": list(_COLUMNS)[:18]}).encode() + b"\n"  # of 0.1.0

_FIRST_COLUMNS = list(_COLUMNS)[:7]  # no row means anything without these
# Beyond these, a value is damage.
_MAX_NUMBERING, _MAX_STEPS, _MAX_VALUE = 2**24, 2**40, 2**60
_LEAST_VALUES = np.array([-_MAX_VALUE if name == "start_ns" else UNKNOWN for name in _COLUMNS])

MAX_ROWS = 65_536
_MAX_HEADER_BYTES = 4096
_FIRST_TRY_ROWS = 256
_DURATION_BINS_PER_DOUBLING = 35  # bins are 2% wide


def unpack_row(row: bytes) -> dict[str, int]:
    return dict(zip(_COLUMNS, np.frombuffer(row, "<i8").tolist(), strict=True))


def append(path: Path, rows: bytes, max_rows: int = MAX_ROWS) -> None:
    if not files.exists(path):
        files.write_atomically(path, _HEADER)
    if files.append(path, rows) - len(_HEADER) > max_rows * ROW.itemsize:
        files.write_atomically(path, _HEADER + compact(read(path), max_rows // 2).tobytes())


def read(path: Path) -> Rows:
    """Every whole row. A column that the file lacks is UNKNOWN."""
    return salvage(path)[0]


def read_last(path: Path, most_rows: int) -> Rows:
    """The newest rows, at a cost that does not depend on the file's size."""
    try:
        with open(path, "rb") as file:
            header = file.readline(_MAX_HEADER_BYTES)
            if (stored := _stored_row(header)) is None:
                header, stored = _HEADER, ROW
            row_bytes = stored.itemsize
            rows = (os.fstat(file.fileno()).st_size - len(header)) // row_bytes
            file.seek(len(header) + max(rows - most_rows, 0) * row_bytes)
            return _parse(header + file.read(most_rows * row_bytes))[0]
    except FileNotFoundError:
        return np.empty(0, ROW)


def read_after(path: Path, numbering: int, index: int) -> Rows:
    """The rows of the steps that follow this one. It reads back only about as far as they reach."""
    most_rows = _FIRST_TRY_ROWS
    while True:
        rows = read_last(path, most_rows)
        numberings = rows["numbering"]
        is_new = np.where(numberings == numbering, rows["index"] > index, numberings > numbering)
        if not is_new.all() or most_rows > MAX_ROWS:
            return rows.compress(is_new)
        most_rows *= 8


@functools.lru_cache(4)
def _stored_row(header: bytes) -> np.dtype[np.void] | None:
    """None if the header is damaged."""
    try:
        stored = np.dtype([(name, "<i8") for name in json.loads(header)["columns"]])
    except (ValueError, LookupError, TypeError):
        return None
    return stored if set(_FIRST_COLUMNS) <= set(stored.names or ()) else None


def salvage(path: Path) -> tuple[Rows, bool, bool]:
    """The rows that are intact, whether that is all of them, and whether the file ends inside a row."""
    if not files.exists(path):
        return np.empty(0, ROW), True, False
    return _parse(files.read(path))


def _parse(content: bytes) -> tuple[Rows, bool, bool]:
    header, _, data = content.partition(b"\n")
    if (stored := _stored_row(header)) is None:
        # The header is damaged, so each release's is tried in its place.
        tried = [_parse(known + content[len(known) :]) for known in (_HEADER, _RELEASED_HEADER)]
        rows, _, is_cut = max(tried, key=lambda found: len(found[0]))
        return rows, False, is_cut
    rows = found = np.frombuffer(data, stored, len(data) // stored.itemsize)
    if stored != ROW:
        rows = np.empty(len(found), ROW)
        for name in _COLUMNS:
            rows[name] = found[name] if name in (stored.names or ()) else UNKNOWN
    possible = _is_possible(rows)
    return rows.compress(possible), bool(possible.all()), len(data) % stored.itemsize != 0


def _is_possible(rows: Rows) -> NDArray[np.bool_]:
    count, first, last = rows["count"], rows["index"], rows["last_index"]
    possible: NDArray[np.bool_] = (count > 0) & (count <= last - first + 1)
    possible &= (first >= 0) & (last < _MAX_STEPS) & (rows["numbering"] < _MAX_NUMBERING)
    values = rows.view("<i8").reshape(len(rows), len(_COLUMNS))
    possible &= ((values >= _LEAST_VALUES) & (values < _MAX_VALUE)).all(axis=1)
    return possible


def compact(rows: Rows, target_rows: int) -> Rows:
    """At most about `target_rows` rows with the same totals. The newest and the slowest steps stay single."""
    keep = np.zeros(len(rows), bool)
    keep[-(target_rows // 4) :] = True
    single_ns = np.where((rows["count"] == 1) & ~keep, rows["duration_ns"], -1)
    slowest = np.argsort(single_ns)[-(target_rows // 4) :]
    keep[slowest[single_ns[slowest] >= 0]] = True
    joined = np.concatenate([_aggregate(rows[~keep], target_rows // 2), rows[keep]])
    return joined[np.lexsort((joined["index"], joined["numbering"]))]


def _aggregate(rows: Rows, most_rows: int) -> Rows:
    if not len(rows):
        return rows
    mean_ns = np.maximum(rows["duration_ns"] / rows["count"], 1)
    duration_bin = (np.log2(mean_ns) * _DURATION_BINS_PER_DOUBLING).astype(np.int64)
    # A stretch is a power of two long, and never shorter than before, so it holds earlier stretches whole.
    index_bits = int(rows["index"].max()).bit_length()
    shift = max(index_bits - 10, int((rows["index"] ^ rows["last_index"]).max()).bit_length())
    while True:
        keys = np.stack([duration_bin, rows["flags"], rows["index"] >> shift, rows["numbering"]])
        order = np.lexsort(keys)
        starts = np.flatnonzero(np.r_[True, np.diff(keys[:, order]).any(axis=0)])
        if len(starts) <= most_rows or shift >= index_bits:
            break
        shift += 1
    groups = np.empty(len(starts), ROW)
    for name, join in _COLUMNS.items():
        groups[name] = join.reduceat(rows[name][order], starts)
    return groups
