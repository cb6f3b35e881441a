"""What a comparison says beyond its verdict."""

import pytest

from envprof.compare import compare
from tests.compare.simulated import keep_summary

OPERATORS = {
    "aten::mm": (4, 3000, 1e6),
    "aten::add": (10, 800),
    "aten::conv": (2, 1500, 4e6),
    "aten::mul": (10, 700),
    "aten::div": (6, 300),
    "aten::relu": (2, 200),
    "aten::sum": (2, 100),
}


def test_operators_are_new_gone_called_more_or_slower_against_the_rest(simulate, tmp_path):
    machine = 1.4  # slows every operator, and so makes none of them `slower`
    changed = {name: (calls, us * machine, *flops) for name, (calls, us, *flops) in OPERATORS.items()}
    del changed["aten::relu"]
    changed |= {
        "aten::gelu": (2, 600),
        "aten::add": (15, 1200 * machine),
        "aten::mm": (4, 6000 * machine, 1e6),
        "aten::conv": (2, 3000 * machine, 8e6),
    }
    base = keep_summary(simulate(), tmp_path / "base.json", OPERATORS)
    new = keep_summary(simulate(times={"forward": 3}, clock=machine), tmp_path / "new.json", changed)
    found = compare(base, new)
    assert [(each.name, each.kind) for each in found.operators] == [
        ("aten::mm", "slower"),
        ("aten::conv", "more-flops"),
        ("aten::gelu", "new"),
        ("aten::add", "more-calls"),
        ("aten::relu", "gone"),
    ]
    assert (found.base.calls_per_step, found.new.calls_per_step) == (36, 41)
    assert (found.base.flops_per_step, found.new.flops_per_step) == (5e6, 9e6)


def test_an_operator_that_may_just_have_lost_its_core_is_not_blamed(simulate, tmp_path):
    base = keep_summary(simulate(), tmp_path / "base.json", OPERATORS)
    new = simulate(times={"data": 4}, queued=0.3)
    found = compare(base, keep_summary(new, tmp_path / "new.json", OPERATORS | {"aten::sum": (2, 4000)}))
    assert (found.verdict, found.operators) == ("slower", [])


def test_new_operators_let_a_change_in_the_passes_fail_despite_drift(simulate, tmp_path):
    base = keep_summary(simulate(), tmp_path / "base.json", OPERATORS)
    more = OPERATORS | {"aten::sin": (3, 400), "SinBackward0": (3, 600)}
    for neighbour in (0.88, 1.12):
        new = simulate(times={"forward": 1.175, "backward": 1.175}, neighbour=neighbour)
        assert compare(base, keep_summary(new, tmp_path / "new.json", more), limit=0.05).gate == "failed"


def test_a_line_that_only_moved_is_not_blamed(simulate, tmp_path):
    script = tmp_path / "train.py"
    script.write_text("log()\nsync()\n")
    base = keep_summary(simulate(lines=[("other", 1, 150), ("other", 2, 50)]), tmp_path / "base.json")
    script.write_text("upload()\nsync()\n    log()\n")
    new = simulate(lines=[("other", 3, 150), ("other", 2, 50), ("other", 1, 400)], times={"other": 3})
    found = compare(base, new)
    (line,) = found.lines
    assert (line.location.line, line.base_us, line.new_us) == (1, None, pytest.approx(1600, rel=0.1))
    assert found.cause.location == line.location


def test_a_few_samples_name_no_line(simulate):
    found = compare(simulate(lines=[("other", 1, 2)]), simulate(lines=[("other", 2, 3)], times={"other": 3}))
    assert (found.cause.phases, found.cause.location, found.lines) == (["other"], None, [])


def test_differences_in_hardware_versions_and_options_are_named(simulate):
    found = compare(simulate(), simulate(cpu="B", torch="2.7.0", with_stack=True, memory=400_000_000))
    texts = {each.id: each.text for each in found.messages}
    assert list(texts) == ["hardware-differs", "versions-differ", "options-differ"]
    assert "(cpu A -> B)" in texts["hardware-differs"]
    assert "(torch 2.6.0 -> 2.7.0)" in texts["versions-differ"]
    assert "(with_stack false -> true)" in texts["options-differ"]
    assert [each.id for each in found.advice] == ["settle-machine"]
    assert (found.base.peak_memory_bytes, found.new.peak_memory_bytes) == (300_000_000, 400_000_000)


def test_advice_names_short_runs_and_contention(simulate):
    found = compare(simulate(count=5), simulate(helpers=0.4))
    assert [each.id for each in found.advice] == ["settle-steps", "settle-contention", "settle-repeats"]


def test_on_a_device_only_what_it_waits_for_is_blamed(simulate):
    base = simulate(kernels_ms=40)
    assert compare(base, simulate(kernels_ms=40, times={"data": 8}), limit=0.1).gate == "passed"
    more_kernels = compare(base, simulate(kernels_ms=80), limit=0.1)
    assert (more_kernels.gate, more_kernels.cause.phases) == ("failed", ["forward"])
    starved = compare(base, simulate(kernels_ms=40, times={"data": 80}), limit=0.1)
    assert (starved.gate, starved.cause.phases) == ("failed", ["data"])
