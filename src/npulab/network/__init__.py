"""Networks: the graph type, a builder, the built-in networks and the model readers."""

from npulab.network._builder import Builder
from npulab.network._graph import (
    ACTIVATIONS,
    CONVOLUTIONS,
    ELEMENT_BITS,
    ELEMENTWISE,
    POOLS,
    PRODUCTS,
    VIEWS,
    Layer,
    Network,
    Shape,
    Tensor,
    Window,
)
from npulab.network._read import READERS, read_network
from npulab.network._shapes import ShapeOptions, Shapes, checked_shapes
from npulab.network.builtin import BUILT_IN, built_in

__all__ = [
    "ACTIVATIONS",
    "BUILT_IN",
    "CONVOLUTIONS",
    "ELEMENTWISE",
    "ELEMENT_BITS",
    "POOLS",
    "PRODUCTS",
    "READERS",
    "VIEWS",
    "Builder",
    "Layer",
    "Network",
    "Shape",
    "ShapeOptions",
    "Shapes",
    "Tensor",
    "Window",
    "built_in",
    "checked_shapes",
    "read_network",
]
