"""Memory: peaks by component, what is alive at the peak, and growth from step to step."""

import polars as pl

from npulab.timeline import Timeline

_NAMES_LISTED = 20


def _live_bytes(allocations: pl.DataFrame) -> pl.DataFrame:
    changes = pl.concat(
        [
            allocations.select("rank", "segment", time="start", change="size"),
            allocations.select("rank", "segment", time="end", change=-pl.col("size")),
        ]
    )
    totals = changes.group_by("rank", "segment", "time").agg(pl.col("change").sum()).sort("time")
    return totals.select(
        "rank", "segment", "time", value=pl.col("change").cum_sum().over("segment")
    )


def memory_tables(timeline: Timeline) -> dict[str, pl.DataFrame]:
    """For one rank. Counters of memory are those whose names end in `_bytes`."""
    live = _live_bytes(timeline.allocations)
    names = [name for name in timeline.counters["name"].unique() if name.endswith("_bytes")]
    series = pl.concat(
        [
            timeline.counters.filter(pl.col("name").is_in(names)).select(
                "rank", "name", "time", pl.col("value").cast(pl.Int64)
            ),
            live.select(
                "rank", pl.format("tensors/{}/live_bytes", "segment").alias("name"), "time", "value"
            ),
        ]
    )
    at_peak = pl.col("time").get(pl.col("value").arg_max())
    peaks = series.group_by("rank", counter="name").agg(
        peak_bytes=pl.col("value").max(), time=at_peak
    )

    moments = live.group_by("segment").agg(time=at_peak)
    alive = (
        timeline.allocations.join(moments, on="segment")
        .filter(pl.col("time").is_between("start", "end", closed="left"))
        .group_by("rank", "segment", "time", "name")
        .agg(count=pl.len(), size_bytes=pl.col("size").sum())
        .sort("size_bytes", "name", descending=[True, False])
    )

    ends = timeline.steps.select("step", time="end").sort("time")
    growth = [
        ends.join_asof(samples.sort("time", maintain_order=True), on="time")
        .drop_nulls("value")
        .select(
            "rank", "step", counter="name", end_bytes="value", growth_bytes=pl.col("value").diff()
        )
        for samples in [
            series.clear(),
            *series.filter(~pl.col("name").str.starts_with("tensors/")).partition_by("name"),
        ]
    ]
    return {
        "memory_peaks": peaks.sort("peak_bytes", "counter", descending=[True, False]),
        "alive_at_peak": alive.head(_NAMES_LISTED),
        "memory_growth": pl.concat(growth),
    }
