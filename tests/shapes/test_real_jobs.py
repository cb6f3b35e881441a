"""Jobs that are more than ordinary steps, with real parts. benchmarks/accounting.py checks their times."""

import json
import signal
import time
import urllib.request

import pytest
from jupyter_client.manager import start_new_kernel

from envprof.reader.load import load_summary
from tests.jobs import TRAINING, message_ids

PARTS = ("startup", "steps", "evaluation", "idle", "after", "envprof")


def wall_of(process):
    wall = process["wall"]
    assert min(wall[f"{part}_us"] for part in PARTS) >= 0
    assert sum(wall[f"{part}_us"] for part in PARTS) == pytest.approx(wall["total_us"], rel=1e-6)
    assert wall["total_us"] == process["elapsed_us"]
    return wall


def test_rollouts_of_stable_baselines3(jobs):
    script = """
    from stable_baselines3 import PPO
    PPO("MlpPolicy", "CartPole-v1", n_steps=512, batch_size=128, n_epochs=2, seed=0).learn(4 * 512)
    """
    process = jobs.run(script).process
    found = process["evaluation"]
    assert (process["steps"]["count"], process["steps"]["with_evaluation"]) == (32, 4)
    assert (found["kind"], found["batch_size"], found["calls"] >= 4 * 512) == ("rollouts", 1, True)
    assert wall_of(process)["evaluation_us"] == pytest.approx(found["total_us"], rel=0.01)
    assert process["throughput"]["samples_per_step"] == 128


def test_a_long_evaluation_gets_its_lines_and_operators(jobs):
    script = """
    from envprof.capture.tracing import timing
    timing._EVALUATION_NS = timing._EVALUATION_SHARE = 0
    train(12)
    with torch.no_grad():
        while not any(os.path.exists(f"{folder}/traced-evaluation") for folder, _, _ in os.walk(".")):
            for _ in range(20):
                model(torch.ones(512, 8)).cumsum(0)  # evaluates
    """
    process = jobs.run(TRAINING, script).process
    found, source = process["evaluation"], (jobs.root / "job.py").read_text().splitlines()
    assert (found["kind"], found["after_us"]) == ("evaluation", found["total_us"])
    assert "aten::cumsum" in [operator["name"] for operator in found["operators"]]
    assert any(source[line["location"]["line"] - 1].endswith("# evaluates") for line in found["lines"])
    assert wall_of(process)["evaluation_us"] > 0


@pytest.mark.parametrize(("trains", "with_evaluation"), [(True, 33), (False, 0)])
def test_with_updates_by_hand_every_evaluation_batch_is_recognised(jobs, trains, with_evaluation):
    script = """
    import sys, torch
    model = torch.nn.Linear(8, 1)
    for epoch in range(3):
        for _ in range(10 * (sys.argv[1] == "True")):
            model(torch.ones(4, 8)).sum().backward()
        with torch.no_grad():
            for _ in range(11):
                model(torch.ones(4, 8))
    """
    process = jobs.run(script, args=[str(trains)]).process
    assert (process["steps"]["with_evaluation"], bool(process["evaluation"])) == (with_evaluation, trains)
    wall_of(process)


def test_a_model_in_eval_mode_is_being_evaluated_even_with_gradients(jobs):
    script = """
    train(12)
    model.eval()
    [model(torch.ones(4, 8)) for _ in range(8)]
    model.train()
    train(12)
    """
    assert jobs.run(TRAINING, script).process["steps"]["with_evaluation"] == 1


def test_each_trial_of_optuna_is_a_segment(jobs):
    script = """
    import optuna
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    def objective(trial):
        global model, optimizer
        model = nn.Sequential(nn.Linear(8, trial.suggest_int("width", 1, 4096)), nn.LazyLinear(1))
        model(torch.ones(1, 8))
        optimizer = Descent(model.parameters())
        train(20)
        optimizer = Descent(model.parameters(), 0.001)  # the same model goes on
        train(10)
        return 0

    study = optuna.create_study()
    for width in (4, 16, 64):
        study.enqueue_trial({"width": width})
    study.optimize(objective, n_trials=3)
    """
    process = jobs.run(TRAINING, script).process
    rows = [
        (each["first_step"], each["count"], each["model"], each["parameters"]) for each in process["segments"]
    ]
    assert rows == [(30 * n, 30, "Sequential", 10 * width + 1) for n, width in enumerate((4, 16, 64))]
    assert process["segments"][0]["operators"]
    wall_of(process)


@pytest.mark.parametrize(
    ("script", "samples", "tokens", "shape"),
    [
        ("[net(torch.ones(6, 8)).sum().backward() for _ in range(3)]", 18, False, [6, 8]),
        ("words(torch.ones(5, 7, dtype=torch.long)).sum().backward()", 5, True, [5, 7]),
        ("recurrent(torch.ones(9, 4, 8))[0].sum().backward()", None, False, None),
        ("net(torch.ones(8)).sum().backward()", None, False, None),
    ],
    ids=["accumulation", "tokens", "time first", "no batch"],
)
def test_throughput_is_null_where_the_batch_cannot_be_told(jobs, script, samples, tokens, shape):
    setup = """
    net, words, recurrent = nn.Linear(8, 1), nn.Embedding(3, 4), nn.GRU(8, 8)
    optimizer.step = None
    import envprof
    for _ in range(12):
        {}
        envprof.step()
    """
    result = jobs.run(TRAINING, setup.format(script), options={"profiler": "simple"})
    found = result.process["throughput"]
    assert (found and found["samples_per_step"], found and found["batch_shape"]) == (samples, shape)
    if found:
        assert found["samples_per_s"] == pytest.approx(
            samples * 1e6 / result.process["steps"]["mean_us"], rel=1e-3
        )
        assert found["tokens_per_s"] == (
            pytest.approx(7 * found["samples_per_s"], rel=1e-3) if tokens else None
        )
        assert result.summary["throughput"] == found
        assert "samples/s" in result.stderr.splitlines()[0]


SERVER = """
import socket, threading, fastapi, torch, uvicorn

class Model(torch.nn.Linear):
    def forward(self, x, meet):
        if meet:
            pair.wait(200)
        return super().forward(x)

model, pair, app = Model(8, 1), threading.Barrier(2), fastapi.FastAPI()

@app.get("/")
def answer(meet: bool):
    with torch.no_grad():
        return model(torch.ones(4, 8), meet).sum().item()

listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
"""


@pytest.mark.parametrize("at_once", [1, 2])
def test_a_server_counts_calls_and_reports_when_it_is_stopped(jobs, at_once):
    from concurrent.futures import ThreadPoolExecutor

    server = jobs.start(SERVER)
    try:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/?meet={at_once > 1}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with ThreadPoolExecutor(at_once) as clients:
            for _ in range(3):
                list(clients.map(lambda _: opener.open(url, timeout=200).read(), range(10)))
                time.sleep(0.5)
        server.send_signal(signal.SIGTERM)
    finally:
        result = jobs.wait(server, -signal.SIGTERM)
    process, wall = result.process, wall_of(result.process)
    assert (process["status"], process["steps"]["count"], process["serving"]["max_concurrency"]) == (
        "terminated",
        30,
        at_once,
    )
    assert process["steps"]["phase_share"]["forward"] == 1
    assert wall["idle_us"] > 0
    assert [each["id"] for each in result.summary["findings"] if each["severity"] != "info"] == []
    assert ("operators-withheld" in message_ids(process), process["operators"] is None) == (
        at_once > 1,
        at_once > 1,
    )
    assert "30 calls in" in result.stderr


def test_a_notebook_is_idle_between_its_cells(tmp_path, monkeypatch):
    monkeypatch.setenv("PROF_OPTIONS", json.dumps({"start": True, "output_path": str(tmp_path)}))
    manager, client = start_new_kernel(startup_timeout=200, cwd=tmp_path)
    try:
        for cell in (TRAINING, "train(20)", "train(20)", "train(20)"):
            assert client.execute_interactive(cell, timeout=200)["content"]["status"] == "ok"
            time.sleep(1.2)
    finally:
        client.stop_channels()
        manager.shutdown_wait_time = 200
        manager.shutdown_kernel()
    summary = load_summary([tmp_path])
    (process,) = summary.processes
    assert [each.id for each in summary.findings if each.severity != "info"] == []
    assert (process.steps.count, process.serving, process.wall.idle_us > 2e6) == (60, None, True)
