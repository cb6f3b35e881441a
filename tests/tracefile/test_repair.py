import gzip
import json
import random
import zlib

import pytest

from envprof.messages import InputError
from envprof.reader.foreign import foreign_summary
from envprof.summary import encode
from tests.tracefile.builders import ids, op, process, rows, save, text, training_step

EVENTS = [op(f"op{index}", 10 * index, 5, value=index + 0.5) for index in range(3000)]
ROWS = [(f"op{index}", 10_000 * index, 5000) for index in range(3000)]
TEXT = text(EVENTS)
MINIFIED = json.dumps({"traceEvents": EVENTS}, separators=(",", ":")).encode()


@pytest.mark.parametrize("content", [TEXT, MINIFIED], ids=["indented", "minified"])
@pytest.mark.parametrize("index", [0, 1500, 2999])
@pytest.mark.parametrize(
    ("written", "name", "repair"),
    [
        (b'say "hi"', 'say "hi"', "an unescaped quote (1)"),
        (b'5" disk', '5" disk', "an unescaped quote (1)"),
        (b'f("a", "b")', 'f("a", "b")', "an unescaped quote (1)"),
        (b'{"a": "b", "c": "d"}', '{"a": "b", "c": "d"}', "an unescaped quote (1)"),
        (b'x["k"], y', 'x["k"], y', "an unescaped quote (1)"),
        (rb"C:\data\train.py", r"C:\data\train.py", "an unescaped backslash (1)"),
        (b"ends in \\", "ends in \\", "an unescaped backslash (1)"),
        (b"two\nlines\x01", "two\nlines\x01", "an unescaped control character (1)"),
        (b"caf\xe9", "caf\ufffd", "invalid UTF-8 (1)"),
        (rb"half \ud83d", "half \ufffd", "invalid UTF-8 (1)"),
    ],
)
def test_a_damaged_name_is_kept(tmp_path, content, index, written, name, repair):
    found, messages = rows(save(tmp_path, content.replace(b'"op%d"' % index, b'"' + written + b'"')))
    assert found == [*ROWS[:index], (name, *ROWS[index][1:]), *ROWS[index + 1 :]]
    assert ids(messages) == ["trace-repaired"]
    assert f"repaired {repair}." in messages[0].text


@pytest.mark.parametrize(
    ("written", "repair"),
    [
        (b"inf", "inf or nan"),
        (b"-inf", "inf or nan"),
        (b"[1, -nan(ind), NaN, Infinity]", "inf or nan"),
        (b"", "no value"),
        (b', "next": 1', "no value"),
        (b"1,", "stray comma"),
        (b"0x7f", "without quotes"),
        (b'["a "b" c", "d"]', "quote"),
        (b'"thread "main""', "quote"),
    ],
)
def test_a_damaged_value_costs_nothing(tmp_path, written, repair):
    found, messages = rows(save(tmp_path, TEXT.replace(b" 1500.5", written)))
    assert found == ROWS
    assert ids(messages) == ["trace-repaired"]
    assert repair in messages[0].text


def test_every_event_damaged(tmp_path):
    found, messages = rows(save(tmp_path, TEXT.replace(b'"value": ', b'"rate": inf, "value": ')))
    assert found == ROWS
    assert "a bare inf or nan (3000)" in messages[0].text


def test_damaged_metadata_keeps_the_rank(tmp_path):
    head = b'{"distributedInfo": {"backend": , "rank": 5}, "traceEvents": ['
    got = process(
        tmp_path, head + json.dumps(op("a", 0, 1)).encode() + b'], "traceName": "C:\\out\\"x".json" }'
    )
    assert (got.rank, ids(got.messages)) == (5, ["trace-repaired"])


def test_garbage_in_the_middle_costs_only_the_events_it_touches(tmp_path):
    start, end = TEXT.index(b'"op1500"'), TEXT.index(b'"op1502"')
    found, messages = rows(save(tmp_path, TEXT[:start] + b"\0" * 4096 + TEXT[end:]))
    assert found == ROWS[:1500] + ROWS[1503:]
    assert ids(messages) == ["trace-events-lost"]


def test_a_cut_at_any_byte_keeps_every_whole_event(tmp_path):
    parts = [json.dumps(each).encode() for each in EVENTS[:3]]
    content = b'{"traceEvents": [' + b", ".join(parts) + b"]}"
    for size in range(content.index(parts[0]) + len(parts[0]), len(content)):
        found, messages = rows(save(tmp_path, content[:size]))
        assert found == ROWS[: sum(part in content[:size] for part in parts)], size
        assert ids(messages) == ["trace-cut"], size


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.9999])
def test_a_cut_gzip_stream_keeps_every_whole_event(tmp_path, fraction):
    packed = gzip.compress(TEXT)
    packed = packed[: int(len(packed) * fraction)]
    whole = zlib.decompressobj(31).decompress(packed).count(b"\n    }")
    found, messages = rows(save(tmp_path, packed))
    assert (found, ids(messages)) == (ROWS[:whole], ["trace-cut"])


def test_a_wrong_gzip_checksum_is_reported(tmp_path):
    found, messages = rows(save(tmp_path, gzip.compress(TEXT)[:-8] + b"\1" * 8))
    assert found == ROWS
    assert "gzip stream is corrupt" in messages[0].text


def test_two_joined_traces_are_not_taken_for_one(tmp_path):
    assert ids(process(tmp_path, text(EVENTS[:2]) * 2).messages) == ["trace-metadata-lost"]


FRAGMENTS = [
    b'"',
    b"\\",
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b":",
    b"\xff",
    b"\0",
    b"inf",
    b"null",
    b"-",
    b"9" * 20,
    b"e99",
    b"},{",
]


def test_fuzz_gives_a_sound_summary_or_one_line(tmp_path):
    generator = random.Random(4)
    original = text(training_step(), distributedInfo={"rank": 1, "world_size": 2})
    read = 0
    for _ in range(600):
        content = bytearray(gzip.compress(original, mtime=0) if generator.random() < 0.1 else original)
        for _ in range(generator.randint(1, 4)):
            at = generator.randrange(len(content))
            content[at : at + generator.choice([0, 1, 1, 30])] = generator.choice([b"", *FRAGMENTS])
        try:
            summary = foreign_summary([save(tmp_path, bytes(content))])
        except InputError:
            continue
        read += 1
        (got,) = json.loads(encode(summary))["processes"]
        assert all(0 <= row["self_cpu_us"] <= row["total_cpu_us"] for row in got["operators"])
        assert all(0 <= device["busy_us"] <= device["span_us"] for device in got["devices"] or ())
    assert read > 450
