import json
import shutil

import pytest

from envprof.messages import InputError
from envprof.reader import merge
from envprof.reader.load import load_summary
from envprof.reader.run import read_summary
from envprof.report import brief, html, markdown, text
from envprof.store.folder import RunFolder
from envprof.summary import encode
from envprof.summary.findings import Finding
from envprof.summary.run import Process, Steps, Summary
from envprof.summary.trace import Operator
from tests.jobs import TRAINING
from tests.launch.launching import RANK, assert_one_run, members, runs, shell, summaries_printed

SRUN = {"SLURM_JOB_ID": "41", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_NTASKS": "8"}
# A function of the launch script that does what srun does.
TASKS = 'srun() { SLURM_PROCID=1 "$@" & SLURM_PROCID=0 "$@"; wait $! || true; }\n'
GROUP = "init_method='tcp://127.0.0.1:29500', rank=int(os.environ['SLURM_PROCID']), world_size=2"


def test_slurm_tasks_that_end_at_once(tmp_path):
    result = shell(tmp_path, TASKS + "srun python job.py", RANK, f"together({GROUP})", env=SRUN)
    assert assert_one_run(result)["run_id"] == "job-slurm41.0"


def test_the_last_rank_names_one_that_was_killed(tmp_path):
    script = """
    import glob, psutil
    train(8)
    if os.environ["SLURM_PROCID"] == "1":
        while not glob.glob("envprof-runs/*/processes/rank1-*/steps.bin"):
            time.sleep(0.01)
        open(f"killed.{os.getpid()}", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    while not (killed := glob.glob("killed.*")) or psutil.pid_exists(int(killed[0][7:])):
        time.sleep(0.01)
    """
    result = shell(tmp_path, TASKS + "srun python job.py", TRAINING, script, env=SRUN)
    assert members(result.summary) == [(0, 2, 0, "finished"), (1, 2, 0, "unfinished")]
    assert summaries_printed(result) == result.stderr.count("rank 1 did not reach the end") == 1


def test_a_run_id_joins_ranks_that_know_nothing_else_of_each_other(tmp_path):
    commands = "export WORLD_SIZE=2; RANK=0 python job.py; RANK=1 python job.py"
    result = shell(tmp_path, commands, TRAINING, "train(8)", options={"run_id": "mine"})
    assert members(result.summary) == [(0, 2, 0, "finished"), (1, 2, 0, "finished")]
    assert summaries_printed(result) == result.stderr.count("no sign yet of ranks 1;") == 1


def test_tasks_that_run_no_operators_leave_no_run(tmp_path):
    result = shell(tmp_path, TASKS + "srun python job.py", "import torch", env=SRUN)
    assert (result.stderr, runs(tmp_path / "envprof-runs")) == ("", [])


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """Two tasks, each with a disk of its own."""
    folder = tmp_path_factory.mktemp("nodes")
    commands = TASKS + "srun bash -c 'mkdir node$SLURM_PROCID; cd node$SLURM_PROCID; exec python ../job.py'"
    result = shell(folder, commands, RANK, f"together({GROUP})", env=SRUN)
    return result, [folder / f"node{rank}" / "envprof-runs" for rank in (0, 1)]


@pytest.mark.xdist_group("nodes")
def test_folders_from_nodes_that_share_no_disk(nodes):
    result, folders = nodes
    assert summaries_printed(result) == result.stderr.count("missing ranks 1") == 1
    alone = [json.loads((folder / "latest" / "summary.json").read_text()) for folder in folders]
    assert [each["missing_ranks"] for each in alone] == [[1], [0]]
    summary = json.loads(encode(load_summary([*folders, folders[0]])))
    assert members(summary) == [(0, 2, 0, "finished"), (1, 2, 0, "finished")]
    assert (summary["run_id"], summary["missing_ranks"]) == ("job-slurm41.0", [])
    assert all(result.trace(window) for process in summary["processes"] for window in process["windows"])


@pytest.mark.xdist_group("nodes")
@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({'"pid": ': '"pid": 1'}, "both have a rank 0"),
        ({"slurm41": "x", '"launch":"': '"launch":"x'}, "different runs"),
    ],
)
def test_folders_of_different_launches_are_refused(nodes, tmp_path, changed, cause):
    folder = nodes[1][0]
    other = shutil.copytree(folder / "latest", tmp_path / "other")
    for file in (*other.glob("processes/*/summary.json"), *other.glob("processes/*/log.jsonl")):
        for old, new in changed.items():
            file.write_text(file.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        load_summary([folder, other])


def test_slow_storage_stays_off_the_step_path(jobs):
    script = """
    from envprof.store import files
    released, append = threading.Event(), files.append
    files.append = lambda *arguments: released.wait() and append(*arguments)
    train(40)  # 20 windows, while no write returns
    released.set()
    from envprof.capture import dispatch
    print(dispatch.recordings[0].writer._waited_s)
    """
    result = jobs.run(
        TRAINING, script, options={"schedule": {"warmup": 0, "wait": 1, "active": 1, "repeat": 0}}
    )
    assert float(result.stdout.split()[-1]) < 0.5 + 0.002 * result.process["elapsed_us"] / 1e6
    assert (result.process["steps"]["count"], len(result.process["windows"]) >= 20) == (40, True)


def part(rank, size, attempt=0, status="finished", median_us=1000.0, found=()):
    process = Process(
        rank=rank,
        world_size=size,
        attempt=attempt,
        status=status,
        steps=Steps(count=10, median_us=median_us),
        operators=[Operator(name="aten::mm", calls=1, self_cpu_us=1, total_cpu_us=1)],
    )
    findings = [Finding(id=each, severity="warning", message=each, advice="", rank=rank) for each in found]
    return Summary(run_id="run", findings=findings, processes=[process])


def test_findings_and_missing_ranks_are_the_latest_attempts():
    earlier = [part(rank, 4, status="failed", found=["old"]) for rank in range(4)]
    summary = merge.merged([*earlier, part(0, 3, 1, found=["new"]), part(2, 3, 1)])
    assert ([finding.id for finding in summary.findings], summary.missing_ranks) == (["new"], [1])


def test_a_task_that_starts_ranks_does_not_stand_in_for_one():
    assert merge.merged([part(1, 2), part(0, 4), part(2, 4), part(3, 4)]).missing_ranks == [1]


def test_every_format_names_crashed_and_missing_ranks():
    summary = merge.merged([part(0, 4), part(1, 4, status="failed"), part(2, 4, status="unfinished")])
    for render in (text.render, html.render, markdown.render, lambda each: brief.render(each, saved="")):
        shown = render(summary).lower()
        assert "rank 1 ended by an exception" in shown
        assert "rank 2 did not reach the end" in shown
        assert "missing ranks" in shown


@pytest.mark.parametrize(("size", "kept"), [(64, list(range(64))), (65, [0, 7, 20, 33])])
def test_a_large_run_keeps_the_notable_ranks_tables(size, kept):
    special = {7: {"median_us": 5000.0}, 20: {"found": ["stalls"]}, 33: {"status": "failed"}}
    summary = merge.merged([part(rank, size, **special.get(rank, {})) for rank in range(size)])
    assert [process.rank for process in summary.processes if process.operators] == kept
    assert ("tables-trimmed" in [message.id for message in summary.messages]) == (size > 64)


@pytest.mark.parametrize("disks", [1, 2])
def test_a_large_run_is_read_and_saved_without_most_ranks_charts_and_tables(jobs, tmp_path, disks):
    (real,) = RunFolder(jobs.run(TRAINING, "train(30)").run_path).processes()
    runs = [RunFolder(tmp_path / f"disk{disk}") for disk in range(disks)]
    for rank in range(100):
        summary, folder = read_summary(real.summary), runs[rank % disks].add_process(f"rank{rank:03}")
        summary.findings, (process,) = [], summary.processes
        process.rank, process.world_size, process.status = rank, 100, "failed" if rank == 90 else "finished"
        process.pid = rank
        folder.append(real.read_log().start)
        folder.summary.write_bytes(encode(summary))
    merged = load_summary([run.path for run in runs])
    assert process.charts.timeline
    assert process.efficiency.operators
    for each in merged.processes:
        kept = (each.charts, each.efficiency.operators, each.hotspots)
        whole = (process.charts, process.efficiency.operators, process.hotspots)
        assert kept == (whole if each.rank in (0, 90) else (None, [], None))
    assert text.render(merged).count("\nWall time\n") == 2
    assert b'"unread"' not in encode(merged)
