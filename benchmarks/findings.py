"""Runs the example jobs, and counts the planted faults that are found and the false alarms.

    python benchmarks/findings.py [--busy PROCESSES] [--repeat N] [JOB.py ...]

A fault is marked by `# planted: <finding id>` on its line. It is a hit if that is the first finding, at that
line. A false alarm is any other warning. The exit status is 1 after a miss or a false alarm.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
WITHOUT_LINE = ("cpu-contention",)
# Works and rests at random, which disturbs a job more than a steady load does.
BUSY = """
import os, random, time
parent = os.getppid()
while os.getppid() == parent:
    until = time.monotonic() + random.expovariate(1.5)
    while time.monotonic() < until:
        pass
    time.sleep(random.expovariate(4))
"""


def planted(job):
    """The finding's id and its line, or None for a healthy job."""
    for number, line in enumerate(job.read_text().splitlines(), 1):
        if found := re.search(r"# planted: ([\w-]+)", line):
            return found[1], None if found[1] in WITHOUT_LINE else number
    return None


def findings_of(job):
    with tempfile.TemporaryDirectory() as folder:
        environ = {**os.environ, "PROF_OPTIONS": '{"start":true}', "XDG_STATE_HOME": folder}
        result = subprocess.run(
            [sys.executable, job], cwd=folder, env=environ, capture_output=True, text=True
        )
        if result.returncode or "[internal-error]" in result.stderr:
            raise RuntimeError(f"{job} failed:\n{result.stderr}")
        return json.loads(Path(folder, "envprof-runs/latest/summary.json").read_text())["findings"]


def judge(job, findings):
    """Whether the planted fault came first at its line (None without one), and the false alarms."""
    fault = planted(job)
    alarms = [f for f in findings if f["severity"] != "info" and not (fault and f["id"] == fault[0])]
    if not fault:
        return None, alarms
    if not findings or findings[0]["severity"] == "info":
        return False, alarms
    location = findings[0]["location"]
    place = location and (location["file"], location["line"])
    return (findings[0]["id"], place) == (fault[0], fault[1] and (str(job), fault[1])), alarms


@contextlib.contextmanager
def busy_processes(number):
    processes = [subprocess.Popen([sys.executable, "-c", BUSY]) for _ in range(number)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", type=Path, default=sorted(EXAMPLES.rglob("*.py")))
    parser.add_argument("--busy", type=int, default=0, metavar="PROCESSES", help="run beside busy processes")
    parser.add_argument("--repeat", type=int, default=1, metavar="N")
    arguments = parser.parse_args()
    hits, false_alarms, runs = [], 0, 0
    with busy_processes(arguments.busy):
        for job in [job.resolve() for job in arguments.jobs] * arguments.repeat:
            findings = findings_of(job)
            hit, alarms = judge(job, findings)
            hits += [hit] * (hit is not None)
            false_alarms, runs = false_alarms + len(alarms), runs + 1
            verdict = "MISS" if hit is False else "FALSE ALARM" if alarms else "hit" if hit else "quiet"
            print(f"{verdict:12}{job.parent.name}/{job.name}", flush=True)
            for finding in findings:
                line = f" (line {finding['location']['line']})" if finding["location"] else ""
                print(f"{'':14}{finding['severity']}: {finding['message']}{line}", flush=True)
    print(f"{sum(hits)} of {len(hits)} faults found; {false_alarms} false alarms in {runs} runs")
    return int(not all(hits) or false_alarms > 0)


if __name__ == "__main__":
    sys.exit(main())
