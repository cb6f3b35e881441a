"""`float64`: much of the work is in double precision."""

from __future__ import annotations

from envprof.analysis.evidence import Evidence
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_MIN_ELEMENTS = 4096  # a smaller operator costs the same in any dtype
_SAVED = 0.55


@rule("float64", needs={"work"})
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    has_doubles = any(b"double" in written.types for written in work.calls.view.trace.inputs)
    if not has_doubles and work.settings.dtype != "float64":
        return []
    calls = work.calls.top_where(lambda inputs: inputs.dtype == "float64" and inputs.largest >= _MIN_ELEMENTS)
    chain = cause.setting_line(evidence, r"\.double\(|torch\.(float64|double)|DoubleTensor")
    return cause.finding(
        "float64",
        evidence,
        "Operators run in float64",
        work.gain(Change(calls, _SAVED)),
        "Use float32, unless the precision is needed. NumPy's arrays are float64 by default",
        cause.fix("float32", "tensor.float() and model.float()", changes_results=True),
        chain or next((call.chain for call in calls if not call.in_backward), ()),
        Figure("operators", len(calls) / work.steps, "count"),
    )
