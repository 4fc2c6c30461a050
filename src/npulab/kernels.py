"""The decorator for Numba kernels: cached on disk, free of the GIL, announced when compiling."""

import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import overload

Function = TypeVar("Function", bound=Callable[..., Any])

_LEAN: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Announcer(event.Listener):  # type: ignore[misc]
    """Says once why a first run is slow. Numba sends this event only on a cache miss."""

    announced = False

    def on_start(self, started: Any) -> None:
        if not self.announced and started.data["dispatcher"].__module__.startswith("npulab."):
            self.announced = True
            print("npulab: compiling kernels; later runs will load them.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


@functools.cache
def _stamp(source: str) -> tuple[str, int, int]:
    status = Path(source).stat()
    return Path(source).name, status.st_mtime_ns, status.st_size


@functools.cache
def _sources(module_name: str) -> frozenset[str]:
    """The files of a module and of the npulab modules that it takes names from, transitively."""
    module = sys.modules[module_name]
    found = {str(module.__file__)}
    for value in list(vars(module).values()):
        origin = (
            value.__name__ if isinstance(value, type(sys)) else getattr(value, "__module__", "")
        )
        if str(origin).startswith("npulab.") and origin not in (module_name, __name__):
            found |= _sources(origin)
    return frozenset(found)


def kernel(function: Function, *, cache: bool = True, **options: Any) -> Function:
    """Compile `function` on first use.

    Numba drops a cached kernel only when its own file changes, and would go on running old
    callees after an upgrade. Here the files that it imports from count too. Take constants that
    a kernel uses through their module (`layout.SIZE`) or beside a function or class of it.
    """
    dispatcher = numba.njit(nogil=True, **options)(function)
    if cache and not numba.config.DISABLE_JIT:
        with suppress(RuntimeError):  # no folder can be written, so each process compiles
            dispatcher.enable_caching()
    if index := getattr(getattr(dispatcher, "_cache", None), "_cache_file", None):
        index._source_stamp = sorted(map(_stamp, _sources(function.__module__)))
    return cast(Function, dispatcher)


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so can do without Numba's reference counts."""
    return kernel(function, **_LEAN)


def inner_kernel(function: Function, **options: Any) -> Function:
    """A lean kernel that only other kernels call. It compiles faster, having no Python entry."""
    return kernel(function, cache=False, no_cpython_wrapper=True, **_LEAN, **options)


def inline_kernel(function: Function) -> Function:
    """An inner kernel that is always inlined, so that passing it many arrays costs nothing."""
    return inner_kernel(function, forceinline=True)


def lowest_bit(mask: int) -> int:
    """The number of the lowest set bit. In a kernel this is one instruction."""
    return (mask & -mask).bit_length() - 1


@overload(lowest_bit, strict=False)  # type: ignore[untyped-decorator]
def _lowest_bit(mask: Any) -> Any:
    return lambda mask: trailing_zeros(mask)
