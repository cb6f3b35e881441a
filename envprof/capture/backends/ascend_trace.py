"""torch_npu's trace_view.json and kernel_details.csv as Kineto would have written them."""

from __future__ import annotations

import csv
import json
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

from envprof.capture.backends.legacy_trace import Event
from envprof.messages import InputError
from envprof.originals import open
from envprof.store.snapshots import ASCEND_KERNELS

_STEP = re.compile(r"ProfilerStep#\d+")
_HOST_CATEGORIES = ("cpu_op", "python_function")


class Conversion:
    def __init__(self, output: Path) -> None:
        self.events: list[Event] = []
        try:
            given = json.loads((output / "trace_view.json").read_bytes())
            self._add_kernels(output / ASCEND_KERNELS, self._add_host_events(given))
        except (ValueError, KeyError, TypeError, ArithmeticError, AttributeError, csv.Error) as error:
            raise InputError(f"its files are not as expected ({type(error).__name__}: {error})") from None
        self.events.sort(key=lambda event: event["ts"])
        # A float cannot hold microseconds since 1970 with three decimals.
        self.base_ns: int = self.events[0]["ts"] if self.events else 0
        for event in self.events:
            event["ts"] = (event["ts"] - self.base_ns) / 1000

    def _add_host_events(self, given: list[Event]) -> dict[int, int]:
        """Returns, by the nanosecond at which a kernel starts, the id of the operator that launched it."""
        ids: dict[tuple[object, int], int] = {}
        host = [event for event in given if event.get("ph") == "X" and event.get("cat") in _HOST_CATEGORIES]
        self.host_events = len(host)
        for number, event in enumerate(sorted(host, key=lambda event: -float(event["dur"])), 1):
            start_ns, args = _nanoseconds(event["ts"]), {**(event.get("args") or {}), "External id": number}
            if isinstance(args.get("Input Dims"), str):
                args["Input Dims"] = _shapes(args["Input Dims"])
            if isinstance(args.get("Input type"), str):
                args["Input type"] = [kind.strip() for kind in args["Input type"].split(";")]
            if isinstance(flops := args.pop("flops", None), int | str) and str(flops).isdecimal():
                args["flops"] = int(flops)
            category = "user_annotation" if _STEP.fullmatch(event["name"]) else event["cat"]
            self.events.append({**event, "cat": category, "ts": start_ns, "args": args})
            if category == "cpu_op":
                ids[event["tid"], start_ns] = number  # the shortest, if several start together
        flows = (event for event in given if event.get("name") == "torch_to_npu" and event.get("ph") == "s")
        launchers = ((flow["id"], ids.get((flow["tid"], _nanoseconds(flow["ts"])))) for flow in flows)
        return {int(kernel_ns): number for kernel_ns, number in launchers if number}

    def _add_kernels(self, path: Path, launchers: dict[int, int]) -> None:
        if not path.exists():  # no kernel ran
            return
        with open(path, newline="", encoding="utf-8", errors="replace") as file:
            for row in csv.DictReader(file):
                start_ns = _nanoseconds(row["Start Time(us)"])
                device, stream = _whole(row.get("Device_id")), _whole(row.get("Stream ID"))
                args: dict[str, Any] = {"device": device, "stream": stream}
                if start_ns in launchers:
                    args["External id"] = launchers[start_ns]
                place = {"pid": device, "tid": stream, "ts": start_ns, "dur": float(row["Duration(us)"])}
                self.events.append({"ph": "X", "cat": "kernel", "name": row["Name"], **place, "args": args})


def _nanoseconds(microseconds: object) -> int:
    return int(Decimal(str(microseconds).strip()) * 1000)


def _whole(text: str | None) -> int:
    """Older versions lack these columns, and collectives have "N/A" for a stream."""
    return int(text) if text and text.strip().isdecimal() else 0


def _shapes(text: str) -> list[list[int]]:
    """Written as "2,3;3,4", with nothing for an argument that is no tensor."""
    return [[int(size) for size in re.findall(r"-?\d+", shape)] for shape in text.split(";")]
