"""Oracles that share no code with the package."""

import string

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

seeds = st.integers(0, 2**31)


def quick(examples):
    return settings(max_examples=examples, deadline=None, derandomize=True, database=None)


def unit(matrix):
    return matrix / np.linalg.norm(matrix, axis=0)


def gaussian_factors(shape, rank, seed=0):
    rng = np.random.default_rng(seed)
    return [unit(rng.standard_normal((n, rank))) for n in shape]


def full(weights, factors):
    modes = string.ascii_lowercase[: len(factors)]
    formula = "z," + ",".join(f"{mode}z" for mode in modes) + f"->{modes}"
    return np.einsum(formula, weights, *factors, optimize=True)


def worst_cosine(truth, estimate):
    """The least product of cosines of a true term with its partner."""
    pairs = zip(truth, estimate, strict=True)
    cosines = np.prod([np.abs(unit(a).T @ unit(np.asarray(b))) for a, b in pairs], axis=0)
    return cosines[linear_sum_assignment(cosines, maximize=True)].min()


def partners(truth, estimate):
    """For each true row, the estimated row that goes with it."""
    return linear_sum_assignment(cdist(truth, estimate))[1]


def worst_row_error(truth, estimate, order=2):
    return np.linalg.norm(truth - estimate[partners(truth, estimate)], order, axis=1).max()


def assert_same_model(cp, other, atol=1e-8):
    np.testing.assert_allclose(cp.weights, other.weights, rtol=atol, atol=atol)
    for a, b in zip(cp.factors, other.factors, strict=True):
        np.testing.assert_allclose(a, b, atol=atol)
