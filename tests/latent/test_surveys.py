"""What a paper on latent classes reports: enumeration, covariates, outcomes and weights."""

import itertools

import numpy as np
import pandas as pd
import pytest
from commands import run
from helpers import partners, quick
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from scipy.stats import norm

import polyad
from polyad import LatentClassModel, PolyadWarning, select_components

AGREE = np.array([[0.85, 0.8, 0.75, 0.8, 0.7], [0.2, 0.25, 0.3, 0.15, 0.3]])
INTERCEPT, SLOPE, NORTH = -0.9, 1.0, 0.6
INCOMES = np.array([10.0, 12.0])


def survey(n=1500, seed=0, curvature=0.0):
    """Return answers, other columns, and classes whose log-odds rise with age and in the north."""
    rng = np.random.default_rng(seed)
    age, north = rng.standard_normal(n), rng.random(n) < 0.4
    odds = INTERCEPT + SLOPE * age + NORTH * north + curvature * (age**2 - 1)
    labels = (rng.random(n) < expit(odds)).astype(int)
    answers = pd.DataFrame((rng.random((n, 5)) < AGREE[labels]).astype(int)).add_prefix("q")
    # The spread of income differs between the classes, and is skewed.
    income = INCOMES[labels] + (1 + labels) * (rng.exponential(size=n) - 1)
    others = {"age": age, "region": np.where(north, "north", "east"), "income": income}
    return answers, pd.DataFrame(others), labels


X, OTHERS, LABELS = survey()
COVARIATES = OTHERS[["age", "region"]]


def fit(answers=X, k=2, continuous=None, **arguments):
    return LatentClassModel(k, continuous=continuous, random_state=0).fit(answers, **arguments)


def test_the_table_has_goodmans_figures():
    # The role-conflict table of Stouffer and Toby (1951), as fitted by Goodman (1974).
    counts = [42, 23, 6, 25, 6, 24, 7, 38, 1, 4, 1, 6, 2, 9, 2, 20]
    rows = np.array(list(itertools.product((2, 1), repeat=4)))
    model = LatentClassModel(random_state=0)
    table = select_components(model, rows, [1, 2], sample_weight=counts)
    np.testing.assert_allclose(table.g2, [81.08, 2.72], atol=0.01)
    assert (table.df.tolist(), table.n_parameters.tolist()) == ([11, 6], [4, 9])
    deviance = -2 * table.log_likelihood
    for name, price in {"aic": 2, "bic": np.log(216), "adjusted_bic": np.log(218 / 24)}.items():
        np.testing.assert_allclose(table[name], deviance + price * table.n_parameters)
    assert table.smallest_class[2] == pytest.approx(0.279, abs=1e-3)
    assert 1 < table.starts_at_best[2] <= table.starts[2] and table.verdict[2] == "unique"


def test_entropy_and_average_posteriors_follow_from_the_posteriors():
    model = fit()
    posteriors = model.predict_proba(X)
    entropy = -(posteriors * np.log(posteriors)).sum(axis=1).mean()
    assert model.entropy_ == pytest.approx(1 - entropy / np.log(2))
    averages = pd.DataFrame(posteriors).groupby(model.predict(X)).mean()
    np.testing.assert_allclose(model.average_posteriors_, averages)


def test_regression_reaches_the_maximum_of_a_general_optimiser():
    design = np.column_stack([np.ones(len(X)), OTHERS.age, OTHERS.region == "north"])

    def loss(parameters):
        agree, share = expit(parameters[3:].reshape(2, 5)), expit(design @ parameters[:3])
        logs = X.to_numpy() @ np.log(agree.T) + (1 - X.to_numpy()) @ np.log1p(-agree.T)
        return -logsumexp(logs + np.log(np.column_stack([1 - share, share])), axis=1).mean()

    best = minimize(loss, np.r_[np.zeros(3), np.repeat([1, -1], 5)], tol=1e-7)
    model = fit(covariates=COVARIATES)
    assert model.score(X, covariates=COVARIATES) == pytest.approx(-best.fun, abs=1e-7)
    np.testing.assert_allclose(model.odds_ratios().coefficient, best.x[:3], atol=2e-3)
    np.testing.assert_allclose(model.odds_ratios(1).odds_ratio, np.exp(-best.x[:3]), rtol=3e-3)
    assert len(model.coefficient_names_) == 3 and "north" in model.coefficient_names_[2]


def test_the_intervals_cover_where_the_logit_is_wrong():
    def effects(n, seed):
        answers, others, _ = survey(n, seed, curvature=0.4)
        return fit(answers, covariates=others[["age", "region"]]).odds_ratios()

    limit = effects(60_000, 0).odds_ratio
    tables = [effects(800, seed) for seed in range(1, 31)]
    assert 0.88 < np.mean([(t.lower < limit) & (limit < t.upper) for t in tables]) < 1


def test_a_row_without_a_covariate_is_left_out():
    gappy = COVARIATES.assign(age=OTHERS.age.mask(X.index < 100))
    with pytest.warns(PolyadWarning, match="100"):
        model = fit(covariates=gappy)
    expected = fit(X[100:], covariates=COVARIATES[100:]).coefficients_
    np.testing.assert_allclose(model.coefficients_, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"covariates": COVARIATES.assign(months=12 * OTHERS.age)}, "months"),
        ({"covariates": COVARIATES[:10]}, "covariates"),
        ({"survey_weight": -np.ones(len(X))}, "survey_weight"),
        ({"continuous": ["height"]}, "height"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(**arguments)


def test_distal_outcomes_are_free_of_the_bias_of_assignment():
    covered, naive = [], []
    for seed in range(30):
        answers, others, _ = survey(1000, seed)
        model = fit(answers)
        table = model.distal_outcomes(answers, others[["income"]])
        covered += [(table.lower < INCOMES) & (table.upper > INCOMES)]
        naive += [others.income.groupby(model.predict(answers)).mean().diff()[1]]
    assert np.mean(covered) > 0.88 and np.mean(naive) < 1.8
    assert table.p_value.iloc[0] < 1e-6 and (table.upper - table.lower).max() < 0.7


def test_a_text_outcome_gives_shares():
    table = fit().distal_outcomes(X, OTHERS[["region"]])
    shares = pd.crosstab(OTHERS.region, LABELS, normalize="columns").to_numpy().ravel()
    assert (np.abs(table.estimate - shares) < 2 * table.standard_error).all()


@quick(3)
@given(st.floats(1e-3, 1e5))
def test_the_scale_of_survey_weights_does_not_matter(scale):
    weights = np.random.default_rng(0).lognormal(0, 0.7, len(X))
    one, other = (fit(survey_weight=weights * factor) for factor in (1, scale))
    bic = one.bic(X, survey_weight=weights)
    assert other.bic(X, survey_weight=weights * scale) == pytest.approx(bic)
    np.testing.assert_allclose(other.weights_, one.weights_, atol=1e-4)
    errors = (model.standard_errors_["weights_"] for model in (one, other))
    np.testing.assert_allclose(*errors, rtol=1e-3)


def test_large_survey_weights_add_no_classes():
    weights = np.random.default_rng(0).lognormal(8, 0.7, len(X))
    assert fit(k="auto", survey_weight=weights).n_components_ == 2


def test_survey_weights_undo_oversampling_and_widen_the_errors():
    answers, _, labels = survey(12_000)
    chance = np.where(labels, 0.1, 0.5)
    taken = np.random.default_rng(1).random(len(labels)) < chance
    model, plain = fit(answers[taken], survey_weight=1 / chance[taken]), fit(answers[taken])
    error = model.standard_errors_["weights_"][1]
    assert abs(model.weights_[1] - labels.mean()) < 2 * error
    assert plain.weights_[1] < 0.2 and plain.standard_errors_["weights_"][1] < error


def test_counts_that_are_not_whole_warn():
    with pytest.warns(PolyadWarning, match="survey_weight"):
        fit(sample_weight=np.full(len(X), 1.5))


def test_continuous_items_have_the_gaussian_likelihood():
    mixed = X.assign(income=OTHERS.income.mask(X.index % 5 == 0))
    model = fit(mixed, continuous=["income"])
    logs = norm.logpdf(mixed[["income"]], model.means_.T, np.sqrt(model.variances_.T))
    logs = np.nan_to_num(logs) + np.log(model.weights_)
    logs += sum(np.log(p.T[X[item]]) for item, p in zip(X, model.probabilities_, strict=True))
    np.testing.assert_allclose(model.score_samples(mixed), logsumexp(logs, axis=1))
    order = partners(AGREE, np.array(model.probabilities_)[:, :, 1].T)
    np.testing.assert_allclose(model.means_[order, 0], INCOMES, atol=0.3)


def test_labels_name_the_classes():
    model = fit(labels=np.where(X.index < 60, 1 - LABELS, -1))
    assert model.weights_[0] < 0.5 and np.mean(model.predict(X) == 1 - LABELS) > 0.85


def test_the_command_line_gives_the_tables_of_a_paper(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.join(OTHERS).assign(weight=2000 + 1000 * X.q0).to_csv("survey.csv", index=False)
    facts = run(
        "fit classes survey.csv -k 1-3 --covariates age,region --outcomes income "
        "--survey-weight weight --seed 0 -o m.npz --tables out --report r.html --json"
    )
    assert facts["n_components"] == 2 and len(facts["selection"]) == 3
    model = fit(covariates=COVARIATES, survey_weight=2 + X.q0)
    written = pd.read_csv("out/odds-ratios.csv")
    np.testing.assert_allclose(written.odds_ratio, model.odds_ratios().odds_ratio, rtol=2e-3)
    assert len(pd.read_csv("out/outcomes.csv")) == 2
    run("apply m.npz survey.csv -o classes.csv")
    expected = polyad.load("m.npz").predict(X, covariates=COVARIATES)
    assert pd.read_csv("classes.csv").component.tolist() == expected.tolist()
