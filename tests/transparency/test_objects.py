"""The job's objects serialise without envprof, and live no longer than they would."""

import subprocess
import sys

import pytest

from tests.jobs import TRAINING

PICKLED = """
import importlib
pickler = importlib.import_module(sys.argv[1])
class Clipped(torch.optim.SGD):
    def step(self):
        super().step()
        return "clipped"
class Plain(torch.optim.Adam):
    pass
optimizers = [kind(model.parameters()) for kind in (Clipped, Plain, torch.optim.AdamW)]
scheduler = torch.optim.lr_scheduler.StepLR(Clipped(model.parameters()), 1)
loader = torch.utils.data.DataLoader([1, 2])
train(3)
methods = [each.step for each in optimizers]
with open("saved", "wb") as file:
    saved = Clipped, optimizers, methods, scheduler, model.__call__, loader.__iter__, os._exit
    pickler.dump(saved, file, **({"recurse": True} if sys.argv[1] == "dill" else {}))
"""
LOAD = """
import pickle, sys, torch
sys.modules["envprof"] = None
kind, optimizers, methods, scheduler, call, iterate, _ = pickle.load(open("saved", "rb"))
print([each.step() for each in (kind([torch.ones(1)]), *optimizers, scheduler.optimizer)])
print([step() for step in methods], call(torch.ones(8)).shape, len(list(iterate())))
"""


@pytest.mark.parametrize("pickler", ["cloudpickle", "dill"])
def test_classes_instances_and_methods_load_in_a_process_without_envprof(jobs, pickler):
    folders = [jobs.run(TRAINING, PICKLED, args=[pickler], options=given).folder for given in (False, None)]
    plain, profiled = (
        subprocess.run([sys.executable, "-c", LOAD], cwd=folder, capture_output=True, text=True)
        for folder in folders
    )
    assert (plain.returncode, plain.stdout.count("clipped")) == (0, 4), plain.stderr
    assert (profiled.stdout, profiled.stderr) == (plain.stdout, plain.stderr)


def test_joblib_workers_get_the_scripts_optimizer_and_count_its_steps(jobs):
    script = """
    import joblib
    def trial(steps):
        optimizer = Descent(model.parameters())
        for _ in range(steps):
            model(torch.ones(8)).backward(), optimizer.step()
        return steps
    print(trial(1), joblib.Parallel(2)([joblib.delayed(trial)(7)]))
    """
    result = jobs.run(TRAINING, script)
    assert result.stdout == "1 [7]\n"
    assert [process["steps"]["count"] for process in result.summary["processes"]] == [1, 7]


TRIALS = """
import weakref
def trial(compiled):
    net = nn.Linear(8, 8)
    class Clipped(torch.optim.SGD):
        def step(self):
            nn.utils.clip_grad_norm_(net.parameters(), 1)
            super().step()
    class Items(list):
        pass
    optimizer, items = (torch.optim.SGD if compiled else Clipped)(net.parameters()), Items([1.0] * 8)
    step = torch.compile(lambda: optimizer.step(), backend="eager") if compiled else optimizer.step
    for batch in torch.utils.data.DataLoader(items, 8):
        output = net(batch.float())
        output.sum().backward()
        step()
    made = net, optimizer, Clipped, Items, items, batch, output, output.untyped_storage()
    return list(map(weakref.ref, made))
for number in range(12):
    references = trial(number == 11)
    gc.collect()
    print([reference() is not None for reference in references])
"""
EVERY_DETAIL = "record_shapes with_stack with_flops with_modules data_process parallel_strategy"


@pytest.mark.parametrize(
    "options", [{}, dict.fromkeys(EVERY_DETAIL.split(), True)], ids=["default", "details"]
)
def test_nothing_of_a_trial_outlives_it_even_inside_a_window(both, options):
    result = both(TRAINING, TRIALS, options=options)
    assert "True" not in "".join(result.stdout.splitlines()[:11])
    assert result.process["steps"]["count"] == 12


LOOP = """
import weakref
def fit(steps, keeps_locals):
    outputs, seen = [], locals() if keeps_locals else {}
    for step in range(steps):
        output = model(torch.ones(4, 8))
        outputs.append(weakref.ref(output))
        for _ in range(int(sys.argv[1]) if step == 6 else 0):
            pass
        output.sum().backward()
        optimizer.step()
    print(seen["steps"] if keeps_locals else [n for n, found in enumerate(outputs) if found() is not None])
"""


@pytest.mark.parametrize("turns", ["0", "400000"], ids=["whole", "cut-short"])
@pytest.mark.parametrize("keeps_locals", [False, True])
def test_a_traced_loop_keeps_its_variables_but_not_their_old_values(both, turns, keeps_locals):
    result = both(TRAINING, LOOP, f"fit(20, {keeps_locals})", args=[turns])
    assert result.stdout == ("20\n" if keeps_locals else "[19]\n")
    assert 6 in result.process["traced_steps"]
