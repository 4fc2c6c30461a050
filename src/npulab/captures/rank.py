"""One rank: reading its files, best source first, and putting their parts on one Timeline."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import polars as pl

from npulab.captures import communication, mindspore_files
from npulab.captures.ascend_tables import read_ascend_tables
from npulab.captures.ascend_trace import read_ascend_trace
from npulab.captures.database import read_database
from npulab.captures.discover import Source
from npulab.captures.kineto import read_kineto
from npulab.captures.parts import Parts, conform
from npulab.captures.reports import read_reports
from npulab.captures.steps import assign_steps
from npulab.errors import InputError
from npulab.tabular import csv_bytes
from npulab.timeline import Timeline

_MEASURES = ("allocated", "reserved")


class NoWorkError(InputError):
    """A rank recorded nothing, as when its process died early."""


@dataclass(frozen=True)
class Rank:
    """Ticks are nanoseconds on the capture's own clock. Transfers name ranks within their group."""

    timeline: Timeline
    communication: pl.DataFrame
    """For each step, the costs of its communication tasks."""
    step_totals: pl.DataFrame
    """The vendor's breakdown, only for a rank that has no kernels to work it out from."""
    groups: dict[str, list[int]]
    notes: list[str]


def read_rank(
    source: Source, write: Callable[[str, bytes], None] = lambda name, data: None
) -> Rank:
    """`write` receives each of MindSpore's output files as soon as it is ready."""
    source = _without_empty_files(source)
    rank, files = source.rank or 0, source.files
    parts = Parts(notes=list(source.notes))
    read_ascend_tables(files, parts, source.device)
    if "kernel_details" in parts.as_found:
        write("kernel_details.csv", csv_bytes(parts.as_found.pop("kernel_details")))
    wrote_kernels = parts.has("kernels")
    if "timeline" in files:
        read_ascend_trace(files["timeline"], parts, source.device)
    for path in (
        files.get("database", ()) if not (parts.has("kernels") and "timeline" in files) else ()
    ):
        read_database(path, parts)
    for path in files.get("kineto", ()):
        read_kineto(path, parts)
    reported = read_reports(files, parts)
    _note_absences(source, parts)

    tasks, steps = assign_steps(_tasks(parts, reported), parts)
    if not len(tasks) and not parts.has("step_totals"):
        lost = "".join(f" ({note})" for note in parts.notes[:1] if re.search("cut off|empty", note))
        raise NoWorkError(
            f"it holds no work of a device{lost}",
            path=source.place,
            mend="profile with device activity switched on",
        )
    if outside := tasks["step"].null_count():
        parts.notes.append(f"{outside:,} kernels lie outside every step, and count in none")
    if parts.has("kernels") and not wrote_kernels:
        write("kernel_details.csv", csv_bytes(mindspore_files.kernel_details(tasks)))
    if parts.has("marks") and len(steps):
        write(f"step_trace_point_info_{rank}.json", mindspore_files.point_info(steps))

    costs, transfers = _communication(parts, tasks, steps)
    if len(costs):
        write(f"hccl_raw_{rank}.csv", mindspore_files.hccl_raw(costs, transfers))
    memory = mindspore_files.with_sums(parts["memory"])
    if len(memory):
        write("memory_record.csv", csv_bytes(mindspore_files.memory_record(memory)))
    if parts.has("modules"):
        write("npu_module_mem.csv", csv_bytes(mindspore_files.npu_module_mem(parts)))

    tables = {
        "steps": steps.with_columns(has_kernels=parts.has("kernels")),
        "tasks": tasks.drop("launch", "collective"),
        "transfers": transfers.drop("collective", "order", "wait").with_columns(summed=False)
        if len(costs)
        else _summed_transfers(parts, steps),
        "counters": _counters(memory, parts["modules"]),
        "allocations": _allocations(parts["allocations"], tasks),
    }
    ranked = {name: table.with_columns(rank=rank) for name, table in tables.items()}
    per_step = (
        costs.drop_nulls("step")
        .group_by("order", "model", "step")
        .agg(pl.col("tasks", "^.*_ns$").sum())
        .sort("order")
    )
    return Rank(
        Timeline(tick_ns=1, unit="ns").replaced(ranked),
        per_step.select(pl.lit(rank, pl.Int32).alias("rank"), pl.exclude("order")),
        parts["step_totals"].clear() if parts.has("kernels") else parts["step_totals"],
        parts.groups,
        list(dict.fromkeys(parts.notes)),
    )


def _without_empty_files(source: Source) -> Source:
    files, notes = {}, list(source.notes)
    for kind, paths in source.files.items():
        if filled := [path for path in paths if path.stat().st_size]:
            files[kind] = filled
        notes += [f"{path.name} is empty" for path in paths if path not in filled]
    return replace(source, files=files, notes=notes)


def _note_absences(source: Source, parts: Parts) -> None:
    if "kineto" in source.files:
        parts.notes.append("no links: Kineto does not record the transfers within a collective")
        return
    if not parts.has("kernels"):
        taken = (
            "the breakdown is step_trace_time.csv's"
            if parts.has("step_totals")
            else "computing time is unknown"
        )
        parts.notes.append(f"no kernels: there is no kernel table or timeline, so {taken}")
    if not parts.has("link_tasks"):
        why = (
            "it ran on one device, or at profiler level 0"
            if {"timeline", "database"} & source.files.keys()
            else "there is no timeline"
        )
        parts.notes.append(f"no communication tasks, and so no hccl_raw: {why}")
    if not parts.has("marks"):
        parts.notes.append("no forward and backward marks: only graph mode records them")
    if not parts.has("memory"):
        parts.notes.append("no memory records: profile with memory switched on")


def _tasks(parts: Parts, reported: pl.DataFrame) -> pl.DataFrame:
    """Kernels and communication operators, each of the latter with its `collective` and `group`."""
    name = pl.col("name")
    kernels = parts["kernels"].with_columns(name.fill_null(""))
    talks = pl.col("core").is_in(["HCCL", "COMMUNICATION"]).fill_null(False) | name.str.starts_with(
        "hcom_"
    )
    kernels = kernels.with_columns(
        category=pl.coalesce(
            "category", pl.when(talks).then(pl.lit("communication")).otherwise(pl.lit("compute"))
        )
    )
    listed = kernels.filter(category="communication")
    collectives = parts["collectives"].with_columns(name.fill_null(""))
    if not len(listed):
        listed = conform("kernels", collectives if len(collectives) else reported)
    # The same start differs a little between files, so match by name and nearness.
    listed = listed.sort("start").join_asof(
        collectives.sort("start").select("name", "start", "group", collective="id"),
        on="start", by="name", strategy="nearest", tolerance=1000, check_sortedness=False,
    )  # fmt: skip
    full_ids = reported.unique("name", keep="none")
    listed = listed.with_columns(
        category=pl.lit("communication"),
        group=pl.coalesce(
            name.replace_strict(full_ids["name"], full_ids["group"], default=None),
            "group",
            name.str.extract(r"__(\d+)_"),
            pl.lit(""),
        ),
    )
    tasks = pl.concat(
        [kernels.filter(pl.col("category") != "communication"), listed], how="diagonal"
    )
    if tasks["kind"].has_nulls():
        # Trailing digits count the calls, except for a version, as in MatMulV2.
        numbering = r"-op\d+.*$|_[\d_]*$|(V\d)\d*$|\d+$"
        last = name.str.extract(r"([^/]*)$").str.replace(numbering, "$1")
        kind = (
            pl.when(last.str.starts_with("hcom_"))
            .then(last + "_")
            .otherwise(last.str.extract(r"([^_]*)$"))
        )
        tasks = tasks.with_columns(kind=pl.coalesce("kind", kind))
    return tasks.with_columns(lane=pl.coalesce("lane", "category")).sort(
        "start", maintain_order=True
    )


def _communication(
    parts: Parts, tasks: pl.DataFrame, steps: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each operator's costs and transfers, with its name, group and step."""
    link_tasks = parts.tables.pop("link_tasks", parts["link_tasks"])
    ordered = steps.with_row_index("order").with_columns(pl.col("order").cast(pl.Int64))
    operators = (
        tasks.drop_nulls("collective").unique("collective", maintain_order=True)
        .select("collective", "name", "group", "model", "step")
        .join(ordered.select("order", "model", "step"), on=("model", "step"), how="left")
    )  # fmt: skip
    known = pl.col("collective").is_in(operators["collective"].implode()).fill_null(False)
    if strays := link_tasks.select((~known).sum()).item():
        # Each step gets a stand-in operator for these, numbered below zero.
        parts.notes.append(f"{strays:,} communication tasks have no operator event")
        bounds = ordered.sort("start").select("order", "start", until="end")
        link_tasks = link_tasks.sort("start").join_asof(bounds, on="start")
        stand_in = (
            pl.when(pl.col("start") < pl.col("until")).then(-2 - pl.col("order")).otherwise(-1)
        )
        link_tasks = link_tasks.with_columns(
            collective=pl.when(known).then("collective").otherwise(stand_in)
        )
        stand_ins = ordered.select(
            "model",
            "step",
            "order",
            collective=-2 - pl.col("order"),
            name=pl.lit(communication.NO_OPERATOR),
            group=pl.lit(""),
        )
        operators = pl.concat([operators, stand_ins], how="diagonal")
    link_tasks = communication.prepare(link_tasks)
    sends = operators.filter(pl.col("name").str.contains("(?i)send|recv|receive"))["collective"]
    costs = operators.join(communication.costs(link_tasks), on="collective", maintain_order="left")
    transfers = communication.transfers(link_tasks, sends).join(
        operators, on="collective", how="left"
    )
    return costs, transfers.sort("start", "source", "target")


def _summed_transfers(parts: Parts, steps: pl.DataFrame) -> pl.DataFrame:
    """The vendor's total for each link stands in for its transfers, from the step's start."""
    totals = parts["link_totals"].join(
        steps.select("step", "model", "start").unique("step"), on="step", how="left"
    )
    start = pl.col("start").fill_null(steps["start"].min() or 0)
    return totals.with_columns(start=start, end=start + pl.col("busy"), summed=True).drop("busy")


def _counters(memory: pl.DataFrame, modules: pl.DataFrame) -> pl.DataFrame:
    counters = [pl.DataFrame(schema={"name": pl.String, "time": pl.Int64, "value": pl.Int64})]
    for prefix, table in (
        ("memory", memory),
        ("module", modules.sort("time", maintain_order=True)),
    ):
        for (component,), samples in table.partition_by("component", as_dict=True).items():
            for measure in (each for each in _MEASURES if each in table.columns):
                values = samples.select("time", value=measure).drop_nulls()
                if values["value"].max():
                    changes = values.filter(pl.col("value").ne_missing(pl.col("value").shift()))
                    counters.append(
                        changes.select(
                            pl.lit(f"{prefix}/{component}/{measure}_bytes").alias("name"), pl.all()
                        )
                    )
    return pl.concat(counters)


def _allocations(allocations: pl.DataFrame, tasks: pl.DataFrame) -> pl.DataFrame:
    """Tensors born before the capture, or alive after it, are taken to its ends."""
    times = pl.concat([allocations["start"], allocations["end"], tasks["start"], tasks["end"]])
    return allocations.drop_nulls("size").with_columns(
        pl.col("name").fill_null("(unnamed)"),
        pl.col("start").fill_null(pl.lit(times.min(), pl.Int64)),
        pl.col("end").fill_null(pl.lit(times.max(), pl.Int64) + 1),
        segment=pl.lit("device"),
    )
