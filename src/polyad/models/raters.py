"""Combine the labels of many workers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from polyad.data.categories import check_handle_unknown, distinct, encode
from polyad.data.ratings import Ratings, known_codes, known_labels, long_table, ratings_of, tasks_of
from polyad.latent.raters.method import RaterMethod
from polyad.latent.raters.model import Raters
from polyad.latent.raters.pooling import Pooling
from polyad.models.base import LatentModel, checked_array, checked_probabilities
from polyad.models.state import all_or_nothing, saved
from polyad.runtime.limits import require_memory
from polyad.runtime.summaries import Summary

_MOST_LABELS = 1000
"""More distinct labels than this are ids or free text."""
_COPIES = 60
"""Of the confusion matrices and the posteriors, held at once by EM and the refits for the bars."""
_SHOWN_LABELS = 20
_SURE = 0.9
"""The summary counts the tasks whose best label is less probable than this."""


class DawidSkene(LatentModel):
    """The true label of each task, and each worker's errors, from labels that disagree.

    Each worker has a confusion matrix, and answers independently of the others once the true
    label is given. Component j is the label `classes_[j]`.

    Parameters
    ----------
    handle_unknown : {"error", "missing"}
        What `predict` does with a worker or a label that the fit did not see.
    max_iter, tol : int, float
        The most EM steps, and the gain in a task's log-likelihood that ends them.
    random_state : None, int or numpy.random.Generator
    progress : bool

    Attributes
    ----------
    labels_ : Series
        The most probable label, by task.
    probabilities_ : DataFrame
        A row for each task, and a column for each label.
    confusion_ : array of shape (workers, k, k)
        `confusion_[w, true, given]` is the chance that `workers_[w]` gives that label. It is drawn
        towards the crowd's at the worker's skill, as far as that predicts left-out tasks better.
    weights_ : array of shape (k,)
        The share of the tasks that have each true label.
    classes_, workers_ : array
        The labels and the workers: sorted, or in the order of an ordered category.
    n_components_, n_samples_, n_iter_ : int
        `n_samples_` counts the tasks.
    converged_ : bool
    certificate_ : Certificate

    Examples
    --------
    >>> import polyad
    >>> answers, truth = polyad.datasets.make_ratings(500, 12, 3, random_state=0)
    >>> answers.columns.tolist()
    ['task', 'worker', 'label']
    >>> model = polyad.DawidSkene(random_state=0).fit(answers)
    >>> bool((model.labels_ == truth.labels).mean() > 0.9)
    True
    """

    _parameters = ("weights_", "confusion_")
    _per_component: ClassVar = {"weights_": "weight"}

    _answers = saved("answers", "answers")
    _triple = saved("triple", "triple", ())
    _unlinked = saved("unlinked", "unlinked", 0)
    _has_labels = saved("has_labels", "has_labels", False)
    _pooling = saved("pooling", "pooling", ())

    def __init__(
        self,
        *,
        handle_unknown: str = "error",
        max_iter: int = 1000,
        tol: float = 1e-6,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.handle_unknown, self.max_iter, self.tol = handle_unknown, max_iter, tol
        self.random_state, self.progress = random_state, progress

    @all_or_nothing
    def fit(self, X: Any, y: None = None, *, labels: Any = None) -> Self:
        """Fit a table with a row for each answer.

        Parameters
        ----------
        X : table
            With the columns task, worker and label, under these or like names (`worker_id`,
            `rater`), or else three columns in that order. A row without a label is left out.
        y : None
        labels : Series, dict or array, optional
            The true labels that are known: by task, or a column of `X` with gaps for the others.
        """
        if y is not None:
            raise ValueError("give the known true labels by name, as in fit(X, labels=known)")
        self._fit(X, labels=labels)
        self.probabilities_ = self._posteriors(self._sample)  # the sample is all tasks
        return self

    def fit_predict(self, X: Any, y: None = None, *, labels: Any = None) -> pd.Series:
        """Fit, and return `labels_`."""
        return self.fit(X, y, labels=labels).labels_

    @property
    def labels_(self) -> pd.Series:
        """The most probable label of each task of the fit."""
        return self._likeliest(self.probabilities_)

    def predict(self, X: Any, *, labels: Any = None) -> pd.Series:
        """Return the most probable label of each task, from answers of the same workers."""
        return self._likeliest(self.predict_proba(X, labels=labels))

    def predict_proba(self, X: Any, *, labels: Any = None) -> pd.DataFrame:
        """Return a row for each task, with the probability of each label."""
        self._current()
        return self._posteriors(self._data(X, labels=labels))

    def score(self, X: Any, y: None = None) -> float:
        """Return the mean log-likelihood of a task's answers."""
        model, data = self._current(), self._data(X)
        return float(model.log_likelihood(data) / data.count)

    def to_dataframes(self) -> dict[str, pd.DataFrame]:
        """Return the tables "components", "confusion", "workers" and "tasks"."""
        tables, model = super().to_dataframes(), self._current()
        tables["components"]["label"] = self.classes_
        tables["workers"] = pd.DataFrame(
            {"answers": model.answers.astype(int), "accuracy": model.accuracies},
            pd.Index(self.workers_, name="worker"),
        )
        if hasattr(self, "probabilities_"):
            tables["tasks"] = self._task_table(self.probabilities_)
        return tables

    def _highlights(self) -> Summary:
        labels = ", ".join(map(str, self.classes_[:_SHOWN_LABELS]))
        doubtful = (self.probabilities_.max(axis=1) < _SURE).sum()
        return [
            ("Labels", f"{labels} (components 0, 1, ...)"),
            ("Workers", f"{len(self.workers_):,}"),
            ("In doubt", f"{doubtful:,} of the tasks, where no label is {_SURE:.0%} probable"),
        ]

    def _task_table(self, probabilities: pd.DataFrame) -> pd.DataFrame:
        named = probabilities.add_prefix("probability_")
        return pd.concat([self._likeliest(probabilities), named], axis=1)

    def _likeliest(self, probabilities: pd.DataFrame) -> pd.Series:
        chosen = np.asarray(self.classes_)[probabilities.to_numpy().argmax(axis=1)]
        return pd.Series(chosen, probabilities.index, name="label")

    def _posteriors(self, data: Ratings) -> pd.DataFrame:
        return pd.DataFrame(self._model().posteriors(data), data.tasks, self.classes_)

    def _sample_names(self, X: Any) -> pd.Index:
        return tasks_of(long_table(X))

    def _size(self) -> None:
        return None

    def _width(self) -> None:
        return None

    def _read(self, X: Any, reset: bool, labels: Any = None) -> Ratings:  # type: ignore[override]
        check_handle_unknown(self.handle_unknown)
        whole = long_table(X)
        table, tasks = whole[whole["label"].notna()], tasks_of(whole)
        if reset:
            self.classes_, self.workers_ = distinct(table["label"]), distinct(table["worker"])
            _check_size(len(tasks), len(self.workers_), len(self.classes_))
        classes, workers = np.asarray(self.classes_), np.asarray(self.workers_)
        data = ratings_of(
            tasks.get_indexer(table["task"]),
            encode(table["worker"], workers, "the column worker", self.handle_unknown),
            encode(table["label"], classes, "the column label", self.handle_unknown),
            (len(tasks), len(workers), len(classes)),
        )
        known = None if labels is None else known_codes(known_labels(labels, whole), tasks, classes)
        return replace(data, labels=known, tasks=tasks)

    def _method(self) -> RaterMethod:
        return RaterMethod(**self._options())

    def _model(self) -> Raters:
        k = self.n_components_
        confusion = checked_array(self.confusion_, "confusion_", (None, k, k))
        self.__dict__.setdefault("classes_", np.arange(k))  # for parameters that were set by hand
        self.__dict__.setdefault("workers_", np.arange(len(confusion)))
        fields = self._design()
        fields["pooling"] = Pooling(*self._pooling)
        if self._answers is None:
            fields["answers"] = np.ones(len(confusion))
        weights = self._probabilities("weights_")
        return Raters(weights, checked_probabilities(confusion, "confusion_"), **fields)

    def _tables(self, values: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
        index = pd.MultiIndex.from_product(
            [self.workers_, self.classes_], names=["worker", "label"]
        )
        return super()._tables(values) | {
            "confusion": self._table(list(values["confusion_"]), index)
        }


def _check_size(tasks: int, workers: int, k: int) -> None:
    if k > _MOST_LABELS:
        raise ValueError(
            f"the column label has {k:,} different values, and at most {_MOST_LABELS:,} are taken; "
            "check that the columns are task, worker and label, in that order"
        )
    remedy = "join rare labels, or leave out the workers who gave few answers"
    require_memory(8.0 * (_COPIES * workers * k + 10 * tasks) * k, "the model", remedy)
