"""A workbench for neural-network accelerators. Each command is a function of the same name."""

from importlib import import_module
from typing import Any

from npulab.errors import InputError
from npulab.version import __version__

# Loaded on first use, so that a command pays only for the libraries that it needs.
_MODULES = {
    "Result": "results",
    "chips": "chips",
    "compare": "compare",
    "compile": "compile",
    "explore": "explore",
    "infer": "infer",
    "inspect": "inspect",
    "load": "results",
    "plan": "plan",
    "profile": "profile",
    "replay": "replay",
    "run": "run",
    "sweep": "sweep",
    "view": "view",
}

__all__ = ["InputError", "__version__", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'npulab' has no attribute {name!r}")
    return getattr(import_module(f"npulab.api.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
