import gzip
import json
import tracemalloc

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envprof.messages import InputError
from envprof.tracefile import read, scan, source
from envprof.tracefile.repair import read_event
from tests.tracefile.builders import by_name, event, ids, op, process, rows, save, text, training_step

EVENTS = training_step()
PLAIN = text(EVENTS)
ROWS = [(each["name"], each["ts"] * 1000, each["dur"] * 1000) for each in EVENTS]

SPELLINGS = {
    "gzip": gzip.compress(PLAIN),
    "gzip in two members, padded": gzip.compress(PLAIN[:500]) + gzip.compress(PLAIN[500:]) + b"\0\0",
    "byte-order mark": b"\xef\xbb\xbf" + PLAIN,
    "byte-order mark in gzip": gzip.compress(b"\xef\xbb\xbf" + PLAIN),
    "UTF-16": PLAIN.decode().encode("utf-16"),
    "CRLF": PLAIN.replace(b"\n", b"\r\n"),
    "minified": json.dumps({"traceEvents": EVENTS}, separators=(",", ":")).encode(),
    "tabs and sorted keys": json.dumps({"traceEvents": EVENTS}, indent="\t", sort_keys=True).encode(),
    "bare list": json.dumps(EVENTS).encode(),
    "metadata after": json.dumps({"traceEvents": EVENTS, "more": [{"id": 0}, {"id": 1}]}).encode(),
    "the key inside metadata": text(EVENTS, note='"traceEvents": [', old={"traceEvents": [op("x", 0, 1)]}),
    "times in strings": text([{**each, "ts": str(each["ts"]), "dur": str(each["dur"])} for each in EVENTS]),
    "args that look like events": text(
        [{**each, "args": {"a": [op("x", 0, 1)] * 3, "b": "},{"}} for each in EVENTS]
    ),
    "args of other types": text(
        [{**each, "args": {"flops": "many", "device": [1], "bytes": 2**70}} for each in EVENTS]
    ),
    "null args": text([{**each, "args": None} for each in EVENTS]),
}


@pytest.mark.parametrize("chunk_bytes", [7, 1 << 20])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_rows(tmp_path, monkeypatch, spelling, chunk_bytes):
    monkeypatch.setattr(source, "CHUNK_BYTES", chunk_bytes)
    assert rows(save(tmp_path, SPELLINGS[spelling], "named.txt")) == (ROWS, [])


def test_order_of_events_does_not_matter(tmp_path):
    assert process(tmp_path, EVENTS[::-1]) == process(tmp_path, EVENTS)


def test_metadata_after_the_events_gives_the_rank(tmp_path):
    content = json.dumps({"traceEvents": EVENTS, "distributedInfo": {"rank": 3, "world_size": 8}})
    got = process(tmp_path, content.encode())
    assert (got.rank, got.world_size) == (3, 8)


@pytest.mark.parametrize(
    ("written", "expected_ns"),
    [
        (["1712195495505543.201", "1712195495505543.009"], [1712195495505543201, 1712195495505543009]),
        (["1712195495505543.2", "1712195495505544"], [1712195495505543200, 1712195495505544000]),
        (["1712195495505543", "1712195495505545"], [1712195495505543000, 1712195495505545000]),
        (["7325407107493.359", "8796093022207.999"], [7325407107493359, 8796093022207999]),
        (["1712195495505543201e-3", "1"], [1712195495505543201, 1000]),
        (["-1.5", "1e3"], [-1500, 1_000_000]),
    ],
)
def test_times_are_exact(tmp_path, written, expected_ns):
    events = ",".join(f'{{"ph":"X","name":"a","ts":{ts},"dur":0.001}}' for ts in written)
    assert rows(save(tmp_path, f"[{events}]".encode()))[0] == [("a", ns, 1) for ns in expected_ns]


def test_begin_and_end_events_pair_up_per_thread(tmp_path):
    def mark(ph, ts, tid, name=""):
        return {"ph": ph, "cat": "cpu_op", "name": name, "pid": 1, "tid": tid, "ts": ts}

    events = [mark("E", 9, 1), mark("B", 0, 1, "outer"), mark("B", 1, 2, "other"), mark("B", 2, 1, "inner")]
    events += [mark("E", 4, "2"), mark("E", 5, 1), mark("B", 20, 1, "open"), mark("E", 7, 3)]
    got = process(tmp_path, events)
    assert {row.name: (row.self_cpu_us, row.total_cpu_us) for row in got.operators} == {
        "outer": (6, 9),
        "inner": (3, 3),
        "other": (3, 3),
    }
    assert ids(got.messages) == ["trace-events-untimed"]
    assert "left out 2 event" in got.messages[0].text


@pytest.mark.parametrize(
    "change", [{"dur": -1}, {"dur": None}, {"ts": "soon"}, {"ts": 1e300}, {"ts": [1, 2]}]
)
def test_an_event_with_no_usable_time_is_counted_out(tmp_path, change):
    found, messages = rows(save(tmp_path, [op("a", 1, 2), op("b", 3, 4) | change, op("c", 5, 6)]))
    assert found == [("a", 1000, 2000), ("c", 5000, 6000)]
    assert ids(messages) == ["trace-events-untimed"]


@pytest.mark.parametrize(
    ("operator", "runtime", "call", "device"),
    [
        ("Operator", "Runtime", "cudaLaunchKernel", "Kernel"),
        ("cpu_op", "cuda_runtime", "hipExtModuleLaunchKernel", "kernel"),
        ("cpu_op", "cuda_driver", "cuLaunchKernelEx", "kernel"),
        ("cpu_op", "xpu_runtime", "urEnqueueKernelLaunch", "kernel"),
        ("cpu_op", "mtia_runtime", "runFunction - job", "mtia_ccp_events"),
    ],
)
def test_each_generation_and_device_is_understood(tmp_path, operator, runtime, call, device):
    got = process(
        tmp_path,
        [
            event(operator, "aten::mm", 0, 10, tid="1"),
            event(runtime, call, 2, 3, correlation=5, stream="0x0"),
            event(device, "gemm", 6, 20, pid=2, tid="stream 7", correlation=5),
        ],
    )
    assert by_name(got.operators)["aten::mm"].self_device_us == 20
    assert [(each.index, each.busy_us) for each in got.devices] == [(2, 20)]
    assert got.trace.launches == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"name,calls\n", "neither JSON"),
        (b"\x89PNG\r\n", "neither JSON"),
        (b'{"loss": 1}', 'no "traceEvents"'),
        (b'{"traceEvents": 3}', 'no "traceEvents"'),
        (b"[]", "not of events"),
        (b"[1, 2]", "not of events"),
        (b'[{"loss": 1}]', 'no "ph"'),
        (b'{"traceEvents": [1, 2, 3]}', "no readable event"),
        (b"\x1f\x8b\x08 not gzip at all", "gzip stream"),
        (b"[" * 100_000, "not of events"),
        (b'[{"ph":"X","args":' + b"[" * 100_000, "nested deeper"),
        (b'[{"ph":"X","args":{"a":' + b"[" * 100_000 + b"]" * 100_000 + b'}},{"ph":"X"}]', "nested deeper"),
        (b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b',"traceEvents":[]}', "nested deeper"),
        (b'[{"ph":"X","name":"' + b"a" * (17 << 20), "limit of 16 MiB"),
        (b'{"traceEvents":[' + b" " * (17 << 20), "limit of 16 MiB"),
        (b'{"a":"' + b"a" * (17 << 20), "first 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_trace_gets_one_line(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read.read_trace(save(tmp_path, content))
    assert "trace.json" in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("module", "limit"), [(read, "MAX_EVENTS"), (source, "MAX_TEXT_BYTES")])
def test_size_limits(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 10)
    with pytest.raises(InputError, match="more than the limit"):
        read.read_trace(save(tmp_path, PLAIN))


def test_a_large_event_is_read(tmp_path):
    events = [
        op("a", 0, 1),
        op("b", 1, 1, stack="x" * (4 * scan.BATCH_BYTES + source.CHUNK_BYTES)),
        op("c", 2, 1),
    ]
    assert rows(save(tmp_path, events)) == ([("a", 0, 1000), ("b", 1000, 1000), ("c", 2000, 1000)], [])


def test_the_text_is_never_held_whole(tmp_path):
    content = text([op("a", index, 1, padding="x" * 4000) for index in range(10_000)])
    path = save(tmp_path, gzip.compress(content, 1))
    tracemalloc.start()
    try:
        assert read.read_trace(path).event_count == 10_000
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < len(content) / 4


strings = st.text('a"\\{}[],: \n漢', max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | strings,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(strings, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.just("name") | strings, values, max_size=3))
def test_the_forgiving_parser_leaves_valid_events_alone(value):
    found, parser = read_event(json.dumps(value).encode() + b"]", 0)
    assert (json.loads(msgspec.json.encode(found)), parser.repairs) == (value, set())
