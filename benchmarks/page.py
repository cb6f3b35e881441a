"""The page for a million steps and for 1,024 ranks: `python -m benchmarks.page`, with chromium on PATH.

Each is shown beside the page of a run of 100 steps. Times are medians. Rendering is timed in a fresh
interpreter, as at a job's exit, so it includes importing jinja2 and compiling the templates.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from envprof.analysis.charts.series import step_series
from envprof.store import steps
from envprof.summary import encode
from tests.report.browser import chromium
from tests.report.builders import operators, process, ranks, run, step_rows

ROUNDS = 5
RENDER = """
import sys, time
from pathlib import Path
import envprof.finish.publish
from envprof.reader.run import read_summary
summary = read_summary(Path(sys.argv[1]))
started = time.perf_counter()
from envprof.report import html
Path(sys.argv[2]).write_bytes(html.render(summary).encode())
print(time.perf_counter() - started)
"""
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"


def step_log(count: int) -> steps.Rows:
    """Noisy steps with a stall now and then, compacted as a long job's are."""
    durations_ms = np.random.default_rng(0).lognormal(np.log(10), 0.1, count)
    durations_ms[count // 7 :: count // 7] = 900
    rows = step_rows(durations_ms)
    return steps.compact(rows, steps.MAX_ROWS) if count > steps.MAX_ROWS else rows


def series_ms(rows: steps.Rows) -> float:
    started = time.perf_counter()
    step_series(rows)
    return 1e3 * (time.perf_counter() - started)


def open_ms(browser, path: Path) -> float:
    with browser.new_page(offline=True) as page:
        page.goto(path.as_uri())
        return page.evaluate(PAINTED)


def median(measure, *arguments) -> float:
    return statistics.median(measure(*arguments) for _ in range(ROUNDS))


def render_ms(summary: Path, page: Path) -> float:
    return 1e3 * float(subprocess.check_output([sys.executable, "-c", RENDER, summary, page]))


def main() -> None:
    short, long = step_log(100), step_log(1_000_000)
    short_ms, long_ms = median(series_ms, short), median(series_ms, long)
    print(f"series of 100 steps: {short_ms:.1f} ms; of a million: {long_ms:.1f} ms")
    summaries = {
        "100 steps": run(process(short, operators=operators(300))),
        "a million steps": run(process(long, operators=operators(300))),
        "1,024 ranks": ranks(1024, slow=517),
    }
    baseline = None
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        file, page = Path(folder, "summary.json"), Path(folder, "report.html")
        for title, summary in summaries.items():
            file.write_bytes(encode(summary))
            times_ms = np.array([median(render_ms, file, page), median(open_ms, browser, page)])
            baseline = times_ms if baseline is None else baseline
            render, opening = (
                f"{ms:.0f} ms ({ms / base:.2f}x)" for ms, base in zip(times_ms, baseline, strict=True)
            )
            print(f"{title}: {page.stat().st_size / 1e3:.0f} kB, render {render}, open {opening}")


if __name__ == "__main__":
    main()
