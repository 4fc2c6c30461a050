"""Unusual products as the plain layers that cost the same."""

import math
from dataclasses import replace

from npulab.network._graph import Layer, Window


def _plain_convolution(layer: Layer, weight: int) -> Layer:
    """Depth, if any, joins the batch and the channels. Strides are worked out from the shapes."""
    x, second, output = layer.input, layer.inputs[weight], layer.output
    kernels, channels, *taps = second.shape
    sides = zip(x.shape[2:], taps, output.shape[2:], strict=True)
    strides = [max(-(-(size - tap + 1) // outputs), 1) for size, tap, outputs in sides]
    *depth_taps, r, s = [1, *taps]
    *depths, p, q = [1, *output.shape[2:]]
    images, slices = output.shape[0] * math.prod(depths), math.prod(depth_taps)
    return replace(
        layer,
        op="conv",
        inputs=(
            replace(x, shape=(images, x.shape[1] * slices, *(1, *x.shape[2:])[-2:])),
            replace(second, shape=(kernels, channels * slices, r, s)),
        ),
        outputs=(replace(output, shape=(images, kernels, p, q)),),
        window=Window((r, s), ([1, *strides][-2], strides[-1])),
        groups=x.shape[1] // channels,
    )


def plain_product(layer: Layer) -> Layer:
    """ONNX's integer products, and its convolutions in one or three dimensions, for costing only.

    They become a conv, fc or matmul. Any other layer is returned as it is.
    """
    if not layer.annotations.get("macs"):
        return layer
    weight = 3 if layer.op.startswith("qlinear") else 1
    if layer.op in ("onnx_conv", "conv_integer", "qlinear_conv"):
        return _plain_convolution(layer, weight)
    if "mat_mul" not in layer.op:
        return layer
    second = layer.inputs[weight]
    if second.constant and len(second.shape) == 2:
        matrix = replace(second, shape=second.shape[::-1])
        return replace(layer, op="fc", inputs=(layer.input, matrix))
    return replace(layer, op="matmul", inputs=(layer.input, second))
