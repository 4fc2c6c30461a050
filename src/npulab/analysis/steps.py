"""Where each step's time goes, and where the device stands idle."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from npulab.timeline import Timeline

Ints = NDArray[np.int64]

FETCHES = ("GetNext", "GetNextV2", "DynamicGetNext", "DynamicGetNextV2")
"""Kinds of operator that only wait for the next batch."""
_GAPS_LISTED = 20


def to_ns(ticks: pl.Expr, timeline: Timeline) -> pl.Expr:
    return ticks if timeline.tick_ns == 1 else (ticks * timeline.tick_ns).round().cast(pl.Int64)


def with_defaults(table: pl.DataFrame, **defaults: pl.Expr) -> pl.DataFrame:
    """Add the optional columns that this timeline lacks."""
    return table.with_columns(
        value.alias(name) for name, value in defaults.items() if name not in table.columns
    )


def _covered(tasks: pl.DataFrame, start: Ints, end: Ints) -> Ints:
    """How much of each window [start, end) lies under at least one task."""
    if not len(tasks):
        return np.zeros(len(start), np.int64)
    tasks = tasks.sort("start")
    begins, reach = tasks["start"].to_numpy(), tasks["end"].cum_max().to_numpy()
    fresh = np.maximum(begins, np.concatenate((begins[:1], reach[:-1])))
    total = np.cumsum(reach - fresh)

    def until(time: Ints) -> Ints:
        last = np.searchsorted(fresh, time, side="right") - 1
        return np.where(last < 0, 0, total[last] - np.maximum(reach[last] - time, 0))

    return until(end) - until(start)


def step_breakdown(timeline: Timeline) -> pl.DataFrame:
    """One rank's steps. computing + communication - overlapped + memory + free = duration.

    A marked step takes whatever runs between its marks. Any other takes its own tasks, from the
    first to the last. `memory_ns` is copying that nothing else hides. `lead_in_ns` runs from the
    end of the step before, or else from this step's earliest sign, to its first kernel that is
    not a fetch.
    """
    nothing, text = pl.lit(None, pl.Int64), pl.lit(None, pl.String)
    tasks = with_defaults(timeline.tasks, model=nothing).filter(pl.col("category") != "host")
    steps = with_defaults(
        timeline.steps,
        model=nothing,
        marked=pl.lit(False),
        has_kernels=pl.lit(True),
        host_start=nothing,
        fp_start=text,
        bp_end=text,
    ).sort("start")
    key = ("model", "step")
    if not tasks["step"].is_not_null().any():
        steps = steps.with_columns(marked=True)
    working = (
        tasks.filter(~pl.col("kind").is_in(FETCHES).fill_null(False))
        .group_by(key)
        .agg(working=pl.col("start").min())
    )
    steps = steps.join(working, on=key, how="left", nulls_equal=True, maintain_order="left")
    tasks = tasks.select(*key, "category", "start", "end")
    duration = pl.col("end") - pl.col("start")
    shift = pl.lit(0, pl.Int64)
    if not steps["marked"].all():
        # Such steps may overlap in time, so lay them end to end with their tasks.
        shift = duration.cum_sum() - pl.col("end")
        tasks = tasks.join(
            steps.select(*key, shift=shift, low="start", high="end"), on=key, nulls_equal=True
        )
        tasks = tasks.with_columns(pl.col("start", "end").clip("low", "high") + pl.col("shift"))
    start, end = (
        steps.with_columns(at=pl.col(name) + shift)["at"].to_numpy() for name in ("start", "end")
    )
    computing, communication, either, anything = (
        pl.lit(pl.Series(_covered(tasks.filter(pl.col("category").is_in(categories)), start, end)))
        for categories in (
            ["compute"],
            ["communication"],
            ["compute", "communication"],
            ["compute", "communication", "memory"],
        )
    )
    before = pl.coalesce(pl.col("end").cum_max().shift(), "host_start", "start")
    times = {
        "duration_ns": duration,
        "computing_ns": computing,
        "communication_ns": communication,
        "overlapped_ns": computing + communication - either,
        "memory_ns": anything - either,
        "free_ns": duration - anything,
        "lead_in_ns": (pl.col("working") - before).clip(0),
        "between_ns": (pl.col("start") - before).clip(0),
    }
    known = {name: pl.col("has_kernels") | (name == "communication_ns") for name in times}
    return steps.select(
        "rank",
        *key,
        "start",
        *(
            pl.when(known[name]).then(to_ns(value, timeline)).alias(name)
            for name, value in times.items()
        ),
        "fp_start",
        "bp_end",
    )


def idle_gaps(timeline: Timeline) -> pl.DataFrame:
    """The longest stretches in which one rank's device does nothing, with the work on each side."""
    tasks = (
        timeline.tasks.filter(pl.col("category") != "host")
        .select("rank", "step", "name", "start", "end")
        .sort("start")
    )
    reach = pl.col("end").cum_max()
    gaps = tasks.select(
        "rank",
        "step",
        start=reach.shift(),
        idle_ns=to_ns(pl.col("start") - reach.shift(), timeline),
        after=pl.when(pl.col("end") == reach).then("name").forward_fill().shift(),
        before="name",
    )
    return (
        gaps.filter(pl.col("idle_ns") > 0)
        .sort("idle_ns", descending=True, maintain_order=True)
        .head(_GAPS_LISTED)
    )
