"""With every detail option on, the job does what it does without envprof."""

import json
import sys

import pytest

from tests.capture.annotators.common import ALL, calls_of_line, keyed, line_of, overlapping
from tests.jobs import TRAINING, Jobs, calls, message_ids
from tests.transparency.test_bounds import run_bounded

EVERY_STEP = {**ALL, "schedule": {"skip_first": 0, "warmup": 0, "active": 2, "repeat": 0}}

COMPILING = """
import copy, io, pickle, random, weakref
import torch._dynamo
from torch.utils.checkpoint import checkpoint

graphs = []

def backend(graph, _):
    graphs.append([str(node.target).partition(" at 0x")[0] for node in graph.graph.nodes])
    return graph.forward

class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        x = self.a(x)
        torch._dynamo.graph_break()
        return self.b(x)

class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.whole = torch.compile(nn.Sequential(nn.Linear(8, 8), nn.Tanh()), backend=backend, fullgraph=True)
        self.broken = torch.compile(Broken(), backend=backend)

    def forward(self, x):
        return self.broken(self.whole(x))

@torch.compile(backend=backend, fullgraph=True)
def late(x):
    return model(x).sin()

def numbers():
    yield from range(100)

def fails():
    raise KeyError

outer, counter = Outer(), numbers()

def during(step):
    outer(torch.randn(4, 8)).sum().backward()
    checkpoint(model, torch.randn(4, 8), use_reentrant=False).sum().backward()
    if step >= 2:
        late(torch.randn(step, 8))
    saved = io.BytesIO()
    torch.save(model, saved)
    tensor = torch.ones(1)
    gone = weakref.ref(tensor)
    del tensor
    try:
        fails()
    except KeyError as error:
        line = error.__traceback__.tb_next.tb_lineno
    twin = pickle.loads(pickle.dumps(copy.deepcopy(model)))
    print(gone(), line, next(counter), sorted(vars(twin)), pickle.dumps(twin[1]), random.random())

random.seed(0)
train(6, during)
batch = {"input": {0: torch.export.Dim("batch")}}
exported = torch.export.export(model, (torch.randn(4, 8),), dynamic_shapes=batch, strict=False)
print(exported.range_constraints)
train(2)
counters = torch._dynamo.utils.counters
print(graphs, {key: dict(counters[key]) for key in ("frames", "stats")}, len(counters["graph_break"]))
"""


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp("plain")).run(TRAINING, COMPILING, options=False)


@pytest.mark.xdist_group("detail-compiling")
@pytest.mark.parametrize("profiler", ["pytorch", "legacy"])
def test_results_graphs_pickles_and_lifetimes_are_the_same(jobs, plain, profiler):
    options = {**EVERY_STEP, "profiler": profiler}
    profiled = jobs.run(TRAINING, COMPILING, options=options, env={"MALLOC_PERTURB_": "165"})
    assert profiled.stdout == plain.stdout
    assert "internal error" not in profiled.stderr
    assert profiled.stderr.count("Warning") == plain.stderr.count("Warning")
    assert "Exception in RecordFunction" not in profiled.stderr
    assert calls(profiled.process, "aten::sin") == 4  # each real call, and none on the compiler's stand-ins
    detail = profiled.process["detail"]
    assert [(row["path"], row["kind"]) for row in detail["modules"] if row["model"] == "<Outer>"] == [
        ("<Outer>", "Outer"),
        ("whole", "compiled Sequential"),
        ("broken", "compiled Broken"),
    ]
    assert keyed(detail["framework"]["times"], "name")["compile"]["calls"] >= 2
    for window in profiled.process["windows"]:
        assert overlapping(profiled.trace(window)["traceEvents"]) == []


TRACERS = """
import pdb, io
seen = []

def tracer(frame, event, _):
    if frame.f_code.co_name == "watched":
        seen.append((event, frame.f_lineno))
        return tracer

def watched():
    torch.ones(2).exp()  # watched
    return 1

def during(step):
    if step == 1:  # a tracer from before a window
        sys.settrace(tracer)
    if step == 4:
        print(sys.gettrace() is tracer)
        sys.settrace(None)
    if step == 7:  # a debugger in the middle of one
        output = io.StringIO()
        debugger = pdb.Pdb(stdin=io.StringIO("next\\np step * 6\\ncontinue\\n"), stdout=output, nosigint=True)
        debugger.use_rawinput = False
        debugger.set_trace()
        step += 0
        step += 0
        print("42" in output.getvalue())
    watched()

train(14, during)
print(seen)
"""


def test_the_jobs_tracer_and_debugger_work_and_lines_resume_after_them(jobs):
    schedule = {"skip_first": 0, "wait": 2, "warmup": 0, "active": 2, "repeat": 3}
    profiled = jobs.run(TRAINING, TRACERS, options={**ALL, "schedule": schedule})
    still_its_own, debugger_answered, _, seen = profiled.stdout.splitlines()
    assert (still_its_own, debugger_answered) == ("True", "True")
    at = line_of(profiled, "watched")
    assert seen == str([("call", at - 1), ("line", at), ("line", at + 1), ("return", at + 1)] * 3)
    assert message_ids(profiled.process).count("stacks-stepped-aside") == 2
    assert calls(profiled.process, "aten::exp") == 6
    assert calls_of_line(profiled, "watched") == 2 * 3  # in steps 6, 10 and 11


def test_coverage_measures_the_same_lines(jobs):
    pytest.importorskip("coverage")
    source = """
    import coverage
    measuring = coverage.Coverage(data_file=None, include=[__file__])

    def during(step):
        if step == 3:
            measuring.start()
        torch.ones(step + 1).sum()

    train(8, during)
    measuring.stop()
    print(sorted(measuring.get_data().lines(__file__)))
    """
    plain, profiled = (jobs.run(TRAINING, source, options=options) for options in (False, ALL))
    assert profiled.stdout == plain.stdout
    assert len(json.loads(plain.stdout.splitlines()[-1])) > 5


def test_a_hot_python_loop_does_not_cost_the_window_its_operators(jobs):
    source = """
    def add(a, b):
        return a + b

    def during(step):
        total = 0
        for number in range(20_000):
            total = add(total, number)
        torch.ones(2).exp()  # after

    train(6, during)
    """
    result = jobs.run(TRAINING, source, options=ALL)
    assert [(w["steps"], w["complete"]) for w in result.process["windows"] if w["in_tables"]] == [
        ([2, 3, 4], True)
    ]
    assert calls_of_line(result, "after") == 2 * 3
    assert "stacks-limit" in message_ids(result.process)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("profiler", ["pytorch", "legacy"])
def test_an_endless_step_stays_within_500_mb(jobs, profiler):
    source = """
    x = torch.randn(4, 8)
    train(3, lambda step: step == 2 and [model(x).add(1).shape for _ in range(12_000)])
    """
    result = run_bounded(jobs, source, **ALL, profiler=profiler)
    assert "window-cut" in message_ids(result.process)
    assert 1000 < calls(result.process, "aten::addmm") < 24_000


def test_profiled_blocks_leave_nothing_behind(jobs):
    source = f"""
    import envprof, gc
    from torch._subclasses.fake_tensor import FakeTensorMode

    def state():
        return sys.gettrace(), sys._getframe(1).f_trace, gc.callbacks[:], dict(vars(FakeTensorMode))

    before = state()
    for _ in range(2):
        with envprof.profile(**{ALL}) as block:
            train(6, lambda step: torch.ones(2).exp())
        detail = block.summary.processes[0].detail
        assert detail.modules[0].calls and detail.stacks.lines and detail.memory, detail
        assert state() == before
    """
    jobs.run(TRAINING, source, options=False)
