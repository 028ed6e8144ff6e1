"""Which column of a raters' table is which, tick boxes, and categories that have an order."""

import commands
import numpy as np
import pandas as pd
import polars
import pytest

import polyad
from polyad import LatentClassModel, PolyadWarning
from polyad.data.ratings import long_table

RATINGS = polyad.datasets.make_ratings(60, 5, 3, random_state=0)[0]
ANSWERS = polyad.datasets.make_classes(300, 5, 2, random_state=0)[0]
TICKS = pd.DataFrame(np.where(ANSWERS, "x", None), columns=[*"abcde"])


@pytest.mark.parametrize(
    "names",
    [
        {"worker": "WorkerId", "task": "Task ID", "label": "label"},
        {"label": "Rating", "worker": "annotator_name", "task": "photo"},
        {"task": "Bild", "worker": "Person", "label": "Urteil"},
        {"task": 0, "worker": 1, "label": 2},
    ],
)
def test_the_columns_of_ratings_are_found_by_name_before_place(names):
    table = RATINGS[list(names)].rename(columns=names)
    pd.testing.assert_frame_equal(long_table(table), RATINGS)


def test_unknown_names_that_may_be_swapped_are_pointed_out():
    with pytest.warns(PolyadWarning, match="'Person' is read as the task"):
        long_table(RATINGS[["worker", "task", "label"]].set_axis(["Person", "Bild", "y"], axis=1))


@pytest.mark.parametrize(
    "table",
    [
        ANSWERS[:, :3],
        pd.DataFrame(ANSWERS[:, :3], columns=["ann", "bob", "cy"]),
        pd.DataFrame(ANSWERS[:, :2], columns=["ann", "bob"]).reset_index(names="item"),
    ],
)
def test_a_column_for_each_rater_is_not_taken_for_a_row_for_each_answer(table):
    with pytest.raises(ValueError, match="a column for each worker"):
        long_table(table)


@pytest.mark.parametrize("names", [["task", "worker", "score"], ["a", "b", "c"], [0, 1, 2]])
@pytest.mark.parametrize("tasks", [4, 60])
def test_a_worker_may_answer_a_task_several_times(names, tasks):
    table = pd.concat([RATINGS[RATINGS.task < tasks]] * 3, ignore_index=True)
    table = table[table.worker < tasks]
    pd.testing.assert_frame_equal(long_table(table.set_axis(names, axis=1)), table)


@pytest.mark.parametrize("option", ["--continuous", "--covariates"])
def test_a_column_that_is_named_as_numbers_holds_no_codes(tmp_path, monkeypatch, option):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).choice(["9.5", "9.50", "7.25", "8", "8.0", "6.5"], len(ANSWERS))
    table = pd.DataFrame(ANSWERS, columns=[*"abcde"])
    scores = []
    for column in (x, x.astype(float)):
        table.assign(x=column).to_csv("s.csv", index=False)
        commands.run(f"fit classes s.csv -k 2 --seed 0 {option} x -o m.npz")
        commands.run("apply m.npz s.csv -o out.csv")
        scores.append(pd.read_csv("out.csv").log_likelihood)
    np.testing.assert_allclose(*scores)


def test_an_order_is_kept_though_no_batch_has_every_category(tmp_path):
    scale = pd.CategoricalDtype(["never", "seldom", "often", "unused", "always"], ordered=True)
    model = LatentClassModel(1)
    for pair in (["never", "always"], ["often", "always"], ["seldom", "never"]):
        model.partial_fit(pd.DataFrame(np.array(pair)[ANSWERS]).astype(scale))
        polyad.save(model, tmp_path / "m.npz")
        model = polyad.load(tmp_path / "m.npz")
    assert model.categories_[0].tolist() == ["never", "seldom", "often", "always"]
    ones = ANSWERS[:, 0].mean()
    shares = np.array([1, 1 - ones, 1 - ones, 2 * ones]) / 3
    np.testing.assert_allclose(model.probabilities_[0][0], shares, atol=1e-2)


def test_tick_boxes_whose_blanks_are_gaps_are_refused_or_named():
    with pytest.raises(ValueError, match=r"item 'a'.*fillna"):
        LatentClassModel(2).fit(TICKS)
    with pytest.warns(PolyadWarning, match=r"^item 'a': one answer"):
        LatentClassModel(1).fit(TICKS.fillna("no").assign(a=TICKS.a))


def test_tick_boxes_on_the_command_line_also_in_new_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = TICKS.reindex(range(-2, len(TICKS) + 2))  # the first and the last ticked nothing
    table.to_csv("s.csv", index=False)
    commands.run("fit classes s.csv -k 2 --seed 0 --tick-boxes -o m.npz")
    model, filled = polyad.load("m.npz"), table.fillna("not ticked")
    clean = LatentClassModel(2, random_state=0).fit(filled)
    assert model.n_samples_ == len(table)
    assert model.score(filled) == pytest.approx(clean.score(filled))
    table.assign(a=None, who=7).to_csv("new.csv", index=False)
    commands.run("apply m.npz new.csv -o out.csv")
    expected = model.score_samples(filled.assign(a="not ticked"))
    np.testing.assert_allclose(pd.read_csv("out.csv").log_likelihood, expected)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("way", ["fit", "weighted", "partial_fit"])
def test_ordered_categories_keep_their_order(library, way):
    scale = ["never", "often", "always"]
    columns = {f"q{j}": np.array(scale)[ANSWERS[:, j] + ANSWERS[:, j + 1]] for j in range(3)}
    if library == "pandas":
        X = pd.DataFrame(columns).astype(pd.CategoricalDtype(scale, ordered=True))
    else:
        X = polars.DataFrame(columns).cast(polars.Enum(scale))
    model = LatentClassModel(1)
    if way == "partial_fit":
        model.partial_fit(X[:150]).partial_fit(X[150:])
    else:
        model.fit(X, survey_weight=np.ones(300) if way == "weighted" else None)
    assert model.categories_[0].tolist() == scale
    shares = [np.mean(columns["q0"] == answer) for answer in scale]
    np.testing.assert_allclose(model.probabilities_[0][0], shares, atol=1e-3)


def test_a_code_is_the_same_answer_as_text_and_as_a_number():
    words = pd.DataFrame(ANSWERS).astype(str)
    for fitted, new in ((words, ANSWERS), (ANSWERS, "0" + words)):
        model = LatentClassModel(1).fit(fitted)
        assert model.score(new) == pytest.approx(model.score(fitted))
