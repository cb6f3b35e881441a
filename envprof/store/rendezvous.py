"""How the processes of one launch find their run, and which of them ends last. None waits for another.

A round is one start of a job's processes: a launch, or an elastic restart. It is a folder in its run:

    rounds/<n>/round.json     the launch's key and the attempt; its mtime is the creator's heartbeat
    rounds/<n>/seats/<rank>   a rank's slot; it stays, so that a later launch with this key cannot take it
    rounds/<n>/running/       an entry for each process that has not left

Every decision is one atomic call (mkdir, rmdir, rename), so no lock is needed and a rank's cost does not
depend on the number of ranks.
"""

from __future__ import annotations

import contextlib
import errno
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from envprof.originals import open, os, time
from envprof.store import files, system
from envprof.store.folder import RunFolder

BEAT_INTERVAL_S = 10.0
_SILENT_FOR_DEAD_S = 2.5 * BEAT_INTERVAL_S
_OPEN_AFTER_END_S = 600.0  # ranks that never talk to each other may run one after another
_MAX_LOOKED_BACK = 32
_MAX_CHECKED = 64
_MAX_TRIES = 1000


@dataclass(frozen=True)
class Agent:
    """The launcher on this node. Within a round, each node has one."""

    token: str
    node: int
    restarts: int


@dataclass(frozen=True)
class Claim:
    key: str
    slot: str | None  # None: any number of processes may join, and they do not say when they leave
    started_ns: int
    unique: bool = False
    agent: Agent | None = None
    restarts: int = 0
    follows: str | None = None  # the key of a round whose attempt this one continues


class _Member(msgspec.Struct):
    host: str  # with its PID namespace: containers can have their host's name
    pid: int
    created_s: float

    @staticmethod
    def me() -> _Member:
        return _Member(_host(), os.getpid(), system.created_s())

    def alive(self) -> bool | None:
        """None if it is on another host."""
        if self.host != _host():
            return None
        return system.is_alive(self.pid, self.created_s)


class _Header(msgspec.Struct, rename={"slot": "seat", "creator": "founder"}):  # as they are stored
    key: str
    attempt: int
    slot: str | None
    creator: _Member


@dataclass
class Round:
    run: RunFolder
    path: Path
    header: _Header
    slot: str | None = None
    created: bool = False  # by this process

    def beat(self) -> None:
        if self.created:
            with contextlib.suppress(OSError):
                os.utime(self.path / "round.json")

    def first(self, task: str) -> bool:
        """True for only one of the processes that ask."""
        return files.make_folder(self.path / task)

    def happened(self, task: str) -> bool:
        return files.exists(self.path / task)

    def close(self) -> None:
        """No process that starts from now on belongs to this launch."""
        self.first("closed")

    def is_newest(self) -> bool:
        return [int(self.path.name)] == _numbers(self.run)[:1]

    def discard(self) -> None:
        """Removes the round of a launch that recorded nothing, and its run too if that holds nothing else."""
        if _numbers(self.run) == [0] and _names(self.run.path) == ["rounds"]:
            shutil.rmtree(self.run.path, ignore_errors=True)

    def leave(self) -> list[str] | None:
        """Returns all the slots if this process is the last to leave. Another may still arrive later."""
        running = self.path / "running"
        self.beat()
        files.remove_if_empty(running / str(self.slot))
        removed = files.remove_if_empty(running)
        if not removed and not (self._clear_dead(running) and files.remove_if_empty(running)):
            return None
        slots = _names(self.path / "seats")
        return None if files.exists(running) else slots

    def _clear_dead(self, running: Path) -> bool:
        """Removes the entries of killed processes, but only if `st_nlink` shows that few entries are left."""
        with contextlib.suppress(OSError, msgspec.DecodeError), os.scandir(running) as entries:
            if os.stat(running).st_nlink - 2 > _MAX_CHECKED:
                return False
            for entry in entries:
                taken = files.read(self.path / "seats" / entry.name)
                if msgspec.json.decode(taken, type=_Member).alive() is not False:
                    return False
                files.remove_if_empty(running / entry.name)
            return True
        return False

    def _take(self, claim: Claim) -> bool:
        if claim.slot is None:
            return True
        if agent := claim.agent:
            files.make_folder(self.path / "nodes" / str(agent.node) / _agent_name(agent), parents=True)
            files.make_folder(self.path.parent / "agents" / agent.token, parents=True)
        # This entry is made before the slot, so whoever sees the slot also sees that its process is running.
        running = self.path / "running" / claim.slot
        for _ in range(_MAX_TRIES):
            files.make_folder(running.parent)
            with contextlib.suppress(FileNotFoundError):  # the last one before us has just left
                if not files.make_folder(running):
                    return False
                break
        try:
            with open(self.path / "seats" / claim.slot, "xb") as slot:
                slot.write(msgspec.json.encode(_Member.me()))
        except FileExistsError:
            files.remove_if_empty(running)
            return False
        self.slot = claim.slot
        return True

    def _admits(self, claim: Claim) -> bool:
        if claim.slot is None:
            return True
        if any(files.exists(self.path / part / claim.slot) for part in ("seats", "running")):
            return False
        if claim.agent and (agents := _names(self.path / "nodes" / str(claim.agent.node))):
            return agents == [_agent_name(claim.agent)]
        return claim.unique or not self._ended_before(claim.started_ns)

    def _ended_before(self, started_ns: int) -> bool:
        """Whether this round's launch ended before `started_ns`. A new launch must not take its slots."""
        alive, closed = self.header.creator.alive(), self.path / "closed"
        if alive and not files.exists(closed):
            return False
        # Use the file system's clock, since the hosts' clocks need not agree.
        files.write(clock := self.path / "clock", b"")
        os.utime(clock)
        started_s = _modified_s(clock) - (time.time_ns() - started_ns) / 1e9
        if files.exists(closed):
            return os.stat(closed).st_mtime < started_s
        slot = str(self.header.slot)
        left = files.exists(self.path / "seats" / slot) and not files.exists(self.path / "running" / slot)
        patience_s = _OPEN_AFTER_END_S if left else 0.0 if alive is False else _SILENT_FOR_DEAD_S
        return _modified_s(self.path / "round.json") + patience_s < started_s


@dataclass(frozen=True)
class RankSlot:
    round: Round
    claim: Claim
    size: int | None  # how many slots the round is to have
    series: str | None  # the series that its run belongs to


def join_existing(run: RunFolder, claim: Claim) -> Round | None:
    found = _open_round(_rounds(run, _numbers(run)), claim)
    return found if found and found._take(claim) else None


def join_run(run: RunFolder, claim: Claim) -> Round:
    """A round in `run`. Each launch is a new attempt."""
    for _ in range(_MAX_TRIES):
        numbers = _numbers(run)
        found = _open_round(_rounds(run, numbers), claim) or _create(run, numbers, claim)
        if found and found._take(claim):
            return found
    raise OSError(errno.EBUSY, "no place in the run could be had", str(run.path))


def join_series(output: Path, name: str, claim: Claim) -> Round:
    """A round in one of the runs `name`, `name~2`, ... Each launch is a new run; a restart is not."""
    for _ in range(_MAX_TRIES):
        names = runs_in_series(_names(output), name)
        seen = {run: _numbers(run) for run in (RunFolder(output / each) for each in names)}
        rounds = (each for run, numbers in seen.items() for each in _rounds(run, numbers))
        if not (found := _open_round(rounds, claim)):
            run = _continued(seen, claim) or RunFolder(output / next_in_series(names, name))
            found = _create(run, seen.get(run, []), claim)
        if found and found._take(claim):
            return found
    raise OSError(errno.EBUSY, "no place in a run could be had", str(output / name))


def runs_in_series(names: list[str], series: str) -> list[str]:
    """The latest of `names` that belong to `series`, newest first."""
    found = filter(re.compile(re.escape(series) + r"(~([2-9]|[1-9][0-9]+))?").fullmatch, names)
    return sorted(found, key=lambda name: _place(name, series), reverse=True)[:_MAX_LOOKED_BACK]


def next_in_series(newest_first: list[str], series: str) -> str:
    return f"{series}~{_place(newest_first[0], series) + 1}" if newest_first else series


def _place(name: str, series: str) -> int:
    return 1 if name == series else int(name.rpartition("~")[2])


def _continued(seen: dict[RunFolder, list[int]], claim: Claim) -> RunFolder | None:
    if agent := claim.agent:
        for run in seen:
            if files.exists(run.path / "rounds" / "agents" / agent.token):
                return run
    newest = next(iter(seen), None)
    # A run without a round is being made by a peer at this moment.
    return newest if newest and (not seen[newest] or (claim.restarts and not agent)) else None


def _numbers(run: RunFolder) -> list[int]:
    """Newest first."""
    return sorted((int(name) for name in _names(run.path / "rounds") if name.isdecimal()), reverse=True)


def _rounds(run: RunFolder, numbers: list[int]) -> Iterator[Round]:
    for number in numbers[:_MAX_LOOKED_BACK]:
        path = run.path / "rounds" / str(number)
        with contextlib.suppress(OSError, msgspec.DecodeError):
            yield Round(run, path, msgspec.json.decode(files.read(path / "round.json"), type=_Header))


def _open_round(newest_first: Iterator[Round], claim: Claim) -> Round | None:
    """The oldest round that `claim` can join. Newer ones may belong to a peer's next script."""
    found = None
    for each in newest_first:
        if each.header.key == claim.key:
            if not each._admits(claim):
                break
            found = each
    return found


def _create(run: RunFolder, numbers: list[int], claim: Claim) -> Round | None:
    """None if a peer was quicker."""
    earlier = [each.header for each in _rounds(run, numbers)]
    attempt = max(max((header.attempt for header in earlier), default=-1) + 1, claim.restarts)
    for header in earlier:
        if header.key == claim.follows:
            attempt = header.attempt
        if header.key == claim.follows or header.slot is not None:
            break
    header = _Header(claim.key, attempt, claim.slot, _Member.me())
    path = run.path / "rounds" / str(numbers[0] + 1 if numbers else 0)
    scratch = path.with_name(f".{os.urandom(6).hex()}")
    files.make_folder(scratch / "seats", parents=True)
    try:
        files.write(scratch / "round.json", msgspec.json.encode(header))
        os.rename(scratch, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(scratch / "round.json")
        files.remove_if_empty(scratch / "seats")
        files.remove_if_empty(scratch)
        if files.exists(path):
            return None
        raise
    return Round(run, path, header, created=True)


def _host() -> str:
    with contextlib.suppress(OSError):
        return f"{system.host_name()} {os.readlink('/proc/self/ns/pid')}"
    return system.host_name()


def _agent_name(agent: Agent) -> str:
    return f"{agent.token}.{agent.restarts}"


def _modified_s(path: Path) -> float:
    with open(path, "rb") as file:  # NFS answers a bare stat from its cache
        return os.fstat(file.fileno()).st_mtime


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []
