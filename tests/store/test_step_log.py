import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envprof.analysis.steps import StepTable, percentile_us
from envprof.store import steps


def make_rows(durations_ns):
    rows = np.zeros(len(durations_ns), steps.ROW)
    rows["index"] = rows["last_index"] = np.arange(len(rows))
    rows["count"] = 1
    rows["duration_ns"] = durations_ns
    rows["forward_ns"] = rows["duration_ns"] // 4
    rows["flags"][0] = steps.FIRST
    return rows


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 10**9), st.integers(1, 5)), min_size=1), st.floats(0, 1))
def test_percentiles_of_aggregates_are_numpys_of_the_steps(groups, fraction):
    each_ns, counts = np.array(groups).T
    rows = make_rows(each_ns * counts)
    rows["count"] = counts
    expected_us = np.quantile(np.repeat(each_ns, counts), fraction) / 1000
    assert percentile_us(rows, fraction) == pytest.approx(expected_us, abs=0.001)


def test_a_long_run_keeps_its_totals_distribution_and_outliers_in_bounded_space(tmp_path):
    durations_ns = np.random.default_rng(0).lognormal(np.log(1e7), 0.2, 400_000).astype(np.int64)
    durations_ns[1000::1000] = 10**9
    rows, path = make_rows(durations_ns), tmp_path / "steps.bin"
    for chunk in np.array_split(rows, 200):
        steps.append(path, chunk.tobytes(), max_rows=8192)
        assert len(steps.read(path)) <= 8192
    kept = steps.read(path)
    found, exact = (StepTable.of(each).statistics("manual") for each in (kept, rows))
    assert (found.count, found.mean_us, found.max_us) == (400_000, exact.mean_us, 1e6)
    assert (found.phase_share, found.first_us) == (exact.phase_share, exact.first_us)
    assert (found.median_us, found.p95_us) == pytest.approx((exact.median_us, exact.p95_us), rel=0.01)
    assert list(kept["index"][kept["duration_ns"] == 10**9]) == list(range(1000, 400_000, 1000))


def test_a_torn_last_row_is_left_out(tmp_path):
    steps.append(tmp_path / "steps.bin", make_rows([5, 6, 7]).tobytes()[:-3])
    assert list(steps.read(tmp_path / "steps.bin")["duration_ns"]) == [5, 6]


def test_columns_of_other_versions(tmp_path):
    header = json.dumps({"columns": ["new", *steps.ROW.names[:7]]}).encode()
    row = np.array([9, 0, 0, 4, 4, 1, 100, 10], "<i8")
    (tmp_path / "steps.bin").write_bytes(header + b"\n" + row.tobytes())
    (row,) = steps.read(tmp_path / "steps.bin")
    assert (row["count"], row["rss_bytes"]) == (1, steps.UNKNOWN)
