"""The files that MindSpore 2.4's profiler wrote, under its names and columns."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
import polars as pl

from npulab.captures.parts import NONE, Parts, microseconds

_MIB = 1 << 20
_MEAN = "-"


def point_info(steps: pl.DataFrame) -> bytes:
    """The first forward and last backward operator: of the first step that has them, and of all."""
    rows = steps.select(
        pl.col("model").replace(NONE, None), "step", "fp_start", "bp_end"
    ).to_dicts()
    first = max(rows, key=lambda row: bool(row["fp_start"]) + bool(row["bp_end"]))
    training = steps["bp_mark"].null_count() < len(steps)
    return msgspec.json.encode(
        {
            "fp_start": first["fp_start"],
            "bp_end": first["bp_end"],
            "is_training": training,
            "steps": rows,
        }
    )


def hccl_raw(costs: pl.DataFrame, transfers: pl.DataFrame) -> bytes:
    """A row for each step, then the mean step. Both tables have `order`, `step` and `name`."""
    short = pl.col("name").str.extract(r"([^/]*)$")
    costs, transfers = (
        table.drop_nulls("step").with_columns(name=short) for table in (costs, transfers)
    )
    count = costs["order"].n_unique()
    mean = [table.with_columns(order=0, step=pl.lit(_MEAN)) for table in (costs, transfers)]
    rows = [*_rows(costs, transfers, 1), *_rows(mean[0], mean[1], count)]
    names = (
        "step_num",
        "communication_cost",
        "wait_cost",
        "link_info",
        "communication_operator_cost",
    )
    # Names appear only within JSON objects, so no cell can be a formula.
    return pl.DataFrame(rows, schema=names, orient="row").write_csv().encode()


def _rows(costs: pl.DataFrame, transfers: pl.DataFrame, steps: int) -> Iterator[tuple[Any, ...]]:
    def links(*keys: str) -> defaultdict[tuple[Any, ...], dict[str, dict[str, list[float]]]]:
        busy, size = (pl.col("end") - pl.col("start")).sum(), pl.col("bytes").sum()
        totals = transfers.group_by(*keys, "source", "target", "transport").agg(
            ms=busy / 1e6 / steps,
            kb=size / 1e3 / steps,
            rate=size / busy.clip(1),
            wait=pl.col("wait").sum() / 1e6 / steps,
        )
        totals = totals.sort("source", "target", "transport")
        found: defaultdict[tuple[Any, ...], dict[str, dict[str, list[float]]]] = defaultdict(dict)
        values = totals.select(
            pl.format("{}-{}", "source", "target"), "transport", "ms", "kb", "rate", "wait"
        )
        for key, (pair, transport, ms, kb, rate, wait) in zip(
            totals.select(keys).iter_rows(), values.iter_rows(), strict=True
        ):
            found[key].setdefault(str(pair), {})[transport] = (
                [ms, kb, rate, wait] if transport == "RDMA" else [ms, kb, rate]
            )
        return found

    of_step, of_operator = links("order"), links("order", "name")
    totals = costs.group_by(
        "order", pl.col("step").cast(pl.String), "name", maintain_order=True
    ).agg(pl.col("communication_ns", "wait_ns").sum() / 1e3 / steps)
    by_step: defaultdict[tuple[int, str], dict[str, list[Any]]] = defaultdict(dict)
    for order, step, name, communication, wait in totals.iter_rows():
        by_step[order, step][name] = [step, communication, wait, of_operator[order, name]]
    for (order, step), operators in sorted(by_step.items()):
        communication, wait = (
            round(sum(each[at] for each in operators.values()), 6) for at in (1, 2)
        )
        yield (
            step,
            communication,
            wait,
            *(msgspec.json.encode(each).decode() for each in (of_step[order,], operators)),
        )


def with_sums(memory: pl.DataFrame) -> pl.DataFrame:
    """Samples in order of time, APP last. Each of GE's or MindSpore's is followed by their sum."""
    memory = memory.with_columns(
        pl.col("device").fill_null(pl.col("device").drop_nulls().first()),
        last=pl.col("component") == "APP",
    )
    memory = memory.sort("last", "time", maintain_order=True).drop("last")
    components = set(memory["component"].unique())
    if any("+" in (each or "") for each in components) or not components & {"GE", "MindSpore"}:
        return memory

    def latest(component: str, measure: str) -> pl.Expr:
        return pl.when(component=component).then(measure).forward_fill().fill_null(0)

    indexed = memory.with_row_index()
    sums = indexed.filter(pl.col("component").is_in(["GE", "MindSpore"])).with_columns(
        *(
            (latest("GE", m) + latest("MindSpore", m)).alias(m)
            for m in ("allocated", "reserved", "active")
        ),
        component=pl.lit("MindSpore+GE"),
    )
    return pl.concat([indexed, sums]).sort("index", maintain_order=True).drop("index")


def memory_record(memory: pl.DataFrame) -> pl.DataFrame:
    totals = (
        (pl.col(each).fill_null(0) / _MIB).alias(f"Total {each.title()}(MB)")
        for each in ("allocated", "reserved", "active")
    )
    return memory.select(
        pl.col("component").alias("Component"),
        microseconds(pl.col("time")).alias("Timestamp(us)"),
        *totals,
        pl.col("device").alias("Device Type"),
    )


def kernel_details(tasks: pl.DataFrame) -> pl.DataFrame:
    """For a capture with no kernel table of its own to pass on."""
    start, end = pl.col("start"), pl.col("end")
    columns = {
        "Step Id": pl.col("step"),
        "Name": pl.col("name"),
        "Type": pl.col("kind"),
        "Accelerator Core": pl.col("core").fill_null("N/A"),
        "Start Time(us)": microseconds(start),
        "Duration(us)": microseconds(end - start),
        "Wait Time(us)": microseconds((start - end.shift()).clip(0).fill_null(0)),
        "Input Shapes": pl.col("shapes").fill_null("N/A"),
    }
    return tasks.select(**columns)


def npu_module_mem(parts: Parts) -> pl.DataFrame:
    if "npu_module_mem" in parts.as_found:
        return parts.as_found["npu_module_mem"]
    columns = {
        "Component": pl.col("component"),
        "Timestamp(us)": microseconds(pl.col("time")),
        "Total Reserved(KB)": pl.col("reserved") / 1024,
    }
    return parts["modules"].select(**columns)
