"""The systems and request patterns on which DRAMsim3 was measured (data/dramsim3.csv)."""

import numpy as np

REQUESTS = 32768
SYSTEMS = {
    "ddr3_1600": {"memory.dram": "ddr3-1600"},
    "ddr4_2400": {"memory.dram": "ddr4-2400"},
    "ddr4_2400_bg": {"dram.mapping": "row rank bank channel column group"},
    "lpddr4_2400": {"memory.dram": "lpddr4-2400"},
    "hbm2_1ch": {"memory.dram": "hbm2", "dram.channels": 1},
    "hbm2_8ch": {"memory.dram": "hbm2"},
}
_LINES = 1 << 24
_ALIGNED, _SKEWED = 1 << 20, (1 << 20) + 416


def _streams(i, count, chunk, gap):
    return i // chunk % count * gap + i // (chunk * count) * chunk + i % chunk


def _shuffled(i):
    x = (i * 0x9E3779 + 0x7F4A7C) % _LINES
    x = (x ^ x >> 12) * 0x85EBCB % _LINES
    x = (x ^ x >> 11) * 0xC2B2AF % _LINES
    return x ^ x >> 13


def pattern(name):
    """The byte addresses of a pattern's requests, and which of them are writes."""
    i = np.arange(REQUESTS)
    never = i < 0
    if name.startswith("stride_"):
        stepped = i * int(name.removeprefix("stride_"))
        return (stepped % _LINES + stepped // _LINES) * 64, never
    lines, writes = {
        "stream_read": (i, never),
        "stream_write": (i, ~never),
        "tile_rows": (i // 7 * 56 + i % 7, never),
        "streams4_aligned": (_streams(i, 4, 1, _ALIGNED), never),
        "streams4_aligned_chunk16": (_streams(i, 4, 16, _ALIGNED), never),
        "streams4_skewed": (_streams(i, 4, 1, _SKEWED), never),
        "streams12_skewed": (_streams(i, 12, 1, _SKEWED), never),
        "random_read": (_shuffled(i), never),
        "random_write": (_shuffled(i), ~never),
        "random_mixed": (_shuffled(i), i % 3 == 2),
        "copy_chunk16": (_streams(i, 2, 16, _SKEWED), i // 16 % 2 == 1),
        "add_2r1w": (_streams(i, 3, 1, _SKEWED), i % 3 == 2),
    }[name]
    return lines * 64, writes
