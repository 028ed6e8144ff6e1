"""Turn whatever a caller passes as a tensor into one that solvers can use."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from polyad.algebra.cp import CP, as_cp, safely_normalized
from polyad.algebra.namespace import is_complex, namespace, writable_kind
from polyad.inputs.arrays import from_array
from polyad.inputs.checked import Input, Reading, power_of_two
from polyad.inputs.given import Given
from polyad.inputs.sparse import densified, from_sparse, is_sparse
from polyad.moments.base import Moment, moment_tensor
from polyad.runtime.limits import check_shape, require_memory
from polyad.tensors.factored import FactoredTensor
from polyad.tensors.labelled import numbered_axes

_SEARCH_WIDTH, _FACTOR_COPIES, _GRAM_COPIES, _ROW_GRAM_COPIES = 1.5, 20, 12, 4
"""What a search holds at its peak: this many times the rank in terms, and so many copies of their
factors, of their Gram matrices and, with weights, of a Gram matrix for each row."""


def prepare(
    tensor: Given,
    rank: int,
    symmetric: bool | Collection[Collection[int]] = False,
    whole_modes: Collection[int] = (),
    loss: str = "gaussian",
) -> Input:
    """Check a tensor of any kind. Slices without data are set aside, except in `whole_modes`."""
    data, mask, weights, axes, absent, selections = tensor
    reading = Reading(axes, symmetric, whole_modes, loss)
    if mask is not None and (is_sparse(data) or is_implicit(data)):
        raise ValueError(f"mask needs a dense array, not {type(data).__name__}")
    if is_implicit(data):
        if weights is not None or loss != "gaussian":
            raise ValueError(f"weights and loss need measured entries, not {type(data).__name__}")
        prepared = _from_moment(data, rank) if isinstance(data, Moment) else _from_model(data)
        prepared = replace(prepared, is_measured=False)
    elif not is_sparse(data):
        prepared = from_array(usable := writable_kind(data), mask, weights, reading)
        if usable is not data:  # results go back to the caller's library all the same
            prepared = replace(prepared, output=namespace(data).asarray(prepared.output))
    elif absent == "zero" and (weights is not None or loss in ("bernoulli", "huber")):
        why = f"loss={loss!r}" if weights is None else "a weight for every zero"
        prepared = from_array(densified(data, why), None, weights, reading)
    else:
        prepared = from_sparse(data, weights, absent, rank, reading)
    _check_memory(prepared.tensor.shape, rank, prepared.has_gaps or weights is not None)
    axes = axes or numbered_axes(len(prepared.shape))
    return replace(prepared, axes=axes, selections=selections)


def is_implicit(data: Any) -> bool:
    """Whether `data` is a moment or a CP model, whose entries were not measured."""
    pair = isinstance(data, tuple) and len(data) == 2 and isinstance(data[1], list | tuple)
    pair = pair and bool(data[1]) and getattr(data[1][0], "ndim", 0) == 2
    has_factors = hasattr(data, "factors") or hasattr(data, "factor_matrices")
    return pair or isinstance(data, Moment) or (hasattr(data, "weights") and has_factors)


def _check_memory(shape: tuple[int, ...], rank: int, is_weighted: bool) -> None:
    check_shape(shape)
    width, rows = _SEARCH_WIDTH * rank + 2, len(shape) * max(shape)
    grams = _GRAM_COPIES * len(shape) + is_weighted * _ROW_GRAM_COPIES * rows
    entries = _FACTOR_COPIES * rows * width + grams * width**2
    require_memory(8 * entries, f"rank {rank:,} at shape {shape}", "lower the rank")


def _from_moment(moment: Moment, rank: int) -> Input:
    tensor = moment_tensor(moment, rank)
    caveat = "the noise of a moment is not independent between entries"
    return Input(tensor, moment.shape, tensor.prototype, noise_caveat=caveat)


def _from_model(model: Any) -> Input:
    weights, factors = cp = safely_normalized(as_cp(model, "the tensor"))
    if is_complex(factors[0]):
        raise TypeError("a complex model must be formed first; pass its to_tensor()")
    scale = power_of_two(float(np.abs(weights).max()))
    tensor = FactoredTensor(CP(weights / scale, factors))
    return Input(tensor, cp.shape, scale=scale, noise_caveat="the tensor is itself a model")
