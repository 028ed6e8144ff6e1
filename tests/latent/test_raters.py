"""Combining workers' labels."""

import itertools

import numpy as np
import pandas as pd
import pytest
from commands import run
from helpers import quick
from hypothesis import given
from hypothesis import strategies as st

import polyad
from polyad import DawidSkene, PolyadWarning
from polyad.datasets import make_ratings


def fit(X, **arguments):
    return DawidSkene(random_state=0).fit(X, **arguments)


@pytest.fixture(scope="module")
def crowd():
    X, truth = make_ratings(1500, 15, 3, random_state=1)
    return X, truth, fit(X)


def test_it_beats_the_majority_and_its_bars_cover_the_truth(crowd):
    X, truth, model = crowd
    majority = pd.crosstab(X["task"], X["label"]).idxmax(axis=1)
    assert (model.labels_ != truth.labels).mean() < 0.8 * (majority != truth.labels).mean()
    certificate = model.certificate_
    assert certificate.verdict == "unique"
    assert certificate.interpretable_components == (0, 1, 2)
    errors, bars = np.abs(model.confusion_ - truth.confusion), certificate.error_bars["confusion_"]
    assert (errors <= bars).mean() > 0.93
    assert np.median(bars) < 5 * np.median(errors)
    assert polyad.validate(model, X, random_state=0).checks["passed"].all()


def test_probabilities_and_score_are_those_of_brute_force(crowd):
    X, _, model = crowd
    some = X[X["task"] < 5]
    joint = np.tile(model.weights_, (5, 1))
    for task, worker, label in some.itertuples(index=False):
        joint[task] *= model.confusion_[worker, :, label]
    np.testing.assert_allclose(model.probabilities_[:5], joint / joint.sum(1, keepdims=True))
    assert model.score(some) == pytest.approx(np.log(joint.sum(axis=1)).mean())


def test_a_majority_that_nearly_always_says_yes_does_not_decide():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=2000)
    chances = [[0.1, 0.9]] * 3 + [[0.97, 0.97]] * 6  # of answering 1, by true label
    rows = [
        pd.DataFrame(
            {"task": range(2000), "worker": j, "label": rng.random(2000) < np.take(p, truth)}
        )
        for j, p in enumerate(chances)
    ]
    assert (fit(pd.concat(rows)).labels_ == truth).mean() > 0.95


@quick(5)
@given(st.permutations(["cat", "dog", "fox"]), st.integers(0, 100))
def test_names_and_the_order_of_rows_do_not_matter(crowd, names, seed):
    X, _, model = crowd
    renamed = X.assign(label=np.take(names, X["label"]), worker="w" + X["worker"].astype(str))
    shuffled = renamed.sample(frac=1, random_state=seed)[["label", "task", "worker"]]
    other = fit(shuffled.rename(columns=str.title))
    np.testing.assert_allclose(other.probabilities_[names], model.probabilities_, atol=0.01)


def test_known_labels_are_kept_and_reveal_a_crowd_that_is_wrong(crowd):
    X, truth, _ = crowd
    mistaken = X.assign(label=X["label"].map({0: 1, 1: 0, 2: 2}))
    known = pd.Series(truth.labels)[:900]
    with pytest.warns(PolyadWarning, match="its name may not suit it"):
        model = fit(mistaken, labels=known)
    assert (model.labels_[:900] == known).all()
    assert (model.labels_[900:] == truth.labels[900:]).mean() > 0.9


def test_known_labels_by_task_and_by_row_agree(crowd):
    X, truth, _ = crowd
    known = pd.Series(truth.labels)[::7]
    for form in (known.to_dict(), X["task"].map(known), X["task"].map(known).to_numpy()):
        assert (fit(X, labels=form).probabilities_.max(axis=1)[::7] == 1).all()


def test_hard_tasks_fail_the_check_of_independent_errors():
    X, _ = make_ratings(3000, 12, 4, answers_per_task=7, random_state=0)
    is_hard = X["task"] % 3 == 0
    X["label"] = np.where(is_hard, np.random.default_rng(0).integers(4, size=len(X)), X["label"])
    assert not polyad.validate(fit(X), X, random_state=0).checks["passed"].any()


def test_two_answers_a_task_and_separate_crowds_are_not_called_unique():
    with pytest.warns(PolyadWarning, match="No three workers"):
        pairs = fit(make_ratings(500, 2, 2, random_state=0)[0]).certificate_
    assert pairs.verdict != "unique"
    assert not pairs.interpretable_components
    X, _ = make_ratings(500, 6, 2, random_state=0)
    loner = pd.DataFrame({"task": [900, 901], "worker": 50, "label": [0, 1]})
    assert "1 of the workers" in fit(pd.concat([X, loner])).certificate_.reason


@pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")
@pytest.mark.parametrize("seed", range(3))
def test_workers_who_guess_give_nothing_to_interpret(seed):
    X, _ = make_ratings(600, 8, 3, random_state=seed)
    X["label"] = np.random.default_rng(seed).integers(3, size=len(X))
    assert not fit(X).certificate_.interpretable_components


@pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")
def test_tiny_tables_are_fitted():
    for tasks, workers, labels in itertools.product((2, 6), (1, 3), (1, 2)):
        rows = [(t, w, t % labels) for t in range(tasks) for w in range(workers)]
        model = fit(np.array(rows))
        assert model.labels_.tolist() == [t % labels for t in range(tasks)]
        assert model.certificate_.verdict


@pytest.mark.parametrize(
    ("change", "labels", "message"),
    [
        (lambda X: X.assign(extra=1).rename(columns={"task": "thing"}), None, "task, worker and"),
        (lambda X: X.assign(worker=X["worker"].where(X.index != 3)), None, "row 4 .* no worker"),
        (lambda X: X.assign(label=np.nan), None, "no label"),
        (lambda X: X.assign(label=X.index), None, "different values"),
        (lambda X: X, {0: 7}, "none that a worker gave"),
        (lambda X: X, {"a": 1}, "none of the table's tasks"),
        (lambda X: X, np.arange(7500) % 3, "several true labels"),
    ],
)
def test_bad_input_is_named(crowd, change, labels, message):
    with pytest.raises(ValueError, match=message):
        fit(change(crowd[0]), labels=labels)


def test_new_workers_are_refused_or_left_out(crowd):
    X, _, _ = crowd
    model, new = fit(X), pd.concat([X[:5], X[:1].assign(worker=99)])
    with pytest.raises(ValueError, match="99"):
        model.predict(new)
    model.set_params(handle_unknown="missing")
    pd.testing.assert_frame_equal(model.predict_proba(new), model.probabilities_[:1])


def test_command_line(crowd, tmp_path, monkeypatch):
    X, truth, _ = crowd
    monkeypatch.chdir(tmp_path)
    names = np.array(["bad", "fair", "good"])
    gold = X["task"].map(pd.Series(names[truth.labels])[:40])
    table = X.assign(task="t" + X["task"].astype(str), label=names[X["label"]], gold=gold)
    table.to_csv("crowd.csv", sep=";", index=False)
    printed = run("fit raters crowd.csv --known gold -o m.npz --tables out --report r.html")
    assert "bad, fair, good" in printed
    tasks = pd.read_csv("out/tasks.csv", index_col="task")["label"]
    assert (tasks[[f"t{j}" for j in range(1500)]] == names[truth.labels]).mean() > 0.9
    assert polyad.load("m.npz").labels_.to_dict() == tasks.to_dict()
    run("apply m.npz crowd.csv -o again.csv")
    assert (pd.read_csv("again.csv", index_col="task")["label"] == tasks).mean() > 0.99
    assert run("validate m.npz crowd.csv --json")["checks"]["shared errors"]["passed"]
    assert "does not apply" in run("fit raters crowd.csv -k 3", status=2)
    assert "-k auto" in run("fit classes crowd.csv", status=2)


@pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")
@quick(12)
@given(st.integers(2, 30), st.integers(6, 800), st.integers(2, 5), st.integers(0, 99))
def test_many_labels_or_few_answers_a_worker_do_not_lose_to_the_vote(k, workers, each, seed):
    rng = np.random.default_rng(seed)
    truth, task = rng.integers(k, size=400), np.repeat(np.arange(400), each)
    worker = rng.random((400, workers)).argsort(axis=1)[:, :each].ravel()
    is_right = rng.random(len(task)) < rng.uniform(0.6, 0.95, workers)[worker]
    label = np.where(is_right, truth[task], rng.integers(k, size=len(task)))
    votes = np.eye(k)[label].reshape(400, each, k).sum(axis=1)
    found = fit(np.column_stack([task, worker, label])).labels_
    by_vote = np.mean((votes + rng.random(votes.shape)).argmax(axis=1) == truth)
    assert np.mean(found == truth) > by_vote - 0.04
    is_unanimous = votes.max(axis=1) == each
    assert np.mean(found[is_unanimous] == votes.argmax(axis=1)[is_unanimous]) > 0.97


@pytest.mark.filterwarnings("ignore:No three workers")
def test_workers_who_give_one_label_to_all_are_found_from_few_answers():
    rng = np.random.default_rng(0)
    truth, task = rng.integers(8, size=1500), np.repeat(np.arange(1500), 3)
    worker = rng.random((1500, 300)).argsort(axis=1)[:, :3].ravel()
    label = np.where(worker < 150, worker % 2, truth[task])
    has_honest_answer = (worker >= 150).reshape(-1, 3).any(axis=1)
    found = fit(np.column_stack([task, worker, label])).labels_
    assert np.mean(found[has_honest_answer] == truth[has_honest_answer]) > 0.95


@pytest.mark.filterwarnings("ignore:No three workers")
@pytest.mark.parametrize("seed", range(3))
def test_two_answers_that_disagree_go_to_the_common_label(seed):
    rng = np.random.default_rng(seed)
    truth = rng.random(500) < 0.15
    label = truth.repeat(2) ^ (rng.random(1000) < 0.15)
    found = fit(np.column_stack([np.arange(1000) // 2, np.arange(1000) % 2, label])).labels_
    assert np.mean(found == truth) > 0.9


@pytest.mark.filterwarnings("ignore:.*its name may not suit it")
def test_a_few_known_labels_turn_a_crowd_that_is_worse_than_chance():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=600)
    label = truth.repeat(5) ^ (rng.random(3000) < 0.8)
    X = np.column_stack([np.arange(3000) // 5, np.arange(3000) % 5, label])
    assert np.mean(fit(X, labels=dict(enumerate(truth[:20]))).labels_ == truth) > 0.9
