"""Each rule on a cause fires on a recording of its job, and no rule on that of the repaired job."""

import json

import msgspec
import pytest

from benchmarks.findings import jobs_in, planted
from envprof.reader.load import load_summary
from envprof.summary import encode
from tests.rules import recordings


def summary_of(run):
    summary = load_summary([run])
    assert [message.id for message in summary.processes[0].messages] == []
    return summary


def warnings(summary):
    return [found for found in summary.findings if found.severity != "info"]


@pytest.mark.parametrize("job", jobs_in(recordings.JOBS), ids=lambda job: job.stem)
def test_the_cause_is_named_at_its_line_and_the_repair_gets_no_warning(job, tmp_path):
    recordings.unpack(job, tmp_path)
    rule, line = planted(job)
    first = warnings(summary_of(tmp_path / "slow"))[0]
    assert (first.id, first.location.file, first.location.line) == (rule, str(job), line)
    if rule not in ("evaluation", "costly-line", "memory-growth"):
        assert first.fix.change
        assert rule == "recompile-limit" or first.speedup >= 1.2
    assert warnings(summary_of(tmp_path / "fixed")) == []


def edited(tmp_path, name, edit, form="slow"):
    """The recording's summary, after `edit` has changed each traced window."""
    recordings.unpack(recordings.JOBS / f"{name}.py", tmp_path)
    file = tmp_path / form / "processes/job/traced.json"
    windows = json.loads(file.read_text())
    for window in windows:
        edit(window)
    file.write_text(json.dumps(windows))
    return summary_of(tmp_path / form)


def with_denormals(window):
    window["values"] |= {"denormal_share": 0.6, "denormals_in": "the input of Linear"}


def test_denormals_count_only_where_operators_are_slow(tmp_path):
    """Products in emulated float16 stand for those on a CPU that is slow at denormals."""

    def in_float32(window):
        with_denormals(window)
        window["settings"] |= {"dtype": "float32", "slow_dtypes": []}

    (found,) = warnings(edited(tmp_path / "slow", "half_precision", in_float32))
    assert (found.id, found.fix.change) == ("denormals", "torch.set_flush_denormal(True)")
    assert "60% of the values in the input of Linear" in found.message
    assert warnings(edited(tmp_path / "quick", "half_precision", with_denormals, "fixed")) == []


@pytest.mark.parametrize(
    ("job", "trainer", "change"),
    [
        ("many_tensors", "transformers", 'TrainingArguments(optim="adamw_torch_fused")'),
        ("checkpoints", "transformers", "TrainingArguments(gradient_checkpointing=False)"),
        ("debug_mode", "lightning", "Trainer(detect_anomaly=False)"),
    ],
)
def test_a_fix_is_given_in_the_trainers_terms(tmp_path, job, trainer, change):
    summary = edited(tmp_path, job, lambda window: window["settings"].update(trainer=trainer))
    assert warnings(summary)[0].fix.change == change


def test_checkpointing_is_needed_where_memory_is_short(tmp_path):
    recordings.unpack(recordings.JOBS / "checkpoints.py", tmp_path)
    file = tmp_path / "slow/processes/job/machine.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"memory_left_bytes": 5_000_000}))
    assert "needless-checkpointing" not in [found.id for found in summary_of(tmp_path / "slow").findings]


def test_a_fix_that_changes_results_says_so(tmp_path):
    recordings.unpack(recordings.JOBS / "double_precision.py", tmp_path)
    found = warnings(summary_of(tmp_path / "slow"))[0]
    assert (found.fix.changes_results, found.advice.endswith("This changes the results.")) == (True, True)


@pytest.mark.parametrize("job", ["margin_loss", "frame_loop", "weight_spectrum", "position_table"])
def test_the_costliest_line_is_the_planted_one_and_the_shares_add_up(job, tmp_path):
    recordings.unpack(script := recordings.JOBS / f"{job}.py", tmp_path)
    summary = summary_of(tmp_path / "slow")
    hotspots = summary.processes[0].hotspots
    assert (hotspots[0].location.line, "# planted" in hotspots[0].source) == (planted(script)[1], True)
    assert sum(spot.share for spot in hotspots) == pytest.approx(1, abs=0.03)
    assert msgspec.json.decode(encode(summary), type=type(summary)).processes[0].hotspots == hotspots


def test_an_emulated_dtype_is_found_in_a_job_that_was_killed_before_the_roof_was_measured(tmp_path):
    recordings.unpack(recordings.JOBS / "half_precision.py", tmp_path)
    for form in ("slow", "fixed"):
        (tmp_path / form / "processes/job/cpu-roof.json").unlink()
    assert warnings(summary_of(tmp_path / "slow"))[0].id == "emulated-dtype"
    assert warnings(summary_of(tmp_path / "fixed")) == []
