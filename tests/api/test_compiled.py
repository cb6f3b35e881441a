"""The API inside torch.compile."""

import json

from tests.jobs import message_ids

SOURCE = """
import contextlib, json, sys, warnings
import torch
import envprof
warnings.simplefilter("error", UserWarning)

api = envprof
if "bare" in sys.argv:
    class api:
        region, mark, step = lambda name: contextlib.nullcontext(), lambda name: None, lambda: None
decorated = (lambda name: lambda function: function) if "bare" in sys.argv else envprof.region

def whole(x):
    with api.region("inside"):
        x = x.sin()
        api.mark("here")
    api.step()
    return helper(x) + sum(items(x))

@decorated("helper")
def helper(x):
    return x.cos()

@decorated("items")
def items(x):
    yield x + 1
    yield x + 2

def broken(x):
    x = x + 1
    with api.region("around a break"):
        x = x.exp()
        torch._dynamo.graph_break()
        x = x.log()
    return x * 2

def nested(x):
    @decorated("nested")
    def inner(y):
        return y.tanh()
    return inner(x)

def many():
    for power in range(10):
        scope = {}
        source = f"def power_{power}(x): return x ** {power + 2}"
        exec(compile(source, __file__, "exec"), scope)  # torch 2.6 gives those with no file one cache
        yield decorated("many")(scope[f"power_{power}"])

graphs = []
def backend(graph, inputs):
    targets = [node.target for node in graph.graph.nodes if "call" in node.op]
    graphs.append([getattr(target, "__name__", target) for target in targets])
    return graph.forward

functions = (whole, broken, nested, *many())
compiled = [torch.compile(f, backend=backend, fullgraph=f is not broken) for f in functions]
def run():
    for _ in range(4):
        with api.region("outside"):
            values = [function(torch.ones(2)).sum().item() for function in compiled]
        api.step()
    return values

values = run()
import colorsys  # sys.modules changes
with envprof.profile(quiet=True, output_path="block") if "block" in sys.argv else contextlib.nullcontext():
    assert run() == values
breaks = sum(torch._dynamo.utils.counters["graph_break"].values())
print(json.dumps({"values": values, "graphs": graphs, "breaks": breaks}))
"""


def test_graphs_breaks_and_recompiles_are_those_of_code_without_the_api(jobs):
    started = [
        jobs.start(SOURCE, options=False, args=["bare"]),
        jobs.start(SOURCE, options=False, args=["block"]),
        jobs.start(SOURCE),
    ]
    bare, block, on = map(jobs.wait, started)
    expected = json.loads(bare.stdout)
    assert (len(expected["graphs"]), expected["breaks"]) == (14, 1)
    assert json.loads(block.stdout) == json.loads(on.stdout) == expected
    assert block.stderr == bare.stderr
    assert [(region["name"], region["calls"]) for region in on.process["regions"]] == [("outside", 8)]
    assert on.process["steps"]["count"] == 8
    assert "step-compiled" in message_ids(on.process)
