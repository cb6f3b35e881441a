import pytest

from envprof.reader.load import load_summary
from envprof.rules import engine
from envprof.rules.registry import RULES
from tests.rules.made_up import judge, log
from tests.tracefile.builders import kernel, launch, op, region, save


def waiting_in(operator):
    """A step in which the host waits for each short kernel, and launches the next one late."""
    events = [region("ProfilerStep#1", 0, 40_000)]
    for number in range(1, 20):
        at = 2000 * number
        events += [op("aten::mm", at, 20), launch(number, at + 5), kernel("gemm", at + 10, 600, number)]
        events += [
            op(operator, at + 30, 600),
            launch(100 + number, at + 35, 590, name="cudaStreamSynchronize"),
        ]
    return events


@pytest.fixture
def ranks(tmp_path):
    for rank, operator in enumerate(["aten::item", "aten::copy_", "aten::item"]):
        save(tmp_path, waiting_in(operator), f"{rank}.json", distributedInfo={"rank": rank, "world_size": 3})
    return tmp_path


def test_ranks_share_a_finding_only_if_its_subject_is_the_same(ranks):
    found = {each.subject: each for each in load_summary([ranks]).findings if each.id == "host-sync"}
    assert {subject: (each.rank, each.other_ranks) for subject, each in found.items()} == {
        "aten::item": (0, [2]),
        "aten::copy_": (1, []),
    }
    assert "non_blocking" in found["aten::copy_"].advice


@pytest.mark.parametrize("name", ["host-sync", "straggler"])
def test_a_rule_that_raises_costs_only_its_own_findings(ranks, monkeypatch, name):
    def fail(evidence):
        raise TypeError("planted")

    intact = load_summary([ranks]).findings
    monkeypatch.setitem(RULES, name, RULES[name]._replace(find=fail))
    summary = load_summary([ranks])
    assert summary.findings == [found for found in intact if found.id != name] != []
    (message,) = summary.messages or summary.processes[0].messages
    assert message.id == "rule-failed"
    assert f"{name} failed (TypeError: planted)" in message.text


def test_a_rule_runs_only_with_the_evidence_that_it_needs(tmp_path, monkeypatch):
    ran = []
    for name, rule in RULES.items():
        monkeypatch.setitem(
            RULES, name, rule._replace(find=lambda evidence, name=name: ran.append(name) or [])
        )
    judge(tmp_path, log(3))
    assert sorted(ran) == ["evaluation", "out-of-memory", "recompilation", "recompile-limit"]


def test_each_rule_has_a_file_of_its_own():
    assert len({rule.find.__module__ for rule in engine.RULES.values()}) == len(RULES) > 40
