"""The fixes and the turns, in real runs that the tests drive themselves."""

import json

import psutil
import pytest

from envprof.summary.trials import FIX_IDS
from envprof.tune import agreement, run, scouting
from envprof.tune.failures import RunFailed
from envprof.tune.protocol import Order, Plan, Report, Survey
from envprof.tune.timing import Side, Timer, Timings
from tests.jobs import TRAINING
from tests.tune.tuning import wait_until

# It has something for every fix that a CPU can try, and says how it finds itself at each step.
EVERYTHING = """
import gc, json, random, torch
from torch import nn

class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return torch.randn(3, 4, 4) + random.random() + index

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 4, 3), nn.Linear(16, 1)

    def forward(self, images):
        self.dtype = (output := self.head(self.conv(images).flatten(1))).dtype
        return output

torch.set_num_threads(1)
torch.autograd.set_detect_anomaly(True)
loader = torch.utils.data.DataLoader(Noisy(), 2, shuffle=True, num_workers=1, worker_init_fn=note_pid)
model = Net()
first = torch.optim.AdamW(model.conv.parameters())
second = torch.optim.RMSprop(model.head.parameters(), 1e-3)
while True:
    for images in loader:
        (output := model(images)).square().mean().backward()
        state = {
            "anomaly-off": not torch.is_anomaly_enabled(),
            "fused-optimizer": bool(first.defaults["fused"]),
            "foreach-optimizer": bool(second.defaults["foreach"]),
            "persistent-workers": loader.persistent_workers,
            "loader-workers": loader.num_workers == 2,
            "prefetch": loader.prefetch_factor > 2,
            "threads": torch.get_num_threads() == 2,
            "flush-denormals": torch.tensor([1e-39]).mul(1).item() == 0,
            "freeze-gc": gc.get_freeze_count() > 10_000,
            "channels-last": not model.conv.weight.is_contiguous(),
            "autocast": (model.dtype, output.dtype) == (torch.bfloat16, torch.float32),
            "pin-memory": loader.pin_memory,
            "cudnn-benchmark": torch.backends.cudnn.benchmark,
            "tf32": torch.get_float32_matmul_precision() == "high",
        }
        with open("applied.json", "w") as file:
            json.dump([fix for fix in state if state[fix]], file)
        for optimizer in (first, second):
            optimizer.step()
        model.zero_grad()
"""


@pytest.fixture
def launcher(tuner, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tuner.folder)
    return tuner.launcher(tmp_path_factory.mktemp("s"))


def test_each_fix_is_proposed_at_its_line_and_takes_effect(tuner, launcher):
    def applied():
        return set(json.loads((tuner.folder / "applied.json").read_text()))

    def warm_up(fixes):
        with run.started(launcher, Plan(settings=dict.fromkeys(fixes, 2))) as job:
            report = job.await_reports(600)
        assert applied() == set(fixes)
        return report.losses

    tuner.write(EVERYTHING)
    scouted = scouting.scout(launcher, 12)
    assert applied() == set()
    lines = (tuner.folder / "job.py").read_text().splitlines()
    edits = {proposal.fix: proposal.edit for proposal in scouted.survey.proposals}
    assert "anomaly-off" in {proposal.fix for proposal in scouted.survey.proposals if proposal.promising}
    assert not edits.keys() & {"pin-memory", "cudnn-benchmark", "tf32"}
    for fix, text in {
        "anomaly-off": "set_detect_anomaly",
        "fused-optimizer": "AdamW(",
        "foreach-optimizer": "RMSprop(",
        "persistent-workers": "DataLoader(",
        "loader-workers": "DataLoader(",
        "prefetch": "DataLoader(",
        "channels-last": "model = Net()",
        "compile": "model = Net()",
        "autocast": "model(images)",
    }.items():
        assert text in lines[edits[fix].location.line - 1], fix

    exact = set(FIX_IDS) - {"autocast", "tf32", "compile"}
    assert agreement.judge([scouted.last.losses], warm_up(exact)) in ("identical", "close")
    assert (
        agreement.judge([scouted.last.losses], warm_up({"autocast", "tf32"}), lowers_precision=True)
        == "changed"
    )
    assert tuner.alive() == []


def test_a_model_is_compiled_and_its_outputs_are_kept(tuner, launcher):
    script = """
        import functools, torch
        class Net(torch.nn.Linear):
            def forward(self, rows):
                return super().forward(rows).relu() + 1
        compiled, model = [], Net(8, 1)
        torch.compile = functools.partial(torch.compile, backend=lambda graph, _: compiled.append(1) or graph)
        with torch.no_grad():
            while True:
                output = model(torch.ones(2, 8))
                assert len(compiled) == 1
                with open("output.json", "w") as file:
                    file.write(str(output.flatten().tolist()))
    """
    tuner.write(script)
    with run.started(launcher, Plan(settings={"compile": None})) as job:
        report = job.await_reports(600)
    assert (report.losses, len(report.outputs)) == ({}, 10)
    assert report.outputs[3] == json.loads((tuner.folder / "output.json").read_text())


def test_a_run_makes_only_its_steps_stands_still_between_them_and_can_hang(tuner, launcher):
    script = """
        if not os.fork():
            note_pid()
            time.sleep(900)
        def during(step):
            os.mkdir(f"step-{step}")
            time.sleep(900 * (step == 7))
        train(99, during)
    """
    tuner.write(TRAINING, script)
    with run.started(launcher, Plan(warm_up_steps=4)) as job:
        assert job.await_reports(600).step == 4
        wait_until(lambda: len(tuner.pids()) == 2)
        job.pause()
        wait_until(lambda: all(psutil.Process(pid).status() == "stopped" for pid in tuner.pids()))
        job.order(Order(until_step=6))
        assert job.await_reports(600).step == len(list(tuner.folder.glob("step-*"))) == 6
        job.order(Order(until_step=9))
        with pytest.raises(RunFailed, match="hung"):
            job.await_reports(0.2)
    assert tuner.alive() == []


def test_a_job_that_cannot_run_twice_at_once_is_timed_in_whole_runs(tuner, launcher, monkeypatch):
    tuner.write(
        "import fcntl; fcntl.flock(os.open('.', 0), fcntl.LOCK_EX | fcntl.LOCK_NB)", TRAINING, "train(99)"
    )
    monkeypatch.setattr("envprof.tune.timing._MOST_PAIRS_APART", 1)
    survey = Survey(proposals=[], step_us=1, samples_per_step=None, step_source=None, device="cpu")
    scouted = scouting.Scouted(survey, Report(pid=0, rank=0, world_size=1, step=12), 12, 1, 600)
    timings = Timings(Side())
    Timer(launcher, scouted).measure("nothing", timings)
    assert [[turn.steps for turn in pair] for pair in timings.pairs] == [[8]]
    assert len(tuner.pids()) == 4
