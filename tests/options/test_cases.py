"""The contract's cases: text, device, values and absent keys in the result, and words in the messages."""

import json

import pytest

from envprof.options import resolve


def case(why, text, options, *, device="cpu", absent=(), mentions=()):
    return pytest.param(text, device, options, absent, mentions, id=why)


CASES = [
    case(
        "JSON",
        '{"start":true}',
        {"start": True, "profiler": "pytorch", "op_time": True, "timeline_limit": 500, "row_limit": 50},
    ),
    case("angle brackets for braces, as in templates that reserve braces", '<"start":true>', {"start": True}),
    case(
        "angle brackets, nested",
        '<"start":true,"schedule":<"active":5>>',
        {"start": True, "schedule": {"active": 5, "skip_first": 1, "wait": 0, "warmup": 1, "repeat": 1}},
    ),
    case("a switch", "1", {"start": True}),
    case("a switch, any case", "TRUE", {"start": True}),
    case("a switch", "on", {"start": True}),
    case("a switch", "0", {"start": False}),
    case("empty is off", "", {"start": False}),
    case(
        "an env file kept the outer quotes",
        '\'{"start":true,"row_limit":5}\'',
        {"start": True, "row_limit": 5},
    ),
    case(
        "a shell or launcher ate the inner quotes",
        "{start:true,row_limit:5}",
        {"start": True, "row_limit": 5},
    ),
    case(
        "the same, with a bare string", "{start:true,profiler:simple}", {"start": True, "profiler": "simple"}
    ),
    case(
        "quotes escaped once too often",
        '{\\"start\\":true,\\"row_limit\\":5}',
        {"start": True, "row_limit": 5},
    ),
    case(
        "a Python dict's repr",
        "{'start': True, 'row_limit': 5, 'profile_framework': None}",
        {"start": True, "row_limit": 5},
    ),
    case(
        "pasted from a chat or a word processor",
        "{\u201cstart\u201d: true, \u201crow_limit\u201d: 5}",
        {"start": True, "row_limit": 5},
    ),
    case(
        "a YAML block, a trailing comma, CRLF",
        '{\r\n  "start": true,\r\n  "row_limit": 5,\r\n}\r\n',
        {"start": True, "row_limit": 5},
    ),
    case(
        "no quotes or commas, for Slurm",
        "start=true schedule.active=5",
        {"start": True, "schedule": {"active": 5}},
    ),
    case("pairs with commas", "start=1,row_limit=5", {"start": True, "row_limit": 5}),
    case(
        "a template made every value a string",
        '{"start":"true","row_limit":"5"}',
        {"start": True, "row_limit": 5},
    ),
    case("letter case", '{"Start":true,"profiler":"Advanced"}', {"start": True, "profiler": "advanced"}),
    case(
        "brackets inside a string stay text",
        '<"start":true,"run_id":"a<b>">',
        {"start": True, "run_id": "a<b>"},
    ),
    case("cut at the comma by Slurm", '{"start":true', {"start": False}, mentions=["comma"]),
    case("not an object", "[1]", {"start": False}, mentions=["object"]),
    case("start forgotten", '{"profile_memory":true}', {"start": False}, mentions=["start"]),
    case(
        "a misspelt key",
        '{"start":true,"profile_memroy":true}',
        {"start": True, "profile_memory": False},
        mentions=["profile_memroy", "profile_memory"],
    ),
    case(
        "a boolean is no number",
        '{"start":true,"timeline_limit":true}',
        {"start": True, "timeline_limit": 500},
        mentions=["timeline_limit", "500"],
    ),
    case(
        "one bad key spares the others",
        '{"start":true,"timeline_limit":0,"row_limit":5}',
        {"start": True, "timeline_limit": 500, "row_limit": 5},
        mentions=["timeline_limit"],
    ),
    case(
        "one bad schedule key spares the others",
        '{"start":true,"schedule":{"active":0,"wait":2}}',
        {"start": True, "schedule": {"active": 3, "wait": 2}},
        mentions=["active"],
    ),
    case(
        "not one of the choices",
        '{"start":true,"profile_framework":"most"}',
        {"start": True, "profile_framework": None},
        mentions=["profile_framework", "time", "all"],
    ),
    case(
        "an unknown profiler",
        '{"start":true,"profiler":"fancy"}',
        {"start": True, "profiler": "pytorch"},
        mentions=["fancy", "simple"],
    ),
    case(
        "a boolean profiler",
        '{"start":true,"profiler":true}',
        {"start": True, "profiler": "simple"},
        mentions=["deprecated"],
    ),
    case(
        "needs op_time",
        '{"start":true,"op_time":false,"with_stack":true}',
        {"start": True, "op_time": False},
        mentions=["with_stack", "op_time"],
    ),
    case(
        "a run id is one path component",
        '{"start":true,"run_id":"../up"}',
        {"start": True},
        mentions=["run_id"],
    ),
    case(
        "an Ascend key on a CPU",
        '{"start":true,"l2_cache":true}',
        {"start": True},
        absent=["l2_cache", "aicore_metrics", "sync_enable"],
        mentions=["l2_cache", "cpu"],
    ),
    case(
        "a GPU key on a GPU",
        '{"start":true,"sync_enable":false}',
        {"start": True, "sync_enable": False},
        device="cuda",
        absent=["l2_cache"],
    ),
    case(
        "Ascend keys on Ascend",
        '{"start":true,"l2_cache":true,"aicore_metrics":6}',
        {"start": True, "l2_cache": True, "aicore_metrics": 6},
        device="npu",
        absent=["sync_enable"],
    ),
    case(
        "out of range on Ascend",
        '{"start":true,"aicore_metrics":9}',
        {"start": True, "aicore_metrics": 0},
        device="npu",
        mentions=["aicore_metrics"],
    ),
]


@pytest.mark.parametrize("through_file", [False, True], ids=["variable", "file"])
@pytest.mark.parametrize(("text", "device", "options", "absent", "mentions"), CASES)
def test_case(text, device, options, absent, mentions, through_file, tmp_path):
    if through_file and text:
        (tmp_path / "options.json").write_bytes(text.encode("utf-8-sig"))
        text = f"@{tmp_path / 'options.json'}"
    result = resolve(text, device=device)
    resolved = json.loads(json.dumps(result.options.resolved()))
    for key, value in options.items():
        wanted = {**resolved[key], **value} if isinstance(value, dict) else value
        # Compared as JSON, where true is not 1.
        assert json.dumps(resolved[key]) == json.dumps(wanted)
    assert not resolved.keys() & set(absent)
    assert len(result.messages) == (1 if mentions else 0)
    for word in mentions:
        assert word in result.messages[0].text
