"""`output_path` as a URL, against a real S3-compatible server on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import fsspec
import pytest

from envprof import urls
from envprof.launch import output
from envprof.options import resolve
from tests.jobs import TRAINING
from tests.launch.launching import members, shell, summaries_printed

pytestmark = pytest.mark.xdist_group("storage")

KEYS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


@pytest.fixture(scope="module")
def s3():
    pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**KEYS, "FSSPEC_S3_ENDPOINT_URL": endpoint}.items():
            patch.setenv(name, value)
        store = fsspec.filesystem("s3", endpoint_url=endpoint, use_listings_cache=False)
        store.mkdir("bucket")
        yield store
    server.stop()


def launch(folder, commands, *sources, url, env=None, **options):
    env = {"XDG_DATA_HOME": str(folder / "data"), **(env or {})}
    options["output_path"] = url
    return shell(folder, commands, TRAINING, *sources, options=options, env=env, isolated=False)


def report(*arguments):
    command = [sys.executable, "-m", "envprof", "report", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=200)


def test_a_run_is_uploaded_and_a_second_launch_is_its_next_attempt(s3, tmp_path):
    script = "train(8)\nimport atexit\natexit.register(lambda: print('s3fs' in sys.modules))"
    result = launch(tmp_path, "python job.py; python job.py", script, url="s3://bucket/one", run_id="mine")
    assert result.stderr.count("saved   s3://bucket/one/mine/report.html") == 2, result.stderr
    assert result.stdout.count("False") == 2
    summary = json.loads(s3.cat_file("bucket/one/mine/summary.json"))
    assert members(summary) == [(None, None, 0, "finished"), (None, None, 1, "finished")]
    assert s3.size("bucket/one/mine/report.html") > 10_000
    for process in summary["processes"]:
        assert all(s3.exists(f"bucket/one/mine/{window['trace']}") for window in process["windows"])
    assert not list(tmp_path.glob("data/**/log.jsonl"))
    assert json.loads(report("s3://bucket/one", "--format", "json").stdout) == summary


def test_nodes_without_a_shared_disk_make_one_report_for_each_launch(s3, tmp_path):
    # Fresh disks, and the same address both times. The ranks overlap in time, as a job's do.
    commands = """
    for launch in a b; do
      RANK=1 XDG_DATA_HOME=$PWD/$launch-1 python job.py $launch &
      RANK=0 XDG_DATA_HOME=$PWD/$launch-0 python job.py $launch
      wait $!
    done
    """
    script = """
    open(sys.argv[1] + os.environ["RANK"] + ".up", "w").close()
    while not all(os.path.exists(f"{sys.argv[1]}{rank}.up") for rank in (0, 1)):
        time.sleep(0.01)
    train(8 if sys.argv[1] == "a" else 9)
    """
    env = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    result = launch(tmp_path, commands, script, url="s3://bucket/two", env=env)
    assert result.stderr.count("envprof:") == summaries_printed(result) == 2, result.stderr
    first, second = sorted(path for path in s3.ls("bucket/two") if not path.endswith("latest"))
    for run, steps in ((first, 8), (second, 9)):
        summary = json.loads(s3.cat_file(f"{run}/summary.json"))
        assert members(summary) == [(0, 2, 0, "finished"), (1, 2, 0, "finished")]
        assert [process["steps"]["count"] for process in summary["processes"]] == [steps, steps]
        assert summary["run_id"] == Path(run).name
    assert s3.cat_file("bucket/two/latest").decode().strip() == Path(second).name


def kept(result):
    (line,) = [line for line in result.stderr.splitlines() if line.endswith("[upload-failed]")]
    run = Path(line.partition("kept in ")[2].rpartition(". [")[0])
    assert f"saved   {run.relative_to(result.folder)}/report.html" in result.stderr
    assert json.loads((run / "summary.json").read_text())["processes"][0]["operators"]
    return line


def test_a_failed_upload_keeps_the_run_and_shows_no_credentials(s3, tmp_path):
    result = launch(
        tmp_path, "python job.py", "train(8)", url="s3://AKIAUSER:hunter2@absent/x?token=opensesame"
    )
    assert "cannot upload to s3://absent/x (" in kept(result)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    everything = b"".join([result.stderr.encode(), *map(Path.read_bytes, files), *map(os.fsencode, files)])
    assert not any(secret in everything for secret in (b"AKIAUSER", b"hunter2", b"opensesame"))


def test_a_server_that_never_answers_cannot_hold_the_job(s3, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"FSSPEC_S3_ENDPOINT_URL": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        script = "import envprof.finish.upload\nenvprof.finish.upload.WAIT_S = 2\ntrain(8)"
        result = launch(tmp_path, "python job.py", script, url="s3://bucket/three", env=env)
    assert "not done after 2 s" in kept(result)


def test_reporting_a_url_without_a_run(s3):
    done = report("s3://bucket/nothing")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "no run at s3://bucket/nothing" in done.stderr


@pytest.mark.parametrize(
    ("url", "cause"), [("s3://u:hunter2@bucket/a", "needs the package s3fs"), ("s4://a", "no protocol s4")]
)
def test_a_missing_driver_is_told_at_the_start(monkeypatch, url, cause):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    where, (message,) = output.resolve(url)
    assert (where.url, message.id) == (None, "output-driver-missing")
    assert cause in message.text
    assert str(where.folder) in message.text
    assert "hunter2" not in message.text


def test_a_file_url_is_a_folder(tmp_path):
    assert output.resolve(tmp_path.as_uri()) == (output.Output(tmp_path), [])


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("s3://bucket/a@b", "s3://bucket/a@b"),
        ("s3://key:se/cr+et@bucket/a", "s3://bucket/a"),
        ("sftp://me:p@ss@host:22/a", "sftp://host:22/a"),
        ("hdfs://host:8020/a@b", "hdfs://host:8020/a@b"),
        ("https://token@host/a", "https://host/a"),
        ("abfs://box@account.example/a?sig=x", "abfs://box@account.example/a"),
        ("runs/a:b@c?d", "runs/a:b@c?d"),
    ],
)
def test_what_is_shown_of_a_url(typed, shown):
    assert urls.public(typed) == shown
    assert (
        resolve(json.dumps({"start": True, "output_path": typed})).options.resolved()["output_path"] == shown
    )


@pytest.mark.parametrize(
    "text", ['{"start":true,"run_id":"s3://u:hunter2@b"}', '{"start":1 "s3://u:hunter2@b']
)
def test_a_message_about_options_quotes_no_credentials(text):
    (message,) = resolve(text).messages
    assert "hunter2" not in message.text
