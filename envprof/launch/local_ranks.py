"""How many of a job's ranks run on this node, and so share its cores."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

# torchrun and DeepSpeed leave a rank free to use every core. The others may bind it to its own.
_UNBOUND = ("LOCAL_WORLD_SIZE", "LOCAL_SIZE")
_MPI = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE", "PALS_LOCAL_SIZE")
_SLURM_NODES = re.compile(r"([0-9]{1,5})(?:\(x([0-9]{1,6})\))?")
_RANK_FOLDER = re.compile(r"rank([0-9]+)-(.*)-[0-9.]+")


def from_variables(environ: Mapping[str, str]) -> int | None:
    """Asks the innermost launcher, because a scheduler's task may have started more ranks."""
    numbers = (*(_number(environ.get(name, "")) for name in (*_UNBOUND, *_MPI)), _from_slurm(environ))
    return next((number for number in numbers if number), None)


def from_folders(names: Iterable[str], own_name: str) -> int:
    """Counts the ranks whose folder names have the same host as `own_name`."""
    own = _RANK_FOLDER.fullmatch(own_name)
    found = filter(None, map(_RANK_FOLDER.fullmatch, names))
    return len({own[1], *(each[1] for each in found if each[2] == own[2])}) if own else 1


def sharing_cores(local_ranks: int, environ: Mapping[str, str], own_cores: int, all_cores: int) -> int:
    """How many of the local ranks use the cores that this process may use."""
    may_be_bound = any(name in environ for name in (*_MPI, "SLURM_STEP_TASKS_PER_NODE"))
    if not may_be_bound or any(name in environ for name in _UNBOUND):
        return local_ranks
    return max(round(local_ranks * own_cores / max(all_cores, own_cores)), 1)


def _from_slurm(environ: Mapping[str, str]) -> int | None:
    """`4(x2),3` says that the first two nodes have four tasks each, and the third has three."""
    node = _number(environ.get("SLURM_NODEID", "")) or 0
    for tasks, nodes in _SLURM_NODES.findall(environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        node -= int(nodes or 1)
        if node < 0:
            return int(tasks)
    return None


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,5}", text) else None
