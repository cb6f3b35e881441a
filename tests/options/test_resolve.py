"""Values, fallbacks and the rules across keys."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from envprof.messages import InputError
from envprof.options import from_keywords, resolve, strict
from envprof.options.keys import flatten
from envprof.options.model import FIELDS, default
from envprof.schedule import schedule


def resolve_on(device="cpu", /, **values):
    return resolve(json.dumps({"start": True, **values}), device=device)


def ids(result):
    return [message.id for message in result.messages]


@pytest.mark.parametrize(
    ("key", "given", "value"),
    [
        ("profiler", False, "passthrough"),
        ("profiler", None, "passthrough"),
        ("profiler", "LEGACY", "legacy"),
        ("profiler", "my.Module:Outer.Inner", "my.Module:Outer.Inner"),
        ("output_path", "~/a b", "~/a b"),
        ("run_id", 4711, "4711"),
        ("step_source", "DataLoader", "dataloader"),
        ("profile_framework", "null", None),
        ("timeline_limit", "0.5", 0.5),
        ("timeline_limit", "100", 100),
        ("row_limit", -1, -1),
        ("capture_slow", "1.5", 1.5),
        ("capture_slow", False, None),
        ("quiet", "YES", True),
        ("ranks", "ALL", "all"),
        ("ranks", "0", 0),
        ("ranks", [0.0, 8.0], [0, 8]),
        ("ranks", "[0, 8]", [0, 8]),
        ("ranks", [0, "2-3"], "0,2-3"),
    ],
)
def test_good_value(key, given, value):
    result = resolve_on(**{key: given})
    assert result.messages == []
    assert json.dumps(result.options.resolved()[key]) == json.dumps(value)


BAD_VALUES = {
    "output_path": ["", " ", 5, None, "C:\temp", "a" * 5000, "\ud800"],
    "run_id": ["", ".", "..", "Latest", "a/b", "a\\b", "a\n", "\u00e9" * 101, True, []],
    "profiler": ["a:", ":B", "a b:C", "a:b:c", 1],
    "device": ["cuda:0", None],
    "schedule.wait": [-1, True, False, 1.5, "x", None, 10**30],
    "schedule.startup": [2],
    "timeline_limit": [-1, "nan", "inf", "1e999", "5MB"],
    "row_limit": [-2, True],
    "capture_slow": [1, 0.5, True, "inf"],
    "ranks": [-1, True, [], [True], [[0]], "3-0", "0-", "", None, 1.5],
    "quiet": [None, "maybe", 2],
}


@pytest.mark.parametrize(
    ("key", "value"),
    [(k, v) for k, values in BAD_VALUES.items() for v in values],
    ids=lambda v: ascii(v)[:20],
)
def test_bad_value_costs_only_its_key(key, value):
    others = {"with_stack": True, "schedule.active": 7}
    result = resolve_on(**{key: value}, **others)
    assert ids(result) == ["option-invalid"]
    assert result.messages[0].text.startswith(f"{key} is ")
    assert result.options.resolved() == resolve_on(**others).options.resolved()


@pytest.mark.parametrize("key", FIELDS)
def test_every_key_says_what_it_expects(key):
    result = resolve_on(**{key: [[]]})
    assert ids(result) == ["option-invalid"]
    assert "is [[]], expected " in result.messages[0].text


@pytest.mark.parametrize("device", ["cpu", "cuda", "xpu", "npu"])
def test_resolved_options_resolve_to_themselves(device):
    resolved = resolve_on(device).options.resolved()
    again = resolve(json.dumps(resolved), device=device)
    assert (again.options.resolved(), again.messages) == (resolved, [])
    changed = {key for key, value in flatten(resolved) if value != default(key)}
    assert changed == {"start", "device"}


def test_aliases():
    result = resolve("start=1 save_dir=/x Row-Limit=5 device=GPU", device="cuda")
    assert (result.options.output_path, result.options.row_limit, result.options.device) == ("/x", 5, "cuda")
    assert result.messages == []


def test_two_spellings_that_disagree():
    result = resolve("start=1 output_path=/a save_dir=/b")
    assert (result.options.output_path, ids(result)) == ("/b", ["option-repeated"])


@pytest.mark.parametrize(
    ("typed", "nearest"),
    [("active", "schedule.active"), ("schedule.warm_up", "schedule.warmup"), ("savedir", "output_path")],
)
def test_nearest_key(typed, nearest):
    (message,) = resolve_on(**{typed: 1}).messages
    assert typed in message.text
    assert message.text.endswith(f" {nearest}")


def test_many_unknown_keys_give_few_messages():
    messages = resolve_on(**{f"k{n}": 1 for n in range(3000)}).messages
    assert len(messages) == 11
    assert messages[-1].text.startswith("2990 more")


def test_device_is_detected_only_when_profiling_is_on():
    asked = []

    def detect(requested):
        asked.append(requested)
        return "xpu" if requested == "auto" else "cpu"

    assert resolve("start=0 device=cuda sync_enable=0", detect).messages == []
    assert resolve("{", detect).options.device == "cpu"
    assert asked == []
    assert resolve("1", detect).options.device == "xpu"
    absent = resolve("start=1 device=ascend l2_cache=1", detect)
    assert asked == ["auto", "npu"]
    assert ids(absent) == ["device-absent", "option-other-device"]
    assert (absent.options.device, absent.options.l2_cache) == ("cpu", False)


def test_failing_device_detection_falls_back():
    result = resolve("1", lambda requested: 1 / 0)
    assert (result.options.start, result.options.device, ids(result)) == (True, "cpu", ["device-unknown"])


@pytest.mark.parametrize("cause", [{"op_time": False}, {"profiler": "simple"}, {"profiler": "advanced"}])
def test_operator_options_need_operator_windows(cause):
    result = resolve_on(record_shapes=True, with_stack=False, data_process=True, **cause)
    assert ids(result) == ["option-needs-windows"]
    assert (result.options.record_shapes, result.options.data_process) == (False, True)


@pytest.mark.parametrize(
    ("ranks", "recorded"),
    [("all", range(10)), (0, [0]), ([0, 8], [0, 8]), ("0-3", range(4)), ("1, 8-999999999", [1, 8, 9])],
)
def test_records_rank(ranks, recorded):
    options = resolve_on(ranks=ranks).options
    assert [rank for rank in range(10) if options.records_rank(rank)] == list(recorded)


def test_keywords_imply_start_and_take_python_values():
    options = from_keywords(
        {"output_path": Path("/a"), "ranks": (0, 1), "schedule": schedule(wait=2, warmup=0, active=4)}
    )
    assert (options.start, options.output_path, options.ranks) == (True, "/a", [0, 1])
    assert (options.schedule.wait, options.schedule.skip_first, options.schedule.repeat) == (2, 0, 0)


@pytest.mark.parametrize(
    "values", [{"row_limit": object()}, {"row_limti": 1}, {"l2_cache": True}, {"device": "xpu"}]
)
def test_bad_keywords_raise(values):
    with pytest.raises(InputError, match=next(iter(values))) as raised:
        from_keywords(values, lambda requested: "cpu")
    assert "using" not in str(raised.value)
    assert "ignored" not in str(raised.value)


def test_a_deprecated_keyword_only_warns(capfd):
    assert from_keywords({"profiler": True}).profiler == "simple"
    assert "deprecated" in capfd.readouterr().err


def test_strict():
    assert [strict({"PROF_STRICT": text}) for text in ("1", "True", "'1'", "0", "")] == [1, 1, 1, 0, 0]
    assert not strict({})


def test_resolving_leaves_the_job_as_it_was():
    program = """
import random, sys
random.seed(1)
before = random.getstate()
from envprof.options import resolve
assert len(resolve("start=1 x=1 timeline_limit=0 schedule.active=2").messages) == 2
resolve("start=1 timeline_limit=5 ranks=0,1 schedule.active=2").options.resolved()
resolve("1").options.resolved()
assert random.getstate() == before
assert not {"torch", "numpy", "rich"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
