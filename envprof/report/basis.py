"""Says what each figure and table measures: which steps, which clock, and a sum or a mean.

Sections can disagree because their bases differ, so every format prints the basis beside the figures.
"""

from __future__ import annotations

from collections.abc import Callable

from envprof import units
from envprof.report import overview
from envprof.summary.run import Process, Summary

Basis = Callable[[Process], str]


def _is_foreign(process: Process) -> bool:
    return process.steps.source == "ProfilerStep" or any(window.name == "trace" for window in process.windows)


def tabled(process: Process) -> str:
    """Names the steps that the operator tables cover."""
    covered = overview.tabled_steps(process)
    if covered.startswith("step"):
        return f"recorded {covered}"
    return f"the {covered}" if covered.startswith("whole") else covered


def ordinary(process: Process) -> str:
    """Names the steps that the step times and phase shares come from."""
    steps, noun = process.steps, "call" if process.serving else "step"
    if _is_foreign(process):
        return tabled(process)
    if steps.in_statistics is None or steps.in_statistics == steps.count:
        return f"all {units.counted(steps.count, noun)}"
    return f"the {units.counted(steps.in_statistics, f'ordinary {noun}')} of {steps.count:,}"


def _traced(process: Process) -> str:
    return units.numbered("traced step", process.traced_steps) if process.traced_steps else "the traced steps"


def wall(process: Process) -> str:
    return f"All {units.duration(process.wall.total_us if process.wall else None)} of the process"


def steps(process: Process) -> str:
    found = process.steps
    text = f"Of {ordinary(process)}"
    if found.count > 1:
        text += f", whose mean is {units.duration(found.mean_us)}"
    if (found.in_statistics or found.count) < found.count:
        text += ". Step 0, evaluation and steps slowed by recording are left out while enough others exist"
    return text


def phases(process: Process) -> str:
    clock = "device's" if process.profiles and process.profiles.device_phases else "host's"
    return f"Shares of the time in {ordinary(process)}, on the {clock} clock"


def lines(process: Process) -> str:
    if not process.steps.count:
        return "Shares of the whole process, from samples"
    evaluation = f" and {process.evaluation.kind}" if process.evaluation else ""
    is_traced = any(spot.python_us is not None for spot in process.hotspots or ())
    sources = f"{_traced(process)} and samples" if is_traced else "samples"
    return f"Shares of the time in {ordinary(process)}{evaluation}, apportioned from {sources}"


def _hotspots(process: Process) -> str:
    return (
        f"{lines(process)}. A line has its backward pass, but not your lines that it calls. "
        "Times are for one usual step, without stalls and without the cost of tracing"
    )


def _module_classes(process: Process) -> str:
    return (
        f"{lines(process)}. A class has its backward pass and its torch.nn layers, but not your other "
        "classes inside it. Calls are for one step"
    )


def sums(process: Process) -> str:
    return f"Sums over {tabled(process)}, with the cost of recording"


def _sums_and(remark: str) -> Basis:
    return lambda process: f"{sums(process)}. {remark}"


def _in_window(process: Process) -> str:
    return f"In {tabled(process)}"


def work(process: Process) -> str:
    """Describes the figures of the operators' efficiency."""
    if _is_foreign(process):
        return sums(process)
    on_device = any(spot.device_us for spot in process.hotspots or ()) or bool(process.devices)
    times = "on the device's clock" if on_device else "with times scaled to an ordinary step"
    return f"Sums over {_traced(process)}, {times}"


def mfu(process: Process) -> str:
    counted = "" if _is_foreign(process) else f" in {_traced(process)}"
    return f"FLOPs of products, convolutions and attention{counted}, over the time of {ordinary(process)}"


def critical_path(process: Process) -> str:
    return f"Shares of a replay of {tabled(process) if _is_foreign(process) else _traced(process)}"


def device(process: Process) -> str:
    return f"From the device's first work to its last, in {tabled(process)}"


def tensors(process: Process) -> str:
    memory = process.memory_by_kind
    missing = ", with no figure for activations" if memory and memory.activations_bytes is None else ""
    if memory and memory.out_of_memory:
        return f"At the out-of-memory error{missing}"
    first = f"traced step {process.traced_steps[0]}" if process.traced_steps else "a traced step"
    return f"At the fullest moment of {first}{missing}"


def _memory(process: Process) -> str:
    kinds = f". Tensors: {tensors(process).lower()}" if process.memory_by_kind else ""
    return f"The most that was resident in the whole process{kinds}"


def _regions(process: Process) -> str:
    if not process.steps.count:
        return "Every call. Shares are of the whole process"
    return (
        f"Every call, in all {units.counted(process.steps.count, 'step')}, on the host's clock. "
        f"The overview's phases are of {ordinary(process)}. The last share is of all steps after step 0, "
        "with evaluation and recorded steps"
    )


def _evaluation(process: Process) -> str:
    found = process.evaluation
    if found is None:
        return ""
    return f"Shares of all {units.duration(found.total_us)} of {found.kind}, in {found.calls:,} model calls"


def _device_phases(process: Process) -> str:
    found = process.profiles.device_phases if process.profiles else None
    if not found:
        return ""
    return f"Means of {units.counted(found[0].steps, 'ordinary step')}, on the device's clock"


def _fixed(text: str) -> Basis:
    return lambda process: text


modules = _sums_and("A module has the modules below it, and the Python between its operators")
_SET_UP = _fixed("As the job set it up")

TABLES: dict[str, Basis] = {
    "hang_threads": _fixed("At the moment when the hang was noticed"),
    "operator_changes": _fixed("Mean self time in one recorded step of each window"),
    "hotspots": _hotspots,
    "module_classes": _module_classes,
    "wall": wall,
    "evaluation": _evaluation,
    "evaluation_operators": _fixed("Sums over a few traced calls, with the cost of tracing"),
    "segments": _fixed("Medians of each segment's ordinary steps"),
    "segment_operators": _fixed("Sums over each segment's traced steps, with the cost of tracing"),
    "regions": _regions,
    "functions": sums,
    "user_summary": _fixed("As your profiler gave it"),
    "device_phases": _device_phases,
    "device_memory": _fixed("The last reading, and the peaks of the whole process"),
    "kernel_counters": lambda process: f"Means for one call, in {tabled(process)}",
    "efficiency": work,
    "memory_by_kind": tensors,
    "launch_delays": _in_window,
    "kernels": _sums_and("Shares are of all the kernels' time on that device"),
    "lines": _sums_and("Only operators count, so the Python between them is in the modules but not here"),
    "modules": modules,
    "memory": _in_window,
    "alive_at_peak": lambda process: f"At the peak of {tabled(process)}",
    "host_memory": _in_window,
    "loaders": _fixed("Every batch of the run. The median, p95 and max leave out each pass's first"),
    **dict.fromkeys(("strategies", "process_groups", "meshes", "parameters"), _SET_UP),
    **dict.fromkeys(("operators", "devices", "idle_causes", "copies", "synchronisations"), sums),
    **dict.fromkeys(("shapes", "flops", "operator_memory", "collectives", "framework"), sums),
}

# The keys are titles from `overview.facts`. The other facts state their own basis.
_FACTS: dict[str, Basis] = {
    "wall": wall,
    "start": _fixed("Parts of the start-up; the imports and the model are from samples"),
    "step": steps,
    "serving": lambda process: f"From the first call to the last. p99 is of {ordinary(process)}",
    "models": TABLES["segments"],
    "time": phases,
    "lines": lines,
    "modules": lines,
    "top ops": _fixed("Shares of all operators' self time, with the cost of recording"),
    "device": device,
    "limit": critical_path,
    "memory": _memory,
}


def of_facts(process: Process) -> list[tuple[str, str]]:
    """Groups the overview's facts and the headline's figures by basis, as pairs of titles and basis."""
    found = {title: _FACTS[title](process) for title, _ in overview.facts(process) if title in _FACTS}
    if process.throughput:
        found["throughput"] = f"Over the time of {ordinary(process)}"
    if process.efficiency and process.efficiency.mfu is not None:
        found["MFU"] = mfu(process)
    return [
        (", ".join(title for title in found if found[title] == text), text)
        for text in dict.fromkeys(found.values())
    ]


def of_findings(summary: Summary) -> str:
    """Returns an empty string if there is nothing to explain."""
    lead = overview.lead(summary)
    if not summary.findings or not lead.steps.count:
        return ""
    if _is_foreign(lead):
        return f"The findings are of {tabled(lead)}, with the cost of recording."
    whose = f" on rank {lead.rank}" if len(summary.processes) > 1 and lead.rank is not None else ""
    mean, median = units.duration(lead.steps.mean_us), units.duration(lead.steps.median_us)
    return (
        "The loop is all steps after step 0. A finding's time for a step can be a mean, and so exceed the "
        f"median step. Over {ordinary(lead)}{whose}, the mean is {mean} and the median {median}."
    )
