"""Which trials are run and what is said of them, with built timings in place of a job."""

import pytest

from envprof.report import brief
from envprof.report.trials import render
from envprof.summary.findings import Finding, Fix, Location
from envprof.summary.run import Process, Steps, Summary
from envprof.summary.trials import Edit
from envprof.tune import failures, scouting, session
from envprof.tune.failures import OutOfTime, RunFailed
from envprof.tune.launcher import Launcher
from envprof.tune.protocol import Proposal, Report, Survey
from envprof.tune.speedup import Turn
from envprof.tune.timing import Timer


def warm_up(loss=1.0, elapsed_s=1.0):
    return Report(pid=1, rank=0, world_size=1, step=10, elapsed_s=elapsed_s, losses={0: [loss]})


@pytest.fixture
def tune(monkeypatch, tmp_path):
    """Each fix is a factor, or an exception. `autocast` changes the loss, and `compile` is costly."""

    def run(fixes, on_trial=lambda trial: None, **choices):
        def measure(_, name, timings):
            ids, factor = [fix.fix for fix in timings.fixed.fixes], 1
            for each in ids:
                if isinstance(fixes[each], BaseException):
                    raise fixes[each]
                factor *= fixes[each]
            startup_s = 1 / factor + 40 * ("compile" in ids)
            timings.baseline.warm_ups.append(warm_up())
            timings.fixed.warm_ups.append(warm_up(1.1 if "autocast" in ids else 1.0, startup_s))
            timings.baseline.peak_bytes, timings.fixed.peak_bytes = 10**9, 10**9 * (1 + ("compile" in ids))
            timings.pairs.append([Turn(10, 1, 1 / factor)] * 10)

        line = Location(file="/src/tr\x1bain.py", line=7, function="main")
        proposals = [
            Proposal(fix=fix, edit=Edit(change="edit()", location=line), promising=fix != "freeze-gc")
            for fix in fixes
        ]
        survey = Survey(proposals=proposals, step_us=1e5, samples_per_step=32, step_source=None, device="cpu")
        monkeypatch.setattr(scouting, "scout", lambda *_: scouting.Scouted(survey, warm_up(), 10, 5, 8))
        monkeypatch.setattr(Timer, "measure", measure)
        launcher = Launcher(["job"], {}, {}, tmp_path, lambda text: None)
        return session.tune(launcher, session.Choices(**choices), on_trial)

    return run


def test_winners_are_tried_together_without_the_one_that_changes_results(tune):
    found = tune({"compile": 2, "autocast": 3, "threads": 1, "fused-optimizer": 1.5, "freeze-gc": 9})
    assert render(found).splitlines() == [
        "baseline  100 ms a step, 320 samples/s, 5.00 s start-up, 10 steps in each run",
        "fix               speed-up              loss        to keep it",
        "fused-optimizer   1.50x (1.43-1.57)     identical   tr\\x1bain.py:7  edit()",
        "threads           no gain (0.96-1.05)   identical",
        "autocast          3.00x (2.87-3.14)     changed     tr\\x1bain.py:7  edit()",
        "compile           2.00x (1.91-2.09)     identical   tr\\x1bain.py:7  edit()",
        "    40.0 s to compile, paid back after 800 steps",
        "    peak memory rises 2.0x",
        "together          3.00x (2.87-3.14)     identical   fused-optimizer + compile",
        "    40.0 s to compile, paid back after 600 steps",
        "    peak memory rises 2.0x",
        "best      fused-optimizer + compile: 3.00x (2.87-3.14). "
        "Left out for changing the results: autocast (see --allow-changes).",
    ]


def test_a_change_of_results_counts_only_if_allowed(tune):
    assert tune({"autocast": 2}).best is None
    assert tune({"autocast": 2}, allows_changes=True).best.fixes == ["autocast"]


@pytest.mark.parametrize("fixes", [{}, {"threads": 1, "channels-last": 0.5}])
def test_a_job_with_nothing_to_gain_is_told_so(tune, fixes):
    assert "Nothing to gain" in render(tune(fixes))


def test_failures_and_the_budget_are_rows_and_not_a_clean_bill(tune):
    found = tune({"threads": RunFailed("hung"), "compile": OutOfTime()})
    assert [(row.verdict, row.reason[:15]) for row in found.trials] == [
        ("failed", "hung"),
        ("not-tried", "the time budget"),
    ]
    assert "Nothing to gain" not in render(found)


def test_ctrl_c_keeps_what_is_known_and_tries_no_more(tune):
    found = tune({"anomaly-off": 2, "threads": KeyboardInterrupt(), "compile": 3})
    assert [row.verdict for row in found.trials] == ["gain", "not-tried", "not-tried"]
    assert (found.interrupted, found.best.fixes) == (True, ["anomaly-off"])


def test_ctrl_c_between_trials_keeps_what_is_known(tune):
    def interrupt(trial):
        raise KeyboardInterrupt

    found = tune({"anomaly-off": 2, "threads": 3}, interrupt)
    assert (found.interrupted, found.best.fixes) == (True, ["anomaly-off"])


def test_only_tries_what_is_named_even_if_it_is_not_promising(tune):
    found = tune({"freeze-gc": 2, "threads": 2}, only=["freeze-gc", "tf32"])
    assert [(row.fix, row.verdict) for row in found.trials] == [("freeze-gc", "gain"), ("tf32", "not-tried")]


@pytest.mark.parametrize(
    ("status", "output", "reason"),
    [
        (1, "Traceback:\n  File x\nValueError: bad\n", "crashed: ValueError: bad"),
        (1, "[rank1]: KeyError: 'a'\ntorch.errors.ChildFailedError: \n====", "crashed: KeyError: 'a'"),
        (1, "torch.OutOfMemoryError: CUDA out of memory.", "ran out of memory: torch.OutOfMemoryError"),
        (1, "OSError: a\nException ignored in: f\nTraceback x\n  File y\nTypeError: b\n", "crashed: OSError"),
        (-9, "", "was killed, perhaps for running out of memory"),
        (-11, "", "crashed: Segmentation fault"),
        (2, "usage: x\nx: no such flag\n", "exited with status 2: x: no such flag"),
    ],
)
def test_the_reason_of_a_failure(status, output, reason):
    assert str(failures.of_exit(status, output)).startswith(reason)


@pytest.mark.parametrize(("fix", "is_offered"), [("fused-optimizer", True), ("kv-cache", False)])
def test_the_short_summary_offers_tune_for_its_fixes(fix, is_offered):
    fix = Fix(id=fix, change="x", changes_results=False)
    finding = Finding(id="a", severity="warning", message="Slow", advice="Do this.", fix=fix)
    process = Process(status="finished", steps=Steps(count=30), script="my train.py")
    text = brief.render(Summary(findings=[finding], processes=[process]), saved="here")
    assert ("Do this. Check with: envprof tune -- python 'my train.py'\n" in text) == is_offered
