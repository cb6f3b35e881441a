"""Made-up traces with known answers, for what a CPU job cannot show."""

import pytest

from envprof.analysis.trace.numbers import analyse
from envprof.summary.detail import Collective, LiveBlocks, OperatorMemory
from tests.tracefile.builders import by_name, event, kernel, launch, op, region, save, training_step

NODE = "autograd::engine::evaluate_function: "


@pytest.fixture
def detail(tmp_path):
    return lambda *files: (
        analyse([save(tmp_path, events, f"{number}.json") for number, events in enumerate(files)]).extras
    )


def memory(ts, size, address, total=None, *, cuda=False, tid=1):
    args = {"Bytes": size, "Addr": address, "Total Allocated": total, "Device Type": int(cuda)}
    args = {key: value for key, value in args.items() if value is not None} | {"Device Id": cuda - 1}
    return {"ph": "i", "name": "[memory]", "pid": 100, "tid": tid, "ts": ts, "args": args}


def python(name, ts, dur, **rest):
    return event("python_function", name, ts, dur, **rest)


def numbered(name, ts, dur, sequence, **rest):
    return op(name, ts, dur, **{"Sequence number": sequence}, **rest)


def inputs(*dims, types=()):
    return {"Input Dims": list(dims), "Input type": list(types)}


def test_a_plain_trace_has_no_detail(detail):
    assert detail([op("aten::mm", 0, 5), region("mine", 10, 5)]) is None


def test_the_flop_rate_is_by_device_time_where_there_is_some(detail):
    (rate,) = detail(training_step()).flops
    assert (rate.name, rate.flops, rate.time_us, rate.flops_per_s) == ("aten::mm", 128, 50, 128 / 50e-6)


def test_an_overload_counts_under_its_callers_shapes_and_files_add_up(detail):
    events = [
        op("aten::sum", 0, 10, **inputs([4], [])),
        op("aten::sum", 1, 8, **inputs([4], [], [])),
        launch(1, 2),
        kernel("reduce", 20, 7, 1),
    ]
    groups = detail(
        events, [op("aten::sum", 0, 3, **inputs([5])), op("aten::sum", 5, 1, **inputs([4], []))]
    ).shapes
    assert [(g.shapes, g.calls, g.self_cpu_us, g.total_cpu_us, g.self_device_us) for g in groups] == [
        ("[[4], []]", 2, 10, 11, 7),
        ("[[5]]", 1, 3, 3, 0),
    ]


def test_a_device_knows_what_was_there_before(detail):
    (found,) = detail(
        [
            op("aten::conv2d", 0, 100),
            op("aten::empty", 10, 5),
            memory(12, 300, 1, 1300, cuda=True),
            memory(20, 50, 2, 1350, cuda=True),
            memory(30, -300, 1, 1050, cuda=True),
            memory(200, -1000, 9, 50, cuda=True),
        ]
    ).memory
    assert (found.device, found.allocated_bytes, found.freed_bytes) == ("cuda:0", 350, 1300)
    assert (found.peak_bytes, found.peak_at_us, found.earlier_bytes) == (1350, 20, 1000)
    assert found.alive_at_peak == [LiveBlocks(operator="aten::conv2d", blocks=2, size_bytes=350)]
    assert by_name(found.operators)["aten::conv2d"] == OperatorMemory(
        name="aten::conv2d",
        allocations=1,
        allocated_bytes=50,
        freed_bytes=300,
        total_allocated_bytes=350,
        peak_bytes=350,
    )
    assert list(dict.fromkeys(found.series.in_use_bytes)) == [1000, 1300, 1350, 1050]


@pytest.mark.parametrize("with_addresses", [True, False])
def test_the_cpus_stale_blocks_and_total_are_left_out(detail, with_addresses):
    changes = [(-999, 7), (100, 1), (1, 2), (-1, 2), (-100, 1), (-100, 8), (60, 1)]
    events = [memory(ts, size, at if with_addresses else None, 5000) for ts, (size, at) in enumerate(changes)]
    (found,) = detail(events).memory
    assert (found.allocated_bytes, found.freed_bytes, found.peak_bytes) == (161, 101, 101)


def test_a_block_ends_when_its_address_is_used_again(detail):
    (found,) = detail([memory(0, 100, 1), memory(1, 120, 1)], [memory(0, 110, 1)]).memory
    assert (found.allocated_bytes, found.peak_bytes) == (330, 120)
    assert found.alive_at_peak == [LiveBlocks(operator=None, blocks=1, size_bytes=120)]


def test_backward_on_autograds_thread_counts_for_the_line_and_module_of_its_forward(detail):
    found = detail(
        [
            python("train.py(3): step", 0, 300),
            python("nn.Module: Net_0", 1, 99),
            python("model.py(7): forward", 2, 90),
            numbered("aten::view", 3, 2, 5),
            python("nn.Module: Linear_0", 10, 40),
            python("/usr/lib/python3.12/site-packages/torch/nn/linear.py(1): forward", 11, 38),
            python("<built-in function linear>", 12, 30),
            numbered("aten::addmm", 13, 20, 5),
            launch(1, 14, 2),
            kernel("gemm", 20, 100, 1),
            # From before the recording; made by addmm; and a second node that addmm made.
            numbered(NODE + "OldBackward0", 110, 5, 2, tid=2),
            numbered(NODE + "AddmmBackward0", 120, 30, 5, tid=2),
            numbered("AddmmBackward0", 121, 28, 5, tid=2),
            launch(2, 122, 2, tid=2),
            kernel("gemm", 130, 200, 2),
            numbered(NODE + "CopySlices", 160, 4, 6, tid=2),
        ]
    )
    times = [
        (m.path, m.forward_us, m.backward_us, m.forward_device_us, m.backward_device_us)
        for m in found.modules
    ]
    assert times == [("<Net_0>", 99, 34, 100, 200), ("Linear_0", 40, 34, 100, 200)]
    (line,) = found.stacks.lines
    assert (line.file, line.line, line.operators) == ("model.py", 7, 2)
    assert (line.cpu_us, line.backward_cpu_us, line.device_us, line.backward_device_us) == (22, 34, 100, 200)


def test_the_users_code_inside_backward_counts_for_its_own_lines(detail):
    events = [
        python("a.py(1): forward", 0, 10),
        numbered("Mine", 1, 8, 0),
        python("a.py(9): train", 20, 80),
        numbered(NODE + "MineBackward", 30, 50, 0),
        python("a.py(5): backward", 35, 40),
        op("aten::mul", 40, 30),
    ]
    lines = {line.line: (line.cpu_us, line.backward_cpu_us) for line in detail(events).stacks.lines}
    assert lines == {1: (8, 20), 5: (30, 0)}


def test_a_shared_module_counts_once_under_its_own_path(detail):
    events = [
        python("nn.Module: <Net> (Net)", 0, 100),
        python("nn.Module: <Net>.b (Block)", 10, 50),
        python("nn.Module: <Net>.a.norm (LayerNorm)", 20, 30),
    ]
    rows = [(row.path, row.calls, row.forward_us, row.backward_us) for row in detail(events).modules]
    assert rows == [("<Net>", 1, 100, None), ("b", 1, 20, None), ("a", 0, 30, None), ("a.norm", 1, 30, None)]


def test_a_device_collective_takes_as_long_as_its_kernel(detail):
    parameters = {"In msg nelems": 10, "dtype": "BFloat16", "Process Group Name": "3", "Group size": 8}
    events = [
        op("c10d::_allgather_base_", 0, 20),
        op("record_param_comms", 1, 18, **parameters),
        region("nccl:_all_gather_base", 2, 15),
        launch(1, 3),
        kernel("ncclDevKernel_AllGather", 30, 500, 1),
        op("record_param_comms", 40, 1, **{**parameters, "In msg nelems": 0}),  # the wait
        op("c10d::broadcast_", 50, 5),
        region("nccl:broadcast", 51, 2, **inputs([3], types=["a type of tomorrow"])),
    ]
    assert detail(events).collectives == [
        Collective(
            name="all_gather", group="3", group_size=8, calls=1, size_bytes=20, total_us=500, host_us=20
        ),
        Collective(
            name="broadcast", group=None, group_size=None, calls=1, size_bytes=None, total_us=None, host_us=5
        ),
    ]


def test_gloos_threads_may_take_up_the_calls_in_another_order(detail):
    def note(ts, group):
        return event("envprof_group", "process group", ts, 0, **{"Process Group Name": group}) | {"ph": "i"}

    events = [
        op("c10d::allreduce_", 0, 5, **inputs([[10]], [])),
        note(6, "a"),
        op("c10d::allreduce_", 10, 5, **inputs([[90]], [])),
        note(12, "b"),
        region("gloo:all_reduce", 20, 7, tid=2, **inputs([90], types=["float"])),
        region("gloo:all_reduce", 21, 3, tid=3, **inputs([10], types=["float"])),
    ]
    assert [(c.group, c.size_bytes, c.total_us) for c in detail(events).collectives] == [
        ("b", 360, 7),
        ("a", 40, 3),
    ]


@pytest.mark.parametrize("odd", [None, "text", -1, 2**70, [[None], "x"], {"a": 1}, 1.5])
def test_odd_arguments_cost_no_event(tmp_path, odd):
    keys = ("Input Dims", "Input type", "Sequence number", "In msg nelems", "dtype", "Process Group Name")
    args = dict.fromkeys(
        (*keys, "Group size", "Bytes", "Addr", "Total Allocated", "Device Id", "Device Type"), odd
    )
    names = ["c10d::allreduce_", "record_param_comms", "gloo:all_reduce", NODE + "X"]
    events = [op(name, ts, 20 - 2 * ts, **args) for ts, name in enumerate(names)]
    events += [memory(5, 1, 1) | {"args": args}, python("nn.Module: ", 0, 30), python("(1): ", 0, 30)]
    numbers = analyse([save(tmp_path, events, envprofTracks=odd)])
    assert (set(by_name(numbers.operators)), numbers.messages) == (set(names), [])
    assert [row.calls for row in numbers.extras.collectives] == [1]


def test_detail_that_begins_late_in_a_file_is_read(detail):
    plain = [op("aten::relu", ts, 1) for ts in range(5000)]
    assert detail([*plain, op("aten::mm", 6000, 1, **inputs([2, 3])), *plain]).shapes[0].shapes == "[[2, 3]]"
    assert detail([*plain, memory(6000, 8, 1)]).memory[0].peak_bytes == 8
