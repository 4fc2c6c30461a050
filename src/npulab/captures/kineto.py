"""PyTorch Kineto traces."""

import re
from collections import defaultdict
from pathlib import Path

import msgspec
import polars as pl

from npulab.captures.events import EventStream, column, host_steps, spans
from npulab.captures.parts import Parts

_ROLES = {
    "kernel": "kernel",
    "gpu_memcpy": "memory",
    "gpu_memset": "memory",
    "memcpy": "memory",
    "memset": "memory",
    "cuda_runtime": "launch",
    "cuda_driver": "launch",
    "runtime": "launch",
}
_CPU_DEVICE = 0


class _Args(msgspec.Struct, gc=False):
    correlation: int | None = None
    group: str | int | None = msgspec.field(default=None, name="Process Group Name")
    allocated: int | None = msgspec.field(default=None, name="Total Allocated")
    reserved: int | None = msgspec.field(default=None, name="Total Reserved")
    device_type: int | None = msgspec.field(default=None, name="Device Type")


class _Event(msgspec.Struct, gc=False):
    name: str = ""
    ph: str = ""
    cat: str = ""
    tid: int | str = 0
    ts: msgspec.Raw = msgspec.Raw()
    dur: float | str | None = None
    args: _Args = msgspec.field(default_factory=_Args)


def _role(event: _Event) -> str | None:
    if event.name == "[memory]":
        return "sample" if event.args.device_type != _CPU_DEVICE else None
    if event.name.startswith("ProfilerStep#") and not event.cat.startswith("gpu"):
        return "step"
    return _ROLES.get(event.cat.lower()) if event.ph == "X" else None


def read_kineto(path: Path, parts: Parts) -> None:
    found: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
    stream = EventStream(path, _Event)
    for batch in stream:
        by_role: defaultdict[str | None, list[_Event]] = defaultdict(list)
        for event in batch:
            by_role[_role(event)].append(event)
        for role, events in by_role.items():
            if role:
                fields = ("allocated", "reserved") if role == "sample" else ("correlation",)
                args = [event.args for event in events]
                table = spans(events).with_columns(
                    column(args, field, pl.Int64) for field in fields
                )
                if role in ("kernel", "memory"):
                    table = table.with_columns(
                        column(events, "tid"), column(args, "group"), category=pl.lit(role)
                    )
                found["kernel" if role == "memory" else role].append(table)
    parts.notes += stream.notes
    base = re.search(rb'"baseTimeNanoseconds"\s*:\s*(\d{1,19})', stream.outside)
    tables = {
        role: pl.concat(each).with_columns(
            pl.col("start", "end") + (int(base[1]) % (1 << 62) if base else 0)
        )
        for role, each in found.items()
    }
    if "step" in tables:
        parts.offer("host_steps", host_steps(tables["step"]))
    if "sample" in tables:
        parts.offer(
            "memory",
            tables["sample"]
            .with_columns(time="start", component=pl.lit("PyTorch"))
            .drop_nulls("time"),
        )
    if "kernel" not in tables:
        return
    kernels = tables["kernel"].drop_nulls("end")
    if "launch" in tables:
        launches = (
            tables["launch"]
            .select("correlation", launch="start")
            .unique("correlation", keep="first")
        )
        kernels = kernels.join(launches, on="correlation", how="left", maintain_order="left")
    name = pl.col("name")
    kernels = kernels.with_columns(
        category=pl.when(name.str.contains(r"(?i)^(void )?[nr]ccl"))
        .then(pl.lit("communication"))
        .otherwise(pl.col("category").replace("kernel", "compute")),
        kind=name.str.replace_all(r"^void |\(anonymous namespace\)::", "")
        .str.extract(r"^([^<(]*)")
        .str.strip_chars(),
        lane="Stream " + pl.col("tid"),
    )
    parts.offer("kernels", kernels)
    parts.offer("collectives", kernels.filter(category="communication").with_row_index("id"))
