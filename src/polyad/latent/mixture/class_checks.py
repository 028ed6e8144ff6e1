"""Checks that latent classes explain how items relate to each other and to covariates."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import chdtrc, ndtr

from polyad.algebra.namespace import HostArray
from polyad.data.answers import Answers, codes_of, one_hot
from polyad.distributions.mixed import MixedItems
from polyad.latent.checks import bonferroni, drawn_components, gaussian_checks
from polyad.latent.mixture.class_fit import pair_misfits
from polyad.latent.mixture.classes import Classes
from polyad.trust.study import Check

_MOST_PAIRED, _MOST_CATEGORIES = 1500, 400
"""The categories that are tested against each other, and against other columns."""


def class_checks(model: Classes, data: Answers, rng: np.random.Generator) -> Iterator[Check]:
    """Yield the checks that suit the kinds of the columns."""
    levels = model.emission.levels
    if len(levels := levels[: np.searchsorted(np.cumsum(levels), _MOST_PAIRED, "right")]) > 1:
        yield _bivariate_residuals(model, data, levels)
    yield from _dependence_checks(model, data, rng)
    if model.n_measurements:
        yield from gaussian_checks(model, data, rng)


def _bivariate_residuals(model: Classes, data: Answers, levels: list[int]) -> Check:
    """Compare each two items' table with the one that their classes give, by Pearson's χ²."""
    (chi2, df, effects), pairs = pair_misfits(model, data, levels), np.triu_indices(len(levels), 1)
    p_values, fails = bonferroni(name := "bivariate residuals", effects, chdtrc(df, chi2))
    worst = int((chi2 / df * (fails if fails.any() else 1)).argmax())
    first, second = (model.names[items[worst]] for items in pairs)
    meaning = (
        f"The largest χ² for each degree of freedom between two items, that of {first} and "
        f"{second}. {fails.sum()} of {len(df)} pairs are related within the classes. If any are, "
        "add a class, or join or drop such items."
    )
    return Check(name, float((chi2 / df)[worst]), float(p_values[worst]), not fails.any(), meaning)


def _dependence_checks(model: Classes, data: Answers, rng: np.random.Generator) -> Iterator[Check]:
    """Correlate what is left of the answers within a class with the other columns."""
    if not data.n_measurements and not data.n_covariates:
        return
    block, emission, levels = data.rows.source, model.emission, data.levels
    classes, codes = drawn_components(model, data, rng), codes_of(block, len(levels))
    item = np.repeat(np.arange(len(levels)), levels)[:_MOST_CATEGORIES]
    items = item.max(initial=-1) + 1
    given = one_hot(codes[:, :items], levels[:items])[:, : len(item)]
    residuals = (given - emission.chances[classes, : len(item)]) * (codes[:, item] >= 0)
    names = [model.names[j] for j in item]
    if isinstance(emission, MixedItems):
        measured = np.nan_to_num(emission.residuals(block, classes))
        others = model.names[len(levels) :]
        if names:
            advice = "add a class, or drop one of the two items"
            yield _related("mixed residuals", data, (residuals, names), (measured, others), advice)
        residuals, names = np.hstack([residuals, measured]), [*names, *others]
    if model.regression:
        covariates = np.nan_to_num(data.covariates - model.regression.mean)
        terms = [f"the covariate {term!r}" for term in model.terms]
        advice = "the item means something else to some people, and the odds ratios are biased"
        yield _related("direct effects", data, (residuals, names), (covariates, terms), advice)


def _related(
    name: str,
    data: Answers,
    left: tuple[HostArray, Sequence[str]],
    right: tuple[HostArray, Sequence[str]],
    advice: str,
) -> Check:
    """Test each correlation between two sets of named, centred columns, by Bonferroni's rule."""
    (x, x_names), (y, y_names), weights = left, right, data.row_weights
    products = (x.T * weights) @ y
    variances = (x.T**2 * (weights if data.are_counts else weights**2)) @ y**2
    effects = products / (np.sqrt(np.outer(weights @ x**2, weights @ y**2)) + 1e-300)
    # The variance under independence too, since a rare answer understates its own.
    independent = np.outer(weights @ x**2, weights @ y**2) * data.design_effect / weights.sum()
    errors = np.sqrt(np.maximum(variances, independent)) + 1e-300
    p_values, fails = bonferroni(name, effects, 2 * ndtr(-np.abs(products) / errors))
    worst = (np.abs(products) / errors * (fails if fails.any() else 1)).argmax()
    i, j = np.unravel_index(worst, products.shape)
    meaning = (
        f"The clearest correlation within the classes, that of {x_names[i]} and {y_names[j]}. "
        f"If it is large, {advice}."
    )
    return Check(name, float(abs(effects[i, j])), float(p_values[i, j]), not fails.any(), meaning)
