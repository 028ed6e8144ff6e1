"""Score new samples on fitted components, under the objective that the fit had.

Samples lie along the first mode. Each one's scores depend on that sample alone.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import chdtri

from polyad.algebra.cp import CP, on_host, parameter_count
from polyad.algebra.namespace import HostArray, epsilon, like, to_host
from polyad.algebra.products import column_norms, grams, hadamard
from polyad.inputs.checked import Input
from polyad.inputs.prepare import prepare
from polyad.inputs.sparse import is_sparse
from polyad.multiway.cp.result import Decomposition, Scoring
from polyad.solvers.losses import LOSSES, Bernoulli, Huber, Loss
from polyad.tensors.base import Tensor
from polyad.tensors.labelled import as_labelled
from polyad.tensors.weighted import entrywise, median_weight, slice_counts

_SINGULAR = 1e-12
"""An eigenvalue of a sample's normal matrix under this share of the largest is rounding."""

_TOLERANCE, _MOST_STEPS = 1e-7, 1000
"""An iteration ends when no sample's scores move by this share of their size."""

_LEAST_CURVATURE, _HALVINGS = 1e-6, 12
"""The floor under the weights of a Newton step, and how often one that does harm is shortened."""

_PRIOR_COUNT = 1e-3
"""Imagined events of each term in a sample, so that no rate is zero."""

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
    reading = {"mask": mask, "weights": weights, "absent": result.options.get("absent", "zero")}
    if result._preprocessing:
        tensor = result._preprocessing.applied(tensor, **reading)[0]
    return sample_scores(cp, tensor, result._scoring, 0 in result.nonnegative_modes, **reading)


def misfit_ratios(result: Decomposition, scored: Scored) -> HostArray:
    """Return each new sample's deviance over the most that chance gives one like those fitted.

    A sample that is larger than those may misfit in proportion. A ratio is 0 where it is unknown.
    """
    (weights, factors), degree = on_host(result.cp), LOSSES[result._scoring.loss].degree
    spare = 1 - parameter_count(result.cp.shape, result.cp.rank) / _observed(result)
    if spare <= 0 or scored.is_weighted != (result._evidence.weights is not None):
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
    evidence, cp = result._evidence, result.cp
    if evidence.freedom is not None:
        return max(evidence.freedom + parameter_count(cp.shape, cp.rank), 1)
    return math.prod(cp.shape) if evidence.mask is None else int(evidence.mask.sum())


def _check_shape(tensor: Any, cp: CP) -> None:
    if (shape := tuple(tensor.shape[1:])) != cp.shape[1:]:
        raise ValueError(f"a sample has shape {shape}, but the model's have {cp.shape[1:]}")


def sample_scores(
    cp: CP, tensor: Any, scoring: Scoring, nonnegative: bool, **reading: Any
) -> Scored:
    """Score samples on the other modes of a model. `reading` is as for `prepare`."""
    _check_shape(tensor, cp)
    weights, fitted = on_host(cp)
    data = _read(tensor, fitted, scoring, **reading)
    rest = [np.nan_to_num(factor) * (weights != 0) for factor in fitted[1:]]
    loss = _loss(scoring, data)
    units = math.prod([data.scale] * loss.degree, start=data.weight_scale or 1.0)
    ridges = (
        _ridges(cp, scoring.penalty) * data.scale ** (2 - loss.degree) / (data.weight_scale or 1)
    )
    if loss.is_least_squares:
        scores = _least_squares(data.tensor, rest, ridges, nonnegative)
    elif loss.is_reweighted:
        scores = _reweighted(data.tensor, rest, ridges, nonnegative, loss)
    else:
        scores = _expected_counts(data.tensor, rest, ridges, _PRIOR_COUNT / data.scale)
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


def _read(
    tensor: Any, fitted: list[HostArray], scoring: Scoring, mask: Any, weights: Any, absent: str
) -> Input:
    """Check the samples, and hide the slices of which the model knows nothing."""
    weights = scoring.weights if weights is None else weights
    known = [~np.isnan(factor[:, 0]) for factor in fitted[1:]]
    labelled = as_labelled(tensor)
    if not all(map(np.all, known)) and not is_sparse(labelled.data if labelled else tensor):
        inside = np.broadcast_to(np.all(np.meshgrid(*known, indexing="ij"), axis=0), tensor.shape)
        mask = inside if mask is None else inside & to_host(mask)
    modes, rank = range(len(fitted)), fitted[0].shape[1]
    return prepare(
        tensor, mask, rank, whole_modes=modes, weights=weights, absent=absent, loss=scoring.loss
    )


def _ridges(cp: CP, penalty: float) -> HostArray:
    """Return the penalty on each squared score, when a term's vectors all have one length."""
    weights, factors = on_host(cp)
    lengths = np.array([column_norms(np.nan_to_num(factor)) for factor in factors])
    sizes = np.where(weights != 0, np.abs(weights) * lengths.prod(axis=0), 1)
    return np.asarray(penalty * lengths[1:].prod(axis=0) ** 2 / sizes ** (2 - 2 / len(factors)))


def _least_squares(
    tensor: Tensor, rest: list[HostArray], ridges: HostArray, nonnegative: bool
) -> HostArray:
    blank = np.zeros((tensor.shape[0], len(ridges)))
    if np.iscomplexobj(rest[0]) and not np.iscomplexobj(to_host(tensor.prototype)):
        raise ValueError("the model is complex, so its samples must be; use astype(complex)")
    factors = [like(factor, tensor.prototype) for factor in (blank, *rest)]
    targets = to_host(tensor.mttkrp(factors, 0))
    normals = to_host(tensor.weights.row_gram(factors, 0)) + np.diag(ridges)
    if not nonnegative:
        inverses = np.linalg.pinv(normals, _SINGULAR, hermitian=True)
        return np.asarray((targets[:, None, :] @ inverses)[:, 0, :])
    roots = np.linalg.cholesky(normals + _SINGULAR * np.eye(len(ridges)))
    roots = np.broadcast_to(roots, (len(targets), *roots.shape[-2:]))
    pairs = zip(roots, targets, strict=True)
    return np.array([nnls(root.T, np.linalg.solve(root, target))[0] for root, target in pairs])


def _reweighted(
    tensor: Tensor, rest: list[HostArray], ridges: HostArray, nonnegative: bool, loss: Loss
) -> HostArray:
    """Minimise each sample's deviance by reweighted least squares, halving steps that raise it."""
    entries, ones = entrywise(tensor), np.ones(len(ridges))

    def costs(scores: HostArray) -> HostArray:
        deviances = loss.slice_deviances(entries, CP(ones, [scores, *rest]), 0)
        return np.asarray(deviances + scores**2 @ ridges)

    scores = np.zeros((tensor.shape[0], len(ridges)))
    for _ in range(_MOST_STEPS):
        model = entries.model_values(CP(ones, [scores, *rest]))
        targets, weights = loss.quadratic(
            entries.values, model, entries.entry_weights, _LEAST_CURVATURE
        )
        squares = entries.with_entries(targets * (weights > 0), weights)
        step, before = _least_squares(squares, rest, ridges, nonnegative) - scores, costs(scores)
        for _ in range(_HALVINGS):
            if not (is_worse := costs(scores + step) > before * (1 + _SINGULAR)).any():
                break
            step[is_worse] /= 2
        scores = scores + step
        if _is_at_rest(step, scores):
            break
    return scores


def _expected_counts(
    tensor: Tensor, rest: list[HostArray], ridges: HostArray, prior: float
) -> HostArray:
    """Maximise each sample's Poisson likelihood by EM."""
    scores = np.ones((tensor.shape[0], len(ridges)))
    exposure = np.maximum(tensor.weights.contract([scores, *rest], 0), _SINGULAR)
    for _ in range(_MOST_STEPS):
        counts = tensor.share_counts([scores, *rest])[0][0] + prior * rest[0].any(axis=0)
        old, scores = scores, 2 * counts / (exposure + np.sqrt(exposure**2 + 4 * ridges * counts))
        if _is_at_rest(scores - old, scores):
            break
    return scores


def _is_at_rest(step: HostArray, scores: HostArray) -> bool:
    return bool(np.all(np.abs(step).max(axis=1) <= _TOLERANCE * np.abs(scores).max(axis=1)))
