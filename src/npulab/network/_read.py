"""Choosing the reader for a model. Each reader's library is imported only when it is needed."""

from __future__ import annotations

from difflib import get_close_matches
from importlib import import_module
from os import PathLike
from pathlib import Path

from npulab.errors import InputError
from npulab.network._graph import Network
from npulab.network._shapes import ShapeOptions, parse_shapes
from npulab.network.builtin import BUILT_IN, built_in

MAX_LAYERS = 100_000
MAX_TENSOR_ELEMENTS = 2**36

# Suffix -> module of `readers`, which defines read_<module>(path, *, shapes=None).
READERS = {
    ".onnx": "onnx",
    ".prototxt": "caffe",
    ".tflite": "tflite",
    ".circle": "tflite",
    ".m": "maestro",
    ".csv": "mora",
}


def read_network(
    source: str | PathLike[str] | Network,
    *,
    shapes: ShapeOptions | None = None,
    weights: str | PathLike[str] | None = None,
) -> Network:
    """Read a built-in network or a model file. A Network is returned as it is.

    `shapes` sets the shapes of inputs by name, and `weights` names a prototxt's caffemodel.
    Raises InputError if the model cannot be read.
    """
    if isinstance(source, Network):
        return source
    path, sizes = Path(source), parse_shapes(shapes)
    module = READERS.get(path.suffix.lower())
    if weights is not None and module != "caffe":
        raise InputError("only a prototxt takes separate weights", path=path, mend="drop --weights")
    if str(source) in BUILT_IN:
        return _within_limits(built_in(str(source), shapes=sizes), path)
    if module is None:
        nearest = get_close_matches(str(source).lower(), BUILT_IN, n=1)
        raise InputError(
            "this is neither a built-in network nor a kind of model file that npulab reads",
            path=path,
            mend=f"did you mean {nearest[0]}?"
            if nearest
            else f"give a file ending in {', '.join(READERS)}, or one of {', '.join(BUILT_IN)}",
        )
    reader = getattr(import_module(f"npulab.network.readers.{module}"), f"read_{module}")
    options = {} if weights is None else {"weights": Path(weights)}
    return _within_limits(reader(path, shapes=sizes, **options), path)


def _within_limits(network: Network, path: Path) -> Network:
    if len(network.layers) > MAX_LAYERS:
        problem = f"{len(network.layers):,} layers are more than the limit of {MAX_LAYERS:,}"
        raise InputError(problem, path=path, mend="split the model")
    for tensor in network.tensors.values():
        if tensor.elements > MAX_TENSOR_ELEMENTS:
            raise InputError(
                f"shape {tensor.shape} has more than the limit of {MAX_TENSOR_ELEMENTS:,} elements",
                path=path,
                place=f"tensor {tensor.name!r}",
                mend="use a smaller input",
            )
    return network
