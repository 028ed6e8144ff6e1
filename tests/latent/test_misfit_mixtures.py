"""Mixtures on data that is no mixture of Gaussians: levels, stray columns, odd labels."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.datasets import load_digits, load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestCentroid

import polyad
from polyad import GaussianHMM, GaussianMixture, LatentClassModel, MultiViewMixture, PolyadWarning
from polyad.latent.mixture.labels import Labelled

RNG = np.random.default_rng(0)
LABELS = np.arange(900) % 3
BLOBS = RNG.standard_normal((900, 6)) + 3 * np.tile(np.eye(3), 2)[LABELS]


@pytest.mark.parametrize("kind", [GaussianMixture, GaussianHMM])
@pytest.mark.parametrize("width", [1, 2])
def test_repeated_levels_get_a_component_each(kind, width):
    X = np.column_stack([np.repeat([1.0, 3, 5], [100, 200, 300]), BLOBS[:600, 0] - BLOBS[:600, 3]])
    with pytest.warns(PolyadWarning, match="tied values"):
        model = kind(3, random_state=0).fit(X[:, :width])
    np.testing.assert_allclose(np.sort(model.means_[:, 0]), [1, 3, 5], atol=0.05)


@pytest.mark.parametrize(
    "model",
    [
        GaussianMixture(3),
        GaussianMixture(3, covariance_type="diag"),
        GaussianMixture(3, covariance_type="tied"),
        MultiViewMixture(3),
        LatentClassModel(3, continuous=range(9)),
    ],
    ids=repr,
)
def test_nearly_constant_columns_draw_no_cluster(model):
    rng = np.random.default_rng(1)
    stray = 7 + rng.gamma(2, size=(900, 3)) * (rng.random((900, 3)) < [0.01, 0.03, 0.08])
    X = np.insert(BLOBS, [2, 4, 6], stray, axis=1)
    assert adjusted_rand_score(LABELS, model.set_params(random_state=0).fit_predict(X)) > 0.95


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_five_labels_a_digit_do_better_than_their_centroids():
    X, digits = load_digits(return_X_y=True)
    labels = np.where(np.arange(len(X)) < 50, digits, -1)
    model = MultiViewMixture(10, view_sizes=(24, 16, 24), random_state=0).fit(X, labels=labels)
    assert np.mean(model.predict(X) == digits) > NearestCentroid().fit(X[:50], digits[:50]).score(
        X, digits
    )


@pytest.mark.filterwarnings("ignore:.*not clusters of this model")
@pytest.mark.parametrize("gap", [3, 5, 30])
def test_labels_that_cut_across_the_clusters_decide(gap):
    rng = np.random.default_rng(0)
    classes, clusters = np.arange(800) % 2, np.arange(800) // 2 % 2
    X = rng.standard_normal((800, 2)) + np.column_stack([2.5 * classes, gap * clusters])
    labels = np.where(np.arange(800) < 24, classes, -1)
    model = GaussianMixture(2, random_state=0).fit(X, labels=labels)
    assert np.mean(model.predict(X) == classes) > 0.85


def test_views_may_be_missing_in_part_or_whole():
    X, rows = BLOBS.copy(), np.arange(900)
    X[rows % 5 == 0, :2], X[rows % 7 == 0, 4:], X[rows % 4 == 0, 3] = np.nan, np.nan, np.nan
    model = MultiViewMixture(3, random_state=0).fit(X)
    assert adjusted_rand_score(LABELS, model.predict(X)) > 0.9
    for noise in model.covariances_:
        np.testing.assert_allclose(noise, np.eye(2), atol=0.15)
    middle = multivariate_normal(cov=model.covariances_[1]).logpdf(X[35, 2:4] - model.means_[1])
    assert model.score_samples(X[35:36]) == pytest.approx(logsumexp(middle, b=model.weights_))
    assert model.certificate_.interpretable_components == (0, 1, 2)
    with pytest.raises(ValueError, match="refine=True"):
        MultiViewMixture(3, refine=False).fit(X)


def test_views_that_are_never_seen_together_are_not_called_unique():
    X = np.where(np.arange(900)[:, None] // 3 % 3 == np.arange(6) // 2, np.nan, BLOBS)
    assert MultiViewMixture(3, random_state=0).fit(X).certificate_.verdict == "unknown"


def test_the_kind_of_a_weight_does_not_depend_on_its_value():
    weights = np.r_[20.5, np.full(899, 20)]
    with pytest.warns(PolyadWarning, match="survey_weight"):
        assert GaussianMixture(3).fit(BLOBS, sample_weight=weights).n_samples_ == weights.sum()
    assert GaussianMixture(3).fit(BLOBS, survey_weight=weights.round()).n_samples_ == pytest.approx(
        900
    )


@pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")
def test_a_saved_model_doubts_the_same_components(tmp_path):
    model = GaussianMixture(4, covariance_type="diag", random_state=0).fit(load_wine().data)
    polyad.save(model, tmp_path / "m.npz")
    assert str(polyad.load(tmp_path / "m.npz").certificate_) == str(model.certificate_)


def test_a_survey_with_more_patterns_than_classes_gives_one_fit_on_every_seed(monkeypatch):
    monkeypatch.setattr("polyad.latent.mixture.class_method._SMALL_SURVEY", 0)
    rng = np.random.default_rng(0)
    traits = rng.standard_normal((1000, 4)).repeat(3, axis=1)
    X = np.digitize(traits + 0.7 * rng.standard_normal(traits.shape), [-0.6, 0.6])
    scores = [LatentClassModel(5, random_state=seed).fit(X).score(X) for seed in range(3)]
    assert np.ptp(scores) * len(X) < 0.1


def test_a_few_wrong_labels_leave_clear_clusters_as_they_are():
    labels = np.where(np.arange(900) < 60, LABELS, -1)
    labels[:2] = 2
    model = GaussianMixture(3, random_state=0).fit(BLOBS, labels=labels)
    np.testing.assert_allclose(np.einsum("kii->ki", model.covariances_), 1, atol=0.3)


@pytest.mark.filterwarnings("ignore:.*tied values")
@pytest.mark.parametrize(("level", "k"), [(10, "auto"), (10, 2), (4, 2)])
def test_rare_values_are_a_cluster_if_they_stand_clear_or_there_is_no_other(level, k):
    rng = np.random.default_rng(0)
    is_on, X = rng.random(1500) < 0.05, rng.standard_normal((1500, 3))
    X[:, 2] = is_on * (level + X[:, 2])
    assert adjusted_rand_score(is_on, GaussianMixture(k, random_state=0).fit_predict(X)) == 1
    assert GaussianMixture(1).fit(X).covariances_[0, 2, 2] == pytest.approx(X[:, 2].var())


def test_covariates_are_fitted_though_the_labels_would_stop_the_fit(monkeypatch):
    monkeypatch.setattr(Labelled, "contradict", lambda self, stats: True)
    monkeypatch.setattr(Labelled, "best", lambda self, stats, *limits: (stats, 3))
    X, truth = polyad.datasets.make_classes(600, 8, 2, random_state=0)
    covariate = truth.labels[:, None] + np.random.default_rng(0).standard_normal((600, 1))
    labels = np.where(np.arange(600) < 20, truth.labels, -1)
    model = LatentClassModel(2, random_state=0).fit(X, covariates=covariate, labels=labels)
    assert np.abs(np.log(model.odds_ratios().odds_ratio.iloc[-1])) > 0.5
