"""A summary as the Python API hands it out."""

from __future__ import annotations

from msgspec.structs import asdict

from envprof import units
from envprof.isolation import Isolated
from envprof.messages import printable
from envprof.report import metrics, outline, overview
from envprof.summary.run import Summary

_MAX_TITLE_CHARS = 200


class Result(Summary):
    """It has the fields of summary.json as attributes."""

    @classmethod
    def of(cls, summary: Summary) -> Result:
        return cls(**asdict(summary))

    def metrics(self) -> dict[str, float]:
        """The main figures, under the names that `export` gives them. What is unknown is left out."""
        return metrics.of_run(self) if self.processes else {}

    def __repr__(self) -> str:
        return f"<envprof summary: {self._description()}>"

    def _description(self) -> str:
        if not self.processes:
            return "no processes"
        title = overview.clipped(printable(outline.title(self)), _MAX_TITLE_CHARS)
        return f"{title}; {units.counted(len(self.findings), 'finding')}"

    def _repr_html_(self, saved: str | None = None) -> str | None:
        with Isolated():
            from envprof.report import inline

        return inline.render(self, saved) if self.processes else None
