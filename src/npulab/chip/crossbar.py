"""A grid of in-memory-computing tiles. Defaults and costs are MNSIM 2.0's unless marked."""

from typing import Annotated, Literal

from msgspec import field

from npulab.chip.declare import Section, about
from npulab.errors import InputError

MAX_GRID_SIDE = 4096
MAX_LINES = 1 << 16


class Cell(Section, frozen=True, kw_only=True):
    """One memory cell."""

    bits: Annotated[int, about("bits that it stores", ge=1, le=8)] = 1
    area_um2: Annotated[float, about("area", "um2", ge=0)] = 1.44
    read_ns: Annotated[float, about("a read", "ns", ge=0, le=1e9)] = 3.16
    low_volts: Annotated[float, about("read voltage of a 0", "V", ge=0, le=1000)] = 0.0
    high_volts: Annotated[float, about("read voltage of a 1", "V", ge=0, le=1000)] = 0.15
    off_ohms: Annotated[float, about("highest resistance", "ohm", ge=1)] = 1e6
    on_ohms: Annotated[float, about("lowest resistance", "ohm", ge=1)] = 1e4
    selector: Annotated[bool, about("whether a transistor stops sneak currents (1T1R)")] = True
    variation: Annotated[
        float, about("standard deviation of a cell's conductance, as a share of it", ge=0, le=1)
    ] = 0.01
    stuck_off: Annotated[float, about("share of cells stuck off", ge=0, le=0.5)] = 0.001
    stuck_on: Annotated[float, about("share of cells stuck on", ge=0, le=0.5)] = 0.001


class Dac(Section, frozen=True, kw_only=True):
    """The converters that drive rows."""

    count: Annotated[int, about("for each subarray of a group", ge=1, le=MAX_LINES)] = 128
    bits: Annotated[int, about("resolution", ge=1, le=16)] = 1
    latency_ns: Annotated[float, about("a conversion", "ns", gt=0, le=1e9)] = 3.0
    power_mw: Annotated[float, about("while converting", "mW", ge=0)] = 0.0039
    area_um2: Annotated[float, about("area", "um2", ge=0)] = 0.166


class Adc(Section, frozen=True, kw_only=True):
    """The converters that read columns."""

    count: Annotated[int, about("for each subarray of a group", ge=1, le=MAX_LINES)] = 128
    bits: Annotated[int, about("resolution", ge=1, le=24)] = 6
    latency_ns: Annotated[float, about("a conversion", "ns", gt=0, le=1e9)] = 8.0
    power_mw: Annotated[float, about("while converting", "mW", ge=0)] = 1.26
    area_um2: Annotated[float, about("area", "um2", ge=0)] = 1650.0
    range: Annotated[
        Literal["fitted", "full"],
        about("full scale: the sums of a sample of pixels, or the largest that could ever be"),
    ] = "fitted"


class Buffers(Section, frozen=True, kw_only=True):
    """The SRAM buffers."""

    input_size: (
        Annotated[int, about("each PE's; unset, sized to need", "bytes", ge=1, le=1 << 40)] | None
    ) = None
    output_size: (
        Annotated[int, about("each tile's; unset, sized to need", "bytes", ge=1, le=1 << 40)] | None
    ) = None
    access_ns: Annotated[float, about("one access, whatever the size", "ns", ge=0, le=1e9)] = 20.0
    width_bits: Annotated[int, about("bits in one access", ge=1, le=MAX_LINES)] = 64
    node_nm: Annotated[Literal[45, 65, 90], about("process, for area and power", "nm")] = 90


class Logic(Section, frozen=True, kw_only=True):
    """The digital parts of a tile."""

    row_driver_um2: Annotated[float, about("periphery of one crossbar row", "um2", ge=0)] = 1150.0
    switch_um2: Annotated[float, about("a multiplexer's transistor", "um2", ge=0)] = 0.169
    switch_mw: Annotated[float, about("a multiplexer's transistor", "mW", ge=0)] = 1.2e-5
    register_um2: Annotated[float, about("a converter's register", "um2", ge=0)] = 0.6833
    register_mw: Annotated[float, about("a converter's register", "mW", ge=0)] = 9.011e-6
    shifter_um2: Annotated[float, about("a shift register", "um2", ge=0)] = 1.42
    shifter_mw: Annotated[float, about("a shift register", "mW", ge=0)] = 8.1e-4
    adder_um2: Annotated[float, about("an adder between a PE's groups", "um2", ge=0)] = 2.268
    adder_mw: Annotated[float, about("an adder between a PE's groups", "mW", ge=0)] = 2e-5
    joint_um2: Annotated[float, about("an adder between PEs", "um2", ge=0)] = 169.55
    joint_mw: Annotated[float, about("an adder between PEs", "mW", ge=0)] = 0.12653
    pooling_um2: Annotated[float, about("a tile's pooling unit", "um2", ge=0)] = 91917.0
    pooling_mw: Annotated[float, about("a tile's pooling unit", "mW", ge=0)] = 3.082
    pooling_ns: Annotated[float, about("one pooling pass", "ns", ge=0, le=1e9)] = 100.0
    pooling_channels: Annotated[int, about("channels in a pass", ge=1, le=MAX_LINES)] = 64
    pooling_window: Annotated[int, about("window elements in a pass", ge=1, le=MAX_LINES)] = 9
    elementwise_ns: Annotated[float, about("a sum of pixels", "ns", gt=0, le=1e9)] = 10.0
    hop_pj_per_bit: Annotated[
        float, about("a bit passing to the next tile (assumed; MNSIM has none)", "pJ", ge=0)
    ] = 0.5


class Crossbar(Section, frozen=True, kw_only=True):
    """The crossbars, their PEs and the grid of tiles."""

    rows: Annotated[int, about("of a crossbar", ge=1, le=MAX_LINES)] = 256
    columns: Annotated[int, about("of a crossbar", ge=1, le=MAX_LINES)] = 256
    subarray_rows: (
        Annotated[int, about("rows with converters of their own; unset, all", ge=1)] | None
    ) = None
    digital: Annotated[bool, about("whether each subarray is sensed digitally (SRAM)")] = False
    polarity: Annotated[
        Literal[1, 2], about("crossbars in a group; 2 keeps negative weights apart")
    ] = 2
    subtraction: Annotated[
        Literal["analog", "digital"], about("whether a pair is subtracted before or after the ADC")
    ] = "analog"
    groups: Annotated[int, about("in a PE; each holds a slice of the bits", ge=1, le=64)] = 1
    pes_per_tile: Annotated[int, about("PEs in a tile", ge=1, le=MAX_LINES)] = 4
    grid_rows: Annotated[int, about("tiles down the grid", ge=1, le=MAX_GRID_SIDE)] = 64
    grid_columns: (
        Annotated[int, about("tiles across; unset, square", ge=1, le=MAX_GRID_SIDE)] | None
    ) = None
    tiles_per_chip: Annotated[int, about("unset, the grid is one chip", ge=1)] | None = None
    tile_order: Annotated[
        Literal["rows", "snake", "shells", "zigzag"], about("the order in which layers take tiles")
    ] = "shells"
    uniform_tiles: Annotated[
        bool, about("whether all tiles are alike, with buffers for the neediest layer")
    ] = True
    pooling_takes_tile: Annotated[
        bool, about("whether a pooling layer has a tile of its own, or uses its producer's")
    ] = True
    pipelined: Annotated[bool, about("whether a pixel starts as soon as its window is ready")] = (
        True
    )
    weight_bits: Annotated[int, about("with the sign", ge=2, le=24)] = 9
    activation_bits: Annotated[int, about("with the sign", ge=2, le=24)] = 9
    clock_mhz: Annotated[float, about("of the digital parts", "MHz", ge=1, le=100_000)] = 500.0
    inter_tile_gbps: Annotated[float, about("a link between tiles", "Gbit/s", ge=0.001)] = 20.0
    intra_tile_gbps: Annotated[float, about("between a tile's PEs", "Gbit/s", ge=0.001)] = 1024.0
    cell: Cell = field(default_factory=Cell)
    dac: Dac = field(default_factory=Dac)
    adc: Adc = field(default_factory=Adc)
    buffers: Buffers = field(default_factory=Buffers)
    logic: Logic = field(default_factory=Logic)

    def __post_init__(self) -> None:
        if self.subarray_rows and self.rows % self.subarray_rows:
            raise InputError(
                f"crossbar.subarray_rows, {self.subarray_rows}, does not divide "
                f"crossbar.rows, {self.rows}",
                mend="make the rows a multiple of the subarray's",
            )
        if self.cell.on_ohms > self.cell.off_ohms:
            raise InputError(
                "crossbar.cell.on_ohms is above crossbar.cell.off_ohms",
                mend="give the lowest resistance as on, and the highest as off",
            )

    @property
    def grid(self) -> tuple[int, int]:
        return self.grid_rows, self.grid_columns or self.grid_rows

    @property
    def tile_budget(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def subarrays(self) -> int:
        return self.rows // (self.subarray_rows or self.rows)

    @property
    def weight_slices(self) -> int:
        """The cells that hold one weight. A pair of crossbars holds the sign by position."""
        return -(-(self.weight_bits - (self.polarity == 2)) // self.cell.bits)
