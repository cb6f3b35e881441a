"""From the variable to the run folder."""

import json
import subprocess
import sys

import pytest

from tests.builds import needs_kineto
from tests.jobs import TRAINING, calls, message_ids

PRODUCTS = "import torch\nx = torch.ones(64, 64)\nfor _ in range(5):\n    x @ x\n"


def test_the_run_folder(jobs):
    result = jobs.run(TRAINING, "train(10)\nprint(os.environ['PROF_RUN_CONFIG'])")
    summary, process = result.summary, result.process
    assert summary == result.rebuilt()
    assert (summary["format_version"], summary["run_id"]) == (1, result.run_path.resolve().name)
    assert [(w["name"], w["steps"], w["complete"], w["in_tables"]) for w in process["windows"]] == [
        ("startup", [0], True, False),
        ("from-step-2", [2, 3, 4], True, True),
    ]
    trace = result.trace(process["windows"][1])
    marked = [event["name"] for event in trace["traceEvents"] if event["name"].startswith("ProfilerStep")]
    assert (marked, trace["distributedInfo"]["rank"]) == ([f"ProfilerStep#{n}" for n in (2, 3, 4)], 0)
    assert result.stderr.startswith("envprof: job.py, 10 steps in ")
    assert len(result.stderr.splitlines()) <= 12
    assert (result.folder / result.stderr.split()[-1]).is_file()
    assert "aten::addmm" in (result.run_path / "report.txt").read_text()
    assert all(value > 0 for value in process["cost"].values())

    ((pid, entry),) = json.loads(result.stdout.splitlines()[-1]).items()
    assert int(pid) == entry["pid"] == process["pid"]
    assert (entry["run_id"], entry["run_path"]) == (summary["run_id"], str(result.run_path.resolve()))
    assert entry["start_time"] == process["started_us"]
    assert entry == entry | process["options"] | {"run_id": summary["run_id"]}


@needs_kineto
def test_tables_equal_key_averages_on_the_same_recording(jobs):
    script = """
    import json
    from envprof.capture.compat.kineto import Session
    stop, results = Session.stop, []
    Session.stop = lambda session: results.append(stop(session)) or results[-1]
    train(6)
    parser = torch.autograd.profiler.profile(use_kineto=True)
    events = torch.autograd.profiler.EventList(parser._parse_kineto_results(results[-1]))
    events._build_tree()
    averages = events.key_averages()
    print(json.dumps({e.key: [e.count, e.self_cpu_time_total, e.cpu_time_total] for e in averages}))
    """
    result = jobs.run(TRAINING, script)
    theirs = json.loads(result.stdout.splitlines()[-1])
    ours = {o["name"]: [o["calls"], o["self_cpu_us"], o["total_cpu_us"]] for o in result.process["operators"]}
    assert theirs.keys() - ours.keys() == {"ProfilerStep*", "envprof: end of window"}
    assert ours == {name: pytest.approx(theirs[name], abs=0.01) for name in ours}


def test_a_script_with_no_steps(jobs):
    result = jobs.run(PRODUCTS, options='<"start":true>')
    process = result.process
    assert (process["steps"]["count"], process["steps"]["median_us"], calls(process, "aten::mm")) == (
        0,
        None,
        5,
    )
    assert [(window["name"], window["complete"]) for window in process["windows"]] == [("startup", True)]
    assert "aten::mm" in result.stderr


@pytest.mark.parametrize(
    ("steps", "window", "products"), [(1, "startup", 2), (2, "startup", 2), (4, "from-step-2", 4)]
)
def test_what_follows_a_short_loop_stays_out_of_the_tables(jobs, steps, window, products):
    process = jobs.run(TRAINING, f"train({steps})\nmodel(torch.ones(2, 8))").process
    assert [found["name"] for found in process["windows"] if found["in_tables"]] == [window]
    assert calls(process, "aten::addmm") == products


def test_the_whole_process(jobs):
    options = {"schedule": {"enable_schedule": False}}
    process = jobs.run(PRODUCTS, TRAINING, "train(9)", options=options).process
    assert [(window["steps"], window["complete"]) for window in process["windows"]] == [
        (list(range(9)), True)
    ]
    assert calls(process, "aten::addmm") == 18


def test_true_names_in_strict_json(jobs):
    name = 'say "hi" \\ 漢'
    result = jobs.run(f"import torch\nwith torch.profiler.record_function({name!r}):\n    torch.ones(1)")
    assert name in [event["name"] for event in result.trace(result.process["windows"][0])["traceEvents"]]
    assert calls(result.process, name) == 1


def test_quiet_and_other_ranks(jobs):
    result = jobs.run(TRAINING, "train(6)", options={"quiet": True, "ranks": [3]})
    assert (result.stderr, result.process["windows"], result.process["steps"]["count"]) == ("", [], 6)


def test_a_child_starts_its_own_run_and_does_not_repeat_a_warning(jobs):
    script = """
    import subprocess, sys
    if not sys.argv[1:]:
        subprocess.run([sys.executable, __file__, "child"])
    """
    result = jobs.run(PRODUCTS, script, options={"row_limt": 5})
    summaries = [json.loads(path.read_text()) for path in result.folder.glob("envprof-runs/2*/summary.json")]
    parent, child = sorted(summaries, key=lambda summary: summary["parent_run_id"] is not None)
    assert (parent["parent_run_id"], child["parent_run_id"]) == (None, parent["run_id"])
    assert result.stderr.count("row_limt") == 1
    assert message_ids(child["processes"][0]) == ["option-unknown"]


def test_exec_leaves_a_stale_entry_that_does_no_harm(jobs):
    script = """
    import os, sys, torch
    if not sys.argv[1:]:
        os.execv(sys.executable, ["python", __file__, "again"])
    """
    result = jobs.run(script, PRODUCTS, env={"PATH": sys.prefix + "/bin"})
    assert (result.summary["parent_run_id"], calls(result.process, "aten::mm")) == (None, 5)


def test_strict_stops_the_job_at_its_start(jobs):
    script = "print('before')\ntry:\n    import torch\nexcept BaseException:\n    pass\nprint('after')"
    result = jobs.run(script, options={"timeline_limit": 0}, env={"PROF_STRICT": "1"}, status=2)
    assert (result.stdout, list(result.folder.iterdir())) == ("before\n", [])
    assert "timeline_limit" in result.stderr


def test_unparsable_text_leaves_profiling_off(jobs):
    result = jobs.run(PRODUCTS, options='{"start":true')
    assert (len(result.stderr.splitlines()), list(result.folder.iterdir())) == (1, [])


def test_nothing_third_party_is_imported_before_torch(jobs):
    def modules(options):
        return set(jobs.run("import sys\nprint(*sys.modules)", options=options).stdout.split())

    added = {name for name in modules(None) - modules(False) if name not in sys.stdlib_module_names}
    isolation = {"envprof.isolation", "envprof.isolation.imports", "envprof.isolation.patches"}
    assert added == {"envprof", "envprof.bootstrap", "envprof.version", "envprof.originals", *isolation}


def test_report_needs_no_torch(jobs):
    result = jobs.run(PRODUCTS)
    command = [sys.executable, "-X", "importtime", "-m", "envprof", "report"]
    report = subprocess.run(command, cwd=result.folder, capture_output=True, text=True, check=True)
    assert report.stdout == (result.run_path / "report.txt").read_text()
    assert "| torch" not in report.stderr
