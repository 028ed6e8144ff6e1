"""`partial_fit` on any split of the data gives the moments of the whole."""

import warnings

import numpy as np
import pytest
from cases import MOMENT_CASES, case
from helpers import worst_cosine, worst_row_error
from sklearn.base import clone

import polyad
from polyad import datasets


def in_batches(model, X, cuts, **options):
    model = clone(model)
    with warnings.catch_warnings(action="ignore", category=polyad.PolyadWarning):
        for start, stop in zip([0, *cuts], [*cuts, X.shape[0]], strict=True):
            model.partial_fit(X[start:stop], **options)
    return model


@pytest.mark.parametrize("cuts", [[300, 7000], [40, 41, 43, 11_999]], ids=["large", "tiny"])
@pytest.mark.parametrize("name", MOMENT_CASES)
def test_batches_give_the_estimate_of_the_whole(name, cuts):
    model, X, learned = case(name, refine=False)
    options = {"continues": True} if "hmm" in name else {}
    np.testing.assert_allclose(
        learned(in_batches(model, X, cuts, **options)),
        learned(model.fit(X)),
        atol=2e-3 if name == "lda" else 1e-4,
    )


@pytest.mark.parametrize("name", ["hmm", "gaussian hmm"])
def test_a_later_sequence_without_a_whole_window_adds_nothing(name):
    model, X, learned = case(name)
    np.testing.assert_allclose(
        learned(in_batches(model, X, [11_999])), learned(model.partial_fit(X[:-1])), atol=1e-9
    )


def wide_topics(concentration):
    X, truth = datasets.make_topics(30_000, 1000, 5, concentration=concentration, random_state=0)
    return X, lambda model: worst_row_error(truth.components, model.components_, 1) / 2


def wide_sources():
    X, truth = datasets.make_sources(30_000, 60, 4, random_state=0)
    X += 0.05 * np.random.default_rng(1).standard_normal(X.shape)
    return X, lambda model: (1 - worst_cosine([truth.mixing], [model.mixing_]) ** 2) ** 0.5


def wide_gaussians():
    X, truth = datasets.make_gaussians(30_000, 330, 4, noise=2, random_state=0)
    return X, lambda model: worst_row_error(truth.means, model.means_)


WIDE = {
    "topics": (polyad.TopicModel(5), lambda: wide_topics(0), "components_"),
    "lda": (polyad.LatentDirichletAllocation(5), lambda: wide_topics(1), "components_"),
    "ica": (polyad.OvercompleteICA(4), wide_sources, "mixing_"),
    "gaussians": (polyad.SphericalGaussianMixture(4), wide_gaussians, "means_"),
}


@pytest.mark.parametrize("name", WIDE)
def test_wide_rows_are_summed_in_a_frame_that_no_split_changes(name, tmp_path):
    model, make, attribute = WIDE[name]
    model = clone(model).set_params(random_state=0, refine=False)
    X, error = make()
    early = in_batches(model, X[:700], [200])
    polyad.save(early, tmp_path / "early.npz")
    resumed = polyad.load(tmp_path / "early.npz").partial_fit(X[700:])
    other = in_batches(model, X, [11_000, 13_000])
    np.testing.assert_allclose(getattr(resumed, attribute), getattr(other, attribute), atol=1e-4)
    assert error(other) < min(1.3 * error(model.fit(X)), 0.7 * error(early), 0.1)

    polyad.save(other, tmp_path / "late.npz")  # the first rows are no longer kept
    assert (tmp_path / "late.npz").stat().st_size < 0.6 * (tmp_path / "early.npz").stat().st_size


def test_a_whole_cumulant_of_many_columns_is_kept_for_as_many_sources():
    X, truth = datasets.make_sparse_codes(20_000, 50, 50, active=1, random_state=0)
    model = polyad.SparseCoding(50, random_state=0).partial_fit(X)
    assert worst_cosine([truth.components.T], [model.components_.T]) > 0.95
