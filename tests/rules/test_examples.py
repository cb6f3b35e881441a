"""The example jobs are judged by wall time, so benchmarks/findings.py runs them."""

from benchmarks.findings import EXAMPLES, jobs_in, planted


def test_every_faulty_example_marks_its_fault_and_no_other_does():
    marked = {job for job in EXAMPLES.rglob("*.py") if planted(job)}
    assert marked == {*jobs_in(EXAMPLES / "faults"), *jobs_in(EXAMPLES / "causes"), EXAMPLES / "classify.py"}
