"""Runs the manual's commands. Blocks tagged `bash` need a cluster or an install, and are only parsed."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig

import pytest

from envprof import cli
from tests.docs.pages import PAGES, ROOT, fences


def shell(script, folder):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    environ = {**os.environ, "PATH": path, "PWD": str(folder)}
    command = ["bash", "-euo", "pipefail", "-c", script]
    done = subprocess.run(
        command,
        cwd=folder,
        env=environ,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
    return done


@pytest.fixture(scope="module")
def after_first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copy(ROOT / "examples" / "train.py", folder)
    shell("PROF_OPTIONS=1 python train.py", folder)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if fences(page, "sh")], ids=lambda page: page.name)
def test_the_commands_of_a_page_work_in_order(page, after_first_run, tmp_path):
    folder = shutil.copytree(after_first_run, tmp_path / "reader", symlinks=True)
    for source in fences(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", source):
            (folder / named[1]).write_text(source)
    for script in fences(page, "sh"):
        printed = shell(script, folder).stderr
        assert not re.search(r"\[(option|start|internal|profiler|write)[a-z-]*\]$", printed, re.MULTILINE)


def test_every_other_command_is_valid_shell_and_uses_flags_that_exist(capsys):
    scripts = [script for page in PAGES for script in fences(page, "bash")]
    assert scripts
    for script in scripts:
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    text = "\n".join(page.read_text() for page in PAGES)
    for command, rest in set(re.findall(rf"envprof ({'|'.join(cli.COMMANDS)}) ([^`#\n]*)", text)):
        assert cli.main([command, "--help"]) == 0
        known = re.findall(r"--[a-z-]+", capsys.readouterr().out)
        used = re.findall(r"(?<![\w-])--[a-z][a-z-]*", re.split(r" -- |[|;&]", rest)[0])
        assert set(used) <= set(known), shlex.join([command, rest])


def test_the_python_examples_are_valid():
    sources = [source for page in PAGES for source in fences(page, "python")]
    assert sources
    for source in sources:
        compile(source, "example", "exec")
