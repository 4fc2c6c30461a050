"""Combinations of keys that no hardware can have."""

from npulab.chip.chip import Chip
from npulab.errors import InputError


def check_combination(chip: Chip) -> None:
    if chip.nvdla and chip.nvdla.register_map == "small" and chip.nvdla.precision != "int8":
        raise InputError(
            f"nvdla.precision is {chip.nvdla.precision}, but the small register_map has only int8",
            mend="set nvdla.precision=int8, or choose nvdla-full",
        )
