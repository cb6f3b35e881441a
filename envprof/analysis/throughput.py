"""Samples and tokens a second, segments, and the figures of a job that serves."""

from __future__ import annotations

from collections.abc import Sequence

from envprof.analysis.evidence import Evidence
from envprof.analysis.rows import mean, total
from envprof.analysis.stacks import added, heaviest
from envprof.analysis.steps import count, percentile_us
from envprof.store import activity, steps
from envprof.summary.activity import Segment, Serving, Throughput
from envprof.summary.run import Process

_MIN_FED_SHARE = 0.5  # of the steps, for a loader to be the one that feeds them


def add(evidence: Evidence) -> None:
    process, files = evidence.process, evidence.files
    typical = files.steps.typical
    step_ns = mean(typical)
    if (serving := files.serving) and serving.busy_ns:
        step_ns *= serving.busy_ns / max(serving.in_calls_ns, 1)  # calls overlap
        process.serving = Serving(
            calls_per_s=round(serving.calls * 1e9 / max(serving.span_ns, 1), 3),
            mean_concurrency=round(serving.in_calls_ns / serving.busy_ns, 2),
            max_concurrency=serving.most_in_flight,
            threads=serving.threads,
            p99_us=percentile_us(typical, 0.99),
        )
    process.throughput = _throughput(evidence, step_ns) if step_ns else None
    process.segments = [_segment(segment, part) for segment, part in evidence.by_segment] or None


def _segment(segment: activity.Segment, part: Evidence) -> Segment:
    table = part.files.steps
    return Segment(
        first_step=segment.first_step,
        count=count(table.rows),
        median_us=percentile_us(table.typical, 0.5),
        model=segment.model,
        parameters=segment.parameters,
        total_us=round(total(table.rows[table.rows["flags"] & (steps.FIRST | steps.SET_UP) == 0]) / 1000, 3),
    )


def _throughput(evidence: Evidence, step_ns: float) -> Throughput | None:
    batches = evidence.files.batches.batches
    batches = [batch for batch in batches if batch.step] or batches
    samples = _mean([(batch.samples, batch.weight) for batch in batches])
    tokens = _mean([(batch.tokens, batch.weight) for batch in batches])
    loader = evidence.loader
    if loader and loader.batch_size and loader.steps >= _MIN_FED_SHARE * evidence.process.steps.count:
        # The model may see each sample twice, as in a GAN, or a reshaped batch. A last batch is smaller.
        fetched = loader.batch_size * max(round(loader.fetches / loader.steps), 1)
        samples = samples if samples and fetched / 2 < samples <= fetched else fetched
    if not samples and not tokens:
        return None
    shapes = added((tuple(batch.shape), batch.weight) for batch in batches)
    return Throughput(
        samples_per_s=round(samples * 1e9 / step_ns, 3) if samples else None,
        tokens_per_s=round(tokens * 1e9 / step_ns, 3) if tokens else None,
        batch_shape=list(heaviest(shapes)) if shapes else None,
        samples_per_step=round(samples, 3) if samples else None,
    )


def _mean(weighted: Sequence[tuple[int | None, int]]) -> float | None:
    """None unless most are known."""
    known = [(value, weight) for value, weight in weighted if value]
    weights = sum(weight for _, weight in known)
    if 2 * weights <= sum(weight for _, weight in weighted):
        return None
    return sum(value * weight for value, weight in known) / weights


def of_run(processes: Sequence[Process]) -> Throughput | None:
    """The sum over the ranks. Processes that are not ranks may not have run at the same time."""
    stepping = sorted((p for p in processes if p.steps.count), key=lambda process: process.steps.count)
    each = [process.throughput for process in {process.rank or 0: process for process in stepping}.values()]
    known = list(filter(None, each))
    if not known or len(known) < len(each):
        return None

    def summed(name: str) -> float | None:
        values = [getattr(found, name) for found in known]
        return round(sum(values), 3) if all(values) else None

    return Throughput(
        samples_per_s=summed("samples_per_s"),
        tokens_per_s=summed("tokens_per_s"),
        batch_shape=known[0].batch_shape,
        samples_per_step=summed("samples_per_step"),
    )
