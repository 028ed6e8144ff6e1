"""Score new samples on fitted components, under the objective that the fit had.

Samples lie along the first mode. Each one's scores depend on that sample alone.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from polyad.algebra.cp import CP, on_host, parameter_count
from polyad.algebra.namespace import HostArray, epsilon, to_host
from polyad.algebra.products import column_norms, grams, hadamard
from polyad.inputs.checked import Input
from polyad.inputs.given import Given, given
from polyad.inputs.prepare import prepare
from polyad.inputs.sparse import is_sparse
from polyad.multiway.cp.result import Decomposition, Scoring
from polyad.multiway.cp.scores import best_scores
from polyad.solvers.losses import LOSSES, Bernoulli, Huber, Loss
from polyad.tensors.weighted import median_weight, slice_counts

_CHANCE = 1e-4
"""The share of sound samples whose noise alone is beyond what `misfit_ratios` allows for."""


class Scored(NamedTuple):
    """New samples, their `(samples, R)` scores with the weights included, and how well they fit."""

    scores: HostArray
    deviances: HostArray
    """Each sample's weighted deviance, in the caller's units."""
    counts: HostArray
    """The number of its observed entries."""
    is_weighted: bool


def scores_for(
    result: Decomposition, cp: CP, tensor: Any, mask: Any = None, weights: Any = None
) -> Scored:
    """Prepare new samples as those of a result were, and score them on its model `cp`."""
    _check_shape(tensor, cp)
    samples = given(tensor, mask, weights, result.options.get("absent", "zero"))
    if result._preprocessing:
        samples = result._preprocessing.applied(samples)[0]
    return sample_scores(cp, samples, result._scoring, 0 in result.nonnegative_modes)


def misfit_ratios(result: Decomposition, scored: Scored) -> HostArray:
    """Return each new sample's deviance over the most that chance gives one like those fitted.

    A sample that is larger than those may misfit in proportion. A ratio is 0 where it is unknown.
    """
    (weights, factors), degree = on_host(result.cp), LOSSES[result._scoring.loss].degree
    spare = 1 - parameter_count(result.cp.shape, result.cp.rank) / _observed(result)
    if spare <= 0 or scored.is_weighted != (result._noise.weights is not None):
        return np.zeros(len(scored.scores))
    gram = hadamard(grams([np.nan_to_num(factor) for factor in factors[1:]]))
    fitted, new = (np.vecdot(s, s @ gram).real for s in (factors[0] * weights, scored.scores))
    size = np.nanmean(fitted) or 1.0
    rounding = epsilon(result.cp.weights) * (size / math.prod(result.cp.shape[1:])) ** (degree / 2)
    # The fit's own residual is too small by `spare`, and a new one is about as much too large.
    usual = max(result.loss / spare**2, rounding) * np.maximum(new / size, 1) ** (degree / 2)
    freedom = np.maximum(scored.counts - result.cp.rank, 1)
    return np.asarray(np.nan_to_num(scored.deviances / (usual * chdtri(freedom, _CHANCE))))


def _observed(result: Decomposition) -> int:
    noise, cp = result._noise, result.cp
    if noise.freedom is not None:
        return max(noise.freedom + parameter_count(cp.shape, cp.rank), 1)
    return math.prod(cp.shape) if noise.mask is None else int(noise.mask.sum())


def _check_shape(tensor: Any, cp: CP) -> None:
    if (shape := tuple(tensor.shape[1:])) != cp.shape[1:]:
        raise ValueError(f"a sample has shape {shape}, but the model's have {cp.shape[1:]}")


def sample_scores(cp: CP, samples: Given, scoring: Scoring, nonnegative: bool) -> Scored:
    """Score samples on the other modes of a model."""
    _check_shape(samples.data, cp)
    weights, fitted = on_host(cp)
    data = _read(samples, fitted, scoring)
    rest = [np.nan_to_num(factor) * (weights != 0) for factor in fitted[1:]]
    loss = _loss(scoring, data)
    units = math.prod([data.scale] * loss.degree, start=data.weight_scale or 1.0)
    ridges = (
        _ridges(cp, scoring.penalty) * data.scale ** (2 - loss.degree) / (data.weight_scale or 1)
    )
    factors = [fitted[0], *rest]
    scores = best_scores(data.tensor, factors, 0, loss, ridges, nonnegative, 1 / data.scale)
    counts = slice_counts(data.tensor, 0)
    return Scored(
        np.where(counts[:, None] > 0, scores * data.scale, np.nan),
        loss.slice_deviances(data.tensor, CP(np.ones(cp.rank), [scores, *rest]), 0) * units,
        counts,
        data.weight_scale is not None,
    )


def _loss(scoring: Scoring, data: Input) -> Loss:
    """Return the loss of a fit, with its constant in the units of `data.tensor`."""
    loss = LOSSES[scoring.loss]
    if scoring.constant is None:
        return loss
    if not isinstance(loss, Huber):
        return Bernoulli(scoring.constant)
    weight = median_weight(data.tensor)
    if scoring.typical_weight and data.weight_scale:
        weight = scoring.typical_weight / data.weight_scale
    return Huber(scoring.constant / data.scale * math.sqrt(weight))


def _read(samples: Given, fitted: list[HostArray], scoring: Scoring) -> Input:
    """Check the samples, and hide the slices of which the model knows nothing."""
    if samples.weights is None:
        samples = samples._replace(weights=scoring.weights)
    known = [~np.isnan(factor[:, 0]) for factor in fitted[1:]]
    if not all(map(np.all, known)) and not is_sparse(samples.data):
        inside = np.all(np.meshgrid(*known, indexing="ij"), axis=0)
        inside, mask = np.broadcast_to(inside, samples.data.shape), samples.mask
        samples = samples._replace(mask=inside if mask is None else inside & to_host(mask))
    return prepare(samples, fitted[0].shape[1], whole_modes=range(len(fitted)), loss=scoring.loss)


def _ridges(cp: CP, penalty: float) -> HostArray:
    """Return the penalty on each squared score, when a term's vectors all have one length."""
    weights, factors = on_host(cp)
    lengths = np.array([column_norms(np.nan_to_num(factor)) for factor in factors])
    sizes = np.where(weights != 0, np.abs(weights) * lengths.prod(axis=0), 1)
    return np.asarray(penalty * lengths[1:].prod(axis=0) ** 2 / sizes ** (2 - 2 / len(factors)))
