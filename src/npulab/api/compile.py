"""`compile`: a model as an NVDLA register trace and, given an input, as a test with data."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import polars as pl

from npulab.api.chips import chip_files
from npulab.api.models import InputValues, ModelSource, Numbers, model_files, read_subject
from npulab.api.results import Result
from npulab.chip import DEFAULT_CHIP, ChipSource, load_chip
from npulab.errors import InputError
from npulab.files import StrPath
from npulab.network import Network, ShapeOptions, read_network
from npulab.nvdla.compiler import Fetch, Load, Program, compile_network, nvdla_of
from npulab.nvdla.exporting import program_files
from npulab.nvdla.inference import run_program
from npulab.result import Source
from npulab.timeline import Timeline


def compile(
    model: ModelSource,
    *,
    chip: ChipSource = DEFAULT_CHIP,
    overrides: Mapping[str, Any] | None = None,
    shapes: ShapeOptions | None = None,
    batch: int = 1,
    input: InputValues | None = None,
    weights: StrPath | None = None,
    calibration: StrPath | None = None,
    mean: Numbers = 0.0,
    scale: Numbers = 1.0,
    bgr: bool = False,
    seed: int = 0,
    out: StrPath | None = None,
) -> Result:
    """Compile for one NVDLA core. With `input`, the files also hold data and golden outputs.

    The options from `input` to `seed` are those of `infer`.
    """
    resolved, inference = load_chip(chip, overrides), None
    nvdla = nvdla_of(resolved)
    if input is None:
        if calibration is not None:
            mend = "add --input FILE, so that the program gets its data"
            raise InputError("a program without data has no scales", path=calibration, mend=mend)
        network = read_network(model, shapes=shapes, weights=weights)
        program = compile_network(network, resolved, batch=batch)
        files, notes = model_files(model, weights), []
    else:
        if batch != 1:
            raise InputError("--batch is for timing alone", mend="give the batch with --shape")
        subject = read_subject(
            model, input, shapes=shapes, weights=weights, mean=mean, scale=scale, bgr=bgr, seed=seed
        )
        network, ranges = subject.network, subject.ranges(nvdla, calibration)
        program = compile_network(network, resolved, with_values=True, ranges=ranges)
        inference = run_program(program, network, nvdla, subject.inputs)
        files, notes = subject.files, subject.notes
    written = program_files(program, inference)
    start = min((buffer.address for buffer in program.activations), default=program.end_address)
    summary = {
        "network": network.name,
        "chip": resolved.name,
        "precision": nvdla.precision,
        "batch": batch,
        "macs": sum(operation.macs for operation in program.operations),
        "operations": dict(Counter(operation.engine for operation in program.operations)),
        "commands": len(program.trace.commands),
        "weight_bytes": start - program.base_address,
        "activation_bytes": program.end_address - start,
        "host_layers": program.host_layers,
        "host_reasons": program.host_reasons,
        "transfers": _transfers(program),
        "files": list(written),
        "notes": notes,
    }
    result = Result(
        kind="compile",
        summary=summary,
        tables={"layers": _layers(program), "buffers": _buffers(program)},
        timeline=_timeline(program, start),
        chip=resolved,
        source=None if isinstance(model, Network) else Source.of(model),
        files=written,
    )
    return Result.of(result, out=out, inputs=[*files, *chip_files(chip)])


def _transfers(program: Program) -> list[dict[str, Any]]:
    """Where the host finds each tensor that it writes or reads, and how that is laid out."""
    return [
        {
            "tensor": step.tensor.name,
            "direction": "write" if isinstance(step, Load) else "read",
            "address": program.addresses[step.cube.storage] + step.cube.offset,
            "stored_shape": list(step.cube.dims),
            "strides_bytes": [
                step.cube.sample_stride,
                step.cube.surface_stride,
                step.cube.line_stride,
            ],
            "scale": step.cube.storage.scale,
            "folding": step.folding.describe() if isinstance(step, Load) and step.folding else None,
        }
        for _, step in program.host_steps
        if isinstance(step, Load) or (isinstance(step, Fetch) and not step.probe)
    ]


def _layers(program: Program) -> pl.DataFrame:
    schema = {"layer": pl.String, "engine": pl.String, "fused": pl.String}
    rows = [
        (op.layer, op.engine, ", ".join(op.fused), op.macs, op.job) for op in program.operations
    ]
    operations = pl.DataFrame(rows, schema | {"macs": pl.Int64, "job": pl.Int64}, orient="row")
    return operations.group_by("layer", maintain_order=True).agg(
        engines=pl.col("engine").unique(maintain_order=True).str.join("+"),
        jobs=pl.col("job").n_unique(),
        macs=pl.col("macs").sum(),
        fused=pl.col("fused").max(),
    )


def _buffers(program: Program) -> pl.DataFrame:
    schema = {"name": pl.String, "address": pl.Int64, "size_bytes": pl.Int64, "kind": pl.String}
    schema |= {"first_operation": pl.Int64, "last_operation": pl.Int64}
    return pl.DataFrame([tuple(buffer) for buffer in program.buffers], schema, orient="row")


def _timeline(program: Program, start: int) -> Timeline:
    """The activations' places in memory, over the operations."""
    rows = [
        ("DRAM", b.name, b.address - start, b.size, b.first, b.last + 1)
        for b in program.activations
    ]
    columns = ["segment", "name", "offset", "size", "start", "end"]
    return Timeline(tick_ns=1, unit="step", allocations=pl.DataFrame(rows, columns, orient="row"))
