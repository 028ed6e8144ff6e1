"""Score new samples on fitted components, under the objective that the fit had."""

import math
from typing import NamedTuple

import numpy as np

from polyad.algebra.cp import CP, on_host
from polyad.algebra.namespace import HostArray, to_host
from polyad.algebra.products import column_norms
from polyad.inputs.checked import Input
from polyad.inputs.given import Given
from polyad.inputs.prepare import prepare
from polyad.inputs.sparse import is_sparse
from polyad.multiway.cp.scores import best_scores
from polyad.solvers.losses import LOSSES, Bernoulli, Huber, Loss
from polyad.tensors.weighted import median_weight, slice_counts


class Scoring(NamedTuple):
    """The objective of a fit in the caller's units, under which new samples are scored."""

    loss: str = "gaussian"
    constant: float | None = None
    """Huber's threshold, or the smoothing of yes and no."""
    penalty: float = 0.0
    weights: HostArray | None = None
    """The weights of the entries, if all slices of the first mode had the same."""
    typical_weight: float | None = None
    """The weight at which `constant` is the threshold. None is the median of those scored."""


class Scored(NamedTuple):
    """New samples, their `(samples, R)` scores with the weights included, and how well they fit."""

    scores: HostArray
    deviances: HostArray
    """Each sample's weighted deviance, in the caller's units."""
    counts: HostArray
    """The number of its observed entries."""
    is_weighted: bool


def check_sample_shape(shape: tuple[int, ...], cp: CP, mode: int) -> None:
    """Refuse samples of another shape than a model's."""
    own, wanted = (lengths[:mode] + lengths[mode + 1 :] for lengths in (tuple(shape), cp.shape))
    if own != wanted:
        raise ValueError(f"a sample has shape {own}, but the model's have {wanted}")


def sample_scores(cp: CP, samples: Given, mode: int, scoring: Scoring, nonnegative: bool) -> Scored:
    """Score the slices along a mode on the other modes of a model, each by itself."""
    check_sample_shape(samples.data.shape, cp, mode)
    weights, fitted = on_host(cp)
    data = _read(samples, fitted, mode, scoring)
    factors, loss = [np.nan_to_num(f) * (weights != 0) for f in fitted], _loss(scoring, data)
    units = math.prod([data.scale] * loss.degree, start=data.weight_scale or 1.0)
    ridges = _ridges(cp, mode, scoring.penalty) * data.scale**2 / units if scoring.penalty else 0
    ridges = np.broadcast_to(ridges, cp.rank)
    scores = best_scores(data.tensor, factors, mode, loss, ridges, nonnegative, 1 / data.scale)
    factors[mode], counts = scores, slice_counts(data.tensor, mode)
    return Scored(
        np.where(counts[:, None] > 0, scores * data.scale, np.nan),
        loss.slice_deviances(data.tensor, CP(np.ones(cp.rank), factors), mode) * units,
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


def _read(samples: Given, fitted: list[HostArray], mode: int, scoring: Scoring) -> Input:
    """Check the samples, and hide the slices of which the model knows nothing."""
    if samples.weights is None and scoring.weights is not None and scoring.weights.shape[mode] == 1:
        samples = samples._replace(weights=scoring.weights)
    known = [np.ones(1, bool) if j == mode else ~np.isnan(f[:, 0]) for j, f in enumerate(fitted)]
    if not all(map(np.all, known)) and not is_sparse(samples.data):
        inside = np.all(np.meshgrid(*known, indexing="ij"), axis=0)
        inside, mask = np.broadcast_to(inside, samples.data.shape), samples.mask
        samples = samples._replace(mask=inside if mask is None else inside & to_host(mask))
    return prepare(samples, fitted[0].shape[1], whole_modes=range(len(fitted)), loss=scoring.loss)


def _ridges(cp: CP, mode: int, penalty: float) -> HostArray:
    """Return the penalty on each squared score, when a term's vectors all have one length."""
    weights, factors = on_host(cp)
    lengths = np.array([column_norms(np.nan_to_num(factor)) for factor in factors])
    sizes = np.where(weights != 0, np.abs(weights) * lengths.prod(axis=0), 1)
    others = np.delete(lengths, mode, axis=0).prod(axis=0)
    return np.asarray(penalty * others**2 / sizes ** (2 - 2 / len(factors)))
