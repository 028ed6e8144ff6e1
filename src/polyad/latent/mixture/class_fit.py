"""How well latent classes separate people, and how well they reproduce the table of answers."""

import math

import numpy as np
from scipy.special import entr

from polyad.algebra.namespace import HostArray
from polyad.data.answers import Answers, codes_of, one_hot
from polyad.data.categories import MISSING, Tally, distinct_rows
from polyad.data.table import COUNTING_BLOCK
from polyad.latent.mixture.classes import Classes, Separation
from polyad.latent.mixture.em import block_length

_LARGEST_TABLE = 2**53
"""A table with more cells is so empty that its G² says nothing."""
_PAIRED_CATEGORIES = 400
"""The first items, with about this many categories, stand for all."""


def separation(model: Classes, data: Answers) -> Separation:
    """Return the relative entropy, and the mean posteriors of those assigned to each class."""
    k, weights = model.n_components, data.row_weights

    def on_block(place: slice, block: HostArray) -> tuple[float, HostArray]:
        posteriors, w = model.evaluate(block)[0], weights[place] * data.is_observed(block)
        assigned = posteriors.argmax(axis=1) == np.arange(k)[:, None]
        return w @ entr(posteriors).sum(axis=1), (assigned * w) @ posteriors

    doubt, sums = data.rows.total_by_place(on_block, block_length(k, 0))
    sizes = sums.sum(axis=1, keepdims=True)
    entropy = 1 - doubt / (data.count * math.log(k)) if k > 1 else math.nan
    return Separation(float(entropy), sums / np.where(sizes > 0, sizes, np.nan))


def deviance(model: Classes, data: Answers) -> tuple[float, float]:
    """Return G² on the table of the complete rows, and its degrees of freedom.

    Both are NaN where there is no such table.
    """
    cells = math.prod(data.levels)
    has_table = data.rows.in_memory and not data.n_measurements and not data.n_covariates
    if not has_table or cells > _LARGEST_TABLE:
        return math.nan, math.nan
    rows, counts = distinct_rows(data.rows.collect(np.asarray, data.rows.count), data.weights)
    if not (complete := (rows != MISSING).all(axis=1)).any():
        return math.nan, math.nan
    table = Answers.of(Tally(data.categories, rows[complete], counts[complete]))
    saturated = table.row_weights @ np.log(table.row_weights / table.count)
    return max(2 * (saturated - model.log_likelihood(table)), 0), cells - 1 - model.n_parameters


def pair_misfits(model: Classes, data: Answers, levels: list[int]) -> tuple[HostArray, ...]:
    """Return Pearson's χ², its degrees of freedom and Cramér's V, for pairs of the first items."""
    weights, chances = data.row_weights, np.hstack(model.emission.probabilities[: len(levels)])
    weights = weights if data.are_counts else weights * weights.sum() / (weights @ weights)

    def on_block(place: slice, codes: HostArray) -> HostArray:
        indicators = one_hot(codes_of(codes, len(levels)), levels)
        return np.asarray((indicators.T * weights[place]) @ indicators)

    def by_item(matrix: HostArray) -> HostArray:
        starts = np.cumsum([0, *levels[:-1]])
        return np.add.reduceat(np.add.reduceat(matrix, starts, axis=0), starts, axis=1)

    observed = data.rows.total_by_place(on_block, COUNTING_BLOCK // 4)
    people = by_item(observed)
    shares = (chances.T * model.weights) @ chances
    expected = shares * np.repeat(np.repeat(people, levels, axis=0), levels, axis=1)
    pairs = np.triu_indices(len(levels), 1)
    # Half a count below, so that one person in a cell that is nearly empty decides nothing.
    chi2 = by_item((observed - expected) ** 2 / np.maximum(expected, 0.5))[pairs]
    free = np.maximum(np.subtract(levels, 1), 1)
    df, smaller = np.outer(free, free)[pairs], np.minimum.outer(free, free)[pairs]
    return chi2, df, np.sqrt(chi2 / (people[pairs] * smaller + 1e-300))


def explains_pairs(model: Classes, data: Answers) -> bool:
    """Whether the classes give the table of every two items to within noise.

    No other optimum can then be much better. Real surveys seldom pass.
    """
    if data.n_measurements:
        return False
    count = int(np.searchsorted(np.cumsum(data.levels), _PAIRED_CATEGORIES)) + 1
    chi2, df, _ = pair_misfits(model, data, list(data.levels[:count]))
    return bool(chi2.sum() <= df.sum() + 2 * math.sqrt(2 * df.sum()))
