import msgspec
import pytest

from envprof.analysis.trace.devices import is_communication
from envprof.analysis.trace.numbers import analyse
from envprof.messages import InputError
from envprof.reader.foreign import foreign_summary
from envprof.summary.trace import Copy, IdleCauses, LaunchDelay, Synchronisation
from tests.tracefile.builders import (
    by_name,
    event,
    ids,
    kernel,
    launch,
    op,
    process,
    region,
    save,
    training_step,
)


def test_operators(tmp_path):
    got = {row.name: msgspec.structs.astuple(row)[1:] for row in process(tmp_path, training_step()).operators}
    assert got == {
        "aten::linear": (1, 18, 40, 16, 66, None, "operator"),
        "aten::mm": (1, 15, 20, 50, 50, 128, "operator"),
        "aten::copy_": (1, 25, 50, 10, 10, None, "operator"),
        "nccl:all_reduce": (1, 7, 10, 40, 40, None, "range"),
        "cudaLaunchKernel": (3, 10, 10, 0, 0, None, "runtime"),
        "cudaMemcpyAsync": (1, 5, 5, 0, 0, None, "runtime"),
        "cudaStreamSynchronize": (1, 20, 20, 0, 0, None, "runtime"),
    }


def test_device(tmp_path):
    got = process(tmp_path, training_step())
    (device,) = got.devices
    assert (device.span_us, device.busy_us, device.idle_us) == (115, 90, 25)
    assert (device.compute_us, device.communication_us, device.overlap_us, device.memory_us) == (
        66,
        40,
        26,
        10,
    )
    assert [row.total_us for row in device.kernels] == [50, 40, 16]
    assert device.copies == [
        Copy(name="Memcpy DtoH (Device -> Pageable)", calls=1, total_us=10, size_bytes=4096)
    ]
    assert device.launch_delay == LaunchDelay(count=4, mean_us=14.25, median_us=5, p95_us=36.45, max_us=42)
    wait = Synchronisation(name="cudaStreamSynchronize", operator="aten::copy_", calls=1, total_us=20)
    assert (got.trace.synchronisations, got.messages) == ([wait], [])


def test_idle_time_by_cause(tmp_path):
    events = [launch(index, index) for index in (1, 2, 3, 4)] + [launch(5, 450)]
    events += [
        kernel("first", 10, 10, 1),
        kernel("queued", 22, 10, 2),
        kernel("after a stream", 39, 11, 3, stream=8),
    ]
    events += [kernel("queued but held up", 250, 50, 4, stream=8), kernel("launched late", 460, 10, 5)]
    events += [kernel("no launch", 471, 1, 6)]
    got = process(tmp_path, events)
    assert got.devices[0].idle_causes == IdleCauses(
        host_us=160, other_stream_us=7, between_kernels_us=2, unknown_us=201
    )
    assert got.trace.kernels_without_launch == 1


def test_python_frames_and_steps_take_nothing_from_operators(tmp_path):
    events = training_step()
    frames = [event("python_function", "nn.Module: Linear_0", 5, 50), event("python_function", "f", 12, 30)]
    assert process(tmp_path, events + frames).operators == process(tmp_path, events[1:]).operators


def test_a_kernel_counts_once_under_a_recursive_operator(tmp_path):
    events = [op("f", 0, 100), op("g", 10, 50), op("f", 20, 30), launch(1, 25), kernel("k", 30, 8, 1)]
    events += [
        event("gpu_user_annotation", "f", 30, 8, pid=0, tid=7),
        event("cuda_sync", "Sync", 30, 9, pid=0),
    ]
    got = process(tmp_path, events)
    assert (by_name(got.operators)["f"].total_device_us, got.devices[0].busy_us) == (8, 8)


def test_a_graph_launch_owns_all_its_kernels(tmp_path):
    events = [
        op("replay", 0, 9),
        launch(1, 2, name="cudaGraphLaunch"),
        kernel("a", 5, 2, 1),
        kernel("b", 8, 3, 1),
    ]
    got = process(tmp_path, events)
    assert (by_name(got.operators)["replay"].self_device_us, got.trace.launches) == (5, 1)


def test_a_driver_call_inside_a_runtime_call_is_one_launch(tmp_path):
    inner = launch(2, 3, name="cuLaunchKernel", cat="cuda_driver")
    got = process(tmp_path, [op("f", 0, 9), launch(1, 2, 4), inner, kernel("k", 8, 3, 2)])
    assert (got.trace.launches, got.trace.launches_without_kernel) == (1, 0)
    assert by_name(got.operators)["f"].self_device_us == 3


def test_the_external_id_serves_when_the_launch_does_not(tmp_path):
    events = [op("f", 0, 10, external_id=4), op("unrelated", 20, 5, external_id=9)]
    events += [kernel("no launch", 30, 1, 50, **{"External id": 4})]
    events += [launch(51, 5, tid=2), kernel("other thread", 32, 2, 51, **{"External id": 4})]
    events += [kernel("id is the correlation", 40, 4, 9, **{"External id": 9})]
    got = process(tmp_path, events)
    assert (by_name(got.operators)["f"].self_device_us, got.trace.unattributed_device_us) == (3, 4)


def test_kernels_with_no_host_events(tmp_path):
    got = process(tmp_path, [kernel("a", 0, 5, 1), kernel("b", 0, 7, 2, device=1)])
    assert [(device.index, device.busy_us) for device in got.devices] == [(0, 5), (1, 7)]
    assert (got.operators, got.trace.unattributed_device_us, got.devices[0].launch_delay) == ([], 12, None)


def test_launches_with_no_kernels_do_not_show_an_idle_device(tmp_path):
    got = process(tmp_path, [each for each in training_step() if each["cat"] != "kernel"])
    assert (got.devices, ids(got.messages)) == (None, ["trace-no-kernels"])
    assert {row.self_device_us for row in got.operators} == {None}


def test_some_kernels_missing(tmp_path):
    got = process(tmp_path, [each for each in training_step() if each["name"] != "bias"])
    assert (got.trace.launches, got.trace.launches_without_kernel) == (3, 1)
    assert ids(got.messages) == ["trace-kernels-missing"]


def test_a_listed_device_with_no_activity(tmp_path):
    assert ids(process(tmp_path, [op("f", 0, 1)], deviceProperties=[{"id": 0}]).messages) == [
        "trace-no-device-activity"
    ]
    assert process(tmp_path, [op("f", 0, 1)], deviceProperties=[]).messages == []


def test_an_empty_trace_says_so(tmp_path):
    got = process(tmp_path, [])
    assert (got.operators, got.steps.count, ids(got.messages)) == ([], 0, ["trace-empty"])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)", True),
        ("void (anonymous namespace)::multimem_all_reduce_kernel<float, 16>(float*)", True),
        ("rccl_main_kernel", True),
        ("void scale<ncclHalf>(ncclHalf*)", False),
        ("void at::native::reduce_kernel<512>(all_reduce_op)", False),
    ],
)
def test_communication_goes_by_the_function_name(name, expected):
    assert is_communication(name) is expected


def test_steps_and_phases(tmp_path):
    events = [region("ProfilerStep#1", 0, 100), region("ProfilerStep#2", 100, 300)]
    events += [event("gpu_user_annotation", "ProfilerStep#1", 5, 999, pid=0)]
    events += [region("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 40)]
    events += [region("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 400, tid=9)]
    events += [
        region("Optimizer.step#LBFGS.step", 100, 400),
        region("DistributedDataParallel.forward", 110, 60),
    ]
    events += [op("autograd::engine::evaluate_function: MmBackward0", 200, 80, tid=2)]
    steps = process(tmp_path, events).steps
    assert (steps.count, steps.median_us, steps.p95_us, steps.max_us) == (2, 200, 290, 300)
    assert msgspec.structs.astuple(steps.phase_share) == pytest.approx((0.1, 0.15, 0.2, 0.4, 0.15))


def test_a_phase_with_no_range_is_unknown(tmp_path):
    share = process(
        tmp_path, [region("ProfilerStep#1", 0, 100), region("Optimizer.step#SGD.step", 0, 25)]
    ).steps.phase_share
    assert msgspec.structs.astuple(share) == (None, None, None, 0.25, 0.75)


def test_files_add_up_and_the_time_between_them_is_not_idle(tmp_path):
    later = [each | {"ts": each["ts"] + 1_000_000} for each in training_step()]
    paths = [save(tmp_path, training_step(), "a.json"), save(tmp_path, later, "b.json")]
    seen = []
    numbers = analyse(paths, lambda done, total: seen.append(done / total))
    assert (numbers.devices[0].span_us, numbers.devices[0].idle_us) == (230, 50)
    assert msgspec.structs.astuple(by_name(numbers.operators)["aten::mm"])[1:7] == (2, 30, 40, 100, 100, 256)
    assert seen == [pytest.approx(0.5, abs=0.02), 1]


def test_a_folder_skips_other_files_and_names_missing_ranks(tmp_path):
    (tmp_path / "node").mkdir()
    for name, rank in (("a.json", 2), ("node/b", 0)):
        save(tmp_path, training_step(), name, distributedInfo={"rank": rank, "world_size": 3})
    notes = save(tmp_path, b"to do", "notes.txt")
    summary = foreign_summary([tmp_path, tmp_path / "a.json"])
    assert ([each.rank for each in summary.processes], summary.missing_ranks) == ([0, 2], [1])
    assert ids(summary.messages) == ["file-skipped"]
    assert "notes.txt" in summary.messages[0].text
    with pytest.raises(InputError, match=r"notes\.txt is not a trace"):
        foreign_summary([tmp_path / "a.json", notes])


def test_a_folder_with_no_trace(tmp_path):
    with pytest.raises(InputError, match="no trace in"):
        foreign_summary([tmp_path])
