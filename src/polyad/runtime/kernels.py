"""Compile the loops that BLAS cannot express."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

from polyad.runtime.progress import announce

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(fastmath: bool = True, allocates: bool = True) -> Callable[[Function], Function]:
    """Return a decorator for a serial loop that releases the GIL, so that threads can share it.

    Numba's own thread pools are not safe under Dask's threads, or after a fork. `fastmath` lets
    sums be reordered, and must be off where there are infinities. Unless it `allocates`, it counts
    no references, which in a short inner loop can cost more than the arithmetic.
    """

    def compiled(function: Function) -> Function:
        options = {"nogil": True, "fastmath": fastmath, "error_model": "numpy", "_nrt": allocates}
        dispatcher: Any = numba.njit(**options)(function)
        with suppress(RuntimeError):  # no folder for the cache can be written
            dispatcher._cache = _ForgivingCache(function)  # what `cache=True` does
        return cast(Function, dispatcher)

    return compiled


def inner_kernel(function: Function) -> Function:
    """Compile a loop that only kernels call, and that allocates nothing.

    It needs no entry from Python and counts no references, which saves much of the compiling.
    """
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    compiled = numba.njit(fastmath=True, error_model="numpy", **options)(function)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Mark a part of a kernel that is called from one place, to be compiled with its caller.

    Numba optimises a function again with each caller above it, so nested calls compile slowly.
    """
    return cast(Function, numba.njit(inline="always")(function))


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache on disk. It only saves time, so a damaged file or a full disk is no error."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        found = None
        try:
            found = super().load_overload(sig, target_context)
        except Exception:  # a damaged pickle may raise anything
            with suppress(OSError):
                self.flush()
        if found is None:
            announce("compiling loops for this machine, which takes some seconds, once")
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # it reads the index first, which may be beyond mending
            super().save_overload(sig, data)
