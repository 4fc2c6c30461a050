"""Hardware as frozen, validated data."""

from npulab.chip.chip import Chip
from npulab.chip.keys import Parameter, chip_from_dict, chip_to_dict, flatten, override, parameters
from npulab.chip.loading import DEFAULT_CHIP, ChipSource, load_chip, preset_names
from npulab.chip.printing import chip_to_toml

__all__ = [
    "DEFAULT_CHIP",
    "Chip",
    "ChipSource",
    "Parameter",
    "chip_from_dict",
    "chip_to_dict",
    "chip_to_toml",
    "flatten",
    "load_chip",
    "override",
    "parameters",
    "preset_names",
]
