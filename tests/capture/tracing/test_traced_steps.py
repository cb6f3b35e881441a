"""What the traced steps store. benchmarks/accounting.py holds their shares against a job's own timers."""

import gzip
import json
import sys
import textwrap

import pytest

from envprof.store import steps
from envprof.store.traced import TRACE_FILE
from tests.devices.conftest import gpu_env  # noqa: F401 (a fixture)
from tests.devices.gpu_jobs import ON_GPU
from tests.jobs import TRAINING, message_ids

BLOCKS = """
class Mixer(nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()  # mixes

class Net(nn.Sequential):
    pass

model = Net(nn.Linear(8, 256), Mixer(256, 256), Mixer(256, 256))
optimizer = Descent(model.parameters())
train(20)
"""


def traced(result):
    file = result.run_path / result.process["path"] / "traced.json"
    return json.loads(file.read_text()) if file.exists() else []


def spot(process, marker):
    return next(each for each in process["hotspots"] if each["source"].endswith(marker))


def test_two_steps_are_traced_apart_from_the_timed_window(jobs):
    result = jobs.run(TRAINING, BLOCKS)
    process = result.process
    assert [window["name"] for window in process["windows"]] == ["startup", "from-step-2"]
    rows = steps.read(result.run_path / process["path"] / "steps.bin")
    assert rows["index"][rows["flags"] == steps.RECORDED | steps.PROBED].tolist()[:2] == [6, 7]
    line = spot(process, "# mixes")
    assert (line["operator_us"] > 0, line["backward_us"] > 0, line["device_us"]) == (True, True, None)
    assert {each["kind"]: each["calls"] for each in process["module_classes"]}.items() >= {
        "Mixer": 2,
        "Linear": 1,
    }.items()
    assert "\nlines   " in result.stderr
    assert "\nmodules " in result.stderr


def test_the_time_in_autograds_engine_is_on_the_clock_of_backward(jobs):
    result = jobs.run(TRAINING, BLOCKS.replace("256", "2048"))
    window = traced(result)[0]
    trace = result.run_path / result.process["path"] / window["name"] / TRACE_FILE
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    engine_us = sum(event["dur"] for event in events if event["name"].startswith("autograd::engine"))
    clocks = [clock for step in window["steps"] for clock in step["lines"]]
    assert sum(time_ns for _, phase, _, time_ns, *_ in clocks if phase == "backward") / 1000 > engine_us > 0


def test_a_line_with_a_comprehension_and_a_lambda_is_listed_once(jobs):
    script = """
    def during(step):
        sum(map(lambda row: row.exp(), (row.sin() for row in torch.randn(50, 8))))  # rows
    train(20, during)
    """
    assert [each["source"][-6:] for each in jobs.run(TRAINING, script).process["hotspots"]].count(
        "# rows"
    ) == 1


def test_without_source_no_file_of_the_run_has_its_text(jobs):
    result = jobs.run(TRAINING, BLOCKS, options={"with_source": False})
    assert {each["source"] for each in result.process["hotspots"]} == {None}
    assert not any(b"tanh()  #" in file.read_bytes() for file in result.run_path.rglob("*") if file.is_file())


def test_without_hotspots_no_step_is_traced(jobs):
    result = jobs.run(TRAINING, BLOCKS, options={"hotspots": False})
    assert (traced(result), result.process["module_classes"], result.process["efficiency"]) == (
        [],
        None,
        None,
    )


def test_the_traced_steps_keep_clear_of_the_schedule(jobs):
    result = jobs.run(TRAINING, BLOCKS, options={"schedule": {"skip_first": 4, "active": 4}})
    assert result.process["windows"][-1]["steps"] == [5, 6, 7, 8]
    assert [step["step"] for step in traced(result)[0]["steps"] if step["is_whole"]] == [10, 11]


def test_values_are_sampled_without_a_trace_on_the_job_and_only_statistics_are_kept(jobs):
    script = """
    def table():
        return torch.arange(64.0).sin()

    def noise():
        return torch.randn(64)

    def prefix(length):  # it grows, but its sample stays the same
        return torch.arange(float(length))

    words = nn.Embedding(98765, 64)
    model = nn.Sequential(words, nn.Dropout(), nn.Linear(64, 1))
    model[2].weight.data[:, :32] = 1e-40
    optimizer = Descent(model[2].parameters(), lr=0)
    for step in range(10):
        prefix(2995 + step)
        ids = torch.zeros(4, 40, dtype=torch.long)
        ids[:, :10] = 98764
        ids[0, 10:20] = 7
        loss = (model(ids) * (table() + noise())).mean()
        loss.backward()
        optimizer.step()
        print(loss.item().hex(), torch.get_rng_state().sum().item(), ids._version)
    """
    result = jobs.run(TRAINING, script)
    assert result.stdout == jobs.run(TRAINING, script, options=False).stdout
    window = traced(result)[0]
    values, padding = window["values"], window["values"]["padding"]
    assert (padding["length"], padding["longest"], padding["share"]) == (40, 20, 0.6875)
    assert (values["denormal_share"], values["denormals_in"]) == (0.5, "the weights of Sequential")
    assert [chain[-1][2] for chain in values["constants"]] == ["table"]
    assert [(each["tensors"], each["is_held"]) for each in window["unused_gradients"]] == [(1, False)]
    assert "98764" not in json.dumps(values)


def test_on_a_device_a_line_costs_its_kernels_and_not_its_wait(jobs, gpu_env):  # noqa: F811
    script = """
    def forward(step):
        gpu.launch(150)  # computes
    def after(step):
        loss.item()  # waits
    loop(12, 0, forward=forward, after=after)
    """
    process = jobs.run(ON_GPU, script, env=gpu_env).process
    assert spot(process, "# computes")["device_us"] == pytest.approx(150_000)
    assert process["hotspots"][0]["source"].endswith("# computes")
    assert "compute" in process["critical_path"]["shares"]


def test_lines_whose_kernels_overlap_share_the_step_between_them(jobs, gpu_env):  # noqa: F811
    script = """
    def forward(step):
        gpu.launch(100, beside=True)
        gpu.launch(100)
    loop(14, 0, forward=forward, after=lambda step: loss.item())
    """
    assert sum(line["share"] for line in jobs.run(ON_GPU, script, env=gpu_env).process["hotspots"]) < 1.1


TRAINER = """
import torch
from torch import nn
{optimizer}

class Model(nn.Linear):
    def forward(self, x):
        return super().forward(x).sigmoid()  # in the package

def main():
    model = Model(256, 256)
    optimizer = Descent(model.parameters())
    for _ in range(12):
        model(torch.ones(256, 256)).sum().backward()
        optimizer.step()
"""


@pytest.fixture
def installed(tmp_path):
    """A package in a site-packages folder, and the variables that make Python find it."""
    from tests.jobs import QUICK_OPTIMIZER

    site = tmp_path / "site-packages"
    (site / "fitter").mkdir(parents=True)
    (site / "fitter/__init__.py").write_text(textwrap.dedent(TRAINER).format(optimizer=QUICK_OPTIMIZER))
    (site / "fitter/__main__.py").write_text("from fitter import main\nmain()\n")
    return site, {"PYTHONPATH": str(site)}


def is_users(result, site):
    paths = json.loads((result.run_path / result.process["path"] / "samples.json").read_text())["user_paths"]
    return f"{site}/fitter/" in paths


def test_a_library_that_holds_the_loop_gets_its_own_lines(jobs, installed):
    site, env = installed
    result = jobs.run("import fitter\nfitter.main()\n", env=env)
    assert not is_users(result, site)
    assert spot(result.process, "# in the package")["backward_us"] > 0


@pytest.mark.parametrize("way", ["option", "folder", "module", "script"])
def test_an_installed_job_is_the_users_code(jobs, installed, way):
    site, env = installed
    arguments = {"option": {"options": {"user_code": "fitter"}}, "module": {"python": ["-m", "fitter"]}}.get(
        way, {}
    )
    if way == "folder":
        (site / "fitter-1.dist-info").mkdir()
        (site / "fitter-1.dist-info/direct_url.json").write_text('{"url": "file:///src", "dir_info": {}}')
        (site / "fitter-1.dist-info/RECORD").write_text("fitter/__init__.py,,\n")
    if way == "script":
        (script := jobs.root / "bin" / "fit").parent.mkdir()
        script.write_text(f"#!{sys.executable}\nimport sys\nfrom fitter import main\nsys.exit(main())\n")
        arguments = {"python": [str(script)]}
    assert is_users(jobs.run("import fitter\nfitter.main()\n", env=env, **arguments), site)


def test_user_code_that_does_not_exist_is_named(jobs):
    result = jobs.run(TRAINING, "train(2)", options={"user_code": ["no_such_package"]})
    assert message_ids(result.process) == ["user-code-unknown"]
    assert result.stderr.count("'no_such_package' is neither") == 1


def test_autocast_that_begins_inside_the_models_forward_is_seen(jobs):
    script = """
    model.forward = torch.autocast("cpu", torch.bfloat16)(model.forward)  # as Accelerate does
    train(10)
    """
    settings = traced(jobs.run(TRAINING, script))[0]["settings"]
    assert (settings["autocast"], settings["dtype"]) == (True, "bfloat16")
