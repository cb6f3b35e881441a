"""When envprof cannot go on, it says so in one line and the job finishes."""

import gzip
import json
from pathlib import Path

import pytest

from tests.builds import CPU_BUILD
from tests.jobs import TRAINING, calls, message_ids


def only_line(result):
    (line,) = result.stderr.splitlines()
    return line


def assert_whole(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    for path in files:
        assert not path.name.endswith(".tmp")
        if path.suffix == ".gz":
            json.loads(gzip.decompress(path.read_bytes()))
        elif path.suffix in (".json", ".jsonl"):
            assert [json.loads(line) for line in path.read_text().splitlines()]
    return files


def test_an_unwritable_folder_falls_back(both, tmp_path):
    (tmp_path / "file").touch()
    options = {"output_path": str(tmp_path / "file" / "runs")}
    result = both(TRAINING, "train(8)", options=options, env={"XDG_DATA_HOME": str(tmp_path / "data")})
    assert result.stderr.count("[output-unwritable]") == 1
    saved = Path(result.stderr.splitlines()[-1].removeprefix("saved").strip())
    assert saved.is_relative_to(tmp_path / "data")
    assert saved.exists()


def test_nowhere_to_write(both):
    result = both(
        TRAINING, "train(8)", options={"output_path": "/proc/runs"}, env={"XDG_DATA_HOME": "/proc/x"}
    )
    assert result.stderr.splitlines()[-1].endswith("[write-failed]")


def test_the_output_folder_is_deleted(both):
    script = """
    import shutil
    def delete(step):
        while step == 3 and os.path.exists("envprof-runs"):
            shutil.rmtree("envprof-runs", ignore_errors=True)
    train(8, delete)
    """
    result = both(TRAINING, script)
    assert only_line(result).endswith("[write-failed]")
    assert list(result.folder.iterdir()) == []


@pytest.mark.parametrize("step", [3, 6], ids=["in a window", "outside"])
def test_a_full_disk(both, step):
    script = f"""
    import resource
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    train(200, lambda step: step == {step} and resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)))
    """
    result = both(TRAINING, script, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert only_line(result).endswith("[write-failed]")
    assert assert_whole(result.folder)
    assert result.rebuilt()["processes"][0]["windows"][0]["name"] == "startup"


SABOTAGE = """
import multiprocessing, pkgutil
def sabotaged(target):
    owner, _, name = target.rpartition(".")
    setattr(pkgutil.resolve_name(owner), name, lambda *args, **kwargs: [][0])
    os.write(2, f"{target}\\n".encode())
    loader = torch.utils.data.DataLoader(range(4))
    Descent(model.parameters())
    train(400, lambda step: (list(loader), step == 3 and time.sleep(0.1)))
    with torch.autograd.profiler.profile(use_kineto=True):
        pass
    threading.Thread(target=int).start()
for target in sys.argv[1:]:
    child = multiprocessing.get_context("fork").Process(target=sabotaged, args=(target,))
    child.start()
    child.join()
    print(child.exitcode, flush=True)
"""
TARGETS = """
capture.recording:Recording.entering capture.recording:Recording.wake_at
capture.recording:Recording.step_event capture.recording:Recording.start
capture.recording:Recording.give_way capture.recording:Recording.finish
capture.steps.rule:StepRule.optimizer_built capture.steps.rule:StepRule.model_called
capture.steps.rows:RowBuilder.end_step capture.steps.cadence:Cadence.is_due
capture.windows.plan:Plan.window_for capture.windows.machine:Windows.begin_step
capture.windows.machine:Windows.watch capture.windows.machine:Windows.before_backward
capture.window_host:WindowHost.opened capture.window_host:WindowHost.closing
capture.window_host:WindowHost.save
capture.compat.ranges:OpenRanges.end_all capture.compat.ranges:OpenRanges.__init__
capture.collectors.sampler:Sampler.tick capture.collectors.sampler:Sampler.flush
launch.identity:Identity.make_folder store.steps.append
capture.dispatch._optimizers_done capture.compat.ranges.in_backward
capture.steps.fast_path:FastPath.catch_up capture.steps.fast_path:FastPath._read
capture.steps.fast_path:FastPath.start capture.steps.cpu_clocks:CpuClocks.complete finish.ending:Ending.end
""".split()  # noqa: SIM905
IN_KINETO = [
    "capture.compat.kineto:Session.start",
    "capture.backends.pytorch:KinetoBackend.begin_step",
    "capture.backends.pytorch:KinetoBackend.collect",
]
IN_LEGACY = [
    "capture.compat.legacy.start",
    "capture.compat.ranges:OpenRanges.__init__",
    "capture.compat.ranges:OpenRanges.end_all",
    "capture.backends.legacy:LegacyBackend.begin_step",
    "capture.backends.legacy:LegacyBackend.collect",
]


@pytest.mark.parametrize(
    ("profiler", "names"),
    [("pytorch", TARGETS + IN_KINETO * CPU_BUILD), ("legacy", IN_LEGACY)],
    ids=["pytorch", "legacy"],
)
def test_an_exception_in_any_hook_gives_one_line(jobs, profiler, names):
    targets = [f"envprof.{name}" for name in names]
    env = {"MALLOC_PERTURB_": "165", "KINETO_LOG_LEVEL": "6"}
    result = jobs.run(
        TRAINING, SABOTAGE, args=targets, env=env, options={"quiet": True, "profiler": profiler}
    )
    loss, status = result.stdout.splitlines()[:2]
    assert (status, result.stdout) == ("0", f"{loss}\n0\n" * len(targets))
    lines = result.stderr.splitlines()
    assert lines[::2] == targets
    assert all(line.endswith("[internal-error]") and "IndexError" in line for line in lines[1::2])


REMOVE = """
import importlib.abc, os, sys
os.environ["PROF_OPTIONS"] = "1"
import torch
owner, _, name = sys.argv[1].rpartition(".")
delattr(eval(owner), name)
import envprof
"""


@pytest.mark.parametrize(
    ("name", "steps", "operators"),
    [
        ("torch._C._autograd._enable_profiler", 8, False),
        ("torch._C._current_graph_task_id", 8, False),
        ("torch.autograd.profiler._run_on_profiler_start", 8, False),
        ("torch._C._dynamo.eval_frame.set_eval_frame", 0, False),
        ("torch.utils.data.dataloader._BaseDataLoaderIter", 8, True),
    ],
)
def test_a_torch_without_a_private_name(jobs, name, steps, operators):
    result = jobs.run(REMOVE, TRAINING, "train(8)", options=False, args=[name])
    process = result.process
    assert name in result.stderr
    assert message_ids(process) == ["torch-unsupported"]
    assert process["steps"]["count"] == steps
    assert calls(process, "aten::addmm") == 6 if operators else process["operators"] is None
