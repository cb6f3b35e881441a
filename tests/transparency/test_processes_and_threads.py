import json

import pytest

from tests.jobs import TRAINING, calls, message_ids

LOADER = """
class Items(torch.utils.data.Dataset):
    transform = nn.Linear(8, 8)

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return self.transform(torch.ones(8)).detach(), torch.autograd._profiler_enabled()

if __name__ == "__main__":
    loader = torch.utils.data.DataLoader(Items(), num_workers=1, multiprocessing_context=sys.argv[1])
    for epoch in range(2):  # the second starts its worker in step 3
        for batch, recording in loader:
            print(recording.item())
            model(batch).sum().backward()
            optimizer.step()
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_loader_workers_record_write_and_print_nothing(both, method):
    result = both(TRAINING, LOADER, args=[method])
    assert result.stdout == "False\n" * 6
    assert result.stderr.count("envprof:") == 1
    assert len(list(result.folder.glob("envprof-runs/2*/processes/*"))) == 1
    whole = [
        step for window in result.process["windows"][1:] if window["in_tables"] for step in window["steps"]
    ]
    assert whole == ([2, 4] if method == "fork" else [2, 3, 4])
    assert calls(result.process, "aten::addmm") == 2 * len(whole)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_training_in_a_multiprocessing_child(both, method):
    script = f"""
    import multiprocessing
    def work():
        train(8)
    if __name__ == "__main__":
        child = multiprocessing.get_context("{method}").Process(target=work)
        child.start()
        child.join()
        print(child.exitcode)
    """
    result = both(TRAINING, script)
    (child,) = [process for process in result.summary["processes"] if process["steps"]["count"]]
    assert (child["status"], child["steps"]["count"], calls(child, "aten::addmm")) == ("finished", 8, 6)
    assert result.stderr.count("envprof:") == 1
    assert "8 steps" in result.stderr


def test_a_child_that_raises_has_failed(both):
    script = """
    import multiprocessing
    child = multiprocessing.get_context("fork").Process(target=train, args=(8, lambda step: 1 / (step - 3)))
    child.start()
    child.join()
    """
    statuses = [process["status"] for process in both(TRAINING, script).summary["processes"]]
    assert statuses == ["finished", "failed"]


def test_a_fork_finds_no_thread_of_ours_and_they_come_back(both):
    script = """
    import warnings
    warnings.simplefilter("always")  # Python 3.12 and later warn of threads
    os.register_at_fork(after_in_parent=lambda: sum(number for number in range(100)))
    train(8)
    for _ in range(3):
        if not os.fork():
            os._exit(0)
        os.wait()
    train(8)
    time.sleep(2)
    os._exit(0)
    """
    assert both(TRAINING, script).rebuilt()["processes"][0]["steps"]["count"] == 16


def test_a_plain_fork_does_not_save_its_parents_recording(both):
    script = """
    def fork(step):
        if step == 3 and (os.waitpid(child, 0) if (child := os.fork()) else sys.exit()):
            pass
    train(8, fork)
    """
    result = both(TRAINING, script, python=["-W", "error"], env={"OMP_NUM_THREADS": "1"})
    assert result.stderr.count("envprof:") == 1
    assert result.process["steps"]["count"] == 8


@pytest.mark.parametrize(
    "options", [None, {"schedule": {"enable_schedule": False}}], ids=["schedule", "whole"]
)
def test_training_on_another_thread(both, options):
    script = (
        "thread = threading.Thread(target=train, args=(8,), name='trainer')\nthread.start()\nthread.join()"
    )
    process = both(TRAINING, script, options=options).process
    assert process["steps"]["count"] == 8
    assert calls(process, "aten::addmm") == (16 if options else 6)
    assert process["windows"][-1]["thread"] == "trainer"


RAW_THREAD = """
import _thread
def work():
    global task
    train(4)
    task = f"/proc/self/task/{threading.get_native_id()}"
task = "/"
_thread.start_new_thread(work, ())
while os.path.exists(task):
    time.sleep(0.01)
"""


@pytest.mark.parametrize(
    "script", ["threading.Thread(target=train, args=(4,)).start()", RAW_THREAD], ids=["threading", "raw"]
)
def test_a_thread_that_ends_inside_its_window(both, script):
    process = both(TRAINING, script).process
    assert calls(process, "aten::addmm") == 4


def test_a_daemon_thread_that_is_still_inside_its_window_at_exit(both):
    script = """
    reached = threading.Event()
    def hang(step):
        if step == 3:
            reached.set()
            time.sleep(1000)
    threading.Thread(target=train, args=(8, hang), daemon=True).start()
    reached.wait()
    """
    process = both(TRAINING, script).process
    assert "window-lost" in message_ids(process)
    assert process["steps"]["count"] == 3


def test_threads_that_share_a_model(both):
    script = """
    import torch
    from concurrent.futures import ThreadPoolExecutor
    model = torch.nn.Linear(8, 1)
    with ThreadPoolExecutor(4) as pool:
        print(len(list(pool.map(lambda _: model(torch.ones(2, 8)), range(400)))))
    """
    process = both(script, options={"schedule": {"repeat": 20}}).process
    assert process["steps"]["count"] == 400
    assert sum(process["steps"]["phase_share"].values()) == pytest.approx(1)


def test_a_launcher_that_runs_no_operators_leaves_nothing(both):
    result = both("import subprocess, sys, torch\nsubprocess.run([sys.executable, '-c', 'print(1)'])")
    assert result.stderr == ""
    assert list(result.folder.iterdir()) == []


def test_a_librarys_daemon_thread_does_not_end_the_startup_window(both):
    script = """
    import threading, torch
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    torch.ones(3, 3) @ torch.ones(3, 3)
    """
    assert calls(both(script).process, "aten::mm") == 1


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_slow_line_is_probed_inside_a_worker_however_it_starts(jobs, method):
    script = """
    class Items(torch.utils.data.Dataset):
        def __len__(self):
            return 40

        def __getitem__(self, index):
            time.sleep(0.03)
            return torch.ones(8)

    if __name__ == "__main__":
        for batch in torch.utils.data.DataLoader(Items(), num_workers=1, multiprocessing_context=sys.argv[1]):
            train(1)
    """
    result = jobs.run(TRAINING, script, args=[method])
    probes = json.loads((result.run_path / result.process["path"] / "probes.json").read_text())["workers"]
    assert [probe["lines"][0][0][-1][2] for probe in probes] == ["__getitem__"] * 3
