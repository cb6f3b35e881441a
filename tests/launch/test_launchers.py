import json
import shutil

import pytest

from envprof.reader.load import load_summary
from envprof.report import html, text
from envprof.summary import encode
from tests.launch.launching import RANK, assert_one_run, members, runs, shell, summaries_printed

TORCHRUN = "torchrun --master-addr 127.0.0.1 --master-port 29500"


def test_torchrun_with_one_agent(tmp_path):
    result = shell(
        tmp_path, f"{TORCHRUN} --nproc-per-node 2 job.py", RANK, "together()", options={"ranks": 1}
    )
    (run,) = runs(tmp_path / "envprof-runs")
    assert members(result.summary) == [(0, 2, 0, "finished"), (1, 2, 0, "finished")]
    assert [bool(process["windows"]) for process in result.summary["processes"]] == [False, True]
    assert [process["steps"]["count"] for process in result.summary["processes"]] == [8, 8]
    assert (result.stderr.count("envprof:"), result.summary["parent_run_id"]) == (1, None)
    assert f"saved   envprof-runs/{run.name}/report.html" in result.stderr
    assert result.rebuilt() == result.summary


def test_torchrun_with_two_agents_says_a_warning_once_for_each(tmp_path):
    commands = f"""
    {TORCHRUN} --nnodes 2 --node-rank 1 job.py &
    {TORCHRUN} --nnodes 2 --node-rank 0 job.py 2>&1 | grep -v option-unknown >&2
    wait $!
    """
    result = shell(tmp_path, commands, RANK, "together()", options={"nonsense": 1})
    assert result.stderr.count("[option-unknown]") == 1
    result.stderr = "\n".join(line for line in result.stderr.splitlines() if "option-unknown" not in line)
    assert_one_run(result)


def test_an_elastic_restart_is_an_attempt_and_the_killed_rank_is_named(tmp_path):
    script = """
    restarts = os.environ["TORCHELASTIC_RESTART_COUNT"]
    def crash(step):
        if step == 6 and restarts == "0":
            time.sleep(1000) if os.environ["RANK"] == "0" else 1 / 0
    rank = int(os.environ["RANK"])
    if (restarts, rank) == ("1", 0):
        os.link("envprof-runs/latest/summary.json", "at-the-crash.json")
    together(during=crash, init_method=f"file://{os.getcwd()}/store{restarts}", rank=rank, world_size=2)
    """
    result = shell(tmp_path, f"{TORCHRUN} --nproc-per-node 2 --max-restarts 1 job.py", RANK, script)
    assert len(runs(tmp_path / "envprof-runs")) == summaries_printed(result) == 1
    statuses = [(0, 2, 0, "unfinished"), (0, 2, 1, "finished"), (1, 2, 0, "failed"), (1, 2, 1, "finished")]
    assert members(result.summary) == members(result.rebuilt()) == statuses
    assert result.stderr.count("rank 1 did not finish") == 1
    assert members(json.loads((tmp_path / "at-the-crash.json").read_text()))[1] == (1, 2, 0, "failed")
    summary = load_summary([result.run_path])
    for shown in (result.stderr, text.render(summary), html.render(summary)):
        assert "in attempt 0, rank 1 ended by an exception" in shown.lower()
        assert "in attempt 0, rank 0 did not reach the end" in shown.lower()
    # No rank reads another's trace; the command does.
    assert result.summary["processes"][0]["operators"] is None
    assert summary.processes[0].operators


def test_an_attempt_that_will_be_restarted_prints_no_summary(tmp_path):
    script = "train(8)\nassert os.environ['TORCHELASTIC_RESTART_COUNT'] == '1'"
    result = shell(tmp_path, f"{TORCHRUN} --max-restarts 1 job.py", RANK, script)
    assert members(result.summary) == [(0, 1, 0, "failed"), (0, 1, 1, "finished")]
    assert result.stderr.count("envprof:") == 1


def test_mp_spawn_on_two_nodes(tmp_path):
    script = """
    def work(_, node):
        together(init_method="tcp://10.9.9.1:29500", rank=node, world_size=2)
    torch.multiprocessing.start_processes(work, args=(int(sys.argv[1]),), start_method="fork")
    """
    # The address is loopback's too, in the test's own network.
    commands = "ip address add 10.9.9.1/32 dev lo; python job.py 1 & python job.py 0; wait $!"
    result = shell(tmp_path, commands, RANK, script)
    assert members(result.summary) == [(0, 2, 0, "finished"), (1, 2, 0, "finished")]
    assert result.stderr.count("envprof:") == 1


def test_mp_spawn(tmp_path):
    script = """
    def work(rank):
        together(init_method="tcp://127.0.0.1:29500", rank=rank, world_size=2)
    if __name__ == "__main__":
        torch.multiprocessing.spawn(work, nprocs=2)
    """
    result = shell(tmp_path, "python job.py", RANK, script, options={"run_id": "mine"})
    assert members(result.summary) == [
        (0, 2, 0, "finished"),
        (1, 2, 0, "finished"),
        (None, None, 0, "finished"),
    ]
    assert (len(runs(tmp_path / "envprof-runs")), result.stderr.count("envprof:")) == (1, 1)


def test_ranks_that_only_init_process_group_joins(tmp_path):
    script = """
    import glob
    while not glob.glob(f"envprof-runs/*/processes/*-{os.getpid()}"):  # it has begun a run of its own
        torch.ones(1)
        time.sleep(0.05)
    together(init_method="tcp://127.0.0.1:29500", rank=int(sys.argv[1]), world_size=2)
    """
    assert_one_run(shell(tmp_path, "python job.py 1 & python job.py 0; wait $!", RANK, script))


def test_accelerate(tmp_path):
    # Its launcher starts several processes only for devices or through MPI; this is its path for devices.
    command = "accelerate launch --multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 job.py"
    env = {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1"}
    assert_one_run(shell(tmp_path, command, RANK, "together()", env=env))


def test_lightning_ddp(tmp_path):
    script = """
    import lightning, torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, barebones=True)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(16, 4)))
    """
    summary = assert_one_run(shell(tmp_path, "python job.py", script))
    assert [process["steps"]["count"] for process in summary["processes"]] == [8, 8]
    assert summary["parent_run_id"] is None


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_mpirun_with_a_trial_started_by_a_rank(tmp_path):
    script = """
    import subprocess
    train(8)
    if os.environ["OMPI_COMM_WORLD_RANK"] == "1" and len(sys.argv) == 1:
        subprocess.run([sys.executable, __file__, "trial"], stderr=subprocess.DEVNULL, check=True)
    """
    command = "mpirun --allow-run-as-root --oversubscribe --bind-to none -x PROF_OPTIONS -n 2 python job.py"
    result = shell(tmp_path, command, RANK, script)
    trial, job = (json.loads(encode(load_summary([run]))) for run in runs(tmp_path / "envprof-runs"))
    assert members(job) == [(0, 2, 0, "finished"), (1, 2, 0, "finished")]
    assert (members(trial), trial["parent_run_id"]) == ([(None, None, 0, "finished")], job["run_id"])
    assert summaries_printed(result) == 1


RAY = """
import subprocess, sys
if len(sys.argv) == 1:
    import torch
import ray

@ray.remote(num_cpus=0)
class Trainer:
    def run(self, code):
        exec(SOURCE + code, {})

if len(sys.argv) == 1:
    cluster = ray.init(
        num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=80_000_000
    )
    subprocess.run([sys.executable, __file__, cluster["address"]], check=True)
    trainers = [Trainer.remote(), Trainer.remote()]
    code = "together(init_method='tcp://127.0.0.1:29500', rank={}, world_size=2)"
    ray.get([trainer.run.remote(code.format(rank)) for rank, trainer in enumerate(trainers)])
else:  # another job, on what for it is an existing cluster
    ray.init(address=sys.argv[1], _node_ip_address="127.0.0.1")
    trainer = Trainer.remote()
    ray.get(trainer.run.remote("train(9)"))
    ray.kill(trainer)
"""


def test_ray_actors_of_two_jobs(tmp_path):
    pytest.importorskip("ray")
    # Without this file Ray asks cloud metadata services where it runs, even with usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    env = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    # The variables of a scheduler that started the node are not a worker's.
    env |= {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "0", "SLURM_NTASKS": "1"}
    commands = """
    export RAY_TMPDIR=$(mktemp -d /tmp/ray-XXXX)
    trap 'rm -rf "$RAY_TMPDIR"' EXIT
    python job.py
    """
    result = shell(tmp_path, commands, f"SOURCE = {RANK!r}", RAY, env=env)
    _, other = runs(tmp_path / "envprof-runs")
    processes = result.summary["processes"]
    ranks = [(p["rank"], p["world_size"], p["attempt"], p["steps"]["count"]) for p in processes]
    assert ranks == [(0, 2, 0, 8), (1, 2, 0, 8)]
    assert all(process["operators"] for process in processes)
    assert summaries_printed(result) == 1
    (actor,) = load_summary([other]).processes
    assert (other.name[:12], actor.rank, actor.steps.count) == ("ray-02000000", None, 9)
