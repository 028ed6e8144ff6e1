"""Tell when spherical Gaussians are the wrong shape for the data.

A cheap screen comes first. Only data that fails it pays for a fit with freer covariances.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from polyad.algebra.namespace import HostArray, to_host
from polyad.data.samples import Samples
from polyad.latent.base import Fitted, Fitting, Method
from polyad.latent.checks import drawn_components
from polyad.latent.kmeans import kmeans
from polyad.latent.mixture.gaussian import GaussianMethod
from polyad.latent.mixture.model import Mixture
from polyad.latent.selection import for_trials
from polyad.runtime.blocks import Rows

_ROWS, _VALUES, _FEWEST_ROWS = 2000, 2**17, 30
"""The most rows and values that are looked at, and the fewest rows that could show a shape."""
_ELONGATION = 0.25
"""The variance of a covariance's eigenvalues over their squared mean. Two axes whose lengths are
as 1.7 to 1 have this much."""
_DEVIATIONS = 4.0
"""A departure from roundness must be this many of its standard errors."""
_TOUCHING = 4.5
"""Clusters whose means are under this many deviations apart may be pieces of one."""
_STEPS = 20
"""The EM steps of each model. A wrong shape loses far more than later steps would gain."""
_DECISIVE = 10.0
"""A difference in BIC that is very strong evidence (Kass and Raftery, 1995)."""
_ROWS_A_PARAMETER = 2
"""Covariance matrices are tried only if the sample has this many rows for each of their entries."""


def freer_shapes_fit_better(method: Method, fitted: Fitted, data: Samples, run: Fitting) -> bool:
    """Compare a fit of round Gaussians with others, on evenly spaced rows."""
    model, k, width = fitted.model, fitted.model.n_components, len(fitted.model.emission.kept)
    size = min(data.rows.count, _ROWS, _VALUES // width)
    if width == 1 or size < max(_FEWEST_ROWS, 4 * (k + 1)):
        return False
    positions = np.linspace(0, data.rows.count - 1, size).astype(int)
    sample = Samples(Rows(to_host(data.rows.select(positions)).astype(float)))
    kinds: Any = ("full", "diag") if size > _ROWS_A_PARAMETER * data.width**2 else ("diag",)
    freer = GaussianMethod(max_iter=method.max_iter, tol=method.tol, kinds=kinds, is_compared=True)
    if _elongation(model, sample, run.rng) >= _ELONGATION:
        # Too few clusters look long too, so the round ones may be twice as many.
        plain, means = replace(freer, kinds=("spherical",)), model.emission.means
        rounds = min(_bic(plain, sample, start, run) for start in (means, _more(sample, k, run)))
        if _bic(freer, sample, means, run) < rounds - _DECISIVE:
            return True
    # Enough round clusters can tile any shape, and each of them then looks round.
    may_tile = fitted.selection and (model.count <= _FEWEST_ROWS * k or _most_touch(model))
    return bool(may_tile and _fewer_fit_better(for_trials(freer, size), model, sample, run))


def _fewer_fit_better(freer: Method, model: Mixture, sample: Samples, run: Fitting) -> bool:
    scores, share = model.log_likelihoods(sample), sample.count / model.count
    for fewer in 2 ** np.arange(model.n_components.bit_length() - 1):
        other = freer.fit(sample, int(fewer), run.inner()).model
        gain, error = sample.total_and_deviation(other.log_likelihoods(sample) - scores)
        # The BICs on all rows are compared, at the scale of the sample. The other model has
        # seen only the sample, which flatters it by a nat for each parameter (Akaike).
        saved = 0.5 * math.log(model.count) * (model.n_parameters - other.n_parameters)
        doubt = (1 - share) * other.n_parameters + _DEVIATIONS * error * math.sqrt(1 - share)
        if gain - doubt + share * saved > share * _DECISIVE / 2:
            return True
    return False


def _more(sample: Samples, k: int, run: Fitting) -> HostArray:
    """Return the centres of k-means with over twice as many clusters."""
    points = sample.rows.source
    labels = kmeans(points - points.mean(axis=0), sample.row_weights, 2 * k + 2, run.rng)
    return np.array([points[labels == j].mean(axis=0) for j in np.unique(labels)])


def _bic(method: Method, sample: Samples, means: HostArray, run: Fitting) -> float:
    """Return the BIC after a few steps from some means. A search would cost more than the fit."""
    loose = replace(for_trials(method, sample.count), init=means, max_iter=_STEPS)
    fitted = loose.fit(sample, len(means), run.inner())
    return float(method.criteria(fitted, sample)["bic"])


def _elongation(model: Mixture, sample: Samples, rng: np.random.Generator) -> float:
    """Return a lower bound on the mean elongation of the clusters, from John's test of sphericity.

    It takes the directions of the residuals alone, so heavy tails do not count as a shape.
    """
    labels = drawn_components(model, sample, rng)
    residuals = model.emission.residuals(sample.rows.source, labels)
    units = residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-300)
    groups = [units[labels == j] for j in np.flatnonzero(np.bincount(labels) > 2)]
    if not groups:
        return 0.0
    size, counts = units.shape[1], np.array([len(group) for group in groups])
    squares = np.array([_mean_squared_cosine(group) for group in groups])
    error = 2 * np.sqrt(len(groups)) / counts.sum()
    least = np.average(size * squares - 1, weights=counts) - _DEVIATIONS * error
    # Directions understate a small elongation by this factor.
    return float((1 + 2 / size) ** 2 * least)


def _mean_squared_cosine(units: HostArray) -> float:
    """Return it over all pairs of different rows. For round residuals it is one over d."""
    count = len(units)
    gram = units @ units.T if count < units.shape[1] else units.T @ units
    return float((np.vdot(gram, gram) - count) / (count * (count - 1)))


def _most_touch(model: Mixture) -> bool:
    emission = model.emission
    means, deviations = emission.means[:, emission.kept], np.sqrt(emission.variances[:, 0])
    gaps = cdist(means, means) / (0.5 * (deviations + deviations[:, None]))
    np.fill_diagonal(gaps, np.inf)
    return bool(model.weights @ (gaps.min(axis=1) < _TOUCHING) > 0.5)
