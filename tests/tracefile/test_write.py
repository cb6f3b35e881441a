import gzip
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from envprof.analysis.trace.numbers import analyse
from envprof.tracefile.write import finish_trace
from tests.capture.annotators.common import overlapping
from tests.tracefile.builders import event, ids, op, region, save, text


def finish(path, **changes):
    finished = finish_trace(path, **{"names": {}, "categories": {}, "args": {}, "metadata": {}, **changes})
    content = gzip.decompress(finished.data)
    assert len(content) == finished.size_bytes

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(content.decode(), parse_constant=refuse), content, finished.messages


def test_a_valid_export_is_kept_as_it_is(tmp_path):
    original = text([op("f", index, 1) for index in range(5000)])[:-1] + b', "traceName": "t"}'
    document, _, messages = finish(save(tmp_path, original))
    assert (document, messages) == (json.loads(original), [])


def test_changes_reach_only_the_events_they_are_for(tmp_path):
    categories = ["user_annotation", "gpu_user_annotation", "cuda_runtime", "kernel"]
    events = [event(cat, "unknown", 0, 1, **{"External id": 7}) for cat in categories] + [op("g", 2, 1)]
    content = text(events).replace(b'"ts": 0', b'"ts": 1712195495505543.201')
    extra = {"ph": "i", "name": 'mark "1"', "args": {"loss": float("nan")}}
    document, written, _ = finish(
        save(tmp_path, content),
        names={7: 'say "hi" 漢'},
        categories={7: "phase"},
        args={7: {"flops": 8}},
        extra_events=[extra],
    )
    assert [(each.get("cat"), each["name"], each["args"]) for each in document["traceEvents"]] == [
        ("phase", 'say "hi" 漢', {"External id": 7, "flops": 8}),
        ("gpu_user_annotation", 'say "hi" 漢', {"External id": 7}),
        ("cuda_runtime", "unknown", {"External id": 7}),
        ("kernel", "unknown", {"External id": 7}),
        ("cpu_op", "g", {}),
        (None, 'mark "1"', {"loss": None}),
    ]
    assert written.count(b"1712195495505543.201") == 4


def test_metadata_is_merged_and_spaced_for_holistic_trace_analysis(tmp_path):
    path = save(tmp_path, [], distributedInfo={"backend": "gloo", "rank": 9}, traceName="temporary")
    document, content, _ = finish(
        path, metadata={"distributedInfo": {"rank": 0}, "traceName": "caf\udce9.py"}
    )
    assert (document["distributedInfo"], document["traceName"]) == (
        {"rank": 0, "backend": "gloo"},
        "caf\ufffd.py",
    )
    assert b'"rank": 0' in content.splitlines()[0]


def test_damage_in_fields_that_envprof_never_reads_is_repaired_too(tmp_path):
    content = text([op("f", index, 1, note=f"<{index}>") for index in range(6)])
    for index, damage in enumerate([b"\xff", b"\t", b"\\x", b'"', b"\\ud800"]):
        content = content.replace(b"<%d>" % index, damage)
    document, _, messages = finish(save(tmp_path, content))
    assert [each["args"]["note"] for each in document["traceEvents"]] == [
        "\ufffd",
        "\t",
        "\\x",
        '"',
        "\ufffd",
        "<5>",
    ]
    assert messages == []


def test_a_cut_export_is_closed_and_reported(tmp_path):
    document, _, messages = finish(save(tmp_path, text([op("f", 0, 1), op("g", 1, 1)])[:-30]))
    assert ([each["name"] for each in document["traceEvents"]], ids(messages)) == (["f"], ["trace-cut"])


SPANS = st.tuples(st.integers(0, 40), st.integers(0, 20), st.sampled_from(["ProfilerStep#1", "a", "b"]))


@settings(deadline=None, max_examples=60)
@given(st.lists(SPANS, min_size=1, max_size=25))
def test_overlapping_ranges_move_to_side_tracks_and_no_number_changes(tmp_path_factory, spans):
    folder = tmp_path_factory.mktemp("overlaps")
    spans.sort(key=lambda span: (span[0], -span[1]))
    raw = save(folder, [region(name, 7_331_438_700_519.642 + ts, dur) for ts, dur, name in spans])
    document, content, _ = finish(raw)
    assert overlapping(document["traceEvents"]) == []
    assert ("envprofTracks" in document) == bool(overlapping(json.loads(raw.read_bytes())["traceEvents"]))
    before, after = analyse([raw]), analyse([save(folder, content, "finished.json")])
    assert (after.operators, after.steps) == (before.operators, before.steps)
