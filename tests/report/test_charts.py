import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envprof.analysis.charts.flame import MAX_NODES, flames
from envprof.analysis.charts.series import MAX_POINTS, step_series
from envprof.store import steps
from tests.report.builders import LIBRARY, MAIN, STACKS, samples, step_rows


def test_a_short_run_has_a_point_for_each_step():
    durations_ms = [500] + [10] * 59
    durations_ms[20] = durations_ms[30] = durations_ms[59] = 200
    series = step_series(step_rows(durations_ms, {2: steps.RECORDED, 30: steps.EVALUATION}))
    assert series.mean_us == series.longest_us == [1000 * ms for ms in durations_ms]
    assert {phase: values[1] for phase, values in series.phase_mean_us.items()} == {
        "data": 1000, "forward": 3000, "backward": 4000, "optimizer": 1000, "other": 1000,
    }  # fmt: skip
    marks = {kind: (marks.steps, marks.points) for kind, marks in series.marks.items()}
    assert marks == {"slow": (2, [20, 59]), "recorded": (1, [2]), "evaluation": (1, [30])}
    assert list(series.memory_bytes) == ["host"]


@pytest.mark.parametrize(
    "durations_ms",
    [[10] * 235 + [100] * 265, [100] * 210 + [10] * 290, np.linspace(10, 90, 3000), [0.1] * 80 + [1], [5]],
    ids=["slower", "faster", "drift", "jitter", "one step"],
)
def test_only_a_step_far_above_its_neighbours_is_slow(durations_ms):
    assert "slow" not in step_series(step_rows(durations_ms)).marks


def test_a_compacted_log_keeps_its_spikes_and_its_shape():
    durations_ms = np.random.default_rng(0).uniform(9, 11, 160_000)
    durations_ms[80_000:] *= 2
    spikes = [777, 54_321, 123_456]
    durations_ms[spikes] = 900
    rows = steps.compact(step_rows(durations_ms), 32_768)
    assert rows["count"].max() > 1
    series = step_series(rows)
    assert series.steps_per_point == 1000
    assert series.marks["slow"].points == [0, 54, 123]
    assert [point for point, us in enumerate(series.longest_us) if us == 900_000] == [0, 54, 123]
    assert series.mean_us == pytest.approx(1000 * durations_ms.reshape(160, -1).mean(axis=1), rel=0.02)


def test_a_rare_aggregate_is_marked_only_where_it_is_known_to_be():
    rows = step_rows([10] * 100, {10: steps.EVALUATION})
    rows["last_index"][10], rows["count"][10] = 90, 2
    marks = step_series(np.delete(rows, 90)).marks["evaluation"]
    assert (marks.steps, marks.points) == (2, [10, 90])


def test_what_is_unknown_is_none():
    rows = step_rows([10] * 6)
    rows["rss_bytes"][0] = steps.UNKNOWN
    series = step_series(np.delete(rows, 3))
    assert series.mean_us[3] is series.longest_us[3] is series.memory_bytes["host"][0] is None
    assert step_series(rows[:0]) is None


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(1, 2000), st.integers(0, 2**32 - 1))
def test_points_keep_the_total_and_the_longest(length, seed):
    durations_ms = np.random.default_rng(seed).integers(1, 1000, length)
    series = step_series(step_rows(durations_ms))
    counts = np.bincount(np.arange(length) // series.steps_per_point)
    assert len(series.mean_us) <= MAX_POINTS
    assert np.dot(series.mean_us, counts) == pytest.approx(1000 * durations_ms.sum(), rel=1e-4)
    assert max(series.longest_us) == 1000 * durations_ms.max()
    assert np.sum(list(series.phase_mean_us.values()), axis=0) == pytest.approx(series.mean_us, abs=0.5)


def test_a_flame_tells_the_users_lines_from_libraries():
    (flame,) = flames(samples(STACKS))
    assert (flame.scope, flame.time_us) == ("steps", 1_000_000)
    assert [(n.depth, n.time_us, n.function, n.file, n.line) for n in flame.nodes] == [
        (0, 1_000_000, "main", "/src/job.py", 30),
        (1, 750_000, "load", "/src/job.py", 12),
        (2, 750_000, "decode", "pil/io.py", None),
        (1, 250_000, "save", "/src/job.py", 21),
    ]
    assert [flame.scope for flame in flames(samples(STACKS, "startup"))] == ["startup"]


def test_a_frameworks_depth_does_not_bury_the_users_code():
    framework = [(LIBRARY + "trainer.py", n, f"f{n}") for n in range(30)]
    stack = (MAIN, *framework, (LIBRARY + "module.py", 1, "_call_impl"), ("/src/job.py", 5, "wrapper"))
    (flame,) = flames(samples({stack: 10}))
    assert [node.function for node in flame.nodes] == [
        "main",
        *(f"f{n}" for n in (*range(10), 28, 29)),
        "wrapper",
    ]


@pytest.mark.parametrize("file", ["<string>", "<frozen os>", "/tmp/torchinductor_me/ab/c.py"])
def test_generated_code_is_not_the_users(file):
    (flame,) = flames(samples({(MAIN, (file, 4, "call")): 10}))
    assert [node.line for node in flame.nodes] == [30, None]


def test_pruning_keeps_the_longest_and_the_totals():
    (flame,) = flames(samples({(MAIN, ("/src/job.py", n, "f")): 1000 + n for n in range(300)}))
    assert len(flame.nodes) == MAX_NODES["steps"]
    assert flame.nodes[0].time_us == flame.time_us == 1000 * sum(range(1000, 1300))
    assert [node.line for node in flame.nodes[1:]] == list(range(299, 150, -1))
