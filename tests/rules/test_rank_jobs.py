"""A real job of two gloo ranks. Those that are judged by wall time are in benchmarks/live_findings.py."""

from tests.rules.running import RANK, Job, command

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


def test_a_running_job_is_reported_captured_and_found_hanging(tmp_path, capsys):
    with Job(tmp_path, RANK, DDP, ranks=2) as job:
        summary = job.wait_for_steps(40)
        assert [process["status"] for process in summary["processes"]] == ["running", "running"]
        status, out, _ = command(capsys, "capture", job.run, "--steps", 4)
        windows = [process["windows"][-1] for process in job.summary()["processes"]]
        steps = windows[0]["steps"]
        assert (status, len(steps), windows[1]["steps"]) == (0, 4, steps)
        assert f"Ranks 0-1: recorded steps {steps[0]}-{steps[-1]}\n" in out
        for window in windows:
            assert window["complete"]
            assert not window["in_tables"]
            assert f"saved   {(job.run / window['trace']).parent}\n" in out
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
