"""Analyses of a Timeline, whether it was measured or simulated."""

from npulab.analysis.digest import combine, digest
from npulab.analysis.findings import findings

__all__ = ["combine", "digest", "findings"]
