"""PROF_RUN_CONFIG: a JSON object keyed by PID, through which a process learns of its profiled ancestors.

Each process appends its entry to what it inherited, so the keys run from oldest to nearest ancestor.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, MutableMapping
from typing import Any

VARIABLE = "PROF_RUN_CONFIG"
MAX_ENTRIES = 8
# Linux refuses to start a program whose environment holds a string over 128 KiB.
MAX_CHARS = 32 * 1024

Entry = dict[str, Any]

_PID = re.compile(r"[0-9]{1,10}")
_IDENTITY = {"pid": int, "start_time": int, "run_id": str, "run_path": str}


def read(environ: Mapping[str, str]) -> dict[int, Entry]:
    """The usable entries, oldest ancestor first. Anything else in the variable is ignored."""
    try:
        config = json.loads(environ.get(VARIABLE, ""))
    except (ValueError, RecursionError):
        return {}
    if not isinstance(config, dict):
        return {}
    return {int(key): entry for key, entry in config.items() if _PID.fullmatch(key) and _usable(entry)}


def record(environ: MutableMapping[str, str], pid: int, entry: Mapping[str, Any]) -> None:
    """Adds or replaces `pid`'s entry. If there is no room, the oldest entries are dropped."""
    own = dict(entry)
    # Only a huge option, such as a long list of ranks, can overflow a single entry.
    for key in sorted(own.keys() - _IDENTITY.keys(), key=lambda key: -len(_encode(own[key]))):
        if len(_encode({pid: own})) <= MAX_CHARS:
            break
        del own[key]
    kept = [item for item in read(environ).items() if item[0] != pid][1 - MAX_ENTRIES :]
    while kept and len(_encode({**dict(kept), pid: own})) > MAX_CHARS:
        del kept[0]
    environ[VARIABLE] = _encode({**dict(kept), pid: own})


def ancestors(environ: Mapping[str, str], pid: int) -> list[Entry]:
    """The entries, nearest first. One under our own PID is stale: it was left by exec or PID reuse."""
    return [entry for key, entry in reversed(read(environ).items()) if key != pid]


def _usable(entry: object) -> bool:
    return isinstance(entry, dict) and all(
        entry.get(key) is None or type(entry[key]) is kind for key, kind in _IDENTITY.items()
    )


def _encode(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
