"""The device findings, on public traces."""

from pathlib import Path

import pytest

from envprof.analysis.evidence import Evidence
from envprof.reader.load import load_summary
from envprof.rules import engine
from envprof.summary.run import Process, Steps, Window
from envprof.summary.trace import Copy, Device

TRACES = Path(__file__).resolve().parents[3] / "shared" / "traces"


def findings_in(name):
    if not TRACES.is_dir():
        pytest.skip(f"the public traces are not in {TRACES}")
    return load_summary([TRACES / name]).findings


@pytest.mark.parametrize(
    ("name", "waste"),
    [
        ("v100-ns", ["full-precision"]),
        ("compile-triton", []),
        ("mi210-gpu-only", ["layout-conversions"]),
        ("cpu-gloo", []),
    ],
)
def test_a_busy_or_absent_device_has_no_finding_but_what_its_kernels_waste(name, waste):
    assert [(found.id, found.severity) for found in findings_in(name)] == [(rule, "info") for rule in waste]


def test_a_loader_without_workers_starves_the_device():
    (found,) = findings_in("2021-legacy")
    assert (found.id, found.share) == ("device-idle", pytest.approx(260_592 / 927_973))
    assert "DataLoader workers" in found.advice


def test_ranks_share_their_findings():
    found = {finding.id: finding for finding in findings_in("dlrm-8rank")}
    assert list(found) == ["device-idle", "straggler", "exposed-communication", "host-sync"]
    talk = found["exposed-communication"]
    assert (talk.rank, talk.share) == (1, pytest.approx((11_336 - 280) / 18_749))
    assert len(found["device-idle"].other_ranks) == 7


def test_a_trace_without_steps_may_hold_set_up():
    assert {finding.severity for finding in findings_in("a100-alexnet-sync")} == {"info"}


def test_idle_time_without_a_recorded_cause_is_only_information():
    found = {finding.id: finding for finding in findings_in("a100-cudagraph")}
    assert (found["device-idle"].severity, found["exposed-communication"].severity) == ("info", "warning")


@pytest.mark.parametrize("name", ["mi250-tiny", "h100-bert-stacks", "a100-ddp-nccl"])
def test_short_kernels_leave_the_device_waiting_for_launches(name):
    first = findings_in(name)[0]
    assert (first.id, first.severity) == ("device-idle", "critical")
    assert "CUDA graphs" in first.advice


def copying(compute_us, window="steps-2-4"):
    copy = Copy(name="Memcpy HtoD (Pageable -> Device)", calls=6, total_us=40_000, size_bytes=10**8)
    times_us = {"span_us": 1e5, "busy_us": 1e5, "idle_us": 0, "communication_us": 0, "overlap_us": 0}
    device = Device(index=0, compute_us=compute_us, events=500, kernels=[], copies=[copy], **times_us)
    windows = [Window(name=window, steps=[], complete=True, in_tables=True, trace=None)]
    return engine.judge_process(
        Evidence(Process(status="finished", steps=Steps(count=3), devices=[device], windows=windows))
    )


def test_only_copies_that_hold_up_the_steps_are_slow():
    (found,) = copying(compute_us=60_000)
    assert (found.id, found.share) == ("slow-copy", 0.4)
    assert "pin_memory=True" in found.advice
    assert copying(compute_us=99_000) == []
    assert copying(compute_us=60_000, window="startup") == []
