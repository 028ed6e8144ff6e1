"""The ρ-bounded ε-net search of Bhaskara, Charikar and Vijayaraghavan (theorems 4.2 and 4.5).

Suppose T is within ε of a ρ-bounded model. Projecting on the top R directions of each of the N
modes discards at most Nε² in square, and leaves a core within ε of the projected model, which is
still ρ-bounded. The search ends within ε of the core's optimum, so the error is at most
√(N + 4)·ε: under the paper's 5ε at order 3, and up to order 21.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from polyad.algebra.cp import CP, from_factors, placed_like
from polyad.algebra.namespace import HostArray, to_host
from polyad.algebra.products import leading_eigenpairs
from polyad.solvers.base import Fit, Problem, Run, Solver, Status
from polyad.solvers.local.degeneracy import converge
from polyad.solvers.local.descent import MOST_STEPS
from polyad.solvers.local.levenberg_marquardt import Descent
from polyad.tensors.compression import project, unfold

_LEAST_EPSILON = 1e-3
"""The default ε is at least this share of the norm, since the net grows without bound as ε → 0."""

_BATCH = 20_000
"""Points of the net that are visited together."""

_JITTER = 1e-9
"""Keeps the Gram matrix of two equal terms invertible."""


@dataclass(frozen=True, kw_only=True)
class Net(Solver):
    """An exhaustive search with a guarantee, for dense tensors of rank 1 or 2. Needs `bound`.

    If the tensor is within ε of a model whose vectors are no longer than `bound`, the result is
    such a model and within 5ε of the tensor. The work is exponential in the rank squared.

    Parameters
    ----------
    epsilon : float or None
        The ε of the guarantee, as a Frobenius norm. None takes a lower bound on it, the distance
        of the unfoldings from that rank, but at least 0.001 of the tensor's norm.
    max_points : int
        Refuse a search that needs more points of the net than this.
    refine : bool
        Whether Gauss-Newton steps inside the ball follow. They can only lower the error.

    Examples
    --------
    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((5, 6, 7), 2, noise=0.02, random_state=0)
    >>> polyad.decompose(tensor, 2, solver="net", bound=1.2).relative_error < 0.02
    True
    """

    name: ClassVar[str] = "net"
    _features = frozenset({"bound"})
    epsilon: float | None = None
    max_points: int = 20_000_000
    refine: bool = True

    def _check(self, problem: Problem) -> None:
        super()._check(problem)
        if problem.bound is None:
            raise ValueError("solver 'net' needs bound=ρ, the greatest length of a vector")
        if problem.tensor.array is None:
            raise self._refuse("needs a dense array in memory")

    def _solve(self, problem: Problem, run: Run) -> Fit:
        tensor = problem.tensor
        assert problem.bound is not None
        data = to_host(tensor.array).astype(float) / tensor.magnitude
        bases = [_top_directions(unfold(data, mode), problem.rank) for mode in range(data.ndim)]
        lost = max(1 - np.sum((b.T @ unfold(data, j)) ** 2) for j, b in enumerate(bases))
        epsilon = (
            self.epsilon / problem.scale / tensor.magnitude
            if self.epsilon
            else math.sqrt(max(lost, _LEAST_EPSILON**2))
        )
        search = _Search(
            project(data, bases), problem.rank, problem.bound**data.ndim / tensor.magnitude
        )
        if search.log_points(search.core_norm) > math.log10(self.max_points):
            raise self._too_large(search, epsilon)
        while len(search.centres) and not (search.best and run.expired):
            search.refine(epsilon)
            if search.visited + len(search.centres) > self.max_points:
                raise self._too_large(search, epsilon)
        assert search.best is not None
        factors = [basis @ factor for basis, factor in zip(bases, search.best.factors, strict=True)]
        cp = placed_like(CP(search.best.weights * tensor.magnitude, factors), tensor.prototype)
        status = Status.TIME_LIMIT if len(search.centres) else Status.CONVERGED
        fit = run.finish("net", problem, Fit(cp, tensor.distance(cp), status))
        if self.refine and not run.expired:
            return run.finish("polish", problem, converge(Descent(problem, cp, run), MOST_STEPS))
        return fit

    def _too_large(self, search: "_Search", epsilon: float) -> ValueError:
        return self._refuse(
            f"cannot finish: its net has 10^{search.log_points(epsilon):.1f} points, and pruning "
            f"leaves more than max_points={self.max_points:,}. Lower the rank or the bound, raise "
            "epsilon, or give up the guarantee"
        )


def _top_directions(matrix: HostArray, count: int) -> HostArray:
    if matrix.shape[0] > matrix.shape[1]:
        return np.linalg.svd(matrix, full_matrices=False)[0][:, :count]
    return np.asarray(leading_eigenpairs(matrix @ matrix.T, count)[1])


class _Search:
    """Branch and bound over boxes of the spherical angles of every mode but the last.

    The last mode takes the weights, by least squares with each no larger than `limit`.
    """

    def __init__(self, core: HostArray, rank: int, limit: float) -> None:
        self.shape, self.rank, self.limit = core.shape, rank, limit
        self.matrix = core.reshape(-1, core.shape[-1])
        self.core_norm = float(np.linalg.norm(core))
        self.angles = sum(n - 1 for n in core.shape[:-1])
        self.centres = np.full((1, rank, self.angles), np.pi / 2)
        self.radii = np.full((rank, self.angles), np.pi / 2)
        self.best: CP | None = None
        self.error, self.visited = math.inf, 0

    def log_points(self, accuracy: float) -> float:
        """Return log₁₀ of the size of a net that misses no model by more than `accuracy`."""
        steps = np.pi / 2 * self.rank * self.limit * math.sqrt(self.angles) / accuracy
        return self.rank * self.angles * math.log10(max(steps, 1.0))

    def refine(self, epsilon: float) -> None:
        """Drop the boxes that cannot beat the best model by `epsilon`, and halve the others."""
        parts = np.array_split(self.centres, len(self.centres) // _BATCH + 1)
        floors = np.concatenate([self._visit(part) for part in parts])
        # A unit term moves no further than its angles do.
        slack = self.limit * np.linalg.norm(self.radii, axis=1).sum()
        alive = self.centres[np.maximum(floors - slack, 0) < self.error - epsilon]
        if not self.angles:
            self.centres = alive[:0]
            return
        widest = np.unravel_index(self.radii.argmax(), self.radii.shape)
        self.radii[widest] /= 2
        move = np.zeros_like(self.radii)
        move[widest] = self.radii[widest]
        self.centres = np.concatenate([alive - move, alive + move])

    def _visit(self, centres: HostArray) -> HostArray:
        """Keep the best model among the centres, and return a lower bound on each one's error."""
        self.visited += len(centres)
        cuts = np.cumsum([n - 1 for n in self.shape[:-2]], dtype=int)
        units = [_on_sphere(angles) for angles in np.split(centres, cuts, axis=2)]
        terms = units[0]
        for unit in units[1:]:
            terms = (terms[..., None] * unit[..., None, :]).reshape(len(centres), self.rank, -1)
        gram, target = terms @ terms.mT, terms @ self.matrix
        last, multipliers = _bounded_rows(gram, target, self.limit)
        errors = self.core_norm**2 + (last * (gram @ last - 2 * target)).sum(axis=(1, 2))
        if math.sqrt(max(errors[winner := errors.argmin()], 0)) < self.error:
            self.error = math.sqrt(max(errors[winner], 0))
            self.best = from_factors([part[winner].T for part in (*units, last)])
        # The Lagrangian dual bounds the constrained minimum from below, for any multipliers.
        free = np.linalg.solve(gram + multipliers[..., None] * np.eye(self.rank), target)
        dual = (free * target).sum(axis=(1, 2)) + self.limit**2 * multipliers.sum(axis=1)
        return np.asarray(np.sqrt(np.maximum(self.core_norm**2 - dual, 0)))


def _on_sphere(angles: HostArray) -> HostArray:
    """Map `(..., n - 1)` angles in [0, π] onto half of the unit sphere in n dimensions."""
    ones = np.ones((*angles.shape[:-1], 1))
    sines = np.cumprod(np.concatenate([ones, np.sin(angles)], axis=-1), axis=-1)
    return np.asarray(sines * np.concatenate([np.cos(angles), ones], axis=-1))


def _bounded_rows(gram: HostArray, target: HostArray, limit: float) -> tuple[HostArray, HostArray]:
    """Solve many least-squares problems with bounded rows; return the rows and the multipliers."""
    rank = gram.shape[1]
    rows = np.linalg.solve(gram + _JITTER * np.eye(rank), target)
    multipliers = np.zeros(gram.shape[:2])
    rows /= np.maximum(np.linalg.norm(rows, axis=2, keepdims=True) / limit, 1)
    for r in list(range(rank)) * 4:
        wanted = rows[:, r] + target[:, r] - (gram[:, r, None, :] @ rows)[:, 0]
        excess = np.maximum(np.linalg.norm(wanted, axis=1) / limit, 1)
        rows[:, r], multipliers[:, r] = wanted / excess[:, None], excess - 1
    return rows, multipliers + _JITTER
