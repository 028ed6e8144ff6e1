"""What a solver may ask of a tensor."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP, squared_norm
from polyad.algebra.namespace import (
    Array,
    HostArray,
    conj,
    epsilon,
    eye,
    in_c_order,
    inner,
    like,
    namespace,
    take,
    zeros,
)
from polyad.algebra.products import hadamard, random_factors
from polyad.tensors.small import SmallCore
from polyad.tensors.weights import UnitWeights, Weights

CORE_LIMIT = 2**24
"""The most entries that are formed for a tensor that was not given as an array."""

_NO_SLICES = "a moment or a CP model has no samples to leave out; pass the measured tensor"

_SIZE_STEP = 8
"""Remembered compressions have a multiple of this many directions, so each serves a few ranks."""

_PROBES = 64
"""Random contractions from which an unknown norm is estimated, to about a tenth."""

_RESOLVED = 1e-11
"""A difference of squared norms that is below this share of them is mostly rounding."""

_LOST_DIGITS = 100
"""A long sum loses up to this many roundings."""


EntryLoss = Callable[[HostArray, HostArray], HostArray]
"""Maps some entries and a model's values there to the loss of each."""


class Compression(NamedTuple):
    """A tensor projected on a few directions of each mode, the strongest first."""

    core: Array
    """The `(k_1, ..., k_N)` coordinates of the projection."""
    bases: list[Array]
    """Orthonormal `(n_j, k_j)` columns, or None for a mode that was left as it is."""
    weights: Array = None
    """Weights that broadcast to the core, if the tensor has any."""
    discarded: float | None = None
    """The squared norm that the core leaves out, where that is not the difference of the two."""
    is_imputed: bool = False
    """Whether so many gaps were filled that the core may hold a term which the tensor lacks."""

    def truncated(self, size: int) -> "Compression":
        """Keep the first `size` directions of each mode that has a basis."""
        counts = [
            n if b is None else min(n, size)
            for n, b in zip(self.core.shape, self.bases, strict=True)
        ]
        core = in_c_order(self.core[tuple(map(slice, counts))])
        bases = [b if b is None else b[:, :n] for b, n in zip(self.bases, counts, strict=True)]
        if self.discarded is None:
            return self._replace(core=core, bases=bases)
        weights = 1.0 if self.weights is None else self.weights
        lost = inner(self.core, self.core * weights) - inner(core, core * weights)
        return self._replace(core=core, bases=bases, discarded=self.discarded + max(lost, 0.0))


class Tensor(ABC):
    """A tensor that solvers reach only through contractions.

    A new kind must give `shape`, `prototype`, `norm` and `mttkrp`. The other methods have
    defaults built on those, and are overridden, or assigned, where the kind can do better.
    Factors are `(n_j, R)` arrays on the device of `prototype`, and results have their dtype.

    A contraction conjugates complex factors. Where entries have `weights`, it is that of the
    weighted entries, and norms and distances are weighted too.
    """

    shape: tuple[int, ...]
    prototype: Array
    """An empty array with the library, device and dtype in which solvers should work."""
    has_spectral_starts = False
    """Whether `starts` already lie near the terms, and are not merely random."""

    @property
    @abstractmethod
    def norm(self) -> float | None:
        """The Frobenius norm, or None where it would cost more than a decomposition."""

    @abstractmethod
    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        """Contract every mode but one with column r of its factor, for each r: `(n_mode, R)`."""

    @property
    def order(self) -> int:
        """The number of modes."""
        return len(self.shape)

    @cached_property
    def weights(self) -> Weights:
        """How much each entry counts in the loss."""
        return UnitWeights(self.shape)

    @property
    def is_weighted(self) -> bool:
        """Whether some entries are missing, or count for more than others."""
        return not self.weights.is_unit

    @property
    def observed(self) -> int:
        """The number of entries that are known."""
        return self.weights.count

    @cached_property
    def array(self) -> Array | None:
        """The entries, if they are all known, count alike, and are held in memory."""
        return None

    @cached_property
    def small_core(self) -> SmallCore | None:
        """A copy for the compiled sweeps, if the entries are real and NumPy's. Ask a small one."""
        return None

    @cached_property
    def work(self) -> int:
        """Roughly how many multiplications one column of an MTTKRP takes, at the speed of BLAS."""
        return math.prod(self.shape)

    @cached_property
    def precision(self) -> float:
        """The relative rounding error of the entries."""
        return epsilon(self.prototype)

    @cached_property
    def rounding(self) -> float:
        """The relative rounding error of a contraction."""
        return epsilon(self.prototype)

    @cached_property
    def magnitude(self) -> float:
        """The norm if it is known, else an estimate of it."""
        return _probed_norm(self) if self.norm is None else self.norm

    def sweep(self, factors: list[Array]) -> Iterator[Array]:
        """Yield each mode's MTTKRP in turn. The caller may replace that factor before the next."""
        for mode in range(self.order):
            yield self.mttkrp(factors, mode)

    def mttkrps(self, factors: Sequence[Array]) -> list[Array]:
        """Return the MTTKRP of every mode."""
        return list(self.sweep(list(factors)))

    def evaluate(self, factors: Sequence[Array]) -> Array:
        """Return the `(R,)` inner products with the outer products of the columns."""
        return namespace(factors[0]).vecdot(factors[0], self.mttkrp(factors, 0), axis=-2)

    def term_gram(self, factors: Sequence[Array]) -> Array:
        """Return the `(R, R)` inner products of rank-one terms, over the observed entries."""
        return self.weights.term_gram(factors)

    def complete_squares(self, factors: Sequence[Array]) -> HostArray:
        """Return the squared norm of each term with unit columns, had the tensor no gaps."""
        return np.ones(factors[0].shape[1])

    def starts(self, count: int, rng: np.random.Generator, model: CP | None = None) -> list[Array]:
        """Return unit columns from which to look for terms that `model` does not yet have."""
        return random_factors(self.shape, count, rng, self.prototype)

    def compress(
        self, size: int, rng: np.random.Generator, *, symmetric: bool, thorough: bool
    ) -> Compression | None:
        """Keep at most `size` directions of each mode. None where that does not pay or apply."""
        return None

    @cached_property
    def _compressions(self) -> dict[tuple[int, bool], Compression | None]:
        return {}

    def remembered_compression(self, size: int, symmetric: bool) -> Compression | None:
        """Compress thoroughly, once for all the sizes that round up to the same one.

        The answer does not depend on what was asked before, so threads may ask in any order. A
        subset from `take` compresses its own entries: on the whole tensor's core it would lack
        most of the noise by which subsets differ, and error bars would be far too short.
        """
        for width in (math.ceil(size / _SIZE_STEP) * _SIZE_STEP, size):
            known, key = self._compressions, (width, symmetric)
            if key not in known:
                if sum(math.prod(c.core.shape) for c in [*known.values()] if c) > self.observed:
                    known = self._compressions = {}
                rng = np.random.default_rng(self.shape)
                known[key] = self.compress(width, rng, symmetric=symmetric, thorough=True)
            if found := known[key]:
                return found.truncated(size)
        return None

    def left_out_by(self, core: "Tensor") -> float:
        """Return the squared norm that a projection of this tensor lacks; 0 if it is rounding."""
        lost = self.magnitude**2 - core.magnitude**2
        return lost if lost > _LOST_DIGITS * self.rounding * core.magnitude**2 else 0.0

    def in_single_precision(self) -> "Tensor":
        """Return a float32 copy where that is cheap and makes contractions faster, else self."""
        return self

    def entries(self) -> Array:
        """Return a small tensor as an array, by contracting with unit vectors."""
        index = np.unravel_index(np.arange(math.prod(self.shape[1:])), self.shape[1:])
        units = [
            take(eye(n, self.prototype), i) for n, i in zip(self.shape[1:], index, strict=True)
        ]
        first = zeros((self.shape[0], len(index[0])), self.prototype)
        return namespace(first).reshape(self.mttkrp([first, *units], 0), self.shape)

    def take(self, indices: HostArray, mode: int) -> "Tensor":
        """Return the slices at some increasing indices along a mode."""
        raise ValueError(_NO_SLICES)

    def slice_losses(self, loss: EntryLoss, cp: CP, mode: int) -> HostArray:
        """Return the weighted sum of a NumPy model's losses in each slice along a mode."""
        raise ValueError(_NO_SLICES)

    def leading_entries(self) -> tuple[Array, Array | None] | None:
        """Return the first slices that are at hand as an array, and their weights if any."""
        return None if self.array is None else (self.array, None)

    def some_values(self, count: int) -> Array:
        """Return about `count` of the values that are held in memory, spread evenly."""
        return self.prototype if self.array is None else spread_sample(self.array, count)

    def share_counts(self, factors: Sequence[HostArray]) -> tuple[list[HostArray], float]:
        """Divide each weighted count among the terms of a model, in proportion to their rates.

        Returns each term's `(n_j, R)` total in each slice, and the sum of count · log(rate).
        """
        raise NotImplementedError

    def minus(self, cp: CP) -> "Tensor":
        """Return the residual. It is zero at entries that were not observed."""
        return Residual(self, cp)

    def distance(self, cp: CP) -> float:
        """Return the norm of the residual: an estimate if `norm` is None."""
        return self.minus(cp).magnitude

    def change_under(self, axes: Sequence[int]) -> float:
        """Return the relative change under a permutation of modes that have one length."""
        factors = random_factors(self.shape, _PROBES // 4, np.random.default_rng(0), self.prototype)
        values = self.evaluate(factors)
        change = values - self.evaluate([factors[mode] for mode in axes])
        return math.sqrt(inner(change, change) / (inner(values, values) or 1.0))

    def asymmetry(self, modes: Sequence[int]) -> float:
        """Return how far the tensor is from symmetric in some modes, relative to its norm."""
        # One swap and one rotation generate every permutation.
        swap, rotation = (modes[1], modes[0], *modes[2:]), (*modes[1:], modes[0])
        moves = [dict(zip(modes, moved, strict=True)) for moved in {swap, rotation}]
        return max(self.change_under([to.get(j, j) for j in range(self.order)]) for to in moves)


class Residual(Tensor):
    """A tensor minus a CP model, never formed."""

    def __init__(self, tensor: Tensor, cp: CP) -> None:
        self.tensor, self.cp = tensor, cp
        self.shape, self.prototype, self.work = tensor.shape, tensor.prototype, tensor.work

    @cached_property
    def norm(self) -> float | None:
        if self.tensor.norm is None:
            return None
        overlap = inner(self.tensor.evaluate(self.cp.factors), self.cp.weights)
        squared = self.tensor.norm**2 - 2 * overlap + squared_norm(self.cp)
        return math.sqrt(squared) if squared > _RESOLVED * self.tensor.norm**2 else None

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        return self.tensor.mttkrp(factors, mode) - cp_mttkrp(self.cp, factors, mode)

    def sweep(self, factors: list[Array]) -> Iterator[Array]:
        for mode, product in enumerate(self.tensor.sweep(factors)):
            yield product - cp_mttkrp(self.cp, factors, mode)

    def starts(self, count: int, rng: np.random.Generator, model: CP | None = None) -> list[Array]:
        return self.tensor.starts(count, rng, self.cp)


def spread_sample(values: Array, count: int) -> Array:
    """Return about `count` entries of an array as a vector, by taking every few along each axis."""
    step = max(round((math.prod(values.shape) / count) ** (1 / values.ndim)), 1)
    return namespace(values).reshape(values[(slice(None, None, step),) * values.ndim], (-1,))


def cp_mttkrp(cp: CP, factors: Sequence[Array], mode: int) -> Array:
    """Return the MTTKRP of a model's tensor, at a cost linear in the lengths of its modes."""
    overlaps = [cp.factors[j].T @ conj(factor) for j, factor in enumerate(factors) if j != mode]
    return (cp.factors[mode] * cp.weights) @ hadamard(overlaps)


def _probed_norm(tensor: Tensor) -> float:
    """Estimate the norm from contractions with random signs, whose mean square it is."""
    rng = np.random.default_rng(0)  # the same probes each time keep two estimates comparable
    signs = [like(rng.choice([-1.0, 1.0], (n, _PROBES)), tensor.prototype) for n in tensor.shape]
    sketch = tensor.mttkrp(signs, 0)
    return math.sqrt(inner(sketch, sketch) / _PROBES)
