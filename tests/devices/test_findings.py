"""Findings in device jobs. benchmarks/device_findings.py checks their shares against measured gains."""

import numpy as np
import pytest

from envprof.analysis.rows import each
from envprof.store import snapshots
from tests.devices.gpu_jobs import ON_GPU
from tests.jobs import message_ids
from tests.rules.made_up import LOOP, MS, SAVE, at, judge, loaders, log, machine, sampled_in

EVERY_10TH = np.arange(10, 101, 10)
SLOW_LINE = snapshots.LineTime((LOOP, SAVE), "other", 30 * MS, 0, 0, 10, 1)
PROBE = snapshots.Probe(
    lines=[SLOW_LINE], usual_ns={"other": 30 * MS}, out_of_events=False, met_compiled_code=False
)
RECOMPILES = [
    snapshots.Recompile(step=step, frame_id=0, duration_ns=200 * MS, chain=(LOOP,), function="f", reason=None)
    for step in EVERY_10TH.tolist()
]


def compiling():
    rows = log(101, other=at(101, EVERY_10TH, 200.3))
    rows["compile_ns"][EVERY_10TH] = 200 * MS
    return rows


# By rule: the steps, the phase with the fault, and further evidence.
FAULTS = {
    "input-bound": (log(101, data=30), "data", [loaders()]),
    "python-overhead": (log(101, other=30), "other", [snapshots.Probes(steps=[PROBE] * 3, workers=[])]),
    "stall": (log(101, other=at(101, EVERY_10TH, 300)), "other", [sampled_in(EVERY_10TH)]),
    "slowdown": (log(101, other=np.arange(101) / 2), "other", []),
    "gc-pauses": (log(101, other=30, gc=29), "other", []),
    "recompilation": (compiling(), "other", [RECOMPILES]),
    "cpu-contention": (log(101, other=30), "other", [machine(0.75, threads=16)]),
}


def on_device(rows, phase, idle_part):
    """The device idles for `idle_part` of `phase`. Otherwise it works, at an even pace if it never idles."""
    timed = []
    for row, fault_ns in zip(rows, each(rows, phase).tolist(), strict=True):
        step = snapshots.DeviceStep.blank(0, int(row["index"]), 1)
        step.flags, step.backlog_ns = int(row["flags"]), 400 * MS
        for number, name in enumerate(snapshots.STEP_PHASES):
            step.host_ns[number] = int(each(rows, name)[row["index"]])
        step.device_ns[snapshots.STEP_PHASES.index("forward")] = 9 * MS
        position = snapshots.STEP_PHASES.index(phase)
        step.device_ns[position] = step.idle_ns[position] = int(idle_part * fault_ns)
        timed.append(step)
    return timed


@pytest.mark.parametrize("rule", FAULTS)
def test_host_work_costs_only_the_time_that_the_device_idles(tmp_path, rule):
    rows, phase, evidence = FAULTS[rule]

    def shares(name, *device):
        found, _ = judge(tmp_path / name, rows, *evidence, *device)
        return {finding.id: finding.share for finding in found}

    on_cpu = shares("cpu")[rule]
    assert on_cpu > 0.5
    assert shares("idle", on_device(rows, phase, 1))[rule] == pytest.approx(on_cpu, abs=0.03)
    assert 0.45 * on_cpu < shares("half", on_device(rows, phase, 0.5))[rule] < 0.85 * on_cpu
    assert shares("busy", on_device(rows, phase, 0)) == {}


def warnings_of(result):
    return {found["id"]: found for found in result.summary["findings"] if found["severity"] != "info"}


@pytest.fixture
def run(jobs, gpu_env):
    def run(*sources, **arguments):
        return jobs.run(ON_GPU, *sources, env=gpu_env, **arguments)

    return run


def test_with_unknown_idle_time_a_finding_is_information_and_claims_no_gain(run):
    (finding,) = run("loop(load=lambda step: host(25))", options={"sync_enable": False}).summary["findings"]
    assert (finding["id"], finding["severity"]) == ("input-bound", "info")
    assert "idle time is unknown" in finding["advice"]
    assert "faster" not in finding["advice"]


def test_a_job_that_leaves_its_gpu_unused_is_judged_by_the_hosts_clock(run):
    source = "for batch in torch.utils.data.DataLoader(Items(30, lambda step: host(20))): train(1)"
    finding = warnings_of(run(source))["input-bound"]
    assert finding["message"].startswith("Waiting for data takes")


def test_on_mps_the_report_names_the_device_and_its_times(jobs):
    source = """
        class OnMps(nn.Parameter):
            device = torch.device("mps")
        model[0].weight = OnMps(model[0].weight.detach())
        optimizer = Descent(model.parameters())
        for batch in torch.utils.data.DataLoader(Items(30, lambda step: host(20))):
            train(1)
    """
    result = jobs.run(ON_GPU.replace("import stand_in_gpu as gpu", "").replace("gpu.Result()", "0"), source)
    assert ", mps: " in result.stderr.splitlines()[0]
    assert ("are dispatch times" in result.stderr, message_ids(result.process)) == (True, ["dispatch-times"])
    assert (warnings_of(result), result.summary["findings"][0]["id"]) == ({}, "input-bound")
