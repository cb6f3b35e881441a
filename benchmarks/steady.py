"""The part of `overhead.py` that runs inside a profiled job: the cost outside windows.

It takes the hooks out and puts them back every few steps, so that both sides meet the same machine.
"""

import operator
import statistics
import sys
import time
from functools import partial

import torch
from overhead import alternating

from envprof.capture import dispatch, lifecycle
from envprof.capture.steps.cadence import EARLY_STEPS

(recording,) = dispatch.recordings


def compare(step, steps, pairs, then=int):
    """Seconds a step without the hooks, what they add, and the 95% interval of that median."""
    patched = [patch for patch in lifecycle._patches._made if callable(patch[2])]
    seconds = {False: [], True: []}
    for on in alternating([False, True], pairs):
        for owner, name, original, wrapper in patched:
            setattr(owner, name, wrapper if on else original)
        step()  # the first after a switch is slow on both sides
        began = time.perf_counter()
        for _ in range(steps):
            step()
        then()
        seconds[on].append((time.perf_counter() - began) / steps)
    for owner, name, _, wrapper in patched:
        setattr(owner, name, wrapper)
    added = sorted(map(operator.sub, seconds[True], seconds[False]))
    spread = (added[pairs // 2 + round(pairs**0.5)] - added[pairs // 2 - round(pairs**0.5)]) / 2
    return statistics.median(seconds[False]), statistics.median(added), spread


def training(model, batch, warm_up=50, wait_s=0, also=None):
    """`also` makes one more call for each step."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    batches, extra = loading(batch, wait_s), also and also()

    def step():
        optimizer.zero_grad()
        model(next(batches)).sum().backward()
        if extra:
            extra()
        optimizer.step()

    for _ in range(warm_up):
        step()
    return step


def loading(batch, wait_s=0):
    def collate(_):
        if wait_s:
            time.sleep(wait_s)
        return batch

    return iter(torch.utils.data.DataLoader(range(10**9), collate_fn=collate))


# Each looks its method up at every call, or `compare` could not take the hook out.
EXTRAS = {
    "a no-grad model": lambda: partial(torch.no_grad()(torch.nn.Identity()), None),
    "a second loader": lambda: partial(next, loading(None)),
    "a second optimizer": lambda: partial(
        operator.methodcaller("step"), torch.optim.SGD([torch.ones(1)], lr=0)
    ),
}


def background_shares(step, seconds):
    """Of wall time: envprof's threads, and the few hooks that take the slow path, which a median omits."""
    reading_s = 0

    def timed(function):
        def call(*args):
            nonlocal reading_s
            began = time.perf_counter()
            result = function(*args)
            reading_s += time.perf_counter() - began
            return result

        return call

    cells = [
        (cell, cell.cell_contents)
        for *_, wrapper in lifecycle._patches._made
        for cell in getattr(wrapper, "__closure__", None) or ()
        if cell.cell_contents is dispatch.enter or cell.cell_contents is dispatch.leave
    ]
    assert cells
    for cell, function in cells:
        cell.cell_contents = timed(function)
    others_s, began = time.process_time() - time.thread_time(), time.perf_counter()
    while time.perf_counter() - began < seconds:
        step()
    others_s, seconds = time.process_time() - time.thread_time() - others_s, time.perf_counter() - began
    for cell, function in cells:
        cell.cell_contents = function
    return others_s / seconds, reading_s / seconds


def rows_for(model, seconds):
    """The batch size that gives a step this long."""
    rows = 256
    for _ in range(4):
        step, began = training(model, torch.ones(rows, 256), warm_up=10), time.perf_counter()
        for _ in range(10):
            step()
        rows = max(round(rows * seconds * 10 / (time.perf_counter() - began)), 1)
    return rows


def long_step(title, step, pairs):
    threads, readings = background_shares(step, 30)  # all that is periodic happens in this time
    base, added, spread = compare(step, 2, pairs)
    print(
        f"{title}, {base * 1e3:.1f} ms: hooks {added / base:.2%} +- {spread / base:.2%}, "
        f"threads {threads:.2%} (<= 0.5%), readings {readings:.2%}, "
        f"together {added / base + threads + readings:.2%}  (< 1%)"
    )


def short_step(title, pairs, also=None):
    step = training(torch.nn.Linear(2, 2), torch.ones(1, 2), also=also)
    # With the sums that the writing thread does for these steps.
    base, added, spread = compare(step, 40, pairs, then=recording.rows.catch_up)
    print(f"{title}: hooks {added * 1e6:.0f} +- {spread * 1e6:.0f} us on {base * 1e6:.0f} us  (<= 50 us)")


def main(rounds):
    torch.set_num_threads(1)
    model = torch.nn.Sequential(*[torch.nn.Linear(256, 256) for _ in range(8)])
    rows = rows_for(model, 0.01)
    step = training(model, torch.ones(rows, 256), warm_up=10)
    assert recording.rows.step < EARLY_STEPS
    for title, seconds in (("first 10 s", 10), ("rest of the first minute", 50)):
        threads, readings = background_shares(step, seconds)
        print(f"{title}: threads {threads:.2%}, readings {readings:.2%}")
    long_step("computing step", step, rounds * 400)
    long_step("half waiting", training(model, torch.ones(rows // 3, 256), wait_s=0.005), rounds * 200)
    short_step("smallest step", rounds * 30)

    nested = torch.nn.Sequential(*[torch.nn.Identity() for _ in range(1000)])
    base, added, spread = compare(lambda: nested(None), 3, rounds * 20)
    print(f"module call: {added * 1e3:.2f} +- {spread * 1e3:.2f} us on {base * 1e3:.2f} us  (<= 1 us)")

    def variant(title, also=None):
        short_step(f"smallest step, {title}", rounds * 10, also)
        base, added, spread = compare(training(model, torch.ones(rows, 256), also=also), 2, rounds * 100)
        print(f"computing step, {title}: hooks {added / base:.2%} +- {spread / base:.2%}")

    for title, also in EXTRAS.items():
        variant(f"with {title}", also)
    recording.identity.placement.world_size = 2
    recording.stop_fast_path()  # so that the collectors see the change
    long_step("computing step, as a CPU rank", training(model, torch.ones(rows, 256)), rounds * 400)
    short_step("smallest step, as a CPU rank", rounds * 10)
    recording.identity.placement.world_size = None
    recording.stop_fast_path()
    recording.try_fast_path = lambda thread: None
    variant("the slow path")


if __name__ == "__main__":
    main(int(sys.argv[1]))
