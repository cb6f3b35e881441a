"""`envprof list` and the index that it reads."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from envprof.cli import main
from envprof.store import index


@pytest.fixture(autouse=True)
def own_index(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    assert index.folder().is_relative_to(tmp_path)


@pytest.fixture
def add_run(tmp_path):
    def add(name, started_us, summary=None, script="train.py"):
        path = tmp_path / name
        path.mkdir(exist_ok=True)
        if summary is not None:
            (path / "summary.json").write_text(summary)
        index.add(path, name, script, started_us)
        return path

    return add


def summary_of(*outcomes):
    return json.dumps({"processes": [{"status": s, "steps": {"count": n}} for s, n in outcomes]})


def test_newest_first_and_one_per_run(add_run):
    for name, started_us in [("a", 1), ("b", 3), ("c", 2), ("a", 4)]:
        add_run(name, started_us)
    assert [(entry.run_id, entry.started_us) for entry in index.recent()] == [("a", 4), ("b", 3), ("c", 2)]


def test_concurrent_jobs_lose_nothing(add_run):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: add_run(f"run-{n % 50}", n % 50), range(200)))
    assert [entry.started_us for entry in index.recent()] == list(range(49, -1, -1))


def test_the_index_is_bounded(add_run, monkeypatch):
    monkeypatch.setattr(index, "MAX_RUNS", 3)
    for n in range(6):
        add_run(f"run-{n}", n)
        # Files written within one tick of the file system's clock would tie.
        for file in index.folder().iterdir():
            os.utime(file, (0, file.stat().st_mtime - 10))
    assert [entry.started_us for entry in index.recent()] == [5, 4, 3]
    assert len(os.listdir(index.folder())) == 3


def test_a_damaged_entry_costs_only_itself(add_run):
    add_run("a", 1)
    (index.folder() / "empty.run").touch()
    (index.folder() / "other.run").write_text("{}")
    (index.folder() / "folder.run").mkdir()
    assert [entry.run_id for entry in index.recent()] == ["a"]


def test_lists_what_still_exists(add_run, capsys):
    add_run("deleted", 5).rmdir()
    add_run("good", 4, summary_of(("finished", 110)))
    add_run("one-rank-failed", 3, summary_of(("finished", 9), ("failed", 7)))
    add_run("killed", 2)
    add_run("cut", 1, '{"processes": [')
    assert main(["list", "--format", "json"]) == 0
    assert [(run["run_id"], run["status"], run["steps"]) for run in json.loads(capsys.readouterr().out)] == [
        ("good", "finished", 110),
        ("one-rank-failed", "failed", 9),
        ("killed", None, None),
        ("cut", None, None),
    ]


def test_names_stay_text_and_paths_stay_whole(add_run, capsys):
    path = add_run("r" * 200, 10**15, summary_of(("finished", 110)), script="[red]\x1b:smile:\udcff.py")
    assert main(["list"]) == 0
    header, row = capsys.readouterr().out.splitlines()
    assert header.split() == ["started", "script", "status", "steps", "path"]
    assert row.startswith("2001-09-")
    assert row.split()[2:] == ["[red]\\x1b:smile:\\udcff.py", "finished", "110", str(path)]


def test_no_runs(capsys):
    assert main(["list"]) == 0
    assert capsys.readouterr().out.startswith("No runs yet")
