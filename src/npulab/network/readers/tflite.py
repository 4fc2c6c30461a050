"""TFLite and Circle models.

Four-dimensional tensors turn from NHWC to NCHW. What the file fuses into one operator becomes
several layers, of which all but the first are annotated `fused`. A quantised model keeps its
types and sizes, but gives no weight values: a Network has no scales to go with them.
"""

from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npulab.errors import InputError
from npulab.network._graph import ELEMENT_BITS, Layer, Network, Shape, Tensor, Window
from npulab.network._shapes import Shapes, checked_shapes
from npulab.network.readers._flatbuffer import StoredGraph, StoredOperator, read_graph

_TO_NCHW = (0, 3, 1, 2)
_AXIS_IN_NCHW = (0, 2, 3, 1)
_SAME_PADDING = 0
_CONTROL_FLOW = {
    "IF", "WHILE", "CALL", "CALL_ONCE", "STABLEHLO_WHILE", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE",
}  # fmt: skip
_ELEMENTWISE = {
    "ADD": "add",
    "ADD_N": "add",
    "SUB": "sub",
    "MUL": "mul",
    "DIV": "div",
    "MAXIMUM": "max",
    "MINIMUM": "min",
}
_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "RELU": ("relu", {}),
    "RELU_N1_TO_1": ("clip", {"min": -1.0, "max": 1.0}),
    "RELU6": ("clip", {"min": 0.0, "max": 6.0}),
    "TANH": ("tanh", {}),
    "SIGN_BIT": ("sign_bit", {}),
    "LOGISTIC": ("sigmoid", {}),
}
_FUSED = dict(enumerate(("RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"), 1))


def read_tflite(path: Path, *, shapes: Shapes | None = None) -> Network:
    try:
        network = _Converter(read_graph(path)).network(path.stem)
    except InputError as error:
        raise error.within(path) from None
    inputs = {tensor.name: tensor.shape for tensor in network.inputs}
    for name, shape in checked_shapes(shapes, inputs, path).items():
        if shape != inputs[name]:
            mend = "export the model with that shape"
            raise InputError(
                f"the file fixes its shape as {inputs[name]}",
                path=path,
                place=f"input {name!r}",
                mend=mend,
            )
    return network


def _turned(tensor: Tensor, axes: tuple[int, ...], shape: Shape | None = None) -> Tensor:
    """A tensor with its axes permuted, after it is read as having `shape`."""
    stored = shape or tensor.shape

    def load() -> NDArray[Any]:
        return tensor.values().reshape(stored).transpose(axes)

    return replace(tensor, shape=tuple(stored[axis] for axis in axes), load=tensor.load and load)


def _is_mixed(tensor: Tensor) -> bool:
    """Whether its elements lie in another order in NCHW than in NHWC."""
    return len(tensor.shape) == 4 and tensor.shape[1] > 1 and prod(tensor.shape[2:]) > 1


class _Converter:
    def __init__(self, graph: StoredGraph) -> None:
        self._graph = graph
        self._layers: list[Layer] = []
        self._names: set[str] = set()
        self._tensors: dict[int, Tensor] = {}
        self._flattened: dict[str, Shape] = {}  # the images behind rows that only fc layers read
        self._readers: dict[int, set[str]] = {index: {"output"} for index in graph.outputs}
        for operator in graph.operators:
            for index in operator.inputs:
                self._readers.setdefault(index, set()).add(operator.kind)
        self._quantised = any(
            t.data is None and t.dtype in ("int8", "uint8", "int16") for t in graph.tensors
        )

    def network(self, name: str) -> Network:
        graph = self._graph
        variables = [index for index, tensor in enumerate(graph.tensors) if tensor.variable]
        known = {*graph.inputs, *variables}
        for number, operator in enumerate(graph.operators):
            place = f"operator {number} ({operator.kind})"
            if operator.kind in _CONTROL_FLOW:
                mend = "export the model with its loops unrolled and its branches chosen"
                raise InputError("npulab does not read control flow", place=place, mend=mend)
            try:
                unwritten = any(
                    i not in known and not self._tensor(i).constant for i in operator.inputs
                )
                if unwritten or not known.isdisjoint(operator.outputs):
                    raise InputError(
                        "it reads a tensor before it is written, or writes one twice",
                        mend="export the model again",
                    )
                known.update(operator.outputs)
                self._convert(operator)
            except InputError as error:
                raise error.within(None, place) from None
            except (LookupError, ValueError, ZeroDivisionError) as error:
                mend = "export the model again"
                raise InputError(
                    "its tensors or options do not suit it", place=place, mend=mend
                ) from error
        # State lives from one run to the next, so it is both an input and an output.
        inputs, outputs = (
            [self._tensor(i) for i in (*ends, *variables)] for ends in (graph.inputs, graph.outputs)
        )
        return Network(name, tuple(self._layers), tuple(inputs), tuple(outputs))

    def _unique(self, name: str) -> str:
        unique = name
        while unique in self._names:
            unique = f"{unique}_{len(self._names)}"
        self._names.add(unique)
        return unique

    def _tensor(self, index: int) -> Tensor:
        if index not in self._tensors:
            stored = self._graph.tensors[index]
            place = f"tensor {stored.name!r}"
            if stored.dtype not in ELEMENT_BITS:
                raise InputError(
                    f"npulab does not read the type {stored.dtype}",
                    place=place,
                    mend="export with plain number types",
                )
            if stored.dynamic:
                raise InputError(
                    "its shape is dynamic", place=place, mend="export the model with static shapes"
                )
            name = self._unique(stored.name or f"tensor_{index}")
            constant = (stored.data is not None or 0 in stored.shape) and not stored.variable
            tensor = Tensor(name, stored.shape, stored.dtype, constant)
            plain = stored.dense and stored.dtype in ("float32", "float16") and not self._quantised
            if plain and (data := stored.data) is not None and data.nbytes == tensor.size_bytes:
                tensor = replace(tensor, load=lambda: np.frombuffer(data, stored.dtype))
            self._tensors[index] = _turned(tensor, _TO_NCHW) if len(stored.shape) == 4 else tensor
        return self._tensors[index]

    def _convert(self, operator: StoredOperator) -> None:
        kind, options = operator.kind, operator.options
        inputs = tuple(self._tensor(index) for index in operator.inputs)
        outputs = tuple(self._tensor(index) for index in operator.outputs)
        if kind in ("DEQUANTIZE", "DENSIFY") and inputs[0].constant:
            self._tensors[operator.outputs[0]] = inputs[0]
            return
        if any(tensor.constant for tensor in outputs):
            raise ValueError
        layer = self._layer(
            operator,
            Layer(
                outputs[0].name if outputs else self._unique(kind), kind.lower(), inputs, outputs
            ),
        )
        then: list[Layer] = []
        if layer.outputs and layer.output.shape != outputs[0].shape:
            then.append(Layer(f"{layer.name}/reshape", "reshape", (), outputs))
        if (fused := _FUSED.get(options.get("FusedActivationFunction", 0))) and len(outputs) == 1:
            op, attributes = _ACTIVATIONS[fused]
            then.append(Layer(f"{layer.name}/{op}", op, (), outputs, attributes=attributes))
        for following in then:
            between = replace(
                layer.output, name=self._unique(f"{layer.name}/before_{following.op}")
            )
            self._layers.append(replace(layer, outputs=(between,)))
            layer = replace(following, inputs=(between,), annotations={"fused": True})
        self._layers.append(layer)

    def _layer(self, operator: StoredOperator, layer: Layer) -> Layer:
        """`layer` in the Network's own vocabulary, where that has a word for it."""
        kind, options, inputs = operator.kind, operator.options, layer.inputs
        if kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"):
            return _convolution(operator, layer)
        if kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
            window = _window(
                options,
                (options["FilterHeight"], options["FilterWidth"]),
                layer.input,
                layer.output,
            )
            return replace(
                layer,
                op="max_pool" if kind[0] == "M" else "avg_pool",
                window=window,
                attributes={"count_pads": False},
            )
        if (
            kind == "MEAN"
            and len(layer.input.shape) == 4
            and self._axes(operator.inputs[1]) == {1, 2}
        ):
            batch, channels, height, width = layer.input.shape
            pooled = replace(layer.output, shape=(batch, channels, 1, 1))
            return Layer(
                layer.name,
                "avg_pool",
                inputs[:1],
                (pooled,),
                Window((height, width)),
                attributes={"count_pads": False},
            )
        if kind == "FULLY_CONNECTED":
            return self._fully_connected(layer)
        if kind == "BATCH_MATMUL":
            return self._matmul(options, layer)
        if kind in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS"):
            return self._reshape(operator, layer)
        if kind in _ELEMENTWISE or kind == "PRELU":
            return _elementwise(_ELEMENTWISE.get(kind, "prelu"), layer)
        if kind in _ACTIVATIONS:
            return replace(layer, op=_ACTIVATIONS[kind][0], attributes=_ACTIVATIONS[kind][1])
        if kind == "LEAKY_RELU":
            return replace(layer, attributes={"alpha": options["Alpha"]})
        if kind == "CONCATENATION" or (kind == "SOFTMAX" and options.get("Beta", 1) == 1):
            rank = len(layer.output.shape)
            axis = options.get("Axis", -1 if kind == "SOFTMAX" else 0) % rank
            op = "softmax" if kind == "SOFTMAX" else "concat"
            return replace(
                layer, op=op, attributes={"axis": _AXIS_IN_NCHW[axis] if rank == 4 else axis}
            )
        # Integer constants are shapes and axes, not weights. The prefix keeps an operator whose
        # attributes were not converted from being taken for its namesake.
        kept = tuple(t for t in inputs if not (t.constant and t.dtype in ("int32", "int64")))
        return replace(layer, op=f"tflite_{layer.op}", inputs=kept or inputs)

    def _axes(self, index: int) -> set[int]:
        stored = self._graph.tensors[index]
        return {axis % 4 for axis in np.frombuffer(stored.data or b"", stored.dtype).tolist()}

    def _reshape(self, operator: StoredOperator, layer: Layer) -> Layer:
        layer = replace(layer, op="reshape", inputs=layer.inputs[:1])
        x, y = layer.input, layer.output
        if x.elements != y.elements:
            raise ValueError
        if x.shape == y.shape or not (_is_mixed(x) or _is_mixed(y)):
            return layer
        feeds_fc = self._readers.get(operator.outputs[0]) == {"FULLY_CONNECTED"}
        if feeds_fc and len(x.shape) == 4 and y.shape == (x.shape[0], prod(x.shape[1:])):
            self._flattened[y.name] = x.shape
            return layer
        return replace(layer, op="tflite_reshape", annotations={"view": True})

    def _fully_connected(self, layer: Layer) -> Layer:
        x, weight, *bias = layer.inputs
        features, terms = weight.shape
        if layer.output.elements * terms != x.elements * features:
            raise ValueError
        image = self._flattened.get(x.name, x.shape)
        if len(image) == 4 and prod(image[1:]) == terms:
            turned = _turned(weight, _TO_NCHW, (features, *image[2:], image[1]))
            weight = replace(turned, shape=weight.shape)
        elif len(image) == 4 and image[1] == terms:  # a product at each pixel
            pixels = replace(layer.output, shape=(image[0], features, *image[2:]))
            if pixels.shape == layer.output.shape:
                return replace(
                    layer,
                    op="conv",
                    inputs=(x, replace(weight, shape=(features, terms, 1, 1)), *bias),
                )
        if _is_mixed(x) and prod(image[1:]) != terms:
            weight = replace(weight, load=None)  # sizes are right, but its rows are out of order
        if x.shape[-1:] != (terms,):
            rows = replace(
                x, name=self._unique(f"{layer.name}/rows"), shape=(x.elements // terms, terms)
            )
            self._layers.append(Layer(rows.name, "reshape", (x,), (rows,)))
            x, layer = rows, replace(layer, annotations={"fused": True})
        output = replace(layer.output, shape=(*x.shape[:-1], features))
        return replace(layer, op="fc", inputs=(x, weight, *bias), outputs=(output,))

    def _matmul(self, options: dict[str, Any], layer: Layer) -> Layer:
        operands = []
        for tensor, adjoint in zip(layer.inputs, ("AdjointLhs", "AdjointRhs"), strict=True):
            *batch, rows, columns = (
                _AXIS_IN_NCHW if len(tensor.shape) == 4 else range(len(tensor.shape))
            )
            perm = (*batch, columns, rows) if options.get(adjoint) else (*batch, rows, columns)
            operand = _turned(tensor, perm)
            if not tensor.constant and list(perm) != sorted(perm):
                operand = replace(operand, name=self._unique(f"{layer.name}/operand"))
                turn = Layer(
                    operand.name, "transpose", (tensor,), (operand,), attributes={"perm": perm}
                )
                self._layers.append(replace(turn, annotations=layer.annotations))
                layer = replace(layer, annotations={"fused": True})
            operands.append(operand)
        a, b = operands
        if a.shape[-1] != b.shape[-2]:
            raise ValueError
        if b.constant and len(b.shape) == 2:
            layer = replace(layer, op="fc", inputs=(a, _turned(b, (1, 0))))
        else:
            layer = replace(layer, op="matmul", inputs=(a, b))
        if len(layer.output.shape) != 4:
            return layer
        product = replace(
            _turned(layer.output, _AXIS_IN_NCHW), name=self._unique(f"{layer.name}/product")
        )
        self._layers.append(replace(layer, outputs=(product,)))
        return Layer(
            f"{layer.name}/transpose", "transpose", (product,), layer.outputs,
            attributes={"perm": _TO_NCHW}, annotations={"fused": True},
        )  # fmt: skip


def _window(options: dict[str, Any], kernel: Shape, large: Tensor, small: Tensor) -> Window:
    stride = options["StrideH"], options["StrideW"]
    dilation = options.get("DilationHFactor", 1), options.get("DilationWFactor", 1)
    window = Window((kernel[0], kernel[1]), stride, dilation=dilation)
    (_, _, *sizes), (_, _, *counts) = large.shape, small.shape
    if min(*kernel, *stride, *dilation) < 1:
        raise ValueError
    if options["Padding"] == _SAME_PADDING:
        rows, columns = (
            max((count - 1) * step + span - size, 0)
            for count, step, span, size in zip(counts, stride, window.span, sizes, strict=True)
        )
        window = replace(
            window, pads=(rows // 2, columns // 2, rows - rows // 2, columns - columns // 2)
        )
    if window.output_size(*sizes) != tuple(counts):
        raise ValueError
    return window


def _convolution(operator: StoredOperator, layer: Layer) -> Layer:
    y, swap = layer.output, (1, 0, 2, 3)
    if operator.kind == "TRANSPOSE_CONV":
        _, weight, x, *bias = layer.inputs
        window = _window(operator.options, weight.shape[2:], y, x)
        return replace(
            layer, op="conv_transpose", inputs=(x, _turned(weight, swap), *bias), window=window
        )
    x, weight, *bias = layer.inputs
    if operator.kind == "DEPTHWISE_CONV_2D":
        weight = _turned(weight, swap)
    kernels, channels, *kernel = weight.shape
    groups, odd = divmod(x.shape[1], channels)
    if odd or kernels != y.shape[1] or kernels % groups:
        raise ValueError
    window = _window(operator.options, tuple(kernel), x, y)
    return replace(layer, op="conv", inputs=(x, weight, *bias), window=window, groups=groups)


def _elementwise(op: str, layer: Layer) -> Layer:
    if len(layer.output.shape) != 4:
        return replace(layer, op=op)
    if any(t.elements > 1 and len(t.shape) < 4 for t in layer.activations):
        return replace(layer, op=f"tflite_{op}")
    operands = (
        t if len(t.shape) == 4 else _turned(t, _TO_NCHW, (1, 1, 1, 1, *t.shape)[-4:])
        for t in layer.inputs
    )
    return replace(layer, op=op, inputs=tuple(operands))
