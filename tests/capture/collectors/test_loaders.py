"""`data_process` with workers."""

from tests.capture.annotators.common import keyed

JOB = """
import multiprocessing, sys, threading, time, torch
from torch.utils.data import DataLoader

context = multiprocessing.get_context("fork")
gate = context.Semaphore(0)

class Ready(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return index

class Late(Ready):
    def __getitem__(self, index):
        gate.acquire()
        return index

def release_when_awaited():
    def waiting():
        frame = sys._current_frames()[threading.main_thread().ident]
        while frame and frame.f_code.co_name != "_try_get_data":
            frame = frame.f_back
        return frame is not None

    while not waiting():
        time.sleep(0.01)
    time.sleep(0.02)
    gate.release()

forked = {"num_workers": 1, "multiprocessing_context": context}
ready = DataLoader(Ready(), batch_size=2, prefetch_factor=3, persistent_workers=True, **forked)
for _ in range(2):
    batches = iter(ready)
    for left in (3, 2, 1):
        while batches._data_queue.qsize() < left:
            time.sleep(0.01)
        next(batches).neg()

batches = iter(DataLoader(Late(), **forked))
for _ in range(6):
    threading.Thread(target=release_when_awaited).start()
    next(batches).neg()
"""


def test_each_loader_has_its_settings_waits_and_starved_fetches(jobs):
    loaders = keyed(
        jobs.run(JOB, options={"data_process": True, "profiler": "simple"}).process["detail"]["loaders"],
        "name",
    )
    columns = (
        "batch_size",
        "num_workers",
        "prefetch_factor",
        "persistent_workers",
        "passes",
        "batches",
        "starved",
    )
    assert [loaders["Ready"][column] for column in columns] == [2, 1, 3, True, 2, 6, 0]
    late = loaders["Late"]
    assert [late[column] for column in columns] == [1, 1, 2, False, 1, 6, 5]
    # Each of its fetches lasted at least the 20 ms of that sleep. Percentiles are within 1.1%.
    assert min(late["first_batch_us"], late["wait_median_us"] * 1.011, late["wait_total_us"] / 5) >= 20_000
