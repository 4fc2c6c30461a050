"""A network's products as real cells and converters compute them, bit by bit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from npulab.chip.crossbar import Crossbar
from npulab.execute import Array, evaluate, evaluate_layer, windows
from npulab.network import Layer, Network

Floats = NDArray[np.float32]

# Column sums held at once. Larger layers go through in runs of pixels.
_SUMS_AT_ONCE = 1 << 22


def _quantised(values: Array, bits: int) -> tuple[NDArray[np.int32], float]:
    """Symmetric integers, and the value of a step."""
    step = float(np.abs(values).max(initial=0)) / (2 ** (bits - 1) - 1) or 1.0
    return np.rint(values / step).astype(np.int32), step


def _digits(values: NDArray[np.int32], bits: int, count: int) -> Floats:
    """Sign and magnitude, as `count` digits of `bits` each along a new first axis."""
    shifts = (np.arange(count, dtype=np.int32) * bits).reshape(-1, *[1] * values.ndim)
    digits = (np.abs(values) >> shifts) & (2**bits - 1)
    signed: Floats = (digits * np.sign(values)).astype(np.float32)
    return signed


def _program(levels: Floats, crossbar: Crossbar, random: np.random.Generator) -> Floats:
    """Each cell's conductance, on the scale where an ideal cell's equals its level."""
    cell = crossbar.cell
    top, leak = 2**cell.bits - 1, cell.on_ohms / cell.off_ohms
    if crossbar.digital:
        return levels
    if cell.stuck_off or cell.stuck_on:
        chance = random.random(levels.shape, np.float32)
        levels = np.where(chance < cell.stuck_off, 0, levels)
        levels = np.where(chance >= 1 - cell.stuck_on, top, levels)
    conductance = levels * (1 - leak) + top * leak
    if cell.variation:
        spread = 1 + cell.variation * random.standard_normal(levels.shape, np.float32)
        conductance *= np.maximum(spread, 0)
    return np.asarray(conductance, np.float32)


def _convert(sums: Floats, crossbar: Crossbar, rows: int) -> Floats:
    """Round column sums, of shape (passes, slices, pixels, columns), to the ADC's codes."""
    if crossbar.digital:
        return sums
    high, low = (
        extreme(sums, axis=(0, 2, 3), keepdims=True, initial=0) for extreme in (np.max, np.min)
    )
    if crossbar.adc.range == "full":
        largest = rows * (2**crossbar.cell.bits - 1) * (2**crossbar.dac.bits - 1)
        high, low = np.full_like(high, largest), np.where(low < 0, -largest, 0)
    # An ADC that can tell every sum apart gains nothing from finer steps.
    step = np.maximum((high - low) / (2**crossbar.adc.bits - 1), 1).astype(np.float32)
    sums /= step
    np.rint(sums, out=sums)
    sums *= step
    return sums


def _read(cells: Floats, inputs: NDArray[np.int32], crossbar: Crossbar) -> NDArray[np.float64]:
    """Inputs (pixels, rows) through cells (slices, rows, columns), shifted and added."""
    passes = -(-(crossbar.activation_bits - 1) // crossbar.dac.bits)
    places = np.outer(
        2.0 ** (crossbar.dac.bits * np.arange(passes)),
        2.0 ** (crossbar.cell.bits * np.arange(len(cells))),
    )
    run = max(_SUMS_AT_ONCE // (places.size * cells.shape[2]), 1)
    parts = []
    for start in range(0, len(inputs), run):
        digits = _digits(inputs[start : start + run], crossbar.dac.bits, passes)
        sums = _convert(digits[:, None] @ cells, crossbar, inputs.shape[1])
        parts.append(np.tensordot(places.astype(np.float32), sums, 2))
    return np.concatenate(parts).astype(np.float64)


def _multiply(
    inputs: NDArray[np.int32],
    weights: NDArray[np.int32],
    crossbar: Crossbar,
    random: np.random.Generator,
) -> NDArray[np.float64]:
    """`inputs @ weights`, over as many rows at a time as there are DACs."""
    total = np.zeros((len(inputs), weights.shape[1]))
    rows = min(crossbar.dac.count, crossbar.rows // crossbar.subarrays)

    def cells(values: NDArray[np.int32]) -> Floats:
        return _program(
            _digits(values, crossbar.cell.bits, crossbar.weight_slices), crossbar, random
        )

    for start in range(0, len(weights), rows):
        x, block = inputs[:, start : start + rows], weights[start : start + rows]
        if crossbar.polarity == 1:
            # Weights are stored with an offset, which a last column of zero weights measures.
            shifted = np.pad(block, ((0, 0), (0, 1))) + 2 ** (crossbar.weight_bits - 1)
            sums = _read(cells(shifted), x, crossbar)
            total += sums[:, :-1] - sums[:, -1:]
            continue
        positive, negative = cells(np.maximum(block, 0)), cells(np.maximum(-block, 0))
        if crossbar.subtraction == "analog":
            total += _read(positive - negative, x, crossbar)
        else:
            total += _read(positive, x, crossbar) - _read(negative, x, crossbar)
    return total


def _scatter(layer: Layer, patches: Array) -> Array:
    """Add a transposed convolution's patches (N, K x R x S, H, W) into its output."""
    kernels, taps = layer.output.shape[1], layer.window.kernel
    one_hot = np.eye(taps[0] * taps[1], dtype=np.float32).reshape(-1, 1, *taps)
    arrays = [patches, np.tile(one_hot, (kernels, 1, 1, 1))]
    return evaluate_layer(replace(layer, groups=kernels), arrays)[0]


def _on_crossbars(layer: Layer, arrays: list[Array], crossbar: Crossbar, seed: int) -> Any:
    if layer.op not in ("conv", "conv_transpose", "fc") or not layer.inputs[1].constant:
        return None
    # A layer's cells are the same for every input that it sees.
    random = np.random.default_rng([seed, crc32(layer.name.encode())])
    x, input_step = _quantised(arrays[0], crossbar.activation_bits)
    weights, weight_step = _quantised(arrays[1], crossbar.weight_bits)
    groups, shape = layer.groups, layer.output.shape
    if layer.op == "fc":
        pixels, matrices = x.reshape(-1, 1, x.shape[-1]), weights.T[None]
    elif layer.op == "conv":
        pixels = windows(x, layer).transpose(0, 2, 3, 1, 4, 5).reshape(-1, groups, weights[0].size)
        matrices = weights.reshape(groups, -1, weights[0].size).transpose(0, 2, 1)
    else:
        pixels = x.transpose(0, 2, 3, 1).reshape(-1, groups, len(weights) // groups)
        matrices, shape = weights.reshape(groups, len(weights) // groups, -1), x.shape
    parts = [_multiply(pixels[:, g], matrix, crossbar, random) for g, matrix in enumerate(matrices)]
    y = (np.concatenate(parts, axis=1) * (input_step * weight_step)).astype(np.float32)
    bias = arrays[2] if len(arrays) > 2 else np.zeros(1, np.float32)
    if layer.op == "fc":
        return y.reshape(shape) + bias
    y = y.reshape(shape[0], *shape[2:], -1).transpose(0, 3, 1, 2)
    return (y if layer.op == "conv" else _scatter(layer, y)) + bias.reshape(-1, 1, 1)


def infer_crossbar(
    network: Network, inputs: Mapping[str, Array], crossbar: Crossbar, *, seed: int = 0
) -> dict[str, Array]:
    """The network's outputs, with its convolutions and fully connected layers on crossbars.

    `seed` fixes every cell's variation and faults. Other layers are computed exactly.
    """
    return evaluate(
        network,
        inputs,
        take_over=lambda layer, arrays: _on_crossbars(layer, arrays, crossbar, seed),
    )
