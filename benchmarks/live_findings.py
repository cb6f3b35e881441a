"""Stragglers, `capture_slow` and `compare` on real jobs. They are judged by wall time, so run them alone:

python -m pytest benchmarks/live_findings.py
"""

import csv
import io
import json
import shutil

import pytest

from envprof.reader.load import load_summary
from envprof.report.html.heat import heat_map
from tests.conftest import _private_home, jobs  # noqa: F401 (fixtures)
from tests.jobs import TRAINING
from tests.rules.running import RANK, STEERED, Job, command, finding, warnings
from tests.rules.test_rank_jobs import DDP


def test_a_running_job_names_its_straggler(tmp_path, capsys):
    with Job(tmp_path, RANK, DDP, ranks=2) as job:
        job.wait_for_steps(40)
        summary = job.wait_for(lambda summary: (finding(summary, "straggler") or {}).get("location"))
        first = summary["findings"][0]
        assert (first["id"], first["rank"], first["other_ranks"]) == ("straggler", 1, [])
        assert (first["location"]["line"], first["location"]["function"]) == (job.line("slow"), "__getitem__")
        assert "loading data" in first["message"]
        assert first["evidence"][0]["value"] > 25_000
        assert {found["rank"] for found in warnings(summary)} == {1}
        heat = heat_map(load_summary([job.run]))
        shades = [dict(zip(heat.columns, (p.shade for p in row.patches), strict=True)) for row in heat.rows]
        assert max(shades[1], key=shades[1].get) == "data"
        assert max(shades[0], key=shades[0].get) == "waiting"

        command(capsys, "capture", job.run, "--steps", 4)
        windows = [process["windows"][-1] for process in job.summary()["processes"]]
        # The same verdict from the traces alone.
        plain = load_summary([(job.run / windows[0]["trace"]).parent]).findings[0]
        assert (plain.id, plain.rank) == ("straggler", 1)
        assert "loading data" in plain.message


CASES = {
    "a checkpoint before a barrier or a wait on a handle": """
        def during(step):
            dist.all_reduce(torch.ones(1))
            if step % 10 == 9:
                if rank == 0:
                    time.sleep(0.5)  # slow
                if step % 20 == 9:
                    dist.barrier()
                else:
                    work = dist.all_reduce(torch.ones(1), async_op=True)
                    work.wait()
        train(62, during)
    """,
    "a slow backward pass": """
        def hook(gradient):
            time.sleep(0.05)  # slow
        if rank == 0:
            model[0].weight.register_hook(hook)
        model = nn.parallel.DistributedDataParallel(model)
        train(50)
    """,
}
END = "\ndist.barrier()\ndist.destroy_process_group()\n"


@pytest.mark.parametrize("case", CASES)
def test_the_rank_that_waits_is_not_blamed(tmp_path, case):
    with Job(tmp_path, RANK, CASES[case], END, ranks=2) as job:
        printed = "".join(result.stderr for result in job.finish())
    first = job.summary()["findings"][0]
    assert (first["id"], first["rank"], first["location"]["line"]) == ("straggler", 0, job.line("slow"))
    assert ("in backward" if "backward" in case else "outside the model") in first["message"]
    assert {(found["rank"], *found["other_ranks"]) for found in warnings(job.summary())} == {(0,)}
    assert first["message"] in printed


def test_equal_ranks_have_no_straggler(tmp_path):
    script = """
    model = nn.parallel.DistributedDataParallel(model)
    train(150, lambda step: dist.all_reduce(torch.randn(200, 200).square().sum()))
    """
    with Job(tmp_path, RANK, script, END, ranks=2) as job:
        job.finish()
    assert [process["live"]["pace"]["source"] for process in job.summary()["processes"]] == ["clocks"] * 2
    assert not finding(job.summary(), "straggler")


def test_the_stages_of_a_pipeline_are_no_stragglers(tmp_path):
    script = """
    def during(step):
        time.sleep(0.03 * rank)
        (dist.isend(torch.ones(1), 0) if rank else dist.irecv(torch.ones(1), 1)).wait()
    train(40, during)
    """
    with Job(tmp_path, RANK, script, END, ranks=2) as job:
        job.finish()
    paces = [process["live"]["pace"] for process in job.summary()["processes"]]
    assert paces[0]["waiting_us"] > paces[1]["waiting_us"]
    assert not finding(job.summary(), "straggler")


LATE = """
from envprof.capture.steps import phases

ddp, fast_steps = nn.parallel.DistributedDataParallel(model), 0
for step in range(1200):
    fast_steps += phases.current.thread.event_log is not None
    if rank == 1 and step >= 400 and step % 4 == 0:
        time.sleep(0.04)  # slow
    ddp(torch.ones(8)).sum().backward()
    optimizer.step()
print(fast_steps)
"""


def test_a_rank_that_slows_down_after_the_closely_watched_steps_is_named(tmp_path):
    with Job(tmp_path, RANK, LATE, ranks=2) as job:
        assert min(int(result.stdout.split()[-1]) for result in job.finish()) > 300
        found = finding(job.summary(), "straggler")
        assert (found["rank"], found["location"]["line"]) == (1, job.line("slow"))


def test_capture_slow_is_bounded_and_shows_what_changed(tmp_path, capsys):
    script = """
    from envprof.capture.collectors import slow_steps
    slow_steps.MAX_WINDOWS = 1
    big = torch.randn(200, 200)

    def sort_for(seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            big.sort()

    began = []
    def during(step):
        began.append(time.monotonic())
        time.sleep(0.01)
        if step >= 25:
            healthy = sorted(b - a for a, b in zip(began[10:24], began[11:25]))[7]
            sort_for(healthy * 5) if step < 50 else time.sleep(healthy * 22)
    train(62, during)
    """
    with Job(tmp_path, STEERED, script, capture_slow=2.5) as job:
        (result,) = job.finish()
    summary = job.summary()
    (process,) = summary["processes"]
    healthy, slow = process["windows"][1:]
    assert (healthy["steps"], healthy["in_tables"], slow["in_tables"]) == ([2, 3, 4], True, False)
    assert (slow["name"], len(slow["steps"])) == (f"slow-{slow['steps'][0]}", 3)
    assert 25 < slow["steps"][0] < 48
    assert [message["id"] for message in process["messages"]] == ["capture-slow-limit"]
    assert "aten::sort" not in [operator["name"] for operator in process["operators"]]
    (comparison,) = process["live"]["comparisons"]
    change = comparison["operators"][0]
    assert (change["name"], change["calls_before"], change["before_us"]) == ("aten::sort", 0, 0)
    assert 0 < change["change_us"] == change["after_us"] < comparison["step_us"]
    assert "as long as steps 2-4: aten::sort +" in finding(summary, "slow-window")["message"]
    assert "option-pending" not in result.stderr
    for name in ("text", "markdown", "html"):
        assert (
            "Changes in a step, against steps 2-4" in command(capsys, "report", job.run, "--format", name)[1]
        )
    rows = csv.DictReader(io.StringIO(command(capsys, "report", job.run, "--format", "csv")[1]))
    assert next(row for row in rows if row["table"] == "operator_changes")["name"] == "aten::sort"


JOB = """
def upload(step):
    torch.ones(4).cumsum(0)
    time.sleep(0.1)

train(25, upload if sys.argv[1] == "slow" else lambda step: None)
"""


def test_a_kept_summary_and_a_slower_run(jobs, capsys, tmp_path):  # noqa: F811
    base, new = (jobs.run(TRAINING, JOB, args=[which]) for which in ("quick", "slow"))
    kept = shutil.copy(base.run_path / "summary.json", tmp_path / "baseline.json")
    shutil.rmtree(base.folder)
    status, out, _ = command(
        capsys, "compare", kept, new.folder / "envprof-runs", "--fail-above", "5%", "--format", "json"
    )
    found = json.loads(out)
    assert (status, found["verdict"], found["messages"]) == (1, "slower", [])
    cause = found["cause"]
    assert (cause["phases"], cause["kind"], cause["location"]["function"]) == (["other"], "waiting", "upload")
    assert ("aten::cumsum", "new") in [(each["name"], each["kind"]) for each in found["operators"]]
    assert new.process["baseline"]["yardstick_us"] > 0
