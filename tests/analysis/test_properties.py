"""Interval and nesting arithmetic against naive versions that count every microsecond."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tracefile.builders import by_name, kernel, launch, op, process

quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)
times = st.integers(0, 25)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def ticks(events):
    return {tick for each in events for tick in range(each["ts"], each["ts"] + each["dur"])}


@quick
@given(st.lists(st.tuples(st.sampled_from(["gemm", "nccl", "copy"]), times, st.integers(0, 8)), min_size=1))
def test_device_breakdown(folder, work):
    events = [
        kernel(name, ts, dur, cat="gpu_memcpy" if name == "copy" else "kernel") for name, ts, dur in work
    ]
    compute, communication = (
        ticks(each for each in events if each["name"] == name) for name in ("gemm", "nccl")
    )
    (device,) = process(folder, events).devices
    assert device.span_us == max(ts + dur for _, ts, dur in work) - min(ts for _, ts, _ in work)
    assert device.busy_us == len(ticks(events))
    assert device.idle_causes.unknown_us == device.idle_us == device.span_us - device.busy_us
    assert (device.compute_us, device.communication_us) == (len(compute), len(communication))
    assert device.overlap_us == len(compute & communication)


def naive_parents(events):
    def end(each):
        return each["ts"] + each["dur"]

    order = sorted(range(len(events)), key=lambda index: (events[index]["ts"], -end(events[index])))
    parents = {}
    for position, index in enumerate(order):
        child = events[index]
        around = [
            other
            for other in order[:position]
            if events[other]["tid"] == child["tid"] and child["ts"] < end(events[other]) >= end(child)
        ]
        parents[index] = around[-1] if around else None
    return parents


@quick
@given(
    st.lists(st.tuples(st.sampled_from("abc"), times, times, st.integers(1, 2)), max_size=20),
    st.lists(st.tuples(times, st.integers(1, 2)), min_size=1, max_size=6),
)
def test_operator_times(folder, operators, launches):
    host = [op(name, ts, dur, tid=tid) for name, ts, dur, tid in operators]
    host += [launch(index, ts, 0, tid=tid) for index, (ts, tid) in enumerate(launches)]
    parents = naive_parents(host)
    children = {index: [host[child] for child in parents if parents[child] == index] for index in parents}
    calls, self_us, total_us, self_device_us, total_device_us = (Counter() for _ in range(5))
    for index, each in enumerate(host):
        name, parent = each["name"], parents[index]
        self_us[name] += each["dur"] - len(ticks(children[index]))
        if parent is None or host[parent]["name"] != name or len(children[parent]) > 1:
            calls[name] += 1
            total_us[name] += each["dur"]
    for index in range(len(launches)):
        node, above = len(operators) + index, []
        while (node := parents[node]) is not None:
            above.append(host[node]["name"])
        self_device_us.update(dict.fromkeys(above[:1], 2**index))
        total_device_us.update(dict.fromkeys(above, 2**index))

    got = process(
        folder, host + [kernel("k", 50, 2**index, index) for index in range(len(launches))]
    ).operators
    assert {
        row.name: (row.calls, row.self_cpu_us, row.total_cpu_us, row.self_device_us, row.total_device_us)
        for row in got
    } == {
        name: (calls[name], self_us[name], total_us[name], self_device_us[name], total_device_us[name])
        for name in calls
    }


def test_very_deep_nesting(folder):
    depth = 3000
    events = [op("root", 0, 10 * depth), op("after", 9 * depth, 5)]
    events += [op(f"level{level % 2}", level, 2 * (depth - level) + 1) for level in range(1, depth + 1)]
    got = by_name(process(folder, events).operators)
    assert got["root"].self_cpu_us == 10 * depth - (2 * depth - 1) - 5
    assert got["level0"].self_cpu_us + got["level1"].self_cpu_us == 2 * depth - 1
