import msgspec
import pytest

from envprof.analysis.charts.timeline import MAX_NAME_CHARS, MAX_SPANS
from envprof.reader.load import load_summary
from envprof.summary import encode
from envprof.summary.charts import Timeline
from tests.report import builders
from tests.report.browser import TRACES
from tests.tracefile.builders import kernel, launch, op, region, save


def timeline(folder, events):
    return load_summary([save(folder, events)]).processes[0].charts.timeline


def lanes(found):
    return {
        lane.title: [
            (found.names[span.name], span.row, span.start_us, span.duration_us) for span in lane.spans
        ]
        for lane in found.lanes
    }


def test_it_shows_the_median_step_until_its_kernels_end(tmp_path):
    events = [
        region(f"ProfilerStep#{n}", start, us) for n, start, us in ((1, 0, 900), (2, 900, 100), (3, 1000, 50))
    ]
    events += [op("aten::early", 10, 5), op("aten::linear", 910, 30), op("aten::addmm", 915, 20)]
    events += [launch(1, 920, 5), kernel("gemm", 950, 80, 1), region("Optimizer.step#SGD.step", 960, 10)]
    found = timeline(tmp_path, events)
    assert (found.step, found.step_us, found.duration_us) == (2, 100, 130)
    assert lanes(found) == {
        "phases": [("optimizer", 0, 60, 10)],
        "ranges": [("Optimizer.step#SGD.step", 0, 60, 10)],
        "operators": [
            ("aten::linear", 0, 10, 30),
            ("aten::addmm", 1, 15, 20),
            ("cudaLaunchKernel", 2, 20, 5),
        ],
        "device 0, stream 7": [("gemm", 0, 50, 80)],
    }


def test_short_events_are_joined_and_long_ones_and_pauses_are_kept(tmp_path):
    starts = [*range(0, 50_000, 10), *range(100_000, 150_000, 10)]
    events = [op(f"aten::{'x' * 200}{start}", start, 9) for start in starts] + [op("aten::mm", 60_000, 9000)]
    found = timeline(tmp_path, events)
    (lane,) = found.lanes
    assert MAX_SPANS / 2 < len(lane.spans) <= MAX_SPANS
    assert sum(map(len, found.names)) <= MAX_NAME_CHARS
    assert sum(span.events for span in lane.spans) == found.events == len(events)
    between = [span for span in lanes(found)["operators"] if span[2] + span[3] > 50_000 and span[2] < 100_000]
    assert between == [("aten::mm", 0, 60_000, 9000)]


def test_a_span_without_a_name_is_refused():
    broken = builders.timeline()
    broken.names.pop()
    with pytest.raises(msgspec.ValidationError, match="without a name"):
        msgspec.json.decode(encode(broken), type=Timeline)


@pytest.mark.skipif(not TRACES.exists(), reason="the public traces are not beside the checkout")
def test_a_public_trace_has_its_modules_and_streams():
    found = load_summary([TRACES / "h100-bert-stacks"]).processes[0].charts.timeline
    assert {"modules", "operators", "stream"} <= {lane.kind for lane in found.lanes}
    assert any(name.startswith("BertLayer") for name in found.names)
