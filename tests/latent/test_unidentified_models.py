"""Truths that their own data cannot fix: none may be "unique" with reliable bars that miss.

Each has components that can be exchanged for others, and the first is one that cannot.
"""

import numpy as np
import pytest
from helpers import quick, seeds, unit
from hypothesis import given
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import polyad

pytestmark = pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")

N = 1000


def twins(rng):
    """The last two clusters are the same, so only the sum of their weights is fixed."""
    means = 6 * np.linalg.qr(rng.standard_normal((6, 2)))[0].T[[0, 1, 1]]
    return means[rng.integers(3, size=N)] + rng.standard_normal((N, 6)), means


def gaussian_sources(rng):
    """Two Gaussian sources can be rotated."""
    mixing = unit(np.eye(3) + 0.3 * rng.standard_normal((3, 3))).T
    return np.column_stack([rng.laplace(size=N), rng.standard_normal((N, 2))]) @ mixing, mixing


def dense_atoms(rng):
    """Two atoms that are always used together span a plane, in which any two would do."""
    atoms = np.linalg.qr(rng.standard_normal((5, 3)))[0].T
    codes = rng.standard_normal((N, 3)) * (rng.random((N, 2)) < 0.3)[:, [0, 1, 1]]
    return codes @ atoms + 0.02 * rng.standard_normal((N, 5)), atoms


def two_items_apart(rng):
    """Two classes that differ on two items only are a matrix, which has many factorisations."""
    chances = np.repeat(rng.uniform(0.1, 0.2, (1, 6)), 3, axis=0)
    chances[0], chances[2, :2] = 1 - chances[0], 0.8
    answers = rng.random((N, 6)) < chances[rng.integers(3, size=N)]
    return answers, np.stack([1 - chances, chances], axis=2).reshape(3, -1)


def pairs_of_words(rng):
    """Documents of two words give a matrix, and a few longer ones cannot decide."""
    topics = rng.dirichlet(np.full(8, 0.7), 3)
    lengths = np.where(np.arange(N) < 3, 3, 2)
    return rng.multinomial(lengths, topics[rng.integers(3, size=N)]), topics


def topic_between_others(rng):
    topics = rng.dirichlet(np.full(12, 0.5), 2)
    topics = np.vstack([topics, topics.mean(axis=0)])
    return rng.multinomial(30, rng.dirichlet(np.full(3, 0.3), 300) @ topics), topics


def memoryless_symbols(rng):
    """Without memory, only the mean of the emissions is seen."""
    emissions = rng.dirichlet(np.ones(4), 2)
    return rng.choice(4, 400, p=emissions.mean(axis=0)), emissions


def twin_states(draw):
    def planted(rng):
        means, states = np.array([[2.0, 12], [12, 2], [12, 2]]), rng.integers(3, size=100).repeat(4)
        states = states[np.cumsum(rng.integers(2, size=400))]
        return draw(rng, means[states]), means

    return planted


CASES = {
    "spherical": (polyad.SphericalGaussianMixture, twins, "means_"),
    "gaussians": (polyad.GaussianMixture, twins, "means_"),
    "multiview": (polyad.MultiViewMixture, twins, "means_"),
    "ica": (polyad.OvercompleteICA, gaussian_sources, "mixing_"),
    "codes": (polyad.SparseCoding, dense_atoms, "components_"),
    "classes": (polyad.LatentClassModel, two_items_apart, "probabilities_"),
    "topics": (polyad.TopicModel, pairs_of_words, "components_"),
    "lda": (polyad.LatentDirichletAllocation, topic_between_others, "components_"),
    "symbols": (polyad.CategoricalHMM, memoryless_symbols, "emissionprob_"),
    "vectors": (polyad.GaussianHMM, twin_states(lambda rng, m: rng.normal(m)), "means_"),
    "counts": (polyad.PoissonHMM, twin_states(lambda rng, m: rng.poisson(m)), "lambdas_"),
}


def rows(value, attribute):
    value = np.hstack(value) if isinstance(value, list) else value
    return value.T if attribute == "mixing_" else value


def misses(model, truth, attribute):
    """Return each component's largest error, in half-widths of its bars."""
    found = rows(getattr(model, attribute), attribute)
    if hasattr(model, "kurtosis_"):  # a source has no sign
        nearest = truth[np.abs(found @ truth.T).argmax(axis=1)]
        found = found * np.sign((found * nearest).sum(axis=1, keepdims=True))
    errors = np.abs(found - truth[linear_sum_assignment(cdist(found, truth))[1]])
    return (errors / rows(model.certificate_.error_bars[attribute], attribute)).max(axis=1)


@pytest.mark.parametrize("name", CASES)
@quick(1)
@given(seeds)
def test_a_truth_that_is_not_unique_gets_no_reliable_bars_that_miss(name, seed):
    estimator, planted, attribute = CASES[name]
    X, truth = planted(np.random.default_rng(seed))
    model = estimator(len(truth), random_state=seed).fit(X)
    certificate = model.certificate_
    assert certificate.unstable_components
    if certificate.verdict == "unique":
        trusted = list(certificate.interpretable_components)
        assert np.all(misses(model, truth, attribute)[trusted] < 3)


@quick(4)
@given(seeds)
def test_many_items_of_noise_do_not_identify_classes_that_differ_on_two(seed):
    rng = np.random.default_rng(seed)
    chances = np.full((2, 16), 0.5)
    chances[:, :2] = [[0.85], [0.15]]
    answers = rng.random((3 * N, 16)) < chances[rng.integers(2, size=3 * N)]
    model = polyad.LatentClassModel(2, random_state=seed).fit(answers)
    assert not model.certificate_.interpretable_components
