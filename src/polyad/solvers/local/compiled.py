"""Sweeps on a small core, where an array operation would cost more to issue than to do."""

import math
from typing import Self

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, HostArray
from polyad.runtime.padding import zeros
from polyad.solvers.base import CALL_COST, Problem, Run
from polyad.solvers.local.alternation import ArraySweeps, Sweeps

_LOOP_COST = 5
"""A compiled loop takes as long for a term and an entry as BLAS does for so many products."""

_MOST_WORK, _MOST_RANK = 80 * CALL_COST, 64
"""Beyond this work in a sweep, or this rank, BLAS gains more than the calls to it cost."""


def compiled_work(problem: Problem, rank: int) -> float:
    """Return the work of a compiled sweep: contractions of values and weights, and the solves."""
    tensor, pairs = problem.tensor, rank * (rank + 1) // 2
    by_row = tensor.is_weighted or problem.constraints  # each row has a system of its own
    rows = sum(tensor.shape)
    solves = pairs * (4 * rows + rank * (rows // 12 if by_row else 2))  # in short, slow loops
    return _LOOP_COST * (rank * tensor.work + pairs * tensor.weights.work + 4 * solves)


def compiles(problem: Problem, rank: int) -> bool:
    """Whether the kernel can serve a problem with so many terms, and is the quicker."""
    is_served = not problem.symmetric and all(c.name == "nonnegative" for c in problem.constraints)
    is_small = rank <= _MOST_RANK and compiled_work(problem, rank) <= _MOST_WORK
    return is_served and is_small and problem.tensor.small_core is not None


def sweeps(problem: Problem, start: CP, run: Run, *, tol: float = 0, ridge: float = 0) -> Sweeps:
    """Begin alternating least squares, in the quicker form."""
    kind = CompiledSweeps if compiles(problem, start.rank) else ArraySweeps
    return kind(problem, start, run, tol=tol, ridge=ridge)


def short_sweeps(problem: Problem, start: CP, run: Run, tol: float) -> Sweeps:
    """Begin compiled sweeps, with so many in a step that it outweighs the calls around it."""
    stride = math.ceil(CALL_COST / compiled_work(problem, start.rank))
    descent = CompiledSweeps(problem, start, run, tol=tol / stride)
    descent.stride = stride
    return descent


class CompiledSweeps(Sweeps):
    """Sweeps for real NumPy tensors, free or nonnegative, that release the GIL."""

    stride = 1
    """The steps that count as one. It may converge after any of them."""

    def _begin(self, factors: list[Array]) -> None:
        from polyad.solvers.kernels.rows import BLOCK, scratch_rows  # loads Numba
        from polyad.solvers.kernels.sweeps import Arrays

        core, shape = self.problem.tensor.small_core, self.problem.tensor.shape
        assert core is not None
        order, rank, longest = len(shape), factors[0].shape[1], max(shape)
        pairs, count = rank * (rank + 1) // 2, core.weights.shape.max()
        rows = zeros(longest, (3 + 4 * order) * rank)[0].reshape(3 + 4 * order, rank, -1)
        normals = zeros(count, (2 + order) * pairs)[0].reshape(2 + order, pairs, -1)
        fitted, pushed, best, small = copies = rows[3:].reshape(4, order, rank, -1)
        for mode, factor in enumerate(factors):
            copies[:, mode, :, : len(factor)] = factor.T
        self.best = [factor[:, :n].T for factor, n in zip(best, shape, strict=True)]
        masked, optimum = zeros(BLOCK, *scratch_rows(rank))
        self._arrays = Arrays(
            fitted,
            pushed,
            best,
            small,
            pairs=normals[2:],
            partial_values=zeros(core.values.width, rank)[0],
            partial_weights=zeros(core.weights.width, pairs)[0],
            rows=rows[:3],
            normal=normals[:2],
            masked=masked,
            optimum=optimum,
            lengths=np.array(shape, np.int64),
            is_nonnegative=np.array([j in self.problem.nonnegative for j in range(order)]),
        )
        self._core = core

    def advance(self, steps: int) -> Self:
        self._sweep(np.zeros(steps * self.stride * self.sweeps))
        return self

    def _sweep(self, fading: HostArray) -> None:
        from polyad.solvers.kernels.sweeps import descend

        if self.converged or self.run.expired or not len(fading):
            return
        problem, limits = self.problem, (float(self.tol), self._floor)
        scales = 1 / (problem.unit * problem.fraction), 1 / problem.fraction, float(problem.rank)
        progress, done = descend(
            self._core,
            self._arrays,
            self._progress,
            fading,
            self.ridge,
            self.sweeps,
            limits,
            scales,
        )
        self._note(progress)
        self.run.work += done * compiled_work(problem, self.best[0].shape[1]) + 2 * CALL_COST
