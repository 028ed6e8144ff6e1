import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_no_attributes_set_in_init,
    check_parameters_default_constructible,
    check_set_params,
    parametrize_with_checks,
)

import polyad
from polyad import datasets

ESTIMATORS = [
    polyad.SphericalGaussianMixture(2),
    polyad.GaussianMixture(2),
    polyad.MultiViewMixture(2),
    polyad.OvercompleteICA(2),
    polyad.SparseCoding(2),
    polyad.LatentClassModel(2, handle_unknown="missing"),
    polyad.TopicModel(2),
    polyad.LatentDirichletAllocation(2),
    polyad.GaussianHMM(2),
    polyad.PoissonHMM(2),
    polyad.CPDecomposition(2),
]
IN_TIME = "a step's state depends on its neighbours"
SHORT = {"check_fit_score_takes_y": "its documents have under three words, too few for partial_fit"}
EXPECTED_FAILURES = {
    "GaussianHMM": dict.fromkeys(["check_methods_sample_order_invariance"], IN_TIME),
    "GaussianMixture": {
        "check_sample_weight_equivalence_on_dense_data": "its 15 rows of 30 columns have no optimum"
    },
    "MultiViewMixture": dict.fromkeys(
        [
            "check_fit_idempotent",
            "check_fit_check_is_fitted",
            "check_n_features_in",
            "check_estimators_overwrite_params",
            "check_estimators_fit_returns_self",
            "check_readonly_memmap_input",
        ],
        "its data has two columns, too few for three views",
    ),
    "LatentDirichletAllocation": SHORT,
    "TopicModel": SHORT
    | dict.fromkeys(
        ["check_estimator_sparse_array", "check_estimator_sparse_matrix"],
        "it takes any estimator with predict_proba for a classifier",
    ),
}


@parametrize_with_checks(
    ESTIMATORS, expected_failed_checks=lambda model: EXPECTED_FAILURES.get(type(model).__name__, {})
)
def test_scikit_learn_checks(estimator, check):
    with warnings.catch_warnings(action="ignore", category=polyad.PolyadWarning):
        check(estimator)


@pytest.mark.parametrize(
    "check",
    [check_no_attributes_set_in_init, check_parameters_default_constructible, check_set_params],
)
def test_the_categorical_hmm_passes_the_checks_that_need_no_matrix(check):
    check("CategoricalHMM", polyad.CategoricalHMM())


def test_a_grid_search_over_a_pipeline_finds_the_count():
    X, truth = datasets.make_gaussians(900, 4, 5, noise=0.2, random_state=0)
    pipeline = make_pipeline(
        StandardScaler(with_std=False), polyad.SphericalGaussianMixture(random_state=0)
    )
    search = GridSearchCV(pipeline, {"sphericalgaussianmixture__n_components": [2, 3, 5]}, cv=2)
    assert search.fit(X, truth.labels).best_estimator_[-1].n_components_ == 5


def test_topics_follow_a_vectorizer_and_name_their_words():
    rng = np.random.default_rng(0)
    themes = [["cat", "dog", "fox", "owl"], ["red", "tan", "jet", "ash"]]
    texts = [" ".join(rng.choice(themes[i % 2], 8)) for i in range(200)]
    for model in (polyad.TopicModel(2), polyad.LatentDirichletAllocation(2, alpha0=0.1)):
        pipeline = make_pipeline(CountVectorizer(), model, LogisticRegression())
        assert pipeline.fit(texts, np.arange(200) % 2).score(texts, np.arange(200) % 2) == 1
        top = model.top_words(4, pipeline[0].get_feature_names_out())
        assert sorted(map(sorted, top)) == sorted(map(sorted, themes))


def test_column_names_are_kept_and_checked():
    frame = pd.DataFrame(datasets.make_sources(5000, 3, 3, random_state=0)[0], columns=[*"abc"])
    model = polyad.OvercompleteICA(3).set_output(transform="pandas").fit(frame)
    assert model.feature_names_in_.tolist() == [*"abc"]
    assert model.transform(frame).columns[0] == "overcompleteica0"
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame[[*"cba"]])


@pytest.mark.parametrize("nonnegative", [False, True])
def test_the_cp_transformer_scores_new_samples_with_gaps(nonnegative):
    tensor, truth = datasets.make_tensor((40, 6, 7), 3, nonnegative=True, spread=3, random_state=0)
    model = polyad.CPDecomposition(3, nonnegative=nonnegative, random_state=0).fit(tensor[:30])
    new = np.where(np.random.default_rng(0).random((10, 6, 7)) < 0.5, tensor[30:], np.nan)
    new[9] = np.nan
    scores = model.transform(new)
    order = polyad.match((None, model.cp_.factors[1:]), (None, truth.factors[1:])).permutation
    np.testing.assert_allclose(
        scores[:9], (truth.factors[0] * truth.weights)[30:39, order], atol=1e-8
    )
    np.testing.assert_allclose(model.inverse_transform(scores[:9]), tensor[30:39], atol=1e-8)
    assert np.isnan(scores[9]).all()
    with pytest.raises(ValueError, match=r"\(6, 5\).*\(6, 7\)"):
        model.transform(new[:, :, :5])
