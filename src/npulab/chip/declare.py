"""How a chip parameter is declared: `name: Annotated[type, about(help, unit)] = default`."""

from typing import Any

import msgspec


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of a chip file. Its docstring's first line is the table's help."""


def about(help_line: str, unit: str = "", **bounds: Any) -> msgspec.Meta:
    """A parameter's help, unit and bounds (`ge`, `gt`, `le`). Unit `bytes` also takes `2MiB`.

    For a parameter that may be unset, write `Annotated[int, about(...)] | None = None`.
    """
    return msgspec.Meta(description=help_line, extra={"unit": unit}, **bounds)
