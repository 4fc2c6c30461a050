"""Reading ONNX: one pass over the nodes that infers shapes and folds constants."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, shape_inference

from npulab.errors import InputError
from npulab.files import read_bytes
from npulab.network import Layer, Network, Shapes, Tensor, checked_shapes
from npulab.network.readers import onnx_constants as constants
from npulab.network.readers.onnx_layers import (
    OWN_SHAPE_RULES,
    Node,
    translate,
    without_idle_windows,
)

MIN_OPSET = 7
# Shape inference sees the values of constants up to this size: shapes, axes, scales and pads.
_MAX_SHAPE_OPERAND = 64
# The operands that hold an operator's weights.
_WEIGHT_POSITIONS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm"), (1, 2)),
    "BatchNormalization": (1, 2, 3, 4),
}
_MEND = "export the model again"


def read_onnx(path: Path, *, shapes: Shapes | None = None) -> Network:
    """Read an ONNX file. Its weights may be inside it, beside it or absent."""
    try:
        model = onnx.ModelProto.FromString(read_bytes(path))
    except DecodeError as error:
        problem = "this is not a whole ONNX model; it may be cut off"
        raise InputError(problem, path=path, mend="copy or export it again") from error
    if not model.graph.node or not model.opset_import:
        problem = "the model has no operators or no opset; it may be cut off"
        raise InputError(problem, path=path, mend="copy or export it again")
    try:
        return _Reader(model, path).read(shapes)
    except InputError as error:
        raise error.within(path) from error
    # The onnx library reports a damaged graph with any of these.
    except (ValueError, LookupError, TypeError, RuntimeError) as error:
        raise InputError(f"the model is damaged: {error}", path=path, mend=_MEND) from error


class _Reader:
    def __init__(self, model: onnx.ModelProto, path: Path) -> None:
        if model.functions:
            from onnx.inliner import inline_local_functions

            model = inline_local_functions(model)
        self.model, self.path, self.graph = model, path, model.graph
        self.opsets = {
            "" if each.domain == "ai.onnx" else each.domain: each.version
            for each in model.opset_import
        }
        if self.opsets.get("", MIN_OPSET) < MIN_OPSET:
            problem = f"opset {self.opsets['']} is older than {MIN_OPSET}"
            raise InputError(problem, mend="upgrade it with onnx.version_converter")
        self.declared = {
            info.name: info.type for info in (*self.graph.value_info, *self.graph.output)
        }
        self.dimensions: dict[str, int] = {}
        self.tensors = {t.name: constants.stored(t, t.name, path) for t in self.graph.initializer}
        self.producers: dict[str, Layer] = {}

    def read(self, shapes: Shapes | None) -> Network:
        self.tensors |= _declared_weights(self.graph, shapes or {})
        inputs = self._inputs(shapes)
        layers: list[Layer] = []
        names: set[str] = set()
        for index, proto in enumerate(self.graph.node):
            name = str(proto.name or next(iter(proto.output), "") or proto.op_type)
            name = f"{name}_{index}" if name in names else name
            names.add(name)
            try:
                added = self._node(proto, name)
            except InputError as error:
                raise error.within(self.path, f"layer '{name}'") from error
            layers += added
            self.producers.update((t.name, layer) for layer in added for t in layer.outputs)
        outputs = tuple(self._tensor(info.name) for info in self.graph.output)
        outputs = tuple(tensor for tensor in outputs if not tensor.constant)
        if not outputs:
            raise InputError("the model has no output that depends on an input", mend=_MEND)
        return Network(self.path.stem, _needed(layers, outputs), inputs, outputs)

    def _tensor(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise InputError(f"no earlier layer writes the tensor '{name}'", mend=_MEND)
        return self.tensors[name]

    def _inputs(self, shapes: Shapes | None) -> tuple[Tensor, ...]:
        types = {i.name: i.type.tensor_type for i in self.graph.input if i.name not in self.tensors}
        named = [d.dim_param for kind in types.values() for d in kind.shape.dim if d.dim_param]
        given = checked_shapes(shapes, [*types, *named], self.path)
        for name, sizes in given.items():
            if name in types:
                declared = types[name].shape.dim
                if declared and len(declared) != len(sizes):
                    problem = f"input '{name}' has {len(declared)} dimensions, not {len(sizes)}"
                    raise InputError(problem, place="--shape", mend="give one size for each")
                pairs = zip(declared, sizes, strict=False)
                self.dimensions.update((d.dim_param, size) for d, size in pairs if d.dim_param)
            elif len(sizes) == 1:
                self.dimensions[name] = sizes[0]
            else:
                problem = f"'{name}' is a single dimension"
                raise InputError(problem, place="--shape", mend="give it one size")
        for kind in types.values():
            if kind.shape.dim and kind.shape.dim[0].dim_param:
                self.dimensions.setdefault(kind.shape.dim[0].dim_param, 1)  # the batch
        for name, kind in types.items():
            shape = given.get(name) or self._input_shape(name, kind)
            self.tensors[name] = Tensor(name, shape, constants.dtype_name(kind.elem_type))
        return tuple(self.tensors[name] for name in types)

    def _input_shape(self, name: str, kind: onnx.TypeProto.Tensor) -> tuple[int, ...]:
        sizes = [self._size(dimension) for dimension in kind.shape.dim]
        sizes[:1] = [size or 1 for size in sizes[:1]]
        if kind.HasField("shape") and all(sizes):
            return tuple(size or 1 for size in sizes)
        labels = [str(s or d.dim_param or "?") for s, d in zip(sizes, kind.shape.dim, strict=True)]
        free = [label for size, label in zip(sizes, labels, strict=True) if not size]
        raise InputError(
            f"its size is not fixed ({', '.join(free) or 'it has no shape'})",
            place=f"input '{name}'",
            mend=f"add --shape {name}={'x'.join(labels) or '1x3x224x224'}, with a number for each",
        )

    def _size(self, dimension: onnx.TensorShapeProto.Dimension) -> int | None:
        if dimension.HasField("dim_value") and dimension.dim_value >= 0:
            return int(dimension.dim_value)
        return self.dimensions.get(dimension.dim_param)

    def _node(self, proto: onnx.NodeProto, name: str) -> list[Layer]:
        """The layers that a node becomes: none if its result is known without running."""
        inputs = [self._tensor(each) if each else None for each in constants.operand_names(proto)]
        standard = proto.domain in ("", "ai.onnx")
        attributes = {a.name: helper.get_attribute_value(a) for a in proto.attribute}
        if standard and (
            known := constants.known(proto.op_type, inputs, attributes, proto.output[0], self.path)
        ):
            self.tensors[known.name] = known
            return []
        present = [tensor for tensor in inputs if tensor is not None]
        outputs = self._outputs(proto, present)
        if attributes.get("ceil_mode"):
            outputs = [without_idle_windows(t, present[0], attributes) for t in outputs]
        evaluate = partial(constants.evaluate, proto.SerializeToString(), self.opsets)
        if all(t.constant for t in present) and "Random" not in proto.op_type:
            self.tensors.update((t.name, t) for t in constants.folded(evaluate, present, outputs))
            return []
        self.tensors.update((tensor.name, tensor) for tensor in outputs)
        kind = proto.op_type if standard else f"{proto.domain}.{proto.op_type}"
        opset = self.opsets.get("", MIN_OPSET)
        return translate(
            Node(name, kind, inputs, outputs, attributes, opset, evaluate, self.producers)
        )

    def _outputs(self, proto: onnx.NodeProto, inputs: list[Tensor]) -> list[Tensor]:
        inferred = self._infer(proto, inputs)
        outputs: list[Tensor] = []
        for name in filter(None, proto.output):
            if outputs and proto.op_type == "Dropout":  # old opsets give its mask no shape
                outputs.append(Tensor(name, outputs[0].shape, "bool"))
                continue
            for kind in (inferred.get(name), self.declared.get(name)):
                if kind is not None and kind.tensor_type.HasField("shape"):
                    sizes = [self._size(each) for each in kind.tensor_type.shape.dim]
                    if None not in sizes:
                        dtype = constants.dtype_name(kind.tensor_type.elem_type)
                        outputs.append(Tensor(name, tuple(s or 0 for s in sizes), dtype))
                        break
            else:
                raise InputError(
                    f"the shape of '{name}', which operator {proto.op_type} writes, is unknown",
                    mend="record it in the model's value_info, or cut the model before this layer",
                )
        return outputs

    def _infer(self, proto: onnx.NodeProto, inputs: list[Tensor]) -> dict[str, onnx.TypeProto]:
        domain = "" if proto.domain == "ai.onnx" else proto.domain
        try:
            schema = onnx.defs.get_schema(proto.op_type, self.opsets.get(domain, 1), domain)
        except onnx.defs.SchemaError:
            return {}
        types = {
            t.name: helper.make_tensor_type_proto(constants.dtype_code(t.dtype), t.shape)
            for t in inputs
        }
        types[""] = onnx.TypeProto()
        values: dict[str, TensorProto] = {}
        if proto.op_type not in OWN_SHAPE_RULES:
            small = (t for t in inputs if t.load and t.elements <= _MAX_SHAPE_OPERAND)
            values = {t.name: onnx.numpy_helper.from_array(np.asarray(t.values())) for t in small}
        options: dict[str, Any] = {"opset_imports": list(self.model.opset_import)}
        try:
            return shape_inference.infer_node_outputs(schema, proto, types, values, **options)
        except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            # Tools that only need shapes write loose models, but record every shape.
            if isinstance(error, onnx.checker.ValidationError) and proto.output[0] in self.declared:
                return {}
            shapes = ", ".join(str(tensor.shape) for tensor in inputs)
            raise InputError(
                f"{proto.op_type} cannot take inputs of shapes {shapes}: {error}".splitlines()[0],
                mend="check the model and any --shape",
            ) from error


def _declared_weights(graph: onnx.GraphProto, shapes: Shapes) -> dict[str, Tensor]:
    """A model exported without its weights lists them as inputs, after the real ones."""
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [info for info in graph.input if info.name not in stored]
    # Exporters pass a weight that several layers share through Identity.
    sources = {n.output[0]: n.input[0] for n in graph.node if n.op_type == "Identity" and n.input}
    weights = {
        sources.get(name, name)
        for node in graph.node
        for position, name in enumerate(node.input)
        if position in _WEIGHT_POSITIONS.get(node.op_type, ())
    }
    data = {
        sources.get(n.input[0], n.input[0]) for n in graph.node if n.op_type in _WEIGHT_POSITIONS
    }
    declared: dict[str, Tensor] = {}
    for info in (each for each in inputs[1:] if each.name not in shapes):
        kind = info.type.tensor_type
        shape = tuple(dimension.dim_value for dimension in kind.shape.dim)
        # Where any weights are stored, a further input is one only if it is used as one.
        follows = declared and not stored and info.name not in data
        if (info.name in weights or follows) and kind.HasField("shape") and min((*shape, 1)) > 0:
            declared[info.name] = Tensor(
                info.name, shape, constants.dtype_name(kind.elem_type), True
            )
    return declared


def _needed(layers: list[Layer], outputs: tuple[Tensor, ...]) -> tuple[Layer, ...]:
    wanted, kept = {tensor.name for tensor in outputs}, []
    for layer in reversed(layers):
        if any(tensor.name in wanted for tensor in layer.outputs):
            wanted.update(tensor.name for tensor in layer.inputs)
            kept.append(layer)
    return tuple(reversed(kept))
