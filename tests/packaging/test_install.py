"""A plain install is all it takes, and an uninstall takes it all back."""

import gzip
import json
import shutil

import pytest

TRAINING = """
import torch
model = torch.nn.Linear(8, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(7):
    optimizer.zero_grad()
    model(torch.ones(4, 8)).sum().backward()
    optimizer.step()
print("done")
"""
PRODUCTS = """
import torch
matrix = torch.ones(64, 64)
for _ in range(3):
    matrix @ matrix
print("done")
"""
# The default schedule records three of the seven steps.
EXPECTED = {TRAINING: (7, "aten::addmm", 3), PRODUCTS: (0, "aten::mm", 3)}
BRACES, ANGLES = '{"start":true}', '<"start":true>'


def check_job_is_profiled(env, script, options):
    steps, operator, calls = EXPECTED[script]
    (env.work / "train.py").write_text(script)
    done = env.python("train.py", PROF_OPTIONS=options)
    assert done.stdout == "done\n"
    assert "envprof: train.py" in done.stderr
    assert ("7 steps" if steps else operator) in done.stderr
    run = env.work / "envprof-runs" / "latest"
    (process,) = json.loads((run / "summary.json").read_text())["processes"]
    assert (process["status"], process["steps"]["count"]) == ("finished", steps)
    assert [row["calls"] for row in process["operators"] if row["name"] == operator] == [calls]
    traces = [run / window["trace"] for window in process["windows"] if window["in_tables"]]
    events = [
        event for trace in traces for event in json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    ]
    assert sum(event.get("name") == operator for event in events) == calls
    assert str(run.resolve()) in env.envprof("list").stdout
    shutil.rmtree(run.parent)


@pytest.mark.parametrize(
    ("route", "jobs"),
    [
        ("wheel", [(TRAINING, BRACES), (TRAINING, ANGLES), (PRODUCTS, BRACES), (PRODUCTS, ANGLES)]),
        ("git", [(PRODUCTS, BRACES)]),
        ("editable", [(PRODUCTS, ANGLES)]),
    ],
    ids=["wheel", "git", "editable"],
)
def test_install_profile_uninstall(route, jobs, env, wheel, source):
    before = env.files()
    env.install(*{"wheel": [wheel], "git": [f"git+{source.as_uri()}"], "editable": ["-e", source]}[route])
    home = source if route == "editable" else env.site_packages
    assert env.python("-c", "import envprof; print(envprof.__path__[0])").stdout == f"{home / 'envprof'}\n"

    for off in ({}, {"PROF_OPTIONS": ""}):
        assert "envprof" not in env.python("-X", "importtime", "-c", "pass", **off).stderr
    assert env.is_armed(PROF_OPTIONS="1")
    assert env.is_armed("-I", PROF_OPTIONS="1")
    for script, options in jobs:
        check_job_is_profiled(env, script, options)

    env.python("-m", "pip", "uninstall", "--yes", "envprof")
    assert env.files() == before
    assert not env.is_armed(PROF_OPTIONS="1")


def test_the_start_file_does_what_the_pth_file_does(env, wheel):
    env.install(wheel)
    (env.site_packages / "envprof.pth").unlink()
    # As PEP 829 has `site` do it, on interpreters that do not yet.
    entry_point = (env.site_packages / "envprof.start").read_text().strip()
    program = f"import pkgutil, sys; pkgutil.resolve_name({entry_point!r})(); print('envprof' in sys.modules)"
    assert env.python("-c", program).stdout == "False\n"
    assert env.python("-c", program, PROF_OPTIONS="1").stdout == "True\n"
