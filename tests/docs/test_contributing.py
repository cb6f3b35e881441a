"""The worked examples in CONTRIBUTING.md do what it says."""

import json
import re

from envprof.reader.load import load_summary
from envprof.rules import registry
from tests.jobs import CHECKOUT, TRAINING

RULE, COLLECTOR = re.findall(r"```python\n(.*?)```", (CHECKOUT / "CONTRIBUTING.md").read_text(), re.DOTALL)

READS = """
def read_each(step):
    return [value.item() for value in torch.ones(50)]
train(8, read_each)
"""


def test_the_rule_finds_its_line_in_a_run_and_in_its_trace(jobs):
    result = jobs.run(TRAINING, READS, options={"with_stack": True})
    (result.run_path / result.process["path"] / "summary.json").unlink()
    trace = result.run_path / result.process["windows"][-1]["trace"]
    exec(RULE, {})
    try:
        summaries = [load_summary([path]) for path in (result.run_path, trace)]
    finally:
        del registry.RULES["scalar-reads"]
    for summary in summaries:
        (found,) = (finding for finding in summary.findings if finding.id == "scalar-reads")
        assert found.message == "150 values are read one at a time"
        assert found.location.function in ("<listcomp>", "read_each")


REGISTER = """
from envprof.capture import dispatch

(recording,) = dispatch.recordings
recording.writer.collectors.append(OpenFiles())
recording.subscriptions.update(recording.writer.collectors)
files = [open(os.devnull) for _ in range(50)]
train(5)
"""


def test_the_collector_saves_its_file(jobs):
    result = jobs.run(TRAINING, "import os\n", COLLECTOR, REGISTER)
    assert 50 < json.loads((result.run_path / result.process["path"] / "open-files.json").read_text()) < 100
