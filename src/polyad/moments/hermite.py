"""Moments with the part that Gaussian noise adds taken out: means of Hermite tensors.

The fourth cumulant is the case of centred samples and their own covariance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.monomials import monomial_count
from polyad.algebra.namespace import Array, HostArray, cast, like, namespace, to_host
from polyad.moments.base import (
    ImplicitMoment,
    Moment,
    block_rows,
    leading_directions,
    sample_rows,
    working_prototype,
)
from polyad.moments.sums import Sums, power_sums, symmetrized
from polyad.runtime.blocks import Rows

MAX_ORDER = 12


def gaussian_moment(X: Any, order: int, covariance: Any, *, implicit: bool | None = None) -> Moment:
    """Return the moment that is `sum_r w_r μ_r^⊗order` for a Gaussian mixture.

    Parameters
    ----------
    X : array of shape (n_samples, d)
        An implicit moment reads it later, as it is.
    order : int
        From 2 to 12.
    covariance : float or array of shape (d, d)
        The variance or the covariance matrix that the components share.
    implicit : bool or None
        True never forms the tensor, False forms it now, and None chooses by cost.

    Examples
    --------
    >>> import numpy as np, polyad
    >>> X = np.random.default_rng(0).normal([2.0, 0.0], 1.0, size=(100_000, 2))
    >>> round(float(polyad.moments.gaussian_moment(X, 3, 1.0).to_tensor()[0, 0, 0]))
    8
    """
    if not isinstance(order, Integral) or not 2 <= order <= MAX_ORDER:
        raise ValueError(f"order must be a whole number from 2 to {MAX_ORDER}, not {order!r}")
    rows, row = sample_rows(X, "X")
    return Moment(HermiteMoment(rows, order, check_covariance(covariance, row.shape[1])), implicit)


def cumulant(X: Any, *, implicit: bool | None = None) -> Moment:
    """Return the fourth cumulant, which is `sum_r κ_r a_r^⊗4` for independent sources.

    Parameters
    ----------
    X : array of shape (n_samples, d)
        An implicit moment reads it later, as it is.
    implicit : bool or None
        True never forms the tensor, False forms it now, and None chooses by cost.

    Examples
    --------
    >>> import numpy as np, polyad
    >>> X = np.random.default_rng(0).choice([-1.0, 1.0], size=(100_000, 2))
    >>> round(float(polyad.moments.cumulant(X).to_tensor()[0, 0, 0, 0]))
    -2
    """
    return Moment(Cumulant(sample_rows(X, "X")[0]), implicit)


def check_covariance(covariance: Any, size: int) -> HostArray:
    """Return a variance, or a `(size, size)` covariance matrix, as a checked array."""
    value = to_host(covariance).astype(float)
    if value.shape not in ((), (size, size)):
        raise ValueError(f"covariance must be a number or of shape {size, size}, not {value.shape}")
    matrix = np.atleast_2d(value)
    slack = 1e-6 * np.abs(matrix).max()
    symmetric = np.isfinite(matrix).all() and np.abs(matrix - matrix.T).max() <= slack
    if not symmetric or np.linalg.eigvalsh(matrix)[0] < -slack:
        raise ValueError("covariance must be finite, symmetric and without negative eigenvalues")
    return value


def hermite_tensor(sums: Sums, covariance: HostArray, order: int) -> HostArray:
    """Return the mean Hermite tensor of any order up to that of the sums, about their shift."""
    matrix = covariance if covariance.ndim else covariance * np.eye(len(sums.shifts[0]))
    # The sum over j of (-1)^j C(order, 2j) (2j - 1)!! Σ^⊗j ⊗ M_(order - 2j), by Horner's rule.
    total = np.zeros(())
    for pairs in range(order // 2, -1, -1):
        ways = math.comb(order, 2 * pairs) * math.prod(range(1, 2 * pairs, 2))
        term = (-1) ** pairs * ways * sums.moment(*range(order - 2 * pairs))
        total = term if pairs == order // 2 else term + np.multiply.outer(total, matrix)
    return symmetrized(total) if order > 1 else total


def cumulant_tensor(sums: Sums) -> HostArray:
    """Return the fourth cumulant from sums of order 4."""
    centred = sums.about(sums.means)
    return hermite_tensor(centred, centred.moment(0, 1), 4)


def mean_and_covariance(rows: Rows) -> tuple[Array, Array]:
    """Return the `(d,)` mean and `(d, d)` covariance in float64, on the rows' device."""
    head = rows.select(np.arange(min(rows.count, 64)))
    xp = namespace(head)
    centre = cast(head[0, :], xp.float64)  # a sample, so that a constant column gives exact zeros

    def on_block(block: Array) -> tuple[Array, Array]:
        shifted = cast(block, centre.dtype) - centre
        return namespace(block).ones_like(shifted[:, 0]) @ shifted, shifted.T @ shifted

    first, second = (
        s / rows.count for s in rows.total(on_block, max(block_rows(head.shape[1]), 1024))
    )
    return centre + first, second - first[:, None] * first[None, :]


@dataclass(frozen=True, eq=False)
class _Corrected:
    covariance: HostArray

    def __call__(self, sums: Sums) -> HostArray:
        origin = sums.about([0 * shift for shift in sums.shifts])
        return hermite_tensor(origin, self.covariance, len(sums.shifts))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Corrected) and np.array_equal(self.covariance, other.covariance)


class HermiteMoment(ImplicitMoment):
    """The mean Hermite tensor of the rows, at a given variance or covariance."""

    def __init__(self, rows: Rows, order: int, covariance: HostArray) -> None:
        self.rows, self._covariance, self.finish = rows, covariance, _Corrected(covariance)
        self._head = rows.select(np.zeros(1, dtype=int))
        self.shape = (int(self._head.shape[1]),) * order
        self.prototype, self.rounding = working_prototype(self._head)
        self.work = rows.count * (self.shape[0] + 20 * order)
        self.forming_work = 2.0 * rows.count * monomial_count(self.shape[0] + 1, order)

    @cached_property
    def _noise(self) -> tuple[Rows, Array]:
        """The rows about the point that the moment is taken at, and the covariance."""
        return self.rows, like(self._covariance, self.prototype)

    def views(self, block: Array) -> list[Array]:
        return [block] * self.order

    def asymmetry(self, modes: Sequence[int]) -> float:
        return 0.0

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        rows, covariance = self._noise
        xp = namespace(factors[0])
        others = [f for j, f in enumerate(factors) if j != mode]
        # A factor that fills several modes is contracted once.
        slots = tuple(sorted(next(i for i, g in enumerate(others) if g is f) for f in others))
        spread = {i: _times(covariance, others[i]) for i in set(slots)}
        narrow = {i: like(others[i], self._head) for i in spread}
        overlaps = {
            (i, j): like(xp.vecdot(others[i], spread[j], axis=-2), self._head)
            for i in spread
            for j in spread
        }

        def on_block(block: Array) -> Array:
            values = _Polynomials({i: block @ f for i, f in narrow.items()}, overlaps)
            total = cast(block.T @ values[slots], factors[0].dtype)
            for i in spread:
                lower = values[_without(slots, i)]
                count = namespace(block).sum(lower, axis=0) if len(slots) > 1 else block.shape[0]
                total -= slots.count(i) * spread[i] * count
            return total

        return rows.total(on_block, block_rows(2 * factors[0].shape[1])) / rows.count

    def sums(self) -> Sums:
        return power_sums(self.rows, self.order).unpacked()

    def projected(self, bases: Sequence[Array]) -> ImplicitMoment:
        narrow, basis = like(bases[0], self._head), to_host(bases[0])
        covariance = basis.T @ _times(self._covariance, basis)
        return HermiteMoment(self.rows.map(lambda block: block @ narrow), self.order, covariance)

    def bases(self, size: int, rng: np.random.Generator) -> list[Array]:
        start = rng.standard_normal((self.shape[0], min(size + 10, self.shape[0])))
        basis = leading_directions(self._second, like(start, self.prototype), size)[1]
        return [basis] * self.order

    def _second(self, vectors: Array) -> Array:
        """Multiply by a matrix that is a weighted sum of the components' outer squares."""
        return HermiteMoment(self.rows, 2, self._covariance).mttkrp([vectors, vectors], 0)


class Cumulant(HermiteMoment):
    """The fourth cumulant of the rows."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows, 4, np.zeros(()))
        self.finish = cumulant_tensor

    @cached_property
    def _noise(self) -> tuple[Rows, Array]:
        mean, covariance = mean_and_covariance(self.rows)
        centre = like(mean, self._head)
        return self.rows.map(lambda block: block - centre), covariance

    def views(self, block: Array) -> list[Array]:
        return [self._noise[0].transforms[-1](block)] * 4

    def projected(self, bases: Sequence[Array]) -> ImplicitMoment:
        narrow = like(bases[0], self._head)
        return Cumulant(self._noise[0].map(lambda block: block @ narrow))

    def _second(self, vectors: Array) -> Array:
        """Multiply by the trace of the cumulant over two of its modes."""
        rows, covariance = self._noise
        narrow = like(vectors, self._head)

        def on_block(block: Array) -> Array:
            lengths = namespace(block).vecdot(block, block)[:, None]
            return cast(block.T @ (lengths * (block @ narrow)), vectors.dtype)

        raw = rows.total(on_block, block_rows(vectors.shape[1]))
        spread = covariance @ vectors
        trace = namespace(vectors).linalg.trace(covariance)
        return raw / rows.count - trace * spread - 2 * covariance @ spread


class _Polynomials(dict[tuple[int, ...], Any]):
    """Each sample's Hermite tensor contracted with the factors in a sorted tuple of slots."""

    def __init__(self, scores: dict[int, Array], overlaps: dict[tuple[int, int], Array]) -> None:
        super().__init__({(): 1.0} | {(slot,): score for slot, score in scores.items()})
        self.overlaps = overlaps

    def __missing__(self, slots: tuple[int, ...]) -> Array:
        first, rest = slots[0], slots[1:]
        value = self[first,] * self[rest]
        for other in set(rest):
            value -= (rest.count(other) * self.overlaps[first, other]) * self[_without(rest, other)]
        self[slots] = value
        return value


def _without(slots: tuple[int, ...], slot: int) -> tuple[int, ...]:
    position = slots.index(slot)
    return slots[:position] + slots[position + 1 :]


def _times(covariance: Array, vectors: Array) -> Array:
    return covariance @ vectors if covariance.ndim else covariance * vectors
