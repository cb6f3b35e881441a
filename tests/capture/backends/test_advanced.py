"""cProfile for each phase and region."""

import glob
import os
import pstats
import shutil
import subprocess
import sys

import pytest

from envprof.capture.runtime import call_profile
from tests.jobs import CHECKOUT, TRAINING, message_ids

ADVANCED = {"profiler": "advanced"}


def test_each_phase_and_region_has_its_functions_and_a_file_for_pstats(jobs):
    source = """
        import envprof
        def nap(): time.sleep(0.01)
        def leaf(): pass
        def in_forward(*_): pass
        model.register_forward_hook(in_forward)

        @envprof.region("../outer")
        def outer(step):
            leaf()
            with envprof.region("inner"):
                leaf(), leaf(), nap()
            nap()
        train(8, outer)
    """
    result = jobs.run(TRAINING, source, options=ADVANCED)
    process = result.process
    (window,) = [window for window in process["windows"] if window["in_tables"]]
    assert (window["steps"], window["trace"], process["operators"]) == ([2, 3, 4], None, None)
    stats = {
        os.path.basename(file): pstats.Stats(str(result.run_path / file)).get_stats_profile().func_profiles
        for file in window["files"]
        if file.endswith(".prof")
    }

    def calls(function):
        return {file: int(found[function].ncalls) for file, found in stats.items() if function in found}

    assert calls("leaf") == {"region-inner.prof": 6, "region--outer.prof": 9, "phase-other.prof": 9}
    assert calls("in_forward") == {"phase-forward.prof": 3}
    assert stats["region--outer.prof"]["outer"].cumtime >= 0.06  # also what follows the inner region
    assert not any("getstats" in name or name == "step_event" for found in stats.values() for name in found)
    slowest = next(found for found in process["profiles"]["functions"] if found["region"] == "inner")
    assert (slowest["name"], slowest["calls"], slowest["file"]) == ("<built-in method time.sleep>", 3, None)
    assert slowest["self_us"] >= 30_000


def test_it_yields_to_the_jobs_cprofile(jobs):
    source = """
        import cProfile, pstats
        def counted(step): pass
        with cProfile.Profile() as theirs:
            train(8, counted)
        print(pstats.Stats(theirs).get_stats_profile().func_profiles["counted"].ncalls)
    """
    result = jobs.run(TRAINING, source, options=ADVANCED)
    assert result.stdout.splitlines()[-1] == "8"
    assert "job-cprofile" in message_ids(result.process)
    assert result.process["steps"]["count"] == 8


def test_a_step_with_endless_regions_is_cut(jobs):
    source = """
        import envprof
        def many(step):
            for index in range(30_000 if step == 2 else 0):
                with envprof.region(str(index % 200)):
                    pass
        train(4, many)
    """
    process = jobs.run(TRAINING, source, options={**ADVANCED, "schedule": {"startup": False}}).process
    assert {"window-cut", "profiles-limit"} <= set(message_ids(process))
    assert not process["windows"][0]["complete"]
    assert len(process["windows"][0]["files"]) <= 101


EACH_PYTHON = """
import cProfile, runpy, sys, threading, time
module = runpy.run_path(sys.argv[1])
def here(): time.sleep(0.02)
def there(): time.sleep(0.001)
def names(entries): return {getattr(entry.code, "co_name", None): entry for entry in entries}

done = threading.Event()
def other_thread():
    while not done.is_set(): there()
thread = threading.Thread(target=other_thread, daemon=True)
thread.start()

assert not module["job_is_profiling"]()
ours = module["CallProfile"]()
ours.start()
here(), here()
seen = names(ours.totals())
assert "there" not in seen and seen["here"].callcount == 2 and seen["here"].totaltime >= 0.04, seen
done.set(), thread.join()
with cProfile.Profile() as theirs:
    here()
    ours.stop()
    assert ours.displaced
    del ours
    assert module["job_is_profiling"]()
    here()
assert names(theirs.getstats())["here"].callcount == 2
assert not hasattr(cProfile.Profile.enable, "__wrapped__")

ours = module["CallProfile"]()
ours.start()
sys.setprofile(sys.getprofile())
here()
ours.stop()
assert not module["job_is_profiling"]()
"""


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13"])
def test_one_thread_is_seen_and_the_jobs_profile_wins_on_each_python(version):
    candidates = [
        *[sys.executable] * sys.version.startswith(version),
        *glob.glob(os.path.expanduser(f"~/.pyenv/versions/{version}.*/bin/python")),
        *filter(None, [shutil.which(f"python{version}")]),
    ]
    if not candidates:
        pytest.skip(f"no Python {version}")
    script = f"import sys; sys.path.append({str(CHECKOUT)!r})\n{EACH_PYTHON}"
    command = [candidates[0], "-I", "-c", script, call_profile.__file__]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
