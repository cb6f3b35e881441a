"""torch.compile sees the same graphs, breaks and recompiles."""

import pytest

from tests.jobs import TRAINING, calls, message_ids

COUNTING = """
from torch._dynamo.utils import counters
import atexit, logging

def backend(graph, inputs):
    print([(node.op, node.name) for node in graph.graph.nodes])
    return graph.forward

@atexit.register
def show():
    print(dict(counters["frames"]), dict(counters["stats"]), sorted(counters["graph_break"].values()))
    print([parameter.sum().item().hex() for parameter in model.parameters()])

torch._logging.set_logs(dynamo=logging.ERROR)  # its lines hold the time
x = torch.randn(4, 8)
steps = 400  # enough to reach the fast path
"""
ADAM = "optimizer = torch.optim.Adam(model.parameters())\n"
LOOP = """
for _ in range(steps):
    optimizer.zero_grad()
    forward(x).sum().backward()
    step()
"""
WHOLE_STEP = """
@torch.compile(backend=backend)
def whole_step():
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
for _ in range(steps):
    whole_step()
"""
HOOKED = """
class Block(nn.Linear):
    def __call__(self, *args):
        return super().__call__(*args)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Block(8, 8), nn.Linear(8, 1)
        self.second.register_forward_hook(lambda module, inputs, output: output + 1)
    def forward(self, x):
        with torch.profiler.record_function("inside"):
            x = self.first(x)
        if sys.argv[1:]:
            torch._dynamo.graph_break()
        return self.second(x)
model = Net()
optimizer = Descent(model.parameters())
"""
CASES = {
    "model": [
        HOOKED,
        "forward, step = torch.compile(model, backend=backend, fullgraph=True), optimizer.step",
        LOOP,
    ],
    "optimizer": [ADAM, "forward, step = model, torch.compile(optimizer.step, backend=backend)", LOOP],
    "inlined-optimizer": [
        "forward, step = model, torch.compile(lambda: optimizer.step(), backend=backend, fullgraph=True)",
        LOOP,
    ],
    "whole-step": [ADAM, WHOLE_STEP],
    "whole-step-inlined-optimizer": [WHOLE_STEP],
}


@pytest.mark.parametrize("case", CASES)
def test_same_graphs(both, case):
    process = both(TRAINING, COUNTING, *CASES[case]).process
    assert (process["steps"]["count"], process["steps"]["source"]) == (400, "optimizer")
    assert calls(process, "aten::addmm") == 6


def test_graph_break_inside_a_model(both):
    script = "forward, step = torch.compile(model, backend=backend), optimizer.step"
    assert both(TRAINING, COUNTING, HOOKED, script, LOOP, args=["break"]).process["steps"]["count"] == 400


def test_inductor(both, tmp_path):
    script = """
    forward, step = torch.compile(model), optimizer.step
    import warnings
    warnings.simplefilter("ignore")
    """
    result = both(TRAINING, COUNTING, script, LOOP, env={"MALLOC_PERTURB_": "0"})
    assert result.process["steps"]["count"] == 400
    assert result.stderr.count("envprof:") == 1
    assert len(list(result.folder.glob("envprof-runs/2*"))) == 1


def test_back_to_back_windows_around_a_compiled_step_leave_a_gap(both):
    options = {"schedule": {"skip_first": 0, "warmup": 0, "active": 1, "repeat": 0}}
    process = both(TRAINING, COUNTING, "steps = 8\n", ADAM, WHOLE_STEP, options=options).process
    assert "window-gap" in message_ids(process)
    assert process["steps"]["count"] == 8
    assert len([window for window in process["windows"] if window["name"].startswith("from-step")]) >= 4


TEACHER = """
class Teacher(nn.Linear):
    def forward(self, x):
        torch._dynamo.graph_break()
        return super().forward(x)
teacher, step = Teacher(8, 8), optimizer.step

@torch.compile(backend=backend)
def forward(x):
    with torch.no_grad():
        x = teacher(x)
    return model(x)
"""


def test_a_model_without_gradients_after_a_graph_break(both):
    assert both(TRAINING, COUNTING, TEACHER, LOOP).process["steps"]["count"] == 400
