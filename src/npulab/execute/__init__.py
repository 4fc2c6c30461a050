"""Evaluating a Network in NumPy, with layers that an engine can take over."""

from npulab.execute.evaluation import TakeOver, evaluate
from npulab.execute.inputs import Preprocessing, fitted, read_input, sample_files
from npulab.execute.operators import Array, evaluate_layer, sliding_windows, windows

__all__ = [
    "Array",
    "Preprocessing",
    "TakeOver",
    "evaluate",
    "evaluate_layer",
    "fitted",
    "read_input",
    "sample_files",
    "sliding_windows",
    "windows",
]
