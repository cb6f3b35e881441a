from envprof.capture.collectors import noise


def test_marks_stay_bounded_and_span_the_run(monkeypatch):
    monkeypatch.setattr(noise, "_FIRST_INTERVAL_NS", 0)
    collector = noise.MachineNoise()
    for step in (*range(50), None, *range(3000)):  # the numbering restarts once
        collector.step_began(step)
    numbers = [mark.step for mark in collector.snapshot().marks]
    assert numbers == sorted(set(numbers))
    assert (numbers[0], numbers[-1]) == (1, 2999)
    assert 256 <= len(numbers) <= 513
