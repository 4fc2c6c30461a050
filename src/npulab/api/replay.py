"""`replay`: an address log through a chip's memory system."""

from collections.abc import Mapping
from typing import Any

from npulab.api.chips import chip_files
from npulab.api.results import Result
from npulab.chip import DEFAULT_CHIP, ChipSource, load_chip
from npulab.files import StrPath
from npulab.memory import replay as replaying
from npulab.memory.logs import read_log
from npulab.result import ResultData, Source


def replay(
    log: StrPath,
    *,
    chip: ChipSource = DEFAULT_CHIP,
    overrides: Mapping[str, Any] | None = None,
    read_window: int = 0,
    whole_system: bool = False,
    out: StrPath | None = None,
) -> Result:
    """Send the log's 64-byte accesses in order, as fast as they are taken.

    They go straight to the DRAM controllers, or with `whole_system` through the chip's caches or
    scratchpad and its bus. `read_window` limits the reads in flight; 0 is no limit.
    """
    resolved = load_chip(chip, overrides)
    addresses, writes = read_log(log)
    summary = replaying.replay(
        addresses, writes, resolved, read_window=read_window, whole_system=whole_system
    )
    data = ResultData(kind="replay", summary=summary, chip=resolved, source=Source.of(log))
    return Result.of(data, out=out, inputs=chip_files(chip))
