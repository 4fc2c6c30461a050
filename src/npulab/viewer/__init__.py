"""Reports: one self-contained HTML page for each result or allocation trace."""

from npulab.viewer.reports import render_report, render_tracealloc

__all__ = ["render_report", "render_tracealloc"]
