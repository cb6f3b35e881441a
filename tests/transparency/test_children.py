"""Short-lived children are not recorded, and what envprof costs a child is not the job's fault."""

import json

from envprof.analysis.steps import StepTable
from tests.jobs import TRAINING, calls, message_ids
from tests.rules.made_up import MS, at, log

POOL = """
import multiprocessing
@torch.no_grad()
def infer(calls):
    for _ in range(calls):
        model(torch.ones(8))
def in_children(calls, number):
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        pool.map(infer, [calls] * number, 1)
        pool.close()
        pool.join()
"""
# However slow the machine, these children are brief.
ALWAYS_BRIEF = "from envprof.capture import children\nchildren.BRIEF_NS = 10**12\n"


def test_children_that_call_the_model_once_leave_nothing_but_a_note(jobs):
    result = jobs.run(
        TRAINING, POOL, ALWAYS_BRIEF, "train(12, lambda step: step == 8 and in_children(1, 20))"
    )
    (message,) = result.process["messages"]
    assert (message["id"], message["text"][:18]) == ("children-unrecorded", "20 child processes")


def test_only_the_first_few_of_many_brief_children_are_recorded_and_their_cost_is_noted(jobs):
    result = jobs.run(
        TRAINING, POOL, ALWAYS_BRIEF, "train(12, lambda step: step == 8 and in_children(6, 20))"
    )
    parent, *children = result.summary["processes"]
    assert [(child["steps"]["count"], calls(child, "aten::addmm")) for child in children] == [(6, 6)] * 4
    assert message_ids(parent) == ["children-unrecorded"]
    ((step, cost_ns),) = json.loads((result.run_path / parent["path"] / "children-cost.json").read_text())
    assert step == 8
    assert cost_ns / 1000 > sum(
        child["cost"]["starting_us"] + child["cost"]["analysis_us"] for child in children
    )


def test_a_child_whose_only_call_lasts_is_recorded(jobs):
    script = """
    model[0].register_forward_hook(lambda *_: time.sleep(0.6))
    in_children(1, 1)
    """
    child = jobs.run(TRAINING, POOL, script).summary["processes"][-1]
    assert (child["steps"]["count"], calls(child, "aten::addmm")) == (1, 1)


def test_the_childrens_cost_is_taken_only_from_a_step_that_waited():
    rows = log(10, other=at(10, [4, 6], 500))
    rows["thread_cpu_ns"][4] = 20 * MS
    after = StepTable.of(rows).without_waits({4: 300 * MS, 6: 300 * MS}).rows
    assert ((rows["duration_ns"] - after["duration_ns"]) // MS).tolist() == [0, 0, 0, 0, 300, 0, 0, 0, 0, 0]
