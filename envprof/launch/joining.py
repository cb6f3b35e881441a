"""Chooses a process's run: its launch's, its parent's, or a new one."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import msgspec

from envprof.launch import launchers, output, ray_worker
from envprof.launch.identity import Identity, Lineage, file_safe, script_name, series_name
from envprof.launch.launchers import Launch, digest
from envprof.messages import Message
from envprof.options import Options
from envprof.options.runconfig import Entry
from envprof.originals import os, time
from envprof.store import records, rendezvous, system
from envprof.store.folder import RunFolder

# A "child" was started by multiprocessing. A "block" is an `envprof.profile()`.
Role = Literal["main", "child", "ray", "block"]


def identify(
    options: Options, ancestors: list[Entry], started_ns: int, role: Role
) -> tuple[Identity, list[Message]]:
    """`ancestors` holds the entries of the profiled ancestors, nearest first."""
    parent = next((entry for entry in ancestors if entry.get("run_id")), {})
    lineage = _lineage(parent)
    # A Ray worker has the variables of whatever started its node.
    launch = None if role == "ray" else launchers.detect(os.environ, lineage.marks if lineage else ())
    where, messages = output.resolve(options.output_path)
    run_id = options.run_id or _dated_name(started_ns, launch.label if launch else "", os.urandom(3).hex())
    who = Identity(
        run=RunFolder(where.folder / run_id),
        parent_run_id=parent.get("run_id") if parent.get("run_id") != run_id else None,
        started_ns=started_ns,
        placement=records.Placement(),
        url=where.url,
        named=options.run_id is not None,
        family=digest(system.host_name(), os.getpid(), started_ns),
        seeks_group=role != "block",
    )
    if launch:
        who.placement.rank, who.placement.world_size = launch.rank, launch.world_size
    try:
        if role == "ray":
            _join_ray_job(who, parent, lineage)
        elif role == "child" and lineage:
            _join_parent(who, parent, lineage, reports=True)
            return who, []
        elif launch and (launch.key or who.named) and (launch.world_size != 1 or launch.agent):
            if role != "block" or who.named:
                _join_launch(who, launch, ancestors[0] if ancestors else {}, role)
        elif lineage and lineage.script == script_name() and (peer := launchers.started_by_rank(os.environ)):
            _join_first_rank(who, peer, parent, lineage)
    except OSError as error:
        text = f"cannot join the other ranks' run ({error.strerror}), so this process has one of its own."
        messages.append(Message("run-not-shared", text))
    return who, messages


def _lineage(parent: Entry) -> Lineage | None:
    try:
        return msgspec.convert(parent.get("lineage"), Lineage) if parent.get("run_path") else None
    except msgspec.ValidationError:
        return None


def _join_parent(who: Identity, parent: Entry, lineage: Lineage, *, reports: bool) -> None:
    who.run = RunFolder(Path(parent["run_path"]))
    who.parent_run_id = parent.get("parent_run_id")
    who.family, who.named, who.placement.attempt = lineage.family, lineage.named, lineage.attempt
    who.with_parent, who.parent_reports, who.seeks_group = True, reports, lineage.seeks_group
    who.has_attempt, who.reporter = lineage.has_attempt, lineage.reporter


def _join_launch(who: Identity, launch: Launch, starter: Entry, role: Role) -> None:
    # One task can run several scripts, and not every rank need run each.
    key = digest(launch.key or launch.world_size, role, None if who.named else script_name())
    claim = rendezvous.Claim(
        key, str(launch.rank), who.started_ns, launch.unique, launch.agent, launch.restarts
    )
    agent_started_us = None if starter.get("run_id") else starter.get("start_time")
    who.seeks_group, who.may_restart = False, launch.may_restart
    if who.named:
        series = None
    elif launch.alone and launch.agent and agent_started_us:
        series = _dated_name(agent_started_us * 1000, "", launch.agent.token[:6])
    else:
        series = series_name(launch.label)
    who.take_slot(claim, launch.world_size, series)


def _join_first_rank(who: Identity, peer: Launch, parent: Entry, lineage: Lineage) -> None:
    who.placement.rank, who.placement.world_size = peer.rank, peer.world_size
    who.parent_run_id = parent.get("parent_run_id")
    if not lineage.seeks_group:
        _join_parent(who, parent, lineage, reports=True)
    elif peer.alone and peer.rank is not None:
        # Once the parent learns that it is a rank, it looks for this round in its own run.
        _join_parent(who, parent, lineage, reports=False)
        who.join_group(peer, peer.rank)
        who.seeks_group = False


def _join_ray_job(who: Identity, parent: Entry, lineage: Lineage | None) -> None:
    job = ray_worker.job()
    who.stays = True
    if lineage and job.first:
        _join_parent(who, parent, lineage, reports=True)
        who.seeks_group = True
        return
    who.family, who.parent_run_id = job.key, None
    slot = f"{file_safe(system.host_name())}-{os.getpid()}-{who.started_ns}"
    claim = rendezvous.Claim(job.key, slot, who.started_ns, unique=True)
    who.take_slot(claim, None, series=None if who.named else job.name)


def _dated_name(started_ns: int, label: str, tag: str) -> str:
    when = time.strftime("%Y%m%d-%H%M%S", time.localtime(started_ns / 1e9))
    return f"{when}-{series_name(label)}-{tag}"
