"""The job has replaced what envprof would use: clocks, threads, files or whole modules."""

import concurrent.futures
import os
import sys

import pytest

from envprof.isolation import Unpatched
from tests.jobs import TRAINING, Jobs, calls, message_ids

GREEN = {
    "gevent": "from gevent import monkey; monkey.patch_all()\n",
    "eventlet": "import warnings; warnings.simplefilter('ignore'); __import__('eventlet').monkey_patch()\n",
}
WITH_CHILDREN = """
import subprocess
def work():
    train(30, lambda step: time.sleep(0.01))
work()
(thread := threading.Thread(target=work)).start()
thread.join()
print(subprocess.run(["echo", "hi"], capture_output=True).stdout, end=" ")
print(signal.pthread_sigmask(signal.SIG_BLOCK, []))
"""


def assert_recorded(result, steps):
    process = result.process
    assert (process["steps"]["count"], calls(process, "aten::addmm"), message_ids(process)) == (steps, 6, [])


@pytest.mark.parametrize("first", [True, False], ids=["before torch", "after torch"])
@pytest.mark.parametrize("library", GREEN)
def test_green_threads(both, library, first):
    sources = (GREEN[library], TRAINING) if first else (TRAINING, GREEN[library])
    result = both(*sources, WITH_CHILDREN)
    assert result.stdout.endswith("b'hi\\n' set()\n")
    assert_recorded(result, 60)


def test_a_block_in_a_job_that_was_patched_before_envprof_was_imported(jobs):
    block = f"import envprof\nwith envprof.profile():\n    exec({WITH_CHILDREN!r})"
    result = jobs.run(GREEN["gevent"], TRAINING, block, options=False)
    assert result.stdout.endswith("b'hi\\n' set()\n")
    assert_recorded(result, 60)


# Every function is replaced by one that notes its caller. Nothing puts them back before the exit.
SPIES = """
import builtins, io, pathlib, shutil, socket, subprocess, tempfile, types, envprof.bootstrap
heard, write = [], os.write
def spy(name, function):
    def call(*args, **kwargs):
        if "torch" not in sys._getframe(1).f_code.co_filename:
            heard.append(f"{name} from {sys._getframe(1).f_code.co_filename}:{sys._getframe(1).f_lineno}")
        return function(*args, **kwargs)
    return call
TEXT_ONLY = "fspath join basename dirname split splitext splitroot splitdrive normcase normpath isabs".split()
sleep = time.sleep
def spy_on_everything():
    for owner in (os, os.path, time, shutil, tempfile, subprocess, pathlib.Path):
        for name, found in list(vars(owner).items()):
            is_function = isinstance(found, (types.FunctionType, type(len)))
            if is_function and name[0] != "_" and name not in TEXT_ONLY:
                setattr(owner, name, spy(name, found))
    builtins.open, io.open = spy("open", open), spy("open", open)
    socket.gethostname = spy("gethostname", socket.gethostname)
"""
DETAILS = {"with_stack": True, "data_process": True, "profile_framework": "all", "record_shapes": True}


@pytest.mark.parametrize("options", [{}, DETAILS, {"run_id": "named"}], ids=["default", "details", "named"])
def test_mocks_hear_nothing_of_envprof(jobs, options):
    script = """
        spy_on_everything()
        report = lambda: write(1, "\\n".join(["heard", *sorted(set(heard))]).encode())
        envprof.bootstrap.exit_hooks.insert(0, report)
        for batch in torch.utils.data.DataLoader(range(400)):
            train(1, lambda step: sleep(0.005))
    """
    result = jobs.run(TRAINING, SPIES, script, options=options)
    assert result.stdout.partition("heard")[1:] == ("heard", "")
    assert_recorded(result, 400)


def test_a_block_inside_mocks(jobs):
    script = """
        import envprof
        from unittest import mock
        with mock.patch("builtins.open") as opened, mock.patch("os.replace") as replaced:
            with mock.patch("os.path.exists", return_value=False), mock.patch("pathlib.Path.mkdir") as made:
                with envprof.profile():
                    train(30)
                assert (open, os.replace) == (opened, replaced)
        print(opened.mock_calls, replaced.mock_calls, made.mock_calls)
    """
    result = jobs.run(TRAINING, script, options=False)
    assert result.stdout.endswith("[] [] []\n")
    assert_recorded(result, 30)


def test_another_thread_keeps_its_mock_while_envprof_works(monkeypatch):
    real = os.getcwd()
    monkeypatch.setattr(os, "getcwd", mock := lambda: "mocked")
    with concurrent.futures.ThreadPoolExecutor(1) as pool, Unpatched():
        assert (os.getcwd(), pool.submit(os.getcwd).result()) == (real, "mocked")
    assert os.getcwd is mock


def test_a_frozen_clock(both):
    script = """
        import freezegun
        freezegun.freeze_time("2020-01-01").start()
        train(30, lambda step: time.sleep(0.005))
        print(time.time())
    """
    result = both(TRAINING, script)
    assert_recorded(result, 30)
    assert result.process["steps"]["median_us"] >= 5000


PACKAGES = "print(*{name.partition('.')[0] for name in sys.modules})"


@pytest.fixture(scope="module")
def loaded_by_envprof(tmp_path_factory):
    jobs = Jobs(tmp_path_factory.mktemp("imports"))
    at_exit = f"import envprof.bootstrap\nenvprof.bootstrap.exit_hooks.insert(0, lambda: {PACKAGES})\n"
    profiled = jobs.run(TRAINING, at_exit, "train(400)", options=DETAILS)
    plain = jobs.run(TRAINING, "train(400)\n", PACKAGES, options=False)
    return set(profiled.stdout.split()) - set(plain.stdout.split()) - {"envprof", *sys.builtin_module_names}


@pytest.mark.parametrize("when", ["before", "after", "never"])
def test_files_beside_the_script_stay_the_jobs(jobs, both, loaded_by_envprof, when):
    assert {"statistics", "jinja2", "psutil"} <= loaded_by_envprof
    for name in loaded_by_envprof:
        (jobs.root / f"{name}.py").write_text(f"print('ran {name}')\nis_the_jobs = True\n")
    imports = "for name in ('statistics', 'jinja2', 'psutil'): print(__import__(name).is_the_jobs)\n"
    sources = {"before": (imports, TRAINING), "after": (TRAINING, imports), "never": (TRAINING,)}[when]
    options = DETAILS | {"data_process": False}
    result = both(*sources, "train(400, lambda step: time.sleep(0.003))", options=options)
    assert result.stdout.count("ran ") == (0 if when == "never" else 3)
    assert_recorded(result, 400)


def test_a_python_without_the_gil_is_refused(both):
    result = both("import sys; sys._is_gil_enabled = lambda: False\n", TRAINING, "train(8)")
    assert result.stderr.endswith("Set PYTHON_GIL=1. [free-threaded]\n")
    assert list(result.folder.iterdir()) == []
