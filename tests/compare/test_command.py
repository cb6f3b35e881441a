"""`envprof compare`: sides, exit statuses and formats."""

import json
import shutil

import pytest

from tests.compare.simulated import keep_summary
from tests.tracefile import builders

HOSTILE = "<img src=x onerror=alert(1)>|@team\x1b[2J"


@pytest.mark.parametrize(
    ("change", "verdict", "statuses"),
    [
        ({}, "same", (0, 0, 0)),
        ({"times": {"data": 3}}, "slower", (0, 1, 1)),
        ({"times": 1.3}, "inconclusive", (0, 0, 1)),
    ],
)
def test_exit_statuses(simulate, command, change, verdict, statuses):
    sides = simulate(), simulate(**change)
    flags = ((), ("--fail-above", "5%"), ("--fail-above", "5%", "--fail-on-inconclusive"))
    for given, expected in zip(flags, statuses, strict=True):
        status, out, err = command("compare", *sides, "--format", "json", *given)
        assert (status, json.loads(out)["verdict"], "[gate-failed]" in err) == (
            expected,
            verdict,
            expected == 1,
        )


def test_strictness_without_a_limit_fails_only_what_is_inconclusive(simulate, command):
    base = simulate()
    assert command("compare", base, simulate(times=1.3), "--fail-on-inconclusive")[0] == 1
    assert command("compare", base, simulate(times={"data": 3}), "--fail-on-inconclusive")[0] == 0


def test_a_folder_counts_each_run_once(simulate, command, tmp_path):
    for name in "abc":
        run = simulate(f"runs/{name}")
    keep_summary(run, tmp_path / "runs" / "copy.json")
    keep_summary(simulate(), tmp_path / "runs" / "kept" / "summary.json")
    (tmp_path / "runs" / "notes.json").write_text("{}")
    _, out, _ = command("compare", tmp_path / "runs", tmp_path / "runs" / "latest", "--format", "json")
    assert [json.loads(out)[side]["runs"] for side in ("base", "new")] == [4, 1]
    assert "same-run" in [message["id"] for message in json.loads(out)["messages"]]


def test_a_run_against_itself_is_pointed_out(simulate, command):
    run = simulate()
    status, out, _ = command("compare", run, run, "--fail-above", "5%", "--format", "json")
    assert (status, json.loads(out)["verdict"], json.loads(out)["change"]["estimate"]) == (
        0,
        "same",
        0,
    )
    assert [message["id"] for message in json.loads(out)["messages"]] == ["same-run"]


def _damaged(simulate, folder, **fields):
    summary = json.loads(keep_summary(simulate(), folder / "x.json").read_text())
    summary["processes"][0]["baseline"] |= fields
    return _file(folder, json.dumps(summary))


def _file(folder, text):
    (folder / "x.json").write_text(text)
    return folder / "x.json"


def _emptied(simulate, folder):
    shutil.rmtree(next((run := simulate()).glob("processes/*")))
    return run


BAD_SIDES = {
    "missing": lambda simulate, folder: folder / "nothing",
    "empty folder": lambda simulate, folder: folder,
    "empty file": lambda simulate, folder: _file(folder, ""),
    "other JSON": lambda simulate, folder: _file(folder, '{"a": 1}'),
    "no processes": lambda simulate, folder: _file(folder, '{"format_version": 1, "processes": []}'),
    "later format": lambda simulate, folder: _file(folder, '{"format_version": 99}'),
    "cut summary in a folder": lambda simulate, folder: _file(folder, '{"format_version": 1, "pro').parent,
    "no steps": lambda simulate, folder: simulate(count=0),
    "emptied run": _emptied,
    "short series": lambda simulate, folder: _damaged(simulate, folder, stalls_us=[0]),
    "no stretches": lambda simulate, folder: _damaged(simulate, folder, steps=[]),
    "no phases": lambda simulate, folder: _damaged(simulate, folder, phases_us={}),
    "huge times": lambda simulate, folder: _damaged(simulate, folder, waiting_us=[1e300] * 16),
    "negative yardstick": lambda simulate, folder: _damaged(simulate, folder, yardstick_us=-1),
}


@pytest.mark.parametrize("kind", BAD_SIDES)
def test_a_bad_side_is_status_2_with_one_line(simulate, command, tmp_path, kind):
    (tmp_path / "bad").mkdir()
    good, bad = simulate(count=20), BAD_SIDES[kind](simulate, tmp_path / "bad")
    for sides in ((good, bad), (bad, good)):
        status, out, err = command("compare", *sides, "--fail-above", "5%")
        assert (status, out, err.count("\n")) == (2, "", 1), err


@pytest.mark.parametrize("limit", ["5", "0.05", "-5%", "nan%", "%", "5ms"])
def test_a_limit_needs_its_per_cent_sign(command, limit):
    status, _, err = command("compare", "a", "b", f"--fail-above={limit}")
    assert (status, "such as 5%" in err) == (2, True)


def test_the_baseline_is_never_overwritten(simulate, command, tmp_path):
    kept = keep_summary(simulate(), tmp_path / "base.json")
    before = kept.read_bytes()
    assert command("compare", kept, simulate(), "--output", kept)[0] == 2
    assert kept.read_bytes() == before


def test_every_format_shows_the_same_figures_and_keeps_names_as_text(simulate, command, tmp_path):
    base = keep_summary(simulate(), tmp_path / "base.json", {"aten::mm": (1, 10)})
    new = simulate(times={"data": 3}, torch=HOSTILE, memory=450_000_000)
    new = keep_summary(new, tmp_path / "new.json", {"aten::mm": (1, 10), HOSTILE: (1, 10)})
    shown = {}
    for name in ("json", "text", "markdown", "html"):
        status, out, _ = command(
            "compare", base, new, "--fail-above", "5%", "--format", name, "--output", tmp_path / name
        )
        assert (status, out) == (1, "")
        shown[name] = (tmp_path / name).read_text()
    change = json.loads(shown.pop("json"))["change"]
    for text in shown.values():
        assert all(f"{round(change[key], 3):+.1%}" in text for key in ("estimate", "low", "high"))
        assert all(
            words in text for words in ("more computing in data", "450 MB (+50.0%)", "versions-differ")
        )
        assert "\x1b" not in text
    assert "<img" not in shown["html"]
    assert r"| `new` | `<img src=x onerror=alert(1)>\|@team\x1b[2J` |" in shown["markdown"]


def _trace(folder, name, step_us, *, kernel_us=0, steps=5, copies=0):
    events = []
    for step in range(steps):
        start = step * step_us
        events.append(builders.region(f"ProfilerStep#{step}", start, step_us))
        events += [builders.op("aten::copy_", start + 600 + 20 * n, 10) for n in range(copies)]
        events.append(builders.op("aten::mm", start + 1, 500))
        if kernel_us:
            events += [
                builders.launch(step + 1, start + 2),
                builders.kernel("gemm", start + 5, kernel_us, step + 1),
            ]
    return builders.save(folder, events or [builders.op("aten::mm", 0, step_us)], name)


def test_plain_traces(command, tmp_path):
    base = _trace(tmp_path, "base.json", 1000)

    def against(step_us, **settings):
        new = _trace(tmp_path, "new.json", step_us, **settings)
        return json.loads(command("compare", base, new, "--fail-above", "5%", "--format", "json")[1])

    found = against(2000, copies=3)
    assert (found["gate"], found["measured_change"]) == ("failed", 1)
    assert [(each["name"], each["kind"], each["new_calls"]) for each in found["operators"]] == [
        ("aten::copy_", "new", 3)
    ]
    assert against(1200)["gate"] == "undecided"


def test_the_stub_of_a_last_step_does_not_hide_a_change(command, tmp_path):
    events = [builders.region(f"ProfilerStep#{n}", n * 2000, 2000 if n < 4 else 2) for n in range(5)]
    new = builders.save(tmp_path, events, "new.json")
    assert command("compare", _trace(tmp_path, "base.json", 1000), new, "--fail-above", "5%")[0] == 1


def test_a_busy_device_does_not_share_the_hosts_drift(command, tmp_path):
    base, new = (_trace(tmp_path, f"{us}.json", us, kernel_us=us - 50) for us in (1000, 1200))
    assert command("compare", base, new, "--fail-above", "5%")[0] == 1


def test_traces_without_steps_show_their_operators_but_cannot_pass(command, tmp_path):
    base, new = (_trace(tmp_path, f"{us}.json", us, steps=0) for us in (1000, 2000))
    status, out, _ = command("compare", base, new)
    assert (status, out.startswith("Inconclusive"), "[settle-steps]" in out) == (0, True, True)
    assert command("compare", base, new, "--fail-above", "5%")[0] == 2


def test_a_trace_against_a_run_warns_and_does_not_fail(simulate, command, tmp_path):
    status, out, _ = command(
        "compare", simulate(), _trace(tmp_path, "new.json", 20_000), "--fail-above", "5%"
    )
    assert (status, "[recording-differs]" in out) == (0, True)
