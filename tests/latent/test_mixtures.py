import warnings

import numpy as np
import pytest
import sklearn.datasets
from helpers import partners, quick, seeds, worst_row_error
from hypothesis import given
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

import polyad
from polyad import MultiViewMixture, PolyadWarning, SphericalGaussianMixture
from polyad.datasets import make_gaussians, make_multiview

X, TRUTH = make_gaussians(3000, 4, 6, noise=0.25, spread=3, random_state=0)


def fit(samples=X, k=6, **options):
    return SphericalGaussianMixture(k, random_state=0, **options).fit(samples)


@pytest.mark.parametrize(("d", "k", "spread"), [(20, 60, 5), (2, 7, 1), (40, 5, 20), (1, 2, 2)])
def test_gaussian_means_and_weights_are_recovered(d, k, spread):
    rng = np.random.default_rng(0)
    means = rng.standard_normal((k, d)) * (6 if d < 3 else 1)
    weights = np.geomspace(1, 1 / spread, k)
    labels = rng.choice(k, 20_000, p=weights / weights.sum())
    model = fit(means[labels] + 0.7 * rng.standard_normal((20_000, d)), k)
    assert worst_row_error(means, model.means_) < 0.15 * d**0.5
    np.testing.assert_allclose(
        model.weights_[partners(means, model.means_)], weights / weights.sum(), atol=0.015
    )
    np.testing.assert_allclose(model.covariances_, 0.49, rtol=0.2)


@pytest.mark.parametrize(
    ("d", "k", "covariance", "order"),
    [
        (10, 4, "separate", None),
        (10, 4, "shared", 4),
        (12, 16, "auto", None),
        (5, 8, "known", None),
        (5, 8, "shared", None),
        (6, 6, "matrix", None),
    ],
)
def test_the_pure_gaussian_estimate_converges(d, k, covariance, order):
    rng = np.random.default_rng(1)
    means, weights = rng.standard_normal((k, d)), rng.dirichlet(np.full(k, 20))
    means[0] = 0
    deviations = np.linspace(0.4, 0.8, k) if covariance == "separate" else np.full(k, 0.5)
    shape = np.eye(d) + np.tri(d) * (covariance == "matrix") / 3
    given_as = {"known": 0.25, "matrix": 0.25 * shape.T @ shape}.get(covariance, covariance)
    errors = []
    for n in (5000, 500_000):
        labels = rng.choice(k, n, p=weights)
        samples = means[labels] + deviations[labels, None] * rng.standard_normal((n, d)) @ shape
        # From few samples the moment is mostly noise, and the fit may rightly say so.
        with warnings.catch_warnings(action="ignore" if n == 5000 else None):
            model = fit(samples, k, covariance=given_as, order=order, refine=False)
        errors.append(worst_row_error(means, model.means_))
    found = partners(means, model.means_)
    assert errors[1] < min(errors[0] / 3, 0.15)
    np.testing.assert_allclose(model.weights_[found], weights, atol=0.02)
    if covariance != "matrix":
        np.testing.assert_allclose(model.covariances_[found], deviations**2, rtol=0.1)


@pytest.mark.parametrize("covariance", ["auto", "shared", 0.02, np.diag([0.01, 0.02, 0.03, 0.02])])
def test_scores_and_posteriors_are_those_of_the_parameters(covariance):
    model = fit(covariance=covariance)
    matrices = [covariance] * 6 if np.ndim(covariance) else model.covariances_
    logs = np.log(model.weights_) + np.column_stack(
        [multivariate_normal(m, c).logpdf(X) for m, c in zip(model.means_, matrices, strict=True)]
    )
    np.testing.assert_allclose(model.score_samples(X), logsumexp(logs, axis=1), atol=1e-9)
    np.testing.assert_allclose(
        model.predict_proba(X), np.exp(logs - logsumexp(logs, axis=1)[:, None]), atol=1e-9
    )
    assert np.array_equal(model.predict(X), logs.argmax(axis=1))


def test_information_criteria_match_scikit_learn():
    model = fit(tol=1e-9)
    peer = GaussianMixture(
        6,
        covariance_type="spherical",
        means_init=model.means_,
        tol=1e-9,
        reg_covar=0,
        random_state=0,
    ).fit(X)
    assert (model.bic(X), model.aic(X)) == pytest.approx((peer.bic(X), peer.aic(X)), abs=0.01)


@pytest.mark.filterwarnings("ignore:The clusters are not round")
def test_digits_fit_as_well_as_twenty_starts():
    digits = load_digits().data
    digits = digits[:, digits.std(axis=0) > 0]
    peer = GaussianMixture(10, covariance_type="spherical", n_init=20, random_state=0).fit(digits)
    assert fit(digits, 10).score(digits) >= peer.score(digits) - 1e-4


@pytest.mark.parametrize(
    "change",
    [lambda x: x * 1e-5, lambda x: x + 1e9, lambda x: (x + 1e4).astype("f4"), lambda x: x[:, ::-1]],
)
def test_clusters_do_not_depend_on_units(change):
    assert (fit(change(X)).predict(change(X)) == fit().predict(X)).mean() > 0.998


@quick(5)
@given(seeds)
def test_the_order_of_the_samples_does_not_matter(seed):
    shuffled = np.random.default_rng(seed).permutation(X)
    np.testing.assert_allclose(fit(shuffled).means_, fit().means_, atol=1e-3)


def test_constant_and_dependent_columns_are_set_aside():
    wider = np.column_stack([X[:, :2], np.full(len(X), 7.0), X[:, 2:], X[:, 0] + X[:, 3]])
    with pytest.warns(PolyadWarning, match="set aside: 2, 5"):
        model = fit(wider)
    plain = fit().means_
    np.testing.assert_allclose(
        model.means_,
        np.column_stack([plain[:, :2], [7] * 6, plain[:, 2:], plain[:, 0] + plain[:, 3]]),
        atol=1e-6,
    )


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("kind", ["gaussians", "multiview"])
def test_component_j_is_label_j(kind, refine):
    if kind == "gaussians":
        samples, truth = make_gaussians(40_000, 15, 20, noise=0.7, random_state=0)
        model = SphericalGaussianMixture(20)
    else:
        samples, truth = make_multiview(40_000, (9, 9, 9), 20, random_state=0)
        model = MultiViewMixture(20)
    means = np.hstack(truth.means) if kind == "multiview" else truth.means
    labels = np.full(len(samples), -1)
    for j in range(19):  # the last component has no label
        labels[np.flatnonzero(truth.labels == j)[:3]] = j
    model.set_params(refine=refine, random_state=0).fit(
        samples, np.zeros(len(samples)), labels=labels
    )
    assert (
        np.abs((np.hstack(model.means_) if kind == "multiview" else model.means_) - means).max()
        < 0.1
    )
    model.set_params(init=means[::-1] + 0.1).fit(samples)
    assert (model.predict(samples) == 19 - truth.labels).mean() > 0.95


@pytest.mark.parametrize("sizes", [(6, 6, 6), (30, 4, 9), (3, 3, 3, 3, 3, 3)])
def test_the_pure_multiview_estimate_converges_under_skewed_correlated_noise(sizes):
    rng, errors, width = np.random.default_rng(0), [], sum(sizes)
    means = 3 + rng.standard_normal((9, width)) * np.geomspace(1, 100, width)
    weights = rng.dirichlet(np.full(9, 10))
    for n in (4000, 400_000):
        noise = (
            rng.exponential(size=(n, width))
            - 1
            + np.repeat(rng.uniform(-0.5, 0.5, (n, len(sizes))), sizes, axis=1)
        )
        samples = means[rng.choice(9, n, p=weights)] + 0.6 * noise * np.geomspace(1, 100, width)
        model = MultiViewMixture(9, view_sizes=sizes, refine=False, random_state=0).fit(samples)
        truth = means / np.geomspace(1, 100, width)
        found = np.hstack(model.means_) / np.geomspace(1, 100, width)
        errors.append(worst_row_error(truth, found, np.inf))
    assert errors[1] < min(errors[0] / 3, 0.1)
    np.testing.assert_allclose(model.weights_[partners(truth, found)], weights, atol=0.01)


def test_multiview_scores_are_those_of_the_parameters():
    samples, truth = make_multiview(5000, (3, 4, 5), 8, random_state=0)
    model = MultiViewMixture(8, view_sizes=(3, 4, 5), random_state=0).fit(samples)
    views = list(
        zip(np.split(samples, [3, 7], axis=1), model.means_, model.covariances_, strict=True)
    )
    logs = [
        np.log(w) + sum(multivariate_normal(m[r], c).logpdf(x) for x, m, c in views)
        for r, w in enumerate(model.weights_)
    ]
    np.testing.assert_allclose(model.score_samples(samples), logsumexp(logs, axis=0), atol=1e-8)
    assert worst_row_error(np.hstack(truth.means), np.hstack(model.means_)) < 0.08
    assert model.certificate_.verdict == "unique"


def test_the_count_is_found():
    assert fit(k="auto").n_components_ == 6
    views = make_multiview(1000, (4, 4, 4), 4, random_state=0)[0]
    assert MultiViewMixture(random_state=0).fit(views).n_components_ == 4


def test_gaussian_error_bars_cover():
    certificate = fit().certificate_
    assert (certificate.verdict, certificate.unstable_components) == ("unique", ())
    # Well apart, a mean's error is that of an average.
    model = fit()
    expected = 1.96 * np.sqrt(model.covariances_ / (len(X) * model.weights_))
    assert np.mean(certificate.error_bars["means_"] / expected[:, None]) == pytest.approx(
        1.05, abs=0.15
    )


def test_models_that_cannot_be_identified_warn():
    with pytest.warns(PolyadWarning, match="cannot identify 5 components"):
        model = MultiViewMixture(5, random_state=0).fit(X[:, :3])
    assert model.certificate_.verdict == "unknown"
    with pytest.warns(PolyadWarning, match="cannot be identified"):
        fit(np.repeat(X[:2], 50, axis=0)[:, :1], 3)


def test_a_failed_fit_loses_nothing():
    model = fit()
    before = model.score(X)
    with pytest.raises(ValueError, match="n_samples=3"):
        model.fit(X[:3, :2])
    assert model.score(X) == before


def test_an_iteration_cap_is_reported():
    samples = np.random.default_rng(0).standard_normal((500, 2))
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert not fit(samples, 3, max_iter=1, tol=1e-12).converged_


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(X[:4]), "n_samples=4 .* n_components=6"),
        (lambda: fit().predict(X[:, :3]), "3 features.* 4 features"),
        (lambda: fit(k=2.0), "n_components"),
        (lambda: fit(covariance="full"), "covariance must be"),
        (lambda: fit(covariance="separate", refine=False), "separate variances only"),
        (lambda: fit(order=2), "order"),
        (lambda: fit(init=X[:3]), "init must be"),
        (lambda: SphericalGaussianMixture(2).fit(X, labels=TRUTH.labels), "label 5"),
        (lambda: MultiViewMixture(2, view_sizes=(1, 1, 1)).fit(X), "add up to 3, but X has 4"),
        (lambda: MultiViewMixture(2, view_sizes=(2, 2)).fit(X), "three or more"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.filterwarnings("ignore:The clusters are not round")
def test_labelled_rows_count_for_their_own_component():
    flowers, species = sklearn.datasets.load_iris(return_X_y=True)
    means = [flowers[species == j].mean(axis=0) for j in range(3)]
    model = SphericalGaussianMixture(3, random_state=0).fit(flowers, labels=species)
    np.testing.assert_allclose(model.means_, means, atol=1e-9)
    with pytest.warns(polyad.PolyadWarning, match="cross-moments"):
        views = polyad.MultiViewMixture(3, random_state=0).fit(flowers, labels=species)
    np.testing.assert_allclose(np.hstack(views.means_), means, atol=1e-9)

    labels = np.where(np.arange(150) % 3, -1, species)
    model.set_params(tol=1e-12).fit(flowers, labels=labels)
    shares = np.where(labels[:, None] < 0, model.predict_proba(flowers), np.eye(3)[labels])
    np.testing.assert_allclose(model.means_, shares.T @ flowers / shares.sum(0)[:, None], atol=1e-5)
