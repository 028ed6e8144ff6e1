"""The one place that knows which array library an array belongs to."""

from typing import Any, TypeAlias

import array_api_compat
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""An array of any library that follows the Array API standard."""

HostArray: TypeAlias = NDArray[Any]
"""A NumPy array."""


def namespace(x: Array) -> Any:
    """Return the Array API namespace of `x`."""
    # NumPy 2 conforms by itself, and the wrappers would double the cost of a small product.
    return np if isinstance(x, np.ndarray) else array_api_compat.array_namespace(x)


def to_host(x: Array) -> HostArray:
    """Return `x` as a NumPy array, without a copy where it is already in main memory."""
    if array_api_compat.is_torch_array(x):
        return np.asarray(x.detach().cpu())
    if array_api_compat.is_cupy_array(x):
        return np.asarray(x.get())
    if not isinstance(x, np.ndarray) and hasattr(x, "__dlpack__"):
        return np.from_dlpack(x, device="cpu")
    return np.asarray(x)


def like(x: Array, reference: Array) -> Array:
    """Return `x` in the library, on the device and with the dtype of `reference`."""
    if isinstance(reference, np.ndarray):
        return np.asarray(x if isinstance(x, np.ndarray) else to_host(x), dtype=reference.dtype)
    if isinstance(x, np.ndarray):
        x = np.array(x, order="C")  # torch takes neither negative strides nor read-only memory
    device = array_api_compat.device(reference)
    return namespace(reference).asarray(x, dtype=reference.dtype, device=device)


def cast(x: Array, dtype: Any) -> Array:
    """Return `x` with the given dtype, copying only if it has another."""
    return x if x.dtype == dtype else namespace(x).astype(x, dtype)


def zeros(shape: tuple[int, ...], reference: Array) -> Array:
    """Return zeros with the library, device and dtype of `reference`."""
    device = array_api_compat.device(reference)
    return namespace(reference).zeros(shape, dtype=reference.dtype, device=device)


def eye(n: int, reference: Array) -> Array:
    """Return the identity with the library, device and dtype of `reference`."""
    device = array_api_compat.device(reference)
    return namespace(reference).eye(n, dtype=reference.dtype, device=device)


def take(x: Array, indices: Any, axis: int = -1) -> Array:
    """Select along an axis with indices that are on the host."""
    xp = namespace(x)
    indices = xp.asarray(np.array(indices, dtype=np.int64), device=array_api_compat.device(x))
    return xp.take(x, indices, axis=axis % x.ndim)


def inner(a: Array, b: Array) -> float:
    """Return the sum of the entrywise products of two arrays of one shape."""
    if isinstance(a, np.ndarray):
        return float(np.vdot(a, b))
    return float(namespace(a).sum(a * b))


def epsilon(x: Array) -> float:
    """Return the spacing of the floating-point numbers of `x` at 1."""
    return float(namespace(x).finfo(x.dtype).eps)
