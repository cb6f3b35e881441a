"""What the job does to itself and its surroundings works as without envprof."""

import pytest

from tests.jobs import TRAINING, calls, message_ids

BACK_TO_BACK = {"schedule": {"skip_first": 0, "warmup": 0, "active": 1, "repeat": 0}}


def test_ranges_that_span_back_to_back_windows(both):
    script = """
    with torch.profiler.record_function("all"):
        for _ in range(10):
            with torch.profiler.record_function("three steps"):
                train(3)
    """
    process = both(TRAINING, script, options=BACK_TO_BACK).process
    assert [window["steps"] for window in process["windows"][1:31]] == [[step] for step in range(30)]
    assert calls(process, "aten::addmm") == 60


@pytest.mark.parametrize("before", ["", "train(3)\n"], ids=["outside any step", "inside a step"])
def test_a_native_range_left_open_blocks_later_windows(both, before):
    script = "with torch._C._profiler._RecordFunctionFast('native'):\n    train(4)\n"
    process = both(TRAINING, before, script, f"train({1 if before else 4})", options=BACK_TO_BACK).process
    assert "window-blocked" in message_ids(process)
    assert process["steps"]["count"] == 8


def test_activation_checkpointing(both):
    script = """
    from torch.utils.checkpoint import checkpoint
    for step in range(8):
        x = torch.ones(2, 8, requires_grad=True)
        checkpoint(model, x, use_reentrant=step % 2 == 1).sum().backward()
        optimizer.step()
        print(x.grad.sum().item().hex())
    """
    process = both(TRAINING, script, options=BACK_TO_BACK).process
    assert (process["steps"]["count"], message_ids(process)) == (8, [])


def test_copying_pickling_scripting_tracing_and_exporting(both):
    script = """
    import copy, pickle, pickletools, warnings
    warnings.simplefilter("ignore")

    class Ranged(nn.Module):
        def forward(self, x):
            with torch.autograd.profiler.record_function("scripted"):
                return x + 1

    def during(step):
        if step == 3:
            x = torch.ones(1, 8)
            pickled = pickle.dumps((model, optimizer))
            print(b"envprof" in pickled, sorted(vars(model)), sorted(vars(optimizer)))
            print(copy.deepcopy(model)(x), pickle.loads(pickled)[0](x))
            if hasattr(torch.jit, "script"):  # torch 2.16 has no TorchScript
                print(torch.jit.script(model)(x), torch.jit.script(Ranged()).code)
                print(torch.jit.trace(model, x)(x))
            print(torch.fx.symbolic_trace(model).graph)
            print(torch.export.export(model, (x,)).graph)
    train(8, during)
    """
    assert both(TRAINING, script).process["steps"]["count"] == 8


def test_random_streams_environment_threads_and_signals(both):
    script = """
    import random, numpy
    random.seed(1)
    numpy.random.seed(1)
    import os
    before = set(os.environ)
    """
    after = """
    train(11)  # on a busy machine, step 8 is probed with a tracer
    time.sleep(1.2)
    print(random.random(), numpy.random.rand(), torch.rand(1).item())
    print(sorted(set(os.environ) - before - {"PROF_RUN_CONFIG"}), threading.enumerate()[1:])
    print([signal.getsignal(number) for number in sorted(signal.valid_signals())])
    print(sys.gettrace(), sys.getprofile(), sys.getswitchinterval(), "torch._dynamo" in sys.modules)
    """
    assert both(script, TRAINING, after, python=["-W", "error", "-X", "dev"]).process["steps"]["count"] == 11


def test_warnings_point_at_the_same_lines(both):
    script = """
    import warnings
    class Noisy(nn.Module):
        def forward(self):
            for level in range(1, 6):
                warnings.warn(f"level {level}", stacklevel=level)
    class Short(torch.utils.data.IterableDataset):
        def __len__(self):
            return 1
        def __iter__(self):
            return iter([1, 2])
    def main():
        Noisy()()
        loader = torch.utils.data.DataLoader(Short())
        len(loader)
        for _ in loader:
            pass
    warnings.showwarning = lambda message, category, file, line, *rest: print(str(message)[:7], file, line)
    main()
    """
    *levels, loader = both(TRAINING, script).stdout.splitlines()
    assert ["job.py" in line for line in levels] == [True, False, False, True, True]
    assert loader.startswith("Length")  # its line depends on torch's version


def test_chdir(both):
    result = both(TRAINING, "os.mkdir('elsewhere')\nos.chdir('elsewhere')\ntrain(8)")
    assert calls(result.process, "aten::addmm") == 6
    assert list((result.folder / "elsewhere").iterdir()) == []


def test_replaced_stderr_gets_nothing_of_ours(both):
    result = both(TRAINING, "sys.stderr = sys.stdout\ntrain(8)")
    assert "8 steps" in result.stderr


def test_closed_stderr(both):
    result = both(TRAINING, "sys.stderr.close()\ntrain(8)")
    assert (result.stderr, result.process["steps"]["count"]) == ("", 8)


def test_a_file_that_takes_over_a_closed_descriptor_gets_nothing_of_ours(both):
    script = """
    time.sleep(0.3)
    os.close(2)
    while (data := os.open("data", os.O_WRONLY | os.O_CREAT)) != 2:
        pass
    train(8)
    """
    result = both(TRAINING, script)
    assert (result.folder / "data").read_bytes() == b""
    assert result.process["steps"]["count"] == 8


def test_asyncio_signal_handling(both):
    script = """
    import asyncio
    async def main():
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        train(8, lambda step: step == 3 and os.kill(os.getpid(), signal.SIGTERM))
        await asyncio.wait_for(stop.wait(), 60)
        print("stopped")
    asyncio.run(main())
    """
    assert both(TRAINING, script, options={"save_on_sigterm": True}).process["status"] == "finished"


def test_dispatch_and_function_modes_see_nothing_of_ours(both):
    script = """
    from torch.overrides import TorchFunctionMode
    from torch.utils._python_dispatch import TorchDispatchMode
    seen = []
    class Dispatch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **(kwargs or {}))
    class Function(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            return function(*args, **(kwargs or {}))
    with Dispatch(), Function(), torch.profiler.record_function("all"):
        train(8)
    print(seen)
    """
    assert both(TRAINING, script).process["steps"]["count"] == 8


def test_tensors_are_freed_when_their_function_returns(both):
    """Long enough for samples and probes. A kept frame would hold a model's activations."""
    script = """
    import gc, weakref
    gc.disable()

    def work():
        tensor = torch.ones(2)
        time.sleep(0.02)
        return weakref.ref(tensor)

    kept = []
    train(40, lambda step: work()() is None or kept.append(step))
    print(kept)
    """
    assert both(TRAINING, script).stdout.endswith("[]\n")
