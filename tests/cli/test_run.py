import json
import os
import signal
import subprocess
import sys

import pytest

from envprof.options import resolve


def test_becomes_the_command():
    program = "import os, sys; print(os.getpid(), sys.argv[1:], input()); sys.exit(7)"
    argv = [sys.executable, "-m", "envprof", "run", "--", sys.executable, "-c", program, "-o", "--", "$a b"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        out, _ = process.communicate("typed\n", timeout=60)
    assert (process.returncode, out) == (7, f"{process.pid} ['-o', '--', '$a b'] typed\n")


def test_options_override_the_variable_and_stay_text(command):
    path = '/a b/"c",d=$(e)'
    done = command(
        *("run", "-o", f"output_path={path}", "-o", "ranks=[0, 8]", "-o", "schedule={active:5}"),
        *("-o", "Row_Limit=7", "-o", "run_id=007", "printenv", "PROF_OPTIONS"),
        PROF_OPTIONS='{"start":false,"save_dir":"/old","row_limit":1,"schedule":{"wait":2,"active":1}}',
    )
    result = resolve(done.stdout)
    options = result.options
    assert result.messages == []
    assert (options.start, options.output_path, options.ranks, options.run_id) == (True, path, [0, 8], "007")
    assert (options.row_limit, options.schedule.wait, options.schedule.active) == (7, 2, 5)


def test_changes_only_its_variable(command):
    done = command("run", "--", "sh", "-c", 'echo "$PROF_OPTIONS"; echo "$PYTHONPATH"', PYTHONPATH="/mine")
    options, python_path = done.stdout.splitlines()
    assert (json.loads(options), python_path) == ({"start": True}, "/mine")


def test_the_command_does_not_inherit_python_s_ignored_signals(command):
    assert command("run", "--", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


@pytest.mark.parametrize(
    ("arguments", "variable", "cause"),
    [
        (["--"], "", "no command"),
        (["--", "./train.py"], "", "cannot run ./train.py: No such file or directory; put python"),
        (["-o", "quiet", "touch", "started"], "", "KEY=VALUE"),
        (["-o", "actve=5", "touch", "started"], "", "schedule.active"),
        (["-o", "row_limit=x", "touch", "started"], "", "expected an integer"),
        (["-o", "ranks=[0", "touch", "started"], "", "-o ranks"),
        (["touch", "started"], "{", "PROF_OPTIONS"),
    ],
)
def test_bad_input_starts_nothing(arguments, variable, cause, command, tmp_path):
    done = command("run", *arguments, PROF_OPTIONS=variable)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
    assert os.listdir(tmp_path) == []


def test_on_windows_it_waits_for_the_command_and_has_its_status():
    program = """
import os, sys, subprocess
from envprof.cli import main, run
sys.platform = "win32"
del os.execvpe
sys.exit(main(["run", "--", sys.executable, "-c", "raise SystemExit(7)"]))
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 7
