"""The *.tracealloc.json format, version 1.

The format does not say whether `alive_till` is the last tick alive or the first one free.
ONE-vscode draws the second and ONE's planner writes the first, so reading weighs the evidence.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Annotated, Literal

import msgspec
import numpy as np

from npulab.errors import InputError
from npulab.files import StrPath, read_text
from npulab.planner.buffers import MAX_BYTES, MAX_TIME, Buffer
from npulab.planner.layout import Layout

Lifetimes = Literal["exclusive", "inclusive"]

_Bytes = Annotated[int, msgspec.Meta(ge=0, le=MAX_BYTES)]
_Time = Annotated[int, msgspec.Meta(ge=-MAX_TIME, le=MAX_TIME)]


class _Allocation(msgspec.Struct, gc=False):
    offset: _Bytes
    alive_from: _Time
    alive_till: _Time
    size: _Bytes | None = None
    origin: str | None = None


class _Segment(msgspec.Struct, omit_defaults=True):
    name: str | None = None
    title: str | None = None
    size: _Bytes | None = None
    allocations: list[_Allocation] | None = None


class _File(msgspec.Struct, omit_defaults=True, kw_only=True):
    schema_version: Literal[1]
    lifetimes: Lifetimes | None = None  # npulab's own addition, which other readers ignore
    segments: Annotated[list[_Segment], msgspec.Meta(min_length=1)]


@dataclass(frozen=True)
class Tracealloc:
    """`layouts` are half open: if the file is inclusive, their ends are one later than written."""

    layouts: list[Layout]
    lifetimes: Literal["exclusive", "inclusive", "either"]
    """With "either", `layouts` are as written, and a safe plan keeps each box one tick longer."""
    evidence: str


def read_as_written(path: StrPath) -> tuple[list[Layout], Lifetimes | None]:
    """Each segment, and how the file says that its lifetimes end."""
    try:
        file = msgspec.json.decode(read_text(path), type=_File)
    except (msgspec.DecodeError, RecursionError) as error:
        mend = "mend that field: docs/plan.md describes the tracealloc format"
        raise InputError(str(error), path=path, mend=mend) from error
    layouts: dict[str, Layout] = {}
    for index, segment in enumerate(file.segments):
        name = segment.name or segment.title or f"Segment{index + 1}"
        while name in layouts:
            name = f"{name} ({index + 1})"
        layouts[name] = _layout(name, segment, f"$.segments[{index}]", path)
    return list(layouts.values()), file.lifetimes


def read_tracealloc(path: StrPath, lifetimes: Lifetimes | None = None) -> Tracealloc:
    written, own_word = read_as_written(path)
    longer = [replace(layout, upper=layout.upper + 1) for layout in written]
    if stated := lifetimes or own_word:
        evidence = "as asked" if lifetimes else "the file says so"
        return Tracealloc(longer if stated == "inclusive" else written, stated, evidence)
    momentary = any(((each.lower == each.upper) & (each.size > 0)).any() for each in written)
    touching = any(each.first_overlap() for each in longer)
    if momentary and not touching:
        return Tracealloc(longer, "inclusive", "some allocations begin and end on one tick")
    if touching and not momentary and not any(each.first_overlap() for each in written):
        return Tracealloc(written, "exclusive", "memory is reused on the tick at which it is freed")
    return Tracealloc(written, "either", "the file does not show which it means")


def _layout(name: str, segment: _Segment, place: str, path: StrPath) -> Layout:
    rows = segment.allocations or []
    lower, upper, offset = (
        np.fromiter(map(attrgetter(field), rows), np.int64, len(rows))
        for field in ("alive_from", "alive_till", "offset")
    )
    size = np.array([row.size or 0 for row in rows], np.int64)
    if len(backwards := np.flatnonzero(upper < lower)):
        place = f"{place}.allocations[{backwards[0]}]"
        raise InputError(
            "alive_till is before alive_from", path=path, place=place, mend="swap them"
        )
    if size.sum(dtype=np.float64) > MAX_BYTES * 64:
        raise InputError(
            "the sizes add up to more than 2^59 bytes",
            path=path,
            place=place,
            mend="check their unit",
        )
    return Layout(
        name, [row.origin or "" for row in rows], lower, upper, offset, size, segment.size
    )


def layouts_json(layouts: Iterable[Layout], *, exclusive: bool = True) -> bytes:
    """A file that ONE-vscode draws correctly. With `exclusive`, it says how its lifetimes end."""
    segments = []
    for layout in layouts:
        columns = (a.tolist() for a in (layout.offset, layout.lower, layout.upper, layout.size))
        allocations = list(map(_Allocation, *columns, layout.origins))
        declared = layout.peak_bytes if layout.declared_bytes is None else layout.declared_bytes
        segments.append(_Segment(layout.name, size=declared, allocations=allocations))
    return msgspec.json.encode(
        _File(schema_version=1, lifetimes="exclusive" if exclusive else None, segments=segments)
    )


def tracealloc_json(
    segments: Mapping[str, tuple[Sequence[Buffer], Sequence[int]]],
    sizes: Mapping[str, int] | None = None,
) -> bytes:
    """A file with a segment for each name's buffers and offsets, declared as large as `sizes`."""
    return layouts_json(
        Layout.of(name, *placed, (sizes or {}).get(name)) for name, placed in segments.items()
    )
