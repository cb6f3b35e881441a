"""The page in headless Chromium."""

from pathlib import Path

import pytest

from envprof.reader.load import load_summary
from envprof.report import html
from envprof.report.html.run import MAX_BYTES
from envprof.report.tables import tables
from envprof.store import steps
from envprof.summary.detail import Detail, Memory, MemorySeries, ModuleTime
from envprof.summary.findings import Checkup
from envprof.summary.run import Process, Steps
from envprof.summary.trace import Operator
from tests.jobs import TRAINING
from tests.report.builders import named, operators, process, ranks, run, stall, step_rows

TRACES = Path(__file__).parents[3] / "shared" / "traces"
MARKUP = '</script><img src=x onerror="document.title=1">\'"><b id=mine>&amp;{{ 7 * 7 }}<!--'
PHONE = {"viewport": {"width": 360, "height": 740}}


def column(page, table, number):
    return page.locator(f"#{table} tbody tr:visible td:nth-child({number})").all_inner_texts()


def test_a_job_leaves_a_page_and_names_it(jobs, show):
    pause = "\ndef pause(step):\n    if step == 30: time.sleep(0.5)\ntrain(60, pause)"
    result = jobs.run(TRAINING, pause, options={"with_modules": True, "profile_memory": True})
    saved = result.stderr.partition("saved   ")[2].split()[0]
    page = show(result.folder / saved)
    assert page.inner_text("h1").startswith("job.py, 60 steps")
    assert "aten::addmm" in column(page, "table-operators", 1)
    assert (
        page.locator("#steps [data-reading^='step 30:']").first.get_attribute("data-reading").endswith("slow")
    )
    assert page.locator(".flame .own", has_text="pause (job.py:").count() == 1
    assert result.process["windows"][-1]["trace"] in page.inner_text("#traces")
    (loaded,) = load_summary([result.run_path]).processes
    assert page.locator("section.table h2").all_inner_texts() == [table.title for table in tables(loaded)]


def test_findings_come_first_with_their_line(show):
    page = show(run(findings=[stall()]))
    first = page.locator("main section").first.inner_text()
    for text in ("Stalls take 57%", "main (job.py:30)", "save (job.py:21)", "Move this work", "266 ms"):
        assert text in first


def test_information_alone_does_not_hide_a_clean_verdict(show):
    healthy = process(checkup=Checkup(enough_steps=True))
    page = show(run(healthy, findings=[stall(id="cpu-contention", severity="info", message="Busy")]))
    verdict, information = page.locator("#findings h2").all_inner_texts()
    assert (verdict[:17], information) == ("No problems found", "Busy")


def test_sorting_goes_by_value_and_works_by_keyboard(show):
    unknown = Operator(name="unknown", calls=1, self_cpu_us=1, total_cpu_us=1)
    known = operators(12)
    for operator in known:
        operator.flops = 10**operator.calls
    page = show(run(process(operators=[unknown, *known])))
    rising = [f"aten::op{n}" for n in range(12)]
    first = column(page, "table-operators", 1)
    assert first == [*reversed(rising), "unknown"]
    page.get_by_role("button", name="FLOPs").focus()
    for expected in ([*rising, "unknown"], [*reversed(rising), "unknown"]):
        page.keyboard.press("Enter")
        assert column(page, "table-operators", 1) == expected
    page.get_by_role("button", name="name").click()
    assert column(page, "table-operators", 1) == [*rising, "unknown"]
    assert page.locator("[aria-sort]").all_inner_texts() == ["name"]
    page.get_by_role("button", name="name").click(click_count=2)
    assert column(page, "table-operators", 1) == first


def test_search_narrows_a_table(show):
    page = show(run())
    page.get_by_role("searchbox").fill("OP1 aten")
    assert column(page, "table-operators", 1) == ["aten::op11", "aten::op10", "aten::op1"]
    assert "3 of 12 rows match" in page.inner_text("#table-operators")
    page.get_by_role("searchbox").fill("")
    assert len(column(page, "table-operators", 1)) == 12


def test_the_flame_graph_zooms_by_pointer_and_by_keys(show):
    page = show(run())
    load, save = (page.locator(".flame .own", has_text=name) for name in ("load", "save"))
    whole = page.locator(".flame > svg").bounding_box()["width"]

    def share(frame):
        return round(frame.locator("rect").bounding_box()["width"] / whole, 1)

    assert share(load) == 0.8
    save.locator("rect").click()
    assert (share(save), load.is_visible()) == (1, False)
    assert page.inner_text(".flame .reading") == "save (/src/job.py:21): about 250 ms, 25%"
    for key in ("Escape", "Home", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert (share(load), save.is_visible()) == (1, False)


def test_modules_are_drawn_inside_their_parents(show):
    def module(path, depth, us):
        return ModuleTime(path=path, kind="K", depth=depth, calls=1, forward_us=us / 2, backward_us=us / 2)

    # A module that is also called from elsewhere can take longer than its parent.
    modules = [module("<Net>", 0, 100), module("a", 1, 40), module("a.shared", 2, 70), module("b", 1, 50)]
    boxes = show(run(process(detail=Detail(modules=modules)))).locator("#module-tree .module")
    assert boxes.all_text_contents() == ["<Net>", "a (K)", "shared (K)", "b (K)"]
    places = boxes.evaluate_all("all => all.map(b => ['x', 'width'].map(n => parseFloat(b.getAttribute(n))))")
    assert places == [[0, 100], [0, 40], [0, 40], [40, 50]]


def test_tensor_memory_is_drawn_over_its_window(show):
    sizes = dict.fromkeys(("allocated_bytes", "freed_bytes", "peak_bytes", "earlier_bytes"), 9_000_000)
    series = MemorySeries(point_us=500, in_use_bytes=[1_000_000, 9_000_000, 2_000_000])
    memory = Memory(device="cpu", peak_at_us=600, alive_at_peak=[], operators=[], series=series, **sizes)
    plot = show(run(process(detail=Detail(memory=[memory])))).locator(".plot", has_text="Tensors on cpu")
    for _ in range(2):
        plot.locator(".area").press("ArrowRight")
    assert plot.locator(".reading").inner_text() == "at 500 us: in use 9.00 MB"


def test_a_spike_in_a_long_run_is_drawn_and_read(show):
    durations_ms = [10] * 160_000
    durations_ms[-1] = 900
    page = show(run(process(steps.compact(step_rows(durations_ms), 32_768))))
    longest = page.locator(".plot", has_text="Longest of each 1,000 steps")
    spike, area = (longest.locator(part).bounding_box() for part in ("path.slow", "line >> nth=0"))
    assert spike["height"] > 75
    assert spike["x"] + spike["width"] == pytest.approx(area["x"] + area["width"], abs=2)
    longest.locator(".area").press("End")
    assert longest.locator(".reading").inner_text() == "steps 159,000-159,999: 900 ms"


def test_names_stay_text(show):
    page = show(named(MARKUP))
    assert page.title() == f"{MARKUP} · envprof"
    assert (page.locator("img, #mine").count(), page.locator("script").count()) == (0, 1)
    assert column(page, "table-regions", 1) == column(page, "table-operators", 1) == [MARKUP]
    assert page.locator(".flame text").first.text_content().startswith(MARKUP)
    assert page.inner_text("#findings h2") == MARKUP


def test_control_characters_are_shown_and_not_obeyed(show):
    page = show(named("a\u202eb\x00\udcff"))
    assert column(page, "table-regions", 1) == [r"a\u202eb\x00\udcff"]


def test_the_policy_stops_a_script_that_is_not_the_pages_own(show, tmp_path):
    path = tmp_path / "altered.html"
    path.write_text(
        html.render(run()).replace("<main>", "<main><script>document.title = 'ran'</script>"), "utf-8"
    )
    assert show(path).title() != "ran"
    assert "Content Security Policy" in show.problems.pop()


@pytest.mark.parametrize("summary", [named("long" * 80), ranks(1024, 517, [3])], ids=["names", "ranks"])
def test_nothing_is_wider_than_a_phone(show, summary):
    page = show(summary, **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_page_follows_the_colour_scheme(show):
    def brightness(page, style):
        return int(page.evaluate(f"getComputedStyle(document.body).{style}")[4:].split(",")[0])

    light, dark = (show(run(), color_scheme=scheme) for scheme in ("light", "dark"))
    assert brightness(light, "backgroundColor") > 200 > 50 > brightness(light, "color")
    assert brightness(dark, "color") > 200 > 50 > brightness(dark, "backgroundColor")


def test_it_reads_without_scripts(show):
    page = show(run(), java_script_enabled=False)
    assert len(column(page, "table-operators", 1)) == 12
    assert page.locator("path.backward").is_visible()


def test_two_ranks_are_both_shown(show):
    page = show(ranks(2, slow=1))
    assert page.locator(".heat td:not(.shade0)").all_inner_texts() == ["16.0 ms", "7.00 ms"]
    assert page.locator(".process").count() == 2


def test_one_slow_rank_among_1024_is_named(show):
    summary = ranks(1024, slow=517, missing=[3, 900, 901])
    summary.findings = [stall(rank=517)]
    summary.processes[-1].status = "unfinished"
    page = show(summary)
    assert page.locator(".heat td:not(.shade0)").all_inner_texts() == ["16.0 ms rank 517", "7.00 ms rank 517"]
    assert page.locator(".heat th small").all_inner_texts() == ["without 3", "without 900-901"]
    assert "Missing ranks: 3, 900-901" in page.inner_text("#findings")
    headings = page.locator(".process > summary").all_inner_texts()
    assert [heading.split()[1] for heading in headings] == ["0", "517", "1023"]
    assert page.locator("#processes tbody tr").count() == 1021
    page.locator("#processes .scroll").scroll_into_view_if_needed()
    page.locator("#processes").get_by_role("button", name="median").click()
    assert page.locator("#processes td").first.inner_text() == "517"


def test_the_largest_run_stays_under_the_size_limit():
    summary = ranks(1024)
    summary.findings = [stall(rank=rank) for rank in range(1024)]
    for each in summary.processes[:8]:
        each.operators = operators(1000, "&" * 1000 + "{}")
    assert len(html.render(summary, rows=300).encode()) > MAX_BYTES
    page = html.render(summary)
    assert len(page.encode()) <= MAX_BYTES < 3e6
    assert "more rows left out" in page
    assert "994 more findings" in page


def test_empty_sections_name_their_option(show):
    page = show(run(Process(status="failed", steps=Steps(count=0), options=process().options)))
    assert "step_source" in page.inner_text("#steps")
    absent = page.inner_text("#about")
    assert '"with_modules": true' in absent
    assert '"record_shapes": true' not in absent


@pytest.mark.skipif(not TRACES.exists(), reason="the public traces are not beside the checkout")
def test_foreign_traces_of_eight_ranks(show):
    page = show(load_summary([TRACES / "dlrm-8rank"]))
    assert page.locator(".heat tbody th").all_inner_texts() == list("01234567")
    assert "idle 49%" in page.inner_text("#device-time")
    assert any("nccl" in name for name in column(page, "table-kernels", 2))
    assert page.evaluate("[...document.querySelectorAll('nav a')].every(a => document.querySelector(a.hash))")


def test_stalls_are_marked_where_they_are(show):
    durations_ms = [300 if step in (10, 30) else 50 if step == 21 else 10 for step in range(40)]
    page = show(run(process(step_rows(durations_ms)), findings=[stall(steps=[10, 30])]))
    assert page.locator(".strip span").all_inner_texts() == ["2 stalled", "3 slow"]
    assert page.locator(".strip .stalled").get_attribute("d") == "M10 0h1v1h-1zM30 0h1v1h-1z"
