"""The gate on simulated runs, whose true change is known."""

import numpy as np
import pytest

from envprof.compare import compare
from tests.compare.simulated import TRAINING_MS, keep_summary

INFERENCE_MS = {"forward": 10, "other": 0.05}
TEN_PER_CENT = {
    "data": ({"times": {"data": 1 + 1 / TRAINING_MS["data"]}}, "data", "running"),
    "passes": ({"times": {"forward": 1.175, "backward": 1.175}}, "backward", "running"),
    "sleep": ({"waits_ms": {"other": 1}}, "other", "waiting"),
    "sleep in forward": ({"waits_ms": {"forward": 1}}, "forward", "waiting"),
    "stalls": ({"stall": (20, 20), "count": 400}, "other", "waiting"),
}


def gate(base, new):
    return compare(base, new, limit=0.05)


def drifts(count):
    return np.exp(np.random.default_rng(1).normal(0, 0.1, (count, 2)))


@pytest.mark.parametrize("queued", [0, 0.4])
@pytest.mark.parametrize("harmless", [1, 1.25], ids=["identical", "3 per cent"])
def test_drift_and_contention_never_fail_harmless_code(simulate, queued, harmless):
    found = [
        gate(simulate(neighbour=before), simulate(neighbour=after, queued=queued, times={"data": harmless}))
        for before, after in drifts(15)
    ]
    assert [each.change for each in found if each.gate == "failed"] == []
    truth = (harmless - 1) * 0.12
    assert np.median([each.change.estimate for each in found]) == pytest.approx(truth, abs=0.01)
    if not queued and harmless == 1:
        assert sum(each.verdict == "same" for each in found) >= 10


@pytest.mark.parametrize("kind", TEN_PER_CENT)
def test_ten_per_cent_is_caught_with_its_cause_whichever_way_the_machine_drifts(simulate, kind):
    change, phase, how = TEN_PER_CENT[kind]
    for neighbour in (0.95, 1, 1.05) if kind == "passes" else (0.85, 1, 1.15):
        found = gate(simulate(), simulate(neighbour=neighbour, **change))
        assert (found.verdict, found.gate) == ("slower", "failed"), found.change
        assert (found.cause.phases[0], found.cause.kind, found.cause.in_stalls) == (
            phase,
            how,
            kind == "stalls",
        )
        assert found.change.estimate == pytest.approx(0.1, abs=0.03)
        assert sum(each.change for each in found.phases) == pytest.approx(found.change.estimate, abs=0.01)


def test_swapping_the_sides_gives_faster(simulate):
    found = gate(simulate(times={"data": 3}), simulate())
    assert (found.verdict, found.gate, found.cause.phases) == ("faster", "passed", ["data"])
    assert found.change.estimate == pytest.approx(10 / 12.4 - 1, abs=0.02)


def test_a_faster_model_is_not_taken_for_slower_data_on_a_faster_machine(simulate):
    found = gate(simulate(), simulate(times=dict.fromkeys(("forward", "backward", "optimizer"), 0.7)))
    assert found.verdict == "faster"


@pytest.mark.parametrize("job_ms", [TRAINING_MS, INFERENCE_MS], ids=["training", "inference"])
@pytest.mark.parametrize(
    "hardship", [{}, {"count": 4}, {"queued": 0.15}, {"helpers": 0.1}, {"count": 8, "queued": 0.1}], ids=str
)
@pytest.mark.parametrize("how", ["running", "waiting"])
def test_twice_as_slow_always_fails(simulate, job_ms, hardship, how):
    change = {"times": 2} if how == "running" else {"waits_ms": {"other": 10}}
    for _ in range(3):
        found = gate(simulate(job_ms=job_ms, **hardship), simulate(job_ms=job_ms, **hardship, **change))
        assert (found.gate, found.cause and found.cause.kind) == ("failed", how), found.change


@pytest.mark.parametrize("job_ms", [TRAINING_MS, INFERENCE_MS], ids=["training", "inference"])
@pytest.mark.parametrize(
    "machine",
    [
        {"clock": 1.3},
        {"clock": 2.5},
        {"neighbour": 1.45},
        {"cpu": "B", "times": 3},
        {"cpu": "B", "times": {"forward": 2, "backward": 2, "optimizer": 1.5, "data": 1.2}},
        {"queued": 0.8, "count": 20},
        {"queued": 0.5, "counts_queue": False},
        {"helpers": 0.8, "times": {"forward": 5, "backward": 5}},
    ],
    ids=str,
)
def test_the_same_code_on_a_slower_machine_does_not_fail(simulate, job_ms, machine):
    assert gate(simulate(job_ms=job_ms), simulate(job_ms=job_ms, **machine)).gate != "failed"


def test_a_change_that_looks_like_drift_is_inconclusive_until_repeats_settle_it(simulate, tmp_path):
    found = gate(simulate(), simulate(times=1.3))
    assert (found.verdict, found.gate) == ("inconclusive", "undecided")
    assert [each.id for each in found.advice] == ["settle-repeats"]
    for number, (before, after) in enumerate(drifts(5) ** 0.5):
        simulate(f"base/{number}", neighbour=before)
        simulate(f"new/{number}", neighbour=after, times=1.3)
    found = gate(tmp_path / "base", tmp_path / "new")
    assert (found.gate, found.base.runs, found.new.runs) == ("failed", 5, 5)


def test_a_steady_machine_is_not_credited_with_a_change_in_every_phase(simulate):
    base = simulate(swings=0)
    assert gate(base, simulate(swings=0, times=1.1)).gate == "undecided"
    same = gate(base, simulate(swings=0))
    assert (same.verdict, same.change.low < 0 < same.change.high) == ("same", True)


def test_repeats_that_did_not_alternate_share_their_drift(simulate, tmp_path):
    for side, neighbour in (("base", 1), ("new", 1.25)):
        for number in range(5):
            simulate(f"{side}/{number}", job_ms=INFERENCE_MS, neighbour=neighbour)
    assert gate(tmp_path / "base", tmp_path / "new").gate == "undecided"


def test_a_run_too_short_to_leave_out_its_recorded_steps(simulate):
    base = simulate(recording=1.8)
    assert gate(base, simulate(count=4, recording=1.8)).gate != "failed"
    assert gate(base, simulate(count=4, recording=1.8, times={"data": 10})).gate == "failed"


def test_waiting_for_a_rank_that_other_programs_held_up_does_not_fail(simulate, tmp_path):
    for rank, held_up in enumerate(
        ({"waits_ms": {"backward": 4.3}, "times": {"data": 1.05}}, {"queued": 0.3, "neighbours_share": 0.6})
    ):
        simulate("base", rank=rank, world_size=2)
        simulate("new", rank=rank, world_size=2, **held_up)
    assert gate(tmp_path / "base", tmp_path / "new").gate != "failed"


def test_ranks_that_crowd_each_other_are_not_a_busy_machine(simulate, tmp_path):
    for rank in range(2):
        crowded = {"rank": rank, "world_size": 2, "helpers": 0.4, "neighbours_share": 0.45}
        simulate("base", **crowded)
        simulate("new", **crowded, times={"data": 3})
    assert gate(tmp_path / "base", tmp_path / "new").gate == "failed"


def test_a_larger_batch_fails_although_it_slows_most_phases(simulate):
    larger = dict.fromkeys(("data", "forward", "backward"), 1.25) | {"other": 1.1}
    found = gate(simulate(), simulate(times=larger, batch_size=40))
    assert found.gate == "failed"
    assert "batch_size 32 -> 40" in next(each.text for each in found.messages if each.id == "job-differs")


def test_one_hiccup_does_not_fail_but_two_long_stalls_do(simulate):
    assert gate(simulate(), simulate(stall=(150, 400))).gate == "undecided"
    assert gate(simulate(count=40), simulate(count=40, stall=(20, 200))).gate == "failed"


def test_waiting_needs_no_other_phase_as_a_witness(simulate):
    new = simulate(job_ms=INFERENCE_MS, waits_ms={"forward": 1}, neighbour=0.95)
    found = gate(simulate(job_ms=INFERENCE_MS), new)
    assert (found.gate, found.cause.kind) == ("failed", "waiting")


@pytest.mark.parametrize(("sleep_ms", "expected"), [(50, "passed"), (55, "failed")])
@pytest.mark.parametrize("neighbour", [0.8, 1.25])
def test_a_job_that_mostly_sleeps_is_judged_by_its_sleep(simulate, sleep_ms, expected, neighbour):
    small = {phase: ms / 5 for phase, ms in TRAINING_MS.items()}
    base = simulate(job_ms=small, waits_ms={"other": 50})
    assert (
        gate(base, simulate(job_ms=small, waits_ms={"other": sleep_ms}, neighbour=neighbour)).gate == expected
    )


def test_time_to_spare_can_be_used_up_at_no_cost(simulate):
    base = simulate(workers=2, waits_ms={"data": 10}, neighbours_share=0)
    faster_machine = simulate(workers=2, waits_ms={"data": 12}, clock=0.8, neighbours_share=0)
    more_work = simulate(workers=2, waits_ms={"data": 7.6}, times={"forward": 2}, neighbours_share=0)
    slower_workers = simulate(workers=2, waits_ms={"data": 14}, neighbours_share=0)
    assert gate(base, faster_machine).gate != "failed"
    slower_machine = simulate(workers=2, waits_ms={"data": 13}, neighbour=1.3, neighbours_share=0)
    assert gate(base, slower_machine).gate != "failed"
    assert gate(base, more_work).gate != "failed"
    assert gate(base, slower_workers).gate == "failed"


def test_queueing_behind_the_jobs_own_threads_is_its_own_doing(simulate):
    assert gate(simulate(), simulate(queued=0.4, neighbours_share=0.0)).gate == "failed"


def test_a_compacted_step_log_gives_the_same_answer(simulate):
    long = {"count": 3000, "most_rows": 1024, "queued": 0.1}
    found = gate(simulate(**long), simulate(**long, times={"data": 2}))
    assert (found.gate, found.new.steps) == ("failed", 3000)
    assert found.change.estimate == pytest.approx(0.12, abs=0.025)


def test_the_rank_that_holds_up_the_others_is_named(simulate, tmp_path):
    for rank in range(3):
        simulate("base", rank=rank, world_size=3)
        simulate("new", rank=rank, world_size=3, waits_ms={"data" if rank == 1 else "backward": 20})
    found = gate(tmp_path / "base", tmp_path / "new")
    assert (found.gate, found.new.rank, found.new.processes, found.cause.phases) == ("failed", 1, 3, ["data"])


@pytest.mark.parametrize("flaw", [{"status": "failed"}, {"rank": 0, "world_size": 2}])
def test_an_incomplete_run_cannot_pass(simulate, flaw):
    found = gate(simulate(), simulate(times={"data": 0.3}, **flaw))
    assert found.gate == "undecided"
    assert "run-incomplete" in [each.id for each in found.messages]


def test_a_kept_summary_gives_the_same_answer_as_its_run(simulate, tmp_path):
    base, new = simulate(), simulate(times={"data": 2})
    from_run, from_file = gate(base, new), gate(keep_summary(base, tmp_path / "kept.json"), new)
    from_file.base.path = from_run.base.path
    assert from_file == from_run
