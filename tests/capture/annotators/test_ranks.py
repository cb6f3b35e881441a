"""Collectives and the parallel layout of a real two-process gloo job, with a DDP model and sharded ones."""

import sys

import pytest
import torch

from envprof.reader.load import load_summary
from envprof.report import csv, html, markdown, text
from tests.builds import CPU_BUILD
from tests.capture.annotators.common import ALL, keyed, overlapping
from tests.jobs import QUICK_OPTIMIZER, Jobs

pytestmark = pytest.mark.xdist_group("detail-ranks")
OLD_TORCH = torch.__version__ < "2.8"
needs_new_torch = pytest.mark.skipif(OLD_TORCH, reason="FSDP2 needs a GPU, and gloo has no flight recorder")

START = (
    """
import os, torch, torch.distributed as dist
from torch import nn
torch.manual_seed(0)
torch.set_num_threads(1)
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", init_method=os.environ["MEETING"], rank=rank, world_size=2)
"""
    + QUICK_OPTIMIZER
)
# On groups of its own, 1 and 2. The sharded models use the default group, 0.
DDP = """
data = dist.new_group([0, 1], group_desc="data")
metrics = dist.new_group([0, 1], group_desc="metrics")
model = nn.parallel.DistributedDataParallel(nn.Linear(8, 16), process_group=data, bucket_cap_mb=3)
print(model._get_ddp_logging_data()["total_parameter_size_bytes"])

def replicated_step():
    model(torch.ones(2, 8)).sum().backward()
    pending = [dist.all_reduce(torch.ones(n).double(), group=metrics, async_op=True) for n in (10, 90)]
    pending.append(dist.all_reduce(torch.ones(1), group=data, async_op=True))
    for work in pending:
        work.wait()
    dist.all_gather([torch.ones(7), torch.ones(7)], torch.ones(7), group=data)
    dist.broadcast(torch.ones(3, dtype=torch.int64), 0, group=data)
    if torch.__version__ >= "2.8":
        dist.reduce_scatter(torch.ones(6), [torch.ones(6), torch.ones(6)], group=data)
    else:  # gloo has only this form
        dist.reduce_scatter_tensor(torch.ones(6), torch.ones(12), group=data)
    (dist.send if rank else dist.recv)(torch.ones(5, dtype=torch.bfloat16), 1 - rank)
    dist.barrier(group=data)
"""
SHARDED = """
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

class Split(nn.Sequential): pass

sharded = nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 4))
mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("dp",))
if torch.__version__ >= "2.8":
    fully_shard(sharded[0], mesh=mesh)
    fully_shard(sharded, mesh=mesh)
split = Split(nn.Linear(4, 6, bias=False), nn.Linear(6, 4, bias=False))
plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
parallelize_module(split, init_device_mesh("cpu", (2,), mesh_dim_names=("tp",)), plan)
flat = FullyShardedDataParallel(nn.Linear(4, 2), device_id=torch.device("cpu"))
optimizer = Descent([*sharded.parameters(), *split.parameters(), *flat.parameters()])
for _ in range(6):
    optimizer.zero_grad()
    replicated_step()
    flat(split(sharded(torch.ones(2, 8)))).sum().backward()
    optimizer.step()
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    jobs = Jobs(folder)
    options = {**ALL, "output_path": str(folder / "cwd0" / "envprof-runs"), "run_id": "both"}
    env = {
        "WORLD_SIZE": "2",
        "MEETING": f"file://{folder}/meeting",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    started = [jobs.start(START, DDP, SHARDED, options=options, env={**env, "RANK": rank}) for rank in "01"]
    try:
        results = [jobs.wait(process) for process in started]
    finally:
        started[1].kill()
    assert not [result.stderr for result in results if "internal error" in result.stderr]
    return results[0]


def amounts(process, *groups):
    rows = keyed(process["detail"]["collectives"], "name", "group")
    return {key: (row["calls"], row["size_bytes"]) for key, row in rows.items() if key[1] in groups}


def test_a_collective_has_its_calls_and_bytes_even_if_its_group_is_unknown(run):
    group = None if OLD_TORCH else "1"
    size_bytes = None if OLD_TORCH and not CPU_BUILD else 3 * 3 * 8
    assert amounts(run.rebuilt()["processes"][0], group)["broadcast", group] == (3, size_bytes)


@needs_new_torch
@pytest.mark.parametrize("rank", [0, 1])
def test_each_collective_has_its_calls_bytes_time_and_group(run, rank):
    process = run.rebuilt()["processes"][rank]
    gradient_bytes = int(run.stdout)
    assert gradient_bytes == (8 * 16 + 16) * 4
    assert amounts(process, "1", "2", None) == {
        ("all_reduce", "1"): (6, 3 * (gradient_bytes + 4)),
        ("all_reduce", "2"): (6, 3 * 100 * 8),
        ("all_gather", "1"): (3, 3 * 7 * 4),
        ("broadcast", "1"): (3, 3 * 3 * 8),
        ("reduce_scatter", "1"): (3, 3 * 12 * 4),
        ("send" if rank else "recv", None): (3, 3 * 5 * 2 if CPU_BUILD else None),
        ("barrier", "1"): (3, None),
    }
    rows, operators = process["detail"]["collectives"], process["operators"]
    assert {row["group_size"] for row in rows if row["group"]} == {2}
    for column, prefix in [("total_us", "gloo:"), ("host_us", "c10d::")]:
        expected_us = sum(row["total_cpu_us"] for row in operators if row["name"].startswith(prefix))
        assert sum(row[column] for row in rows) == pytest.approx(expected_us)


def test_the_layout_of_ddp(run):
    found = run.rebuilt()["processes"][1]["detail"]["parallelism"]
    strategy = found["strategies"][0]
    settings = strategy["settings"]
    assert (strategy["name"], settings["group"], settings["bucket_bytes_cap"]) == ("DDP", "1", 3 * 2**20)
    assert [tuple(group.values()) for group in found["groups"]] == [
        ("0", "default_pg", "gloo", 2, "0-1"),
        ("1", "data", "gloo", 2, "0-1"),
        ("2", "metrics", "gloo", 2, "0-1"),
    ]
    parameters = found["parameters"][0]
    assert (parameters["placement"], parameters["local_bytes"]) == ("replicated", int(run.stdout))


def test_async_ranges_nest_in_the_saved_trace(run):
    for process in run.rebuilt()["processes"]:
        for window in process["windows"]:
            assert overlapping(run.trace(window)["traceEvents"]) == []


@needs_new_torch
def test_the_layout_of_sharded_models(run):
    for process in run.rebuilt()["processes"]:
        found = process["detail"]["parallelism"]
        units = {strategy["name"]: strategy["settings"].get("units") for strategy in found["strategies"]}
        assert units == {"DDP": None, "FSDP2": 2, "DTensor": None, "FSDP": 1}
        assert [(mesh["shape"], mesh["dimensions"]) for mesh in found["meshes"]] == [
            ([2], ["dp"]),
            ([2], ["tp"]),
        ]
        assert [
            (g["placement"], g["tensors"], g["elements"], g["local_elements"]) for g in found["parameters"]
        ] == [
            ("replicated", 2, 144, 144),
            ("dp=Shard(0)", 4, 212, 106),
            ("tp=Shard(0)", 1, 24, 12),
            ("tp=Shard(1)", 1, 24, 12),
            ("flat shard", 1, 10, 5),
        ]


@needs_new_torch
def test_the_collectives_of_sharded_models(run):
    for process in run.rebuilt()["processes"]:
        assert amounts(process, "0") == {
            # Each rank sends its half. The inner unit is gathered again for backward, and the roots are not.
            ("all_gather", "0"): (3 * 4, 3 * (2 * 72 + 34 + 5) * 4),
            ("reduce_scatter", "0"): (3 * 3, 3 * (144 + 68 + 10) * 4),
            # The split model's output, and the gradient of its input.
            ("all_reduce", "0"): (3 * 2, 3 * 2 * (2 * 4) * 4),
        }


@needs_new_torch
@pytest.mark.parametrize("report", [text, csv, markdown, html])
def test_every_report_shows_them(run, report):
    shown = report.render(load_summary([run.run_path]))
    for expected in ("reduce_scatter", "FSDP2", "units=2", "default_pg", "tp=Shard(1)", "flat shard"):
        assert expected in shown
    assert ("meshes" if report is csv else "Device meshes") in shown
