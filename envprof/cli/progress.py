"""A progress bar that appears only on a terminal, and only if the read takes a while."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(title: str, *, delay_s: float = 0.7) -> Iterator[Callable[[int, int], None] | None]:
    """Yields a callback for the bytes done and the total bytes, or None if stderr is not a terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield None
        return
    show_at_s = time.monotonic() + delay_s
    with contextlib.ExitStack() as stack:
        draw: Callable[[int, int], None] | None = None

        def update(done_bytes: int, total_bytes: int) -> None:
            nonlocal draw
            if draw is None and time.monotonic() >= show_at_s:
                draw = stack.enter_context(_bar(title))
            if draw is not None:
                draw(done_bytes, total_bytes)

        yield update


@contextlib.contextmanager
def _bar(title: str) -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done_bytes, total_bytes: bar.update(task, completed=done_bytes, total=total_bytes)
