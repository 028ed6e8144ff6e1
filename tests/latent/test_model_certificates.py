"""A model is "unique" only if its parameters are identified, and noise is not called stable."""

import numpy as np
import pytest

import polyad
from polyad import datasets

pytestmark = pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")


def in_forms(items, forms):
    """Two clear classes, whose members each answer the items of one form."""
    rng = np.random.default_rng(0)
    answers = rng.random((6000, items)) < rng.choice([0.85, 0.2], (6000, 1))
    X = np.full(answers.shape, np.nan)
    for i, form in enumerate(forms):
        X[i :: len(forms), form] = answers[i :: len(forms), form]
    return polyad.LatentClassModel(2, random_state=0).fit(X).certificate_


def test_classes_are_identified_only_by_items_that_were_answered_together():
    assert in_forms(3, [[0, 1], [1, 2], [0, 2]]).verdict == "unknown"
    assert in_forms(6, [[0, 1, 2], [3, 4, 5]]).verdict == "unknown"  # either form may be flipped
    assert in_forms(5, [[0, 1, 2], [2, 3, 4]]).verdict == "unique"
    assert in_forms(4, [[0, 1], [2, 3]]).unstable_components == (0, 1)


def test_a_window_of_three_does_not_fix_the_transitions_of_more_states_than_symbols():
    x, _ = datasets.make_categorical_hmm(60_000, 4, 5, random_state=0)
    short, long = (
        polyad.CategoricalHMM(5, window=window, refine=False, random_state=0).fit(x)
        for window in (3, 5)
    )
    assert (short.certificate_.verdict, long.certificate_.verdict) == ("unknown", "unique")


def test_a_chain_seen_at_every_second_step_is_not_identified():
    x = datasets.make_categorical_hmm(4000, 4, 2, stay=0.8, random_state=0)[0].astype(float)
    x[::2] = np.nan
    with pytest.warns(polyad.PolyadWarning, match="without gaps"):
        assert polyad.CategoricalHMM(2, random_state=0).fit(x).certificate_.verdict == "unknown"


@pytest.mark.parametrize(
    ("k", "length", "verdict"),
    [(2, 30, "unknown"), (3, 3, "unknown"), (3, 30, "unique"), (5, 3, "unique")],
)
def test_lda_is_unique_only_where_its_concentration_is_fixed_too(k, length, verdict):
    X, _ = datasets.make_topics(8000, 12, k, length=length, concentration=0.5, random_state=0)
    model = polyad.LatentDirichletAllocation(k, refine=False, random_state=0).fit(X)
    assert model.certificate_.verdict == verdict


def test_the_kurtosis_of_a_dirichlet_is_what_the_manual_says():
    alpha = np.array([0.3, 0.6, 1.1])
    a, m = alpha.sum(), len(alpha) - 1
    z = np.random.default_rng(0).dirichlet(alpha, 1_000_000)[:, 1:]
    z = (z - z.mean(axis=0)) @ np.linalg.inv(np.linalg.cholesky(np.cov(z.T))).T
    skewness = np.sum((np.einsum("ni,nj,nk->ijk", z, z, z) / len(z)) ** 2)
    expected = (m * (a + 1) * (a * (m + 2) + 6) / (a + 2) + 1.5 * skewness * (a + 2)) / (a + 3)
    assert np.mean(np.sum(z**2, axis=1) ** 2) == pytest.approx(expected, rel=0.005)


NOISE = {
    "lda": (polyad.LatentDirichletAllocation, lambda rng: rng.poisson(2, (300, 20))),
    "classes": (polyad.LatentClassModel, lambda rng: rng.integers(2, size=(500, 6))),
    "hmm": (polyad.CategoricalHMM, lambda rng: rng.integers(3, size=300)),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", NOISE)
def test_components_of_noise_are_unstable(name, seed):
    model, draw = NOISE[name]
    fitted = model(2, random_state=0).fit(draw(np.random.default_rng(seed)))
    assert fitted.certificate_.unstable_components == (0, 1)
