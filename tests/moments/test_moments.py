import itertools

import array_api_strict
import dask.array as da
import numpy as np
import pytest
from helpers import full, gaussian_factors, quick, seeds, worst_cosine
from hypothesis import given
from hypothesis import strategies as st

from polyad import decompose
from polyad.moments import cross_moment, cumulant, gaussian_moment
from polyad.moments.base import moment_tensor
from polyad.tensors.dense import DenseTensor

X = np.random.default_rng(0).exponential(size=(700, 4)) + 2
COVARIANCE = np.cov(np.random.default_rng(1).standard_normal((4, 9)))
MOMENTS = {
    "cross3": lambda x, **how: cross_moment([x[:, :2], x[:, 1:], x], **how),
    "cross4": lambda x, **how: cross_moment([x[:, :2], x[:, 1:], x, x[:, :1]], **how),
    "cumulant": cumulant,
    **{
        f"gaussian{n}": lambda x, n=n, **how: gaussian_moment(x, n, COVARIANCE, **how)
        for n in range(2, 7)
    },
    "spherical": lambda x, **how: gaussian_moment(x, 3, 0.7, **how),
}


def test_formed_moments_match_their_definitions():
    third, n = np.einsum("ni,nj,nk->ijk", X, X, X) / len(X), len(X)
    np.testing.assert_allclose(MOMENTS["cross3"](X).to_tensor(), third[:2, 1:])
    lower = np.einsum("i,jk->ijk", X.mean(axis=0), COVARIANCE)
    expected = third - lower - lower.transpose(1, 0, 2) - lower.transpose(1, 2, 0)
    np.testing.assert_allclose(MOMENTS["gaussian3"](X).to_tensor(), expected)
    z = X - X.mean(axis=0)
    pairs = np.einsum("ij,kl->ijkl", z.T @ z / n, z.T @ z / n)
    fourth = np.einsum("ni,nj,nk,nl->ijkl", z, z, z, z) / n
    expected = fourth - pairs - pairs.transpose(0, 2, 1, 3) - pairs.transpose(0, 3, 2, 1)
    np.testing.assert_allclose(cumulant(X + 1e6).to_tensor(), expected, atol=1e-7)


@pytest.mark.parametrize("name", MOMENTS)
def test_implicit_and_formed_moments_agree(name):
    implicit = moment_tensor(MOMENTS[name](X, implicit=True), 3)
    formed = DenseTensor(MOMENTS[name](X, implicit=False).to_tensor())
    distinct = gaussian_factors(formed.shape, 3)
    shared = [distinct[:1] * formed.order] if len(set(formed.shape)) == 1 else []
    assert implicit.norm is None
    for factors in (distinct, *shared):
        for a, b in zip(implicit.mttkrps(factors), formed.mttkrps(factors), strict=True):
            np.testing.assert_allclose(a, b, atol=1e-11 * formed.norm)


@quick(20)
@given(seeds, st.sampled_from(sorted(MOMENTS)))
def test_any_split_merges_to_the_whole(seed, name):
    cuts = np.sort(np.random.default_rng(seed).choice(np.arange(1, len(X)), 2, replace=False))
    first, second, third = (MOMENTS[name](part) for part in np.split(X, cuts))
    merged, whole = first.merge(second).merge(third), MOMENTS[name](X).to_tensor()
    assert merged.n_samples == len(X)
    np.testing.assert_allclose(merged.to_tensor(), whole, atol=1e-11 * np.abs(whole).max())


@pytest.mark.parametrize("name", ["cross3", "cumulant", "gaussian3", "gaussian5"])
@pytest.mark.parametrize("implicit", [False, True])
def test_dask_and_strict_arrays_give_the_same_moment(name, implicit):
    device = array_api_strict.Device("device1")
    expected = MOMENTS[name](X).to_tensor()
    for data in (
        da.from_array(X, chunks=((300, 0, 1, 399), 2)),
        array_api_strict.asarray(X, device=device),
    ):
        found = moment_tensor(MOMENTS[name](data, implicit=implicit), 2).entries()
        np.testing.assert_allclose(np.from_dlpack(found, device="cpu"), expected, rtol=1e-9)


@pytest.mark.parametrize("order", [3, 4, 5])
def test_the_gaussian_moment_is_exact_under_quadrature(order):
    # Three Gauss-Hermite nodes, repeated by their weights, integrate degree 5 exactly.
    nodes = np.array(list(itertools.product([-(3**0.5), 0, 0, 0, 0, 3**0.5], repeat=4)))
    means = np.random.default_rng(0).standard_normal((2, 4))
    noise = nodes @ np.linalg.cholesky(COVARIANCE).T
    samples = np.vstack([means[0] + noise, means[1] + noise, means[1] + noise])
    found = gaussian_moment(samples, order, COVARIANCE).to_tensor()
    np.testing.assert_allclose(found, full([1 / 3, 2 / 3], [means.T] * order), atol=1e-10)


def planted(kind, n, d, k):
    rng, factors = np.random.default_rng(n), gaussian_factors((d,) * 3, k)
    labels = rng.integers(k, size=n)
    views = [f.T[labels] + rng.standard_normal((n, d)) / np.sqrt(2 * d) for f in factors]
    if kind == "cross":
        return lambda **how: cross_moment(views, **how), (np.full(k, 1 / k), factors)
    if kind == "gaussian":
        truth = np.full(k, 1 / k), factors[:1] * 3
        return lambda **how: gaussian_moment(views[0], 3, 0.5 / d, **how), truth
    mixed = rng.uniform(-(3**0.5), 3**0.5, (n, k)) @ factors[0].T + 0.05 * rng.standard_normal(
        (n, d)
    )
    return lambda **how: cumulant(mixed, **how), (np.full(k, -1.2), factors[:1] * 4)


@pytest.mark.parametrize("kind", ["cross", "gaussian", "cumulant"])
def test_moments_converge_to_the_population_tensor(kind):
    errors = []
    for n in (1000, 100_000):
        moment, truth = planted(kind, n, 6, 8)
        errors.append(np.linalg.norm(moment().to_tensor() - full(*truth)))
    assert errors[1] < errors[0] / 5


@pytest.mark.parametrize("kind", ["cross", "gaussian", "cumulant"])
@pytest.mark.parametrize(("d", "k", "solver"), [(30, 4, "auto"), (8, 8, "auto"), (30, 4, "rank1")])
def test_an_implicit_moment_decomposes_like_the_formed_one(kind, d, k, solver):
    moment, truth = planted(kind, 50_000, d, k)
    options = {"symmetric": kind != "cross", "solver": solver, "random_state": 0}
    implicit, formed = (decompose(moment(implicit=how), k, **options) for how in (True, False))
    assert worst_cosine(formed.cp.factors, implicit.cp.factors) > 0.99999
    assert worst_cosine(truth[1], implicit.cp.factors) > 0.9
    assert implicit.relative_error == pytest.approx(formed.relative_error, rel=0.4)
    assert implicit.certificate.error_bars is None


def test_the_form_is_chosen_by_cost():
    assert isinstance(moment_tensor(cumulant(X), 5), DenseTensor)
    assert moment_tensor(cumulant(np.tile(X, 100)), 5).norm is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cross_moment([X, X[:5], X]), r"\[700, 5, 700\] rows"),
        (lambda: cumulant(X[0]), "shape"),
        (lambda: cumulant(X * np.nan), "NaN"),
        (lambda: gaussian_moment(X, 1, 1.0), "order"),
        (lambda: gaussian_moment(X, 3, -1.0), "covariance"),
        (lambda: cumulant(X).merge(gaussian_moment(X, 4, 1.0)), "one kind"),
        (lambda: cumulant(np.tile(X, 100), implicit=False), "GB"),
    ],
)
def test_bad_samples_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
