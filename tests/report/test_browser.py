"""The page in headless Chromium."""

from pathlib import Path
from urllib.parse import unquote

import pytest

from envprof.reader.load import load_summary
from envprof.report import html
from envprof.report.html.run import MAX_BYTES
from envprof.report.tables import tables
from envprof.store import steps
from envprof.summary.activity import Serving, Throughput
from envprof.summary.charts import SourceFile
from envprof.summary.detail import Detail, Memory, MemorySeries, ModuleTime, ShapeGroup
from envprof.summary.findings import Checkup
from envprof.summary.run import Process, Steps
from envprof.summary.trace import Operator
from envprof.summary.work import CriticalPath, MemoryByKind
from tests.jobs import TRAINING
from tests.report.browser import TRACES, broken_links, column, in_view, unfolded
from tests.report.builders import (
    device,
    efficiency,
    hotspot,
    named,
    operators,
    process,
    ranks,
    run,
    stall,
    step_rows,
    timeline,
)
from tests.tracefile.builders import op, save

MARKUP = '</script><img src=x onerror="document.title=1">\'"><b id=mine>&amp;{{ 7 * 7 }}<!--'
PHONE = {"viewport": {"width": 360, "height": 740}}


def microseconds(text):
    number, unit = text.split()
    return float(number) * {"us": 1, "ms": 1000}[unit]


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
    titles = page.locator("section.table h2").all_inner_texts()
    assert sorted(titles) == sorted(table.title for table in tables(loaded))
    assert page.locator("main svg").first.evaluate("chart => chart.closest('section').id") == "wall"
    assert page.locator(".timeline .title").all_text_contents()[:3] == ["phases", "lines", "modules"]
    assert f"Step {loaded.traced_steps[-1]}:" in page.inner_text("#timeline")
    page.locator("#table-hotspots tr", has_text="optimizer.step()").get_by_role("link").click()
    assert page.inner_text(":target code").strip() == "optimizer.step()"
    assert broken_links(page) == []
    files = page.locator("#traces li a").evaluate_all("links => links.map(link => link.href)")
    assert len(files) == 3
    assert all(Path(unquote(file.removeprefix("file://"))).is_file() for file in files)


def test_findings_come_first_with_their_line(show):
    page = show(run(findings=[stall()]))
    first = page.locator("main section").first.inner_text()
    for text in ("Stalls take 57%", "main (job.py:30)", "save (job.py:21)", "Move this work", "266 ms"):
        assert text in first


def test_information_alone_does_not_hide_a_clean_verdict(show):
    healthy = process(checkup=Checkup(enough_steps=True))
    page = show(run(healthy, findings=[stall(id="cpu-contention", severity="info", message="Busy")]))
    verdict, information = page.locator("#findings h2").all_inner_texts()
    assert (verdict, information) == ("None of the known causes calls for a warning.", "Busy")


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
    unfolded(page, "table-operators").get_by_role("searchbox").fill("OP1 aten")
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
    for key in ("Escape", "ArrowUp", "ArrowDown", "Enter"):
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
    assert page.inner_text("#findings h2") == page.inner_text(".fix code") == MARKUP
    assert page.inner_text(".listing code") == MARKUP
    assert MARKUP in page.locator(".timeline .labels text").all_text_contents()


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
    assert [heading.split()[1] for heading in headings] == ["517", "0", "1023"]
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
    assert page.locator(".heat tbody th").all_inner_texts() == [*"0123456", "7 straggler"]
    assert "idle 76%" in page.inner_text("#device-time")
    assert any("nccl" in name for name in column(page, "table-kernels", 2))
    assert broken_links(page) == []
    assert page.title() == "dlrm-8rank · envprof"
    assert page.locator(".tags b").all_inner_texts() == ["Critical", "Warning", "Info", "Info"]
    assert page.locator(".evidence dt", has_text="ranks").all_inner_texts() == ["number of waiting ranks"]
    for row in page.locator(".heat tbody tr").all():
        step_us, *parts_us = map(microseconds, row.locator("td").all_inner_texts())
        assert sum(parts_us) == pytest.approx(step_us, abs=150)  # each is rounded to three digits
    blamed = page.locator(".heat tr:has(td:not(.shade0, .waiting)) th")
    assert blamed.all_inner_texts() == ["7 straggler"]
    assert page.locator(".heat td.shade3:not(.waiting)").all_inner_texts() == ["1.75 ms"]


def test_stalls_are_marked_where_they_are(show):
    durations_ms = [300 if step in (10, 30) else 50 if step == 21 else 10 for step in range(40)]
    page = show(run(process(step_rows(durations_ms)), findings=[stall(steps=[10, 30])]))
    assert page.locator(".strip span").all_inner_texts() == ["2 stalled", "3 slow"]
    assert page.locator(".strip .stalled").get_attribute("d") == "M10 0h1v1h-1zM30 0h1v1h-1z"


def test_long_tables_are_folded_and_a_link_opens_them(show):
    page = show(run(process(hotspots=[hotspot(line, 0.05) for line in range(1, 15)])))
    assert page.locator("#table-hotspots table").is_visible()
    assert not page.locator("#table-operators table").is_visible()
    page.goto(page.url + "#table-operators")
    page.locator("#table-operators table").wait_for()


def test_a_search_still_filters_after_back(show):
    page = show(run())
    unfolded(page, "table-operators").get_by_role("searchbox").fill("op11")
    page.goto("about:blank")
    page.go_back()
    page.get_by_text("1 of 12 rows match").wait_for()
    assert page.get_by_role("searchbox").input_value() == "op11"
    assert column(page, "table-operators", 1) == ["aten::op11"]


def test_sorting_a_scrolled_table_shows_its_top(show):
    section = unfolded(show(run(process(operators=operators(90)))), "table-operators")
    section.locator("tbody tr").last.scroll_into_view_if_needed()
    section.get_by_role("button", name="calls").click()
    assert section.locator(".scroll").evaluate("box => box.scrollTop") == 0
    assert section.locator("td").first.inner_text() == "aten::op0"


def test_a_shape_is_searched_as_a_whole(show):
    shapes = [
        "[[64, 128]]",
        "[[128, 64]]",
        "[[64, 3], [128]]",
        "[[164, 1280]]",
        "[[2, 64, 128]]",
        *["[]"] * 4,
    ]
    groups = [
        ShapeGroup(name="aten::mm", shapes=s, calls=64, self_cpu_us=128, total_cpu_us=1) for s in shapes
    ]
    page = show(run(process(detail=Detail(shapes=groups))))
    search = unfolded(page, "table-shapes").get_by_role("searchbox")
    for query in ("64, 128", "64x128", "mm 64 128", "64,128]"):
        search.fill(query)
        assert column(page, "table-shapes", 2) == ["[[64, 128]]", "[[2, 64, 128]]"], query
    for query, found in {"[64, 128]": "[[64, 128]]", "[[64, 3], [128]]": "[[64, 3], [128]]"}.items():
        search.fill(query)
        assert column(page, "table-shapes", 2) == [found]


def test_costs_are_on_a_narrow_screen(show):
    each = process(operators=operators(3, "aten::" + "long" * 20 + "{}"), devices=[device({"k" * 300: 5})])
    page = show(run(each), viewport={"width": 400, "height": 800})
    cells = page.locator("#tables :is(td[data-v], th.number)")
    edges = cells.evaluate_all("all => all.map(cell => cell.getBoundingClientRect().right)")
    assert len(edges) > 20
    assert 0 < min(edges) <= max(edges) <= 400


def test_a_zoomed_flame_graph_says_so(show):
    page = show(run())
    notice = page.locator(".flame .zoom")
    assert not notice.is_visible()
    page.locator(".flame .own", has_text="save").locator("rect").click()
    assert "Zoomed in on save (/src/job.py:21)" in notice.inner_text()
    notice.get_by_role("button", name="Show all").click()
    assert (notice.is_visible(), page.locator(".flame .own", has_text="load").is_visible()) == (False, True)


def test_all_four_arrows_move_in_a_flame_graph(show):
    page, visited = show(run()), []
    for key in ("Down", "Down", "Down", "Down", "Up", "Right", "Down", "Up"):
        page.locator(".flame > svg").press(f"Arrow{key}")
        visited.append(page.inner_text(".flame .reading").split()[0])
    assert visited == ["main", "load", "decode", "decode", "load", "save", "save", "main"]


def test_a_long_kernel_name_can_be_read_and_searched_in_full(show):
    long = "void kernel<" + "float, " * 100 + "needle, " + "int, " * 100 + ">"
    kernels_us = {long: 600, **{f"short{number}": 25 for number in range(8)}}
    page = show(run(process(devices=[device(kernels_us)])))
    section = unfolded(page, "table-kernels")
    section.get_by_role("searchbox").fill("needle")
    assert column(page, "table-kernels", 5) == ["75.0%"]
    assert "needle" not in column(page, "table-kernels", 2)[0]
    section.locator("td summary").click()
    assert column(page, "table-kernels", 2)[0].endswith(long)


def test_the_page_of_a_trace_has_its_files_name(show, tmp_path):
    info = {"rank": 0, "world_size": 2}
    page = show(load_summary([save(tmp_path, [op("aten::mm", 0, 5)], "bert.json", distributedInfo=info)]))
    assert page.title() == "bert.json · envprof"
    assert page.inner_text("h1").startswith("bert.json")
    assert page.get_attribute("#traces li a", "href") == (tmp_path / "bert.json").as_uri()


@pytest.mark.parametrize("scripts", [True, False])
def test_every_mention_of_a_rank_leads_to_it(show, scripts):
    summary = ranks(4, slow=2)
    summary.findings = [stall(rank=2), stall(rank=3)]
    page = show(summary, java_script_enabled=scripts)
    assert page.locator(".process[open] > summary").inner_text().startswith("rank 2")
    for link, rank in ((".tags a >> nth=1", 3), (".heat th a >> nth=1", 1), ("#processes td a >> nth=0", 0)):
        page.click(link)
        assert page.inner_text(":target > summary").startswith(f"rank {rank}")
        assert page.locator(":target").get_attribute("open") is not None or not scripts


def test_the_rank_stays_in_view_over_its_sections(show):
    page = show(ranks(4))
    page.get_by_role("navigation", name="Sections", exact=True).get_by_role("link", name="rank 3").click()
    block = page.locator(".process", has=page.get_by_role("navigation", name="Sections of rank 3"))
    block.get_by_role("link", name="Python stacks").click()
    assert in_view(block.locator("> summary"))
    assert in_view(block.get_by_role("heading", name="Python stacks"))


def test_a_rank_without_sections_leads_to_its_row(show):
    page = show(ranks(20, slow=13))
    assert [text.split()[1] for text in page.locator(".process > summary").all_inner_texts()] == ["0", "13"]
    page.locator(".heat").get_by_role("link", name="17").click()
    assert page.locator(":target td").last.inner_text() == "processes/rank17-node-7"
    assert in_view(page.locator(":target td").first)


def test_a_finding_leads_into_the_annotated_source_and_back(show):
    each = process(hotspots=[hotspot(21, 0.4), hotspot(21, 0.17)])
    lines = {20: "def save():", 21: "    upload()", 30: "save()"}
    each.charts.source = [
        SourceFile(file="/a.py", lines={21: ""}),
        SourceFile(file="/src/job.py", lines=lines),
    ]
    page = show(run(each, findings=[stall()]))
    page.locator(".chain").get_by_role("link", name="job.py:21").click()
    line = page.locator(":target")
    assert line.locator("> *").all_inner_texts()[:4] == [
        "57%",
        "21",
        "    upload()",
        "Python 200 us, operators 4.00 ms",
    ]
    assert in_view(line)
    line.get_by_role("link", name="Stalls take").click()
    assert in_view(page.locator("#findings h2"))


def test_the_timeline_zooms_pans_and_reads(show):
    each = process()
    each.charts.timeline = timeline()
    page = show(run(each))
    lanes, status = page.locator(".lanes"), page.locator(".timeline .zoom span")
    labels, width = page.locator(".timeline .labels text"), lanes.bounding_box()["width"]
    assert labels.all_text_contents() == ["forward", "backward", "aten::mm"]
    lanes.click(position={"x": 0.2 * width, "y": 3.5 * 18})
    assert page.inner_text(".timeline .reading") == "aten::mm: 2 ms, from 1 ms"
    assert status.inner_text() == "Zoomed in on 2.2 ms of 10 ms, from 900 us"
    assert page.locator(".lane-operators").bounding_box()["width"] > 0.9 * width
    frame = lanes.bounding_box()
    page.mouse.down()
    page.mouse.move(frame["x"] + 0.45 * width, frame["y"] + 5)
    page.mouse.up()
    assert float(status.inner_text().split()[-2]) == pytest.approx(900 - 2200 / 4, abs=5)
    for key in ("ArrowRight", "Enter"):
        lanes.press(key)
    assert "aten::relu" in labels.all_text_contents()
    lanes.press("ArrowUp")
    assert page.inner_text(".timeline .reading").startswith("forward: 4 ms")
    page.get_by_role("button", name="Show all").click()
    assert (status.inner_text(), labels.count()) == ("", 3)


def test_the_timeline_shows_without_scripts(show):
    each = process()
    each.charts.timeline = timeline()
    page = show(run(each), java_script_enabled=False)
    whole, backward = (page.locator(part).bounding_box() for part in (".lanes", ".lanes .backward"))
    assert backward["width"] / whole["width"] == pytest.approx(0.6, abs=0.01)
    assert page.locator(".timeline .labels text").all_text_contents() == ["forward", "backward", "aten::mm"]
    assert not page.get_by_role("button", name="Zoom in").is_visible()


def test_the_roofline_puts_operators_under_their_roof(show):
    plot = show(run(process(efficiency=efficiency()))).locator(".roofline")

    def places(selector, *names):
        found = plot.locator(selector).all()
        return [[float(each.get_attribute(name).rstrip("%")) for name in names] for each in found]

    (product_x, product_y), (add_x, add_y) = places("circle", "cx", "cy")
    (_, _, ridge_x, ridge_y), (_, _, _, flat_y) = places(".roof", "x1", "y1", "x2", "y2")
    assert product_y == ridge_y == flat_y < add_y
    assert product_x - ridge_x == pytest.approx(ridge_x - add_x, abs=0.05)  # a factor of ten each
    plot.locator(".area").press("End")
    assert plot.locator(".reading").inner_text() == (
        "aten::add [[8, 8]]: 1.00 ms in 2 calls, 1.00 GFLOP/s at 1 FLOPs a byte; "
        "10% of its roof, bound by memory"
    )


def test_rates_kinds_of_memory_and_the_critical_path_are_shown(show):
    sizes = {
        "parameters_bytes": 100,
        "gradients_bytes": 100,
        "optimizer_bytes": 200,
        "activations_bytes": 600,
    }
    each = process(
        throughput=Throughput(samples_per_s=1480, tokens_per_s=None, batch_shape=[4, 8]),
        serving=Serving(calls_per_s=31, mean_concurrency=2.5, max_concurrency=4, threads=4, p99_us=12_000),
        memory_by_kind=MemoryByKind(other_bytes=None, **sizes),
        critical_path=CriticalPath(error=0.01, shares={"host": 0.7, "compute": 0.3}),
    )
    page = show(run(each))
    assert {"1,480", "4 x 8", "31", "2.5", "12.0 ms"} <= set(page.locator("#steps dd").all_inner_texts())
    assert "activations 60%" in page.inner_text("#memory")
    assert "host 70%" in page.inner_text("#device-time")
    each.critical_path.error = 0.2
    assert "host 70%" not in html.render(run(each))
