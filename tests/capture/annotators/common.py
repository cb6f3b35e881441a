"""What the tests of the detail options share."""

import collections
from decimal import Decimal

SWITCHES = (
    *("record_shapes", "with_flops", "profile_memory", "with_stack", "with_modules", "data_process"),
    *("profile_communication", "parallel_strategy"),
)
ALL = {**dict.fromkeys(SWITCHES, True), "profile_framework": "all"}


def keyed(rows, *keys):
    found = {row[keys[0]] if len(keys) == 1 else tuple(row[key] for key in keys): row for row in rows}
    assert len(found) == len(rows)
    return found


def line_of(result, marker):
    """The number of the job's line that ends with the comment `marker`."""
    lines = (result.folder.parent / "job.py").read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if line.endswith(f"# {marker}")]
    return number


def overlapping(events):
    """The names of the ranges that Perfetto would drop: those that outlast one that they begin in."""
    tracks = collections.defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            start = Decimal(str(event["ts"]))
            tracks[event["pid"], event["tid"]].append(
                (start, -start - Decimal(str(event["dur"])), event["name"])
            )
    found = []
    for spans in tracks.values():
        ends = []
        for start, minus_end, name in sorted(spans):
            while ends and ends[-1] <= start:
                ends.pop()
            if ends and -minus_end > ends[-1] + Decimal("0.002"):  # JSON's floats are read inexactly
                found.append(name)
            else:
                ends.append(-minus_end)
    return found


def calls_of_line(result, marker):
    lines = result.process["detail"]["stacks"]["lines"]
    return sum(line["operators"] for line in lines if line["line"] == line_of(result, marker))
