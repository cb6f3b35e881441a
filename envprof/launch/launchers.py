"""What the launchers' environment variables say about this process."""

from __future__ import annotations

import hashlib
import ipaddress
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from envprof.originals import os
from envprof.store import system
from envprof.store.rendezvous import Agent

Environ = Mapping[str, str]

_MAX_RANKS = 2**22
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # from here on: Slurm's batch, external and interactive steps
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Launch:
    rank: int | None
    world_size: int | None
    key: str | None = None  # the same for all ranks; None if the variables do not tell who the peers are
    label: str = ""  # for the run's name; the same for all ranks and across restarts
    unique: bool = False  # no later launch has this key
    agent: Agent | None = None
    restarts: int = 0
    may_restart: bool = False
    alone: bool = False  # all ranks are on one node, and the user gave torchrun no run id


def detect(environ: Environ, inherited: Collection[str] = ()) -> Launch | None:
    """The innermost launch. Those marked in `inherited` are skipped, because an ancestor was their rank."""
    found = [launch for launch in _launches(environ) if _mark(launch) not in inherited]
    if not found:
        return None
    # A script may have copied a scheduler's rank into RANK and left the address to its own arguments.
    peers = next((each for each in found if each.key and each.rank == found[0].rank), found[0])
    return replace(peers, world_size=found[0].world_size or peers.world_size)


def marks(environ: Environ) -> list[str]:
    return [_mark(launch) for launch in _launches(environ)]


def digest(*parts: object, chars: int = 16) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:chars]


def meeting(host: str | None, port: object, world_size: int) -> Launch:
    """The launch whose ranks meet at an address. `host` is None for a file, and `port` is then its path."""
    alone = host is None or _is_loopback(host)
    where = system.host_name() if host and alone else host
    label = digest(where, str(port), chars=6)
    return Launch(None, world_size, digest(where, str(port), world_size), label, alone=alone)


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def started_by_rank(environ: Environ) -> Launch | None:
    """Lightning's DDP: a node's first rank starts the script again for the others, and sets no RANK."""
    local_rank, size = _number(environ, "LOCAL_RANK"), _number(environ, "WORLD_SIZE")
    if not local_rank or not size or "RANK" in environ or "MASTER_ADDR" not in environ:
        return None
    launch = meeting(environ["MASTER_ADDR"], environ.get("MASTER_PORT"), size)
    rank = None if _number(environ, "NODE_RANK") else local_rank
    return replace(launch, rank=rank)


def _launches(environ: Environ) -> list[Launch]:
    """Innermost launcher first."""
    found = (read(environ) for read in (_torchrun, _plain, _open_mpi, _pmi, _slurm, _kubernetes))
    return [each for each in found if each and (each.rank or 0) < (each.world_size or _MAX_RANKS)]


def _mark(launch: Launch) -> str:
    return digest(launch.key, launch.rank, launch.agent, chars=8)


def _number(environ: Environ, *names: str) -> int | None:
    texts = (environ.get(name, "").strip() for name in names)
    numbers = (int(text) for text in texts if text.isascii() and text.isdecimal() and len(text) < 9)
    return next((number for number in numbers if number <= _MAX_RANKS), None)


def _plain(environ: Environ) -> Launch | None:
    """torch.distributed's own variables, as set by DeepSpeed, Kubeflow, a script or torchrun."""
    rank, size = _number(environ, "RANK"), _number(environ, "WORLD_SIZE")
    if rank is None or size is None:
        return None
    if not (host := environ.get("MASTER_ADDR")):
        return Launch(rank, size)
    launch = meeting(host, environ.get("MASTER_PORT"), size)
    step = _slurm(environ)
    return replace(launch, rank=rank, label=step.label if step and step.world_size == size else launch.label)


def _torchrun(environ: Environ) -> Launch | None:
    run_id = environ.get("TORCHELASTIC_RUN_ID")
    if run_id is None or (plain := _plain(environ)) is None:
        return None
    restarts = _number(environ, "TORCHELASTIC_RESTART_COUNT") or 0
    # The agent's folder of logs is new for each launch and stays through restarts.
    logs, found, _ = environ.get("TORCHELASTIC_ERROR_FILE", "").rpartition(f"{os.sep}attempt_")
    agent = None
    if found:
        agent = Agent(digest(system.host_name(), logs), _number(environ, "GROUP_RANK") or 0, restarts)
    label = run_id
    if run_id in ("none", ""):  # the port can change with a restart, so it stays out of the name
        step = _slurm(environ)
        label = f"slurm{environ['SLURM_JOB_ID']}" if step else meeting(environ.get("MASTER_ADDR"), 0, 0).label
    chosen = run_id not in ("none", "") and not _UUID.fullmatch(run_id)
    return Launch(
        plain.rank,
        plain.world_size,
        # Each node's agent counts its own restarts, so the ranks of one attempt can have different counts.
        key=digest(run_id, plain.key, plain.world_size, None if agent else restarts),
        label=label,
        agent=agent,
        restarts=restarts,
        may_restart=restarts < (_number(environ, "TORCHELASTIC_MAX_RESTARTS") or 0),
        alone=not chosen and _number(environ, "LOCAL_WORLD_SIZE") == plain.world_size,
    )


def _open_mpi(environ: Environ) -> Launch | None:
    rank, size = _number(environ, "OMPI_COMM_WORLD_RANK"), _number(environ, "OMPI_COMM_WORLD_SIZE")
    if rank is None or size is None:
        return None
    # Before version 5, job ids differ in only 16 bits, so the transports' random key is added.
    names = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports")
    key = digest(*map(environ.get, names), size)
    return Launch(rank, size, key, f"mpi-{key[:6]}", unique=names[2] in environ)


def _pmi(environ: Environ) -> Launch | None:
    """MPICH, Intel MPI, MVAPICH and Cray's launchers."""
    rank, size = _number(environ, "PMI_RANK", "PMIX_RANK"), _number(environ, "PMI_SIZE")
    if rank is None:
        return None
    step = _slurm(environ)
    if step and step.rank == rank and size in (None, step.world_size) and "MPI_LOCALNRANKS" not in environ:
        return step  # srun --mpi
    # Hydra gives its ranks no id, so the batch job's id is used.
    names = ("PMIX_NAMESPACE", "PMI_JOBID", "PALS_APID", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
    # One node's ranks are children of one proxy.
    proxy = (system.host_name(), os.getppid()) if _number(environ, "MPI_LOCALNRANKS") == (size or -1) else 0
    key = digest(*map(environ.get, names), size, proxy)
    return Launch(rank, size, key, f"mpi-{key[:6]}")


def _slurm(environ: Environ) -> Launch | None:
    """A task of srun. A batch script has SLURM_PROCID and SLURM_NTASKS too, but is one process."""
    job, step = environ.get("SLURM_JOB_ID"), environ.get("SLURM_STEP_ID", environ.get("SLURM_STEPID", ""))
    rank, size = _number(environ, "SLURM_PROCID"), _number(environ, "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
    if not job or not re.fullmatch("[0-9]{1,10}", step) or int(step) >= _FIRST_SPECIAL_STEP:
        return None
    if rank is None or size is None or ("SLURM_PTY_PORT" in environ and os.isatty(0)):  # srun --pty bash
        return None
    key = digest(environ.get("SLURM_CLUSTER_NAME"), job, step, environ.get("SLURM_RESTART_COUNT"), size)
    return Launch(rank, size, key, f"slurm{job}.{step}", unique=True)


def _kubernetes(environ: Environ) -> Launch | None:
    """An Indexed Job's pod has the host name <job>-<index>, and is not told how many there are."""
    if (rank := _number(environ, "JOB_COMPLETION_INDEX")) is None:
        return None
    host = environ.get("HOSTNAME") or system.host_name()
    job, _, index = host.partition(".")[0].rpartition("-")
    size = _number(environ, "WORLD_SIZE")
    if not job or index != str(rank):
        return Launch(rank, size)
    return Launch(rank, size, digest(job, environ.get("KUBERNETES_SERVICE_HOST"), size), job)
