"""The limits that Linux control groups, version 1 or 2, put on this process."""

from __future__ import annotations

from pathlib import Path

from envprof.originals import os
from envprof.store import files


class Cgroups:
    """Every answer is None where there is no limit, or where it cannot be read."""

    def __init__(
        self, membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
    ) -> None:
        lines = [line.split(":", 2) for line in _text(membership).splitlines() if line.count(":") >= 2]
        quotas = [(cores, folder) for folder in _folders(lines, root, "cpu") if (cores := _quota(folder))]
        self.cores = min(quotas)[0] if quotas else None
        self._cpu = min(quotas)[1] if quotas else None
        self._memory = [
            (folder, limit)
            for folder in _folders(lines, root, "memory")
            if (limit := _number(folder, "memory.max", "memory.limit_in_bytes")) and limit < 2**60
        ]

    def periods(self) -> tuple[int, int] | None:
        """How many of the CPU quota's periods have passed, and in how many it ran out."""
        stat = _table(self._cpu / "cpu.stat") if self._cpu else {}
        return (stat["nr_periods"], stat.get("nr_throttled", 0)) if "nr_periods" in stat else None

    def memory_left_bytes(self) -> int | None:
        left = []
        for folder, limit in self._memory:
            if (used := _number(folder, "memory.current", "memory.usage_in_bytes")) is not None:
                # The kernel drops cached files before it kills anything.
                stat = _table(folder / "memory.stat")
                cached = sum(stat.get(f"total_{n}", stat.get(n, 0)) for n in ("inactive_file", "active_file"))
                left.append(max(limit - used + cached, 0))
        return min(left, default=None)


def _folders(lines: list[list[str]], root: Path, controller: str) -> list[Path]:
    """The process's group and those above it. In a container only the top one may exist."""
    version_1 = [(root / controller, path) for _, names, path in lines if controller in names.split(",")]
    version_2 = [(root, path) for _, names, path in lines if not names]
    for mount, path in version_1 or version_2:
        group = Path(path.lstrip("/"))
        return [mount / part for part in (group, *group.parents) if files.exists(mount / part)]
    return []


def _quota(folder: Path) -> float | None:
    words = _text(folder / "cpu.max").split()
    words = words or [_text(folder / f"cpu.cfs_{name}_us").strip() for name in ("quota", "period")]
    if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
        return int(words[0]) / int(words[1])
    return None


def _number(folder: Path, *names: str) -> int | None:
    texts = (_text(folder / name).strip() for name in names)
    return next((int(text) for text in texts if text.isdecimal()), None)


def _table(path: Path) -> dict[str, int]:
    pairs = (line.partition(" ") for line in _text(path).splitlines())
    return {name: int(value) for name, _, value in pairs if value.isdecimal()}


def _text(path: Path) -> str:
    try:
        return os.fsdecode(files.read(path))
    except OSError:
        return ""
