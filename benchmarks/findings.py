"""Runs slow jobs and their repairs, and counts the causes and lines that are found, and the false alarms.

    python benchmarks/findings.py [--busy PROCESSES] [--repeat N] [JOB.py or FOLDER ...]

`# planted: <finding id>` marks the line of a known fault. It is a hit if that is the first finding, at that
line. `# culprit` marks the lines of a fault from a public report, and causes.json beside those jobs lists the
findings that name each one's cause. A job that mentions FIXED is also run with --fixed, and both forms print
their loop's time, so two unprofiled runs give the measured gain. A false alarm is a warning about a healthy
job, or about something other than a planted fault. The exit status is 1 after a false alarm or a planted
fault's miss.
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

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"
REPORTED = ROOT / "benchmarks" / "reported"
WITHOUT_LINE = ("cpu-contention",)
CLOSE = 0.25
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
    """The finding's id and its line, or None for a job without a planted fault."""
    for number, line in enumerate(job.read_text().splitlines(), 1):
        if found := re.search(r"# planted: ([\w-]+)", line):
            return found[1], None if found[1] in WITHOUT_LINE else number
    return None


def run(job, folder, *arguments):
    """The summary of a profiled run."""
    environ = {**os.environ, "PROF_OPTIONS": '{"start":true}', "XDG_STATE_HOME": str(folder)}
    result = subprocess.run(
        [sys.executable, job, *arguments], cwd=folder, env=environ, capture_output=True, text=True
    )
    if result.returncode or re.search(r"\[(internal-error|rule-failed|analysis-failed)\]", result.stderr):
        raise RuntimeError(f"{job} failed:\n{result.stderr}")
    return json.loads(Path(folder, "envprof-runs/latest/summary.json").read_text())


def loop_s(job, folder, *arguments):
    """The last number that the job prints, without a profiler."""
    environ = {name: value for name, value in os.environ.items() if name != "PROF_OPTIONS"}
    printed = subprocess.check_output([sys.executable, job, *arguments], cwd=folder, env=environ, text=True)
    return float(re.findall(r"^\d+\.\d+$", printed, re.MULTILINE)[-1])


def warnings(summary):
    return [found for found in summary["findings"] if found["severity"] != "info"]


def judge_planted(job, summary):
    """Whether the planted fault came first at its line (None without one), and the false alarms."""
    fault, found = planted(job), warnings(summary)
    alarms = [each for each in found if not (fault and each["id"] == fault[0])]
    if not fault or not found:
        return fault and False, alarms
    location = found[0]["location"]
    place = location and (location["file"], location["line"])
    return (found[0]["id"], place) == (fault[0], fault[1] and (str(job), fault[1])), alarms


def judge_reported(job, summary):
    """Whether a warning names the cause, and whether a warning or the costliest line is at a culprit."""
    culprits = {
        (str(job), n) for n, line in enumerate(job.read_text().splitlines(), 1) if "# culprit" in line
    }
    labels = json.loads((REPORTED / "causes.json").read_text())
    shown = [
        each["location"] for each in (*warnings(summary), *(summary["processes"][0]["hotspots"] or [])[:1])
    ]
    has_line = any(place and (place["file"], place["line"]) in culprits for place in shown)
    return any(each["id"] in labels.get(job.stem, ()) for each in warnings(summary)), has_line


class Score:
    def __init__(self):
        self.hits, self.reported, self.errors = [], [], []
        self.false_alarms = self.alarms_after_repairs = self.runs = self.repairs = 0

    def add(self, job):
        with tempfile.TemporaryDirectory() as folder:
            summary, fixed, slow_s, fixed_s = run(job, folder), None, None, None
            if "FIXED" in job.read_text():
                fixed = run(job, folder, "--fixed")
                slow_s, fixed_s = loop_s(job, folder), loop_s(job, folder, "--fixed")
        if "# culprit" in job.read_text():
            self.reported.append(has := judge_reported(job, summary))
            verdict = (
                " and ".join(word for word, found in zip(("cause", "line"), has, strict=True) if found)
                or "MISS"
            )
        else:
            hit, alarms = judge_planted(job, summary)
            self.hits += [hit] * (hit is not None)
            self.false_alarms, self.runs = self.false_alarms + len(alarms), self.runs + 1
            verdict = "MISS" if hit is False else "FALSE ALARM" if alarms else "hit" if hit else "quiet"
        gains = f"  measured {slow_s / fixed_s:.2f}x" if slow_s and fixed_s else ""
        if gains and (predicted := next((each["speedup"] for each in warnings(summary)[:1]), None)):
            self.errors.append(abs(predicted * fixed_s / slow_s - 1))
            gains += f", predicted {predicted:.2f}x"
        print(f"{verdict:16}{job.parent.name}/{job.name}{gains}")
        show(summary["findings"])
        if fixed:
            self.alarms_after_repairs, self.repairs = (
                self.alarms_after_repairs + bool(warnings(fixed)),
                self.repairs + 1,
            )
            show(warnings(fixed), "AFTER THE REPAIR, ")

    def __str__(self):
        causes, either = sum(cause for cause, _ in self.reported), sum(map(any, self.reported))
        return (
            f"Planted: {sum(self.hits)} of {len(self.hits)} found; "
            f"{self.false_alarms} false alarms in {self.runs} runs\n"
            f"Reported: the cause in {causes}, and the line or the cause in {either}, "
            f"of {len(self.reported)}\n"
            f"Repairs with a warning: {self.alarms_after_repairs} of {self.repairs}\n"
            f"Gains predicted within {CLOSE:.0%}: "
            f"{sum(error <= CLOSE for error in self.errors)} of {len(self.errors)}"
        )


def show(findings, prefix=""):
    for finding in findings:
        line = f" (line {finding['location']['line']})" if finding["location"] else ""
        print(f"{'':18}{prefix}{finding['severity']} {finding['id']}: {finding['message']}{line}")
    sys.stdout.flush()


@contextlib.contextmanager
def busy_processes(number):
    processes = [subprocess.Popen([sys.executable, "-c", BUSY]) for _ in range(number)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def jobs_in(path):
    return [job for job in (sorted(path.rglob("*.py")) if path.is_dir() else [path]) if job.stem != "common"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", type=Path, default=[EXAMPLES, REPORTED])
    parser.add_argument("--busy", type=int, default=0, metavar="PROCESSES", help="run beside busy processes")
    parser.add_argument("--repeat", type=int, default=1, metavar="N")
    arguments, score = parser.parse_args(), Score()
    with busy_processes(arguments.busy):
        for job in [job.resolve() for path in arguments.jobs for job in jobs_in(path)] * arguments.repeat:
            score.add(job)
    print(score)
    return int(not all(score.hits) or score.false_alarms > 0)


if __name__ == "__main__":
    sys.exit(main())
