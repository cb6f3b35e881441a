"""Launchers that cannot run here, by the variables that their manuals list."""

import pytest

from envprof.launch import launchers
from envprof.store import system

BATCH = {"SLURM_JOB_ID": "41", "SLURM_PROCID": "0", "SLURM_NTASKS": "8", "SLURM_CLUSTER_NAME": "c"}
SRUN = {**BATCH, "SLURM_STEP_ID": "2", "SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "4"}
PLAIN = {"RANK": "5", "WORLD_SIZE": "16", "MASTER_ADDR": "node0", "MASTER_PORT": "29500"}
TORCHRUN = {**PLAIN, "TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_ERROR_FILE": "/t/none_x/attempt_0/1/e.json"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "6", "OMPI_COMM_WORLD_SIZE": "7", "PMIX_NAMESPACE": "9", "PMIX_RANK": "6"}
INDEXED = {"JOB_COMPLETION_INDEX": "2", "HOSTNAME": "my-job-2"}


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, None),
        (BATCH, None),
        ({**BATCH, "SLURM_STEP_ID": "4294967290"}, None),
        (SRUN, (3, 4)),
        ({**SRUN, "PMI_RANK": "3", "PMI_SIZE": "4"}, (3, 4)),
        ({**SRUN, "PMIX_RANK": "3"}, (3, 4)),
        ({**SRUN, **TORCHRUN}, (5, 16)),
        ({**SRUN, **PLAIN}, (5, 16)),
        ({**SRUN, **OPEN_MPI}, (6, 7)),
        ({**SRUN, "PMI_RANK": "9", "PMI_SIZE": "12"}, (9, 12)),
        (INDEXED, (2, None)),
        ({**INDEXED, "WORLD_SIZE": "3"}, (2, 3)),
        ({**PLAIN, "RANK": "16"}, None),
        ({**PLAIN, "RANK": "-1"}, None),
        ({**PLAIN, "WORLD_SIZE": "9" * 5000}, None),
    ],
)
def test_rank_and_world_size(environ, expected):
    launch = launchers.detect(environ)
    assert (launch and (launch.rank, launch.world_size)) == expected


@pytest.mark.parametrize(
    ("environ", "peer", "strangers"),
    [
        (SRUN, {"SLURM_PROCID": "1"}, ["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"]),
        (PLAIN, {"RANK": "1"}, ["MASTER_ADDR", "MASTER_PORT"]),
        (
            TORCHRUN,
            {"RANK": "1", "TORCHELASTIC_ERROR_FILE": "/u/attempt_1/0/e", "TORCHELASTIC_RESTART_COUNT": "1"},
            ["TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"],
        ),
        (
            OPEN_MPI,
            {"OMPI_COMM_WORLD_RANK": "1"},
            ["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"],
        ),
        (INDEXED, {"JOB_COMPLETION_INDEX": "11", "HOSTNAME": "my-job-11"}, ["HOSTNAME"]),
    ],
)
def test_peers_share_a_key_and_a_name_and_other_launches_do_not(environ, peer, strangers):
    launch, other = launchers.detect(environ), launchers.detect(environ | peer)
    assert launch.key
    assert (launch.key, launch.label) == (other.key, other.label)
    for name in strangers:
        assert launchers.detect(environ | {name: "other-2" if name == "HOSTNAME" else "77"}).key != launch.key


def test_localhost_is_another_place_on_each_host(monkeypatch):
    environ = PLAIN | {"MASTER_ADDR": "localhost"}
    here = launchers.detect(environ).key
    assert launchers.detect(PLAIN | {"MASTER_ADDR": "127.0.0.1"}).key == here
    monkeypatch.setattr(system, "host_name", lambda: "elsewhere")
    assert launchers.detect(environ).key != here


def test_a_ranks_child_is_no_rank_until_it_is_launched_as_one():
    inherited = launchers.marks(SRUN)
    assert launchers.detect(SRUN, inherited) is None
    assert launchers.detect(SRUN | TORCHRUN, inherited).rank == 5


def test_a_bare_rank_names_no_peers_but_takes_its_schedulers():
    bare = {"RANK": "3", "WORLD_SIZE": "4"}
    assert launchers.detect(bare).key is None
    assert launchers.detect(SRUN | bare).key == launchers.detect(SRUN).key
