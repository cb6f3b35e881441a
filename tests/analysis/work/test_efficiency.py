"""FLOPs, bytes, roofs and memory by kind, against published figures and torch's own counters."""

import json

import pytest

from envprof.analysis import hardware_use
from envprof.analysis.work import calls, roofs
from envprof.capture.compat import autograd_graph
from envprof.finish import cpu_roof
from envprof.reader.load import load_summary
from envprof.store.roof import DeviceModel
from tests.builds import needs_kineto
from tests.jobs import TRAINING
from tests.tracefile.builders import PUBLIC, kernel, launch, op, process, save


@pytest.mark.parametrize("name", ["h100-bert-stacks", "compile-triton"])
def test_flops_bytes_and_times_are_the_published_ones(name):
    if not (published := PUBLIC.parent / "efficiency" / "flops" / f"{name}.json").exists():
        pytest.skip(f"{published} is not there")
    found = load_summary([PUBLIC / name]).processes[0].efficiency
    for row in json.loads(published.read_text()):
        (ours,) = (
            each
            for each in found.operators
            if (each.name, each.input_shapes) == (row["op"], row["input_shapes"])
        )
        count = row["calls"]
        assert (ours.calls, ours.flops, ours.bytes) == (
            count,
            count * row["flops_per_call"],
            count * row["bytes_per_call"],
        )
        assert ours.time_us == pytest.approx(row["device_us_total"], abs=0.01)
        assert (ours.bound in ("compute", "memory", "launch"), 0 < ours.roof_share < 1) == (True, True)
    wasted = [each.wasted_us for each in found.operators]
    assert wasted == sorted(wasted, reverse=True)


@pytest.mark.parametrize(
    ("name", "capability", "units", "memory_gb", "source", "bfloat16"),
    [
        ("NVIDIA L40S", (8, 9), 142, 48, "table: L40S", 362e12),
        ("NVIDIA L4", (8, 9), 58, 24, "table: L4", 121e12),
        ("NVIDIA A100-PG509-200", (8, 0), 108, 42, "table: A100 40 GB", 312e12),
        ("NVIDIA H100 PCIe", (9, 0), 114, 85, "table: H100 PCIe", 756e12),
        ("AMD Radeon Graphics", (9, 0), 104, 68, "table: MI250, one die", 181e12),
        ("Tesla V100-SXM2-32GB", (7, 0), 80, 34, "table: V100", None),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", (8, 0), 14, 5, None, None),
        ("NVIDIA H100 NVL", (9, 0), 132, 99, None, None),
        ("NVIDIA H20", (9, 0), 78, 102, None, None),
        ("AMD Radeon Graphics", (10, 3), 2, 2, None, None),
    ],
)
def test_a_roof_needs_the_name_the_capability_and_the_units(
    name, capability, units, memory_gb, source, bfloat16
):
    major, minor = capability
    roof = roofs.of_device(
        DeviceModel(name=name, major=major, minor=minor, units=units, memory_bytes=memory_gb * 10**9)
    )
    assert (roof and roof.source, roof and roof.peak("bfloat16")) == (source, bfloat16)


def test_a_cpus_roof_is_measured_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cpu_roof, "_TIMEOUT_S", 200)
    measured = cpu_roof.of("a CPU")
    assert (1e9 < measured.flops_per_s < 1e13, 1e8 < measured.bytes_per_s < 1e12) == (True, True)
    monkeypatch.setattr(cpu_roof, "_PROGRAM", "raise SystemExit(1)")
    assert (cpu_roof.of("a CPU"), cpu_roof.of("another")) == (measured, None)


@pytest.mark.parametrize(
    "dims",
    [[[2, "x"], [3]], [[[2]], 5], [[-1, 2], [2, 2]], [[2**39] * 8] * 2, "none", [[]], [[0, 0], [0, 0]]],
)
def test_odd_shapes_cost_nothing_but_their_own_count(tmp_path, dims):
    names = (
        "mm",
        "addmm",
        "convolution",
        "convolution_backward",
        "_scaled_dot_product_flash_attention",
        "embedding",
        "mul",
    )
    args = {"Input Dims": dims, "Concrete Inputs": ["", "", "", "[0]", "[x", "[1]", "7", "", "0"]}
    events = [op(f"aten::{name}", 1000 * n, 900, **args) for n, name in enumerate(names)]
    found = process(tmp_path, [*events, op("aten::mm", 9000, 900, **{"Input Dims": [[2, 3], [3, 4]]})])
    assert (found.messages, 48 in [each.flops for each in found.efficiency.operators]) == ([], True)


MODEL = """
import json
from torch.utils.flop_counter import FlopCounterMode

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Conv2d(4, 8, 3, 2, 1), nn.ConvTranspose2d(8, 16, 2, 2)
        self.norm, self.mix = nn.LayerNorm(256), nn.Linear(256, 256)

    def forward(self, x):
        x = self.up(self.down(x).relu()).flatten(2)
        x = self.mix(self.norm(x)).tanh()  # most activations
        return x @ x.transpose(1, 2)

model, images = Model(), torch.randn(32, 4, 16, 16)
optimizer = torch.optim.Adam(model.parameters())

def step():
    optimizer.zero_grad()
    model(images).mean().backward()
    optimizer.step()

for _ in range(12):
    step()
"""
COUNTERS = """
from torch.distributed._tools.mem_tracker import MemTracker

with FlopCounterMode(display=False) as counter:
    model(images).mean().backward()
optimizer.zero_grad()
tracker = MemTracker()
tracker.track_external(model, optimizer, images)
with tracker:
    step()
sizes = tracker.get_tracker_snapshot("peak")[images.device]
peak = {kind if isinstance(kind, str) else kind.value: size for kind, size in sizes.items()}
print(json.dumps([counter.get_total_flops(), peak]))
"""


@needs_kineto
def test_a_live_job_agrees_with_torchs_counters(jobs):
    result = jobs.run(TRAINING, MODEL, COUNTERS, options={"peak_flops": "2e12"})
    flops, peak = json.loads(result.stdout)
    found, memory = result.process["efficiency"], result.process["memory_by_kind"]
    assert found["flops_per_step"] == pytest.approx(flops, rel=0.005)  # torch leaves out the bias
    assert (found["peak_source"], found["mfu"]) == (
        "peak_flops",
        pytest.approx(found["flops_per_s"] / 2e12, abs=1e-6),
    )
    assert 0 < found["uncounted_share"] < 1
    assert "of the peak (MFU)" in result.stderr.splitlines()[0]
    assert memory["parameters_bytes"] == peak["Parameter"]
    assert memory["optimizer_bytes"] == peak["Optstate"]
    # MemTracker calls the input "Other", and counts the gradients passing through backward as "Temp".
    assert memory["activations_bytes"] == pytest.approx(peak["Activation"] + peak["Other"], rel=0.1)
    source = (jobs.root / "job.py").read_text().splitlines()
    assert source[memory["lines"][0]["location"]["line"] - 1].endswith("# most activations")


@needs_kineto
@pytest.mark.parametrize("causal", [False, True])
def test_fused_attention_on_the_cpu_is_counted(jobs, causal):
    script = f"""
    q = nn.Parameter(torch.randn(2, 4, 32, 16))
    optimizer = Descent([q])
    for _ in range(9):
        nn.functional.scaled_dot_product_attention(q, q, q, is_causal={causal}).sum().backward()
        optimizer.step()
    """
    forward = 4 * 2 * 4 * 32 * 32 * 16
    assert jobs.run(TRAINING, script).process["efficiency"]["flops_per_step"] == 3.5 * forward / (1 + causal)


@pytest.mark.parametrize("is_shown", [False, True] if autograd_graph.SHOWS_SAVED_TENSORS else [False])
def test_after_running_out_of_memory_the_summary_leads_with_what_filled_it(jobs, is_shown):
    script = f"""
    from envprof.capture.compat import autograd_graph
    autograd_graph.SHOWS_SAVED_TENSORS &= {is_shown}
    model = nn.Sequential(nn.Linear(8, 4096), nn.Tanh(), nn.Linear(4096, 1))
    optimizer = Descent(model.parameters())
    train(3)
    loss = model(torch.ones(2048, 8)).sum()
    torch.empty(2**60, dtype=torch.uint8)
    """
    result = jobs.run(TRAINING, script, status=1)
    first, memory = result.summary["findings"][0], result.process["memory_by_kind"]
    assert (first["id"], first["severity"], memory["out_of_memory"]) == ("out-of-memory", "critical", True)
    if is_shown:
        assert memory["activations_bytes"] == 2048 * (4096 + 8) * 4
        assert "! The job ran out of memory, holding activations 33.6 MB" in result.stderr
    else:
        assert memory["activations_bytes"] is None
        assert first["message"].endswith("and activations, whose size this torch does not show")
    assert first["advice"].startswith("Use a smaller batch")


@pytest.mark.parametrize("profiler", ["pytorch", "legacy"])
def test_convolutions_are_counted_also_without_their_strides(jobs, profiler):
    script = """
    down, up = nn.Conv2d(3, 8, 3, stride=2), nn.ConvTranspose2d(8, 4, 2, stride=2)
    net = nn.Sequential(down, nn.ReLU(), up, nn.ReLU())
    with torch.no_grad():
        for _ in range(12):
            net(torch.ones(2, 3, 17, 17))
    """
    found = jobs.run("import torch\nfrom torch import nn\n", script, options={"profiler": profiler}).process[
        "efficiency"
    ]
    assert found["flops_per_step"] == 2 * 2 * 8 * 8 * (8 * 3 * 9 + 8 * 4 * 4)


def test_rules_see_a_long_traces_beginning_and_the_flops_are_of_all_of_it(tmp_path, monkeypatch):
    inputs = {"Input Dims": [[512, 512], [512, 512]], "Input type": ["double", "double"]}
    events = []
    for number in range(1, 401):
        events += [
            op("aten::mm", 1000 * number, 20, **inputs),
            launch(number, 1000 * number + 5),
            kernel("gemm", 1000 * number + 10, 990, number),
        ]
    path = save(tmp_path, events)
    monkeypatch.setattr(calls, "MAX_NODES", 100)
    from_whole_columns = load_summary([path])
    monkeypatch.setattr(hardware_use, "MAX_NODES", 100)
    summary = load_summary([path])
    assert summary == from_whole_columns
    assert "float64" in [finding.id for finding in summary.findings]
    assert [each.flops for each in summary.processes[0].efficiency.operators] == [400 * 2 * 512**3]
