"""The adapter to torch_npu.profiler, against a stand-in. No NPU is involved."""

import ast
import json
import os
import zipfile
from pathlib import Path

import pytest

from envprof.capture.compat import npu
from tests.jobs import TRAINING, calls, message_ids

HERE = Path(__file__).parent
NPU = """
import json, envprof, stand_in_npu as npu
npu.install()
def profile(**options):
    return envprof.profile(device="ascend", quiet=True, **options)
"""


@pytest.fixture
def run(jobs):
    package = jobs.root / "torch_npu" / "profiler"
    package.mkdir(parents=True)
    for module in ("__init__", "profiler", "_profiler_path_creator"):
        source = "from stand_in_npu import *\nfrom stand_in_npu import _ExperimentalConfig\n"
        (package / f"{module}.py").write_text(source)
    scratch = jobs.root / "scratch"
    scratch.mkdir()

    def run(source, **env):
        env = {"PYTHONPATH": str(HERE), "TMPDIR": str(scratch), **env}
        result = jobs.run(TRAINING, NPU, source, options=False, env=env)
        assert (result.stderr, list(scratch.glob("envprof-*"))) == ("", [])
        return result, [line for line in result.stdout.splitlines() if "0x" not in line]

    return run


def test_operators_kernels_and_counters_reach_the_summary(run):
    result, printed = run("""
        with profile(aicore_metrics=1, l2_cache=True, record_shapes=True):
            torch.ones(1).sinh()
            npu.state.initialised = True
            train(6, envprof.region("mine")(lambda step: None))
    """)
    assert printed == []
    process = result.process
    assert [window["name"] for window in process["windows"]] == ["startup", "startup.2", "from-step-2"]
    addmm = next(found for found in process["operators"] if found["name"] == "aten::addmm")
    assert (addmm["calls"], addmm["self_device_us"], calls(process, "mine")) == (6, 75, 3)
    (device,) = process["devices"]
    assert (device["index"], device["kernels"]) == (3, [{"name": "aclnnAddmm", "calls": 6, "total_us": 75}])
    assert process["profiles"]["kernel_counters"] == [
        {"kernel": "aclnnAddmm", "name": "aic_mac_ratio", "calls": 6, "mean": 0.25}
    ]
    window = process["windows"][-1]
    assert sorted(map(os.path.basename, window["files"])) == ["kernel_details.csv", "l2_cache.csv"]
    first = next(event for event in result.trace(window)["traceEvents"] if event["name"] == "aten::addmm")
    assert first["args"]["Input Dims"] == [[16], [4, 8], [8, 16], [], []]
    assert [step["number"] for step in process["trace"]["steps"]] == [2, 3, 4]


def test_each_metric_is_mapped_by_name_and_a_failed_parser_is_reported(run):
    source = """
        npu.state.initialised = True
        for metrics in range(-1, 7):
            with profile(aicore_metrics=metrics, schedule={"startup": False}):
                train(3)
        print(json.dumps([metrics.removeprefix("ACL_AICORE_") for metrics, _ in npu.state.configs]))
    """
    result, [printed] = run(source, PARSER_FAILS="no msprof")
    assert json.loads(printed) == [
        "NONE",
        "ARITHMETIC_UTILIZATION",
        "PIPE_UTILIZATION",
        "MEMORY_BANDWIDTH",
        "L0B_AND_WIDTH",
        "RESOURCE_CONFLICT_RATIO",
        "MEMORY_UB",
        "L2_CACHE",
    ]
    (message,) = result.process["messages"]
    assert (message["id"], "no msprof" in message["text"]) == ("ascend-window-lost", True)
    assert (result.process["steps"]["count"], result.process["operators"]) == (3, None)


def test_it_yields_to_the_jobs_profiler_which_keeps_its_folder(run):
    result, _ = run("""
        npu.state.initialised = True
        handler = npu.tensorboard_trace_handler("theirs")
        config = npu._ExperimentalConfig("Level1")
        theirs = npu.profile(activities=[], on_trace_ready=handler, experimental_config=config)
        with profile(schedule={"startup": False}):
            train(4)
            theirs.start()
            train(2)
            theirs.stop()
    """)
    assert len(list(result.folder.glob("theirs/*_ascend_pt/raw.json"))) == 1
    assert (calls(result.process, "aten::addmm"), message_ids(result.process)) == (4, ["job-profiler"])


def _definitions(source):
    """Parameter names of each function and constructor, and the names that each class assigns or defines."""
    found = {}
    for node in ast.parse(source).body:
        members = [node] if isinstance(node, ast.FunctionDef) else getattr(node, "body", [])
        for member in members if isinstance(node, ast.FunctionDef | ast.ClassDef) else ():
            names = found.setdefault(node.name, set())
            if isinstance(member, ast.Assign):
                names |= {name.id for name in ast.walk(member.targets[0]) if isinstance(name, ast.Name)}
            elif isinstance(member, ast.FunctionDef) and (member is node or member.name == "__init__"):
                names |= {argument.arg for argument in (*member.args.args, *member.args.kwonlyargs)}
            elif isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
                names.add(member.name)
    return found


@pytest.mark.skipif("TORCH_NPU_WHEEL" not in os.environ, reason="set TORCH_NPU_WHEEL to a torch-npu wheel")
def test_the_stand_in_agrees_with_torch_npus_source():
    with zipfile.ZipFile(os.environ["TORCH_NPU_WHEEL"]) as wheel:
        names = [name for name in wheel.namelist() if name.startswith("torch_npu/profiler/")]
        sources = {name: wheel.read(name).decode() for name in names if name.endswith(".py")}
    real = {}
    for module in ("profiler", "experimental_config", "_profiler_path_creator"):
        real |= _definitions(sources[f"torch_npu/profiler/{module}.py"])
    ours = _definitions((HERE / "stand_in_npu.py").read_text())
    ours["ProfPathCreator"] = ours["_Paths"]
    public = ("profile", "tensorboard_trace_handler", "analyse", "ProfilerLevel", "AiCMetrics")
    for name in (*public, "_ExperimentalConfig", "ProfPathCreator"):
        assert ours[name] <= real[name], name
    assert set(npu.METRICS.values()) <= real["AiCMetrics"]
    literals = [
        "trace_view.json",
        "kernel_details.csv",
        "l2_cache.csv",
        "ASCEND_PROFILER_OUTPUT",
        "_ascend_pt",
    ]
    literals += ["Start Time(us)", "Duration(us)", "Device_id", "torch_to_npu", "cpu_op", "Input Dims"]
    everything = "".join(sources.values())
    assert [text for text in literals if f'{text}"' not in everything] == []
    assert "self.record_steps" in everything
    assert "self.is_prof_inited" in everything
