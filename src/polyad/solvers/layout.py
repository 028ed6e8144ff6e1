"""The unknowns of a CP model as one array, so that a step is a few batched products."""

from collections.abc import Collection, Sequence

import numpy as np

from polyad.algebra.cp import CP, from_factors, normalized
from polyad.algebra.namespace import Array, like, namespace, phases
from polyad.algebra.products import column_norms, pad_rows

LEAST_LENGTH = 1e-30
"""Added to the length of a column, so that one that is all zero can be divided by it."""


class Layout:
    """Maps a model to a `(blocks, n, R)` point and back.

    A block is a factor, padded with zero rows to the longest mode. The weights are measured in
    `unit` and spread evenly over the modes. Their signs go to the first mode that is not `held`.
    A symmetric model has a single block, and the signs of its weights stay as they start.
    """

    def __init__(
        self, start: CP, unit: float, symmetric: bool = False, held: Collection[int] = ()
    ) -> None:
        self.xp = xp = namespace(start.weights)
        self.shape, self.unit, self.symmetric = start.shape, unit, symmetric
        weights, factors = normalized(start)
        self.signs = phases(weights)
        self.sign_mode = next((j for j in range(len(factors)) if j not in held), 0)
        if not symmetric:
            factors[self.sign_mode] = factors[self.sign_mode] * self.signs
        lengths = (xp.abs(weights) / unit) ** (1 / len(factors))
        self.directions = self.stack(factors[:1] if symmetric else factors)
        self.start = self.directions * lengths
        self._flags: dict[tuple[int, ...], Array] = {}

    def stack(self, blocks: Sequence[Array]) -> Array:
        """Pad and stack one matrix a block."""
        rows = max(self.shape)
        if self.xp is np:  # in a third of the time, which counts in each product of a small step
            point = np.zeros((len(blocks), rows, blocks[0].shape[1]), np.result_type(*blocks))
            for place, block in zip(point, blocks, strict=True):
                place[: len(block)] = block
            return point
        return self.xp.concat([pad_rows(block, rows)[None, ...] for block in blocks], axis=0)

    def blocks(self, point: Array) -> list[Array]:
        """Undo `stack`."""
        return [point[mode, :n, :] for mode, n in enumerate(self.shape[: point.shape[0]])]

    def factors(self, point: Array) -> list[Array]:
        """Return a factor for every mode."""
        if self.symmetric:
            return [point[0, ...] * self.signs] + [point[0, ...]] * (len(self.shape) - 1)
        return self.blocks(point)

    def gather(self, per_mode: Sequence[Array]) -> Array:
        """Turn derivatives by each of `factors` into derivatives by the point."""
        if self.symmetric:
            return sum(per_mode[1:], per_mode[0] * self.signs)[None, ...]
        return self.stack(per_mode)

    def flags(self, modes: tuple[int, ...]) -> Array:
        """Return a `(blocks, 1, 1)` array of ones for the given modes and zeros elsewhere."""
        if modes not in self._flags:  # every step asks, and a device should get them once
            chosen = np.isin(range(self.start.shape[0]), modes)
            self._flags[modes] = like(chosen[:, None, None], self.start)
        return self._flags[modes]

    def balance(self, point: Array) -> Array:
        """Give each term the same length in every mode. The tensor stays as it is."""
        if self.symmetric:
            return point
        return point * balancing_scales(column_norms(point))[:, None, :]

    def model(self, point: Array) -> CP:
        """Return the model at a point, with unit columns."""
        weights, factors = from_factors(self.factors(point))
        if self.symmetric:
            return CP(weights * self.signs * self.unit, [factors[1]] * len(factors))
        return CP(weights * self.unit, factors)


def balancing_scales(lengths: Array) -> Array:
    """Return the multipliers that bring `(order, R)` lengths to each term's geometric mean."""
    lengths = lengths + LEAST_LENGTH
    return namespace(lengths).prod(lengths ** (1 / lengths.shape[0]), axis=0) / lengths
