"""Small TFLite files, written with TFLite's own bindings."""

import flatbuffers
import numpy as np
import tflite


class Writer:
    def __init__(self, dtype="float32"):
        self.dtype, self.tensors, self.operators = dtype, [], []

    def tensor(self, name, shape_or_values, dtype=None):
        values = shape_or_values if isinstance(shape_or_values, np.ndarray) else None
        shape = shape_or_values if values is None else values.shape
        self.tensors.append(
            (name, shape, dtype or (self.dtype if values is None else values.dtype.name), values)
        )
        return len(self.tensors) - 1

    def add(self, kind, inputs, name, shape, table=None, **options):
        self.operators.append((kind, inputs, [self.tensor(name, shape)], table, options))
        return len(self.tensors) - 1

    def bytes(self, inputs, outputs):
        builder = flatbuffers.Builder()

        def table(name, /, **fields):
            getattr(tflite, f"{name}Start")(builder)
            for field, value in fields.items():
                getattr(tflite, f"{name}Add{field}")(builder, value)
            return getattr(tflite, f"{name}End")(builder)

        def ints(values):
            return builder.CreateNumpyVector(np.array(values, np.int32))

        def tables(offsets):
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()

        buffers, tensors, codes, operators = [table("Buffer")], [], [], []
        for name, shape, dtype, values in self.tensors:
            if values is not None:
                buffers.append(table("Buffer", Data=builder.CreateByteVector(values.tobytes())))
            fields = {
                "Type": getattr(tflite.TensorType, dtype.upper()),
                "Buffer": 0 if values is None else len(buffers) - 1,
            }
            tensors.append(
                table("Tensor", Name=builder.CreateString(name), Shape=ints(shape), **fields)
            )
        for kind, reads, writes, options_table, options in self.operators:
            code = getattr(tflite.BuiltinOperator, kind)
            codes.append(
                table("OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=min(code, 127))
            )
            fields = {"OpcodeIndex": len(codes) - 1, "Inputs": ints(reads), "Outputs": ints(writes)}
            if options_table:
                fields["BuiltinOptions"] = table(options_table, **options)
                fields["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, options_table)
            operators.append(table("Operator", **fields))
        graph = table(
            "SubGraph",
            Tensors=tables(tensors),
            Operators=tables(operators),
            Inputs=ints(inputs),
            Outputs=ints(outputs),
        )
        model = table(
            "Model",
            Version=3,
            OperatorCodes=tables(codes),
            Subgraphs=tables([graph]),
            Buffers=tables(buffers),
        )
        builder.Finish(model, b"TFL3")
        return bytes(builder.Output())
