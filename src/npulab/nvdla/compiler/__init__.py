"""Compiling a Network to an NVDLA register trace.

`lowering` walks the graph and turns layers into jobs, each one pass through the hardware's
pipeline; `scheduling` turns jobs into register writes and waits; `program` plans the memory.
"""

from npulab.nvdla.compiler.program import (
    DRAM_BASE,
    Program,
    ProgramBuffer,
    ProgramOperation,
    compile_network,
)

__all__ = ["DRAM_BASE", "Program", "ProgramBuffer", "ProgramOperation", "compile_network"]
