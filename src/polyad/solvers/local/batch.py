"""Alternating least squares on many starts at once.

On a small core a sweep spends its time in Python, so that ten starts cost little more than two.
"""

import math
from collections.abc import Sequence

import numpy as np

from polyad.algebra.cp import CP, from_factors
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import grams, hadamard, pair_products, unit_columns, unpack_pairs
from polyad.solvers.base import CALL_COST, Fit, Problem, Run, Status
from polyad.solvers.layout import balancing_scales
from polyad.solvers.local.alternation import CEILING_GROWTH, FIRST_PUSH, PUSH_CUT, PUSH_GROWTH

_LEAST_RIDGE = 1e-9
"""Keeps the systems solvable where a term has died, or a row has few observed entries."""


class Batch:
    """Real NumPy models of one rank. A factor has the shape `(n, starts, R)`, in `problem.unit`.

    The method is that of `Alternation`, with an extrapolation of its own for each start.
    """

    def __init__(self, problem: Problem, starts: Sequence[CP], run: Run) -> None:
        self.problem, self.run = problem, run
        layouts = [problem.layout(start) for start in starts]
        by_start = [layout.factors(layout.start) for layout in layouts]
        self.fitted = [np.stack(factors, axis=1) for factors in zip(*by_start, strict=True)]
        self._constraints = {mode: c for c in problem.constraints for mode in c.modes}
        self._push, self._ceiling = np.full(len(starts), FIRST_PUSH), np.ones(len(starts))
        self.objective = np.full(len(starts), math.inf)
        """The squared residual of each start, with the penalty."""
        self._pushed, self._current = list(self.fitted), list(self.fitted)
        self._grams = list(map(self._gram, self.fitted))

    def keep(self, starts: HostArray) -> None:
        """Drop all starts but some."""
        for factors in (self.fitted, self._pushed, self._current):
            factors[:] = [factor.take(starts, axis=1) for factor in factors]
        self._grams = list(map(self._gram, self._pushed))
        self._push, self._ceiling = self._push[starts], self._ceiling[starts]
        self.objective = self.objective[starts]

    def fits(self, starts: HostArray) -> list[Fit]:
        """Return some of the models in the tensor's units, with errors good to half the digits."""
        problem, fits = self.problem, []
        for start in starts:
            weights, factors = from_factors([factor[:, start] for factor in self._current])
            cp = CP(weights * problem.unit, factors)
            squares = self.objective[start] * problem.fraction * problem.unit**2
            if problem.ridge:
                squares = problem.tensor.distance(cp) ** 2
            fits.append(Fit(cp, math.sqrt(max(squares, 0.0)), Status.ITERATION_LIMIT))
        return fits

    def congruences(self) -> HostArray:
        """Return the `(starts, R, starts, R)` products of the cosines between all terms."""
        units = [unit_columns(factor.reshape(len(factor), -1))[0] for factor in self._current]
        return np.reshape(hadamard(grams(units)), self.fitted[0].shape[1:] * 2)

    def lengths(self) -> HostArray:
        """Return the `(order, starts, R)` lengths of the vectors."""
        return np.sqrt([np.einsum("isr,isr->sr", f, f) for f in self.fitted])

    def balance(self) -> None:
        """Give each term one length in every mode, which sweeps under a ridge approach slowly."""
        scales = balancing_scales(self.lengths())
        for factors in (self.fitted, self._pushed):
            factors[:] = [factor * scale for factor, scale in zip(factors, scales, strict=True)]
        self._grams = list(map(self._gram, self._pushed))

    def replace_terms(self, flags: HostArray, factors: Sequence[HostArray]) -> None:
        """Put new columns, in the shape of the factors, in place of the flagged `(starts, R)`."""
        for old in (self.fitted, self._pushed):
            old[:] = [np.where(flags, new, f) for new, f in zip(factors, old, strict=True)]
        self._grams = list(map(self._gram, self._pushed))
        self.objective = np.where(flags.any(axis=1), math.inf, self.objective)

    def sweep(self, ridge: HostArray | float) -> None:
        """Refit every factor once, under a ridge that broadcasts to `(starts, R)`."""
        problem, tensor = self.problem, self.problem.tensor
        _, count, rank = self.fitted[0].shape
        shift = np.asarray(ridge + _LEAST_RIDGE)[..., None] * np.eye(rank)
        push, scale = self._push[:, None], 1 / (problem.unit * problem.fraction)
        flat = [factor.reshape(len(factor), -1) for factor in self._pushed]
        for mode, product in enumerate(tensor.sweep(flat)):
            normal = self._normal_matrices(mode) + shift
            product = np.multiply(product, scale, order="C").reshape(-1, count, rank)
            new = self._refit(mode, normal, product)
            pushed = new + push * (new - self.fitted[mode])
            if mode in self._constraints:
                pushed = self._constraints[mode].project_factor(pushed)
            self.fitted[mode], self._pushed[mode] = new, pushed
            flat[mode], self._grams[mode] = pushed.reshape(len(new), -1), self._gram(pushed)
        self._current = [*self._pushed[:-1], new]
        objective = problem.rank + np.einsum("isr,isr->s", _times(new, normal) - 2 * product, new)
        if np.any(ridge):
            squares = sum(np.einsum("isr,isr->sr", f, f) for f in self._current[:-1])
            objective += np.sum(ridge * squares, axis=1)
        self._adapt(objective)
        normals = tensor.weights.work * rank**2 if tensor.is_weighted else 0
        self.run.work += count * (3 * tensor.work * rank + normals) + 8 * CALL_COST

    def _gram(self, factor: HostArray) -> HostArray:
        """Return a factor's Gram matrices or, under weights, the pair products that they sum."""
        if self.problem.tensor.is_weighted:
            return np.asarray(pair_products(factor).reshape(len(factor), -1))
        return np.asarray(factor.transpose(1, 2, 0) @ factor.transpose(1, 0, 2))

    def _normal_matrices(self, mode: int) -> HostArray:
        """Return `(starts, R, R)` matrices, or under weights `(n, starts, R, R)`."""
        tensor, (_, count, rank) = self.problem.tensor, self.fitted[0].shape
        if not tensor.is_weighted:
            return np.asarray(math.prod(gram for j, gram in enumerate(self._grams) if j != mode))
        packed = tensor.weights.contract(self._grams, mode) / self.problem.fraction
        return np.asarray(unpack_pairs(packed.reshape(*packed.shape[:-1], count, -1), rank))

    def _refit(self, mode: int, normal: HostArray, product: HostArray) -> HostArray:
        if constraint := self._constraints.get(mode):
            return np.asarray(constraint.refit_factor(normal, product, self._pushed[mode]))
        if normal.ndim == 3:
            return _times(product, np.linalg.inv(normal))
        return np.linalg.solve(normal, product[..., None])[..., 0]

    def _adapt(self, objective: HostArray) -> None:
        rose = objective > self.objective
        push = np.minimum(self._ceiling, PUSH_GROWTH * self._push)
        ceiling = np.minimum(1.0, CEILING_GROWTH * self._ceiling)
        if rose.any():
            pairs = zip(self.fitted, self._pushed, strict=True)
            self._pushed = [np.where(rose[:, None], fitted, pushed) for fitted, pushed in pairs]
            self._grams[1:] = map(self._gram, self._pushed[1:])  # the first is refitted first
            push[rose], ceiling[rose] = self._push[rose] / PUSH_CUT, self._push[rose]
        self._push, self._ceiling, self.objective = push, ceiling, objective


def _times(rows: HostArray, matrices: HostArray) -> HostArray:
    """Multiply `(n, starts, R)` rows by a symmetric matrix for each start, or for each row too."""
    if matrices.ndim == 4:
        return np.asarray(np.einsum("isrt,ist->isr", matrices, rows))
    out = np.empty_like(rows)
    np.matmul(rows.transpose(1, 0, 2), matrices, out=out.transpose(1, 0, 2))
    return out
