"""Profiles from real hardware, read into a Timeline one rank at a time."""

from npulab.captures.discover import Source, find_sources
from npulab.captures.rank import Rank, read_rank

__all__ = ["Rank", "Source", "find_sources", "read_rank"]
