"""On a real CUDA or ROCm device: `pytest -m gpu`."""

import json
import os
import pickle
import shutil
import subprocess

import pytest
import torch

from tests.jobs import QUICK_OPTIMIZER, message_ids

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")]

# Forward is one large product, whose launch takes far less time than its work.
JOB = (
    "import os, torch\n"
    + QUICK_OPTIMIZER
    + """
assert not torch.cuda.is_initialized()
torch.manual_seed(0)
large = torch.randn(4096, 4096, device="cuda")

class Model(torch.nn.Linear):
    def forward(self, x):
        large @ large
        return super().forward(x)

model = Model(8, 1, device="cuda")
optimizer = Descent(model.parameters())

def train(steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(large[:4, :8]).square().mean()
        loss.backward()
        optimizer.step()
        value = loss.item()
    print(value.hex())
"""
)


def test_kernels_phases_and_memory_are_recorded_and_the_result_is_the_same(jobs):
    result = jobs.run(JOB, "train(30)")
    assert result.stdout == jobs.run(JOB, "train(30)", options=False).stdout
    process = result.process
    product = next(found for found in process["operators"] if found["name"] == "aten::mm")
    (device,) = process["devices"]
    assert process["device"] == "cuda"
    assert product["self_device_us"] > 0.5 * device["busy_us"] > 0
    forward = next(phase for phase in process["profiles"]["device_phases"] if phase["name"] == "forward")
    assert forward["mean_us"] == pytest.approx(product["self_device_us"] / 3, rel=0.5)
    assert forward["share"] == process["steps"]["phase_share"]["forward"] > forward["host_share"]
    assert process["profiles"]["device_memory"]["peak_allocated_bytes"] >= 2 * 4096 * 4096 * 4


def test_the_device_options_switch_kernels_and_events_off(jobs):
    process = jobs.run(
        JOB, "train(8)", options={"enable_cuda_profiling": False, "sync_enable": False}
    ).process
    assert not process["devices"]
    assert process["profiles"]["device_phases"] is None


def test_ordinary_steps_never_wait_for_the_device(jobs):
    source = """
        train(6)
        torch.cuda.synchronize()
        torch.cuda._sleep(10**10)
        for _ in range(5):
            optimizer.zero_grad()
            model(large[:4, :8]).square().mean().backward()
            optimizer.step()
        print(torch.cuda.current_stream().query())
    """
    assert jobs.run(JOB, source).stdout.splitlines()[-1] == "False"


def test_a_job_that_never_uses_the_device_can_still_hide_it(jobs):
    source = """
        import os, torch
        model = torch.nn.Linear(2, 2)
        for _ in range(8):
            model(torch.ones(2))
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""
        print(torch.cuda.is_initialized(), torch.cuda.is_available())
    """
    assert jobs.run(source).stdout == "False False\n"


def test_a_program_with_no_steps_has_its_kernels(jobs):
    source = "import time\nfor _ in range(100): (large @ large).sum().item(), time.sleep(0.01)"
    assert jobs.run(JOB, source).process["devices"][0]["kernels"]


def test_graphs_are_captured_and_replayed_across_windows(jobs):
    source = """
        import envprof
        x = large[:4, :8].clone()
        with torch.no_grad():
            model(x), envprof.step()
            torch.cuda.synchronize()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                y = model(x)
                envprof.step()
            for _ in range(20):
                graph.replay(), envprof.step()
        print(y.sum().item().hex())
    """
    result = jobs.run(JOB, source, options={"schedule": {"repeat": 3}})
    assert result.stdout == jobs.run(JOB, source, options=False).stdout
    assert not {"internal-error", "device-clock-off"} & set(message_ids(result.process))


def test_running_out_of_memory_saves_the_allocators_state(jobs):
    result = jobs.run(JOB, "train(2)\ntorch.empty(2**42, device='cuda')", status=1)
    saved = result.run_path / result.process["path"] / "out-of-memory" / "snapshot.pickle"
    assert sum(segment["total_size"] for segment in pickle.loads(saved.read_bytes())["segments"]) >= 2**26


@pytest.mark.skipif(not shutil.which("nsys"), reason="needs Nsight Systems")
def test_nsight_gets_the_scheduled_steps(jobs):
    launcher = ["nsys", "profile", "-o", "job", "--capture-range=cudaProfilerApi", "--capture-range-end=stop"]
    result = jobs.run(JOB, "train(8)", launcher=launcher)
    command = [
        "nsys",
        "stats",
        "--report",
        "nvtx_sum",
        "--format",
        "json",
        "--output",
        "sums",
        "job.nsys-rep",
    ]
    subprocess.run(command, cwd=result.folder, check=True)
    (sums,) = [file for file in os.listdir(result.folder) if file.startswith("sums")]
    ranges = {row["Range"].lstrip(":") for row in json.loads((result.folder / sums).read_text())}
    assert {"ProfilerStep#2", "ProfilerStep#4", "forward"} <= ranges
    assert "nsight" in message_ids(result.process)
