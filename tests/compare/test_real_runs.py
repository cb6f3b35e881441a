"""From two real jobs to a verdict."""

import json
import shutil

from tests.jobs import TRAINING

JOB = """
def upload(step):
    torch.ones(4).cumsum(0)
    time.sleep(0.1)

train(25, upload if sys.argv[1] == "slow" else lambda step: None)
"""


def test_a_kept_summary_and_a_slower_run(jobs, command, tmp_path):
    base, new = (jobs.run(TRAINING, JOB, args=[which]) for which in ("quick", "slow"))
    kept = shutil.copy(base.run_path / "summary.json", tmp_path / "baseline.json")
    shutil.rmtree(base.folder)
    status, out, _ = command(
        "compare", kept, new.folder / "envprof-runs", "--fail-above", "5%", "--format", "json"
    )
    found = json.loads(out)
    assert (status, found["verdict"], found["messages"]) == (1, "slower", [])
    cause = found["cause"]
    assert (cause["phases"], cause["kind"], cause["location"]["function"]) == (["other"], "waiting", "upload")
    assert ("aten::cumsum", "new") in [(each["name"], each["kind"]) for each in found["operators"]]
    assert new.process["baseline"]["yardstick_us"] > 0
