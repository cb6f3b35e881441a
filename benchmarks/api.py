"""What the Python API costs a call, with profiling off and on: `python benchmarks/api.py`.

Each figure is the best of many short rounds, beside an empty `with contextlib.nullcontext()`.
"""

import contextlib
import sys
import tempfile
import timeit

import envprof

CALLS = 2000
ROUNDS = 100
STATEMENTS = {
    "step()": "envprof.step()",
    "mark(name)": "envprof.mark('name')",
    "with region(name)": "with envprof.region('name'): pass",
    "decorated function": "decorated()",
}
BASELINE = "with contextlib.nullcontext(): pass"


def report(title: str, rounds: int = ROUNDS) -> None:
    scope = {"envprof": envprof, "contextlib": contextlib, "decorated": envprof.region("name")(lambda: None)}
    print(title)
    for name, statement in STATEMENTS.items():
        timers = [timeit.Timer(source, globals=scope) for source in (statement, BASELINE)]
        pairs = [[timer.timeit(CALLS) / CALLS * 1e6 for timer in timers] for _ in range(rounds)]
        ours_us, baseline_us = map(min, zip(*pairs, strict=True))
        print(f"  {name}: {ours_us:.2f} us; nullcontext: {baseline_us:.2f} us; {ours_us / baseline_us:.1f}x")


def main() -> None:
    report("off, torch not imported")
    assert "torch" not in sys.modules
    with (
        tempfile.TemporaryDirectory() as folder,
        envprof.profile(profiler="simple", output_path=folder, quiet=True),
    ):
        report("on, outside windows", rounds=10)
    report("off, after a profile")


if __name__ == "__main__":
    main()
