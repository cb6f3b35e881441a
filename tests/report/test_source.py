import gzip
import os

from envprof.analysis.charts.excerpts import MAX_LINES, source_files
from envprof.report import html
from tests.jobs import TRAINING
from tests.report.builders import hotspot, process, run, stall


def script(folder, length=1000):
    path = folder / "job.py"
    path.write_text("".join(f"\tline{number}\n" for number in range(1, length + 1)))
    return str(path)


def test_an_excerpt_has_three_lines_on_each_side(tmp_path):
    file = script(tmp_path, 50)
    spots = [hotspot(line, 0.1, file=file) for line in (1, 49, 77)] + [hotspot(3, 0.1, file="/gone.py")]
    (source,) = source_files(process(hotspots=spots), [])
    assert source.lines == {number: f"    line{number}" for number in (1, 2, 3, 4, 46, 47, 48, 49, 50)}


def test_a_findings_line_is_kept_when_not_all_fit(tmp_path):
    file = script(tmp_path)
    spots = [hotspot(line, 0.01, file=file) for line in range(100, 1000, 10)]
    (source,) = source_files(process(hotspots=spots), [stall(file)])
    assert MAX_LINES - 7 < len(source.lines) <= MAX_LINES
    assert (21 in source.lines, 100 in source.lines, 990 in source.lines) == (True, True, False)


def test_the_page_says_when_a_file_was_edited_during_the_job(tmp_path):
    file = script(tmp_path)
    each = process(hotspots=[hotspot(5, 0.1, file=file)], started_us=1000 * 10**6)
    for written_s, is_told in ((900, False), (1100, True)):
        os.utime(file, (written_s, written_s))
        each.charts.source = source_files(each, [])
        assert ("changed after the job began" in html.render(run(each))) == is_told


def test_without_source_and_traced_steps_there_is_no_text_but_a_timeline(jobs):
    stalls = "\ntrain(60, lambda step: step % 10 == 9 and time.sleep(0.1))  # my-own-words"
    result = jobs.run(TRAINING, stalls, options={"with_source": False, "hotspots": False})
    charts = result.process["charts"]
    assert result.process["hotspots"]
    assert (charts["source"], charts["timeline"]["step"] in (2, 3, 4)) == ([], True)
    for file in filter(os.path.isfile, result.run_path.resolve().rglob("*")):
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        assert b"my-own-words" not in content, file
