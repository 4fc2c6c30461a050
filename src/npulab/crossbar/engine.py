"""Running a network on crossbar tiles that hold all its weights."""

import numpy as np
import polars as pl

from npulab.chip import Chip
from npulab.chip.crossbar import Crossbar
from npulab.crossbar import records
from npulab.crossbar.hardware import hardware_record
from npulab.crossbar.model import area_mm2, place_on_grid
from npulab.crossbar.records import Records
from npulab.crossbar.stages import stages_of
from npulab.network import Network
from npulab.result import ResultData
from npulab.result.runs import layer_names, run_result, task_table
from npulab.timeline import Timeline

_LANES = pl.Series(["crossbars", "pooling", "element-wise"])


def peak_macs_per_s(crossbar: Crossbar, tiles: int) -> float:
    """With every cell in use, and nothing but the conversions taking time."""
    chip = hardware_record(crossbar)[0]
    macs = min(chip["rows_at_once"], crossbar.rows) * min(crossbar.adc.count, crossbar.columns)
    pes = tiles * crossbar.pes_per_tile / -(-crossbar.weight_slices // crossbar.groups)
    pass_ns = chip["dac_ns"] + chip["cell_ns"] + chip["adc_ns"]
    return float(pes * macs / (chip["input_passes"] * pass_ns) * 1e9)


def energy_by_component(placed: Records, batch: int) -> dict[str, float]:
    totals = (placed["energy_nj"].sum(axis=0) * batch).tolist()
    return dict(zip(records.ENERGY_PARTS, totals, strict=True))


def chip_count(crossbar: Crossbar, tiles: int) -> int:
    return -(-tiles // (crossbar.tiles_per_chip or crossbar.tile_budget))


def run_crossbar(network: Network, chip: Chip, *, batch: int = 1) -> ResultData:
    """A network that does not fit is costed on the smallest square grid that holds it."""
    crossbar, stages = chip.crossbar, stages_of(network)
    assert crossbar
    placed = place_on_grid(stages, crossbar)
    tiles, tick_ns = int(placed["tiles"].sum()), 1000 / crossbar.clock_mhz
    busy_ns, first_ns = placed["time_ns"].sum(axis=1), float(placed["finish_ns"].max(initial=0))
    # In a pipeline, further inputs follow at the pace of the slowest stage.
    interval_ns = float(busy_ns.max(initial=0)) if crossbar.pipelined else first_ns
    later_ns = (batch - 1) * interval_ns

    names = layer_names(network, stages.layers, batch)
    causes = np.rint(placed["time_ns"] * (batch / tick_ns)).astype(np.int64)
    peaks = peak_macs_per_s(crossbar, 1) / 1e9 * np.maximum(placed["tiles"], 1)
    layers = pl.DataFrame(
        {
            **names,
            "cycles": causes.sum(axis=1),
            "latency_ns": busy_ns * batch,
            "energy_nj": placed["energy_nj"].sum(axis=1) * batch,
            "mac_utilisation": names["macs"] / (peaks * busy_ns * batch),
            "dram_bytes": np.zeros(len(placed), np.int64),
            "bottleneck": pl.Series(records.TIME_PARTS).gather(causes.argmax(axis=1)),
            **{f"{name}_cycles": causes[:, part] for part, name in enumerate(records.TIME_PARTS)},
            **{name: placed[name] for name in ("pes", "tiles", "merge_hops", "transfer_hops")},
            "start_ns": placed["start_ns"],
            "finish_ns": placed["finish_ns"] + later_ns,
            "peak_power_w": placed["power_w"],
        }
    )
    start, end = np.rint([placed["start_ns"] / tick_ns, (placed["finish_ns"] + later_ns) / tick_ns])
    fits, side = tiles <= crossbar.tile_budget, int(np.ceil(np.sqrt(tiles)))
    shortfall = (
        f"The network needs {tiles:,} tiles, but the grid has {crossbar.tile_budget:,}. "
        f"The figures are for a grid of {side} x {side}, which would hold it."
    )
    return run_result(
        network,
        chip,
        batch=batch,
        latency_ns=first_ns + later_ns,
        energy_nj=energy_by_component(placed, batch),
        area_mm2=area_mm2(crossbar, placed),
        peak_macs_per_s=peak_macs_per_s(crossbar, tiles),
        peak_bytes_per_s=None,
        host=stages.host,
        notes=[] if fits else [shortfall],
        layers=layers,
        timeline=Timeline(
            tick_ns=tick_ns,
            steps=pl.DataFrame({"step": [0], "start": [0], "end": [end.max(initial=0)]}),
            tasks=task_table(layers, _LANES.gather(stages.records["kind"]), start, end),
        ),
        fits=fits,
        tiles=tiles,
        tile_budget=crossbar.tile_budget,
        chips=chip_count(crossbar, tiles),
        peak_power_w=float(placed["power_w"].sum()),
    )
