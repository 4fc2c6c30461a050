"""torch_npu's JSON beside its tables: group membership and CANN's communication reports."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import polars as pl

from npulab.captures.parts import SCHEMAS, Parts, group_id
from npulab.captures.streams import whole

T = TypeVar("T")

_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
_TOTAL = "Total Op Info"


class _Group(msgspec.Struct):
    global_ranks: list[Annotated[int, msgspec.Meta(ge=0, le=1 << 30)]] = []


class _Metadata(msgspec.Struct):
    parallel_group_info: dict[str, _Group] = {}


class _Times(msgspec.Struct):
    start_us: Annotated[float, msgspec.Meta(ge=0, le=4e15)] = msgspec.field(
        default=0, name="Start Timestamp(us)"
    )
    elapsed_ms: _Amount = msgspec.field(default=0, name="Elapse Time(ms)")


class _Operator(msgspec.Struct):
    times: _Times = msgspec.field(name="Communication Time Info")


class _Link(msgspec.Struct):
    link: str = msgspec.field(name="Transport Type")
    megabytes: _Amount = msgspec.field(name="Transit Size(MB)")
    busy_ms: _Amount = msgspec.field(name="Transit Time(ms)")


def decode(path: Path, kind: type[T], notes: list[str]) -> T:
    """These files only add to a capture, so a damaged one gives an empty `kind` and a note."""
    try:
        return msgspec.json.decode(whole(path).decode("utf-8-sig"), type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        notes.append(f"{path.name} is damaged, and was not read: {error}")
        return kind()


def _entries(
    report: Mapping[str, Mapping[str, Mapping[str, T]]],
) -> Iterator[tuple[int, str, str, T]]:
    """(step, name, group, entry) for each `name@group` of each step."""
    for step, kinds in report.items():
        number = step.removeprefix("step")
        for entries in kinds.values():
            for key, entry in entries.items():
                name, _, group = key.partition("@")
                if name != _TOTAL:
                    yield (
                        int(number) if number.isdecimal() and len(number) < 18 else 0,
                        name,
                        group,
                        entry,
                    )


def read_reports(files: Mapping[str, Sequence[Path]], parts: Parts) -> pl.DataFrame:
    """Returns the operators of communication.json, which alone has their groups in full."""
    for path in files.get("profiler_metadata", ()):
        groups = decode(path, _Metadata, parts.notes).parallel_group_info
        parts.groups |= {group_id(name): group.global_ranks for name, group in groups.items()}
    links: list[tuple[Any, ...]] = []
    for path in files.get("communication_matrix", ()):
        for step, name, group, pairs in _entries(
            decode(path, dict[str, dict[str, dict[str, dict[str, _Link]]]], parts.notes)
        ):
            # Beside each total are samples of it. Files of 2023 list single operators instead.
            if name.endswith("-total") or "-" not in name:
                for pair, link in pairs.items():
                    ends = [
                        int(end) for end in pair.split("-") if end.isdecimal() and len(end) < 11
                    ]
                    if len(ends) == 2:
                        amounts = round(link.megabytes * 1e6), round(link.busy_ms * 1e6)
                        links.append(
                            (
                                step,
                                name,
                                group,
                                *ends,
                                link.link.replace("LOCAL", "ON_CHIP"),
                                *amounts,
                            )
                        )
    parts.offer("link_totals", pl.DataFrame(links, schema=SCHEMAS["link_totals"], orient="row"))
    operators = [
        (
            step,
            name,
            group,
            start := round(each.times.start_us * 1000),
            start + round(each.times.elapsed_ms * 1e6),
        )
        for path in files.get("communication", ())
        for step, name, group, each in _entries(
            decode(path, dict[str, dict[str, dict[str, _Operator]]], parts.notes)
        )
    ]
    schema = {
        "step": pl.Int64,
        "name": pl.String,
        "group": pl.String,
        "start": pl.Int64,
        "end": pl.Int64,
    }
    return pl.DataFrame(operators, schema=schema, orient="row")
