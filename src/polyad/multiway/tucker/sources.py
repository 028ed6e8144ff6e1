"""What a Tucker fit asks of any kind of tensor: its products with some bases, and a residual."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from polyad.algebra.cp import placed_like
from polyad.algebra.namespace import HostArray, to_host
from polyad.multiway.tucker.model import Tucker, all_combinations, as_terms, times
from polyad.runtime.limits import require_memory
from polyad.tensors.base import Tensor
from polyad.tensors.blocked import BlockedTensor, along, of_rows
from polyad.tensors.compression import Projector, project
from polyad.tensors.dense import BLOCK, CHEAP_COPY, DenseTensor
from polyad.tensors.sparse import SparseTensor
from polyad.tensors.weighted import WeightedArray

Bases = Sequence[HostArray | None]


class Source(NamedTuple):
    """A complete tensor, known by its projections."""

    project: Projector
    shape: tuple[int, ...]
    squares: float
    """The squared norm, with whatever a compression has left out."""
    is_dense: bool = True
    """If not, `project` may leave only one mode without a basis."""


def source_of(tensor: Tensor) -> Source:
    """Return a tensor that has no gaps as a source."""
    if isinstance(tensor, SparseTensor) and math.prod(tensor.shape) <= CHEAP_COPY:
        tensor = DenseTensor(tensor.entries())
    is_dense = tensor.array is not None or isinstance(tensor, BlockedTensor)
    return Source(partial(_projected, tensor), tensor.shape, tensor.magnitude**2, is_dense)


def model_source(model: Tucker, squares: float) -> Source:
    """Return a model, such as a compression of a tensor with that squared norm, as a source."""

    def projected(bases: Bases) -> HostArray:
        pairs = zip(bases, model.factors, strict=True)
        return times(model.core, [f if basis is None else basis.T @ f for basis, f in pairs])

    return Source(projected, model.shape, squares)


def filled(tensor: Tensor, model: Tucker, step: float = 1.0) -> Source:
    """Return the model plus `step` times its residual: at 1, the tensor with its gaps filled."""
    residual, own = source_of(residual_of(tensor, model)), model_source(model, 0.0)
    overlap = own.project(model.factors) + 2 * step * residual.project(model.factors)
    squares = float(np.vdot(model.core, overlap)) + step**2 * residual.squares

    def projected(bases: Bases) -> HostArray:
        return np.asarray(own.project(bases) + step * residual.project(bases))

    return Source(projected, tensor.shape, squares, residual.is_dense)


def slice_squares(tensor: Tensor, model: Tucker, mode: int) -> HostArray:
    """Return the sum of the squared residuals in each slice along a mode, entry by entry."""
    if isinstance(tensor, BlockedTensor):

        def on_piece(rows: slice, piece: Tensor) -> HostArray:
            return slice_squares(piece, Tucker(model.core, of_rows(model.factors, rows)), mode)

        return along(mode, tensor.over_pieces, on_piece)
    if (entries := tensor.leading_entries()) is None:
        return tensor.slice_losses(lambda x, m: (x - m) ** 2, as_terms(model), mode)
    (values, weights), sums = entries, []
    others = tuple(j for j in range(tensor.order) if j != mode)
    step = max(BLOCK // math.prod(tensor.shape[1:]), 1)
    for start in range(0, tensor.shape[0], step):
        rows = slice(start, min(start + step, tensor.shape[0]))
        residual = times(model.core, of_rows(model.factors, rows)) - to_host(values[rows, ...])
        residual *= residual if weights is None else residual * to_host(weights[rows, ...])
        sums.append(residual.sum(axis=others))
    return np.sum(sums, axis=0) if mode else np.concatenate(sums)


def residual_of(tensor: Tensor, model: Tucker) -> Tensor:
    """Return the tensor less a model, with zeros in the gaps."""
    if not isinstance(tensor, WeightedArray):
        return tensor.minus(placed_like(as_terms(model), tensor.prototype))
    residual = to_host(tensor.values) - model.to_tensor()
    residual *= to_host(tensor.entry_weights)
    return DenseTensor(residual)


def _projected(tensor: Tensor, bases: Bases) -> HostArray:
    if tensor.array is not None:
        return to_host(project(tensor.array, bases))
    if isinstance(tensor, BlockedTensor):
        return tensor.project(bases)
    mode = next((j for j, basis in enumerate(bases) if basis is None), None)
    if mode is None:
        return np.asarray(
            project(_projected(tensor, [None, *bases[1:]]), [bases[0]] + [None] * (len(bases) - 1))
        )
    ranks = [basis.shape[1] for basis in bases if basis is not None]
    what = f"a Tucker model of shape {tensor.shape}"
    require_memory(24.0 * math.prod(ranks) * sum(tensor.shape), what, "lower the ranks")
    factors = all_combinations(bases, mode)
    factors[mode] = np.zeros((tensor.shape[mode], math.prod(ranks)))
    return np.asarray(np.moveaxis(tensor.mttkrp(factors, mode).reshape(-1, *ranks), 0, mode))
