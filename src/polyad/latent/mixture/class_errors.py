"""Standard errors of latent classes by the sandwich estimator, which allows a wrong model."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from polyad.algebra.caching import cached_property
from polyad.algebra.namespace import HostArray
from polyad.data.answers import Answers, codes_of, one_hot
from polyad.distributions.mixed import MixedItems
from polyad.latent.mixture.classes import Classes
from polyad.latent.mixture.em import barred, normalized
from polyad.moments.sums import column_slices

BLOCK = 512

_MOST_PARAMETERS, _MOST_WORK = 1500, 2e10
"""Past either, the errors would cost more than the fit, and are left to the refits."""
_BOUNDARY = 1e-6
"""A smaller probability is held fixed. Its log-odds have no curvature to invert."""
_FLAT = 1e-10
"""The least curvature, as a share of the greatest. A flat direction then gives a huge error."""
_LARGEST_ERROR = 0.5
"""No probability can have a larger standard deviation."""


class Terms(NamedTuple):
    """The derivatives of the log-likelihood in a block of n rows.

    Attributes
    ----------
    priors, posteriors : arrays of shape (k, n)
    design : array of shape (q, n)
    slopes : array of shape (k, m, n)
        The gradient of each class's unnormalised joint log-density in its own m parameters.
    """

    priors: HostArray
    posteriors: HostArray
    design: HostArray
    slopes: HostArray

    @property
    def scores(self) -> HostArray:
        """The `(k m, n)` gradients of the rows' log-likelihoods."""
        scores = self.slopes * self.posteriors[:, None]
        scores[:, : len(self.design)] -= self.priors[:, None] * self.design
        return np.asarray(scores.reshape(-1, scores.shape[-1]))


class Information:
    """The curvature of a model's log-likelihood on some data, and the spread of its scores.

    Each class has m parameters: its log-odds as coefficients of the white design, the log-odds of
    each category against its item's likeliest, its means in deviations, and its log-variances.
    """

    def __init__(self, model: Classes, data: Answers) -> None:
        self.model, self.data, emission = model, data, model.emission
        self.design = model.regression and model.regression.design()
        self.width = 1 + (self.design.forward.shape[1] if self.design else 0)
        k, is_free = len(model.weights), np.ones(emission.chances.shape, dtype=bool)
        for item, table in zip(column_slices(emission.levels), emission.probabilities, strict=True):
            is_free[range(k), item.start + table.argmax(axis=1)] = False
        self.free = np.nonzero(is_free)[1].reshape(k, -1)
        self.chances = np.take_along_axis(emission.chances, self.free, axis=1)
        self.item = np.repeat(np.arange(len(emission.levels)), [n - 1 for n in emission.levels])

    @staticmethod
    def is_affordable(model: Classes, data: Answers) -> bool:
        """Whether the matrices cost no more than the fit did."""
        size = model.n_parameters
        return size < _MOST_PARAMETERS and size**2 * data.rows.count < _MOST_WORK

    def terms(self, place: slice, block: HostArray) -> Terms:
        """Return the derivatives in a block."""
        emission, labels, k = self.model.emission, self.data.labels, len(self.free)
        log_priors = np.broadcast_to(self.model.log_shares(block), (k, len(block)))
        logs = emission.log_densities(block).T + log_priors
        odds, total, _ = normalized(logs if labels is None else logs + barred(labels[place], k))
        design = np.ones((1, len(block)))
        if self.design:
            design = self.design.rows(block[:, self.data.n_items :]).T
        codes = codes_of(block, len(emission.levels))
        expected = self.chances[..., None] * (codes >= 0).T[self.item]
        slopes = [
            np.tile(design, (k, 1, 1)),
            one_hot(codes, emission.levels).T[self.free] - expected,
        ]
        if isinstance(emission, MixedItems):
            offsets = emission.measurements(block).T - emission.means[..., None]
            residuals = offsets / np.sqrt(emission.variances)[..., None]
            slopes += [np.nan_to_num(residuals), np.nan_to_num(residuals**2 - 1) / 2]
        return Terms(np.exp(log_priors), odds / total, design, np.concatenate(slopes, axis=1))

    @cached_property
    def matrices(self) -> tuple[HostArray, HostArray]:
        """The inverse of minus the Hessian, by Louis's identity, and the scores' outer squares."""
        data, weights, k = self.data, self.data.row_weights, len(self.free)

        def on_block(place: slice, block: HostArray) -> tuple[HostArray, ...]:
            w, terms = weights[place], self.terms(place, block)
            scores, held = terms.scores, terms.posteriors * w
            outer = (rooted := scores * np.sqrt(w)) @ rooted.T
            spread = outer if data.are_counts else (scores * w**2) @ scores.T
            shifts = terms.priors[:, None] * terms.design * w
            within = -(terms.slopes * held[:, None]) @ terms.slopes.mT
            within[:, : self.width, : self.width] += shifts @ terms.design.T
            across = scores @ shifts.reshape(-1, len(block)).T
            return outer, spread, within, across, held @ data.answered(block)

        outer, spread, within, across, seen = data.rows.total_by_place(on_block, BLOCK)
        for j in range(k):
            within[j, self.width :, self.width :] += self._emission_curvature(j, seen[j])
        mixed = np.zeros(outer.shape)
        mixed.reshape(-1, k, within.shape[1])[..., : self.width] = across.reshape(-1, k, self.width)
        curvature = scipy.linalg.block_diag(*within) + outer + mixed + mixed.T
        inverse, inner = np.zeros(outer.shape), np.ix_(*[self._varying(within.shape[1])] * 2)
        inverse[inner] = _inverse(curvature[inner], spread[inner])
        return inverse, spread

    def variances(self, gradients: HostArray) -> HostArray:
        """Return the variances of quantities with these `(..., k, m)` gradients.

        Each is the larger of the sandwich's and the information's own. Along a direction that the
        data does not fix, only the second is large.
        """
        inverse, spread = self.matrices
        flat = gradients.reshape(*gradients.shape[:-2], len(inverse))
        influence = flat @ inverse
        larger = np.maximum(np.vecdot(influence @ spread, influence), np.vecdot(influence, flat))
        return np.asarray(np.abs(larger))

    def _emission_curvature(self, j: int, seen: HostArray) -> HostArray:
        """Return the information of class j's answers, were its `seen` members known."""
        p, measured = self.chances[j], seen[len(self.model.emission.levels) :]
        covariance = np.diag(p) - np.outer(p, p) * (self.item[:, None] == self.item)
        gaussian = np.diag(np.r_[measured, measured / 2])
        return np.asarray(scipy.linalg.block_diag(covariance * seen[self.item], gaussian))

    def _varying(self, size: int) -> HostArray:
        """Flag the parameters that are not on a boundary, nor the reference class's log-odds."""
        weights = self.model.weights
        flags = np.ones((len(weights), size), dtype=bool)
        flags[:, self.width :][:, : len(self.item)] = self.chances > _BOUNDARY
        flags[weights <= _BOUNDARY, : self.width] = flags[weights.argmax(), : self.width] = False
        return flags.ravel()


def _inverse(curvature: HostArray, spread: HostArray) -> HostArray:
    scale = np.sqrt(np.abs(np.diag(curvature)) + np.diag(spread)) + 1e-100
    values, vectors = np.linalg.eigh(curvature / scale / scale[:, None])
    values = np.maximum(np.abs(values), _FLAT * np.abs(values).max(initial=1))
    vectors = vectors / scale[:, None]
    return np.asarray((vectors / values) @ vectors.T)


def sandwich_errors(model: Classes, data: Answers) -> dict[str, Any] | None:
    """Return the errors by parameter, or None where that is too costly.

    With covariates, "contrasts" holds the `(k, k, 1 + p)` errors of the coefficients against each
    class in turn.
    """
    if not Information.is_affordable(model, data):
        return None
    information = Information(model, data)
    k, emission = len(model.weights), model.emission
    size = len(information.matrices[0]) // k
    units = np.eye(k * size).reshape(k, size, k, size)  # the gradient of each parameter itself
    ends = information.width + np.array([0, len(information.item)])
    log_odds, categorical, gaussian = np.split(units, ends, axis=1)
    chances = _probability_errors(information, categorical)
    errors = {
        "weights": _weight_errors(information, log_odds),
        "probabilities": [chances[:, item] for item in column_slices(emission.levels)],
    }
    if isinstance(emission, MixedItems):
        means, logs = np.split(np.sqrt(information.variances(gaussian)), 2, axis=1)
        errors["means"] = means * np.sqrt(emission.variances)
        errors["variances"] = logs * emission.variances
    if information.design:
        gradients = np.moveaxis(information.design.in_units(np.moveaxis(log_odds, 1, -1)), -1, 1)
        contrasts = [information.variances(gradients - reference) for reference in gradients]
        errors |= {"coefficients": np.sqrt(contrasts[0]), "contrasts": np.sqrt(contrasts)}
    return errors


def _probability_errors(information: Information, log_odds: HostArray) -> HostArray:
    """Return `(k, categories)` errors, from the `(k, free, k, m)` gradients of the log-odds."""
    emission, errors = information.model.emission, []
    item = np.repeat(np.arange(len(emission.levels)), emission.levels)
    for p, free, gradients in zip(emission.chances, information.free, log_odds, strict=True):
        jacobian = np.diag(p) - np.outer(p, p) * (item[:, None] == item)
        errors.append(information.variances(np.tensordot(jacobian[:, free], gradients, 1)))
    return np.asarray(np.minimum(np.sqrt(errors), _LARGEST_ERROR))


def _weight_errors(information: Information, log_odds: HostArray) -> HostArray:
    """The weights are the mean of the rows' shares, so they also vary with the covariates drawn."""
    model, data, design = information.model, information.data, information.design
    weights, z = np.ones(1), np.ones((1, 1))
    priors = model.weights[:, None]
    if design:
        weights, z = data.row_weights / data.count, design.rows(data.covariates)
        priors = np.exp(model.log_shares(data.rows.source))
    pairs = np.eye(len(priors))[..., None] - priors
    jacobian = (pairs * (priors * weights)[:, None]) @ z
    squares = weights / data.count if data.are_counts else weights**2
    by_sample = (priors - model.weights[:, None]) ** 2 @ squares
    variances = information.variances(np.tensordot(jacobian, log_odds, 2)) + by_sample
    return np.asarray(np.minimum(np.sqrt(variances), _LARGEST_ERROR))
