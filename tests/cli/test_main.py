import os
import re

import pytest

import envprof
from envprof.cli import COMMANDS, main, options


def test_version_imports_nothing_heavy(command):
    done = command("--version", python_flags=["-X", "importtime"], PROF_OPTIONS="1")
    assert (done.returncode, done.stdout) == (0, f"envprof {envprof.__version__}\n")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "envprof.cli" in imported
    assert not imported & {"pydantic", "rich", "msgspec", "numpy", "torch"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, capsys):
    assert main([name, "--help"]) == 0
    assert capsys.readouterr().out.startswith(f"usage: envprof {name}")


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ([], "COMMAND"),
        (["lsit"], "lsit"),
        (["options", "--device", "tpu"], "tpu"),
        (["list", "\x1b[2J"], "x1b"),
    ],
)
def test_bad_arguments_give_one_line_and_status_2(argv, cause, capsys):
    assert main(argv) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert re.fullmatch(f"envprof: .*{cause}.*\n", err)


@pytest.mark.parametrize("argument", ["options", "--version"])
def test_a_closed_pipe_is_quiet(argument, command):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "wb") as pipe:
        done = command(argument, stdout=pipe, PYTHONUNBUFFERED="")
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_gives_one_line(command):
    with open("/dev/full", "wb") as full:
        done = command("options", stdout=full, PYTHONUNBUFFERED="")
    assert done.returncode == 2
    assert re.fullmatch("envprof: .*No space left on device\n", done.stderr)


def test_ctrl_c_is_quiet(monkeypatch, capsys):
    def interrupt(args):
        raise KeyboardInterrupt

    monkeypatch.setattr(options, "run", interrupt)
    assert main(["options"]) == 130
    assert capsys.readouterr() == ("", "")


def test_an_ascii_terminal_gets_escapes(command):
    done = command("options", "start=1 run_id=caf\u00e9", PYTHONIOENCODING="ascii")
    assert done.returncode == 0
    assert "caf\\xe9" in done.stdout
