"""The Network type: layers joined by named tensors, all with static shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

from npulab.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

Shape = tuple[int, ...]

ELEMENT_BITS = {
    "bool": 8,
    "int4": 4,
    "uint4": 4,
    "float8": 8,
    "bfloat16": 16,
    **{f"{kind}{bits}": bits for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": bits for bits in (16, 32, 64)},
}

CONVOLUTIONS = frozenset({"conv", "conv_transpose"})
PRODUCTS = CONVOLUTIONS | {"fc", "matmul"}
POOLS = frozenset({"max_pool", "avg_pool"})
ELEMENTWISE = frozenset({"add", "sub", "mul", "div", "max", "min"})
ACTIVATIONS = frozenset({"relu", "leaky_relu", "prelu", "clip", "sigmoid", "tanh"})
# These leave the elements, in row-major order, as they are.
VIEWS = frozenset({"identity", "reshape"})


@dataclass(frozen=True, slots=True)
class Tensor:
    """An activation or, if `constant`, a weight. Images are NCHW."""

    name: str
    shape: Shape
    dtype: str = "float32"  # a key of ELEMENT_BITS
    constant: bool = False
    # Reads a constant's values; None if the model came without them.
    load: Callable[[], NDArray[Any]] | None = field(default=None, compare=False, repr=False)

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return -(-self.elements * ELEMENT_BITS[self.dtype] // 8)

    def values(self) -> NDArray[Any]:
        """A constant's values. Raises InputError if the model came without them."""
        if self.load is None:
            raise InputError(
                "the model has no values for this weight",
                place=f"tensor {self.name!r}",
                mend="give a model with its weights; a caffemodel goes in --weights, "
                "and ONNX's external data beside the model",
            )
        return self.load().reshape(self.shape)


@dataclass(frozen=True, slots=True)
class Window:
    """The sliding window of a convolution or a pooling. Pairs are (height, width)."""

    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, left, bottom, right
    dilation: tuple[int, int] = (1, 1)

    @property
    def span(self) -> tuple[int, int]:
        """The rows and columns of the input that one window stretches over."""
        rows, columns = ((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True))
        return rows, columns

    def output_size(self, height: int, width: int, *, round_up: bool = False) -> tuple[int, int]:
        """How many windows fit. Rounding up adds a partial one, if it starts inside the input."""

        def count(size: int, axis: int) -> int:
            before, stride = self.pads[axis], self.stride[axis]
            room = size + before + self.pads[axis + 2] - self.span[axis]
            steps = -(-room // stride) if round_up else room // stride
            return steps if round_up and steps * stride >= size + before else steps + 1

        return count(height, 0), count(width, 1)


@dataclass(frozen=True, slots=True)
class Layer:
    """One operation. It carries its own tensors, so its shapes never depend on another layer.

    `op` is an open vocabulary. These have a fixed meaning (inputs; attributes):

    - conv: x NCHW, weight (K, C/groups, R, S), optional bias (K,)
    - conv_transpose: x, weight (C, K/groups, R, S), optional bias
    - fc: x (..., C), weight (K, C), optional bias (K,)
    - matmul: a (..., M, C), b (..., C, K), as in NumPy; b is not a constant matrix
    - max_pool, avg_pool: x; `count_pads`. A global pooling has a window as large as x. The
      output shape may add a last partial window, whose overhang an average never counts.
    - batch_norm: x, mean, variance, optional scale and bias, all (C,); `epsilon`
    - scale: x, scale (C,), optional bias (C,)
    - add, sub, mul, div, max, min: two or more operands, broadcast as in NumPy
    - relu, sigmoid, tanh; leaky_relu: `alpha`; prelu: x, slope; clip: `min`, `max`
    - hard_sigmoid: `alpha`, `beta`; hard_swish
    - slice: the box of the output's shape at `starts`. A strided one has `evaluate` instead
    - lrn: `size`, `alpha`, `beta`, `bias`, `within_channel`
    - concat, softmax: `axis`; transpose: `perm`; reshape, identity

    Any other operator keeps its name from the source format, in snake case. Its reader may add
    the attribute `evaluate`, a function from input to output arrays, and the annotation `macs`.
    """

    name: str
    op: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    window: Window = Window()
    groups: int = 1
    attributes: Mapping[str, Any] = field(default_factory=dict)  # change what is computed
    annotations: Mapping[str, Any] = field(default_factory=dict)  # hints, such as a mapping

    @property
    def input(self) -> Tensor:
        return self.inputs[0]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def activations(self) -> tuple[Tensor, ...]:
        """The inputs that are computed at run time."""
        return tuple(tensor for tensor in self.inputs if not tensor.constant)

    @property
    def constants(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.inputs if tensor.constant)

    @property
    def macs(self) -> int:
        """Multiply-accumulates of a convolution or matrix product, without the bias."""
        if self.op == "conv_transpose":
            return self.input.elements * prod(self.inputs[1].shape[1:])
        if self.op in ("conv", "fc"):
            return self.output.elements * prod(self.inputs[1].shape[1:])
        if self.op == "matmul":
            return self.output.elements * self.input.shape[-1]
        return int(self.annotations.get("macs", 0))

    @property
    def weights(self) -> int:
        """Elements of all constant inputs, biases included."""
        return sum(tensor.elements for tensor in self.constants)


@dataclass(frozen=True)
class Network:
    """Layers in an order in which they can run. Tensors of one name are one tensor.

    A list of layers with no edges is a Network in which no two layers share a tensor.
    """

    name: str
    layers: tuple[Layer, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    annotations: Mapping[str, Any] = field(default_factory=dict)

    @property
    def macs(self) -> int:
        return sum(layer.macs for layer in self.layers)

    @property
    def weights(self) -> int:
        """Elements of all constants, a shared one counted once."""
        return sum(tensor.elements for tensor in self.tensors.values() if tensor.constant)

    @property
    def has_weights(self) -> bool:
        """Whether every constant has values."""
        return all(t.load is not None for t in self.tensors.values() if t.constant)

    @cached_property
    def tensors(self) -> Mapping[str, Tensor]:
        used = (t for layer in self.layers for t in (*layer.inputs, *layer.outputs))
        return {tensor.name: tensor for tensor in (*self.inputs, *used)}

    @cached_property
    def producers(self) -> Mapping[str, int]:
        """The index of the layer that writes each tensor; inputs and constants have none."""
        return {t.name: index for index, layer in enumerate(self.layers) for t in layer.outputs}

    @cached_property
    def consumers(self) -> Mapping[str, tuple[int, ...]]:
        """The indices, ascending, of the layers that read each tensor."""
        readers: dict[str, list[int]] = {name: [] for name in self.tensors}
        for index, layer in enumerate(self.layers):
            for name in {tensor.name for tensor in layer.inputs}:
                readers[name].append(index)
        return {name: tuple(indices) for name, indices in readers.items()}

    def section(self, start: int, stop: int) -> Network:
        """Layers `start` to `stop` - 1 as a network whose ends are the tensors that cross.

        Past the first layer it is annotated as `cut`: its inputs come from other layers.
        """
        layers = self.layers[start:stop]
        written = {t.name: t for layer in layers for t in layer.outputs}
        read = {t.name: t for layer in layers for t in layer.activations if t.name not in written}
        results = {tensor.name for tensor in self.outputs}
        outputs = tuple(
            tensor
            for name, tensor in written.items()
            if name in results or any(index >= stop for index in self.consumers[name])
        )
        notes = {**self.annotations, "cut": True} if start else self.annotations
        return Network(self.name, layers, tuple(read.values()), outputs, notes)
