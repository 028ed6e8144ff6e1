import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from cases import ellipsoids
from helpers import partners, quick
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn import mixture
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

import polyad
from polyad import GaussianMixture, datasets

KINDS = ["full", "tied", "diag", "spherical"]
X, LABELS, MEANS, COVARIANCES = ellipsoids(1500, 3, 3)


def fit(data, k=3, kind="full", **arguments):
    return GaussianMixture(k, covariance_type=kind, random_state=0).fit(data, **arguments)


def with_gaps(data, share=0.2):
    return np.where(np.random.default_rng(1).random(data.shape) < share, np.nan, data)


@pytest.mark.parametrize("kind", KINDS)
def test_the_fit_is_a_fixed_point_of_scikit_learns_em(kind):
    ours = GaussianMixture(3, covariance_type=kind, tol=1e-10, random_state=0).fit(X)
    start = {"weights_init": ours.weights_, "means_init": ours.means_}
    peer = mixture.GaussianMixture(
        3, covariance_type=kind, reg_covar=0, precisions_init=ours.precisions_, **start
    ).fit(X)
    for name in ("means_", "covariances_", "precisions_cholesky_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(peer, name), atol=1e-3)
    assert ours.bic(X) == pytest.approx(peer.bic(X), abs=1e-3)


def test_many_clusters_in_mixed_units_are_all_found():
    data, labels, _, _ = ellipsoids(6000, 6, 15, seed=3)
    data *= np.geomspace(1, 1000, 6)
    assert adjusted_rand_score(labels, fit(data, 15).predict(data)) > 0.97


@quick(5)
@given(st.permutations(range(3)), st.floats(-6, 6), st.sampled_from(["full", "tied", "diag"]))
def test_units_and_the_order_of_columns_change_nothing(order, power, kind):
    changed = (X * [1, 10**power, 3] + 100)[:, order]
    labels = fit(X, kind=kind).predict(X)
    assert adjusted_rand_score(labels, fit(changed, kind=kind).predict(changed)) > 0.99


@pytest.mark.parametrize("kind", KINDS)
def test_the_shape_is_chosen(kind):
    rng = np.random.default_rng(0)
    roots = {
        "full": np.linalg.cholesky(COVARIANCES),
        "tied": np.linalg.cholesky(COVARIANCES)[[0, 0, 0]],
        "diag": rng.uniform(0.3, 2, (3, 3, 1)) * np.eye(3),
        "spherical": np.reshape([0.5, 1, 1.5], (3, 1, 1)) * np.eye(3),
    }[kind]
    data = MEANS[LABELS] + np.einsum("nij,nj->ni", roots[LABELS], rng.standard_normal(X.shape))
    assert fit(data, kind="auto").covariance_type_ == kind


def test_the_count_is_chosen():
    model = fit(X[:600], "auto")
    assert model.n_components_ == 3 == model.selection_["bic"].idxmin()


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_gaps_are_integrated_out(kind):
    data = with_gaps(X)
    model = fit(data, kind=kind)
    matrices = model.covariances_ if kind == "full" else model.covariances_[..., None] * np.eye(3)
    for row, score in zip(data[:30], model.score_samples(data[:30]), strict=True):
        seen = np.flatnonzero(row == row)
        logs = [
            multivariate_normal(mean[seen], matrix[np.ix_(seen, seen)]).logpdf(row[seen])
            for mean, matrix in zip(model.means_, matrices, strict=True)
            if len(seen)
        ]
        assert score == pytest.approx(logsumexp(logs or 0, b=model.weights_), abs=1e-9)


def test_gaps_that_depend_on_another_column_leave_no_bias():
    data = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 5000)
    data[data[:, 0] > 0, 1] = np.nan
    model, seen = GaussianMixture(1, tol=1e-12).fit(data), data[data[:, 0] <= 0]
    slope, intercept = np.polyfit(*seen.T, 1)  # Anderson's closed form, for one column with gaps
    assert model.means_[0, 1] == pytest.approx(intercept + slope * data[:, 0].mean(), abs=1e-4)
    assert model.covariances_[0, 0, 1] == pytest.approx(slope * data[:, 0].var(), abs=1e-4)


def test_columns_that_are_never_seen_together_prove_nothing():
    data = X[:400].copy()
    data[np.arange(400), np.arange(400) % 2] = np.nan
    assert fit(data, 2).certificate_.verdict == "unknown"


def test_sample_weights_are_repeats_and_survey_weights_are_relative():
    counts = np.random.default_rng(0).integers(4, size=len(X))
    hidden = np.where(counts[:, None], X, 1e12)
    weighted, repeated = fit(hidden, sample_weight=counts), fit(np.repeat(X, counts, axis=0))
    np.testing.assert_allclose(weighted.covariances_, repeated.covariances_, atol=5e-3)
    assert weighted.n_samples_ == counts.sum()
    small, large = (fit(X, survey_weight=(counts + 0.3) * scale) for scale in (1e-3, 777))
    assert small.n_samples_ == pytest.approx(len(X)) == large.n_samples_
    np.testing.assert_allclose(small.means_, large.means_, atol=1e-6)


def test_labels_and_init_fix_the_order():
    labels = np.where(np.arange(len(X)) < 30, 2 - LABELS, -1)
    np.testing.assert_allclose(fit(X, labels=labels).means_, MEANS[::-1], atol=0.3)
    model = GaussianMixture(init=MEANS[::-1] + 0.5).fit(X)
    np.testing.assert_allclose(model.means_, MEANS[::-1], atol=0.3)


@pytest.mark.parametrize("seed", range(3))
def test_rounded_values_draw_no_component(seed):
    data = np.round(X[:400, :2] / 1.5)
    with warnings.catch_warnings(action="ignore", category=polyad.PolyadWarning):
        model = GaussianMixture(5, random_state=seed).fit(data)
    assert np.einsum("kii->ki", model.covariances_).min() > 0.01


def test_a_point_mass_is_not_to_be_interpreted():
    with pytest.warns(polyad.PolyadWarning, match="tied values"):
        model = fit(np.vstack([X[LABELS == 0], np.full((100, 3), 30.0)]), 2)
    assert model.certificate_.unstable_components == (1,)


@pytest.mark.parametrize("kind", ["diag", "spherical", "auto"])
def test_wide_data_costs_no_covariance_matrix(kind):
    labels = np.arange(40) % 2
    data = np.random.default_rng(0).standard_normal((40, 6000)) + labels[:, None]
    tracemalloc.start()
    model = fit(data, 2, kind)
    assert adjusted_rand_score(labels, model.predict(data)) == 1
    model.to_dataframes(), model.sample(2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 6000**2 / 4


def test_bars_cover_the_means_when_the_tails_are_heavy():
    rng, inside = np.random.default_rng(0), []
    for _ in range(6):
        data = 5 * MEANS[LABELS[:600]] + rng.standard_t(5, (600, 3))
        model = fit(data)
        order = partners(5 * MEANS, model.means_)
        bars = model.certificate_.error_bars["means_"]
        inside.append(np.abs(model.means_[order] - 5 * MEANS) < bars[order])
    assert model.certificate_.verdict == "unique"
    assert np.mean(inside) > 0.85


@pytest.mark.parametrize("kind", ["full", "tied", "auto"])
def test_batches_lose_little_and_keep_little(kind, tmp_path):
    data = ellipsoids(60_000, 3, 3)[0]
    model = GaussianMixture(3, covariance_type=kind, random_state=0)
    for batch in np.split(data, [100, 101, 5000, 30_000]):
        polyad.save(model.partial_fit(batch), tmp_path / "model.npz")
        model = polyad.load(tmp_path / "model.npz")
    whole = fit(data, kind=model.covariance_type_)
    np.testing.assert_allclose(model.covariances_, whole.covariances_, atol=0.01)
    assert model.n_samples_ == len(data)
    assert (tmp_path / "model.npz").stat().st_size < data.nbytes / 2


def test_a_cluster_that_comes_late_is_found_and_the_loss_is_told():
    data, labels, means, _ = ellipsoids(60_000, 3, 3)
    model = GaussianMixture(3, random_state=0).partial_fit(data[labels < 2])
    with pytest.warns(polyad.PolyadWarning, match="Shuffle"):
        model.partial_fit(data[labels == 2])
    np.testing.assert_allclose(model.means_, means, atol=0.1)
    np.testing.assert_allclose(model.weights_, np.bincount(labels) / len(labels), atol=0.01)


def test_tables_name_each_pair_of_columns():
    model = fit(pd.DataFrame(X, columns=[*"abc"]))
    table = model.to_dataframes()["covariances"]
    np.testing.assert_array_equal(table.loc["a", "c"], model.covariances_[:, 0, 2])


def test_parameters_set_by_hand_score():
    model = GaussianMixture(1, covariance_type="tied")
    model.weights_, model.means_, model.covariances_ = [1.0], MEANS[:1], COVARIANCES[0]
    expected = multivariate_normal(MEANS[0], COVARIANCES[0]).logpdf(X)
    np.testing.assert_allclose(model.score_samples(X), expected)
    model.covariances_ = -COVARIANCES[0]
    with pytest.raises(ValueError, match="positive definite"):
        model.score(X)


@pytest.mark.parametrize(
    ("data", "k"), [(load_iris().data, 3), (load_wine().data, 3), (X[:250, :2] * [1, 12], "auto")]
)
def test_the_spherical_model_says_when_its_shape_is_wrong(data, k):
    with pytest.warns(polyad.PolyadWarning, match="not round"):
        polyad.SphericalGaussianMixture(k, random_state=0).fit(data)


@pytest.mark.parametrize("k", [1, 3, "auto"])
def test_round_clusters_are_not_called_long_when_there_are_too_few(k):
    data = datasets.make_gaussians(1000, 3, 4, noise=0.5, random_state=0)[0]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        polyad.SphericalGaussianMixture(k, random_state=0).fit(data)
    assert not caught
