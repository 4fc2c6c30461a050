"""Each operator of `Layer`, in NumPy."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from npulab.errors import InputError
from npulab.network import Layer, Tensor, Window

Array = NDArray[Any]

# A convolution copies its windows, so it takes a large image in bands of rows.
_BAND_ELEMENTS = 1 << 23


@np.errstate(all="ignore")  # `infer` reports an overflow once
def evaluate_layer(layer: Layer, arrays: Sequence[Array]) -> list[Array]:
    """A layer's outputs, given all its inputs' values. Raises InputError if it has no rule."""
    try:
        if "evaluate" in layer.attributes:
            return list(layer.attributes["evaluate"](*map(_as_declared, arrays, layer.inputs)))
        if layer.op not in _OPERATORS:
            mend = "export the model to ONNX, whose standard operators can all be evaluated"
            raise InputError(f"operator {layer.op} cannot be evaluated", mend=mend)
    except InputError as error:
        raise error.within(None, f"layer '{layer.name}'") from error
    return [_OPERATORS[layer.op](layer, *map(_widened, arrays))]


def _widened(array: Array) -> Array:
    """NumPy multiplies float16 matrices a hundred times more slowly."""
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _as_declared(array: Array, tensor: Tensor) -> Array:
    """An engine hands back float32, but ONNX's operators insist on the model's types."""
    if array.dtype == np.float32 and tensor.dtype != "float16":
        array = (np.rint(array) if "int" in tensor.dtype else array).astype(
            tensor.dtype, copy=False
        )
    return _widened(array)


def sliding_windows(x: Array, window: Window, size: Sequence[int], fill: float = 0) -> Array:
    """A view (..., rows, columns, R, S) of the `size` windows over the last two axes of `x`."""
    pads = [(0, 0)] * (x.ndim - 2)
    for axis in (0, 1):
        reach = (size[axis] - 1) * window.stride[axis] + window.span[axis]
        pads.append((window.pads[axis], max(0, reach - window.pads[axis] - x.shape[axis - 2])))
    padded = np.pad(x, pads, constant_values=fill) if any(map(any, pads)) else x
    view = sliding_window_view(padded, window.span, axis=(-2, -1))
    (down, across), (rows, columns) = window.stride, window.dilation
    strided: Array = view[..., ::down, ::across, ::rows, ::columns]
    return strided[..., : size[0], : size[1], :, :]


def windows(x: Array, layer: Layer, fill: float = 0) -> Array:
    """A view (N, C, rows, columns, R, S) of the windows of a convolution or a pooling."""
    return sliding_windows(x, layer.window, layer.output.shape[2:], fill)


def _per_channel(values: Array, x: Array) -> Array:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _conv(layer: Layer, x: Array, weight: Array, bias: Array | None = None) -> Array:
    kernels, rows, columns = layer.output.shape[1:]
    patches = windows(x, layer).transpose(0, 1, 4, 5, 2, 3)
    weight = weight.reshape(layer.groups, kernels // layer.groups, -1)
    bands = np.array_split(patches, min(rows, 1 + patches.size // _BAND_ELEMENTS), axis=4)
    sums = [weight @ band.reshape(len(x), layer.groups, weight.shape[2], -1) for band in bands]
    y = np.concatenate(sums, -1).reshape(len(x), kernels, rows, columns)
    return y if bias is None else y + _per_channel(bias, y)


def _conv_transpose(layer: Layer, x: Array, weight: Array, bias: Array | None = None) -> Array:
    window, groups, (kernels, rows, columns) = layer.window, layer.groups, layer.output.shape[1:]
    (batch, channels, height, width), (down, across) = x.shape, window.stride
    matrices = weight.reshape(groups, channels // groups, -1).transpose(0, 2, 1)
    taps = matrices @ x.reshape(batch, groups, channels // groups, -1)
    taps = taps.reshape(batch, kernels, *window.kernel, height, width)
    top, left = window.pads[:2]
    room = max(top + rows, height * down + window.span[0])
    y = np.zeros(
        (batch, kernels, room, max(left + columns, width * across + window.span[1])), x.dtype
    )
    for r, s in np.ndindex(window.kernel):
        reached = y[..., r * window.dilation[0] :: down, s * window.dilation[1] :: across]
        reached[..., :height, :width] += taps[:, :, r, s]
    result = y[..., top : top + rows, left : left + columns]
    return result if bias is None else result + _per_channel(bias, result)


def _over_taps(combine: Any, view: Array) -> Array:
    """Reduce each window. Whole planes at a time are much faster than one small window."""
    if math.prod(view.shape[-2:]) > math.prod(view.shape[-4:-2]):
        return np.asarray(combine.reduce(view, axis=(-2, -1)))
    return reduce(combine, (view[..., r, s] for r, s in np.ndindex(view.shape[-2:])))


def _avg_pool(layer: Layer, x: Array) -> Array:
    top, left, bottom, right = layer.window.pads
    counts_pads = layer.attributes.get("count_pads", True)
    ones = np.ones(x.shape[-2:], x.dtype)
    counted = np.pad(ones, ((top, bottom), (left, right)), constant_values=counts_pads)
    window = Window(layer.window.kernel, layer.window.stride, dilation=layer.window.dilation)
    counts = _over_taps(np.add, sliding_windows(counted, window, layer.output.shape[2:]))
    return np.asarray(_over_taps(np.add, windows(x, layer)) / counts)


def _batch_norm(layer: Layer, x: Array, mean: Array, variance: Array, *affine: Array) -> Array:
    y = (x - _per_channel(mean, x)) / _per_channel(
        np.sqrt(variance + layer.attributes["epsilon"]), x
    )
    return _scale(layer, y, *affine) if affine else np.asarray(y)


def _scale(_: Layer, x: Array, scale: Array, bias: Array | None = None) -> Array:
    y: Array = x * _per_channel(scale, x)
    return y if bias is None else y + _per_channel(bias, x)


def _lrn(layer: Layer, x: Array) -> Array:
    size, alpha, beta, bias = (layer.attributes[key] for key in ("size", "alpha", "beta", "bias"))
    before = (size - 1) // 2
    if layer.attributes.get("within_channel"):
        window = Window((size, size), pads=(before,) * 4)
        means = _over_taps(np.add, sliding_windows(x * x, window, x.shape[2:])) / size**2
    else:
        squares = np.pad(x * x, [(0, 0), (before, size - 1 - before)] + [(0, 0)] * (x.ndim - 2))
        means = reduce(np.add, (squares[:, tap : tap + x.shape[1]] for tap in range(size))) / size
    return np.asarray(x * (bias + alpha * means) ** -beta)


def _softmax(layer: Layer, x: Array) -> Array:
    axis = layer.attributes["axis"]
    powers = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def _layer_normalization(layer: Layer, x: Array, scale: Array, bias: Array) -> Array:
    spread = np.sqrt(x.var(-1, keepdims=True) + layer.attributes["epsilon"])
    return np.asarray((x - x.mean(-1, keepdims=True)) / spread * scale + bias)


def _gelu(_: Layer, x: Array) -> Array:
    erf = np.asarray(np.frompyfunc(math.erf, 1, 1)(x / math.sqrt(2)), x.dtype)
    return np.asarray(x * (1 + erf) / 2)


def _slice(layer: Layer, x: Array) -> Array:
    ranges = zip(layer.attributes["starts"], layer.output.shape, strict=True)
    return x[tuple(slice(start, start + size) for start, size in ranges)]


def _folding(function: Any) -> Callable[..., Array]:
    return lambda _, *arrays: reduce(function, arrays)


_OPERATORS: dict[str, Callable[..., Array]] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "fc": lambda _, x, weight, bias=0: x @ weight.T + bias,
    "matmul": _folding(np.matmul),
    "max_pool": lambda layer, x: _over_taps(np.maximum, windows(x, layer, x.min())),
    "avg_pool": _avg_pool,
    "batch_norm": _batch_norm,
    "scale": _scale,
    "add": _folding(np.add),
    "sub": _folding(np.subtract),
    "mul": _folding(np.multiply),
    "div": _folding(np.divide),
    "max": _folding(np.maximum),
    "min": _folding(np.minimum),
    "pow": _folding(np.power),
    "relu": lambda _, x: np.maximum(x, 0),
    "leaky_relu": lambda layer, x: np.where(x < 0, x * layer.attributes["alpha"], x),
    "prelu": lambda _, x, slope: np.where(x < 0, x * slope, x),
    "clip": lambda layer, x: np.clip(x, layer.attributes["min"], layer.attributes["max"]),
    "sigmoid": lambda _, x: (1 + np.tanh(x / 2)) / 2,
    "hard_sigmoid": lambda layer, x: np.clip(
        x * layer.attributes["alpha"] + layer.attributes["beta"], 0, 1
    ),
    "hard_swish": lambda _, x: x * np.clip(x / 6 + 0.5, 0, 1),
    "tanh": lambda _, x: np.tanh(x),
    "abs": lambda _, x: np.abs(x),
    "softplus": lambda _, x: np.logaddexp(x, 0),
    "elu": lambda layer, x: np.where(
        x < 0, layer.attributes["alpha"] * np.expm1(np.minimum(x, 0)), x
    ),
    "gelu": _gelu,
    "layer_normalization": _layer_normalization,
    "lrn": _lrn,
    "softmax": _softmax,
    "concat": lambda layer, *parts: np.concatenate(parts, layer.attributes["axis"]),
    "slice": _slice,
    "transpose": lambda layer, x: x.transpose(layer.attributes["perm"]),
    "reshape": lambda layer, x, *_: x.reshape(layer.output.shape),
    "identity": lambda _, x: x,
}
