"""Spellings, `@path` and limits."""

import json
import os

import pytest

from envprof.messages import InputError
from envprof.options import resolve
from envprof.options.text import MAX_BYTES, read_values

SAMPLE = '{"start": true, "run_id": "caf\u00e9", "schedule": {"active": 5}}'


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (" Off\n", {"start": False}),
        ("'1'", {"start": True}),
        ('```json\n{"start": true}\n```\n', {"start": True}),
        ('""', {"start": False}),
        ('"{"start":true}"', {"start": True}),
        ('"{""start"":true}"', {"start": True}),
        (json.dumps(json.dumps('{\n"output_path":"a\\\\b"}')), {"output_path": "a\\b"}),
        ('"start":"true"', {"start": "true"}),
        ("'start=1 quiet=1'", {"start": 1, "quiet": 1}),
        ("start = on; quiet = off;", {"start": "on", "quiet": "off"}),
        ("start: true\r\nrow_limit: 5\r\n", {"start": True, "row_limit": 5}),
        ("ranks=0,8,start=1", {"ranks": "0,8", "start": 1}),
        ("{ranks:0-3,8,start:1}", {"ranks": "0-3,8", "start": 1}),
        ("ranks=[0, 8] schedule={active:5}", {"ranks": [0, 8], "schedule": {"active": 5}}),
        ("{'ranks': (0, 8)}", {"ranks": [0, 8]}),
        ("run_id= start=1", {"run_id": "", "start": 1}),
        ("run_id=007 a=1.10 b=1e5 c=1.5 d=-1", {"run_id": "007", "a": "1.10", "b": "1e5", "c": 1.5, "d": -1}),
        ("output_path='/my runs/a,b' start=1", {"output_path": "/my runs/a,b", "start": 1}),
        ("output_path=s3://bucket/a#b?c=d", {"output_path": "s3://bucket/a#b?c=d"}),
        ("{output_path:s3://bucket/a,profiler:a.b:C}", {"output_path": "s3://bucket/a", "profiler": "a.b:C"}),
        ("<output_path:/my runs>", {"output_path": "/my runs"}),
        ('{"run_id":"\u201cit\u2019s\u201d {a}"}', {"run_id": "\u201cit\u2019s\u201d {a}"}),
        ("{\u201estart\u201c:\u00a0true}", {"start": True}),
        ('# nightly\n{"start": true, // on\n "row_limit": 5 # few\n}', {"start": True, "row_limit": 5}),
        ("row_limit=1 row_limit=2", {"row_limit": 2}),
    ],
)
def test_spelling(text, values):
    assert json.dumps(read_values(text)) == json.dumps(values)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"start":true "quiet":true}', "expected ',' or '}' at column 15, near \"quiet\""),
        ('{\n  "start": true,\n  "quiet" true\n}', "after quiet at line 3, column 11"),
        ('{"start":true}}', "the end of the text at column 15"),
        ('{"start":true>', "expected ',' or '}' at column 14"),
        ('{"start":,}', "a value at column 10"),
        ('{"start":true,"run_id":"a}', "a closing quote"),
        ("start=1 quiet", "after quiet at column 14, where the text ends"),
        ("options.json", "or @path"),
        ("2", "expected an object"),
    ],
)
def test_says_where_it_broke(text, problem):
    result = resolve(text)
    assert not result.options.start
    assert [message.id for message in result.messages] == ["options-unreadable"]
    assert problem in result.messages[0].text


def test_size_limit_counts_bytes():
    text = "start=1".ljust(MAX_BYTES)
    assert read_values(text) == {"start": 1}
    with pytest.raises(InputError, match="64 KiB"):
        read_values(text[:-1] + "\u00a0")


def test_depth_limit():
    assert read_values('{"a":' * 16 + "1" + "}" * 16)
    with pytest.raises(InputError, match="16 deep"):
        read_values('{"a":' * 17 + "1" + "}" * 17)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_file_in_any_unicode_encoding(encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "my options").write_bytes(SAMPLE.encode(encoding))
    assert read_values("@~/my options") == json.loads(SAMPLE)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b" \n", "empty"),
        (SAMPLE.encode("cp1252"), "byte 31 is not valid text; save the file as UTF-8"),
        (b"1" + b" " * MAX_BYTES, "64 KiB"),
        (b"@options", "expected an object"),
    ],
    ids=["empty", "cp1252", "large", "names itself"],
)
def test_unusable_file(content, problem, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "options").write_bytes(content)
    with pytest.raises(InputError, match=f"^file options: .*{problem}"):
        read_values("@options")


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("pipe", "not a regular file"),
        (".", "not a regular file"),
        ("absent", "No such"),
        ("a\0", "valid path"),
    ],
)
def test_unusable_path(path, problem, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    with pytest.raises(InputError, match=problem):
        read_values(f"@{path}")
