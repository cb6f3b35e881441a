"""Each rule on made-up steps, whose right answer is known exactly."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envprof.analysis import lines
from envprof.analysis.stacks import tidy
from envprof.rules.engine import merged
from envprof.store import samples, snapshots, steps
from envprof.summary.findings import Finding, Location
from tests.rules.made_up import LOOP, MS, SAVE, at, judge, loaders, log, machine, sampled_in

EVERY_20TH = np.arange(20, 101, 20)


@pytest.fixture
def find(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())
    return lambda rows, *evidence: judge(next(folders), rows, *evidence)[0]


def figures(finding):
    return {figure.label: figure.value for figure in finding.evidence}


def warnings(found):
    return [finding.id for finding in found if finding.severity != "info"]


def probes(phase, python=0, torch=0, array=0, runs=1):
    times_ns = (python * MS, torch * MS, array * MS)
    line = snapshots.LineTime((LOOP, SAVE), phase, *times_ns, 10, runs)
    usual_ns = {phase: sum(times_ns)}
    probe = snapshots.Probe(lines=[line], usual_ns=usual_ns, out_of_events=False, met_compiled_code=False)
    return snapshots.Probes(steps=[probe] * 3, workers=[])


@pytest.mark.parametrize(
    ("loop_ms", "events", "operators_ms", "calls", "expected_ms"),
    [(23, 41_000, 5, 32, (7.25, 2.75)), (23, 41_000, 5, 1, (5, 5)), (5, 100, 5, 32, (5, 5))],
    ids=["brief operators amid much tracing", "a long operator", "little tracing"],
)
def test_what_tracing_added_comes_off_the_lines_that_it_slowed(
    loop_ms, events, operators_ms, calls, expected_ms
):
    traced = [
        snapshots.LineTime((LOOP,), "data", loop_ms * MS, 0, 0, events, events // 5),
        snapshots.LineTime((SAVE,), "data", 0, operators_ms * MS, 0, 0, calls),
    ]
    probe = snapshots.Probe(
        lines=traced, usual_ns={"data": 10 * MS}, out_of_events=False, met_compiled_code=False
    )
    found = lines.from_probes([probe], ["data"]).every
    assert (found[LOOP,] / MS, found[SAVE,] / MS) == pytest.approx(expected_ms)


def test_a_stall_has_its_period_length_share_and_caller(find):
    (stall,) = find(log(101, other=at(101, EVERY_20TH, 190.3)), sampled_in(EVERY_20TH))
    assert stall.message == "Stalls take 50% of the loop: 190 ms after every 20th step (5 times)"
    assert stall.advice.endswith("up to 2.0x faster.")
    assert stall.share == pytest.approx(0.5)
    assert [place.line for place in stall.chain] == [LOOP.line, SAVE.line]
    assert stall.location == stall.chain[-1]
    assert stall.steps == EVERY_20TH.tolist()


def test_a_stall_without_samples_has_no_line(find):
    (stall,) = find(log(101, other=at(101, EVERY_20TH, 190)))
    assert (stall.id, stall.location) == ("stall", None)


def test_a_period_survives_a_stall_hidden_in_a_recorded_step(find):
    rows = log(101, other=at(101, EVERY_20TH, 190), flags=at(101, [60], steps.RECORDED, 0))
    assert figures(find(rows)[0])["period in steps"] == 20


def test_irregular_stalls_have_no_period(find):
    where = [13, 31, 38, 77]
    (stall,) = find(log(101, other=at(101, where, 150)), sampled_in(where))
    assert "150 ms each (4 times)" in stall.message


def test_stalls_are_counted_after_compaction(find):
    number = 300_000
    where = np.arange(1000, number, 1000)
    (stall,) = find(log(number, other=at(number, where, 5000)), sampled_in(where[:50]))
    assert (figures(stall)["stalls"], figures(stall)["period in steps"]) == (len(where), 1000)
    assert stall.location.line == SAVE.line


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(log(101, other=at(101, [0], 9000)), id="first step"),
        pytest.param(log(101, other=at(101, [1], 2000)), id="warm-up"),
        pytest.param(log(101, other=at(101, [50], 500)), id="once"),
        pytest.param(
            log(101, other=at(101, EVERY_20TH, 190), flags=at(101, EVERY_20TH, steps.EVALUATION, 0)),
            id="evaluation",
        ),
        pytest.param(
            log(101, forward=at(101, EVERY_20TH, 90, 3), backward=at(101, EVERY_20TH, 150, 5)),
            id="large batches",
        ),
        pytest.param(
            log(101, forward=0.05, backward=0.1, optimizer=0.05, other=at(101, EVERY_20TH, 15)), id="brief"
        ),
        pytest.param(log(10, other=at(10, [3, 6, 9], 500)), id="few steps"),
    ],
)
def test_these_are_not_stalls(find, rows):
    assert find(rows, sampled_in(range(101))) == []


def test_waiting_for_a_core_is_not_a_stall(find):
    busy = machine(0.4, long_queues=[(int(step), 185 * MS) for step in EVERY_20TH])
    (found,) = find(log(101, other=at(101, EVERY_20TH, 190)), sampled_in(EVERY_20TH), busy)
    assert (found.id, found.severity) == ("cpu-contention", "info")


@pytest.mark.parametrize(("wait_ms", "severity"), [(100, "info"), (3000, "critical")])
def test_starting_workers_for_each_epoch(find, wait_ms, severity):
    (found,) = find(log(101, data=at(101, EVERY_20TH, wait_ms)), loaders(EVERY_20TH.tolist(), workers=2))
    assert found.severity == severity
    assert "persistent_workers=True" in found.advice


def test_workers_that_deliver_in_bursts_are_input_bound(find):
    (found,) = find(log(101, data=at(101, np.arange(4, 101, 4), 120)), loaders(workers=4))
    assert found.id == "input-bound"
    assert "from 4 to 8 (8 cores)" in found.advice


@pytest.mark.parametrize(
    ("cores", "ranks", "advice"),
    [(8, 1, "from 0 to 4 (8 cores)"), (8, 4, "from 0 to 2 (2 cores)"), (1, 1, "more may not help")],
)
def test_advice_on_workers_fits_the_cores(find, cores, ranks, advice):
    evidence = loaders(), machine(cores=cores, threads=1, local_ranks=ranks), probes("data", python=31)
    (found,) = find(log(101, data=31), *evidence)
    assert advice in found.advice
    assert found.share == pytest.approx(31 / 40.3)
    assert found.location.line == SAVE.line


def test_samples_alone_do_not_name_a_line_in_the_loader(find):
    sampled = sampled_in([])
    sampled.times.append(type(sampled.times[0])(1, "data", "ordinary", 80, 3100 * MS))
    (found,) = find(log(101, data=31), loaders(), sampled)
    assert (found.id, found.location) == ("input-bound", None)


def test_cheap_items_are_not_input_bound(find):
    assert find(log(101, data=5), loaders(batch_size=512)) == []
    assert warnings(find(log(101, data=5), loaders(batch_size=8))) == ["input-bound"]


def test_a_share_needs_an_absolute_cost(find):
    quick = {"forward": 0.05, "backward": 0.1, "optimizer": 0.05}
    assert find(log(5000, data=0.8, other=1, **quick), loaders(batch_size=1), probes("other", python=1)) == []


@pytest.mark.parametrize(
    ("probed", "expected"),
    [
        (probes("other", python=10), ["python-overhead"]),
        (probes("other", torch=10, runs=2000), ["python-overhead"]),
        (probes("other", torch=10), ["costly-line"]),
        (probes("other", array=10), ["costly-line"]),
        (probes("other", python=10, runs=0), []),
    ],
    ids=["python", "element by element", "torch", "perhaps torch", "a trainer's own loop"],
)
def test_only_the_users_python_is_overhead(find, probed, expected):
    assert warnings(find(log(101, other=10), probed)) == expected


@pytest.mark.parametrize(("stolen_share", "expected"), [(0.4, ["costly-line"]), (0.0, ["python-overhead"])])
def test_time_that_the_hypervisor_took_is_not_the_jobs_waiting(find, stolen_share, expected):
    rows = log(101, other=10)
    rows["thread_cpu_ns"] = 0.6 * rows["duration_ns"]
    seen = snapshots.Noise(
        watched_ns=10**10, helpers_queued_ns=0, stolen_share=stolen_share, neighbours_share=0, marks=[]
    )
    assert warnings(find(rows, seen, probes("other", array=10))) == expected


def test_a_slowdown_names_its_phase(find):
    (found,) = find(log(200, backward=np.linspace(5, 45, 200)))
    assert found.id == "slowdown"
    assert "mostly in backward" in found.message
    assert found.share == pytest.approx(20 / 29.5, abs=0.1)


def test_a_slowdown_shows_through_a_swing_in_the_machines_speed(find):
    swing = np.repeat([1, 1.7, 1], [90, 60, 50])
    rows = log(200, forward=3 * swing, optimizer=swing, backward=np.linspace(5, 45, 200) * swing)
    assert warnings(find(rows)) == ["slowdown"]


def test_a_slowdown_is_not_reported_twice(find):
    assert warnings(find(log(200, other=np.linspace(0, 40, 200)), probes("other", python=30))) == ["slowdown"]


@pytest.mark.parametrize(
    "phases",
    [
        {"backward": np.repeat([5, 25], 100)},
        {"backward": np.tile(np.linspace(5, 25, 50), 4)},
        {name: np.linspace(3, 7, 200) for name in ("data", "forward", "backward", "optimizer")},
        {"forward": np.linspace(3, 30, 200), "backward": 0, "optimizer": 0},
        {"forward": np.linspace(3, 30, 200), "backward": np.linspace(5, 60, 200)},
    ],
    ids=["one jump", "sawtooth", "all phases alike", "generation", "curriculum"],
)
def test_these_are_not_slowdowns(find, phases):
    assert warnings(find(log(200, **phases))) == []


def test_memory_growth_gives_the_time_left(tmp_path):
    limited = machine(memory_left_bytes=10**9, memory_limited=True)
    (found,), process = judge(tmp_path, log(200, rss=300e6 + 1e6 * np.arange(200)), limited)
    assert (
        found.message == "Memory grows by 1.00 MB a step, to 499 MB: about 9.50 s until the container's limit"
    )
    assert (found.severity, process.checkup.memory_trend) == ("warning", "growing")


def test_memory_growth_is_critical_if_another_run_as_long_would_fill_the_memory(tmp_path):
    rows = log(200, rss=300e6 + 1e6 * np.arange(200))
    (found,), _ = judge(tmp_path, rows, machine(memory_left_bytes=10**8))
    assert found.severity == "critical"


def keeping(*lists):
    """Each is a frame, its list's entries at step 20, the bytes of one, and whether that has a graph."""
    kept = [
        snapshots.Kept(chain=(frame,), entries=entries, host_bytes=size, device_bytes=0, has_graph=has_graph)
        for frame, entries, size, has_graph in lists
    ]
    probe = snapshots.Probe(
        lines=[], usual_ns={}, out_of_events=False, met_compiled_code=False, step=20, kept=kept
    )
    return snapshots.Probes(steps=[probe], workers=[])


@pytest.mark.parametrize(
    ("lists", "line"),
    [
        ([(LOOP, 20, 4, False), (SAVE, 20, 9e5, False)], SAVE.line),
        ([(LOOP, 20, 4, True), (SAVE, 640, 3e4, False)], SAVE.line),
        ([(LOOP, 20, 4, True)], LOOP.line),
        ([(LOOP, 20, 4, False)], None),
        ([(SAVE, 2, 9e6, False)], None),
        ([(SAVE, 10_000, 9e5, False)], None),
    ],
    ids=["the large list", "many small entries", "graphs", "too small", "too short", "there before"],
)
def test_a_leak_is_put_down_to_a_list_that_explains_it(find, lists, line):
    (found,) = find(log(200, rss=300e6 + 1e6 * np.arange(200)), keeping(*lists))
    assert (found.location and found.location.line) == line


def test_a_few_long_steps_show_a_steady_cost(tmp_path):
    (found,), process = judge(tmp_path, log(6, data=300), loaders(), probes("data", python=300))
    assert (found.id, process.checkup.enough_steps) == ("input-bound", False)
    assert judge(tmp_path / "brief", log(6, data=30), loaders())[0] == []


def swollen(number):
    """What a busy machine does to the model's threads: for long stretches, 30 times slower."""
    return np.where(np.arange(number) % 50 < 28, 30, 1)


def test_a_slowdown_shows_through_a_busy_machine(find):
    rows = log(200, forward=swollen(200), backward=2 * swollen(200), other=np.linspace(2, 25, 200))
    assert warnings(find(rows, machine(0.4), probes("other", python=20))) == ["slowdown"]


def test_a_wait_in_a_closure_shows_through_a_busy_machine(find):
    rows = log(200, forward=swollen(200), backward=2 * swollen(200), optimizer=15 + 2 * swollen(200))
    probed = probes("optimizer", python=15, torch=60)
    probed.steps[0].usual_ns["other"] = 0
    found, _ = find(rows, machine(0.6), probed)
    assert (found.id, figures(found)["in a step"]) == ("python-overhead", pytest.approx(15_000))


def test_workers_that_wait_may_outnumber_the_cores(find):
    (probe, *_) = probes("data", python=120).steps
    for blocked_share, advice in {0.95: "from 2 to 8 (2 cores, but", 0.05: "more may not help"}.items():
        probe.blocked_share = blocked_share
        evidence = (
            loaders(workers=2),
            machine(cores=2, threads=1),
            snapshots.Probes(steps=[], workers=[probe]),
        )
        assert advice in find(log(101, data=60), *evidence)[0].advice


def test_a_call_of_collect_is_named_though_most_samples_come_late(find):
    sampled = sampled_in([])
    sampled.collecting, sampled.collect_calls = [(1, 190 * MS), (2, 760 * MS)], [1]
    (found,) = find(log(101, other=at(101, EVERY_20TH, 190.3), gc=at(101, EVERY_20TH, 190, 0)), sampled)
    assert found.location.line == SAVE.line
    assert "gc.collect()" in found.advice


def test_a_backward_graph_is_not_one_more_recompilation(find):
    rows = log(101, forward=at(101, [5, 9, 30], 900, 3))
    rows["compile_ns"][[5, 9, 30]] = 897 * MS
    recompiles = [
        snapshots.Recompile(
            step=step, frame_id=0, duration_ns=ms * MS, chain=(frame,), function=name, reason=reason
        )
        for step in (5, 9, 30)
        for ms, frame, name, reason in [(890, LOOP, "loss", "n == 3"), (7, SAVE, None, None)]
    ]
    (found,) = find(rows, recompiles)
    assert found.message.endswith("loss was compiled 3 more times")
    assert ("n == 3" in found.advice, found.location.line) == (True, LOOP.line)


def test_a_generated_method_is_not_a_line_to_look_at():
    generated = samples.Frame("<string>", 3, "__init__")
    assert (tidy([LOOP, generated]), tidy([generated])) == ((LOOP,), (generated,))


def test_device_memory_growth(find):
    (found,) = find(log(200, device_bytes=1e9 + 1e7 * np.arange(200)), machine(device_memory_bytes=8 * 10**9))
    assert found.message.startswith("Device memory grows by 10.0 MB a step")
    assert figures(found)["steps left"] == 501


@pytest.mark.parametrize(
    ("added_mb", "trend"),
    [
        (np.minimum(np.arange(200), 10) * 50, "flat"),
        (np.arange(200) % 10 * 50, "flat"),
        (np.minimum(np.arange(200), 120) * 5, "changing"),
        (np.log1p(np.arange(200)) * 100, "changing"),
        (np.repeat([0, 500], 100), "changing"),
        (np.interp(np.arange(200), [20, 50, 80, 110, 140, 170], [89, 142, 142, 149, 160, 182]), "changing"),
        (np.interp(np.arange(200), [20, 50, 80, 110, 140, 165], [0, 57, 82, 82, 105, 146]), "changing"),
    ],
    ids=[
        "warm-up",
        "peaks",
        "a cache fills",
        "settling",
        "one jump",
        "a cache, then jumps",
        "bursts that end",
    ],
)
def test_these_are_not_leaks(tmp_path, added_mb, trend):
    found, process = judge(tmp_path, log(200, rss=300e6 + 1e6 * added_mb))
    assert (found, process.checkup.memory_trend) == ([], trend)


@pytest.mark.parametrize(
    "added_mb",
    [
        *(np.arange(200) // epoch_steps * 50 for epoch_steps in (21, 28, 34, 40)),
        np.minimum(np.arange(200), 50) * 2 + np.arange(200),
    ],
    ids=[*(f"once in {epoch_steps} steps" for epoch_steps in (21, 28, 34, 40)), "beside a cache"],
)
def test_these_are_leaks(find, added_mb):
    assert [found.id for found in find(log(200, rss=300e6 + 1e6 * added_mb))] == ["memory-growth"]


def test_a_windows_events_are_not_a_leak(find):
    assert find(log(200, rss=300e6 + 1e6 * np.arange(200), flags=steps.RECORDED)) == []


def test_repeated_collections_are_gc_pauses_and_not_stalls(find):
    rows = log(101, other=at(101, EVERY_20TH, 190.3), gc=at(101, EVERY_20TH, 190, 0))
    (found,) = find(rows, sampled_in(EVERY_20TH))
    assert (found.id, found.share) == ("gc-pauses", pytest.approx(0.5))
    assert find(log(101, other=at(101, [30, 70], 400), gc=at(101, [30, 70], 400, 0))) == []


@pytest.mark.parametrize(
    ("where", "expected"), [([5, 9], []), ([5, 9, 30], ["recompilation"]), ([5, 9, 50], [])]
)
def test_recompiling_twice_or_for_evaluation_is_warm_up(find, where, expected):
    rows = log(101, forward=at(101, where, 900, 3), flags=at(101, [50], steps.EVALUATION, 0))
    rows["compile_ns"][where] = 897 * MS
    fields = {"frame_id": 0, "duration_ns": 897 * MS, "chain": (LOOP,), "function": "forward", "reason": None}
    assert warnings(find(rows, [snapshots.Recompile(step=step, **fields) for step in where])) == expected


@pytest.mark.parametrize(
    ("state", "severity", "words"),
    [
        (machine(0.3, threads=64), "warning", "64 threads on 8 cores"),
        (machine(0.3, local_ranks=4), "warning", "set_num_threads(2)"),
        (machine(0.3, cores=0.5, threads=1, throttled_share=0.9), "info", "throttled to 0.5 cores"),
        (machine(0.3), "info", "the machine is busy"),
    ],
)
def test_contention_names_its_cause(find, state, severity, words):
    (found,) = find(log(101), state)
    assert found.severity == severity
    assert words in found.message + found.advice


def test_many_threads_that_never_wait_are_fine(find):
    assert find(log(101), machine(0.01, threads=64)) == []


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(seed=st.integers(0, 2**32), number=st.integers(1, 600), spread=st.floats(0, 1))
def test_noise_raises_no_alarm(tmp_path_factory, seed, number, spread):
    random = np.random.default_rng(seed)
    load = np.exp(np.cumsum(random.normal(0, 0.05, number)).clip(0, 1.5))
    phases = {
        phase: time_ms * load * random.lognormal(0, spread, number)
        + random.exponential(20, number) * (random.random(number) < 0.01)
        for phase, time_ms in {"data": 0.2, "forward": 3, "backward": 5, "optimizer": 1, "other": 0.3}.items()
    }
    rows = log(number, rss=300e6 + random.normal(0, 20e6, number), **phases)
    found, _ = judge(tmp_path_factory.mktemp("noise"), rows, machine(0.3), loaders())
    assert warnings(found) == []


def test_ranking_goes_by_time_and_joins_ranks():
    def finding(id, share, rank, severity="warning", line=1):
        place = Location(file="a.py", line=line, function="f")
        return Finding(
            id=id,
            severity=severity,
            message=f"{id} {share}",
            advice="",
            share=share,
            rank=rank,
            location=place,
        )

    given = [
        finding("cpu-contention", 0.9, 0, "info"),
        finding("memory-growth", None, 0),
        finding("stall", 0.2, 0, line=2),
    ]
    given += [finding("stall", 0.3 + rank / 10, rank) for rank in range(3)]
    result = merged(given)
    assert [(f.id, f.rank, f.other_ranks) for f in result] == [
        ("stall", 2, [0, 1]),
        ("stall", 0, []),
        ("memory-growth", 0, []),
        ("cpu-contention", 0, []),
    ]
    assert merged(result) == result
