"""The step rule on real loops. Each scenario runs in a forked child, which has a recording of its own."""

import pytest

from tests.jobs import TRAINING, Jobs, calls

pytestmark = pytest.mark.xdist_group("step-counts")

SCENARIOS = """
import multiprocessing
from torch.utils.data import DataLoader, TensorDataset
torch.optim.SGD(model.parameters())  # imports dynamo once for all
x = torch.ones(4, 8)
loader = DataLoader(TensorDataset(torch.ones(12, 8)), batch_size=2)
backward = lambda net=model: net(x).sum().backward()

def plain():
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    for _ in range(7):
        backward(), optimizer.step(), scheduler.step()

def accumulation():
    optimizer = torch.optim.SGD(model.parameters())
    for index in range(28):
        backward()
        if index % 4 == 3:
            optimizer.step()

def two_optimizers():
    first, second = torch.optim.SGD(model[0].parameters()), torch.optim.Adam(model[2].parameters())
    for _ in range(7):
        backward(), first.step(), backward(), second.step()

def one_optimizer_after_another():
    first, second = torch.optim.SGD(model.parameters()), torch.optim.Adam(model.parameters())
    for index in range(7):
        backward(), (first if index < 3 else second).step()

def a_new_optimizer_each_step():
    for _ in range(7):
        optimizer = torch.optim.SGD(model.parameters())
        backward(), optimizer.step()

def a_step_for_each_group():
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(400):  # far into the fast path
        backward(), optimizer.step(), optimizer.step(), optimizer.step()

def two_optimizers_with_groups():
    first, second = torch.optim.SGD(model[0].parameters()), torch.optim.Adam(model[2].parameters())
    for _ in range(400):
        backward(), first.step(), first.step(), backward(), second.step(), second.step()

def work_that_reaches_no_hook():
    optimizer = torch.optim.SGD(model.parameters())
    backward()
    for _ in range(1500):
        optimizer.step()

def subclassed():
    class Clipped(torch.optim.SGD):
        def step(self):
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            super().step()
    optimizer = Clipped(model.parameters())
    for _ in range(7):
        backward(), optimizer.step()

def wrapped():
    class Wrapper(torch.optim.Optimizer):
        def __init__(self, inner):
            super().__init__(inner.param_groups, {})
            self.inner = inner
        def step(self):
            self.inner.step()
    optimizer = Wrapper(torch.optim.Adam(model.parameters()))
    for _ in range(7):
        backward(), optimizer.step()

def lbfgs():
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)
    def closure():
        optimizer.zero_grad()
        loss = model(x).square().sum()
        loss.backward()
        return loss
    for _ in range(7):
        optimizer.step(closure)

def one_optimizer_per_parameter():
    optimizers = {parameter: torch.optim.SGD([parameter]) for parameter in model.parameters()}
    for parameter in optimizers:
        parameter.register_post_accumulate_grad_hook(lambda parameter: optimizers[parameter].step())
    for _ in range(7):
        backward()

def forwards_before_the_optimizer():
    for _ in range(9):
        model(x)
    plain()

def a_long_validation_first():
    optimizer = torch.optim.SGD(model.parameters())
    with torch.no_grad():
        for _ in range(120):
            model(x)
    for _ in range(7):
        backward(), optimizer.step()

def evaluation():
    sys.settrace(lambda *_: None)  # keeps probes away, whose number depends on the machine
    optimizer = torch.optim.SGD(model.parameters())
    for index in range(20):
        backward(), optimizer.step()
        if index == 10:
            with torch.no_grad():
                model(x), time.sleep(1)

@torch.no_grad()
def inference():
    for _ in range(7):
        nn.Softmax(-1)(model(x))

@torch.inference_mode()
def inference_with_a_loader():
    for (batch,) in loader:
        model(batch)

@torch.no_grad()
def inference_with_an_idle_optimizer():
    torch.optim.SGD(model.parameters())
    for _ in range(130):
        model(x)

def phases():
    class Slow(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, gradient: (time.sleep(0.06), gradient)[1])
    class Items(torch.utils.data.Dataset):
        __len__ = lambda self: 10
        __getitem__ = lambda self, index: (time.sleep(0.02), nn.Identity()(x))[1]
    model.register_forward_hook(lambda module, inputs, output: (time.sleep(0.04), Slow.apply(output))[1])
    optimizer = torch.optim.SGD(model.parameters())
    optimizer.register_step_pre_hook(lambda *_: time.sleep(0.03))
    for batch in DataLoader(Items()):
        time.sleep(0.05)
        optimizer.step(lambda: model(batch).sum().backward())

for name in sys.argv[1:]:
    child = multiprocessing.get_context("fork").Process(target=globals()[name])
    child.start()
    child.join()
    print(name, child.pid, child.exitcode)
"""
# Steps, their source, and the aten::addmm calls in steps 2-4 (two a forward pass).
EXPECTED = {
    "plain": (7, "optimizer", 6),
    "accumulation": (7, "optimizer", 24),
    "two_optimizers": (7, "optimizer", 12),
    "one_optimizer_after_another": (7, "optimizer", None),
    "a_new_optimizer_each_step": (7, "optimizer", 6),
    "a_step_for_each_group": (400, "optimizer", 6),
    "two_optimizers_with_groups": (400, "optimizer", 12),
    "subclassed": (7, "optimizer", 6),
    "wrapped": (7, "optimizer", 6),
    "lbfgs": (7, "optimizer", None),
    "one_optimizer_per_parameter": (7, "optimizer", 6),
    "forwards_before_the_optimizer": (7, "optimizer", 6),
    "a_long_validation_first": (7, "optimizer", 6),
    "evaluation": (20, "optimizer", 6),
    "inference": (7, "forward", 6),
    "inference_with_a_loader": (6, "forward", 6),
    "inference_with_an_idle_optimizer": (130, "forward", 6),
    "phases": (10, "optimizer", 6),
}


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    result = Jobs(tmp_path_factory.mktemp("scenarios")).run(
        TRAINING, SCENARIOS, args=[*EXPECTED, "work_that_reaches_no_hook"]
    )
    by_pid = {process["pid"]: process for process in result.summary["processes"]}
    rows = [line.split() for line in result.stdout.splitlines()]
    assert {status for _, _, status in rows} == {"0"}, result.stderr
    return {name: by_pid[int(pid)] for name, pid, _ in rows}


@pytest.mark.parametrize("name", EXPECTED)
def test_step_count(processes, name):
    count, source, products = EXPECTED[name]
    process = processes[name]
    assert (process["steps"]["count"], process["steps"]["source"]) == (count, source)
    assert calls(process, "aten::addmm") == products or (products is None and calls(process, "aten::addmm"))


def test_more_optimizer_steps_in_a_row_than_any_model_has_groups_all_count(processes):
    assert processes["work_that_reaches_no_hook"]["steps"]["count"] == 1500


def test_evaluation_first_and_recorded_steps_stay_out_of_the_statistics(processes):
    steps = processes["evaluation"]["steps"]
    assert (steps["in_statistics"], steps["with_evaluation"]) == (13, 1)
    assert steps["max_us"] < 1e6 < steps["total_us"]


def test_time_goes_to_the_innermost_phase(processes):
    expected = {"data": 0.1, "forward": 0.2, "backward": 0.3, "optimizer": 0.15, "other": 0.25}
    assert processes["phases"]["steps"]["phase_share"] == pytest.approx(expected, abs=0.045)


@pytest.mark.parametrize(("source", "count"), [("dataloader", 5), ("forward", 10), ("manual", 0)])
def test_step_source(jobs, source, count):
    script = """
    for index, batch in enumerate(torch.utils.data.DataLoader(torch.ones(9, 8))):
        (model(batch) + model(batch)).backward()
        if index == 4:
            break
        optimizer.step()
    """
    assert jobs.run(TRAINING, script, options={"step_source": source}).process["steps"]["count"] == count
