"""`inspect`: a model's layers, shapes, work and weights."""

from collections import Counter

import polars as pl

from npulab.api.results import Result
from npulab.files import StrPath
from npulab.network import Layer, Network, ShapeOptions, read_network
from npulab.result import Source

_COLUMNS = dict.fromkeys(("layer", "kind", "input", "output", "window"), pl.String)
_COUNTS = ("macs", "weights", "output_bytes")


def inspect(
    model: StrPath | Network, *, shapes: ShapeOptions | None = None, out: StrPath | None = None
) -> Result:
    """Describe a built-in network or a model file. `macs` leaves out biases; `weights` has them."""
    network = read_network(model, shapes=shapes)
    summary = {
        "network": network.name,
        "macs": network.macs,
        "weights": network.weights,
        "has_weight_values": network.has_weights,
        "layers": len(network.layers),
        "operators": dict(Counter(layer.op for layer in network.layers).most_common()),
        "inputs": {tensor.name: list(tensor.shape) for tensor in network.inputs},
        "outputs": {tensor.name: list(tensor.shape) for tensor in network.outputs},
        "notes": list(network.annotations.get("notes", ())),
    }
    schema = _COLUMNS | dict.fromkeys(_COUNTS, pl.Int64)
    layers = pl.DataFrame(map(_row, network.layers), schema, orient="row")
    source = None if isinstance(model, Network) else Source.of(model)
    result = Result(kind="inspect", summary=summary, tables={"layers": layers}, source=source)
    return Result.of(result, out=out)


def _sizes(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes))


def _row(layer: Layer) -> tuple[str | int, ...]:
    window, parts = layer.window, []
    if layer.op in ("conv", "conv_transpose", "max_pool", "avg_pool"):
        settings = {"stride": window.stride, "dilation": window.dilation}
        parts = [_sizes(window.kernel)]
        parts += [f"{name} {_sizes(pair)}" for name, pair in settings.items() if pair != (1, 1)]
        parts += [f"{layer.groups} groups"] * (layer.groups > 1)
    return (
        layer.name,
        layer.op,
        ", ".join(_sizes(tensor.shape) for tensor in layer.activations[:2])
        + ", ..." * (len(layer.activations) > 2),
        ", ".join(_sizes(tensor.shape) for tensor in layer.outputs),
        ", ".join(parts),
        layer.macs,
        layer.weights,
        sum(tensor.size_bytes for tensor in layer.outputs),
    )
