"""Jennrich's algorithm: the components are the eigenvectors of a pencil of two slices."""

import itertools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from polyad.algebra.cp import CP, from_factors, placed_like
from polyad.algebra.namespace import HostArray, in_double, is_complex
from polyad.algebra.products import grams, hadamard, unit_columns
from polyad.solvers.base import Fit, Problem, Run, Solver, Status
from polyad.solvers.compressed import dense_core
from polyad.tensors.base import Tensor
from polyad.tensors.compression import mode_basis, mode_product
from polyad.tensors.dense import DenseTensor

_SINGULAR = 0.01
"""A slice is singular if its condition number times the data's precision is above this."""

_DEFECTIVE = 1e6
"""Eigenvectors with a condition number above this belong to a repeated eigenvalue."""

_POWER_STEPS = 6
"""Enough for a matrix that is of rank one but for noise."""

Grouping = tuple[tuple[int, ...], ...]


def pencil_grouping(shape: Sequence[int], rank: int) -> Grouping | None:
    """Split the modes into two groups that reach the rank and a third that has two slices."""
    best, widest = None, (rank - 1, 0)
    modes = sorted(range(len(shape)), key=lambda mode: shape[mode])
    for count in range(1, len(shape) - 1):
        third, sides, sizes = modes[:count], ([], []), [1, 1]  # type: ignore[var-annotated]
        for mode in reversed(modes[count:]):
            smaller = int(sizes[1] < sizes[0])
            sides[smaller].append(mode)
            sizes[smaller] *= shape[mode]
        slices = math.prod(shape[mode] for mode in third)
        if (slices > 1 or rank == 1) and (min(sizes), slices) > widest and min(sizes) >= rank:
            best = (tuple(sides[0]), tuple(sides[1]), tuple(third))
            widest = (min(sizes), slices)
    return best


def pencil_start(core: Tensor, rank: int, rng: np.random.Generator, draws: int = 1) -> CP | None:
    """Return Jennrich's solution from the best of `draws` pencils, or None if none gives one."""
    groups = pencil_grouping(core.shape, rank)
    if groups is None:
        return None
    modes = list(itertools.chain(*groups))
    data = in_double(core.array).transpose(modes) / core.magnitude
    data = data.reshape([math.prod(core.shape[mode] for mode in group) for group in groups])
    left, right = (mode_basis(data, side, rank, rng) for side in (0, 1))
    small = mode_product(mode_product(data, left, 0), right, 1)
    if small.shape[:2] != (rank, rank):
        return None
    pencils = [pencil for _ in range(draws) if (pencil := _diagonalise(small, core.precision, rng))]
    if not pencils:
        return None
    slices = DenseTensor(small)
    vectors, _ = max(pencils, key=lambda pencil: _explained(slices, *pencil))
    rest = np.linalg.inv(vectors) @ (left.conj().T @ data.reshape(len(data), -1))
    columns = _rank_one_rows((left @ vectors).T, [core.shape[j] for j in groups[0]], rng)
    columns += _rank_one_rows(rest, [core.shape[j] for j in modes[len(groups[0]) :]], rng)
    weights, factors = from_factors([columns[modes.index(mode)] for mode in range(core.order)])
    return placed_like(CP(weights * core.magnitude, factors), core.prototype)


def _diagonalise(
    slices: HostArray, precision: float, rng: np.random.Generator
) -> tuple[HostArray, HostArray] | None:
    """Return the two `(R, R)` factors of a random pencil of `(R, R, K)` slices, if it has them."""
    first, second = np.moveaxis(slices @ rng.standard_normal((slices.shape[2], 2)), 2, 0)
    if np.linalg.cond(first) > _SINGULAR / precision:
        return None
    values, vectors = np.linalg.eig(np.linalg.solve(first.T, second.T).T)
    if not is_complex(slices):
        # Noise can turn two close eigenvalues into a complex pair; its real plane is still right.
        vectors = np.where(values.imag < 0, vectors.imag, vectors.real)
    if np.linalg.cond(vectors) > _DEFECTIVE:
        return None
    return vectors, np.linalg.solve(vectors, first).T


def _explained(slices: DenseTensor, left: HostArray, right: HostArray) -> float:
    """Return the squared norm of the best model of the slices that has these two factors."""
    factors = [unit_columns(left)[0], unit_columns(right)[0]]
    products = slices.mttkrp(factors, 2).T
    return float(np.vdot(products, np.linalg.solve(hadamard(grams(factors)).T, products)).real)


def _rank_one_rows(
    rows: HostArray, shape: Sequence[int], rng: np.random.Generator
) -> list[HostArray]:
    """Read each row as a tensor of the given shape, and return rank-one factors for them all."""
    factors = []
    for n in shape[:-1]:
        matrices = rows.reshape(len(rows), n, -1)
        gram = matrices @ matrices.conj().mT
        vectors = rng.standard_normal((len(rows), n, 1))
        for _ in range(_POWER_STEPS):
            vectors = gram @ vectors
            vectors /= np.sqrt(vectors.conj().mT @ vectors) + sys.float_info.min
        factors.append(vectors[:, :, 0].T)
        rows = (vectors.conj().mT @ matrices)[:, 0, :]
    return [*factors, rows.T]


@dataclass(frozen=True, kw_only=True)
class Jennrich(Solver):
    """Simultaneous diagonalisation of two slices: no iteration, and exact without noise.

    Two modes, or groups of modes, must be as long as the rank. Noise is amplified, so the
    best of several random pencils is returned.

    Parameters
    ----------
    n_starts : int
        The number of pencils.

    Examples
    --------
    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((6, 7, 8), 5, random_state=0)
    >>> polyad.decompose(tensor, 5, solver="jennrich", random_state=0).relative_error < 1e-9
    True
    """

    name: ClassVar[str] = "jennrich"
    _features = frozenset({"complex numbers"})
    n_starts: int = 5

    def _check(self, problem: Problem) -> None:
        super()._check(problem)
        if pencil_grouping(problem.tensor.shape, problem.rank) is None:
            raise self._refuse(
                f"needs two modes or groups of modes that reach the rank {problem.rank}, and a "
                f"third longer than 1, but the shape is {problem.tensor.shape}"
            )

    def _solve(self, problem: Problem, run: Run) -> Fit:
        compressed, core = dense_core(self, problem, problem.rank + 1, run)
        fits: list[Fit] = []
        while len(fits) < self.n_starts and not (fits and run.expired):
            fits.append(self._attempt(core, problem.rank, run))
        cp = compressed.expand(min(fits, key=lambda fit: fit.error).cp)
        status = Status.CONVERGED if len(fits) == self.n_starts else Status.TIME_LIMIT
        return run.finish("jennrich", problem, Fit(cp, problem.tensor.distance(cp), status))

    def _attempt(self, core: DenseTensor, rank: int, run: Run) -> Fit:
        cp = pencil_start(core, rank, run.rng)
        if cp is None:
            raise self._refuse(
                f"needs two factors of full column rank, but this tensor's slices do not have "
                f"{rank} independent eigenvectors"
            )
        return Fit(cp, core.distance(cp), Status.CONVERGED)
