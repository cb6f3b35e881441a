"""Reports in GitHub's Markdown. `blocks` holds the escaping and tables that any such report can use."""

from envprof.report.markdown.run import render

__all__ = ["render"]
