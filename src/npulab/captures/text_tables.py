"""Ascend's CSV files, which may be large, sliced or gzipped. Columns are found by name."""

import codecs
import io
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from npulab.captures.parts import nanoseconds
from npulab.captures.streams import whole
from npulab.errors import InputError
from npulab.tabular import HEADER_WITHIN_LINES, find_header

_MAX_COLUMNS = 20_000
_UNITS = {"(KB)": 1 << 10, "(MB)": 1 << 20, "(Byte)": 1}


@dataclass
class TextTable:
    """A file's cells as they were written, under the standard spelling of their columns."""

    cells: pl.DataFrame
    lines: pl.Series
    path: Path
    notes: list[str]

    def text(self, name: str) -> pl.Series:
        """A column, trimmed, and null where the file has nothing or N/A."""
        if name not in self.cells.columns:
            return pl.repeat(None, len(self.cells), dtype=pl.String, eager=True)
        values = self.cells[name].str.strip_chars()
        return values.set(values.is_in(["", "N/A", "n/a"]), None)

    def time(self, name: str, *, required: bool = False) -> pl.Series:
        """A column of microseconds, in nanoseconds."""
        text = self.text(name)
        if text.str.contains(r"[eE]\+1").any():
            self.notes.append(
                f"{self.path.name}: a spreadsheet has rounded '{name}'; do not rely on it"
            )
        return self._checked(name, text, pl.select(nanoseconds(pl.lit(text))).to_series(), required)

    def whole_number(self, name: str, *, required: bool = False) -> pl.Series:
        text = self.text(name)
        return self._checked(
            name, text, text.str.strip_suffix(".0").cast(pl.Int64, strict=False), required
        )

    def size(self, stem: str) -> pl.Series:
        """In bytes, the column `stem` in whichever unit the file has. Negative means unknown."""
        name, unit = next(
            ((stem + s, unit) for s, unit in _UNITS.items() if stem + s in self.cells.columns),
            (stem, 1),
        )
        text = self.text(name)
        values = (text.cast(pl.Float64, strict=False) * unit).round().cast(pl.Int64, strict=False)
        return self._checked(name, text, values, required=False).set(values < 0, None)

    def _checked(self, name: str, text: pl.Series, values: pl.Series, required: bool) -> pl.Series:
        bad = values.is_null() & (text.is_not_null() | required)
        if bad.any():
            row = int(bad.arg_true()[0])
            raise InputError(
                f"{text[row]!r} is not a number" if text[row] else "the value is missing",
                path=self.path,
                place=f"line {self.lines[row]}, column {name}",
                mend="write it in plain digits, with a point for decimals",
            )
        return values


def with_units(*stems: str) -> list[str]:
    return [stem + unit for stem in stems for unit in _UNITS]


def read_text_table(
    path: Path,
    notes: list[str],
    *,
    required: Collection[str],
    optional: Collection[str] = (),
    aliases: Mapping[str, str] | None = None,
    device: int | None = None,
) -> TextTable:
    data = whole(path).removeprefix(codecs.BOM_UTF8)
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    names = {name.casefold(): name for name in (*required, *optional, "Device_id")}
    names |= {alias.casefold(): name for alias, name in (aliases or {}).items()}
    top = list(itertools.islice(io.BytesIO(data), HEADER_WITHIN_LINES))
    index, separator, header = find_header(
        [line.decode(errors="replace") for line in top], names, required, path
    )
    if len(header) > _MAX_COLUMNS:
        raise InputError(
            f"it has more than {_MAX_COLUMNS:,} columns", path=path, mend="check the file"
        )
    first = {name: at for at, name in reversed(list(enumerate(header)))}
    unique = {
        name if first[name] == at else f"{name} ({at})": pl.String for at, name in enumerate(header)
    }
    body = memoryview(data)[sum(map(len, top[: index + 1])) :]
    last = data[data.rfind(b"\n") + 1 :] if body else b""
    if last.strip() and (last.count(separator.encode()) < len(header) - 1 or last.count(b'"') % 2):
        notes.append(f"{path.name} is cut off; its last, partial row was skipped")
        body = body[: -len(last)]
    try:
        # An empty first row makes Polars take every column from the header.
        padded = b"\n".join((separator.encode() * (len(unique) - 1), body))
        cells = pl.read_csv(padded, has_header=False, schema=unique, separator=separator)
    except pl.exceptions.PolarsError as error:
        problem = str(error).splitlines()[0]
        raise InputError(
            problem,
            path=path,
            mend="save it as UTF-8 CSV, with no more cells in a row than in the header",
        ) from error
    keep = (pl.first().str.strip_chars() != "") | pl.any_horizontal(
        pl.all().exclude(cells.columns[0]).is_not_null()
    )
    if device is not None and "Device_id" in cells.columns:
        keep &= pl.col("Device_id").str.strip_chars() == str(device)
    kept = cells.select(keep).to_series().fill_null(False)
    return TextTable(cells.filter(kept), kept.arg_true() + index + 1, path, notes)
