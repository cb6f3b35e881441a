from envprof.capture.collectors import noise as observer
from envprof.store import snapshots, steps
from envprof.store.folder import RunFolder


def test_marks_stay_bounded_and_span_the_run(monkeypatch, tmp_path):
    monkeypatch.setattr(observer, "_FIRST_INTERVAL_NS", 0)
    watching, folder = observer.MachineNoise(), RunFolder(tmp_path / "run").add_process("p")
    for step in (*range(50), None, *range(3000)):  # the numbering restarts once
        watching.step_began(step)
    watching.flush(folder, steps.read(folder.steps), final=True)
    numbers = [mark.step for mark in folder.read_snapshot(snapshots.NOISE, snapshots.Noise).marks]
    assert numbers == sorted(set(numbers))
    assert (numbers[0], numbers[-1]) == (1, 2999)
    assert 256 <= len(numbers) <= 513
