import json

import pytest

from envprof.launch import local_ranks
from tests.jobs import TRAINING


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, None),
        ({"LOCAL_WORLD_SIZE": "8", "SLURM_STEP_TASKS_PER_NODE": "1(x4)"}, 8),
        ({"LOCAL_SIZE": "4"}, 4),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, 2),
        ({"MPI_LOCALNRANKS": "3"}, 3),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_NODEID": "1"}, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_NODEID": "2"}, 3),
        ({"SLURM_TASKS_PER_NODE": "16"}, None),  # a batch script is one process
        ({"LOCAL_WORLD_SIZE": "many", "LOCAL_SIZE": "\N{SUPERSCRIPT TWO}"}, None),
    ],
)
def test_the_launchers_variables(environ, expected):
    assert local_ranks.from_variables(environ) == expected


def test_ranks_that_are_bound_to_their_own_cores_do_not_share_them():
    slurm = {"SLURM_STEP_TASKS_PER_NODE": "8"}
    assert [local_ranks.sharing_cores(8, slurm, cores, 64) for cores in (8, 32, 64)] == [1, 4, 8]
    assert local_ranks.sharing_cores(8, {**slurm, "LOCAL_WORLD_SIZE": "8"}, 8, 64) == 8


def test_only_other_ranks_of_this_host_are_counted():
    names = ["rank0-node-1-70", "rank1-node-1-71", "rank1-node-1-71.2", "rank2-node-10-72", "node-1-73"]
    assert [local_ranks.from_folders(names, own) for own in names] == [2, 2, 2, 1, 1]


def test_without_a_variable_the_ranks_are_counted_from_the_run(jobs):
    source = """
        import pathlib
        train(3)
        while len(list(pathlib.Path(sys.argv[1]).glob("both/processes/*"))) < 2:
            time.sleep(0.01)
    """
    output = jobs.root / "output"
    options = {"run_id": "both", "output_path": str(output)}
    ranks = [
        jobs.start(TRAINING, source, options=options, args=[output], env={"RANK": rank, "WORLD_SIZE": "2"})
        for rank in "01"
    ]
    for rank in ranks:
        jobs.wait(rank)
    saved = output.glob("both/processes/*/machine.json")
    assert [json.loads(file.read_text())["local_ranks"] for file in saved] == [2, 2]
