"""Runs `envprof tune` on small scripts."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time

import psutil

from envprof.tune.launcher import Launcher

# Each process that runs the script leaves its PID in a file of its own.
NOTES_PID = """
import os
def note_pid(*_):
    os.close(os.open(f"pid-{os.getpid()}", os.O_CREAT))
note_pid()
"""


class Tuner:
    def __init__(self, folder):
        self.folder = folder

    def write(self, *sources):
        (self.folder / "job.py").write_text("".join(map(textwrap.dedent, (NOTES_PID, *sources))))

    def start(self, *arguments, python=()):
        command = [sys.executable, "-m", "envprof", "tune", "--yes", "--format", "json", "--budget", "600"]
        return subprocess.Popen(
            [*command, *arguments, "--", sys.executable, *python, "job.py"],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def wait(self, process, status=0):
        """Returns the JSON, or for status 2 the last line of stderr."""
        try:
            stdout, self.stderr = process.communicate(timeout=600)
        finally:
            process.kill()
        assert process.returncode == status, self.stderr
        assert self.alive() == []
        return self.stderr.splitlines()[-1] if status == 2 else json.loads(stdout)

    def run(self, *arguments, status=0, python=()):
        return self.wait(self.start(*arguments, python=python), status)

    def launcher(self, scratch):
        """For tests that drive the runs themselves. They must be in the job's folder."""
        return Launcher([sys.executable, "job.py"], dict(os.environ), {}, scratch, lambda text: None)

    def pids(self):
        return [int(file.name.removeprefix("pid-")) for file in self.folder.glob("pid-*")]

    def alive(self):
        return [pid for pid in self.pids() if psutil.pid_exists(pid)]


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
