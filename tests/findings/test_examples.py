"""The example jobs, run as a user would. benchmarks/findings.py runs them all."""

import pytest

from benchmarks.findings import EXAMPLES, findings_of, judge, planted

FAULTS = (
    "slow_checkpoint slow_transform slow_workers slow_metric growing_history kept_activations collecting "
    "recompiling lightning_logging"
)


@pytest.mark.parametrize("name", FAULTS.split())
def test_a_planted_fault_is_the_first_finding_at_its_line(name):
    if name.startswith("lightning"):
        pytest.importorskip("lightning")
    job = EXAMPLES / "faults" / f"{name}.py"
    found = findings_of(job)
    assert judge(job, found) == (True, []), found


@pytest.mark.parametrize("name", ["by_hand", "cached_epochs", "gan", "tiny"])
def test_a_healthy_job_gets_no_warning(name):
    job = EXAMPLES / "healthy" / f"{name}.py"
    assert judge(job, findings_of(job)) == (None, [])


def test_every_faulty_example_marks_its_fault_and_no_other_does():
    marked = {job for job in EXAMPLES.rglob("*.py") if planted(job)}
    assert marked == set((EXAMPLES / "faults").glob("*.py"))
