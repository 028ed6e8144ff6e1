import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import partners, quick, seeds, worst_row_error
from hypothesis import given

import polyad
from polyad import LatentClassModel, PolyadWarning
from polyad.data.table import Table
from polyad.datasets import make_classes
from polyad.distributions.categorical import ItemsFamily
from polyad.latent.mixture.class_em import ItemsEM
from polyad.latent.mixture.em import EM
from polyad.runtime.blocks import Rows

X, TRUTH = make_classes(3000, 7, 3, spread=2, random_state=0)


def fit(answers=X, k=3, sample_weight=None, **options):
    return LatentClassModel(k, random_state=0, **options).fit(answers, sample_weight=sample_weight)


def test_stouffer_and_toby_give_goodmans_likelihoods():
    # The role-conflict table of Stouffer and Toby (1951), as fitted by Goodman (1974).
    counts = [42, 23, 6, 25, 6, 24, 7, 38, 1, 4, 1, 6, 2, 9, 2, 20]
    rows = np.array(list(itertools.product((2, 1), repeat=4)))
    for k, published in ((1, -543.6498), (2, -504.4677)):
        assert 216 * fit(rows, k, counts).score(rows, sample_weight=counts) == pytest.approx(
            published, abs=1e-3
        )


def test_more_classes_than_items_are_recovered():
    answers, truth = make_classes(60_000, 12, 13, random_state=1)
    assert (
        worst_row_error(
            np.hstack(truth.probabilities), np.hstack(fit(answers, 13).probabilities_), np.inf
        )
        < 0.08
    )


@pytest.mark.parametrize(
    ("items", "levels", "k", "gaps"), [(9, 2, 5, 0), (4, 5, 4, 0.2), (40, 3, 6, 0)]
)
def test_the_pure_estimate_converges(items, levels, k, gaps):
    errors = []
    for n in (2000, 200_000):
        answers, truth = make_classes(n, items, k, n_categories=levels, random_state=2)
        answers = np.where(np.random.default_rng(0).random(answers.shape) < gaps, np.nan, answers)
        errors.append(
            worst_row_error(
                np.hstack(truth.probabilities),
                np.hstack(fit(answers, k, refine=False).probabilities_),
                np.inf,
            )
        )
    assert errors[1] < min(errors[0] / 3, 0.05)


@pytest.mark.parametrize(
    "recode",
    [
        lambda x: x + 1,
        lambda x: 9 * x,
        lambda x: np.where(x, "no", "yes"),
        lambda x: np.where(x, "no", "yes").tolist(),
        lambda x: pd.DataFrame(x).astype(pd.CategoricalDtype([1, 0, 7])),
        lambda x: pd.DataFrame(x).astype("boolean"),
    ],
)
def test_the_coding_of_answers_does_not_matter(recode):
    plain, model = fit(), fit(recode(X))
    assert model.n_parameters_ == 23
    assert (model.score(recode(X)), model.bic(recode(X))) == pytest.approx(
        (plain.score(X), plain.bic(X))
    )


def test_rows_with_gaps_count_for_what_they_have():
    gappy = pd.DataFrame(X).astype("Int64").mask(np.random.default_rng(0).random(X.shape) < 0.3)
    model = fit(gappy)
    assert model.n_samples_ == len(X)
    for row, score in zip(
        gappy.to_numpy(float, na_value=np.nan)[:20], model.score_samples(gappy), strict=False
    ):
        chances = [p[:, int(x)] for p, x in zip(model.probabilities_, row, strict=True) if x == x]
        assert score == pytest.approx(
            np.log(model.weights_ @ np.prod([np.ones(3), *chances], axis=0))
        )


def test_an_unseen_category_is_named_or_taken_as_missing():
    frame = pd.DataFrame(np.where(X, "yes", "no"), columns=[*"abcdefg"])
    odd, gap = frame[:1].assign(c="maybe"), frame[:1].assign(c=None)
    with pytest.raises(ValueError, match="item 'c' has the value 'maybe'"):
        fit(frame).predict(odd)
    assert fit(frame, handle_unknown="missing").score(odd) == fit(frame).score(gap)
    assert set(fit(frame).sample(50)[0].c) == {"yes", "no"}


def test_four_classes_from_three_binary_items_are_not_identifiable():
    with pytest.warns(PolyadWarning, match="not identifiable.*Add items"):
        model = fit(X[:, :3], 4)
    assert model.certificate_.verdict != "unique"
    assert fit().certificate_.verdict == "unique"


def test_standard_errors_cover_95_percent():
    truth, covered = np.array([[0.8, 0.7, 0.85, 0.75, 0.6], [0.2, 0.3, 0.25, 0.15, 0.3]]), []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        model = fit(rng.random((2000, 5)) < truth[(rng.random(2000) < 0.3).astype(int)], 2)
        found, errors = (
            np.array(values)[:, :, 1].T
            for values in (model.probabilities_, model.standard_errors_["probabilities_"])
        )
        covered += [
            *(np.abs(found - truth) < 1.96 * errors).ravel(),
            abs(model.weights_[1] - 0.3) < 1.96 * model.standard_errors_["weights_"][1],
        ]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


def test_refits_give_the_same_errors_as_the_information():
    model = fit()
    exact, model._errors = np.hstack(model.standard_errors_["probabilities_"]), None
    assert np.median(np.hstack(model.standard_errors_["probabilities_"]) / exact) == pytest.approx(
        1, abs=0.2
    )


def test_the_count_is_found():
    model = fit(k="auto")
    assert model.n_components_ == 3
    assert partners(np.hstack(TRUTH.probabilities), np.hstack(model.probabilities_)).tolist() == [
        0,
        1,
        2,
    ]


def test_an_identifier_column_is_refused():
    with pytest.raises(ValueError, match="item 7 has 3,000 categories"):
        fit(np.column_stack([X, range(len(X))]))


def test_binned_answers_can_be_saved(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).random((200, 3))).apply(pd.qcut, q=3)
    model = LatentClassModel(1).fit(table)
    polyad.save(model, tmp_path / "model.npz")
    assert polyad.load(tmp_path / "model.npz").score(table) == model.score(table)


@quick(20)
@given(seeds)
def test_the_compiled_step_is_the_general_one(seed):
    rng = np.random.default_rng(seed)
    k, levels = rng.integers(1, 20), rng.integers(1, 7, rng.integers(1, 12))
    codes = rng.integers(-rng.integers(2), levels, (rng.integers(1, 400), len(levels)))
    family = ItemsFamily(levels.tolist())
    weights = np.r_[1, rng.choice([0, 0.5, 1, 7], len(codes) - 1)]
    em = ItemsEM(family, Table(family.prepared(Rows(codes)), weights))
    states = rng.random((rng.choice([1, 2, 40]), k, 1 + levels.sum()))
    climbs = em.climb(states, 2, 0), EM(family, em.table).climb(states, 2, 0)
    for compiled, general in zip(*climbs, strict=True):
        np.testing.assert_allclose(compiled, general, atol=1e-12)
