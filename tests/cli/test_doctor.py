"""`envprof doctor`. An interpreter that does not read the .pth file is in tests/packaging."""

import os
import re
import subprocess
import sys

import pytest

from envprof.cli import main


def problems(output):
    return re.findall(r"^problem +(\S+) +(.*)", output, re.M)


def test_a_working_set_up_passes_and_doctor_does_not_profile_itself(command, tmp_path):
    done = command("doctor", PROF_OPTIONS="1")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("would be recorded.\n")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("text", "subject", "cause"),
    [
        (None, "options", "is not set"),
        ("", "options", "is empty"),
        ("0", "options", "switches profiling off"),
        ('{"start":true', "options", "comma"),
        ("quiet=1", "options", "lack start"),
        ("start=1 profiler=false", "options", "passthrough"),
        ("start=1 device=npu", "options", "device-absent"),
        ("start=1 output_path=file/runs", "output", "Not a directory"),
    ],
)
def test_names_the_cause(text, subject, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.delenv("PROF_OPTIONS", raising=False)
    if text is not None:
        monkeypatch.setenv("PROF_OPTIONS", text)
    assert main(["doctor"]) == 1
    (problem,) = problems(capsys.readouterr().out)
    assert problem[0] == subject
    assert cause in problem[1]


@pytest.mark.parametrize(
    ("source", "cause"),
    [("__version__ = '2.5.1+cu121'", "too old"), ("raise OSError('libcudnn.so.9')", "libcudnn.so.9")],
)
def test_unusable_torch(source, cause, command, tmp_path):
    (tmp_path / "torch.py").write_text(source)
    done = command("doctor", PROF_OPTIONS="1", PYTHONPATH=str(tmp_path))
    (problem,) = problems(done.stdout)
    assert (done.returncode, problem[0]) == (1, "torch")
    assert cause in problem[1]


def test_torch_without_a_private_name(tmp_path):
    program = """
import os, sys, torch
from envprof.cli import main
del torch.autograd._engine_run_backward
os.environ["PROF_OPTIONS"] = "1"
sys.exit(main(["doctor"]))
"""
    environ = {**os.environ, "PROF_OPTIONS": ""}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environ, capture_output=True, text=True
    )
    (problem,) = problems(done.stdout)
    assert (done.returncode, problem[0]) == (1, "torch")
    assert "_engine_run_backward" in problem[1]
