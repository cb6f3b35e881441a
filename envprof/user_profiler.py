"""The base class of a user's own profiler."""

from __future__ import annotations


class Profiler:
    """Choose a subclass with `profiler: "module:Class"`. It is built without arguments.

    Override what you need. The methods run on the job's threads, in every step. If one raises, envprof says
    so and calls none of them again.
    """

    def start(self, name: str) -> None:
        """A phase (`data`, `forward`, `backward`, `optimizer`) or a region begins on this thread."""

    def stop(self, name: str) -> None:
        """It ends, by returning or by an exception."""

    def mark(self, name: str) -> None:
        """The job called `envprof.mark(name)`."""

    def step(self, index: int) -> None:
        """Step `index` has ended."""

    def summary(self) -> str | None:
        """Called once, at the end. The text goes into the summary and the reports."""
        return None
