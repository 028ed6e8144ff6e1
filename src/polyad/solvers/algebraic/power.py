"""Whitening, then the orthogonal tensor power method with restarts and deflation."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from polyad.algebra.cp import select_terms
from polyad.algebra.namespace import HostArray, like, to_host
from polyad.algebra.products import leading_eigenpairs, unit_columns
from polyad.solvers.base import ROUNDINGS, Fit, Problem, Run, Solver, Status
from polyad.solvers.compressed import dense_core
from polyad.solvers.terms import rank1_updates, reweighted
from polyad.tensors.compression import project
from polyad.tensors.dense import DenseTensor

_FIRST_STEPS = 8
"""Every restart takes this many steps, after which quadratic convergence shows the best."""

_AT_REST = 1e-11
"""A vector that moves less than this in a step is a fixed point."""

_STRETCHES, _DEFINITE, _STRETCH_FLOOR = 200, 0.5, 0.2
"""Whitening: the most rounds, the least eigenvalue that ends them, and a cap on one stretch."""


@dataclass(frozen=True, kw_only=True)
class Power(Solver):
    """For symmetric tensors whose components are linearly independent, so at most d of them.

    The tensor is whitened by a positive definite combination of its slices, which makes the
    components orthogonal. Each is then a fixed point that is reached quadratically.

    Parameters
    ----------
    n_starts : int
        The restarts for each component.
    max_iter : int
        The most power steps for each component.

    Examples
    --------
    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((8, 8, 8), 6, symmetric=True, random_state=0)
    >>> result = polyad.decompose(tensor, 6, solver="power", symmetric=True, random_state=0)
    >>> result.relative_error < 1e-10
    True
    """

    name: ClassVar[str] = "power"
    _features = frozenset({"symmetric"})
    n_starts: int = 16
    max_iter: int = 200

    def _check(self, problem: Problem) -> None:
        super()._check(problem)
        if problem.tensor.order < 3:
            raise self._refuse("needs an order of 3 or more")
        if problem.rank > (size := min(problem.tensor.shape)):
            raise self._refuse(
                f"cannot go past the dimension {size}, and the rank is {problem.rank}"
            )

    def _solve(self, problem: Problem, run: Run) -> Fit:
        problem = self._symmetric(problem)
        small, core = dense_core(self, problem, problem.rank, run)
        data = to_host(core.array).astype(float) / core.norm
        whitener = _whitener(data, problem.rank)
        if whitener is None:
            raise self._refuse(
                f"found no positive definite combination of slices: the tensor does not have "
                f"{problem.rank} linearly independent components that stand out from its noise"
            )
        run.record("whiten", small.problem.relative(0.0))
        vectors, status = self._deflate(DenseTensor(project(data, [whitener] * core.order)), run)
        factor = like(unit_columns(np.linalg.pinv(whitener).T @ vectors)[0], core.prototype)
        cp = small.expand(reweighted(small.problem, [factor] * core.order))
        return run.finish("power", problem, Fit(cp, problem.tensor.distance(cp), status))

    def _deflate(self, tensor: DenseTensor, run: Run) -> tuple[HostArray, Status]:
        """Return the fixed points of an orthogonal tensor, strongest first, as columns."""
        vectors: list[HostArray] = []
        status = Status.CONVERGED
        while len(vectors) < tensor.shape[0] and not (vectors and run.expired):
            starts = tensor.starts(self.n_starts, run.rng)
            runs = rank1_updates(tensor, starts, min(self.max_iter, _FIRST_STEPS), symmetric=True)
            term = select_terms(runs, [np.abs(runs.weights).argmax()])
            for _ in range(_FIRST_STEPS, self.max_iter):
                before = term.factors[0]
                term = rank1_updates(tensor, term.factors, 1, True)
                if (
                    min(np.abs(term.factors[0] - sign * before).max() for sign in (1, -1))
                    < _AT_REST
                ):
                    break
            else:
                status = Status.ITERATION_LIMIT
            vectors.append(term.factors[0])
            tensor = DenseTensor(tensor.array - term.to_tensor())
        return np.hstack(vectors), status if len(vectors) == tensor.shape[0] else Status.TIME_LIMIT


def _whitener(data: HostArray, rank: int) -> HostArray | None:
    """Return a `(d, rank)` matrix that turns a combination of the slices into the identity.

    The slices span the matrices a aᵀ. Take the combination nearest the identity, stretch the
    directions in which it falls short, and repeat until it is well inside the definite ones.
    """
    unfolding = data.reshape(len(data), -1)
    values, whitener = leading_eigenpairs(unfolding @ unfolding.T, rank)
    if values[-1] < ROUNDINGS * np.finfo(float).eps * values[0]:
        return None
    slices = project(data, [whitener] * data.ndim).reshape(rank**2, -1)
    span = np.linalg.svd(slices, full_matrices=False)[0][:, :rank].T.reshape(rank, rank, rank)
    for _ in range(_STRETCHES):
        flat = span.reshape(rank, -1).T
        nearest = flat @ np.linalg.lstsq(flat, np.eye(rank).ravel())[0]
        values, vectors = np.linalg.eigh(nearest.reshape(rank, rank))
        definite = values[0] > _DEFINITE
        step = vectors / np.sqrt(values if definite else np.maximum(values, 0) + _STRETCH_FLOOR)
        whitener, span = whitener @ step, step.T @ span @ step
        if definite:
            return np.asarray(whitener)
    return None
