"""Where .pth files are not read: `pip install --target`, or a checkout on PYTHONPATH."""

import os
import shutil

import pytest


def python_path(*folders):
    return os.pathsep.join(map(str, folders))


@pytest.fixture
def example(source):
    return source / "sitecustomize_example"


@pytest.fixture
def theirs(tmp_path):
    folder = tmp_path / "theirs"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text("print('theirs ran')\nOWNER = 'them'\n")
    return folder


def test_starts_envprof_only_when_asked(env, source, example):
    path = python_path(example, source)
    assert not env.is_armed(PROF_OPTIONS="1", PYTHONPATH=str(source))
    assert env.is_armed(PROF_OPTIONS="1", PYTHONPATH=path)
    assert "envprof" not in env.python("-X", "importtime", "-c", "pass", PYTHONPATH=path).stderr


@pytest.mark.parametrize("options", ["", "1"])
def test_runs_the_sitecustomize_that_it_hides_once(options, env, source, example, theirs, tmp_path):
    copy = shutil.copytree(example, tmp_path / "copy")
    (tmp_path / "link").symlink_to(example)
    path = python_path(example, copy, tmp_path / "link", theirs, source)
    done = env.python(
        "-c", "import sitecustomize as s; print(s.OWNER)", PROF_OPTIONS=options, PYTHONPATH=path
    )
    assert (done.stdout, done.stderr) == ("theirs ran\nthem\n", "")


def test_their_error_is_reported_as_it_would_have_been(env, source, example, theirs):
    (theirs / "sitecustomize.py").write_text("raise KeyError('theirs')")
    alone = env.python("-c", "pass", PYTHONPATH=str(theirs))
    chained = env.python("-c", "pass", PROF_OPTIONS="1", PYTHONPATH=python_path(example, theirs, source))
    assert "KeyError: 'theirs'" in alone.stderr
    assert chained.stderr == alone.stderr


def test_without_envprof_the_job_runs_and_is_told(env, example, theirs):
    done = env.python("-c", "print('job ran')", PROF_OPTIONS="1", PYTHONPATH=python_path(example, theirs))
    assert done.stdout == "theirs ran\njob ran\n"
    assert done.stderr.count("\n") == 1
    assert done.stderr.endswith("[envprof-missing]\n")


def test_doctor_and_run_cope_with_a_target_install(env, wheel, tmp_path):
    target = tmp_path / "target"
    env.install("--target", target, wheel)
    variables = {"PROF_OPTIONS": "1", "PYTHONPATH": str(target)}
    assert not env.is_armed(**variables)

    doctor = env.python("-m", "envprof", "doctor", status=1, **variables).stdout
    assert "does not read envprof.pth" in doctor
    assert f"put {target / 'envprof_sitecustomize'} first on PYTHONPATH" in doctor

    job = [env.interpreter, "-c", "import torch; torch.ones(9, 9) @ torch.ones(9, 9)"]
    assert "aten::mm" in env.python("-m", "envprof", "run", "--", *job, **variables).stderr
    assert (env.work / "envprof-runs" / "latest" / "summary.json").is_file()
