"""Building a Network layer by layer, with shape inference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NoReturn
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike, NDArray

from npulab.errors import InputError
from npulab.network._graph import Layer, Network, Shape, Tensor, Window

Pair = int | tuple[int, int]
Pads = Pair | tuple[int, int, int, int]


def _pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def _window(kernel: Pair, stride: Pair, pad: Pads, dilation: Pair = 1) -> Window:
    sides = (pad, pad) if isinstance(pad, int) else pad
    top, left, bottom, right = (*sides, *sides)[:4]
    return Window(_pair(kernel), _pair(stride), (top, left, bottom, right), _pair(dilation))


def _random(seed: int, name: str, shape: Shape, mean: float, spread: float) -> NDArray[np.float32]:
    uniform = np.random.default_rng([seed, crc32(name.encode())]).random(shape, np.float32)
    return (uniform - np.float32(0.5)) * np.float32(2 * spread) + np.float32(mean)


class Builder:
    """Each method adds a layer and returns its output. Bad shapes raise InputError.

    With a `seed`, weights get repeatable random values; without, they have none. A subclass may
    override `weight` to supply them. `path` is the file that errors name.
    """

    def __init__(self, name: str, *, seed: int | None = None, path: Path | None = None) -> None:
        self.name, self.seed, self.path = name, seed, path
        self.layers: list[Layer] = []
        self.inputs: list[Tensor] = []
        self._names: set[str] = set()

    def build(self, *outputs: Tensor) -> Network:
        """The network; by default its outputs are the tensors that nothing reads."""
        read = {tensor.name for layer in self.layers for tensor in layer.inputs}
        unread = tuple(t for layer in self.layers for t in layer.outputs if t.name not in read)
        return Network(self.name, tuple(self.layers), tuple(self.inputs), outputs or unread)

    def input(self, name: str, shape: Sequence[int], dtype: str = "float32") -> Tensor:
        self.inputs.append(Tensor(self._unique(name), tuple(shape), dtype))
        return self.inputs[-1]

    def constant(self, name: str, values: ArrayLike) -> Tensor:
        array = np.asarray(values, np.float32)
        return Tensor(
            self._unique(name), array.shape, constant=True, load=partial(np.asarray, array)
        )

    def weight(self, name: str, shape: Shape, mean: float = 0.0, spread: float = 0.1) -> Tensor:
        """A constant whose random values, if any, are uniform within `spread` of `mean`."""
        load = None if self.seed is None else partial(_random, self.seed, name, shape, mean, spread)
        return Tensor(name, shape, constant=True, load=load)

    def layer(
        self,
        op: str,
        *inputs: Tensor,
        name: str | None = None,
        shape: Sequence[int] | None = None,
        window: Window | None = None,
        groups: int = 1,
        annotations: Mapping[str, Any] | None = None,
        **attributes: Any,
    ) -> Tensor:
        """Any layer. Unless `shape` is given, the output has the first input's shape."""
        name = self._unique(name or op)
        output = Tensor(name, inputs[0].shape if shape is None else tuple(shape))
        if min(output.shape, default=1) < 1:
            self.refuse(name, f"an input of shape {inputs[0].shape} leaves an empty output")
        window = window or Window()
        self.layers.append(
            Layer(name, op, inputs, (output,), window, groups, attributes, annotations or {})
        )
        return output

    def conv(
        self,
        x: Tensor,
        channels: int,
        kernel: Pair,
        *,
        stride: Pair = 1,
        pad: Pads = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        transposed: bool = False,
        name: str | None = None,
        annotations: Mapping[str, Any] | None = None,
    ) -> Tensor:
        op = "conv_transpose" if transposed else "conv"
        name, window = self._free(name or op), _window(kernel, stride, pad, dilation)
        batch, depth, height, width = self._image(name, x, window)
        if groups < 1 or depth % groups or channels % groups:
            self.refuse(name, f"{groups} groups do not divide {depth} and {channels} channels")
        if transposed:
            weight = (depth, channels // groups, *window.kernel)
            rows, columns = (
                (size - 1) * window.stride[axis] + window.span[axis] - sum(window.pads[axis::2])
                for axis, size in enumerate((height, width))
            )
        else:
            weight = (channels, depth // groups, *window.kernel)
            rows, columns = window.output_size(height, width)
        terms = depth // groups * prod(window.kernel)
        return self.layer(
            op,
            x,
            *self._parameters(name, weight, terms, channels if bias else 0),
            name=name,
            shape=(batch, channels, rows, columns),
            window=window,
            groups=groups,
            annotations=annotations,
        )

    def fc(self, x: Tensor, features: int, *, bias: bool = True, name: str | None = None) -> Tensor:
        """A product with a constant matrix, over the last axis."""
        name, depth = self._free(name or "fc"), x.shape[-1]
        parameters = self._parameters(name, (features, depth), depth, features if bias else 0)
        return self.layer("fc", x, *parameters, name=name, shape=(*x.shape[:-1], features))

    def matmul(self, a: Tensor, b: Tensor, *, name: str | None = None) -> Tensor:
        if a.shape[-1] != b.shape[-2]:
            self.refuse(name or "matmul", f"shapes {a.shape} and {b.shape} cannot be multiplied")
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return self.layer("matmul", a, b, name=name, shape=(*stack, a.shape[-2], b.shape[-1]))

    def pool(
        self,
        op: str,
        x: Tensor,
        kernel: Pair | None = None,
        *,
        stride: Pair = 1,
        pad: Pads = 0,
        round_up: bool = False,
        count_pads: bool = True,
        name: str | None = None,
    ) -> Tensor:
        """A `max_pool` or an `avg_pool`; with no kernel, a global one."""
        size = self._image(name or op, x, Window())[2:]
        window = _window(size if kernel is None else kernel, stride, pad)
        self._image(name or op, x, window)
        shape = (*x.shape[:2], *window.output_size(*size, round_up=round_up))
        return self.layer(op, x, name=name, shape=shape, window=window, count_pads=count_pads)

    def batch_norm(self, x: Tensor, *, name: str | None = None) -> Tensor:
        name = self._free(name or "batch_norm")
        means = {"mean": 0.0, "variance": 1.0, "scale": 1.0, "bias": 0.0}
        terms = (self.weight(f"{name}.{role}", x.shape[1:2], mean) for role, mean in means.items())
        return self.layer("batch_norm", x, *terms, name=name, epsilon=1e-5)

    def elementwise(self, op: str, *operands: Tensor, name: str | None = None) -> Tensor:
        shapes = [operand.shape for operand in operands]
        try:
            shape = np.broadcast_shapes(*shapes)
        except ValueError:
            self.refuse(name or op, f"the shapes of its inputs differ: {shapes}")
        return self.layer(op, *operands, name=name, shape=shape)

    def concat(self, *parts: Tensor, axis: int = 1, name: str | None = None) -> Tensor:
        shapes = [part.shape for part in parts]
        others = {(shape[:axis], shape[axis + 1 :], len(shape) > axis >= 0) for shape in shapes}
        before, after, valid = others.pop()
        if others or not valid:
            self.refuse(name or "concat", f"shapes {shapes} cannot be joined along axis {axis}")
        shape = (*before, sum(shape[axis] for shape in shapes), *after)
        return self.layer("concat", *parts, name=name, shape=shape, axis=axis)

    def reshape(self, x: Tensor, shape: Sequence[int], *, name: str | None = None) -> Tensor:
        """One size may be -1, for whatever is left."""
        rest = x.elements // max(1, abs(prod(shape)))
        sizes = [rest if size == -1 else size for size in shape]
        if prod(sizes) != x.elements:
            self.refuse(name or "reshape", f"shape {x.shape} cannot become {tuple(shape)}")
        return self.layer("reshape", x, name=name, shape=sizes)

    def flatten(self, x: Tensor, *, name: str | None = None) -> Tensor:
        return self.reshape(x, (x.shape[0], -1), name=name or "flatten")

    def transpose(self, x: Tensor, perm: Sequence[int], *, name: str | None = None) -> Tensor:
        shape = [x.shape[axis] for axis in perm]
        return self.layer("transpose", x, name=name, shape=shape, perm=tuple(perm))

    def refuse(self, layer: str, problem: str) -> NoReturn:
        mend = "check this layer's parameters and the size of the network's input"
        raise InputError(problem, path=self.path, place=f"layer {layer!r}", mend=mend)

    def _parameters(self, name: str, shape: Shape, terms: int, biases: int) -> list[Tensor]:
        # This spread keeps the variance of activations steady from layer to layer.
        weight = self.weight(f"{name}.weight", shape, spread=(3 / max(1, terms)) ** 0.5)
        return [weight, self.weight(f"{name}.bias", (biases,))] if biases else [weight]

    def _image(self, name: str, x: Tensor, window: Window) -> tuple[int, int, int, int]:
        if len(x.shape) != 4:
            self.refuse(name, f"its input must be N x C x H x W, not {x.shape}")
        if min(*window.kernel, *window.stride, *window.dilation) < 1 or min(window.pads) < 0:
            self.refuse(name, "kernel, stride and dilation must be positive, and padding 0 or more")
        batch, channels, height, width = x.shape
        return batch, channels, height, width

    def _free(self, name: str) -> str:
        candidate, number = name, len(self.layers)
        while candidate in self._names:
            candidate, number = f"{name}_{number}", number + 1
        return candidate

    def _unique(self, name: str) -> str:
        name = self._free(name)
        self._names.add(name)
        return name
