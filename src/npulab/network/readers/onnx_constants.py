"""ONNX constants. Their values are read or computed only when something asks for them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper, version_converter

from npulab.errors import InputError
from npulab.files import inside
from npulab.network import ELEMENT_BITS, Tensor

Array = NDArray[Any]
Evaluate = Callable[..., list[Array]]

# Integers up to this size are shape arithmetic, whose long chains must not become deep recursion.
_MAX_EAGER_ELEMENTS = 64
# Results up to this size are kept, or one that is read twice would double the work at each step.
_MAX_KEPT_ELEMENTS = 1 << 16
# The reference implementation lacks the old forms of these, or gives them their new meaning.
_UPGRADED = {"DequantizeLinear", "Hardmax", "LogSoftmax", "Resize", "Scatter", "Upsample"}
_UPGRADED_OPSET = 19
_NAMES = {"FLOAT": "float32", "DOUBLE": "float64"}


@cache
def dtype_name(code: int) -> str:
    name = TensorProto.DataType.Name(code)
    plain = "float8" if name.startswith("FLOAT8") else _NAMES.get(name, name.lower())
    if plain not in ELEMENT_BITS:
        raise InputError(f"elements of type {name} are not supported", mend="use a numeric type")
    return plain


@cache
def dtype_code(name: str) -> int:
    spelt = {"float8": "FLOAT8E4M3FN", **{ours: theirs for theirs, ours in _NAMES.items()}}
    return int(TensorProto.DataType.Value(spelt.get(name, name.upper())))


def stored(proto: TensorProto, name: str, path: Path) -> Tensor:
    """An initialiser. It has no values if the model was stripped or its data file is missing."""
    if min(proto.dims, default=0) < 0:
        raise InputError("a size is negative", place=f"tensor '{name}'", mend="export it again")
    tensor = Tensor(name, tuple(proto.dims), dtype_name(proto.data_type), constant=True)
    if proto.data_location == TensorProto.EXTERNAL:
        present = (path.parent / _external(proto).get("location", "")).is_file()
    else:
        lists = (proto.float_data, proto.int32_data, proto.int64_data, proto.double_data)
        present = proto.HasField("raw_data") or any((*lists, proto.uint64_data))
    return (
        replace(tensor, load=partial(_read, proto, path)) if present or 0 in proto.dims else tensor
    )


def _external(proto: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in proto.external_data}


def _read(proto: TensorProto, path: Path) -> Array:
    place = f"tensor '{proto.name}'"
    try:
        if proto.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(proto)
        inside(path.parent, _external(proto)["location"], path=path, place=place)
        copy = TensorProto()  # loading fills the message, which would keep every weight in memory
        copy.CopyFrom(proto)
        return numpy_helper.to_array(copy, str(path.parent))
    except InputError:
        raise
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        problem = f"its values cannot be read: {error}"
        raise InputError(problem, path=path, place=place, mend="export the model again") from error


def literal(name: str, array: Array) -> Tensor:
    return Tensor(name, array.shape, array.dtype.name, True, partial(np.asarray, array))


def derived(
    source: Tensor, name: str, shape: Sequence[int], change: Callable[[Array], Array]
) -> Tensor:
    """A constant whose values are `change` of the values of `source`."""
    load = source.load and partial(_changed, change, source)
    return Tensor(name, tuple(shape), source.dtype, True, load)


def _changed(change: Callable[[Array], Array], source: Tensor) -> Array:
    return change(source.values())


def known(
    op: str, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any], name: str, path: Path
) -> Tensor | None:
    """The result of an operator that makes a constant without computing, or else None."""
    first = inputs[0] if inputs else None
    if op == "Constant":
        ((key, value),) = attributes.items()
        if key == "value":
            return stored(value, name, path)
        return literal(name, np.array(value, np.int64 if "int" in key else np.float32))
    if first is None:
        return None
    if op == "Shape":
        sizes = first.shape[attributes.get("start") : attributes.get("end")]
        return literal(name, np.array(sizes, np.int64))
    if op == "Size":
        return literal(name, np.array(first.elements, np.int64))
    if op == "ConstantOfShape" and first.load:
        given = attributes.get("value")
        fill = np.float32(0) if given is None else numpy_helper.to_array(given).flat[0]
        shape = tuple(map(int, first.values()))
        return Tensor(name, shape, fill.dtype.name, True, partial(np.broadcast_to, fill, shape))
    if op == "Identity" and first.constant:
        return replace(first, name=name)
    return None


def operand_names(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, then the tensors that its subgraphs read without its listing them."""
    names = list(node.input)
    for graph in (each.g for each in node.attribute if each.HasField("g")):
        own = {"", *(each.name for each in graph.input), *(t.name for t in graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = (name for inner in graph.node for name in operand_names(inner))
        names += dict.fromkeys(name for name in read if name not in own)
    return names


def evaluate(node: bytes, opsets: dict[str, int], *arrays: Array) -> list[Array]:
    """Run one serialised node with ONNX's reference implementation."""
    from onnx.reference import ReferenceEvaluator

    proto = onnx.NodeProto.FromString(node)
    feeds = dict(zip(filter(None, operand_names(proto)), map(np.asarray, arrays), strict=True))
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
    model = helper.make_model(
        helper.make_graph([proto], "node", inputs, outputs),
        opset_imports=[helper.make_opsetid(*each) for each in opsets.items()],
    )
    try:
        if proto.op_type in _UPGRADED and opsets.get("", _UPGRADED_OPSET) < _UPGRADED_OPSET:
            model = version_converter.convert_version(model, _UPGRADED_OPSET)
        results = ReferenceEvaluator(model).run(None, feeds)
    except (RuntimeError, TypeError, ValueError, LookupError) as error:
        problem = f"operator {proto.op_type} cannot be evaluated: {error}".splitlines()[0]
        raise InputError(problem, mend="replace it with standard ONNX operators") from error
    return [np.asarray(result) for result in results]


def folded(compute: Evaluate, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
    """The outputs of a node whose inputs are all constant."""
    if not all(tensor.load for tensor in inputs):
        return [replace(tensor, constant=True) for tensor in outputs]
    results = []
    for index, tensor in enumerate(outputs):
        load: Callable[[], Array] = partial(_fold, compute, inputs, index)
        if tensor.dtype == "int64" and tensor.elements <= _MAX_EAGER_ELEMENTS:
            load = partial(np.asarray, load())
        elif tensor.elements <= _MAX_KEPT_ELEMENTS:
            load = cache(load)
        results.append(replace(tensor, constant=True, load=load))
    return results


def _fold(compute: Evaluate, inputs: Sequence[Tensor], index: int) -> Array:
    return compute(*(tensor.values() for tensor in inputs))[index]
