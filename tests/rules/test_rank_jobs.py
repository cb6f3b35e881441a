"""Real jobs of two gloo ranks."""

import pytest

from envprof.reader.load import load_summary
from envprof.report.html.heat import heat_map
from tests.rules.running import RANK, Job, command, finding, warnings

DDP = """
class Items(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if rank == 1:
            time.sleep(0.03)  # slow
        return torch.randn(8)

def stick():
    wait_until("never")  # stuck

ddp = nn.parallel.DistributedDataParallel(model)
for batch in torch.utils.data.DataLoader(Items(), batch_size=2):
    optimizer.zero_grad()
    ddp(batch).square().mean().backward()  # waits
    optimizer.step()
    if told("hang"):
        hangs.MIN_S = 1
        if rank == 1:
            stick()
"""


def test_a_running_job_with_a_straggler_is_reported_captured_and_found_hanging(tmp_path, capsys):
    with Job(tmp_path, RANK, DDP, ranks=2) as job:
        summary = job.wait_for_steps(40)
        assert [process["status"] for process in summary["processes"]] == ["running", "running"]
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

        status, out, _ = command(capsys, "capture", job.run, "--steps", 4)
        windows = [process["windows"][-1] for process in job.summary()["processes"]]
        steps = windows[0]["steps"]
        assert (status, len(steps), windows[1]["steps"]) == (0, 4, steps)
        assert f"Ranks 0-1: recorded steps {steps[0]}-{steps[-1]}\n" in out
        for window in windows:
            assert window["complete"]
            assert not window["in_tables"]
            assert f"saved   {(job.run / window['trace']).parent}\n" in out
        # The same verdict from the traces alone.
        plain = load_summary([(job.run / windows[0]["trace"]).parent]).findings[0]
        assert (plain.id, plain.rank) == ("straggler", 1)
        assert "loading data" in plain.message
        assert not (job.run / "summary.json").exists()

        job.note("hang")
        job.wait_for(lambda summary: all((p["live"] or {}).get("hang") for p in summary["processes"]))
        for process in job.processes:
            process.kill()
        hang = job.wait_for(lambda s: {p["status"] for p in s["processes"]} == {"unfinished"})["findings"][0]
    assert (hang["id"], hang["severity"], hang["rank"]) == ("hang", "critical", 1)
    assert job.line("stuck") in [call["line"] for call in hang["chain"]]
    assert f"; rank 0 waiting in backward at job.py:{job.line('waits')} in step" in hang["message"]
    (stacks,) = job.run.glob("processes/rank1-*/stacks-*")
    assert str(stacks.relative_to(job.run)) in hang["advice"]
    assert f"line {job.line('stuck')}, in stick" in stacks.read_text()
    for name in ("text", "markdown", "html"):
        assert "Where its threads stand" in command(capsys, "report", job.run, "--format", name)[1]
    status, _, err = command(capsys, "capture", job.run)
    assert (status, "is not running (unfinished)" in err) == (2, True)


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
