"""Reports as one HTML file that needs no network. `page` is the frame that any such report can use."""

from envprof.report.html.run import render

__all__ = ["render"]
