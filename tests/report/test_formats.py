"""What every format must say."""

from html import unescape

import pytest

from envprof.reader.merge import merged
from envprof.report import basis, brief, html, markdown, text
from envprof.report.names import shortened
from envprof.report.tables import _BUILDERS, tables
from envprof.store import steps
from envprof.summary.findings import Checkup, Fix, Location
from envprof.summary.profiles import Region
from envprof.summary.run import Window
from envprof.summary.trace import Operator
from tests.report.builders import hotspot, process, ranks, run, stall, step_rows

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
    assert "none of the known causes was found in the steps that were recorded" in said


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


long_formats = pytest.mark.parametrize(
    "render",
    [text.render, markdown.render, lambda summary: unescape(html.render(summary))],
    ids=["text", "markdown", "html"],
)


@long_formats
def test_figures_that_differ_say_what_they_are_of(render):
    durations_ms = [500] + [10] * 29 + [100] * 10
    each = process(
        step_rows(durations_ms, dict.fromkeys([2, 3, 4], steps.RECORDED)),
        windows=[Window(name="from-step-2", steps=[2, 3, 4], complete=True, in_tables=True, trace=None)],
        regions=[Region(name="forward", kind="phase", calls=40, mean_us=1, total_us=1, share=0.428)],
        traced_steps=[6, 7],
        hotspots=[hotspot(21, 0.5)],
    )
    said = render(run(each, findings=[stall()]))
    for words in (
        "Over the 36 ordinary steps of 40, the mean is 35.0 ms and the median 10.0 ms",
        "Shares of the time in the 36 ordinary steps of 40, on the host's clock",
        "apportioned from traced steps 6-7 and samples",
        "Sums over recorded steps 2-4, with the cost of recording",
        "The last share is of all steps after step 0",
    ):
        assert words in said
    (regions,) = (table for table in tables(each) if table.key == "regions")
    assert regions.rows[0][-2:] == (each.steps.phase_share.forward, 0.428)


def test_every_table_has_a_basis():
    assert {build(process()).key for build in _BUILDERS} == set(basis.TABLES)


@long_formats
def test_a_fix_comes_with_its_gain_and_its_risk(render):
    fix = Fix(id="half", change="model.half()", changes_results=True)
    said = render(run(findings=[stall(fix=fix, speedup=1.38)]))
    assert "Fix (predicted 1.38x faster, changes the results)" in said
    assert "model.half()" in said


@every_format
def test_two_attention_operators_keep_different_names(render):
    forward = "aten::_scaled_dot_product_flash_attention_for_cpu"
    both = [
        Operator(name=name, calls=1, self_cpu_us=1, total_cpu_us=1)
        for name in (forward, f"{forward}_backward")
    ]
    said = render(run(process(operators=both))).replace("\\", "")
    assert "ntion_for_cpu 50%" in said
    assert "cpu_backward 50%" in said


def test_names_that_differ_in_the_middle_get_more_room():
    names = ["a" * 50 + middle + "z" * 500 for middle in "12"] + ["b" * 500]
    assert [len(text) for text in shortened(names, 30).values()] == [120, 120, 30]
