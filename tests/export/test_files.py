"""TensorBoard and Prometheus, read back with their own libraries."""

import time

import pytest
from prometheus_client.parser import text_string_to_metric_families
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import envprof
from envprof.store.folder import RunFolder
from tests.export.scripts import PATIENT, said
from tests.jobs import TRAINING


def gauges(run_path):
    path = run_path / "envprof.prom"
    families = text_string_to_metric_families(path.read_text()) if path.exists() else ()
    return {sample.name: sample for family in families for sample in family.samples}


def events(folder):
    return EventAccumulator(str(folder / "tensorboard")).Reload()


def test_a_job_leaves_both_and_is_none_the_wiser(jobs, tmp_path, until):
    script = """
        train(40)
        time.sleep(1.5)  # a helper starts with the next flush
        print("envprof.export" not in sys.modules)
        print({"tensorboard", "prometheus_client"} & set(sys.modules), threading.active_count())
        try:
            while True:
                os.wait()
        except ChildProcessError:
            pass
    """
    plain = jobs.run(TRAINING, script.replace("1.5", "0"), options={"quiet": True})
    options = {"quiet": True, "export": "tensorboard,prometheus"}
    result = jobs.run(TRAINING, PATIENT, script, options=options)
    assert plain.stdout.splitlines()[1] == "True"
    assert (result.stdout, result.stderr) == (plain.stdout.replace("True", "False"), "")

    expected, found = envprof.load(result.run_path).metrics(), events(result.run_path)
    assert {"envprof/mfu", "envprof/samples_per_s", "envprof/phase/backward_ms"} <= set(expected)
    last = {tag: found.Scalars(tag)[-1].value for tag in found.Tags()["scalars"]}
    assert {name: last[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    charted = [event.step for event in found.Scalars("envprof/phase/forward_ms")]
    assert (charted == sorted(set(charted)), charted[-1], len(charted) > 20) == (True, 40, True)
    assert b"### Findings" in found.Tensors("envprof/brief")[0].tensor_proto.string_val[0]

    found = gauges(result.run_path)
    assert (found["envprof_running"].value, found["envprof_steps"].value) == (0, 40)
    assert found["envprof_steps"].labels == {"run_id": result.summary["run_id"]}
    assert found["envprof_step_median_seconds"].value == pytest.approx(
        expected["envprof/step/median_ms"] / 1e3
    )
    until(lambda: not list((tmp_path / "tmp").glob("envprof-*")) and not list(result.run_path.glob(".*")))


def test_the_time_of_the_last_step_stands_still_in_a_hang_and_a_kill_is_seen(jobs, until):
    started_s = time.time()
    job = jobs.start(TRAINING, "train(30); signal.pause()", options={"export": "prometheus"})
    try:
        run_path = job.folder / "envprof-runs" / "latest"
        until(lambda: (steps := gauges(run_path).get("envprof_steps")) and steps.value == 30)
        during = gauges(run_path)
        with open(run_path / "envprof.prom") as reader:
            job.kill()
            until(lambda: gauges(run_path)["envprof_running"].value == 0)
            assert "} 1.0\n" in next(line for line in reader if line.startswith("envprof_running"))
    finally:
        job.kill()
        jobs.wait(job, status=None)
    name = "envprof_last_step_timestamp_seconds"
    assert started_s < during[name].value == gauges(run_path)[name].value < time.time()


def test_one_rank_exports_the_throughput_of_all(jobs, tmp_path, until):
    options = {"export": "tensorboard", "quiet": True, "output_path": str(tmp_path), "run_id": "both"}
    # Rank 0 outlasts its peer's start, as it would in a process group.
    meet = f"""
        import glob
        while len(glob.glob({str(tmp_path / "both/processes/*/steps.bin")!r})) < 2:
            time.sleep(0.1)
    """
    ranks = [
        jobs.start(
            TRAINING, PATIENT, "train(30)\n", meet, options=options, env={"RANK": n, "WORLD_SIZE": "2"}
        )
        for n in "01"
    ]
    assert [jobs.wait(rank).stderr for rank in ranks] == ["", ""]
    run = RunFolder(tmp_path / "both")
    until(lambda: not list(run.path.glob(".tensorboard*")))
    assert len(list(run.path.glob("tensorboard/*"))) == 1
    each = [process.throughput.samples_per_s for process in envprof.load(run.path).processes]
    assert events(run.path).Scalars("envprof/samples_per_s")[-1].value == pytest.approx(sum(each), rel=1e-4)


def test_event_files_are_uploaded_with_the_run(jobs, tmp_path):
    options = {"export": "tensorboard", "quiet": True, "output_path": f"local://{tmp_path}/bucket"}
    assert jobs.run(TRAINING, PATIENT, "train(20)", options=options).stderr == ""
    (folder,) = (tmp_path / "bucket").glob("*/processes/*/tensorboard")
    assert events(folder.parent).Scalars("envprof/steps")[-1].value == 20


def test_a_missing_a_failing_and_a_stuck_client_cost_a_line_each(jobs, tmp_path, until):
    libraries, release = tmp_path / "site-packages", tmp_path / "release"
    libraries.mkdir()
    (libraries / "prometheus_client.py").write_text(
        "raise RuntimeError('no\\nway to https://me:secret@host')"
    )
    (libraries / "tensorboard.py").write_text(
        f"import os, time\nwhile not os.path.exists({str(release)!r}): time.sleep(0.1)"
    )
    script = f"""
        sys.path.insert(1, {str(libraries)!r})
        import envprof, envprof.export.exports
        sys.modules["mlflow"] = None
        envprof.export.exports.WAIT_S = 200
        with envprof.profile(export="prometheus mlflow wandb", quiet=True):
            train(3)
        envprof.export.exports.WAIT_S = 1
        with envprof.profile(export="tensorboard", quiet=True) as block:
            train(3)
        print(block.summary.processes[0].steps.count)
        sys.exit(7)
    """
    try:
        result = jobs.run(TRAINING, script, options=False, status=7)
    finally:
        release.touch()
    missing, failed, no_run, slow = said(result)
    assert missing.endswith("Install envprof[mlflow]. [export-missing]")
    assert "cannot export to prometheus (RuntimeError: no way to https://host)" in failed
    assert no_run.endswith("wandb.init(). [export-no-run]")
    assert slow.endswith("tensorboard was not done after 1 s, and the job waits no longer. [export-slow]")
    assert (len(result.stderr.splitlines()), result.stdout.splitlines()[-1]) == (4, "3")
    until(lambda: not list((tmp_path / "tmp").glob("envprof-*")))
