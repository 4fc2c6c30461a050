"""The memory system behind NVDLA's ports."""

from typing import Annotated, Literal

from npulab.chip.declare import Section, about


class Memory(Section, frozen=True, kw_only=True):
    """Main memory."""

    kind: Annotated[Literal["dram", "fixed"], about("a DRAM, or a fixed latency and rate")] = "dram"
    dram: Annotated[str, about("the DRAM part")] = "ddr4-2400"
    read_latency: Annotated[int, about("for fixed", "cycles", ge=1, le=100_000)] = 100
    write_latency: Annotated[int, about("for fixed", "cycles", ge=1, le=100_000)] = 100
    bytes_per_cycle: Annotated[float, about("for fixed; 0 means no cap", ge=0, le=4096)] = 0.0


class Cvsram(Section, frozen=True, kw_only=True):
    """Each core's SRAM, on its second port."""

    size: Annotated[int, about("capacity", "bytes", ge=0, le=1 << 28)] | None = None
    pinning: Annotated[
        Literal["none", "weights", "activations", "mixed"], about("what is moved into it")
    ] = "none"


class Dram(Section, frozen=True, kw_only=True):
    """Dram."""


class Port(Section, frozen=True, kw_only=True):
    """Port."""


class Bus(Section, frozen=True, kw_only=True):
    """Bus."""


class Cache(Section, frozen=True, kw_only=True):
    """Cache."""


class SharedCache(Section, frozen=True, kw_only=True):
    """Cache."""


class Scratchpad(Section, frozen=True, kw_only=True):
    """Scratchpad."""


class Prefetch(Section, frozen=True, kw_only=True):
    """Prefetch."""
