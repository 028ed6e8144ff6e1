"""Tucker by alternating least squares, which serves gaps and nonnegative factors."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.algebra.products import grams, unit_columns
from polyad.multiway.tucker.model import Tucker, times
from polyad.multiway.tucker.sources import Source
from polyad.tensors.compression import mode_product, unfold

_FACTOR_PASSES, _CORE_STEPS = 3, 12
"""Inner iterations under nonnegativity. They are cheap beside the products with the data."""

_RIDGE = 1e-13
"""Keeps the normal equations regular where the data has a lower rank than was asked for."""


class TuckerSweeps:
    """Sweeps over the core and the factors, which are held in one vector.

    `complete` gives the tensor to fit from the present model, which fills its gaps. `total` is the
    squared norm of the observed entries. Only the factors of `modes` move, if those are given.
    """

    def __init__(
        self,
        complete: Callable[[Tucker], Source],
        like: Tucker,
        total: float,
        nonnegative: bool,
        modes: Sequence[int] | None = None,
    ) -> None:
        self.complete, self.total, self.nonnegative = complete, total or 1.0, nonnegative
        self._shapes = [part.shape for part in (like.core, *like.factors)]
        self._cuts = np.cumsum([math.prod(shape) for shape in self._shapes])[:-1]
        self._modes = modes

    def start(self, model: Tucker) -> HostArray:
        """Return a model as a point."""
        return np.concatenate([part.ravel() for part in (model.core, *model.factors)])

    def model(self, point: HostArray) -> Tucker:
        """Return views of a point's core and factors."""
        core, *factors = map(np.reshape, np.split(point, self._cuts), self._shapes)
        return Tucker(core, factors)

    def __call__(self, point: HostArray) -> tuple[HostArray, float]:
        if self.nonnegative:
            np.maximum(point, 0, out=point)
        source = self.complete(self.model(point.copy()))
        core, factors = self.model(point)
        squares = grams(factors)
        for mode in self._modes or range(core.ndim):
            part = source.project([None if j == mode else f for j, f in enumerate(factors)])
            weighed = times(core, [None if j == mode else g for j, g in enumerate(squares)])
            rows = unfold(core, mode)
            self._improve(
                factors[mode], unfold(weighed, mode) @ rows.T, unfold(part, mode) @ rows.T
            )
            squares[mode] = factors[mode].T @ factors[mode]
        overlap = mode_product(part, factors[mode], mode)
        if self._modes is None:
            core[...] = (_nonnegative_core if self.nonnegative else _core)(core, squares, overlap)
        explained = float(np.vdot(core, 2 * overlap - times(core, squares)))
        return point, (source.squares - explained) / self.total

    def _improve(self, factor: HostArray, normal: HostArray, product: HostArray) -> None:
        if not self.nonnegative:
            factor += (product - factor @ normal) @ _inverse(normal)
            return
        steps = 1 / (np.diag(normal) + _RIDGE * np.trace(normal) + 1e-300)
        for _ in range(_FACTOR_PASSES):
            for r, step in enumerate(steps):
                moved = factor[:, r] + step * (product[:, r] - factor @ normal[r])
                factor[:, r] = np.maximum(moved, 0)


def _inverse(normal: HostArray) -> HostArray:
    return np.linalg.inv(normal + (_RIDGE * np.trace(normal) + 1e-150) * np.eye(len(normal)))


def _core(core: HostArray, squares: list[HostArray], overlap: HostArray) -> HostArray:
    return np.asarray(core + times(overlap - times(core, squares), [*map(_inverse, squares)]))


def _nonnegative_core(core: HostArray, squares: list[HostArray], overlap: HostArray) -> HostArray:
    """Take accelerated steps of projected gradient, each entry under its own bound on curvature."""
    lengths = [np.sqrt(np.diag(own)) + 1e-15 for own in squares]
    bounds = [own @ (1 / length) * length for own, length in zip(squares, lengths, strict=True)]
    steps = 1 / (math.prod(np.ix_(*bounds)) + 1e-300)
    ahead = core
    for count in range(_CORE_STEPS):
        previous, core = core, np.maximum(ahead + steps * (overlap - times(ahead, squares)), 0)
        ahead = core + count / (count + 3) * (core - previous)
    return core


def nonnegative_starts(free: Tucker, rng: np.random.Generator) -> Iterator[Tucker]:
    """Yield nonnegative models near one with orthonormal factors.

    Each factor is turned so that a few extreme rows each belong to one column alone. That is exact
    where each true column has a row to itself. Later starts choose those rows partly by chance.
    """
    from scipy.linalg import qr

    chance = 0.0
    while True:
        factors = []
        for basis in free.factors:
            odds = np.exp(chance * rng.standard_normal(len(basis)))
            rows = qr(basis.T * odds, mode="r", pivoting=True)[1][: basis.shape[1]]
            turned = np.maximum(basis @ np.linalg.pinv(basis[rows]), 0)
            factors.append(unit_columns(turned + 0.01 * rng.random(basis.shape))[0])
        maps = [np.linalg.pinv(f) @ basis for f, basis in zip(factors, free.factors, strict=True)]
        core = np.maximum(times(free.core, maps), 0)
        yield Tucker(core + 0.01 * np.abs(free.core).mean(), factors)
        chance = 0.5


def normalized(model: Tucker) -> Tucker:
    """Return a nonnegative model with unit columns, those of the core's largest slices first."""
    factors, lengths = map(list, zip(*map(unit_columns, model.factors), strict=True))
    core = model.core * math.prod(np.ix_(*lengths))
    orders = [np.argsort(-np.linalg.norm(unfold(core, j), axis=1)) for j in range(core.ndim)]
    return Tucker(core[np.ix_(*orders)], [f[:, o] for f, o in zip(factors, orders, strict=True)])
