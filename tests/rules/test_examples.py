"""The example jobs are judged by wall time, so benchmarks/findings.py runs them."""

from benchmarks.findings import EXAMPLES, planted


def test_every_faulty_example_marks_its_fault_and_no_other_does():
    marked = {job for job in EXAMPLES.rglob("*.py") if planted(job)}
    assert marked == set((EXAMPLES / "faults").glob("*.py"))
