"""What every format must say."""

import pytest

from envprof.reader.merge import merged
from envprof.report import brief, html, markdown, text
from envprof.summary.findings import Checkup, Location
from tests.report.builders import ranks, run, stall

every_format = pytest.mark.parametrize(
    "render",
    [lambda summary: brief.render(summary, saved="report.html"), text.render, markdown.render, html.render],
    ids=["brief", "text", "markdown", "html"],
)


@every_format
def test_ranks_that_died_or_are_missing_are_named(render):
    processes = ranks(40).processes
    processes[0].checkup = Checkup(enough_steps=True)
    for rank, status in {17: "failed", 20: "unfinished", 21: "unfinished", 29: "terminated"}.items():
        processes[rank].status = status
    summary = merged([run(each) for each in processes if each.rank != 33])
    said = render(summary).lower().replace(":", "")
    for words in (
        "rank 17 ended by an exception",
        "ranks 20-21 did not reach the end",
        "rank 29 ended by sigterm",
    ):
        assert said.count(words) == 1
    assert "missing ranks 33" in said
    assert "no problems found in the steps that were recorded" in said


@every_format
def test_a_shared_finding_says_whose_figures_it_gives(render):
    summary = ranks(4)
    summary.findings = [stall(rank=2, other_ranks=[0, 1])]
    assert "rank 2; also 0-1" in render(summary)


@every_format
def test_the_call_of_main_is_left_out_of_a_chain(render):
    finding = stall()
    finding.chain = [Location(file="/src/job.py", line=99, function="<module>"), *finding.chain][:2]
    said = render(run(findings=[finding]))
    assert "job.py:30" in said
    assert "job.py:99" not in said
