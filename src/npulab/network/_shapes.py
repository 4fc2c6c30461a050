"""Input shapes that the user gives by name."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from npulab.errors import InputError
from npulab.network._graph import Shape


def parse_shapes(options: Iterable[str] | None) -> dict[str, Shape]:
    """Turn `--shape` options such as "data=1x3x224x224" into shapes by name."""
    shapes = {}
    for option in options or ():
        name, _, sizes = option.rpartition("=")
        if not name or not re.fullmatch(r"\d{1,12}([xX,]\d{1,12})*", sizes):
            raise InputError(f"{option!r} is not a shape", mend="write --shape NAME=1x3x224x224")
        shapes[name] = tuple(int(size) for size in re.split("[xX,]", sizes))
    return shapes


def checked_shapes(
    shapes: Mapping[str, Sequence[int]] | None, inputs: Collection[str], path: Path | None
) -> dict[str, Shape]:
    """The given shapes as tuples. Raises InputError unless each suits one of `inputs`."""
    for name, shape in (shapes or {}).items():
        if name not in inputs:
            mend = f"use --shape with one of: {', '.join(inputs)}"
            raise InputError(f"the model has no input {name!r}", path=path, mend=mend)
        if min(shape, default=1) < 1:
            problem = f"shape {tuple(shape)} is empty"
            raise InputError(problem, path=path, place=f"input {name!r}", mend="use sizes from 1")
    return {name: tuple(shape) for name, shape in (shapes or {}).items()}
