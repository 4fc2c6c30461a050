"""The hybrid engine: each layer on the PE array or on the crossbars, whichever serves best."""

from npulab.hybrid.engine import run_hybrid

__all__ = ["run_hybrid"]
