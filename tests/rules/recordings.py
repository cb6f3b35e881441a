"""Recordings of the jobs in examples/causes, so that their rules are tested without a clock.

After a change in one of those jobs, record it again on a quiet machine:

    OMP_NUM_THREADS=1 python -m tests.rules.recordings [NAME ...]
"""

import gzip
import io
import os
import re
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

from benchmarks.findings import EXAMPLES, ROOT, jobs_in, run

JOBS = EXAMPLES / "causes"
FOLDER = Path(__file__).with_name("recordings")
# A recording holds no path of the machine that made it.
PLACES = {
    "/job": str(JOBS),
    "/lib/site-packages": sysconfig.get_path("purelib"),
    "/lib/python": os.path.dirname(os.__file__),
    "/lib/envprof": str(ROOT / "envprof"),
}


def record(job):
    with tarfile.open(FOLDER / f"{job.stem}.tar.xz", "w:xz") as archive:
        for form, arguments in {"slow": [], "fixed": ["--fixed"]}.items():
            with tempfile.TemporaryDirectory() as folder:
                summary = run(job, folder, *arguments)
                process = max(summary["processes"], key=lambda each: each["steps"]["count"])
                source = Path(folder, "envprof-runs/latest", process["path"])
                for file in sorted(source.rglob("*.*")):
                    if file.is_file() and file.name != "summary.json":
                        _add(archive, f"{form}/processes/job/{file.relative_to(source)}", file, folder)


def _add(archive, name, file, working_folder):
    data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    if file.suffix != ".bin":
        for placeholder, path in {**PLACES, "/cwd": working_folder}.items():
            data = data.replace(path.encode(), placeholder.encode())
        data = re.sub(rb'"(/[^"]*)?/(site|dist)-packages/"', b'"/lib/site-packages/"', data)
        data = re.sub(rb'(?m)^\{"record":"window".*\n', b"", data)  # their traces are not kept
    entry = tarfile.TarInfo(name)
    entry.size = len(data)
    archive.addfile(entry, io.BytesIO(data))


def unpack(job, folder):
    """The runs are then `folder/slow` and `folder/fixed`."""
    with tarfile.open(FOLDER / f"{job.stem}.tar.xz") as archive:
        for entry in archive:
            data, file = archive.extractfile(entry).read(), folder / entry.name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data if file.suffix == ".bin" else data.replace(b"/job/", f"{JOBS}/".encode()))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for each in jobs_in(JOBS):
        if each.stem in sys.argv[1:] or not sys.argv[1:]:
            record(each)
