import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from envprof.messages import printable
from envprof.report import markdown
from envprof.report.markdown import blocks
from envprof.report.table_model import Column, Table
from tests.report.builders import named, operators, ranks, run, stall

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"`|\\*_[]()<>&#!~-+=$. \n1a", "<b>", "&lt;", "@me", "http://a.example", "    ", "1. ", "---"]
NAMES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join).filter(str.strip)


def texts(source):
    """The text of each paragraph or cell, which must hold nothing but text and code."""
    inlines = [token.children for token in PARSER.parse(source) if token.type == "inline"]
    assert {child.type for children in inlines for child in children} <= {"text", "code_inline"}
    return ["".join(child.content for child in children) for children in inlines]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(NAMES)
@example("a\\|b")
def test_any_name_reads_back_as_it_was(name):
    assert texts(blocks.prose(name)) == [printable(name).strip()]
    assert PARSER.parse(blocks.prose(name))[0].type == "paragraph_open"
    table = Table(
        "t", "T", (Column("name", "name", "text"), Column("calls", "calls", "count")), [(name, 1200)]
    )
    assert texts(blocks.table(table)) == ["name", "calls", printable(name), "1,200"]


@pytest.mark.parametrize("word", ["@team", "#12", "https://a.example/b", "www.a.example"])
def test_nothing_links_or_notifies(word):
    assert blocks.prose(f"in {word} now") == f"in `{word}` now"


def test_no_name_in_a_report_becomes_markup():
    name = "</details><script>x</script> ![a](b) | `c` **d**\n# e"
    page = PARSER.render(markdown.render(named(name)))
    assert not any(tag in page for tag in ("<script", "<img", "<h1", "<strong>d"))
    assert page.count("</details>") == page.count("<details>") > 0


def test_it_holds_the_verdict_the_figures_and_the_tables():
    text = markdown.render(run(findings=[stall()]), sort="calls", rows=2)
    wanted = ["Stalls take 57%", "save (job.py:21)", "266 ms", "median 10.0 ms", "backward 40%"]
    wanted += ["| `aten::op0` | 12 | 700 us | 900 us |", "10 more rows", '`"with_modules": true`']
    positions = [text.index(part) for part in wanted]
    assert positions == sorted(positions)


def test_a_large_run_fits_in_a_comment_and_leads_with_its_slowest_rank():
    summary = ranks(1024, slow=517, missing=[3])
    summary.findings = [stall(rank=rank) for rank in range(1024)]
    for each in summary.processes[:8]:
        each.operators = operators(300, "漢" * 300 + "{}")
    text = markdown.render(summary)
    assert len(text) < 65_536
    assert "Missing ranks: 3." in text
    assert text.partition("### Processes")[2].partition("|\n| --: ")[2].splitlines()[1].startswith("| 517 |")
