"""What a comparison needs of a real job."""

from envprof.capture.collectors import machine
from envprof.capture.steps.cadence import Cadence
from envprof.store import snapshots
from tests.jobs import TRAINING


def test_marks_stay_bounded_and_span_the_run(monkeypatch):
    monkeypatch.setattr(machine, "_FIRST_MARK_INTERVAL_NS", 0)
    monkeypatch.setattr(machine, "_READING_INTERVAL_NS", 0)
    collector = machine.MachineLoad(Cadence(), lambda: None)
    for step in (*range(50), None, *range(3000)):  # the numbering restarts once
        collector.step_began(step)
    numbers = [mark.step for mark in collector.contents()[snapshots.NOISE].marks]
    assert numbers == sorted(set(numbers))
    assert (numbers[0], numbers[-1]) == (1, 2999)
    assert 256 <= len(numbers) <= 513


def test_a_kept_summary_compares_with_a_run(jobs, command):
    base, new = (
        jobs.run(TRAINING, f"train(25, lambda step: {work})") for work in ("0", "torch.ones(4).cumsum(0)")
    )
    status, out, _ = command("compare", base.run_path / "summary.json", new.folder / "envprof-runs")
    assert (status, "aten::cumsum" in out) == (0, True)
    assert new.process["baseline"]["yardstick_us"] > 0
