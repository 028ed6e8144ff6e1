"""Problems with nearly the same terms, among many of which a search is quicker or surer."""

import math
from collections.abc import Iterator
from dataclasses import replace

from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, conj, eye, inner, namespace
from polyad.solvers.base import Problem
from polyad.solvers.compressed import Compressed
from polyad.solvers.search.race import MANY_TERMS
from polyad.tensors.base import Tensor
from polyad.tensors.compression import mode_product, unfold
from polyad.tensors.dense import DenseTensor
from polyad.tensors.weighted import WeightedArray

_ROUNDS, _FLOOR = 4, 0.01
"""Rounds of whitening, each of which goes half the way. Directions under this share of the mean
energy are hardly stretched further, since they may be noise."""


def whitened(problem: Problem) -> Compressed:
    """Stretch each mode of an overcomplete array, until all its directions have the same energy.

    Such maps keep the terms apart as they are, but take away what they have in common. Terms that
    are alike, as positive ones are, then become as easy to find as unrelated ones.
    """
    data = problem.tensor.array
    if data is None or problem.ridge or problem.rank <= max(MANY_TERMS, *data.shape):
        return with_gaps_filled(problem)
    xp, data = namespace(data), data / problem.tensor.magnitude
    back = [eye(n, data) for n in data.shape]
    back[0] = back[0] * problem.tensor.magnitude
    for mode in list(range(data.ndim)) * _ROUNDS:
        matrix = unfold(data, mode)
        energies, directions = xp.linalg.eigh(matrix @ conj(matrix).T)
        lengths = (energies / xp.mean(energies) + _FLOOR) ** 0.25
        data = mode_product(data, directions / lengths, mode)
        back[mode] = back[mode] @ (directions * lengths)
    tensor = DenseTensor(data, problem.tensor.prototype.dtype)
    return Compressed(Problem(tensor, problem.rank), back)


def with_gaps_filled(problem: Problem) -> Compressed:
    """Let the model fill the gaps of an array, which spares each row a system of its own."""
    tensor = problem.tensor
    is_masked = isinstance(tensor, WeightedArray) and tensor.weights.total == tensor.observed
    # From half of the entries on, `_Filled` would overshoot by more than it corrects.
    if not (is_masked and 0.5 < problem.fraction < 1 and problem.rank > MANY_TERMS):
        return Compressed(problem)
    assert isinstance(tensor, WeightedArray)
    filled = _Filled(tensor.values, tensor.entry_weights / problem.fraction, problem)
    return Compressed(problem if problem.ridge else replace(problem, tensor=filled))


class _Filled(DenseTensor):
    """The model of the last sweep, plus its residual scaled up for the gaps (over-relaxed EM).

    The gradient there is that of the observed entries. `norm` follows the filling, and `magnitude`
    stays, so that the problem keeps its unit. One descent at a time may use it.
    """

    def __init__(self, values: Array, gains: Array, problem: Problem) -> None:
        super().__init__(values * gains, values.dtype)
        self._values, self._gains, self._problem = values, gains, problem
        self.magnitude = problem.unit * math.sqrt(problem.rank)

    def sweep(self, factors: list[Array], step: int = 1) -> Iterator[Array]:
        model = CP(self.xp.ones_like(factors[0][0, :]) * self._problem.unit, factors).to_tensor()
        self.array = model + self._gains * (self._values - model)
        self.norm = math.sqrt(inner(self.array, self.array))
        return super().sweep(factors, step)

    def minus(self, cp: CP) -> Tensor:
        return DenseTensor(self._gains * (self._values - cp.to_tensor()))

    def in_single_precision(self) -> Tensor:
        values, gains = (DenseTensor(a).in_single_precision() for a in (self._values, self._gains))
        if values.prototype.dtype != gains.prototype.dtype:
            return self
        return _Filled(values.array, gains.array, self._problem)

    small_core = None
