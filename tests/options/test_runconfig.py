import json

import pytest

from envprof.options import runconfig
from envprof.options.runconfig import VARIABLE, ancestors, read, record


def lineage(*pids):
    environ = {}
    for pid in pids:
        record(environ, pid, {"pid": pid, "run_id": f"run-{pid}"})
    return environ


def test_the_variable_is_an_object_keyed_by_pid():
    assert json.loads(lineage(4711)[VARIABLE]) == {"4711": {"pid": 4711, "run_id": "run-4711"}}


def test_the_nearest_parent_is_the_last_to_record_whatever_its_pid():
    assert ancestors(lineage(30, 99, 5), 6)[0]["pid"] == 5
    assert ancestors({}, 6) == []


def test_an_entry_under_our_own_pid_is_stale():
    assert ancestors(lineage(5), 5) == []
    assert ancestors(lineage(4, 5), 5)[0]["pid"] == 4


def test_a_reused_pid_moves_to_the_end():
    assert list(read(lineage(4, 5, 4))) == [5, 4]


def test_a_deep_tree_keeps_the_nearest_ancestors():
    assert list(read(lineage(*range(100)))) == list(range(92, 100))


def test_large_entries_stay_within_the_bound():
    environ = {}
    for pid in range(5):
        record(environ, pid, {"run_id": "a", "ranks": [1000] * 3000})
    assert list(read(environ)) == [3, 4]
    record(environ, 9, {"run_id": "a", "row_limit": 5, "ranks": [1000] * 30000})
    assert read(environ)[9] == {"run_id": "a", "row_limit": 5}
    assert len(environ[VARIABLE]) <= runconfig.MAX_CHARS


@pytest.mark.parametrize(
    "text",
    ["", "{", "[1]", "[" * 100_000, '{"x":{},"1":2,"-1":{}}', '{"1":{"run_path":5}}'],
    ids=lambda text: text[:20],
)
def test_garbage_is_no_parent(text):
    assert ancestors({VARIABLE: text}, 7) == []
