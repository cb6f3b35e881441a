"""No text makes the parser raise, hang or recurse without bound."""

import json
import subprocess
import sys

from hypothesis import given, settings
from hypothesis import strategies as st

from envprof.options import resolve, runconfig
from envprof.options.model import FIELDS
from envprof.options.text import read_values

seeded = settings(derandomize=True, deadline=None, max_examples=250, database=None)

any_text = st.text(st.characters(exclude_categories=()), max_size=80)
tokens = st.sampled_from(
    [*"{}<>[]():=,;\"'\\#@ \n\u201c\u201d\udcff0-.", "true", "null", "\\u", "start=1 ", *FIELDS]
)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | any_text
keys = st.sampled_from([*FIELDS, "active", "wait"]) | any_text


def nested(leaves, names):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
        max_leaves=5,
    )


def check(result):
    json.dumps(result.options.resolved(), allow_nan=False)
    for message in result.messages:
        assert message.text.isprintable()
        assert len(message.text) < 300


@seeded
@given(any_text | st.lists(tokens, max_size=25).map("".join))
def test_any_text_resolves(text):
    check(resolve(text))


@seeded
@given(st.dictionaries(keys, nested(scalars, keys), max_size=4), st.sampled_from(["cpu", "cuda", "npu"]))
def test_any_values_resolve_to_options_that_need_no_fallback(values, device):
    result = resolve(json.dumps({**values, "start": True}), device=device)
    check(result)
    assert result.options.start
    again = resolve(json.dumps(result.options.resolved()), device=device)
    assert (again.options.resolved(), again.messages) == (result.options.resolved(), [])


@seeded
@given(
    st.dictionaries(
        st.text(),
        nested(st.none() | st.booleans() | st.integers(-9999, 9999) | st.text(), st.text()),
        max_size=3,
    ),
    st.booleans(),
    st.sampled_from([None, 2]),
)
def test_json_means_what_it_means_to_json(values, ensure_ascii, indent):
    assert read_values(json.dumps(values, ensure_ascii=ensure_ascii, indent=indent)) == values


@seeded
@given(any_text | nested(scalars, st.sampled_from(["1", "2", "pid", "run_id", "\u00b2"])).map(json.dumps))
def test_any_run_config_can_be_added_to(text):
    environ = {runconfig.VARIABLE: text}
    runconfig.record(environ, 7, {"run_id": "a"})
    assert runconfig.ancestors(environ, 8)[0] == {"run_id": "a"}


def test_long_repetitive_text_ends_with_short_messages():
    # In a process of its own, so that a runaway pattern fails this test instead of hanging the suite.
    program = r"""
from envprof.options import resolve
for prefix in ("", "{", "{a:", '{"', "start=1 ", "start=1 ranks=", "start=1 row_limit=", "@"):
    for unit in (*"{<[ \n\\\"'#a9,", "0,", " a", '\\"', "\\u1234", "\\n", "a=1 ", " #\n"):
        for message in resolve(prefix + unit * (65000 // len(unit)) + "x").messages:
            assert len(message.text) < 300, (prefix, unit)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
