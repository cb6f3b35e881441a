"""The account of the time, the gate, segments and memory, on built step logs."""

import json

import numpy as np
import pytest

from envprof.compare import compare
from envprof.reader.load import load_summary
from envprof.report.comparison import text
from envprof.store import activity, steps
from tests.compare.conftest import simulate  # noqa: F401 (a fixture)
from tests.compare.simulated import keep_summary
from tests.rules.made_up import judge, log, machine

MB = 1_000_000


@pytest.fixture
def run(simulate):  # noqa: F811
    return simulate


def test_evaluation_is_what_its_steps_take_beyond_a_usual_one(run):
    summary = load_summary([run(evaluation=(20, 900), start_s=2)])
    wall = summary.processes[0].wall
    assert (wall.evaluation_us, wall.startup_us) == (
        pytest.approx(9e6, rel=0.01),
        pytest.approx(2e6, rel=0.01),
    )
    assert sum(wall.parts_us().values()) == pytest.approx(wall.total_us)
    (found,) = summary.findings
    assert (found.id, found.share) == ("evaluation", pytest.approx(9 / 11, abs=0.02))
    assert "less often" in found.advice
    assert load_summary([run(evaluation=(100, 200))]).findings == []


def test_the_gate_fails_a_run_whose_evaluation_alone_is_slower(run):
    found = compare(run(evaluation=(20, 200)), run(evaluation=(20, 900)), limit=0.05)
    assert (found.gate, found.cause.phases) == ("failed", ["evaluation"])
    assert found.change.low < 11 / 4 - 1 < found.change.high
    assert (found.base.total_us, found.new.total_us) == pytest.approx((4e6, 11e6), rel=0.08)
    assert "(evaluation 2.00 s -> 9.00 s)" in text.render(found)


def test_equal_runs_with_much_evaluation_do_not_fail(run):
    for clock in np.linspace(0.8, 1.25, 10):
        assert (
            compare(run(evaluation=(20, 900)), run(evaluation=(20, 900), clock=clock), limit=0.05).gate
            != "failed"
        )


def test_a_released_summary_is_compared_with_its_evaluation(run, tmp_path):
    kept = keep_summary(run(evaluation=(20, 200)), tmp_path / "base.json")
    summary = json.loads(kept.read_text())
    for key in ("wall", "evaluation", "throughput", "segments"):
        del summary["processes"][0][key]
    kept.write_text(json.dumps(summary))
    assert compare(kept, run(evaluation=(20, 900)), limit=0.05).gate == "failed"
    assert compare(kept, run(evaluation=(20, 200)), limit=0.05).gate != "failed"


def test_batches_of_different_sizes_are_compared_by_the_sample(run):
    passes = dict.fromkeys(("data", "forward", "backward"), 2)
    found = compare(run(samples=32), run(samples=64, batch_size=64, times=passes), limit=0.05)
    assert (found.per_sample, found.verdict, found.gate) == (True, "faster", "passed")
    assert found.change.estimate == pytest.approx(17 / 20 - 1, abs=0.06)
    assert found.new.samples_per_s > found.base.samples_per_s
    assert compare(run(samples=64, batch_size=64), run(samples=32), limit=0.05).gate == "failed"


def test_the_same_steps_in_twice_the_time_are_never_the_same(run):
    found = compare(run(start_s=1), run(start_s=5), limit=0.3)
    assert (found.verdict, found.gate, found.advice[0].id) == ("inconclusive", "undecided", "settle-totals")
    assert "start-up" in found.advice[0].text
    assert compare(run(start_s=1), run(start_s=1.5), limit=0.3).gate == "passed"


def test_throughput_is_summed_over_the_ranks(run):
    for rank in range(3):
        path = run("job", rank=rank, world_size=3, samples=32)
    summary = load_summary([path])
    each = [process.throughput.samples_per_s for process in summary.processes]
    assert (summary.throughput.samples_per_s, summary.throughput.samples_per_step) == (
        pytest.approx(sum(each)),
        96,
    )


def test_wider_models_are_no_slowdown_but_growth_within_a_segment_is(tmp_path):
    segments = [activity.Segment(first, "Net", first + 1) for first in range(0, 640, 80)]

    def ids(name, other_ms, *evidence):
        rows = log(640, other=other_ms)
        rows["flags"][80::80] = steps.SET_UP
        return [finding.id for finding in judge(tmp_path / name, rows, *evidence)[0]]

    by_trial = np.repeat(np.arange(8) * 4.0, 80)
    assert (ids("one", by_trial), ids("trials", by_trial, segments)) == (["slowdown"], [])
    assert ids("growing", np.tile(np.arange(80) / 2, 8), segments) == ["slowdown"]


def test_growth_that_begins_late_is_not_flat(tmp_path):
    rows = log(2000, rss=300e6 + np.maximum(np.arange(2000) - 1700, 0) * 3.2e6)
    (found,), process = judge(tmp_path, rows)
    assert (process.checkup.memory_trend, found.id) == ("growing", "memory-growth")
    assert "3.20 MB a step from about step 1,70" in found.message


def censuses(**a_step):
    def at(step):
        grown = {
            name: a_step.get(name, 0) * step
            for name in ("heap_bytes", "tensor_bytes", "graph_nodes", "python_blocks")
        }
        grown["heap_bytes"] += 100 * MB
        return activity.Census(step=step, rss_bytes=300 * MB + step * MB, device_tensor_bytes=0, **grown)

    return [at(50), at(100)]


GROWING = activity.Batches(batches=[activity.Batch(step, 1, [4, 8 + step], 4, None) for step in range(200)])


@pytest.mark.parametrize(
    ("evidence", "words", "severity"),
    [
        ([censuses(heap_bytes=MB, tensor_bytes=MB)], "live tensors", "warning"),
        ([censuses(heap_bytes=MB, graph_nodes=9)], "kept autograd graphs", "warning"),
        ([censuses(python_blocks=20_000)], "Python objects", "warning"),
        ([censuses(heap_bytes=MB)], "native memory", "warning"),
        ([censuses(), GROWING], "growing inputs", "info"),
        ([censuses()], "the allocator's fragmentation", "info"),
    ],
)
def test_growth_is_told_by_its_kind(tmp_path, evidence, words, severity):
    (found,), _ = judge(tmp_path, log(200, rss=300e6 + np.arange(200) * 1e6), *evidence)
    assert (found.message.endswith(f", in {words}"), found.severity) == (True, severity)


@pytest.mark.parametrize(
    ("trains", "left_bytes", "severity"),
    [
        (True, 100 * MB, "critical"),
        (True, 8000 * MB, "warning"),
        (False, 8000 * MB, "info"),
        (False, 900 * MB, "warning"),
    ],
)
def test_growth_is_critical_only_if_another_such_run_would_not_fit(tmp_path, trains, left_bytes, severity):
    rows = log(200, rss=300e6 + np.arange(200) * 1e6, backward=5 * trains, optimizer=1 * trains)
    evidence = censuses(heap_bytes=MB, tensor_bytes=MB), machine(memory_left_bytes=left_bytes)
    assert [found.severity for found in judge(tmp_path, rows, *evidence)[0]] == [severity]
