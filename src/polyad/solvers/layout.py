"""The unknowns of a CP model as one array, so that a step is a few batched products."""

from collections.abc import Sequence

from polyad.algebra.cp import CP, from_factors, normalized
from polyad.algebra.namespace import Array, namespace
from polyad.algebra.products import column_norms, pad_rows
from polyad.solvers.base import Problem


class Layout:
    """Maps a model to a `(blocks, n, R)` point and back.

    A block is a factor, padded with zero rows to the longest mode. The weights are measured in
    `problem.unit` and spread evenly over the modes. A symmetric model has a single block, and the
    signs of its weights stay as they start.
    """

    def __init__(self, problem: Problem, start: CP) -> None:
        self.xp = xp = namespace(start.weights)
        self.shape = start.shape
        self.unit = problem.unit
        self.symmetric = problem.symmetric
        weights, factors = normalized(start)
        self.signs = xp.copysign(xp.ones_like(weights), weights)
        if not self.symmetric:
            held = {*problem.nonnegative, *problem.fixed_modes}
            mode = next((j for j in range(len(factors)) if j not in held), 0)
            factors[mode] = factors[mode] * self.signs
        lengths = (xp.abs(weights) / self.unit) ** (1 / len(factors))
        self.directions = self.stack(factors[:1] if self.symmetric else factors)
        self.start = self.directions * lengths

    def stack(self, blocks: Sequence[Array]) -> Array:
        """Pad and stack one matrix a block."""
        rows = max(self.shape)
        return self.xp.concat([pad_rows(block, rows)[None, ...] for block in blocks], axis=0)

    def factors(self, point: Array) -> list[Array]:
        """Return a factor for every mode."""
        if self.symmetric:
            return [point[0, ...] * self.signs] + [point[0, ...]] * (len(self.shape) - 1)
        return [point[mode, :n, :] for mode, n in enumerate(self.shape)]

    def gather(self, per_mode: Sequence[Array]) -> Array:
        """Turn derivatives by each of `factors` into derivatives by the point."""
        if self.symmetric:
            return sum(per_mode[1:], per_mode[0] * self.signs)[None, ...]
        return self.stack(per_mode)

    def balance(self, point: Array) -> Array:
        """Give each term the same length in every mode. The tensor stays as it is."""
        if self.symmetric:
            return point
        norms = column_norms(point) + 1e-30
        common = self.xp.prod(norms ** (1 / len(self.shape)), axis=0)
        return point * (common / norms)[:, None, :]

    def model(self, point: Array) -> CP:
        """Return the model at a point, with unit columns."""
        weights, factors = from_factors(self.factors(point))
        if self.symmetric:
            return CP(weights * self.signs * self.unit, [factors[1]] * len(factors))
        return CP(weights * self.unit, factors)
