"""The user's files, under what jobs do to save."""

import os
import subprocess
import sys
import textwrap

import pytest

from envprof.tune.inside import files
from tests.tune.tuning import wait_until

OLD = {"model.pt": "weights", "log.txt": "line\n", "out/checkpoint-1/state.json": "{}"}
PRELUDE = """
import bz2, gzip, lzma, os, pathlib, pickle, shutil, sys, tarfile, zipfile
from os import remove
from envprof.tune.inside import files
files.protect(sys.argv[1])
"""


@pytest.fixture
def protected(tmp_path):
    """Runs a script, and returns what it added to the folder. The old files must be as they were."""
    work, scratch = tmp_path / "work", tmp_path / "scratch" / "run"
    for name, text in OLD.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(text)
    (work / "latest").symlink_to("model.pt")
    scratch.mkdir(parents=True)
    (began := scratch.parent / files.BEGAN_FILE).touch()
    wait_until(lambda: scratch.touch() or scratch.stat().st_ctime_ns > began.stat().st_mtime_ns)
    before = set(work.rglob("*"))

    def run(script):
        subprocess.run(
            [sys.executable, "-c", PRELUDE + textwrap.dedent(script), scratch], cwd=work, check=True
        )
        files.remove_checkpoint_folders(str(scratch))
        assert {name: (work / name).read_text() for name in OLD} == OLD
        assert os.readlink(work / "latest") == "model.pt"
        return sorted(str(path.relative_to(work)) for path in set(work.rglob("*")) - before)

    return run


@pytest.mark.parametrize(
    "script",
    [
        "print('new', file=open('model.pt', 'w'), flush=True); assert open('model.pt').read() == 'new\\n'",
        "pathlib.Path('model.pt').touch(); pathlib.Path('latest').write_text('new')",
        "print('more', file=open('log.txt', 'a'), flush=True); assert len(open('log.txt').readlines()) == 2",
        "pathlib.Path('new').write_text('x'); os.replace('new', 'model.pt')",
        "open(files.to_write('new'), 'w').close(); assert os.path.exists('new'); os.rename('new', 'last.pt')",
        "os.rename('model.pt', 'before.pt'); assert open('before.pt').read() == 'weights'",
        "open(files.to_write('new'), 'w').close(); shutil.copy('new', 'model.pt'); os.remove('new')",
        "os.remove('model.pt'); os.remove('latest'); os.symlink('log.txt', 'latest')",
        "shutil.rmtree('out'); os.makedirs('out')",
        "os.rename('out', 'backup'); os.mkdir('out')",
        "os.mkdir('out/checkpoint-2'); open('out/checkpoint-2/state.json', 'w')",
        "pathlib.Path('log.txt').replace('model.pt'); pathlib.Path('latest').unlink()",
        "[kind.open('model.pt', 'w').close() for kind in (bz2, gzip, lzma, tarfile)]",
        "zipfile.ZipFile('model.pt', 'w').close(); remove('log.txt')",
        "open('last.ckpt', 'wb')",
        "assert pickle.loads(pickle.dumps([open, os.stat])) == [open, os.stat]",
        "import numpy, safetensors.numpy as st; st.save_file({'a': numpy.ones(1)}, 'model.pt')",
    ],
)
def test_saving_works_for_the_job_and_leaves_no_trace(protected, script):
    assert protected(script) == []


def test_new_files_are_the_jobs_own(protected):
    script = """
        os.makedirs("data/raw")
        for name in ("data/part", "data/lock", "data/raw/a"):
            pathlib.Path(name).write_text("x")
        os.rename("data/part", "data/whole")
        os.remove("data/lock")
        shutil.rmtree("data/raw")
    """
    assert protected(script) == ["data", "data/whole"]
