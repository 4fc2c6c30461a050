"""Timing of DRAM, buses, caches and scratchpads."""
