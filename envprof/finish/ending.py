"""What a process does for its run when it ends. Of a launch's ranks, the last one merges and prints."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Collection
from pathlib import Path

from envprof import units
from envprof.finish import publish, upload
from envprof.launch.identity import Identity
from envprof.launch.launchers import digest
from envprof.messages import Message, warn, write_stderr
from envprof.reader.merge import MAX_WITH_TABLES
from envprof.report import brief
from envprof.store.folder import ProcessFolder
from envprof.store.remote import Place, Sender
from envprof.store.rendezvous import RankSlot


class Ending:
    def __init__(self, who: Identity, *, quiet: bool, said: Collection[Message]) -> None:
        """`said` are the messages that the process printed at its start."""
        self._who, self._run = who, who.run
        self._quiet, self._said = quiet, said
        self._place: Place | None = None
        self._disk: str | None = None
        self._url = who.url  # None if the run stays local, as it does after a failed upload

    def end(self, folder: ProcessFolder | None, *, crashed: bool) -> None:
        """`folder` is None if this process recorded nothing."""
        who, slot = self._who, self._who.slot
        if slot and (crashed or who.grouped):
            slot.round.close()
        first_crash = bool(slot and crashed and not who.parent_reports and slot.round.first("crashed"))
        try:
            if folder:
                publish.save_process(folder)
                # Other ranks may be killed now, so report early. This precedes leaving, so the last rank's
                # report wins.
                if first_crash and (self._size() or 0) <= MAX_WITH_TABLES:
                    publish.save_run(self._run, traces=False)
                if slot and not who.parent_reports:
                    self._upload([folder])
        finally:
            slots = slot.round.leave() if slot else None
        if who.parent_reports:
            return
        if slot is None:
            if self._run.exists():
                self._report(ranks=1, whole=True, prints=True)
        elif slots is not None:
            self._end_last(slot, slots)
        elif first_crash:
            text = (
                f"rank {who.placement.rank} did not finish. If the other ranks are killed now, this "
                f"completes the report: envprof report {shlex.quote(_short(self._run.path))}"
            )
            warn(Message("rank-ended-early", text))

    def end_block(self, folder: ProcessFolder | None) -> None:
        """The caller of `envprof.profile()` gets a summary and a local path at once, on every rank."""
        if folder:
            publish.save_process(folder)
        publish.save_run(self._run, traces=self._who.slot is None)
        self._disk = self._who.family  # each rank counts for itself
        self._upload([folder] if folder else [], ended=1)

    def _end_last(self, slot: RankSlot, slots: list[str]) -> None:
        """Runs in the last rank to leave on this disk. Others may be on other disks, or not started yet."""
        size, grouped = self._size(), self._who.grouped
        whole = len(slots) >= size if size else False
        if not self._run.exists():
            if whole:
                slot.round.discard()
        # If ranks run one after another, each is the last, and merging in each would take quadratic time.
        elif whole or grouped or len(slots) <= MAX_WITH_TABLES:
            leads = "0" in slots
            prints = whole or (leads and (grouped or not size))
            self._report(ranks=len(slots), whole=whole or grouped, prints=prints)
            if leads and not prints and not self._url and not self._quiet and slot.round.first("partial"):
                unseen = units.spans([rank for rank in range(size or 0) if str(rank) not in set(slots)])
                page = _short(self._run.report("html"))
                warn(Message("ranks-unseen", f"no sign yet of ranks {unseen}; the others' report is {page}."))

    def _report(self, *, ranks: int, whole: bool, prints: bool) -> None:
        """`whole` means that no other process will write to this disk."""
        slot = self._who.slot
        # A job prints once: not for an attempt that will be restarted, nor from each node's parent.
        restarts = slot and self._who.may_restart and slot.round.happened("crashed")
        silent = self._quiet or restarts or self._run.continued.exists()
        if reply := self._upload(self._pending(), ended=ranks):
            if reply.brief and not silent:
                write_stderr(reply.brief)
            if whole:
                self._remove_staged()
            return
        summary = publish.save_run(self._run, traces=slot is None)
        if prints and not silent and (slot is None or slot.round.first("told")):
            write_stderr(brief.render(summary, saved=_short(self._run.report("html")), said=self._said))

    def _size(self) -> int | None:
        who = self._who
        if who.slot is None:
            return None
        return who.slot.size or (who.placement.world_size if who.grouped else None)

    def _pending(self) -> list[ProcessFolder]:
        return [each for each in self._run.processes() if not each.uploaded.exists()] if self._url else []

    def _upload(self, folders: list[ProcessFolder], ended: int = 0) -> upload.Reply | None:
        """None if the run stays local."""
        who, slot, url = self._who, self._who.slot, self._url
        if url is None:
            return None
        sender = Sender(
            run_id=who.run_id,
            attempt=who.placement.attempt,
            key=who.family,
            started_s=who.started_ns / 1e9,
            disk=who.family,
        )
        if slot:
            sender.key, sender.slot, sender.unique = slot.claim.key, slot.claim.slot, slot.claim.unique
            sender.series, sender.size = slot.series, self._size()
            sender.disk = self._disk or digest(repr(slot.round.header.creator))
        request = upload.Request(
            url=url,
            run_path=os.fsencode(self._run.path),
            processes=[folder.name for folder in folders],
            sender=sender,
            place=self._place,
            ended=ended,
            latest=not self._run.continued.exists(),
            said=tuple(self._said),
        )
        reply = upload.send(request)
        if reply.error is None:
            self._place = reply.place
            return reply
        self._url = None
        if slot is None or slot.round.first("upload-failed"):
            warn(upload.failure(url, self._run, reply.error))
        return None

    def _remove_staged(self) -> None:
        """Removes the local copy, unless some of it is not uploaded or another launch is using it."""
        if not self._pending() and (self._who.slot is None or self._who.slot.round.is_newest()):
            shutil.rmtree(self._run.path, ignore_errors=True)


def _short(path: Path) -> str:
    """The path relative to the folder in which the job was started, since that is where the user is."""
    started_in = os.environ.get("PWD", "")
    return str(path.relative_to(started_in) if started_in and path.is_relative_to(started_in) else path)
