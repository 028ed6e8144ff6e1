"""The CP model: a weighted sum of rank-one terms."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from polyad.algebra.namespace import (
    Array,
    HostArray,
    inner,
    is_complex,
    like,
    namespace,
    phases,
    take,
    to_host,
)
from polyad.algebra.products import grams, hadamard, khatri_rao, unit_columns

_ROUNDING = 1e-15
"""Entries of unit columns that are this close are equal but for rounding."""


class CP(NamedTuple):
    """The tensor `sum_r weights[r] * factors[0][:, r] ⊗ factors[1][:, r] ⊗ ...`.

    TensorLy and TLViz take it as it is.

    Attributes
    ----------
    weights : array of shape (rank,)
    factors : list of arrays of shape (length of the mode, rank)

    Examples
    --------
    >>> import numpy as np, polyad
    >>> cp = polyad.CP(np.array([2.0, 1.0]), [np.eye(2)] * 3)
    >>> cp.shape, cp.rank, float(cp.to_tensor()[0, 0, 0])
    ((2, 2, 2), 2, 2.0)
    >>> cp.at([0, 1, 1], [0, 1, 0], [0, 1, 0])
    array([2., 1., 0.])
    """

    weights: Array
    factors: list[Array]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the tensor."""
        return tuple(int(factor.shape[0]) for factor in self.factors)

    @property
    def rank(self) -> int:
        """The number of terms."""
        return int(self.factors[0].shape[1])

    def to_tensor(self) -> Array:
        """Return the dense tensor."""
        split = balanced_split(self.shape)
        left = khatri_rao(self.factors[:split]) * self.weights
        return namespace(left).reshape(left @ khatri_rao(self.factors[split:]).T, self.shape)

    def at(self, *indices: Any) -> HostArray:
        """Return the entries at some coordinates, as a NumPy array, without forming the tensor.

        It takes an index or an array of them for each mode, which broadcast.
        """
        if len(indices) != len(self.factors):
            raise TypeError(
                f"at takes an index or an array of them for each of the {len(self.factors)} modes, "
                f"but got {len(indices)}"
            )
        weights, factors = on_host(self)
        rows = [
            _checked_index(i, mode, len(f))
            for mode, (i, f) in enumerate(zip(indices, factors, strict=True))
        ]
        terms = (
            math.prod((f[:, r][i] for f, i in zip(factors, rows, strict=True)), start=weight)
            for r, weight in enumerate(weights)
        )
        return cast(HostArray, sum(terms))

    def to_pyttb(self) -> Any:
        """Return the model as a `pyttb.ktensor`. Needs pyttb."""
        import pyttb

        weights, factors = as_cp(self, unknown=np.nan)
        return pyttb.ktensor([np.asfortranarray(factor) for factor in factors], weights)


def _checked_index(index: Any, mode: int, length: int) -> HostArray:
    rows = to_host(index)
    if rows.size and rows.dtype.kind not in "iu":
        raise TypeError(f"the indices of mode {mode} must be whole numbers, not {rows.dtype}")
    if (outside := (rows < -length) | (rows >= length)).any():
        raise IndexError(f"index {rows[outside][0]} is outside mode {mode}, of length {length}")
    return rows.astype(np.intp, copy=False)


def balanced_split(shape: Sequence[int], right_cost: float = 1.0) -> int:
    """Return where to cut the modes so that the two groups' sizes have the least weighted sum."""
    costs = [math.prod(shape[:j]) + right_cost * math.prod(shape[j:]) for j in range(1, len(shape))]
    return costs.index(min(costs)) + 1 if costs else 1


def as_cp(model: Any, name: str = "the model", unknown: float | None = None) -> CP:
    """Check a model of polyad, TensorLy or pyttb, and return it in NumPy, with real weights.

    The row of a slice that was never observed is all NaN. It is filled with `unknown`, or refused.
    """
    if hasattr(model, "factor_matrices"):
        model = (model.weights, model.factor_matrices)
    try:
        weights, factors = getattr(model, "cp", model)
        factors = [to_host(factor) for factor in factors]
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be a pair (weights, factors) or a CP model of polyad, TensorLy or "
            f"pyttb, not {type(model).__name__}"
        ) from None
    shapes = [factor.shape for factor in factors]
    if len(shapes) < 2 or any(len(s) != 2 or 0 in s or s[1] != shapes[0][1] for s in shapes):
        raise ValueError(
            f"{name} needs two or more factor matrices of shape (length, rank), all of one rank "
            f"and none empty; their shapes are {shapes}"
        )
    weights = np.ones(shapes[0][1]) if weights is None else to_host(weights)
    if weights.shape != (shapes[0][1],):
        raise ValueError(f"{name} has {shapes[0][1]} terms but weights of shape {weights.shape}")
    checked = [_factor(f, f"factor {mode} of {name}", unknown) for mode, f in enumerate(factors)]
    weights = _finite(weights, f"the weights of {name}")
    if is_complex(weights):
        weights, checked[0] = np.abs(weights), checked[0] * phases(weights)
    return on_host(CP(weights, checked))


def _factor(factor: HostArray, name: str, unknown: float | None) -> HostArray:
    rows = (factor != factor).all(axis=1, keepdims=True)
    if unknown is None or rows.all() or not rows.any():
        return _finite(factor, name)
    return np.where(rows, unknown, _finite(np.where(rows, 0, factor), name))


def _finite(array: HostArray, name: str) -> HostArray:
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold real numbers, or complex ones, not {array.dtype}")
    if not np.isfinite(array).all():
        raise ValueError(f"NaN or infinite values in {name}; every entry must be finite")
    return array.astype(complex if is_complex(array) else float)


def on_host(cp: CP) -> CP:
    """Return the model as NumPy arrays in double precision. If one factor is complex, all are."""
    weights, factors = to_host(cp.weights), [to_host(factor) for factor in cp.factors]
    dtype = complex if any(map(is_complex, factors)) else float
    weights = np.asarray(weights, complex if is_complex(weights) else float)
    return CP(weights, [np.asarray(factor, dtype) for factor in factors])


def placed_like(cp: CP, reference: Array) -> CP:
    """Return the model in the library, on the device and with the dtype of `reference`."""
    return CP(like(cp.weights, reference), [like(factor, reference) for factor in cp.factors])


def normalized(cp: CP) -> CP:
    """Return the same tensor with unit columns; the weights take up the lengths."""
    weights, factors = cp.weights, []
    for factor in cp.factors:
        unit, norms = unit_columns(factor)
        weights = weights * norms
        factors.append(unit)
    return CP(weights, factors)


def safely_normalized(cp: CP) -> CP:
    """As `normalized`, for a NumPy model whose columns may be too long or short to square."""
    if is_complex(cp.weights):
        cp = CP(np.abs(cp.weights), [cp.factors[0] * phases(cp.weights), *cp.factors[1:]])
    peaks = [np.abs(factor).max(axis=0) for factor in cp.factors]
    scaled = [f / np.where(peak, peak, 1.0) for f, peak in zip(cp.factors, peaks, strict=True)]
    mantissas, exponents = np.frexp([cp.weights, *peaks])
    return normalized(CP(np.ldexp(mantissas.prod(axis=0), exponents.sum(axis=0)), scaled))


def as_symmetric(cp: CP) -> CP | None:
    """Return a NumPy model with one shared factor, if its unit columns differ only in sign."""
    first, weights = cp.factors[0], cp.weights
    for factor in cp.factors[1:]:
        if factor.shape != first.shape:
            return None
        signs = np.where((first.conj() * factor).sum(axis=0).real < 0, -1.0, 1.0)
        if np.abs(factor * signs - first).max() > _ROUNDING:
            return None
        weights = weights * signs
    return CP(weights, [first] * len(cp.factors))


def from_factors(factors: Sequence[Array]) -> CP:
    """Return the model whose terms are the outer products of the columns, with unit columns."""
    return normalized(CP(namespace(factors[0]).ones_like(factors[0][0, :]), list(factors)))


def select_terms(cp: CP, terms: Any) -> CP:
    """Return the terms at the given positions."""
    return CP(take(cp.weights, terms), [take(factor, terms) for factor in cp.factors])


def join_terms(first: CP, second: CP) -> CP:
    """Return the sum of two models of one shape."""
    xp = namespace(first.weights)
    pairs = zip(first.factors, second.factors, strict=True)
    return CP(xp.concat([first.weights, second.weights]), [xp.concat(p, axis=1) for p in pairs])


def squared_norm(cp: CP) -> float:
    """Return the squared Frobenius norm of the model's tensor."""
    return max(inner(cp.weights, cp.weights @ hadamard(grams(cp.factors))), 0.0)


def parameter_count(shape: Sequence[int], rank: int, symmetric: bool = False) -> int:
    """Return the number of free parameters of `rank` terms."""
    return rank * (shape[0] if symmetric else 1 + sum(n - 1 for n in shape))
