"""The Gram matrix H of the terms' tangent spaces, and the condition number that it gives.

The unknowns are stacked `(rows, R)` moves of the unit factors. A term's length is carried by the
first mode, so H is the identity on the moves along a column in the other modes.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from polyad.algebra.caching import cached_property
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import hadamard
from polyad.certificates.evidence import CALL, MARGIN, Budget, gram, proven_cholesky, shortened
from polyad.runtime.threads import serial_blas
from polyad.tensors.array_weights import DenseWeights
from polyad.tensors.weights import Gramian, UnitWeights

SINGULAR = 1e-13
"""Eigenvalues of H below this are rounding error."""

_CONDITION = "the condition number"

_ALL_EIGENVALUES = 300
_FACTORISED = 1500
"""Up to the first size of H all its eigenvalues take milliseconds, and up to the second a
Cholesky factor does. A larger one is never formed for the condition number."""

_FEWEST_STEPS = 20
_MOST_STEPS = 400
_SETTLED = 1e-5
"""The steps towards the least eigenvalue, and the residual that gives it to two digits."""

_PRECONDITIONER_RIDGE = 1e-6
"""Keeps the preconditioner finite where terms coincide. It has no effect on the answer."""

SERIAL_RANK = 300
"""Below this rank a product with H is too small to share between threads."""


class Terracini:
    """H for unit factors: over all entries, or over those that `gaps` observes.

    Without gaps a mode longer than the rank is shortened, and `outside` counts the rows that it
    lost. For symmetric terms there is one block, which moves all modes together.
    """

    def __init__(
        self, factors: Sequence[HostArray], symmetric: bool, gaps: DenseWeights | None = None
    ) -> None:
        self.gaps, self.symmetric = gaps, symmetric
        self.factors = list(factors) if gaps else [shortened(factor) for factor in factors]
        self.order = len(factors)
        self.rank = factors[0].shape[1]
        self.dtype = np.result_type(*factors)
        # Transposed, which for complex factors is the form that multiplies a move from the right.
        self.grams = [gram(factor).T for factor in self.factors]
        self.blocks = self.factors[:1] if symmetric else self.factors
        self.outside = [len(old) - len(new) for old, new in zip(factors, self.blocks, strict=False)]
        ends = list(itertools.accumulate(map(len, self.blocks), initial=0))
        self.rows = [slice(*pair) for pair in itertools.pairwise(ends)]
        self.size = ends[-1] * self.rank
        self.normals = [hadamard(self.grams, mode) for mode in range(len(self.blocks))]
        self._lost = [n for n, outside in zip(self.normals, self.outside, strict=True) if outside]
        self.length = sum(map(len, factors))

    @cached_property
    def _pairs(self) -> dict[tuple[int, int], HostArray]:
        pairs = itertools.combinations(range(2 if self.symmetric else self.order), 2)
        found = {(a, b): hadamard(self.grams, a, b) for a, b in pairs}
        return found | {(b, a): product for (a, b), product in found.items()}

    @cached_property
    def _gramian(self) -> Gramian:
        return (self.gaps or UnitWeights(list(map(len, self.factors)))).gramian(self.factors)

    def condensed(self) -> "Terracini":
        """Return a smaller H with the same eigenvalues, where all slices have the same gaps.

        Turned so that the factor has only R rows, the rest of that mode is like any one zero row.
        """
        shared = self.gaps.shared if self.gaps and not self.symmetric else None
        if not (self.gaps and shared) or len(self.factors[shared.mode]) <= self.rank + 1:
            return self
        factors, rows = list(self.factors), np.arange(self.rank + 1)
        factors[shared.mode] = np.pad(shortened(factors[shared.mode]), ((0, 1), (0, 0)))
        small = Terracini(factors, False, DenseWeights(self.gaps.array.take(rows, shared.mode)))
        small.length = self.length  # the rounding of the long sums is still in it
        return small

    def gauge(self, moves: HostArray) -> HostArray:
        """Map `(..., rows, R)` orthonormal coordinates to moves of the factors, in place.

        The map is symmetric, so it also takes a gradient to these coordinates.
        """
        for mode, (rows, factor) in enumerate(zip(self.rows, self.blocks, strict=True)):
            block = moves[..., rows, :]
            if mode or self.symmetric:
                along = factor * np.einsum("...ir,ir->...r", block, factor.conj())[..., None, :]
                block -= along
            if self.symmetric:
                block[...] = block / math.sqrt(self.order) + along / self.order
        return moves

    def gather(self, per_mode: Sequence[HostArray]) -> HostArray:
        """Turn a derivative for each mode into one for the stacked blocks."""
        return np.sum(per_mode, axis=0) if self.symmetric else np.vstack(per_mode)

    def product(self, vector: HostArray) -> HostArray:
        """Return H times a vector, in O(R²·rows) without gaps."""
        given = vector.reshape(-1, self.rank)
        gauged = self.gauge(given.copy())
        if self.symmetric and not self.gaps:  # every mode has the same image
            cross = (self.order - 1) * self._pairs[0, 1] * (gauged.T @ self.blocks[0].conj())
            image = self.order * (gauged @ self.normals[0] + self.blocks[0] @ cross)
        else:
            moves = [gauged[rows] for rows in self.rows]
            image = self.gather(self._gramian(moves * (self.order // len(moves))))
        return (self.gauge(image) + (0 if self.symmetric else given - gauged)).ravel()

    @property
    def product_cost(self) -> float:
        """The operations of one `product`."""
        passes = 12.0 * self.gaps.work * self.rank if self.gaps else 0.0
        return float(10.0 * self.size * self.rank + 60.0 * self.size + passes + 3 * CALL)

    def precondition(self, vector: HostArray) -> HostArray:
        """Apply a rough inverse of H: that of its diagonal blocks without gaps."""
        given = vector.reshape(-1, self.rank)
        pairs = zip(self.rows, self._inverse_normals, strict=True)
        return np.vstack([given[rows] @ inverse for rows, inverse in pairs]).ravel()

    @cached_property
    def _inverse_normals(self) -> list[HostArray]:
        ridge = _PRECONDITIONER_RIDGE * np.eye(self.rank)
        return [np.linalg.inv(normal + ridge) for normal in self.normals]

    @property
    def matrix_cost(self) -> float:
        """The operations of forming and factorising H."""
        passes = self.order**2 * self.gaps.work * (self.rank**2 + 100.0) if self.gaps else 0.0
        copies = self.order**2 if self.gaps and self.symmetric else 1
        return float(self.size**3 / 3 + 1200.0 * copies * self.size**2 + passes)

    def matrix(self) -> HostArray:
        """Return H."""
        # `gauge` acts on rows, which in the conjugate of H are the columns of H itself.
        matrix: HostArray = self._ungauged().conj().reshape(self.size, -1, self.rank)
        matrix = np.ascontiguousarray(self.gauge(matrix).reshape(self.size, -1).T).conj()
        matrix = self.gauge(matrix.reshape(self.size, -1, self.rank)).reshape(self.size, -1).conj()
        by_term = matrix.reshape(-1, self.rank, self.size // self.rank, self.rank)
        for rows, factor in zip(self.rows[1:], self.blocks[1:], strict=True):
            for r in range(self.rank):
                by_term[rows, r, rows, r] += np.outer(factor[:, r], factor[:, r].conj())
        return matrix

    def _ungauged(self) -> HostArray:
        if self.gaps:
            full = np.asarray(self.gaps.matrix(self.factors))
            tied = (self.order, self.size) * 2
            return np.asarray(full.reshape(tied).sum(axis=(0, 2))) if self.symmetric else full
        matrix = np.zeros((self.size // self.rank, self.rank) * 2, self.dtype)
        for a, b in itertools.product(range(len(self.blocks)), repeat=2):
            block = matrix[self.rows[a], :, self.rows[b], :]
            if a != b or self.symmetric:
                pair = self._pairs[a, b] if a != b else (self.order - 1) * self._pairs[0, 1]
                right = pair.T[:, None, :] * self.blocks[b].conj().T[:, :, None]
                np.multiply(self.blocks[a][:, None, None, :], right, out=block)
            for i in range(len(block) if a == b else 0):
                block[i, :, i, :] += self.normals[a].T
        matrix *= self.order if self.symmetric else 1
        return matrix

    def least_eigenvalue(self, budget: Budget) -> tuple[float, bool]:
        """Return 1/κ², and whether it is accurate; if not, it is too large."""
        if not budget.allows(4.0 * len(self._lost) * self.rank**3, _CONDITION):
            return 1.0, False
        value, accurate = self._least_inside(budget)
        value = min([value, 1.0, *(np.linalg.eigvalsh(normal)[0] for normal in self._lost)])
        return (float(value), accurate) if value > SINGULAR else (SINGULAR, False)

    def _least_inside(self, budget: Budget) -> tuple[float, bool]:
        start = np.random.default_rng(0).standard_normal(self.size).astype(self.dtype)
        if self.size <= _FACTORISED and budget.allows(self.matrix_cost, _CONDITION):
            is_large = self.size > _ALL_EIGENVALUES
            factor = proven_cholesky(self.matrix().conj(), self.length) if is_large else None
            if factor is None:
                return float(np.linalg.eigvalsh(self.matrix())[0]), True
            inverse = self.operator(
                lambda v: scipy.linalg.cho_solve((factor, True), v, check_finite=False)
            )
            vector = eigsh(inverse, 1, v0=start, tol=MARGIN)[1][:, 0]
            return float(np.vdot(vector, self.product(vector)).real), True
        steps = int(min(budget.left / (4 * self.product_cost), _MOST_STEPS))
        if not budget.allows(4 * max(steps, _FEWEST_STEPS) * self.product_cost, _CONDITION):
            return 1.0, False
        with serial_blas(self.rank < SERIAL_RANK):
            return self._least_rayleigh_quotient(start, steps), False

    def _least_rayleigh_quotient(self, start: HostArray, steps: int) -> float:
        """Return an upper bound on the least eigenvalue, by locally optimal conjugate gradients.

        SciPy's `lobpcg` warns when it stops short, which is expected here and cannot be turned off.
        """
        basis = start[:, None] / np.linalg.norm(start)
        images = self.product(basis[:, 0])[:, None]
        for _ in range(steps):
            values, vectors = np.linalg.eigh(basis.conj().T @ images)
            # Keep the best vector and the one before it, which came first in the basis.
            kept = np.linalg.qr(np.column_stack([vectors[:, 0], np.eye(len(values))[0]]))[0]
            basis, images = basis @ kept, images @ kept
            residual = images[:, 0] - values[0] * basis[:, 0]
            if np.linalg.norm(residual) < _SETTLED:
                break
            direction = self.precondition(residual)
            for _ in range(2):  # once is not enough where the direction is nearly in the span
                direction -= basis @ (basis.conj().T @ direction)
                direction /= np.linalg.norm(direction)
            basis = np.column_stack([basis, direction])
            images = np.column_stack([images, self.product(direction)])
        return float(values[0])

    def operator(self, function: object) -> LinearOperator:
        """Wrap a function of a vector for SciPy's iterative solvers."""
        return LinearOperator((self.size, self.size), matvec=function, dtype=self.dtype)

    def proves_above(self, floor: float, budget: Budget) -> bool:
        """Whether a Cholesky factorisation proves every eigenvalue to be above `floor`."""
        return budget.allows(self.matrix_cost, "the proof of local uniqueness") and all(
            proven_cholesky(matrix, self.length, floor) is not None
            for matrix in (*map(np.copy, self._lost), self.matrix())
        )
