"""Repeat an alternating sweep until it settles, with momentum; and restart it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.solvers.base import Run, Status
from polyad.solvers.local.degeneracy import CANCELLING, DIVERGED, group_ratios

Model = TypeVar("Model")

Sweep = Callable[[HostArray], tuple[HostArray, float]]
"""Improves a vector of parameters, which it may overwrite. Returns it with its squared error, as a
share of the data's squared norm."""

ROUNDING, EXACT = 1e-15, 1e-12
"""A squared relative error that is a difference of norms is no finer than the first of these.
Below the second it is that of an exact fit."""

ROUGH, FINE = 1e-5, 1e-9
"""Tolerances that tell one optimum from another, and that fix a fit far within its error bars."""

MAX_SWEEPS = 10_000

_WINDOW, _LONG_WINDOW = 5, 100
"""With momentum one sweep says little, so gains are judged over several, and a crawl over many."""

_CRAWL = 2e-6
"""Terms that cancel are followed while a sweep gains this share of the squared error."""

_START_SWEEPS, _ALL_SWEEPS, _MOST_STARTS = 400, 3600, 30
"""What one start may take, and all of them together."""

_RECURRENCES = 3

_SAME_FIT, _CLOSE = 1e-3, 1.1
"""Rough descents to one optimum end within the first share of its squared error. Another optimum
within the second ratio may be one that other samples would prefer."""


class Endpoint(NamedTuple):
    """Where the sweeps ended, the squared relative error there, why, and after how many."""

    point: HostArray
    squares: float
    status: Status
    sweeps: int


@dataclass(frozen=True, eq=False)
class SweptFit(Generic[Model]):
    """A model, its relative error, why the work on it stopped, and the norm of its data."""

    model: Model
    relative_error: float
    status: Status
    norm: float = 1.0
    others: Sequence["SweptFit[Model]"] = ()
    """Other optima that its search met, and that are not much worse."""

    @property
    def error(self) -> float:
        """The norm of the residual."""
        return self.relative_error * self.norm


def descend(
    sweep: Sweep,
    point: HostArray,
    run: Run,
    tolerance: float = FINE,
    max_sweeps: int = MAX_SWEEPS,
    term_products: Callable[[HostArray], HostArray] | None = None,
) -> Endpoint:
    """Sweep until one gains less than `tolerance` of the squared error, on average.

    Each sweep starts beyond the last point, by Nesterov's rule, and one that does worse is undone.
    Given the inner products of a point's terms, it gives up where terms that cancel go on growing
    for next to no gain.
    """
    point, squares = sweep(point.copy())
    previous, streak, earlier, long_ago = point, 0.0, squares, squares
    status, count = Status.ITERATION_LIMIT, 0
    while count < max_sweeps and status == Status.ITERATION_LIMIT:
        trial, found = sweep(point + streak / (streak + 3) * (point - previous))
        previous, count = point, count + 1
        if found <= squares:
            point, squares, streak = trial, found, streak + 1
        else:
            streak /= 2
        if term_products and count % _LONG_WINDOW == 0:
            is_crawling = long_ago - squares < _LONG_WINDOW * _CRAWL * squares
            if is_crawling and _cancellation(term_products(point)) < CANCELLING:
                status = Status.DEGENERATE
            long_ago = squares
        if count % _WINDOW == 0:
            if earlier - squares <= _WINDOW * tolerance * squares + ROUNDING:
                status = Status.CONVERGED
            earlier = squares
        if status == Status.ITERATION_LIMIT and run.expired:
            return Endpoint(point, squares, Status.TIME_LIMIT, count)
    limit = DIVERGED if status == Status.CONVERGED else CANCELLING
    if term_products and _cancellation(term_products(point)) < limit:
        status = Status.DEGENERATE
    return Endpoint(point, squares, status, count)


def _cancellation(products: HostArray) -> float:
    """Return the least ratio of the norm of a group of like terms to the norm of its parts."""
    products = products / (np.trace(products) or 1.0) + ROUNDING * np.eye(len(products))
    return float(group_ratios(products, 1.0, np.diag(products)).min())


def restarted(sweep: Sweep, starts: Iterator[HostArray], run: Run) -> list[Endpoint]:
    """Descend roughly from one start after another, until the best fit recurs. Best first.

    Unless all go there quickly, the landscape is rough, and the best must recur twice as often.
    """
    ends: list[Endpoint] = []
    for start in islice(starts, _MOST_STARTS):
        ends.append(descend(sweep, start, run, ROUGH, _START_SWEEPS))
        ends.sort(key=lambda end: end.squares)
        run.say(f"start {len(ends)}: best relative error {max(ends[0].squares, 0) ** 0.5:.4g}")
        hits = _hits(ends)
        is_easy = hits == len(ends) and max(end.sweeps for end in ends) <= _LONG_WINDOW
        if hits >= (_RECURRENCES if is_easy else 2 * _RECURRENCES):
            break
        if run.expired or sum(end.sweeps for end in ends) >= _ALL_SWEEPS:
            break
    return ends


def runners_up(ends: list[Endpoint]) -> list[Endpoint]:
    """Return a descent to each of the next few optima, as told by their errors, if it is close."""
    kept = ends[:1]
    for end in ends[1:]:
        is_close = end.status == Status.CONVERGED and end.squares < _CLOSE * ends[0].squares
        if is_close and _hits([kept[-1], end]) == 1:
            kept.append(end)
    return kept[1:_RECURRENCES]


def _hits(ends: list[Endpoint]) -> int:
    """Count the descents that ended as well as the first."""
    return sum(end.squares <= (1 + _SAME_FIT) * ends[0].squares + EXACT for end in ends)
