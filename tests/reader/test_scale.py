"""Many traces, on local cores and on Ray."""

import functools
import gzip
import os
import socket
import subprocess
import sys

import pytest

from envprof.messages import InputError
from envprof.reader import foreign, trace_pool, trace_workers
from envprof.summary import encode
from tests.launch.launching import shell
from tests.rules.running import command
from tests.tracefile.builders import save, text, training_step


@pytest.fixture
def traces(tmp_path):
    """Whole, compressed and cut ones, and a file that is no trace."""
    (folder := tmp_path / "traces").mkdir()
    for rank in range(12):
        content = text(training_step()[: 14 - rank], distributedInfo={"rank": rank, "world_size": 13})
        save(folder, gzip.compress(content) if rank % 2 else content, f"{rank}.json{'.gz' * (rank % 2)}")
    save(folder, text(training_step())[:-200], os.fsdecode(b"cut \xff.json"))
    save(folder, b"notes", "notes.txt")
    return folder


def on_workers(paths, progress=None):
    return foreign.foreign_summary(paths, progress, functools.partial(trace_workers.outcomes, 2))


def test_workers_give_the_same_summary(traces, monkeypatch):
    expected, told = encode(foreign.foreign_summary([traces])), []
    monkeypatch.setattr(foreign, "outcome", None)  # nothing may be read in this process
    assert encode(on_workers([traces], lambda *sizes: told.append(sizes))) == expected
    assert told[-1] == (sum(file.stat().st_size for file in traces.iterdir()),) * 2
    with pytest.raises(InputError, match=r"notes\.txt"):
        on_workers([traces / "0.json", traces / "notes.txt"])


def test_the_files_of_a_worker_that_dies_are_still_read(traces, monkeypatch):
    monkeypatch.setattr(trace_workers, "_START", "raise SystemExit(1)")
    assert encode(on_workers([traces])) == encode(foreign.foreign_summary([traces]))


def test_only_much_text_is_worth_workers(traces, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(3), raising=False)
    files = sorted(traces.iterdir())
    assert trace_pool._workers_for(files) == 1
    monkeypatch.setattr(trace_pool, "_TEXT_BYTES_PER_WORKER", 100)
    assert (trace_pool._workers_for(files), trace_pool._workers_for(files[:1])) == (3, 1)


def test_a_script_without_a_main_guard_runs_once(traces, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import envprof, envprof.reader.trace_pool as p; p._workers_for = lambda files: 2\n"
        f"print('once'); envprof.load({str(traces)!r})"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "once\n", "")


RAY = """
import subprocess
import ray
from ray._private.node import Node

# That server asks cloud metadata services where it runs, even with no dashboard and no usage statistics.
Node.start_api_server = lambda *args, **kwargs: None
cluster = ray.init(
    num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=80_000_000
)
# The traces lie on a file system that only the command sees.
commands = f'''
mkdir private; mount -t tmpfs none private; cp -r traces private
envprof report private/traces --format json > local.json
envprof report private/traces --format json --ray {cluster.address_info["gcs_address"]} > ray.json
'''
subprocess.run(["unshare", "--mount", "bash", "-ec", commands], check=True)
"""


def test_ray_gives_the_same_summary_without_sharing_the_disk(traces, tmp_path):
    pytest.importorskip("ray")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # keeps that server from asking, too
    env = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    commands = """
    export RAY_TMPDIR=$(mktemp -d /tmp/ray-XXXX)
    trap 'rm -rf "$RAY_TMPDIR"' EXIT
    python job.py
    """
    shell(tmp_path, commands, RAY, env=env | {"PROF_OPTIONS": ""})
    local = (tmp_path / "local.json").read_text()
    assert (tmp_path / "ray.json").read_text() == local
    assert all(words in local for words in ("trace-cut", "file-skipped", "private/traces/11.json.gz"))
    assert list((tmp_path / "private").iterdir()) == []


@pytest.mark.parametrize("address", ["", "local", "127.0.0.1", "127.0.0.1:port", "http://127.0.0.1:8265"])
def test_an_address_that_is_no_cluster(traces, capsys, address):
    status, _, err = command(capsys, "report", traces, "--ray", address)
    assert (status, "expected HOST:PORT" in err) == (2, True)


def test_a_port_where_nothing_listens(traces, capsys):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        status, _, err = command(capsys, "report", traces, "--ray", f"127.0.0.1:{reserved.getsockname()[1]}")
    assert (status, "no Ray cluster answers" in err, err.count("\n")) == (2, True, 1)
