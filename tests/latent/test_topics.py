import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from commands import run
from helpers import partners, worst_row_error
from scipy.special import logsumexp
from scipy.stats import beta

from polyad import LatentDirichletAllocation, PolyadWarning, TopicModel
from polyad.datasets import make_topics

MODELS = [TopicModel, LatentDirichletAllocation]
X, TRUTH = make_topics(3000, 100, 4, concentration=0.5, random_state=0)


@pytest.mark.parametrize(
    ("words", "k", "concentration"),
    [(200, 6, 0), (20, 5, 0), (6, 8, 0), (200, 6, 0.5), (40, 4, 3), (8, 9, 0.5)],
)
@pytest.mark.filterwarnings("ignore:α₀ was held")  # with the smaller corpus
def test_the_pure_estimate_converges(words, k, concentration):
    errors = []
    for n in (2000, 200_000):
        counts, truth = make_topics(
            n, words, k, length=20, concentration=concentration, random_state=1
        )
        model = MODELS[concentration > 0](k, refine=False, random_state=0).fit(counts)
        errors.append(worst_row_error(truth.components, model.components_, 1) / 2)
    assert errors[1] < min(errors[0] / 3, 0.04)
    if concentration:
        np.testing.assert_allclose(model.alpha_, truth.alpha, rtol=0.2)


@pytest.mark.parametrize(("model", "concentration"), list(zip(MODELS, (0, 1), strict=True)))
def test_refinement_and_the_choice_of_count(model, concentration):
    counts, truth = make_topics(2000, 200, 5, concentration=concentration, random_state=0)
    pure = model(5, refine=False, random_state=0).fit(counts)
    refined = model(random_state=0).fit(counts)
    assert refined.n_components_ == 5
    assert worst_row_error(truth.components, refined.components_, 1) < worst_row_error(
        truth.components, pure.components_, 1
    )
    shares = refined.transform(counts)[:, partners(truth.components, refined.components_)]
    assert np.abs(shares - truth.shares).mean() < 0.035
    assert refined.certificate_.verdict == "unique"


def test_single_topic_scores_are_exact():
    model = TopicModel(4, random_state=0).fit(X)
    expected = logsumexp(X @ np.log(model.components_.T) + np.log(model.weights_), axis=1)
    np.testing.assert_allclose(model.score_samples(X), expected)
    assert model.perplexity(X) == pytest.approx(np.exp(-expected.sum() / X.sum()))


def test_the_lda_score_is_a_close_lower_bound():
    counts = make_topics(2000, 30, 2, length=15, concentration=2, random_state=0)[0]
    model = LatentDirichletAllocation(2, random_state=0).fit(counts)
    shares = beta(*model.alpha_).ppf((np.arange(4000) + 0.5) / 4000)
    logs = counts[:50] @ np.log(np.column_stack([shares, 1 - shares]) @ model.components_).T
    gaps = logsumexp(logs, axis=1) - np.log(4000) - model.score_samples(counts[:50])
    assert gaps.min() > -1e-3 and gaps.mean() < 0.5


@pytest.mark.parametrize("model", MODELS)
def test_empty_and_one_word_documents_are_left_out_but_transformed(model):
    short = scipy.sparse.csr_array(np.vstack([np.zeros((30, 100)), np.eye(100)[:30]]))
    plain, padded = (
        model(4, refine=False, random_state=0).fit(c) for c in (X, scipy.sparse.vstack([X, short]))
    )
    np.testing.assert_allclose(padded.components_, plain.components_, atol=1e-5)
    np.testing.assert_allclose(padded.transform(short).sum(axis=1), 1)
    with pytest.raises(ValueError, match="no document has"):
        model(2).fit(short)
    np.testing.assert_allclose(
        model(4, refine=False, random_state=0).fit(X.toarray()).components_, plain.components_
    )


@pytest.mark.parametrize("model", MODELS)
def test_perplexity_does_not_depend_on_repeating_the_documents(model):
    fitted, two = model(4, random_state=0).fit(X), X[:2].toarray()
    assert fitted.perplexity(two) == pytest.approx(fitted.perplexity(np.tile(two, (100, 1))))


def test_short_documents_warn():
    counts = make_topics(2000, 5, 3, length=2, random_state=0)[0]
    with warnings.catch_warnings(record=True, action="always", category=PolyadWarning) as caught:
        model = TopicModel(3, random_state=0).fit(counts)
    assert any("longer documents" in str(warning.message) for warning in caught)
    assert model.certificate_.verdict != "unique"


def bursty(counts, seed=0):
    """Repeat each word of a document a random number of times, as real text does."""
    repeats = np.random.default_rng(seed).geometric(0.6, counts.nnz)
    return scipy.sparse.csr_array((counts.data * repeats, counts.indices, counts.indptr))


def test_held_out_documents_find_topics_that_the_bic_could_not_pay_for():
    counts = make_topics(300, 2000, 4, length=80, concentration=0.3, random_state=0)[0]
    model = LatentDirichletAllocation(random_state=0).fit(bursty(counts))
    assert 4 <= model.n_components_ <= 6
    perplexity = model.selection_.held_out_perplexity
    assert perplexity[model.n_components_] < 0.8 * perplexity[1]


@pytest.mark.parametrize("refine", [True, False])
def test_a_given_alpha0_is_kept(refine):
    model = LatentDirichletAllocation(4, alpha0=0.7, refine=refine, random_state=0).fit(X)
    assert model.alpha_.sum() == pytest.approx(0.7)
    assert worst_row_error(TRUTH.components, model.components_, 1) < 0.15


@pytest.mark.parametrize("alpha0", [0, -1, True, "small", np.nan])
def test_a_bad_alpha0_is_refused(alpha0):
    with pytest.raises(ValueError, match="alpha0 must be"):
        LatentDirichletAllocation(4, alpha0=alpha0).fit(X)


def test_coherence_is_the_mean_over_pairs_of_top_words():
    model = LatentDirichletAllocation(4, random_state=0).fit(X)
    table, present = model.describe_topics(X, 4), X.toarray() > 0
    for topic, words in enumerate(model.top_words(4)):
        scores = []
        for a, b in itertools.combinations(present[:, words].T, 2):
            both = np.mean(a & b)
            scores.append(np.log(both / a.mean() / b.mean()) / -np.log(both))
        assert table.coherence[topic] == pytest.approx(np.mean(scores))
    assert table.share.sum() == pytest.approx(1)
    assert table.stability.min() > 0.99


@pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")
def test_spare_topics_are_not_stable():
    counts = bursty(X[:600])
    table = LatentDirichletAllocation(8, random_state=0).fit(counts).describe_topics(counts)
    assert table.stability.min() < 0.7 < table.stability.max()


@pytest.mark.parametrize("model", MODELS)
def test_fractions_warn(model):
    with pytest.warns(PolyadWarning, match="tf-idf"):
        model(2, random_state=0).fit(X[:300] * 0.7)


def test_the_command_line_takes_alpha0_and_describes_the_topics(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X[:300].toarray()).add_prefix("w").to_csv("counts.csv", index=False)
    run("fit lda counts.csv -k 4 --alpha0 0.5 --seed 0 --tables out")
    table = pd.read_csv("out/components.csv")
    assert table.alpha.sum() == pytest.approx(0.5)
    assert table.stability.min() > 0.8 and table.coherence.min() > 0
    assert "alpha0 must be" in run("fit lda counts.csv -k 4 --alpha0 low", 2)
