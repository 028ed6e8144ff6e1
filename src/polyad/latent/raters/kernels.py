"""The loops over the answers. They are serial and release the GIL."""

import math
from typing import NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import kernel


class Tallies(NamedTuple):
    """Expected counts, whose last axis is the true label.

    Attributes
    ----------
    cells, rows : arrays of shape (workers, k, k) and (workers, k)
        Each worker's answers, by given label and in all.
    right, answered : arrays of shape (workers,)
    crowd, crowd_rows : arrays of shape (k, k) and (k,)
        The same for all workers together, with the prior's counts.
    tasks : array of shape (k,)
    """

    cells: HostArray
    rows: HostArray
    right: HostArray
    answered: HostArray
    crowd: HostArray
    crowd_rows: HostArray
    tasks: HostArray


class Prior(NamedTuple):
    """What changes so little with one task that it is worked out once a pass.

    Attributes
    ----------
    likings : array of shape (workers, k)
        How often a worker gives each label, over the `expected` number.
    liked : array of shape (workers, k)
        The mean of those under each true label's row of the crowd's `matrix`.
    """

    row: float
    skill: float
    accuracy: float
    matrix: HostArray
    expected: HostArray
    likings: HostArray
    liked: HostArray


@kernel()
def _multiply(
    odds: HostArray,
    columns: HostArray,
    times: HostArray,
    is_own: bool,
    counts: Tallies,
    prior: Prior,
) -> float:
    """Multiply `odds` by the chances of a task's answers. Return the log of what is divided out.

    The tallies must be without the task. If it `is_own`, the prior still has it.
    """
    cells, rows, right, answered, crowd, crowd_rows, _ = counts
    strength, skill, mean, matrix, expected, likings, liked = prior
    k, scale = len(odds), 0.0
    for j in range(len(columns)):
        w, label = columns[j] // k, columns[j] % k
        wrong = max(answered[w] - right[w], 0.0) + skill * (1 - mean)
        tilt = (max(right[w], 0.0) + skill * mean) * (1 - mean) / (wrong * mean)
        own = is_own * times[j] / expected[w, label]
        liking = likings[w, label] - own
        for _ in range(int(times[j])):
            total = 0.0
            for c in range(k):
                whole = crowd_rows[c] * (liked[w, c] - own * matrix[label, c])
                diagonal = crowd[c, c] * (liking if c == label else likings[w, c])
                tilted = crowd[label, c] * liking * (tilt if c == label else 1.0)
                usual = min(tilted / (max(whole - diagonal, 0.0) + tilt * diagonal), 1.0)
                odds[c] *= (max(cells[w, label, c], 0.0) + strength * usual) / (
                    rows[w, c] + strength
                )
                total += odds[c]
            if total < 1e-100:
                scale += math.log(total)
                for c in range(k):
                    odds[c] /= total
    return scale


@kernel()
def _add(
    columns: HostArray, times: HostArray, truth: HostArray, sign: float, counts: Tallies
) -> None:
    """Add a task's answers to the tallies, or with a `sign` of -1 take them out."""
    cells, rows, right, answered, crowd, crowd_rows, tasks = counts
    k = len(truth)
    for c in range(k):
        tasks[c] += sign * truth[c]
    for j in range(len(columns)):
        worker, label, weight = columns[j] // k, columns[j] % k, sign * times[j]
        right[worker] += weight * truth[label]
        answered[worker] += weight
        for c in range(k):
            cells[worker, label, c] += weight * truth[c]
            rows[worker, c] += weight * truth[c]
            crowd[label, c] += weight * truth[c]
            crowd_rows[c] += weight * truth[c]


@kernel()
def judge(
    tasks: HostArray,
    answers: tuple[HostArray, HostArray, HostArray],
    known: HostArray,
    posteriors: HostArray,
    counts: Tallies,
    prior: Prior,
    learns: bool,
) -> float:
    """Return the log-likelihood of some tasks, each by the tallies of all others.

    `answers` are the pointers, columns and values of the sparse table. If it `learns`, each task's
    new posteriors replace its old ones, in the tallies too, before the next task is judged.
    """
    (pointers, all_columns, all_times), k = answers, posteriors.shape[1]
    odds, score = np.empty(k), 0.0
    for task in tasks:
        begin, end = pointers[task], pointers[task + 1]
        columns, times = all_columns[begin:end], all_times[begin:end]
        _add(columns, times, posteriors[task], -1.0, counts)
        total = counts.tasks.sum()
        for c in range(k):
            odds[c] = counts.tasks[c] / total if known[task] < 0 or known[task] == c else 0.0
        score += _multiply(odds, columns, times, True, counts, prior)
        total = odds.sum()
        score += math.log(total)
        for c in range(k if learns else 0):
            posteriors[task, c] = odds[c] / total
        _add(columns, times, posteriors[task], 1.0, counts)
    return score


@kernel()
def chances(counts: Tallies, prior: Prior) -> HostArray:
    """Return the `(workers, given, true)` chances of new answers."""
    found, once, k = np.ones_like(counts.cells), np.ones(1), len(counts.tasks)
    columns = np.arange(len(found) * k)
    for j in columns:
        _multiply(found[j // k, j % k], columns[j : j + 1], once, False, counts, prior)
    return found
