"""Register traces: their file formats, and the operations that they program."""

from pathlib import Path

from npulab.errors import InputError
from npulab.files import StrPath
from npulab.nvdla.trace.binary import (
    binary_bytes,
    prefetch_list_bytes,
    read_binary,
    read_prefetch_list,
)
from npulab.nvdla.trace.cfg import read_cfg
from npulab.nvdla.trace.commands import Block, Command, Op, Trace
from npulab.nvdla.trace.operations import Operation, Setting, decode
from npulab.nvdla.trace.registers import INTERRUPT_BITS, RegisterMap, register_map
from npulab.nvdla.trace.txn import read_txn, txn_text

__all__ = [
    "INTERRUPT_BITS",
    "Block",
    "Command",
    "Op",
    "Operation",
    "RegisterMap",
    "Setting",
    "Trace",
    "binary_bytes",
    "decode",
    "find_trace",
    "prefetch_list_bytes",
    "read_prefetch_list",
    "read_trace",
    "register_map",
    "txn_text",
]

_READERS = {".txn": read_txn, ".bin": read_binary, ".cfg": read_cfg}


def find_trace(source: StrPath) -> Path | None:
    """The trace file that `source` is, or that the folder `source` holds."""
    path = Path(source)
    if not path.is_dir():
        return path if path.suffix.lower() in _READERS else None
    candidates = [*sorted(path.glob("*.cfg")), path / "input.txn", path / "trace.bin"]
    return next((file for file in candidates if file.is_file()), None)


def read_trace(source: StrPath, registers: str = "full") -> Trace:
    """An input.txn or a trace.bin on the register map `registers`, or a .cfg on the small one."""
    path = find_trace(source)
    if path is None:
        raise InputError("this is not a trace", path=source, mend="give a .txn, .bin or .cfg file")
    suffix = path.suffix.lower()
    trace = _READERS[suffix](path, register_map("small" if suffix == ".cfg" else registers))
    if not trace.commands:
        raise InputError("the trace has no commands", path=path, mend="check that it is complete")
    return trace
