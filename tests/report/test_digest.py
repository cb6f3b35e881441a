"""`envprof report --brief`, a notebook's view, and the flat figures."""

import pickle

import pytest
from markdown_it import MarkdownIt

import envprof
from envprof.cli import main
from envprof.messages import Message
from envprof.reader.run import read_summary
from envprof.report import digest, inline
from envprof.summary import encode
from envprof.summary.findings import Fix, Location
from envprof.summary.work import Hotspot
from tests.report.builders import named, process, ranks, run, stall


def hotspot(line, source, share=0.1):
    location = Location(file="/src/job.py", line=line, function="save")
    times = dict.fromkeys(("python_us", "operator_us", "backward_us", "device_us"))
    return Hotspot(location=location, source=source, share=share, **times)


@pytest.fixture
def saved(tmp_path):
    fix = Fix(id="fused", change="Adam(..., fused=True)", changes_results=False)
    spots = [hotspot(21, "upload(path)", 0.57), hotspot(9, "model(x)")]
    (path := tmp_path / "summary.json").write_bytes(
        encode(run(process(hotspots=spots), findings=[stall(fix=fix, speedup=1.4, share=0.57)]))
    )
    return path


@pytest.mark.parametrize("flags", [[], ["--format", "markdown"]])
def test_it_gives_findings_fixes_and_lines_with_their_source(saved, flags, capsys):
    assert main(["report", str(saved), "--brief", *flags]) == 0
    output = capsys.readouterr().out.replace("`", "")
    assert "at /src/job.py:21: upload(path)\n" in output
    assert "fix (about 1.40x faster, same results): Adam(..., fused=True)\n" in output
    assert "10% /src/job.py:9: model(x)\n" in output
    assert output.startswith("## ") == bool(flags)


@pytest.mark.parametrize("render", [digest.text, digest.markdown])
def test_it_stays_under_60_lines_and_says_what_it_left_out(render):
    summary = ranks(300, missing=[7])
    summary.processes[0].hotspots = [hotspot(line, "a\nb") for line in range(50)]
    summary.messages = [Message("window-cut", f"note {number}") for number in range(20)]
    summary.findings = [stall(fix=Fix(id="a", change="line\n" * 90, changes_results=True))] * 40
    output = render(summary)
    assert len(output.splitlines()) < 60
    assert f"{40 - output.count('Stalls take')} more in the full report" in output
    assert output.count("Stalls take") >= 3
    assert "Missing ranks: 7" in output


@pytest.mark.parametrize("flags", [["--format", "json"], ["--open"], ["--rows", "3"], ["--sort", "calls"]])
def test_what_it_cannot_go_with(saved, flags, capsys):
    assert main(["report", str(saved), "--brief", *flags]) == 2
    assert flags[0] in capsys.readouterr().err


def test_the_jobs_text_stays_text():
    name = "<img src=x>[a](b)`\x1b[2J\n# c"
    summary = named(name)
    summary.findings[0].fix = Fix(id="a", change=name, changes_results=False)
    summary.processes[0].hotspots = [hotspot(1, name)]
    for page in (MarkdownIt().render(digest.markdown(summary)), inline.render(summary, saved=name)):
        assert "&lt;img" in page
        assert [found for found in ("<img", "<a ", "<h1", "\x1b") if found in page] == []
    assert "\x1b" not in digest.text(summary)


def test_a_loaded_summary_is_short_to_show_and_gives_flat_figures(saved):
    summary = envprof.load(saved)
    assert repr(summary) == "<envprof summary: job.py, 40 steps in 400 ms; 1 finding>"
    assert "upload(path)" in summary._repr_html_()
    assert (encode(summary), pickle.loads(pickle.dumps(summary))) == (encode(read_summary(saved)), summary)
    phases_ms = {"data": 1, "forward": 3, "backward": 4, "optimizer": 1, "other": 1}
    expected = {
        "steps": 40,
        **{f"step/{name}_ms": 10 for name in ("median", "mean", "p95", "max")},
        **{f"phase/{name}_ms": time_ms for name, time_ms in phases_ms.items()},
        "findings/info": 0,
        "findings/warning": 1,
        "findings/critical": 0,
        "finding_share/stall": 0.57,
    }
    assert summary.metrics() == pytest.approx({f"envprof/{name}": value for name, value in expected.items()})
