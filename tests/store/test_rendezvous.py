"""The meeting in the output folder, with real processes and no torch."""

import multiprocessing
import os
import time

import pytest

from envprof.store import rendezvous, system
from envprof.store.folder import RunFolder
from envprof.store.rendezvous import Agent, Claim

SPAWN = multiprocessing.get_context("spawn")


def join(output, rank, key="key", started_ns=None, **more):
    return rendezvous.join_series(output, "job", Claim(key, str(rank), started_ns or time.time_ns(), **more))


def place(joined):
    return joined.run.path.name, joined.header.attempt


def later():
    """A start that the file system's coarse clock cannot confuse with what came before."""
    return time.time_ns() + 10**9


def killed(output, rank):
    process = SPAWN.Process(target=join, args=(output, rank))
    process.start()
    process.join()


def race(output, rank, launches, barrier, results):
    for launch in range(launches):
        barrier.wait()
        joined = join(output, rank)
        barrier.wait()
        results.put((launch, joined.run.path.name, joined.leave()))


def test_ranks_that_start_and_end_at_once_agree_and_one_is_last(tmp_path):
    size, launches = 6, 40
    barrier, results = SPAWN.Barrier(size, timeout=200), SPAWN.Queue()
    ranks = [SPAWN.Process(target=race, args=(tmp_path, r, launches, barrier, results)) for r in range(size)]
    for rank in ranks:
        rank.start()
    seen = [results.get(timeout=200) for _ in range(size * launches)]
    for rank in ranks:
        rank.join()
    assert len({(launch, name) for launch, name, _ in seen}) == len({name for _, name, _ in seen}) == launches
    assert sorted((launch, len(slots)) for launch, _, slots in seen if slots) == [
        (n, size) for n in range(launches)
    ]


def test_the_work_of_a_rank_does_not_grow_with_the_ranks(tmp_path, monkeypatch):
    def entries_listed(size):
        listed, listdir, scandir = [], os.listdir, os.scandir
        with monkeypatch.context() as patch:
            patch.setattr(
                rendezvous.os, "listdir", lambda path: listed.extend(listdir(path)) or listdir(path)
            )
            patch.setattr(rendezvous.os, "scandir", lambda path: listed.append(path) or scandir(path))
            joined = [join(tmp_path / str(size), rank) for rank in range(size)]
            assert [each.leave() is not None for each in joined] == [False] * (size - 1) + [True]
        return len(listed)

    assert 0 < entries_listed(1024) <= 8.1 * entries_listed(128)


def test_a_quick_rank_may_be_a_script_ahead(tmp_path):
    names = [place(join(tmp_path, rank, unique=True))[0] for rank in (0, 0, 1, 1)]
    assert names == ["job", "job~2", "job", "job~2"]


def test_launches_at_one_time_with_one_name_stay_apart(tmp_path):
    names = [place(join(tmp_path, rank, key))[0] for rank, key in ((0, "a"), (1, "b"), (1, "a"), (0, "b"))]
    assert names == ["job", "job~2", "job", "job~2"]


def test_the_free_slot_of_a_killed_launch_is_not_for_the_next(tmp_path):
    before_ns = time.time_ns() - 10**9
    killed(tmp_path, 0)
    assert place(join(tmp_path, 2, started_ns=before_ns)) == ("job", 0)  # a peer that was slow to import
    assert [place(join(tmp_path, rank, started_ns=later())) for rank in (1, 0)] == [("job~2", 0)] * 2


def test_nor_is_that_of_a_crashed_one(tmp_path):
    crashed = join(tmp_path, 0)
    crashed.close()
    assert place(join(tmp_path, 1, started_ns=later())) == ("job~2", 0)


def test_a_launch_on_another_host_is_over_when_it_falls_silent(tmp_path, monkeypatch):
    creator = join(tmp_path, 0)
    monkeypatch.setattr(system, "host_name", lambda: "elsewhere")
    assert place(join(tmp_path, 1)) == ("job", 0)
    os.utime(creator.path / "round.json", (time.time() - 60,) * 2)
    assert place(join(tmp_path, 2)) == ("job~2", 0)


def test_a_survivor_is_last_although_a_killed_rank_never_left(tmp_path):
    survivor = join(tmp_path, 0)
    killed(tmp_path, 1)
    assert sorted(survivor.leave()) == ["0", "1"]


def test_an_agents_restarts_are_attempts_and_a_new_agent_is_a_new_run(tmp_path):
    def start(rank, token, restarts, key="key"):
        return place(join(tmp_path, rank, key, agent=Agent(token, rank // 2, restarts), restarts=restarts))

    assert [start(0, "a", 0), start(2, "b", 0)] == [("job", 0)] * 2
    # Rank 1 never came. Agent b was restarted for a's failure, which it does not count.
    assert [start(1, "a", 1), start(2, "b", 0), start(0, "a", 1)] == [("job", 1)] * 3
    assert start(0, "a", 2, key="another port") == ("job", 2)
    assert start(1, "c", 0, key="another port") == ("job~2", 0)


@pytest.mark.parametrize("slots", [[None], ["0", "1"]], ids=["one process", "ranks"])
def test_each_launch_in_a_named_run_is_an_attempt(tmp_path, slots):
    run = RunFolder(tmp_path / "mine")
    keys = ["a", "b", "c"] if slots == [None] else ["same"] * 3
    claims = [Claim(key, slot, time.time_ns()) for key in keys for slot in slots]
    assert [rendezvous.join_run(run, claim).header.attempt for claim in claims] == sorted(
        [0, 1, 2] * len(slots)
    )
