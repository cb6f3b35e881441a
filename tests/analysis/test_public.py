"""Real traces recorded by other people, against answers computed with exact decimals."""

import json

import msgspec
import pytest

from envprof.reader.foreign import foreign_summary
from tests.tracefile.builders import PUBLIC, by_name

pytestmark = pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public traces are not in ../shared/traces")

SETS = sorted(path.stem for path in PUBLIC.glob("expected/*.json"))


def close(value):
    return pytest.approx(value, abs=0.01, rel=1e-6)


@pytest.mark.parametrize("name", SETS)
def test_matches_the_right_answers(name):
    expected = json.loads((PUBLIC / "expected" / f"{name}.json").read_text())
    processes = {each.path.rpartition("/")[2]: each for each in foreign_summary([PUBLIC / name]).processes}
    assert processes.keys() == expected.keys()
    for file, want in expected.items():
        got = processes[file]
        assert got.trace.events == want["event_count"]
        assert got.steps.count == want["profiler_step_count"]
        steps = {f"ProfilerStep#{step.number}": step.duration_us for step in got.trace.steps}
        assert steps == {step["name"]: close(step["dur_us"]) for step in want["profiler_steps"]}
        assert all(0 <= row.self_cpu_us <= row.total_cpu_us for row in got.operators)
        if name != "mtia-inference":
            assert [str(device.index) for device in got.devices] == sorted(want["devices"])
            for device in got.devices:
                check_device(got, device, want["devices"][str(device.index)])


def check_device(process, device, want):
    assert device.events == want["event_count"]
    assert device.communication_us == close(want["comm_us"])
    for key in ("span_us", "busy_us", "idle_us", "compute_us", "memory_us", "overlap_us"):
        assert getattr(device, key) == close(want[key]), key
    assert [row.total_us for row in device.kernels[:5]] == [
        close(row["total_us"]) for row in want["top_kernels"]
    ]
    for row in want["top_kernels"]:
        found = by_name(device.kernels)[row["name"]]
        assert (found.calls, found.total_us) == (row["count"], close(row["total_us"]))
    assert sum(msgspec.structs.astuple(device.idle_causes)) == close(want["idle_us"])
    attributed_us = sum(row.self_device_us for row in process.operators)
    assert attributed_us + process.trace.unattributed_device_us == close(want["sum_dur_us"])


def test_mtia_work_is_found_and_its_waits_are_not_work():
    (process,) = foreign_summary([PUBLIC / "mtia-inference"]).processes
    (device,) = process.devices
    assert device.index == 17
    assert {row.name: row.calls for row in device.kernels} == {"remote": 37, "merge": 36, "pe_exe": 24}
    assert {row.name: row.calls for row in device.copies} == {"dma_request": 877}


def test_ranks_come_from_the_files():
    summary = foreign_summary([PUBLIC / "dlrm-8rank"])
    assert [(each.rank, each.world_size) for each in summary.processes] == [(rank, 8) for rank in range(8)]
    assert summary.missing_ranks == []
