"""`envprof.profile()` and `envprof.load()`."""

import json
import os
import sys

import pytest

import envprof
from tests.jobs import TRAINING, calls

BRIEF = """
import json, envprof
def brief(block):
    (process,) = block.summary.processes
    addmm = sum(found.calls for found in process.operators or () if found.name == "aten::addmm")
    steps = [window.steps for window in process.windows if window.in_tables]
    return [process.status, process.steps.count, steps, addmm]
"""


def test_blocks_one_after_another_with_an_optimizer_and_scheduler_built_before(jobs):
    source = """
        import warnings
        warnings.simplefilter("error")
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        results, paths = [], set()
        schedules = [
            {},
            {"schedule": envprof.schedule(wait=1, warmup=0, active=1, repeat=2)},
            {"schedule": torch.profiler.schedule(wait=0, warmup=3, active=2, repeat=1)},
            {"schedule": {"active": 1}, "profiler": "legacy"},
        ]
        for options in schedules:
            with envprof.profile(results.append, quiet=True, **options) as block:
                assert block.summary is None
                train(6, lambda step: step and scheduler.step())
            assert results[-1] is block.summary and envprof.load(block.path) == block.summary
            assert envprof.load("envprof-runs") == block.summary
            paths.add(block.path)
            print(json.dumps(brief(block)), file=sys.stderr)
        assert len(paths) == 4 and not torch.autograd._profiler_enabled()
    """
    result = jobs.run(TRAINING, BRIEF, source, options=False)
    assert list(map(json.loads, result.stderr.splitlines())) == [
        ["finished", 6, [[2, 3, 4]], 6],
        ["finished", 6, [[1], [3]], 4],
        ["finished", 6, [[3, 4]], 4],
        ["finished", 6, [[2]], 2],
    ]


def test_errors_in_the_block_and_in_the_callback(jobs):
    source = """
        try:
            with envprof.profile(lambda summary: 1 / 0, quiet=True) as block:
                train(9, lambda step: {}["key"] if step == 3 else None)
        except KeyError as error:
            print(error, brief(block))
        with envprof.profile(quiet=True) as empty:
            pass
        print(brief(empty))
        with envprof.profile(print, profiler="passthrough", output_path="nowhere") as nothing:
            model(torch.ones(8))
        print(nothing.summary, nothing.path, os.path.exists("nowhere"))
        with envprof.profile(quiet=True) as forking:
            if not (child := os.fork()):
                sys.stdout = open(os.devnull, "w")
        if not child:
            os._exit(forking.summary is not None)
        print(os.waitpid(child, 0)[1], len(forking.summary.processes))
    """
    result = jobs.run(TRAINING, BRIEF, source, options=False)
    assert result.stdout.splitlines() == [
        "'key' ['failed', 3, [[2]], 2]",
        "['finished', 0, [], 0]",
        "None None False",
        "0 1",
    ]
    (line,) = result.stderr.splitlines()
    assert "on_result raised ZeroDivisionError" in line
    assert line.endswith("[callback-failed]")


def test_with_the_variable_set_and_torch_not_yet_imported(jobs):
    before = "import envprof\nblock = envprof.profile(output_path='block', quiet=True)\n"
    source = """
        train(6)
        with block:
            train(6)
        train(6)
        print(json.dumps([brief(block), block.summary.parent_run_id]))
    """
    result = jobs.run(before, TRAINING, BRIEF, source)
    inner, parent_run_id = json.loads(result.stdout.splitlines()[-1])
    assert inner == ["finished", 6, [[2, 3, 4]], 6]
    assert parent_run_id == result.summary["run_id"]
    assert (result.process["steps"]["count"], calls(result.process, "aten::addmm")) == (18, 6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"record_shape": True}, "record_shapes"),
        ({"row_limit": "many"}, "row_limit"),
        ({"schedule": {"active": 0}}, "schedule.active"),
        ({"profiler": "no_such_module:Mine"}, "cannot be imported"),
        ({"profiler": dict}, "not a subclass of envprof.Profiler"),
        ({"on_result": "text"}, "on_result must be callable"),
    ],
)
def test_bad_options_raise(options, cause):
    with pytest.raises(ValueError, match=cause):
        envprof.profile(**options)


def test_load_names_what_it_cannot_read(tmp_path):
    with pytest.raises(ValueError, match="absent"):
        envprof.load(tmp_path / "absent")


def test_in_a_notebook(tmp_path):
    manager = pytest.importorskip("jupyter_client.manager")
    pytest.importorskip("ipykernel")
    homes = dict.fromkeys(("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"), str(tmp_path))
    kernel = manager.KernelManager(ip="127.0.0.1")
    kernel.kernel_spec.argv[0] = sys.executable
    kernel.start_kernel(cwd=str(tmp_path), env={**os.environ, **homes})
    client = kernel.client()
    client.start_channels()

    def cell(source):
        messages = []
        reply = client.execute_interactive(source, output_hook=messages.append, timeout=200)
        streams = [m["content"] for m in messages if m["msg_type"] == "stream"]
        texts = ["".join(s["text"] for s in streams if s["name"] == name) for name in ("stdout", "stderr")]
        return reply["content"].get("ename"), *texts

    try:
        client.wait_for_ready(timeout=200)
        assert cell(TRAINING + BRIEF)[0] is None
        for _ in range(2):
            error, stdout, stderr = cell("with envprof.profile() as block: train(6)\nprint(brief(block))")
            assert (error, stdout.splitlines()[-1]) == (None, "['finished', 6, [[2, 3, 4]], 6]")
            assert stderr.count("6 steps") == 1  # the summary appears under the cell
        assert cell("with envprof.profile() as block: train(2), 1 / 0")[0] == "ZeroDivisionError"
        assert cell("print(brief(block)[:2])")[1] == "['failed', 2]\n"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
