"""Planted problems that `polyad.datasets` does not make."""

import numpy as np
import scipy.sparse

import polyad
from polyad import datasets


def event_counts(shape, rank, events, seed):
    """Return a sparse tensor of counts and its truth. Each term favours a few slices of a mode."""
    rng = np.random.default_rng(seed)
    factors = [rng.dirichlet(np.full(n, 0.15), rank).T for n in shape]
    shares = np.geomspace(5, 1, rank)
    sizes = rng.multinomial(events, shares / shares.sum())
    coords = tuple(
        np.concatenate([rng.choice(len(f), size, p=f[:, r]) for r, size in enumerate(sizes)])
        for f in factors
    )
    tensor = scipy.sparse.coo_array((np.ones(events), coords), shape)
    tensor.sum_duplicates()
    return tensor, polyad.CP(sizes.astype(float), factors)


def listed_entries(side, rank, count, seed):
    """Return some noisy entries of a cube, and its truth."""
    rng = np.random.default_rng(seed)
    truth = polyad.CP(np.ones(rank), list(rng.standard_normal((3, side, rank))))
    coords = np.unravel_index(rng.choice(side**3, count, replace=False), truth.shape)
    values = truth.at(*coords) + 0.1 * rng.standard_normal(count)
    return scipy.sparse.coo_array((values, coords), truth.shape), truth


def ellipsoids(n, d, k, seed):
    """Return rows from tilted clusters of uneven size, and their means."""
    rng = np.random.default_rng(seed)
    shares = np.geomspace(5, 1, k)
    labels = rng.choice(k, n, p=shares / shares.sum())
    means, roots = 2 * rng.standard_normal((k, d)), rng.standard_normal((k, d, 2 * d)) / d**0.5
    X = means[labels]
    for j, root in enumerate(roots):
        X[labels == j] += rng.standard_normal((np.sum(labels == j), 2 * d)) @ root.T
    return X, means


def spike_counts(n, d, k, seed):
    """Return counts from a sticky chain, and the rates of its states."""
    states = datasets.make_categorical_hmm(n, 2, k, stay=0.8, random_state=seed)[1].states
    rng = np.random.default_rng(seed)
    rates = 0.3 + rng.gamma(1, 2, (k, d))
    return rng.poisson(rates[states]), rates


def faint_regimes(n, d, k, seed):
    """Return steps whose states last about 2,000 steps and differ little, and their means."""
    rng = np.random.default_rng(seed)
    means = 0.1 * rng.standard_normal((k, d))
    states = rng.integers(k, size=n)[np.cumsum(rng.random(n) < 1 / 2000)]
    return means[states] + rng.standard_normal((n, d)), means
