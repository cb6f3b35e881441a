"""`passthrough`, and a user's own subclass of `envprof.Profiler`."""

import json

from tests.jobs import TRAINING

MINE = """
import envprof
class Mine(envprof.Profiler):
    def __init__(self): self.seen = []
    def start(self, name): self.seen.append(f"+{name}")
    def stop(self, name): self.seen.append(f"-{name}")
    def mark(self, name): self.seen.append(f"!{name}")
    def step(self, index): self.seen.append(f"#{index}")
    def summary(self): return " ".join(self.seen)
"""


def test_a_subclass_hears_of_everything_and_its_summary_is_reported(jobs):
    source = """
        @envprof.region("mine")
        def during(step):
            envprof.mark("m")
        train(2, during)
    """
    result = jobs.run(TRAINING, MINE, source, options={"profiler": "__main__:Mine"})
    step = "+forward -forward +mine !m -mine +backward -backward +optimizer -optimizer"
    assert result.process["profiles"]["user_summary"] == f"{step} #0 {step} #1"
    assert (result.process["steps"]["count"], result.process["windows"]) == (2, [])


def test_broken_ones_give_one_line_each_and_the_job_goes_on(jobs):
    (jobs.root / "exits.py").write_text("raise SystemExit('no licence')")
    source = """
        import json, envprof
        def broken(method, body):
            return type("Broken", (envprof.Profiler,), {method: body})
        for method in ("__init__", "start", "stop", "step", "summary", "result"):
            Broken = broken(method, lambda *_: sys.exit(3) if method == "stop" else 1 / 0)
            if method == "result":
                Broken = broken("summary", lambda self: 7)
            with envprof.profile(profiler=Broken, quiet=True, output_path="blocks") as block:
                train(3)
            (process,) = block.summary.processes
            print(json.dumps([process.steps.count, *(m.text for m in process.messages)]), file=sys.stderr)
    """
    result = jobs.run(TRAINING, source, options={"profiler": "exits:Mine"})
    assert result.stdout == jobs.run(TRAINING, "for _ in range(6): train(3)", options=False).stdout
    blocks = [json.loads(line) for line in result.stderr.splitlines() if line.startswith("[")]
    assert [(steps, text.partition("Broken ")[2].partition(";")[0]) for steps, text in blocks] == [
        (3, "failed in __init__ (ZeroDivisionError: division by zero)"),
        (3, "failed in start (ZeroDivisionError: division by zero)"),
        (3, "failed in stop (SystemExit: 3)"),
        (3, "failed in step (ZeroDivisionError: division by zero)"),
        (3, "failed in summary (ZeroDivisionError: division by zero)"),
        (3, "gave a summary of type int, not str"),
    ]
    assert result.stderr.count("profiler exits:Mine cannot be imported (SystemExit: no licence)") == 1
    assert result.process["steps"]["count"] == 18


def test_passthrough_records_and_writes_nothing(jobs):
    source = """
        import envprof
        train(6, envprof.region("r")(lambda step: envprof.step()))
        assert not hasattr(nn.Module.__call__, "__wrapped__")
    """
    result = jobs.run(TRAINING, source, options={"profiler": "passthrough"})
    assert (result.stderr, list(result.folder.iterdir())) == ("", [])
