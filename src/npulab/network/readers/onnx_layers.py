"""ONNX operators as layers. One that has no fixed meaning in `Layer` keeps its own name."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf, prod
from typing import Any

import numpy as np

from npulab.errors import InputError
from npulab.network import Layer, Tensor, Window
from npulab.network.readers.onnx_constants import Array, Evaluate, derived, literal


@dataclass(frozen=True)
class Node:
    """An ONNX node whose tensors have shapes."""

    name: str
    kind: str
    operands: Sequence[Tensor | None]  # None where an optional input is left out
    outputs: Sequence[Tensor]
    attributes: Mapping[str, Any]
    opset: int
    evaluate: Evaluate
    producers: Mapping[str, Layer]

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.operands if tensor is not None)

    def get(self, name: str, default: Any = None, *, position: int = 0) -> Any:
        """An attribute, which later opsets take as the input at `position`; None if unknown."""
        tensor = self.operands[position] if 0 < position < len(self.operands) else None
        if tensor is not None:
            return tensor.values().tolist() if tensor.load else None
        return self.attributes.get(name, default)

    def layer(self, op: str, *inputs: Tensor, **attributes: Any) -> Layer:
        return Layer(
            self.name, op, inputs or self.inputs[:1], (self.outputs[0],), attributes=attributes
        )


Layers = list[Layer] | None  # None: this use of the operator has no counterpart


def translate(node: Node) -> list[Layer]:
    rule = _RULES.get(node.kind)
    if rule and (layers := rule(node)):
        return layers
    op = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", node.kind).lower()
    attributes: dict[str, Any] = {"evaluate": node.evaluate}
    if node.kind == "Pad":
        attributes["zero_pads"] = _zero_pads(node)
    if node.kind in ("Resize", "Upsample"):
        attributes["repeats"] = _repeats(node)
    macs = _other_macs(node)
    op = f"onnx_{op}" if rule and node.kind not in _KEEP_NAME else op
    notes = {"macs": macs} if macs else {}
    return [Layer(node.name, op, node.inputs, tuple(node.outputs), Window(), 1, attributes, notes)]


def _other_macs(node: Node) -> int:
    """The work of the products that are neither a 2-D convolution nor a float matrix product."""
    inputs, output = node.inputs, node.outputs[0]
    if node.kind in ("Conv", "ConvInteger", "QLinearConv"):
        return output.elements * prod(inputs[3 if node.kind == "QLinearConv" else 1].shape[1:])
    if node.kind == "ConvTranspose":
        return inputs[0].elements * prod(inputs[1].shape[1:])
    if node.kind in ("MatMul", "MatMulInteger", "QLinearMatMul"):
        return output.elements * inputs[0].shape[-1]
    if node.kind == "Einsum" and len(inputs) == 2:
        terms = node.get("equation").decode().replace(" ", "").split("->")[0].split(",")
        labelled = zip(terms, inputs, strict=True)
        pairs = (zip(term[::-1], t.shape[::-1], strict=False) for term, t in labelled)
        return prod({label: size for pair in pairs for label, size in pair}.values())
    return 0


def _zero_pads(node: Node) -> tuple[int, ...] | None:
    """Top, left, bottom and right, if this Pad only puts zeros round an image."""
    pads, value = node.get("pads", position=1), node.get("value", 0, position=2)
    if node.get("mode", b"constant") != b"constant" or value not in (0, [0]) or not pads:
        return None
    axes = node.get("axes", range(4), position=3)
    if len(node.inputs[0].shape) != 4 or axes is None or min(pads) < 0:
        return None
    sides = np.zeros((2, 4), int)
    sides[:, list(axes)] = np.reshape(pads, (2, -1))
    return None if sides[:, :2].any() else tuple(sides[:, 2:].ravel().tolist())


def _repeats(node: Node) -> tuple[int, ...] | None:
    """How often down and across, if this Resize only repeats each pixel of an image."""
    x, y = node.inputs[0].shape, node.outputs[0].shape
    if len(x) != 4 or x[:2] != y[:2] or not all(x) or node.get("mode", b"nearest") != b"nearest":
        return None
    scales = node.get("scales", position=1 if node.opset < 11 else 2) or ()
    origin = node.get("coordinate_transformation_mode", b"half_pixel")
    rounding = node.get("nearest_mode", b"round_prefer_floor")
    centred = origin in (b"half_pixel", b"pytorch_half_pixel") and rounding.startswith(b"round")
    floors = node.opset < 11 or centred or (origin, rounding) == (b"asymmetric", b"floor")
    whole = not (y[2] % x[2] or y[3] % x[3] or any(scale % 1 for scale in scales))
    return (y[2] // x[2], y[3] // x[3]) if floors and whole else None


def _unpadded(node: Node, layer: Layer) -> Layer:
    """The layer with the zeros of a Pad before it as its own padding."""
    before = node.producers.get(layer.input.name)
    if not before or not (zeros := before.attributes.get("zero_pads")):
        return layer
    top, left, bottom, right = map(sum, zip(zeros, layer.window.pads, strict=True))
    window, attributes = replace(layer.window, pads=(top, left, bottom, right)), layer.attributes
    if layer.op == "avg_pool":
        if any(layer.window.pads) and not attributes["count_pads"]:
            return layer
        attributes = {"count_pads": True}
    elif layer.op == "max_pool":
        # A zero changes no maximum of a ReLU's outputs, if each window sees one of those.
        source = node.producers.get(before.input.name)
        blind = max(window.pads) >= min(window.kernel) or max(window.dilation) > 1
        if not source or source.op != "relu" or blind or node.get("ceil_mode"):
            return layer
    inputs = (before.input, *layer.inputs[1:])
    return replace(layer, inputs=inputs, window=window, attributes=attributes)


def without_idle_windows(output: Tensor, x: Tensor, attributes: Mapping[str, Any]) -> Tensor:
    """Before opset 22, shape inference keeps a last window that starts past the input."""
    axes = len(x.shape) - 2
    strides, pads = attributes.get("strides", [1] * axes), attributes.get("pads", [0] * axes)
    sides = zip(output.shape[2:], x.shape[2:], strides, pads, strict=False)
    sizes = (min(count, -(-(size + pad) // stride)) for count, size, stride, pad in sides)
    return replace(output, shape=(*output.shape[:2], *sizes))


def _view(name: str, source: Tensor, target: Tensor) -> Layer:
    return Layer(name, "reshape", (source,), (target,))


def _as_image(tensor: Tensor) -> Tensor:
    """A 1-D signal, or its kernel, as an image of one row."""
    shape = (*tensor.shape[:2], 1, tensor.shape[2])
    return replace(tensor, name=f"{tensor.name}.image", shape=shape)


def _window(node: Node, kernel: Sequence[int]) -> Window:
    axes, sizes, results = len(kernel), node.inputs[0].shape[2:], node.outputs[0].shape[2:]
    stride, dilation = node.get("strides", [1] * axes), node.get("dilations", [1] * axes)
    pads, mode = list(node.get("pads", [0] * 2 * axes)), node.get("auto_pad", b"NOTSET")
    for axis in range(axes):
        span = (kernel[axis] - 1) * dilation[axis] + 1
        if node.kind == "ConvTranspose":
            extra = node.get("output_padding", [0] * axes)[axis]
            total = (sizes[axis] - 1) * stride[axis] + span + extra - results[axis]
        else:
            total = max(0, (results[axis] - 1) * stride[axis] + span - sizes[axis])
        if mode.startswith(b"SAME") or node.get("output_shape"):
            before = max(0, total // 2 if mode == b"SAME_UPPER" else total - total // 2)
            pads[axis], pads[axis + axes] = before, max(0, total - before)
    if min(*kernel, *stride, *dilation, *results) < 1 or min(pads) < 0:
        problem = f"its window does not fit an input of shape {node.inputs[0].shape}"
        raise InputError(problem, mend="check the model and any --shape")
    if axes == 1:
        return Window((1, kernel[0]), (1, stride[0]), (0, pads[0], 0, pads[1]), (1, dilation[0]))
    return Window(tuple(kernel), tuple(stride), tuple(pads), tuple(dilation))  # type: ignore[arg-type]


def _windowed(layer: Layer) -> list[Layer]:
    if len(layer.input.shape) == 4:
        return [layer]
    x, y = _as_image(layer.input), _as_image(layer.output)
    x = replace(x, name=f"{layer.name}.input")
    rest = [_as_image(t) if len(t.shape) == 3 else t for t in layer.inputs[1:]]
    return [
        _view(f"{layer.name}.to_image", layer.input, x),
        replace(layer, inputs=(x, *rest), outputs=(y,)),
        _view(f"{layer.name}.from_image", y, layer.output),
    ]


def _convolution(op: str, node: Node) -> Layers:
    x, weight, *bias = node.inputs
    if len(x.shape) not in (3, 4) or (len(x.shape) == 3 and not weight.constant):
        return None
    groups, window = node.get("group", 1), _window(node, weight.shape[2:])
    depth = weight.shape[1] * groups if op == "conv" else weight.shape[0]
    if depth != x.shape[1] or weight.shape[0] % groups:
        problem = f"weights of shape {weight.shape} do not suit an input of shape {x.shape}"
        raise InputError(problem, mend="check the model and any --shape")
    layer = replace(node.layer(op, x, weight, *bias), window=window, groups=groups)
    return _windowed(_unpadded(node, layer) if op == "conv" else layer)


def _pool(op: str, node: Node) -> Layers:
    x = node.inputs[0]
    if len(x.shape) not in (3, 4) or len(node.outputs) > 1:
        return None
    window = _window(node, node.get("kernel_shape", x.shape[2:]))
    layer = node.layer(op, count_pads=bool(node.get("count_include_pad", 0)))
    return _windowed(_unpadded(node, replace(layer, window=window)))


def _reduce(op: str, node: Node) -> Layers:
    x, y, axes = node.inputs[0], node.outputs[0], node.get("axes", position=1)
    if len(x.shape) != 4 or sorted(axis % 4 for axis in axes or ()) != [2, 3]:
        return None
    pool = replace(node.layer(op, count_pads=False), window=Window((x.shape[2], x.shape[3])))
    if len(y.shape) == 4:
        return [pool]
    pooled = Tensor(f"{y.name}.image", (*y.shape, 1, 1), y.dtype)
    return [replace(pool, outputs=(pooled,)), _view(f"{node.name}.flatten", pooled, y)]


def _scaled(factor: float, transpose: bool, values: Array) -> Array:
    values = values.T if transpose else values
    return values if factor == 1 else values * values.dtype.type(factor)


def _matmul(node: Node) -> Layers:
    a, b = node.inputs
    if b.constant and len(b.shape) == 2:
        weight = derived(b, f"{b.name}.transposed", b.shape[::-1], np.transpose)
        return [node.layer("fc", a, weight)]
    return [node.layer("matmul", a, b)] if min(len(a.shape), len(b.shape)) > 1 else None


def _gemm(node: Node) -> list[Layer]:
    """alpha * A @ B + beta * C, as one layer in the usual case."""
    (a, b, *addends), y = node.inputs, node.outputs[0]
    alpha, beta, layers = node.get("alpha", 1.0), node.get("beta", 1.0), list[Layer]()

    def step(op: str, shape: tuple[int, ...], *inputs: Tensor, **attributes: Any) -> Tensor:
        name = node.name if op in ("fc", "matmul") else f"{node.name}.{op}{len(layers)}"
        output = Tensor(f"{y.name}.{len(layers)}", shape, y.dtype)
        layers.append(Layer(name, op, inputs, (output,), attributes=attributes))
        return output

    def times(x: Tensor, factor: float) -> Tensor:
        scalar = literal(f"{x.name}.factor", np.array(factor, np.float32))
        return x if factor == 1 else step("mul", x.shape, x, scalar)

    if node.get("transA"):
        a = step("transpose", a.shape[::-1], a, perm=(1, 0))
    if b.constant:
        flip, bias = not node.get("transB"), []
        if flip or alpha != 1:
            name = f"{b.name}.transposed" if alpha == 1 else f"{node.name}.weight"
            b = derived(b, name, b.shape[:: -1 if flip else 1], partial(_scaled, alpha, flip))
        if addends and addends[0].constant and addends[0].shape in (y.shape[1:], (1, y.shape[1])):
            change = partial(_scaled, beta, False)
            bias = [derived(addends.pop(), f"{node.name}.bias", y.shape[1:], change)]
        result = step("fc", y.shape, a, b, *bias)
    else:
        b = step("transpose", b.shape[::-1], b, perm=(1, 0)) if node.get("transB") else b
        result = times(step("matmul", y.shape, a, b), alpha)
    if addends:
        step("add", y.shape, result, times(addends[0], beta))
    return [*layers[:-1], replace(layers[-1], outputs=(y,))]


def _batch_norm(node: Node) -> Layers:
    x, scale, bias, mean, variance = node.inputs
    if len(node.outputs) > 1 or scale.shape != x.shape[1:2]:
        return None
    epsilon = node.get("epsilon", 1e-5)
    return [node.layer("batch_norm", x, mean, variance, scale, bias, epsilon=epsilon)]


def _clip(node: Node) -> Layers:
    low, high = node.get("min", -inf, position=1), node.get("max", inf, position=2)
    if low is None or high is None:
        return None
    return [node.layer("clip", min=float(np.squeeze(low)), max=float(np.squeeze(high)))]


def _softmax(node: Node) -> list[Layer]:
    x, y = node.inputs[0], node.outputs[0]
    axis = node.get("axis", 1 if node.opset < 13 else -1) % len(x.shape)
    if node.opset >= 13 or prod(x.shape[axis + 1 :]) == 1:
        return [node.layer("softmax", axis=axis)]
    # Before opset 13 it spans every axis from `axis` on.
    flat = Tensor(f"{y.name}.flat", (*x.shape[:axis], prod(x.shape[axis:])), x.dtype)
    result = replace(flat, name=f"{y.name}.flat_result")
    return [
        _view(f"{node.name}.flatten", x, flat),
        replace(node.layer("softmax", flat, axis=axis), outputs=(result,)),
        _view(f"{node.name}.restore", result, y),
    ]


def _lrn(node: Node) -> list[Layer]:
    defaults = {"size": 1, "alpha": 1e-4, "beta": 0.75, "bias": 1.0}
    return [node.layer("lrn", **{name: node.get(name, value) for name, value in defaults.items()})]


def _elementwise(op: str, node: Node) -> Layers:
    if op == "div" and "float" not in node.outputs[0].dtype:
        return None  # integer division truncates
    return [node.layer(op if len(node.inputs) > 1 else "identity", *node.inputs)]


def _unary(op: str, node: Node) -> list[Layer]:
    return [node.layer(op)]


def _transpose(node: Node) -> list[Layer]:
    backwards = range(len(node.inputs[0].shape))[::-1]
    return [node.layer("transpose", perm=tuple(node.get("perm", backwards)))]


def _concat(node: Node) -> list[Layer]:
    axis = node.get("axis") % len(node.outputs[0].shape)
    return [node.layer("concat", *node.inputs, axis=axis)]


def _cast(node: Node) -> Layers:
    """Between the usual floats a cast changes nothing, since the chip sets the precision."""
    types = {node.inputs[0].dtype, node.outputs[0].dtype}
    same = len(types) == 1 or types == {"float16", "float32"}
    return [node.layer("identity")] if same else None


def _slice(node: Node) -> Layers:
    shape, firsts = node.inputs[0].shape, node.get("starts", position=1)
    axes = node.get("axes", range(len(firsts or ())), position=3)
    if firsts is None or axes is None or set(node.get("steps", [1], position=4) or ()) != {1}:
        return None
    starts = [0] * len(shape)
    for axis, first in zip(axes, firsts, strict=True):
        starts[axis] = slice(first, None).indices(shape[axis])[0]
    return [node.layer("slice", starts=tuple(starts))]


def _split(node: Node) -> list[Layer]:
    x, axis = node.inputs[0], node.get("axis", 0)
    starts, layers = [0] * len(x.shape), []
    for index, part in enumerate(node.outputs):
        name = f"{node.name}.{index}" if index else node.name
        layers.append(Layer(name, "slice", (x,), (part,), attributes={"starts": tuple(starts)}))
        starts[axis] += part.shape[axis]
    return layers


def _hard_sigmoid(node: Node) -> list[Layer]:
    return [node.layer("hard_sigmoid", alpha=node.get("alpha", 0.2), beta=node.get("beta", 0.5))]


_ELEMENTWISE = {"Add": "add", "Sum": "add", "Sub": "sub", "Mul": "mul", "Div": "div"}
_ELEMENTWISE |= {"Max": "max", "Min": "min"}
_UNARY = {"Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "HardSwish": "hard_swish"}
_UNARY |= dict.fromkeys(("Identity", "Dropout"), "identity")
_UNARY |= dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), "reshape")

_RULES: dict[str, Callable[[Node], Layers]] = {
    **{kind: partial(_elementwise, op) for kind, op in _ELEMENTWISE.items()},
    **{kind: partial(_unary, op) for kind, op in _UNARY.items()},
    "Conv": partial(_convolution, "conv"),
    "ConvTranspose": partial(_convolution, "conv_transpose"),
    "MaxPool": partial(_pool, "max_pool"),
    "GlobalMaxPool": partial(_pool, "max_pool"),
    "AveragePool": partial(_pool, "avg_pool"),
    "GlobalAveragePool": partial(_pool, "avg_pool"),
    "ReduceMean": partial(_reduce, "avg_pool"),
    "ReduceMax": partial(_reduce, "max_pool"),
    "Gemm": _gemm,
    "MatMul": _matmul,
    "BatchNormalization": _batch_norm,
    "Clip": _clip,
    "LeakyRelu": lambda node: [node.layer("leaky_relu", alpha=node.get("alpha", 0.01))],
    "PRelu": lambda node: [node.layer("prelu", *node.inputs)],
    "LRN": _lrn,
    "Softmax": _softmax,
    "Transpose": _transpose,
    "Concat": _concat,
    "Cast": _cast,
    "Slice": _slice,
    "Split": _split,
    "HardSigmoid": _hard_sigmoid,
}
# Where their rules do not apply, these still do what their names say.
_KEEP_NAME = ("Cast", "Slice")

# Operators whose output shape does not depend on their constants' values, so none is loaded.
OWN_SHAPE_RULES = frozenset(
    {*_ELEMENTWISE, "Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "PRelu"}
)
