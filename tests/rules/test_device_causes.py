"""The rules on what a device's kernels waste, on built traces and on public ones."""

import pytest

from envprof.reader.load import load_summary
from tests.tracefile.builders import PUBLIC, event, kernel, launch, op, region, save

A100 = {"id": 0, "name": "NVIDIA A100-SXM4-80GB", "computeMajor": 8, "computeMinor": 0, "numSms": 108}
V100 = {"id": 0, "name": "Tesla V100-SXM2-32GB", "computeMajor": 7, "computeMinor": 0, "numSms": 80}
HALF = "c10::BFloat16"


class Job:
    """Each call launches one kernel. The device runs them back to back, behind the host."""

    def __init__(self, host_us=10):
        self.events, self.host_us, self.now, self.free = [], host_us, 0, 0

    def call(self, name, kernel_us, *shapes, kernel_name="gemm", dtype=HALF, line=7, **args):
        number, inputs = (
            len(self.events) + 1,
            {"Input Dims": list(shapes), "Input type": [dtype] * len(shapes)},
        )
        start = max(self.now + 6, self.free)
        self.events += [
            event("python_function", f"model.py({line}): forward", self.now, self.host_us),
            op(name, self.now + 1, 7, **(inputs if shapes else {}), **args),
            launch(number, self.now + 2, 3),
            kernel(kernel_name, start, kernel_us, number),
        ]
        self.now, self.free = self.now + self.host_us, start + kernel_us
        return self

    def product(self, kernel_us=600):
        return self.call("aten::mm", kernel_us, [4096, 4096], [4096, 4096], line=3)

    def inside(self, name, work):
        began = self.now
        work()
        self.events.append(region(name, began, self.now - began))

    def runtime(self, name, duration_us):
        self.now = max(self.now, self.free) + 5
        self.events.append(launch(10_000 + len(self.events), self.now, duration_us, name=name))
        self.now += duration_us

    def summary(self, folder, device=A100):
        folder.mkdir(exist_ok=True)
        events = [region("ProfilerStep#1", 0, self.now), *self.events]
        return load_summary(
            [save(folder, events, deviceProperties=[device | {"totalGlobalMem": 85 * 10**9}])]
        )


def attention(job, fixed):
    heads = [8, 16, 2048, 64]
    if fixed:
        return job.call("aten::_scaled_dot_product_flash_attention", 900, heads, heads, heads)
    job.call("aten::bmm", 1500, [128, 2048, 64], [128, 64, 2048])
    job.call("aten::softmax", 2500, [128, 2048, 2048], kernel_name="softmax")
    return job.call("aten::bmm", 1500, [128, 2048, 2048], [128, 2048, 64])


def updates(job, fixed):
    def work():
        for _ in range(1 if fixed else 120):
            job.call("aten::_fused_adam_" if fixed else "aten::add_", 12, [64], kernel_name="update")

    job.inside("Optimizer.step#Adam.step", work)


def churn(job, fixed):
    for name in [] if fixed else ["cudaFree"] * 5 + ["cudaMalloc"] * 5:
        job.runtime(name, 150)
    job.product()


def data_parallel(job, fixed):
    copying = lambda: job.call("Broadcast", 900, kernel_name="ncclBroadcast")  # noqa: E731
    job.inside(
        "DistributedDataParallel.forward" if fixed else "DataParallel.forward",
        job.product if fixed else copying,
    )


def collectives(job, fixed):
    for _ in range(1 if fixed else 60):
        size = {"In msg nelems": 60 * 256 if fixed else 256}
        job.call("record_param_comms", 25, kernel_name="ncclKernel_AllReduce", **size)
        job.events[-3]["args"]["dtype"] = "Float"


CASES = {
    "unfused-attention": attention,
    "misaligned-products": lambda job, fixed: job.call(
        "aten::mm", 700 if fixed else 2400, [4096, 4096], [4096, 4096 + (not fixed)]
    ),
    "small-products": lambda job, fixed: job.call(
        "aten::mm", 100 if fixed else 2000, [128, 262144], [262144, 256]
    ),
    "full-precision": lambda job, fixed: job.call(
        "aten::mm",
        7000,
        [4096, 4096],
        [4096, 4096],
        dtype="float",
        kernel_name="gemm_tf32f32" if fixed else "ampere_sgemm_128x64_nn",
    ),
    "pointwise-chains": lambda job, fixed: [
        job.call("aten::mul", 300, [2**24], kernel_name="vectorized_elementwise_kernel")
        for _ in range(2 if fixed else 6)
    ],
    "layout-conversions": lambda job, fixed: job.call(
        "aten::cudnn_convolution", 500, kernel_name="conv" if fixed else "nchwToNhwcKernel"
    ),
    "unfused-optimizer": updates,
    "allocator-churn": churn,
    "data-parallel": data_parallel,
    "small-collectives": collectives,
}


@pytest.mark.parametrize("rule", CASES)
def test_the_waste_is_found_with_its_gain_and_is_gone_after_the_repair(tmp_path, rule):
    found = {}
    for fixed in (False, True):
        CASES[rule](job := Job().product(), fixed)
        found[fixed] = {each.id: each for each in job.summary(tmp_path / str(fixed)).findings}
    finding = found[False][rule]
    assert (finding.severity != "info", finding.speedup >= 1.2, bool(finding.fix.change)) == (
        True,
        True,
        True,
    )
    assert rule == "allocator-churn" or finding.location.line == 7
    assert rule not in found[True]


def test_waste_on_a_device_that_is_not_the_limit_gains_nothing(tmp_path):
    job = Job(host_us=20_000).product()
    CASES["misaligned-products"](job, False)
    job.product(10)  # the host is still at work when the misaligned product ends
    found = next(each for each in job.summary(tmp_path).findings if each.id == "misaligned-products")
    assert (found.severity, found.speedup, "gains little here" in found.advice) == ("info", 1, True)


def test_a_device_without_tf32_is_not_told_to_use_it(tmp_path):
    CASES["full-precision"](job := Job(), False)
    (found,) = job.summary(tmp_path, V100).findings
    assert (found.severity, found.fix.id, "TF32" in found.message) == ("info", "autocast", False)


def test_a_replay_that_misses_the_measured_time_predicts_nothing(tmp_path):
    job = Job().product()
    job.free += 5000  # the device waits for something that the trace does not show
    summary = attention(job, False).summary(tmp_path)
    found = next(each for each in summary.findings if each.id == "unfused-attention")
    assert summary.processes[0].critical_path.error < -0.05
    assert (found.speedup, "cannot be predicted" in found.advice) == (None, True)


def test_the_critical_path_tells_the_host_from_the_device(tmp_path):
    on_device, on_host = (
        Job(host_us).product().product().product().summary(tmp_path / str(host_us)) for host_us in (10, 5000)
    )
    assert on_device.processes[0].critical_path.shares["compute"] > 0.98
    assert on_host.processes[0].critical_path.shares["host"] > 0.9


def test_a_wait_for_work_from_before_the_trace_is_not_the_hosts_fault(tmp_path):
    job = Job()
    job.events += [
        launch(900, 0, 2, name="cudaMemcpyAsync"),
        kernel("Memcpy HtoD", 3, 2, 900, cat="gpu_memcpy"),
    ]
    job.events += [
        launch(901, 6, 100_000, name="cudaMemcpy"),
        kernel("Memcpy DtoH", 100_000, 4, 901, cat="gpu_memcpy"),
    ]
    job.now = job.free = 100_010
    for _ in range(12):
        job.product(200)
    summary = job.summary(tmp_path)
    assert summary.findings == []
    assert [message.id for message in summary.processes[0].messages] == ["trace-earlier-work"]


def test_a_job_that_replays_graphs_is_not_told_to_try_them(tmp_path):
    job = Job(host_us=400)
    for _ in range(20):
        job.product(10)
    job.events[2]["name"] = "cudaGraphLaunch"
    (found,) = job.summary(tmp_path).findings
    assert (found.id, "graphs" in found.advice, "shorter" in found.advice) == ("device-idle", False, False)
    assert found.location.line == 3


def test_launches_under_graph_capture_miss_no_kernel(tmp_path):
    job = Job().product()
    for name in ("cudaStreamBeginCapture", "cudaLaunchKernel", "cudaLaunchKernel", "cudaStreamEndCapture"):
        job.runtime(name, 2)
    process = job.summary(tmp_path).processes[0]
    assert (process.messages, process.trace.launches_without_kernel) == ([], 0)


def public(name):
    if not (path := PUBLIC.parent / name).exists():
        pytest.skip(f"the public traces are not in {PUBLIC.parent}")
    return load_summary([path])


@pytest.mark.parametrize(
    ("name", "rule", "share"),
    [
        ("efficiency/faults/h100-owlv2.json.gz", "unfused-attention", 0.869),
        ("efficiency/faults/h100-owlv2.json.gz", "misaligned-products", 0.405),
        ("efficiency/faults/mi300-qwen.json.gz", "pointwise-chains", 0.316),
        ("efficiency/faults/gfx942-mm-4097.json.gz", "misaligned-products", 1),
        ("efficiency/faults/gfx942-mm-few-tiles.json.gz", "small-products", 1),
        ("traces/h100-bert-stacks", "misaligned-products", 0.133),
        ("traces/mi210-gpu-only", "layout-conversions", 0.154),
        ("traces/a100-ddp-nccl", "layout-conversions", 0.092),
    ],
)
def test_public_traces_get_their_known_faults(name, rule, share):
    (found,) = (each for each in public(name).findings if each.id == rule)
    assert found.share == pytest.approx(share, abs=0.005)


def test_kernels_that_share_only_an_external_id_with_their_launch_get_their_operator():
    (process,) = public("efficiency/faults/gfx942-mm-4097.json.gz").processes
    product = next(each for each in process.operators if each.name == "aten::mm")
    assert (process.messages, product.self_device_us) == ([], pytest.approx(3672))


def test_device_time_from_before_the_trace_is_mentioned():
    (message,) = public("efficiency/faults/mi300-qwen.json.gz").processes[0].messages
    assert (message.id, message.text[:3]) == ("trace-earlier-work", "31%")


def test_kernels_are_called_shorter_than_their_launches_only_if_they_are():
    assert "shorter" not in public("traces/a100-ddp-nccl").findings[0].advice
    assert "shorter" in public("traces/h100-bert-stacks").findings[0].advice
