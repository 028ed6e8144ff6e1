"""Labels that workers gave to tasks, from a long table with a row for each answer."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from polyad.algebra.caching import cached_property
from polyad.algebra.namespace import HostArray
from polyad.data.categories import MISSING, distinct, encode
from polyad.data.frames import as_pandas
from polyad.data.table import Table
from polyad.runtime.blocks import Rows
from polyad.runtime.warnings import warn

_NAMES = {
    "task": "task|item|question|example|instance|unit|hit|image|document|case|patient|object",
    "worker": "worker|rater|annotator|label+er|coder|judge|observer|reviewer|assessor|performer",
    "label": "label|answer|rating|response|annotation|judge?ment|vote|class|category|grade",
}
"""What each column may be called, also with "id" or "name" after it."""

COLUMNS = tuple(_NAMES)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ratings(Table):
    """A sparse row for each task. Column `worker * n_labels + label` counts those answers."""

    n_labels: int
    tasks: Any = None
    """The index of the tasks as they were read. It does not follow a selection."""

    @property
    def counts(self) -> Any:
        """The sparse `(tasks, workers * n_labels)` matrix."""
        return self.rows.source

    @property
    def n_workers(self) -> int:
        """The number of workers, with or without answers among these tasks."""
        return int(self.counts.shape[1] // self.n_labels)

    @cached_property
    def by_answer(self) -> Any:
        """The transpose of `counts`."""
        return self.counts.T

    @cached_property
    def by_worker(self) -> Any:
        """The sparse `(tasks, workers)` numbers of answers."""
        entries = self.counts.tocoo()
        places = entries.row, entries.col // self.n_labels
        return scipy.sparse.csr_array((entries.data, places), (self.rows.count, self.n_workers))

    def pooled(self, groups: HostArray, count: int) -> HostArray:
        """Return the `(tasks, count, n_labels)` votes of groups of workers."""
        entries, k = self.counts.tocoo(), self.n_labels
        places = (entries.row.astype(np.int64) * count + groups[entries.col // k]) * k
        votes = np.bincount(places + entries.col % k, entries.data, self.rows.count * count * k)
        return votes.reshape(-1, count, k)


def ratings_of(
    tasks: HostArray, workers: HostArray, labels: HostArray, shape: tuple[int, int, int]
) -> Ratings:
    """Count answers, given as codes. `shape` has the numbers of tasks, workers and labels."""
    given = (workers != MISSING) & (labels != MISSING)
    places = tasks[given], workers[given].astype(np.int64) * shape[2] + labels[given]
    counts = scipy.sparse.csr_array((np.ones(given.sum()), places), (shape[0], shape[1] * shape[2]))
    return Ratings(Rows(counts), n_labels=shape[2])


def long_table(X: Any) -> pd.DataFrame:
    """Return the columns task, worker and label, found by their names, or else by place."""
    X = as_pandas(X)
    if scipy.sparse.issparse(X) or not (isinstance(X, Mapping) or np.ndim(X) == 2):
        raise ValueError("X must be a table with a row for each answer: task, worker and label")
    table = pd.DataFrame(X)
    places = _places(table)
    table = table.iloc[:, places].set_axis(COLUMNS, axis=1)
    for name in COLUMNS[:2]:
        if (lost := table[name].isna() & table["label"].notna()).any():
            raise ValueError(f"row {lost.to_numpy().argmax() + 1} has a label but no {name}")
    if table["label"].isna().all():
        raise ValueError("the table has no label")
    return table


def _places(table: pd.DataFrame) -> list[int]:
    """Return the places of the three columns. Of just three, two names settle the third."""
    names = [re.sub(r"[\W_]", "", str(name).casefold()) for name in table.columns]
    found = [
        [j for j, name in enumerate(names) if name == role]
        or [j for j, name in enumerate(names) if re.fullmatch(rf"({words})(id|name)?", name)]
        for role, words in _NAMES.items()
    ]
    named = {role: places[0] for role, places in enumerate(found) if len(places) == 1}
    if len(named) == 3:
        return list(named.values())
    if len(names) == 3 and (len(named) == 2 or all(role == j for role, j in named.items())):
        spare = iter(j for j in range(3) if j not in named.values())
        places = [named[role] if role in named else next(spare) for role in range(3)]
        if _is_long(table.iloc[:, places], named):
            return places
    raise ValueError(
        "the table needs a row for each answer, with the columns task, worker and label, but it "
        f"has {table.columns[:8].tolist()}. Rename them, or choose three in that order with "
        "--columns on the command line. A table with a column for each worker becomes a long one "
        "with pandas.melt"
    )


def _is_long(table: pd.DataFrame, named: Collection[int]) -> bool:
    """Whether three columns can be task, worker and label, and not each a worker's labels."""
    if 1 in named:
        return True
    tasks, workers, labels = (set(column.dropna()) for _, column in table.items())
    # Workers' labels are the same few values, whose pairs recur unevenly, and not by design.
    repeats = table.set_axis(COLUMNS, axis=1).groupby(["task", "worker"], observed=True).size()
    are_alike = tasks & workers & labels and len(tasks | workers) <= 2 * len(labels)
    if are_alike and repeats.mean() > 2 and repeats.nunique() > 1:
        return False
    if not isinstance(table.columns[1], str):
        return True
    if len(tasks) < len(workers) and 0 not in named:
        warn(
            f"{table.columns[0]!r} is read as the task and {table.columns[1]!r} as the worker, "
            "which gives more workers than tasks; name the columns task, worker and label"
        )
    return not (workers & labels and (len(tasks) == len(table) or tasks == workers == labels))


def tasks_of(table: pd.DataFrame) -> pd.Index:
    """Return the sorted tasks that have an answer."""
    return pd.Index(distinct(table["task"][table["label"].notna()]), name="task")


def known_labels(labels: Any, table: pd.DataFrame) -> pd.Series:
    """Return the true labels that are known, by task. They are given by task or by row."""
    is_column = isinstance(labels, pd.Series) and labels.index.equals(table.index)
    if isinstance(labels, Mapping | pd.Series) and not is_column:
        known = pd.Series(labels, dtype=None if len(labels) else object).dropna()
    else:
        column = pd.DataFrame(labels)
        if column.shape != (len(table), 1):
            raise ValueError(
                "labels must be a Series or a dict by task, or have a value for each of the "
                f"{len(table)} rows"
            )
        known = column.iloc[:, 0].set_axis(table["task"]).dropna()
    disputed = known.groupby(level=0, observed=True).nunique() > 1
    if disputed.any():
        raise ValueError(f"the task {disputed.idxmax()!r} is given several true labels")
    return known[~known.index.duplicated()]


def known_codes(known: pd.Series, tasks: pd.Index, classes: HostArray) -> HostArray | None:
    """Return each task's true class, with -1 where it is not known; None if none is."""
    if known.empty:
        return None
    places = tasks.get_indexer(known.index)
    if (places < 0).all():
        raise ValueError(f"labels names none of the table's tasks, but such as {known.index[0]!r}")
    codes = encode(known.to_numpy(), classes, "labels", "missing")
    if (strange := (codes == MISSING) & (places >= 0)).any():
        raise ValueError(
            f"the true label {known.to_numpy(object)[strange][0]!r} is none that a worker gave; "
            f"those are {classes[:10].tolist()}"
        )
    found = np.full(len(tasks), MISSING)
    found[places[places >= 0]] = codes[places >= 0]
    return found
