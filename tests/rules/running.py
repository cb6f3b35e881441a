"""Real jobs that the tests steer through files, so that nothing depends on how fast they run."""

import contextlib
import json
import time

from envprof.cli import main
from envprof.messages import InputError
from envprof.reader.load import load_summary
from envprof.summary import encode
from tests.jobs import TRAINING, Jobs

# `told(name)` is whether the test has made that file.
STEERED = (
    TRAINING
    + """
from envprof.capture.collectors import hangs

def told(name):
    return os.path.exists(os.path.join(os.path.dirname(__file__), name))

def wait_until(name):
    while not told(name):
        time.sleep(0.05)
"""
)

RANK = (
    STEERED
    + """
import torch.distributed as dist
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", init_method=f"file://{__file__}.store", rank=rank, world_size=2)
"""
)


class Job:
    def __init__(self, root, *sources, ranks=1, **options):
        self.root, self.jobs, self.run = root, Jobs(root), root / "runs" / "job"
        options |= {"output_path": str(self.run.parent), "run_id": self.run.name}
        rank_env = [
            {"RANK": str(n), "WORLD_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": "lo"} for n in range(ranks)
        ]
        # Each start writes the script anew, so nobody may read it until all have started.
        gate = ["sh", "-c", 'while [ ! -e "$0" ]; do sleep 0.02; done; exec "$@"', str(root / "started")]
        self.processes = [
            self.jobs.start(*sources, options=options, env=env if ranks > 1 else None, launcher=gate)
            for env in rank_env
        ]
        self.note("started")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.communicate()

    def note(self, name):
        (self.root / name).touch()

    def finish(self):
        return [self.jobs.wait(process) for process in self.processes]

    def summary(self):
        return json.loads(encode(load_summary([self.run])))

    def wait_for(self, condition):
        """The first summary that meets `condition`."""
        deadline = time.monotonic() + 240
        while time.monotonic() < deadline:
            with contextlib.suppress(InputError):
                if condition(summary := self.summary()):
                    return summary
                assert "internal-error" not in json.dumps(summary)
            for process in self.processes:
                assert process.poll() in (None, 0, -9), process.stderr.read()
            time.sleep(0.3)
        raise AssertionError("the job never got there")

    def wait_for_steps(self, count):
        return self.wait_for(
            lambda summary: (
                [p["steps"]["count"] >= count for p in summary["processes"]] == [True] * len(self.processes)
            )
        )

    def line(self, marker):
        lines = (self.root / "job.py").read_text().splitlines()
        (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# {marker}"))
        return number


def command(capsys, *words):
    """The exit status, stdout and stderr."""
    status = main([str(word) for word in words])
    return status, *capsys.readouterr()


def warnings(summary):
    return [found for found in summary["findings"] if found["severity"] != "info"]


def finding(summary, id):
    return next((found for found in summary["findings"] if found["id"] == id), None)
