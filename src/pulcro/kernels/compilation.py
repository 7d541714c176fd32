"""Numba decorators. A kernel has one signature, and is compiled when its module is imported.

Numba's cache detects changes only in a kernel's own file. After editing a function that kernels in
other files call, delete this package's `__pycache__`.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core import event

from pulcro.kernels.compile_events import notify_compilation

_jit: Any = numba.njit
# Kernels do not allocate, so they need no reference counts, which threads would contend for.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _CompileListener(event.Listener):
    def on_start(self, event: object) -> None:
        notify_compilation()

    def on_end(self, event: object) -> None:
        pass


event.register("numba:compile", _CompileListener())  # type: ignore[no-untyped-call]


def compile_kernel[Function: Callable[..., Any]](
    *argument_types: Any,
) -> Callable[[Function], Function]:
    """Compile a function for `argument_types`, or load it from the cache."""

    def decorator(function: Function) -> Function:
        try:
            return cast(Function, _jit([argument_types], cache=True, **_OPTIONS)(function))
        except RuntimeError:  # no cache directory is writable
            return cast(Function, _jit([argument_types], **_OPTIONS)(function))

    return decorator


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that is inlined into kernels and cannot be called from Python."""
    return cast(Function, _jit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def compile_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. Not inlining it shortens compilation."""
    return cast(Function, _jit(no_cpython_wrapper=True, **_OPTIONS)(function))


def make_input_type(dtype: str, dimensions: int = 1) -> Any:
    """Return the Numba type of a read-only C-contiguous array."""
    return make_output_type(dtype, dimensions).copy(readonly=True)


def make_output_type(dtype: str, dimensions: int = 1) -> Any:
    """Return the Numba type of a writable C-contiguous array."""
    return numba.types.Array(getattr(numba.types, dtype), dimensions, "C")
