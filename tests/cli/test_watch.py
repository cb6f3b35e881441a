import contextlib
import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios

import pytest

from envprof.cli import main
from envprof.store import steps
from envprof.store.folder import RunFolder
from tests.jobs import TRAINING
from tests.reader.growing import add_rank, end, run_of
from tests.rules.made_up import log

WATCH = [sys.executable, "-m", "envprof", "watch", "--interval", "0.2"]


class Terminal:
    def __init__(self, *arguments):
        self._screen, other_end = pty.openpty()
        fcntl.ioctl(other_end, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        environ = {**os.environ, "TERM": "xterm", "PYTHONIOENCODING": "utf-8", "COLUMNS": "120"}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), other_end)
        self.process = subprocess.Popen(
            [*WATCH, *arguments],
            env=environ,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **streams,
        )
        os.close(other_end)
        self.output = b""

    def read(self, until=None):
        """Without `until`, it reads until every process has let go of the terminal."""
        deadline_s = os.times().elapsed + 200
        with contextlib.suppress(OSError):
            while not (until and until.encode() in self.output) and os.times().elapsed < deadline_s:
                if select.select([self._screen], [], [], 1)[0]:
                    self.output += os.read(self._screen, 65536)
        assert os.times().elapsed < deadline_s, (
            f"no {until!r} in:\n{self.output[-2000:].decode(errors='replace')}"
        )
        return self.output.decode(errors="replace")

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._screen)


def test_a_terminal_shows_a_real_job_as_it_runs_and_its_last_state(jobs, tmp_path):
    script = f"""
        while not os.path.exists({str(tmp_path / "stop")!r}):
            train(20, during=lambda step: time.sleep(0.01))
    """
    job = jobs.start(TRAINING, script)
    try:
        while not (job.folder / "envprof-runs" / "latest").exists():
            assert job.stdout.readline()
        with contextlib.closing(Terminal(job.folder / "envprof-runs")) as terminal:
            for wanted in ("running", "samples/s", "backward", "█", "host ", "Findings so far: as of"):
                assert wanted in terminal.read(until=wanted)
            (tmp_path / "stop").touch()
            result = jobs.wait(job)
            last = terminal.read().rpartition("\x1b[?25h")[2]  # from where the cursor is shown again
            assert terminal.process.wait() == 0
    finally:
        job.kill()
    assert f"job.py, {result.process['steps']['count']:,} steps, cpu, finished" in last


def test_ctrl_c_gives_the_terminal_back_and_names_stay_text(tmp_path):
    add_rank(RunFolder(tmp_path), log(30), script="[red]a\x1b]0;title\x07.py")
    with contextlib.closing(Terminal(tmp_path)) as terminal:
        terminal.read(until="30 steps")
        os.killpg(terminal.process.pid, signal.SIGINT)
        output = terminal.read()
        assert terminal.process.wait() == 130
    assert r"[red]a\x1b]0;title\x07.py" in output
    assert (output.count("\x1b[?25l"), output.count("\x1b[?25h"), "Traceback" in output) == (1, 1, False)


def test_without_a_terminal_it_prints_lines_and_each_finding_once(tmp_path):
    rows = log(400, data=30)
    folder = add_rank(RunFolder(tmp_path), rows[:200])
    with subprocess.Popen([*WATCH, tmp_path], stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert watch.stdout.readline().startswith("200 steps; 25.4 steps/s; median 39.3 ms")
            next(line for line in watch.stdout if line.startswith("! Waiting for data"))
            steps.append(folder.steps, rows[200:].tobytes())
            next(line for line in watch.stdout if line.startswith("400 steps"))
            end(folder)
            rest = watch.stdout.read()
            assert watch.wait() == 0
        finally:
            watch.kill()
    lines, _, last = rest.partition("envprof: job.py, 400 steps, cpu, finished")
    assert ("Waiting for data" in lines, "Waiting for data" in last, "\x1b" in rest) == (False, True, False)


def test_a_run_that_has_ended_is_shown_once_and_left_as_it_is(tmp_path, capsys):
    run = run_of(
        tmp_path, [log(30, **({"data": 20.2} if rank == 1 else {"backward": 25})) for rank in range(3)]
    )
    for folder in run.processes():
        end(folder, "failed" if folder.name == "rank2" else "finished")
    before = sorted(tmp_path.rglob("*"))
    assert main(["watch", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    assert "2 finished, 1 failed (2)" in output
    assert ": 20.0 ms more in data than the median rank" in output.partition("rank 1 on ")[2]
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "absent is not a run"),
        (["--interval", "0"], "expected seconds"),
        (["--interval", "nan"], "nan"),
    ],
)
def test_bad_input(arguments, cause, capsys):
    assert main(["watch", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
