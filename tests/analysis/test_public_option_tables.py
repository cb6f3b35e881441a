"""Other people's traces, against plain sums over their JSON."""

import gzip
import json
import math

import pytest

from envprof.analysis.trace.numbers import analyse
from envprof.reader.foreign import foreign_summary
from envprof.report import csv, html, markdown, text
from tests.tracefile.builders import PUBLIC, by_name

pytestmark = pytest.mark.skipif(not PUBLIC.is_dir(), reason=f"the public traces are not in {PUBLIC}")


def load(name):
    (path,) = (PUBLIC / name).iterdir()
    return analyse([path]), json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]


def test_memory_modules_and_lines_on_a_gpu():
    numbers, events = load("h100-bert-stacks")
    changes = [e["args"] for e in events if e["name"] == "[memory]" and e["args"]["Device Type"] == 1]
    _, cuda = numbers.extras.memory
    assert cuda.peak_bytes == max(change["Total Allocated"] for change in changes)
    assert cuda.allocated_bytes == sum(max(change["Bytes"], 0) for change in changes)
    assert cuda.earlier_bytes == changes[0]["Total Allocated"] - changes[0]["Bytes"]
    calls = [e for e in events if e["name"].startswith("nn.Module: ")]
    modules = numbers.extras.modules
    assert sum(module.calls for module in modules) == len(calls)
    assert modules[0].forward_us == max(call["dur"] for call in calls)
    device_us = sum(e["dur"] for e in events if e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset"))
    assert sum(line.device_us for line in numbers.extras.stacks.lines) == pytest.approx(device_us)
    assert modules[0].forward_device_us == pytest.approx(device_us)


@pytest.mark.parametrize("name", ["h100-bert-stacks", "mi250-tiny", "compile-triton"])
def test_an_operators_shapes_add_up_to_its_row(name):
    numbers, _ = load(name)
    operators = [row for row in numbers.operators if row.name.startswith("aten::")]
    assert operators
    for row in operators:
        groups = [group for group in numbers.extras.shapes if group.name == row.name]
        for column in ("calls", "self_cpu_us", "total_cpu_us", "self_device_us"):
            assert sum(getattr(group, column) for group in groups) == pytest.approx(getattr(row, column))


def test_nccl():
    numbers, events = load("a100-ddp-nccl")
    kernels = [
        e for e in events if e.get("cat") == "kernel" and e["args"].get("Collective name") == "allreduce"
    ]
    found = by_name(numbers.extras.collectives)["all_reduce"]
    assert (found.calls, found.group, found.group_size) == (len(kernels), "0", 2)
    assert found.size_bytes == sum(4 * e["args"]["In msg nelems"] for e in kernels)
    assert found.total_us == pytest.approx(sum(e["dur"] for e in kernels))


def test_gloo_without_its_calls():
    numbers, events = load("cpu-gloo")
    ranges = [e for e in events if e["name"] == "gloo:all_reduce"]
    (found,) = numbers.extras.collectives
    assert (found.calls, found.group, found.host_us) == (len(ranges), None, None)
    assert found.size_bytes == sum(4 * math.prod(e["args"]["Input Dims"][0]) for e in ranges)
    assert found.total_us == pytest.approx(sum(e["dur"] for e in ranges))


@pytest.mark.parametrize("report", [text, csv, markdown, html])
def test_every_report_of_a_foreign_trace_has_its_detail(report):
    shown = report.render(foreign_summary([PUBLIC / "h100-bert-stacks", PUBLIC / "cpu-gloo"]))
    for expected in ("[141, 512]", "cuda:0", "modeling_bert.py", "BertEmbeddings_0", "all_reduce"):
        assert expected in shown
