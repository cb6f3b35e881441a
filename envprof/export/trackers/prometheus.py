"""Prometheus: a file for node_exporter's textfile collector, with the run's present state."""

from __future__ import annotations

from collections import Counter

from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

from envprof.export.trackers import Progress, Report, Setting, Tracker
from envprof.report.metrics import PREFIX


class _Prometheus:
    def send_progress(self, setting: Setting, progress: Progress) -> None:
        registry, state, gauges = CollectorRegistry(), progress.state, dict[str, Gauge]()

        def add(name: str, meaning: str, value: float, **labels: str) -> None:
            labels = {"run_id": state.lead.log.start.run_id, **labels}
            if name not in gauges:
                gauges[name] = Gauge(f"envprof_{name}", meaning, list(labels), registry=registry)
            gauges[name].labels(**labels).set(value)

        add("running", "1 until every process of the run has ended.", state.status == "running")
        if (stepped_s := state.stepped_s) is not None:
            add(
                "last_step_timestamp_seconds",
                "When the rank that has waited longest last stepped.",
                stepped_s,
            )
        for key, value in progress.recent.items():
            name = key.removeprefix(PREFIX).replace("/", "_").replace("_per_s", "_per_second")
            if name.endswith("_ms"):  # Prometheus uses base units
                name, value = name.removesuffix("_ms") + "_seconds", value / 1000
            add(name, f"The figure {key}, in base units.", value)
        for (name, severity), number in Counter((f.id, f.severity) for f in progress.findings).items():
            add("finding", "The findings so far.", number, id=name, severity=severity)
        write_to_textfile(str(setting.folder / "envprof.prom"), registry)

    def send_report(self, setting: Setting, report: Report) -> None:
        """The file keeps the last state."""


def make() -> Tracker:
    return _Prometheus()
