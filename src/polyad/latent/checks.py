"""What the checks of fit share, and those of a law's residuals.

With enough data every model fails every test. So a check fails only where the departure is both
significant and large enough to matter.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import ndtr

from polyad.algebra.namespace import HostArray, to_host
from polyad.data.table import COUNTING_BLOCK
from polyad.trust.study import Check

LEVEL = 0.01
FEWEST_ROWS = 20
"""A component with fewer samples is not tested."""
MOST_COLUMNS = 100
"""Pairs are tested among this many columns."""
MATTERS = {
    "shape": 0.2,
    "skewness": 0.5,
    "tails": 1.0,
    "dispersion": 0.2,
    "autocorrelation": 0.05,
    "dwell times": 0.1,
    "repeated words": 0.2,
    "cumulant": 0.2,
    "bivariate residuals": 0.05,  # Cramér's V
    "mixed residuals": 0.05,
    "direct effects": 0.05,
    "shared errors": 0.02,  # the fit absorbs most: guessing on a third of the tasks leaves 0.04
}
"""The least departure that matters, in the units of each check."""


def bonferroni(name: str, effects: HostArray, p_values: HostArray) -> tuple[HostArray, HostArray]:
    """Return the p-values of several tests at once, and flags for the departures that fail."""
    p_values = np.minimum(p_values * p_values.size, 1)
    return p_values, (p_values < LEVEL) & (np.abs(effects) > MATTERS[name])


def worst(name: str, departures: list[tuple[Any, Any]], meaning: str) -> Check:
    """Test departures from 0, each paired with its standard error, by Bonferroni's rule."""
    effects, errors = map(np.hstack, zip(*departures, strict=True))
    effects, errors = np.nan_to_num(effects), np.nan_to_num(errors, nan=np.inf)
    p_values, fails = bonferroni(name, effects, 2 * ndtr(-np.abs(effects) / (errors + 1e-300)))
    worst = np.abs(effects * fails).argmax() if fails.any() else p_values.argmin()
    return Check(name, float(effects[worst]), float(p_values[worst]), not fails.any(), meaning)


def means_and_errors(
    terms: HostArray, weights: HostArray, least: float
) -> tuple[HostArray, HostArray]:
    """Return the means of `(n, m)` terms with gaps, and errors from a deviation ≥ `least`."""
    counts = weights @ (terms == terms) + 1e-300
    means = weights @ np.nan_to_num(terms) / counts
    deviations = np.sqrt(weights @ np.nan_to_num(terms - means) ** 2 / counts)
    return means, np.maximum(deviations, least) / np.sqrt(counts)


def drawn_components(model: Any, data: Any, rng: np.random.Generator) -> HostArray:
    """Draw each sample's component. The likeliest would cut between two, and so skew both."""
    ends = model.memberships(data).cumsum(axis=1)[:, :-1]
    return np.asarray((ends < rng.random((len(ends), 1))).sum(axis=1))


def residuals_by_component(
    model: Any, data: Any, rng: np.random.Generator
) -> list[tuple[HostArray, HostArray]]:
    """Return the standardised residuals and the weights of each component with enough rows."""
    labels = drawn_components(model, data, rng)
    x = data.rows.collect(to_host, COUNTING_BLOCK).astype(float)
    residuals = model.emission.residuals(x, labels)[:, :MOST_COLUMNS]
    # A row has one drawn label, so it counts as one sample, whatever its weight.
    weights = data.row_weights * data.row_weights.sum() / (data.row_weights @ data.row_weights)
    groups = [(residuals[labels == j], weights[labels == j]) for j in range(model.n_components)]
    return [group for group in groups if len(group[0]) >= FEWEST_ROWS]


def gaussian_checks(model: Any, data: Any, rng: np.random.Generator) -> Iterator[Check]:
    """Test that the residuals within each component are standard normal."""
    if not (groups := residuals_by_component(model, data, rng)):
        return

    def of_powers(power: int, expected: float, deviation: float) -> Any:
        return [means_and_errors(r**power - expected, w, deviation) for r, w in groups]

    meaning = (
        "The largest error of a standardised variance or correlation within a component. If it is "
        "large, use covariances of a freer shape."
    )
    yield worst("shape", [_covariance_errors(*group) for group in groups], meaning)
    # A wrong variance has been reported, and must not pass for a skew or for tails as well.
    groups = [(r / (np.sqrt(means_and_errors(r**2, w, 0)[0]) + 1e-12), w) for r, w in groups]
    meaning = "The largest skewness within a component. If it is large, transform that column."
    yield worst("skewness", of_powers(3, 0, np.sqrt(6)), meaning)
    meaning = (
        "The largest excess kurtosis within a component. If it is large, there are outliers or "
        "heavy tails, and extra components will be spent on them."
    )
    yield worst("tails", of_powers(4, 3, np.sqrt(24)), meaning)


def _covariance_errors(residuals: HostArray, weights: HostArray) -> tuple[HostArray, HostArray]:
    seen, filled = (residuals == residuals) * 1.0, np.nan_to_num(residuals)
    counts, identity = (seen.T * weights) @ seen + 1e-300, np.eye(seen.shape[1])
    covariance = (filled.T * weights) @ filled / counts
    variances = np.maximum(
        (filled.T**2 * weights) @ filled**2 / counts - covariance**2, 1 + identity
    )
    upper = np.triu_indices(len(identity))
    return (covariance - identity)[upper], np.sqrt(variances / counts)[upper]
