"""`infer`: real outputs, from a model with weights or from a trace with its data."""

import io
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from npulab.api.chips import chip_files
from npulab.api.models import InputValues, ModelSource, Numbers, Subject, read_subject
from npulab.api.results import Result
from npulab.api.traces import native_chip, read_trace_for
from npulab.chip import DEFAULT_CHIP, Chip, ChipSource, load_chip
from npulab.errors import InputError
from npulab.execute import Array, evaluate
from npulab.files import StrPath
from npulab.network import Network, ShapeOptions, Tensor
from npulab.nvdla.arithmetic import Machine
from npulab.nvdla.compiler import nvdla_of
from npulab.nvdla.deployment import deployed
from npulab.nvdla.inference import run_program
from npulab.nvdla.trace import find_trace
from npulab.result import Source

_TOP = 5


def infer(
    model: ModelSource,
    *,
    input: InputValues | None = None,
    chip: ChipSource | None = None,
    overrides: Mapping[str, Any] | None = None,
    shapes: ShapeOptions | None = None,
    weights: StrPath | None = None,
    calibration: StrPath | None = None,
    mean: Numbers = 0.0,
    scale: Numbers = 1.0,
    bgr: bool = False,
    seed: int = 0,
    out: StrPath | None = None,
) -> Result:
    """Compute a model's outputs as the chip would, or play a trace and check its golden data.

    `input` is an .npy file, an image or an array; for several inputs, a mapping of names to them.
    An image's pixels become `(pixel - mean) * scale`, in blue-green-red order if `bgr`. Integer
    precisions take their scales from `calibration`, a folder of samples or a table, or else from
    `input`. `seed` sets a built-in network's weights and a crossbar's noise. The default chip is
    the one that a folder was compiled for, nvdla-small for a .cfg trace, or else nvdla-full.
    """
    trace = None if isinstance(model, Network) else find_trace(model)
    if trace:
        if input is not None:
            raise InputError("a trace loads its own data", path=trace, mend="drop --input")
        result = _play(trace, load_chip(chip or native_chip(trace), overrides))
    else:
        resolved = load_chip(chip or DEFAULT_CHIP, overrides)
        subject = read_subject(
            model, input, shapes=shapes, weights=weights, mean=mean, scale=scale, bgr=bgr, seed=seed
        )
        result = _compute(subject, resolved, calibration, seed)
        result.source = None if isinstance(model, Network) else Source.of(model)
    return Result.of(result, out=out, inputs=[*result.inputs, *chip_files(chip)])


def _play(path: Path, chip: Chip) -> Result:
    nvdla = nvdla_of(chip)
    trace = read_trace_for(path, chip)
    trace.require_map(nvdla.register_map)
    machine = Machine(trace, nvdla)
    machine.run()
    checks = [
        {
            "name": check.name,
            "address": check.address,
            "size_bytes": len(check.data),
            "crc32": zlib.crc32(check.data),
            "mismatches": check.mismatches,
        }
        for check in machine.checks
    ]
    summary = {
        "trace": path.name,
        "chip": chip.name,
        "operations": machine.operations_run,
        "outputs": checks,
        "mismatches": sum(check.mismatches for check in machine.checks),
        "notes": [] if checks else ["The trace has no dump_mem or check, so nothing was compared."],
    }
    return Result(
        kind="infer",
        summary=summary,
        tables={"checks": pl.DataFrame(checks)} if checks else {},
        chip=chip,
        source=Source.of(path),
        files={f"dump_{index}.bin": check.data for index, check in enumerate(machine.checks)},
        inputs=[path.parent / block.name for block in trace.blocks if block.name],
    )


def _compute(subject: Subject, chip: Chip, calibration: StrPath | None, seed: int) -> Result:
    network = subject.network
    exact, errors = evaluate(network, subject.inputs, keep_all=True), dict[str, dict[str, Any]]()

    def observe(tensor: Tensor, values: Array) -> None:
        layer = network.layers[network.producers[tensor.name]]
        errors[tensor.name] = {"layer": layer.name, "kind": layer.op} | _error(
            values, exact[tensor.name]
        )

    if chip.crossbar:
        from npulab.crossbar.analog import infer_crossbar

        outputs = infer_crossbar(network, subject.inputs, chip.crossbar, seed=seed)
        precision, host_layers = f"{chip.crossbar.weight_bits}-bit weights", []
        for tensor in network.outputs:
            observe(tensor, outputs[tensor.name])
    else:
        nvdla = nvdla_of(chip)
        program = deployed(
            network, chip, with_values=True, ranges=subject.ranges(nvdla, calibration)
        )
        outputs = run_program(program, network, nvdla, subject.inputs, observe).outputs
        precision, host_layers = nvdla.precision, program.host_layers
    summary = {
        "network": network.name,
        "chip": chip.name,
        "precision": precision,
        "outputs": {name: values.tolist() for name, values in outputs.items()},
        "errors": {name: _error(values, exact[name]) for name, values in outputs.items()},
        "top": {name: _top(values, exact[name]) for name, values in outputs.items()},
        "host_layers": host_layers,
        "notes": subject.notes,
    }
    return Result(
        kind="infer",
        summary=summary,
        tables={"layers": pl.DataFrame(list(errors.values()))},
        chip=chip,
        files={
            f"output_{index}.npy": _npy(values) for index, values in enumerate(outputs.values())
        },
        inputs=subject.files,
    )


def _error(values: Array, exact: Array) -> dict[str, float]:
    """Against float32: the largest difference, and the differences' norm over the values' norm."""
    reference = np.asarray(exact, np.float64)
    difference = values - reference
    return {
        "max_value": float(np.abs(reference).max(initial=0)),
        "max_error": float(np.abs(difference).max(initial=0)),
        "relative_error": float(np.linalg.norm(difference) / (np.linalg.norm(reference) or 1)),
    }


def _top(values: Array, exact: Array) -> dict[str, Any]:
    """The largest elements by their flat index, which for a classifier is the class."""
    flat = np.asarray(values, np.float64).ravel()
    order = np.argsort(-flat, kind="stable")[:_TOP]
    return {
        "indices": order.tolist(),
        "values": flat[order].tolist(),
        "agrees_with_float": bool(flat.size == 0 or order[0] == np.argmax(exact)),
    }


def _npy(values: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, values, allow_pickle=False)
    return file.getvalue()
