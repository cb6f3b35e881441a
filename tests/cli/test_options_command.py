import json
import re

import pytest

from envprof.cli import main


def as_json(capsys, *arguments):
    status = main(["options", *arguments, "--format", "json"])
    printed = json.loads(capsys.readouterr().out)
    assert list(printed) == ["options", "messages"]
    return status, printed["options"], [message["id"] for message in printed["messages"]]


@pytest.mark.parametrize(
    ("arguments", "status", "device", "ids"),
    [
        (["1"], 0, "cpu", []),
        (["start=1 l2_cache=1", "--device", "Ascend"], 0, "npu", []),
        (["start=1 device=gpu sync_enable=0"], 0, "cuda", []),
        (["start=1 device=cpu", "--device", "cuda"], 0, "cpu", []),
        (["start=1 device=cuda", "--device", "cpu"], 1, "cpu", ["device-absent"]),
        (["start=1 row_limit=x"], 1, "cpu", ["option-invalid"]),
        (['{"start":true'], 2, "cpu", ["options-unreadable"]),
    ],
)
def test_status_device_and_messages(arguments, status, device, ids, capsys):
    got_status, options, got_ids = as_json(capsys, *arguments)
    assert (got_status, options["device"], got_ids) == (status, device, ids)


def test_the_variable_is_the_default_text(monkeypatch, capsys):
    monkeypatch.setenv("PROF_OPTIONS", "start=1 row_limit=5")
    assert as_json(capsys)[1]["row_limit"] == 5
    assert as_json(capsys, "")[1]["start"] is False


def test_text_marks_what_changed(capsys):
    assert main(["options", "start=1 schedule.active=5 quite=1"]) == 1
    out = capsys.readouterr().out
    assert re.findall(r"^\* (\S+) +(.*)", out, re.M) == [
        ("start", "true"),
        ("device", '"cpu"'),
        ("schedule.active", "5"),
    ]
    assert out.endswith("is quiet [option-unknown]\n")
