"""The checks of fit that suit each kind of model.

With enough data every model fails every test. So a check fails only where the departure is both
significant and large enough to matter.
"""

from collections.abc import Iterator
from functools import singledispatch
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr
from scipy.stats import ks_2samp

from polyad.algebra.namespace import HostArray, to_host
from polyad.data.table import COUNTING_BLOCK
from polyad.distributions.categorical import Symbols
from polyad.distributions.poisson import Poissons
from polyad.latent.base import Model
from polyad.latent.markov.model import Chain
from polyad.latent.markov.stays import decoded_stays, expected_stays
from polyad.latent.mixture.class_fit import pair_misfits
from polyad.latent.mixture.classes import Classes
from polyad.latent.mixture.model import Mixture
from polyad.latent.raters.model import Raters
from polyad.latent.sources.model import Sources
from polyad.latent.sources.outliers import without_outliers
from polyad.latent.topics import Topical
from polyad.trust.study import Check
from polyad.validation.class_checks import dependence_checks
from polyad.validation.model_measures import in_cumulant, memberships, white_rows

_LEVEL = 0.01
_FEWEST_ROWS = 20
"""A component with fewer samples is not tested."""
_MOST_COLUMNS, _MOST_CATEGORIES = 100, 1500
"""Pairs are tested among this many columns, or categories."""
_LAGS = 10
_MATTERS = {
    "bivariate residuals": 0.05,  # as Cramér's V, which is a correlation for two-way items
    "shape": 0.2,
    "skewness": 0.5,
    "tails": 1.0,
    "dispersion": 0.2,
    "autocorrelation": 0.05,
    "dwell times": 0.1,
    "repeated words": 0.2,
    "cumulant": 0.2,
    "shared errors": 0.02,  # the fit absorbs most: guessing on a third of the tasks leaves 0.04
}
"""The least departure that matters, in the units of each check."""


@singledispatch
def checks_of_fit(model: Model, data: Any, rng: np.random.Generator) -> Iterator[Check]:
    """Yield the checks of a model on data that is in memory."""
    raise NotImplementedError


@checks_of_fit.register
def _(model: Mixture, data: Any, rng: np.random.Generator) -> Iterator[Check]:
    if isinstance(model, Topical):
        yield _repeated_words(model, data, rng)
    else:
        yield from _residual_checks(model, data, rng)


@checks_of_fit.register
def _(model: Topical, data: Any, rng: np.random.Generator) -> Iterator[Check]:
    yield _repeated_words(model, data, rng)


@checks_of_fit.register
def _(model: Classes, data: Any, rng: np.random.Generator) -> Iterator[Check]:
    levels = [
        n
        for n, end in zip(model.emission.levels, np.cumsum(model.emission.levels), strict=True)
        if end <= _MOST_CATEGORIES
    ]
    if len(levels) > 1:
        yield _bivariate_residuals(model, data, levels)
    yield from dependence_checks(model, data, rng)
    if model.n_measurements:
        yield from _residual_checks(model, data, rng)


@checks_of_fit.register
def _(model: Chain, data: Any, rng: np.random.Generator) -> Iterator[Check]:
    yield _autocorrelation(model, data)
    if model.n_components > 1:
        yield from _dwell_times(model, data, rng)
    if not isinstance(model.emission, Symbols):
        yield from _residual_checks(model, data, rng)


@checks_of_fit.register
def _(model: Sources, data: Any, rng: np.random.Generator) -> Iterator[Check]:
    data = without_outliers(data, model.n_components)
    if not (found := in_cumulant(model, data)):
        return
    energy = white_rows(model, data)[0].collect(
        lambda x: np.square(to_host(x)).sum(axis=1), COUNTING_BLOCK
    )
    noise = np.sqrt(np.mean(energy**4) / data.count)  # a bound on the cumulant's sampling error
    left = float(np.sqrt(max(found.misfit() ** 2 - noise**2, 0)) / (found.cumulant.norm or 1.0))
    meaning = (
        "The share of the fourth cumulant that the sources leave, beyond its sampling error. If it "
        "is large, there are more sources, or they are not independent."
    )
    yield Check("structure left", left, np.nan, left < _MATTERS["cumulant"], meaning)


@checks_of_fit.register
def _(model: Raters, data: Any, rng: np.random.Generator) -> Iterator[Check]:
    # True labels are drawn, not the likeliest, which would make errors look rarer than they are.
    ends = model.posteriors(data).cumsum(axis=1)[:, :-1]
    truth = (ends < rng.random((len(ends), 1))).sum(axis=1)
    entries = data.counts.tocoo()
    (workers, given), true = np.divmod(entries.col, data.n_labels), truth[entries.row]
    chance = model.confusion[workers, true, true]
    residuals = ((given == true) - chance) / np.sqrt(chance * (1 - chance) + 1e-300)
    sizes, sums, squares = (
        np.bincount(entries.row, entries.data * residuals**power) for power in range(3)
    )
    products, pairs = sums**2 - squares, sizes * (sizes - 1)
    if pairs.any():
        correlation = products.sum() / pairs.sum()
        error = np.linalg.norm(products - correlation * pairs) / pairs.sum()
        meaning = (
            "The correlation between two workers' errors on one task. If it is large, some tasks "
            "are harder or workers copy each other, and the labels are less sure than they seem."
        )
        yield _worst("shared errors", [(max(correlation, 0.0), error)], meaning)


def _worst(name: str, departures: list[tuple[Any, Any]], meaning: str) -> Check:
    """Test departures from 0, each paired with its standard error, by Bonferroni's rule."""
    effects, errors = map(np.hstack, zip(*departures, strict=True))
    effects, errors = np.nan_to_num(effects), np.nan_to_num(errors, nan=np.inf)
    p_values = np.minimum(2 * ndtr(-np.abs(effects) / (errors + 1e-300)) * len(effects), 1)
    fails = (p_values < _LEVEL) & (np.abs(effects) > _MATTERS[name])
    worst = np.abs(effects * fails).argmax() if fails.any() else p_values.argmin()
    return Check(name, float(effects[worst]), float(p_values[worst]), not fails.any(), meaning)


def _means(terms: HostArray, weights: HostArray, least: float) -> tuple[HostArray, HostArray]:
    """Return the means of `(n, m)` terms with gaps, and errors from a deviation ≥ `least`."""
    counts = weights @ (terms == terms) + 1e-300
    means = weights @ np.nan_to_num(terms) / counts
    deviations = np.sqrt(weights @ np.nan_to_num(terms - means) ** 2 / counts)
    return means, np.maximum(deviations, least) / np.sqrt(counts)


def _residual_checks(model: Any, data: Any, rng: np.random.Generator) -> Iterator[Check]:
    """Test the standardised residuals within each component."""
    # Labels are drawn, not the likeliest, since a cut between two components would skew both.
    labels = (
        memberships(model, data).cumsum(axis=1)[:, :-1] < rng.random((data.rows.count, 1))
    ).sum(axis=1)
    x = data.rows.collect(to_host, COUNTING_BLOCK).astype(float)
    residuals = model.emission.residuals(x, labels)[:, :_MOST_COLUMNS]
    # A row has one drawn label, so it counts as one sample, whatever its weight.
    weights = getattr(data, "weights", None)
    weights = np.ones(len(x)) if weights is None else weights * weights.sum() / (weights @ weights)
    groups = [(residuals[labels == j], weights[labels == j]) for j in range(model.n_components)]
    if not (groups := [group for group in groups if len(group[0]) >= _FEWEST_ROWS]):
        return

    def of_powers(power: int, expected: float, deviation: float) -> Any:
        return [_means(r**power - expected, w, deviation) for r, w in groups]

    if isinstance(model.emission, Poissons):
        meaning = (
            "The variance of a state's counts over their mean, less 1. If it is large, the rate "
            "varies within a state, and extra states will be spent on that."
        )
        yield _worst("dispersion", of_powers(2, 1, np.sqrt(2)), meaning)
        return
    meaning = (
        "The largest error of a standardised variance or correlation within a component. If it is "
        "large, use covariances of a freer shape."
    )
    yield _worst("shape", [_covariance_errors(*group) for group in groups], meaning)
    # A wrong variance has been reported, and must not pass for a skew or for tails as well.
    groups = [(r / (np.sqrt(_means(r**2, w, 0)[0]) + 1e-12), w) for r, w in groups]
    meaning = "The largest skewness within a component. If it is large, transform that column."
    yield _worst("skewness", of_powers(3, 0, np.sqrt(6)), meaning)
    meaning = (
        "The largest excess kurtosis within a component. If it is large, there are outliers or "
        "heavy tails, and extra components will be spent on them."
    )
    yield _worst("tails", of_powers(4, 3, np.sqrt(24)), meaning)


def _covariance_errors(residuals: HostArray, weights: HostArray) -> tuple[HostArray, HostArray]:
    seen, filled = (residuals == residuals) * 1.0, np.nan_to_num(residuals)
    counts, identity = (seen.T * weights) @ seen + 1e-300, np.eye(seen.shape[1])
    covariance = (filled.T * weights) @ filled / counts
    variances = np.maximum(
        (filled.T**2 * weights) @ filled**2 / counts - covariance**2, 1 + identity
    )
    upper = np.triu_indices(len(identity))
    return (covariance - identity)[upper], np.sqrt(variances / counts)[upper]


def _bivariate_residuals(model: Classes, data: Any, levels: list[int]) -> Check:
    """Compare each two items' table with the one that their classes give, by Pearson's χ²."""
    (chi2, df, effects), pairs = pair_misfits(model, data, levels), np.triu_indices(len(levels), 1)
    p_values = np.minimum(chdtrc(df, chi2) * len(df), 1)
    fails = (p_values < _LEVEL) & (effects > _MATTERS["bivariate residuals"])
    worst = int((chi2 / df * (fails if fails.any() else 1)).argmax())
    first, second = (model.names[items[worst]] for items in pairs)
    meaning = (
        f"The largest χ² for each degree of freedom between two items, that of {first} and "
        f"{second}. {fails.sum()} of {len(df)} pairs are related within the classes. If any are, "
        "add a class, or join or drop such items."
    )
    return Check(
        "bivariate residuals",
        float((chi2 / df)[worst]),
        float(p_values[worst]),
        not fails.any(),
        meaning,
    )


def _autocorrelation(model: Chain, data: Any) -> Check:
    """Under the model, the errors of predicting each step from the past are uncorrelated."""
    first, steps = data.boundaries.first(slice(0, data.steps)), data.rows.source
    ahead = np.roll(model.state_probabilities(data, False) @ model.transmat, 1, axis=0)
    ahead[first], means = model.startprob, model.emission.means
    if isinstance(model.emission, Symbols):
        common = np.argsort(-model.shares @ means)[:_MOST_COLUMNS]
        steps, means = (
            np.where(steps[:, None] < 0, np.nan, steps[:, None] == common),
            means[:, common],
        )
    errors = (steps - ahead @ means)[:, :_MOST_COLUMNS]
    errors /= np.sqrt(np.nan_to_num(errors**2).mean(axis=0)) + 1e-300
    sequence, found = first.cumsum(), []
    for lag in range(1, min(_LAGS, data.steps - 1) + 1):
        same = sequence[lag:] == sequence[:-lag]
        found.append(_means(errors[lag:] * errors[:-lag], same * 1.0, 1.0))
    meaning = (
        "The largest autocorrelation of the errors in predicting the next step. If it is large, "
        "the states do not hold all the memory: add states, or use steps that are farther apart."
    )
    return _worst("autocorrelation", found, meaning)


def _dwell_times(model: Chain, data: Any, rng: np.random.Generator) -> Iterator[Check]:
    """Compare the decoded stays with those of sequences that the model drew, with the same gaps."""
    pairs = zip(decoded_stays(model, data), expected_stays(model, data, rng), strict=True)
    tests = [
        ks_2samp(*pair, method="asymp") for pair in pairs if min(map(len, pair)) >= _FEWEST_ROWS / 2
    ]
    if tests:
        worst = min(tests, key=lambda test: test.pvalue)
        p_value = min(float(worst.pvalue) * len(tests), 1.0)
        meaning = (
            "The Kolmogorov-Smirnov distance between how long a state lasts and how long the model "
            "makes it last. If it is large, a state has a clock of its own: split it into several."
        )
        passed = p_value >= _LEVEL or worst.statistic < _MATTERS["dwell times"]
        yield Check("dwell times", float(worst.statistic), p_value, bool(passed), meaning)


def _repeated_words(model: Topical, data: Any, rng: np.random.Generator) -> Check:
    """Compare how often two words of a document are the same with how often the model says."""

    def repeats(block: Any) -> HostArray:
        lengths = block.sum(axis=1)
        same = (block * block).sum(axis=1) - lengths
        return np.asarray((same / np.maximum(lengths * (lengths - 1), 1))[lengths >= 2])

    given, drawn = (
        np.append(corpus.rows.collect(repeats, COUNTING_BLOCK), 0.0)
        for corpus in (data, model.simulate(data.rows.count, rng))
    )
    unit = drawn.mean() + 1e-300
    error = np.sqrt(given.var() / len(given) + drawn.var() / len(drawn)) / unit
    meaning = (
        "By what share words repeat within a document more often than the topics explain. If it is "
        "large, likelihoods overstate the evidence, and favour too many topics."
    )
    return _worst("repeated words", [(given.mean() / unit - 1, error)], meaning)
