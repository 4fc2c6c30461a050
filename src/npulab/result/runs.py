"""The summary and tables that every analytical engine's run has."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from npulab.chip import Chip
from npulab.network import Network
from npulab.result.data import ResultData
from npulab.timeline import Timeline


def layer_names(network: Network, indices: Iterable[int], batch: int) -> dict[str, Any]:
    """The first columns of a table with a row for each of these layers."""
    layers = [network.layers[index] for index in indices]
    return {
        "layer": pl.Series([layer.name for layer in layers], dtype=pl.String),
        "kind": pl.Series([layer.op for layer in layers], dtype=pl.String),
        "macs": np.array([layer.macs * batch for layer in layers], np.int64),
    }


def task_table(layers: pl.DataFrame, lane: Any, start: ArrayLike, end: ArrayLike) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "lane": pl.Series(
                [lane] * layers.height if isinstance(lane, str) else lane, dtype=pl.String
            ),
            "name": layers["layer"],
            "kind": layers["kind"],
            "start": start,
            "end": end,
            "energy_nj": layers["energy_nj"],
        }
    )


def run_summary(
    network: Network,
    chip: Chip,
    *,
    batch: int,
    macs: int,
    latency_ns: float,
    tick_ns: float,
    energy_nj: Mapping[str, float],
    area_mm2: Mapping[str, float],
    peak_macs_per_s: float,
    peak_bytes_per_s: float | None,
    host: Iterable[int],
    notes: Iterable[str],
    **facts: Any,
) -> dict[str, Any]:
    """`energy_nj` and `area_mm2` are by component. `facts` are further keys of the summary."""
    energy = float(sum(energy_nj.values()))
    per_ns = 1 / latency_ns if latency_ns else 0.0
    return {
        "network": network.name,
        "chip": chip.name,
        "engine": chip.engine,
        "batch": batch,
        "fits": True,
        "cycles": round(latency_ns / tick_ns),
        "latency_ns": latency_ns,
        "throughput_per_s": batch * 1e9 * per_ns,
        "energy_nj": energy,
        "power_w": energy * per_ns,
        "area_mm2": float(sum(area_mm2.values())),
        "macs": macs,
        "mac_utilisation": macs * 1e9 * per_ns / peak_macs_per_s if peak_macs_per_s else 0.0,
        "peak_macs_per_s": peak_macs_per_s,
        "peak_bytes_per_s": peak_bytes_per_s,
        "energy_by_component_nj": dict(energy_nj),
        "area_by_component_mm2": dict(area_mm2),
        "host_layers": [network.layers[index].name for index in host],
        **facts,
        "notes": [*notes, *network.annotations.get("notes", ())],
    }


def run_result(
    network: Network, chip: Chip, *, layers: pl.DataFrame, timeline: Timeline, **figures: Any
) -> ResultData:
    """A run with its tables. `figures` are the other arguments of `run_summary`."""
    macs, tables = int(layers["macs"].sum()), {"layers": layers}
    summary = run_summary(network, chip, macs=macs, tick_ns=timeline.tick_ns, **figures)
    if not layers.height:
        summary["throughput_per_s"] = 0.0
        summary["notes"].append("Nothing of this input runs on this chip.")
    return ResultData(kind="run", summary=summary, tables=tables, timeline=timeline, chip=chip)


def no_fit_summary(network: Network, chip: Chip, batch: int, reasons: list[str]) -> dict[str, Any]:
    """A run that cannot happen. It has the usual keys, with no figures."""
    figures = ("cycles", "latency_ns", "throughput_per_s", "energy_nj", "power_w", "area_mm2")
    return {
        "network": network.name,
        "chip": chip.name,
        "engine": chip.engine,
        "batch": batch,
        "fits": False,
        **dict.fromkeys(figures),
        "macs": network.macs * batch,
        "host_layers": [],
        "notes": reasons,
    }
