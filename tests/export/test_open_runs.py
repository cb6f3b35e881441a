"""wandb offline, and MLflow on SQLite."""

import json
import struct

import pytest
from mlflow import MlflowClient
from wandb.proto.wandb_internal_pb2 import Record

import envprof
from tests.export.scripts import PATIENT, said
from tests.jobs import TRAINING

_BLOCK_BYTES, _HEADER_BYTES = 32768, 7


def records(path):
    """An offline run is a LevelDB log of protocol buffers, which wandb's Python no longer reads."""
    data, at, whole = path.read_bytes(), _HEADER_BYTES, b""
    while at + _HEADER_BYTES <= len(data):
        if (left := -at % _BLOCK_BYTES) < _HEADER_BYTES:
            at += left
        _, size, kind = struct.unpack_from("<IHB", data, at)
        at += _HEADER_BYTES + size
        whole += data[at - size : at]
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(whole)
            whole = b""


def offline_runs(folder):
    """For each run: its rows of history, its summary and its folder."""

    def items(found):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in found}

    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        found = list(records(path))
        rows = [items(record.history.item) for record in found if record.HasField("history")]
        summary = items(item for record in found for item in record.summary.update)
        yield rows, summary, path.parent


def test_wandb_gets_figures_in_the_jobs_own_rows_and_a_page_when_the_job_ends_its_run(jobs, tmp_path):
    script = """
        import wandb
        run = wandb.init(project="p")
        train(30)
        rows = 0
        while "envprof/steps" not in run.summary.keys():
            wandb.log({"loss": 1.0})
            rows += 1
            time.sleep(0.2)
        print(rows, run.step)
        wandb.finish()
        train(5)
    """
    result = jobs.run(TRAINING, PATIENT, script, options={"export": "wandb", "quiet": True})
    ((rows, summary, folder),) = offline_runs(tmp_path)
    assert said(result) == []
    assert result.stdout.splitlines()[1] == f"{len(rows)} {len(rows)}"
    assert [(row["_step"], row["loss"]) for row in rows] == [(step, 1) for step in range(len(rows))]
    assert any(row.get("envprof/phase/forward_ms", 0) > 0 for row in rows)
    assert (summary["envprof/steps"], result.process["steps"]["count"]) == (30, 35)
    assert min(summary["envprof/samples_per_s"], summary["envprof/mfu"]) > 0
    assert "### Findings" in summary["envprof/brief"]
    assert "30 steps" in (folder / "files" / summary["envprof/report"]["path"]).read_text()


@pytest.mark.parametrize("in_block", [False, True])
def test_wandb_gets_the_summary_of_a_job_that_leaves_its_run_open(jobs, tmp_path, in_block):
    work = "with envprof.profile(export='wandb', quiet=True): train(20)" if in_block else "train(20)"
    script = f"import wandb\nwandb.init(project='p')\n{work}\nprint(wandb.run.step)\n1 / 0"
    options = False if in_block else {"export": "wandb", "quiet": True}
    result = jobs.run(TRAINING, PATIENT, script, options=options, status=1)
    ((rows, summary, folder),) = offline_runs(tmp_path)
    assert (said(result), result.stdout.splitlines()[-1], rows) == ([], "0", [])
    assert summary["envprof/steps"] == 20
    assert (folder / "files" / summary["envprof/report"]["path"]).exists()


def test_mlflow_gets_everything_in_the_run_that_the_job_has_ended(jobs, tmp_path):
    address = f"sqlite:///{tmp_path}/mlflow.db"
    script = f"""
        import mlflow
        mlflow.set_tracking_uri({address!r})
        with mlflow.start_run():
            train(30)
            mlflow.log_metric("loss", 1.0, step=3)
    """
    result = jobs.run(TRAINING, PATIENT, script, options={"export": ["mlflow"], "quiet": True})
    client = MlflowClient(address)
    (run,) = client.search_runs(["0"])
    assert (said(result), run.info.status) == ([], "FINISHED")
    expected = {"loss": 1.0, **envprof.load(result.run_path).metrics()}
    assert {name: run.data.metrics[name] for name in expected} == pytest.approx(expected)
    assert len(client.get_metric_history(run.info.run_id, "envprof/phase/backward_ms")) > 15
    page = client.download_artifacts(run.info.run_id, "envprof/report.html", str(tmp_path))
    assert "30 steps" in (tmp_path / page).read_text()


def test_no_run_is_started_for_a_job_that_has_none(jobs, tmp_path):
    options = {"export": "wandb+mlflow", "quiet": True}
    result = jobs.run(TRAINING, "import mlflow, wandb\ntrain(8)", options=options)
    assert [line.rpartition(" ")[2] for line in said(result)] == ["[export-no-run]"] * 2
    assert [path.name for path in result.folder.iterdir()] == ["envprof-runs"]
    assert not (tmp_path / "wandb").exists()
