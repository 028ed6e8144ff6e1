"""Sharpen the directions of sources that are so sparse that loud samples lie along lines.

A few such samples decide a cumulant, and real sources tend to be loud together. Their directions
alone are steadier: these follow a mixture of angular Gaussian laws, one narrow law for each line
and a uniform one for the rest.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp, softmax

from polyad.algebra.namespace import HostArray, to_host
from polyad.algebra.products import unit_columns
from polyad.latent.base import FitStage, Fitting
from polyad.latent.sources.directions import Directions, by_chance, energies
from polyad.runtime.threads import serial_blas

_SPARSE = 4.0
"""The least typical excess kurtosis. Laplace sources have 3, and show no lines."""

_TIGHT = 0.05
"""The greatest mean squared tangent about a line. Wider ones are pulled by their neighbours."""

_TRIAL_STEPS, _HOPELESS = 20, 0.3
"""Lines that are still this wide after this many steps will not get tight."""
_ROWS, _LOUD_ROWS, _LOUD_ROWS_A_LINE = 200_000, 10_000, 300
_LOUDEST = 0.998
"""Rows are drawn by their energy, up to this quantile of it, since one must not make a line."""
_FIRST_WIDTH, _WIDTH_CHANGE = 0.1, 0.05
_CANDIDATES, _CANDIDATE_WIDTH, _CANDIDATE_SHARE = 100, 0.01, 0.1
"""A new line starts at the best of this many rows."""
_APART, _LEAST_SHARE = 4.0, 0.1
"""A line is a source this many deviations from others, at this much of an even share."""
_EVEN = 1 / 3
"""White sources have similar shares. Two voices on one pitch make a line with less than this."""
_COUNTING_STEPS, _COUNTING_TOLERANCE = 60, 1e-5
_ONE_SIDED = 0.7
"""A source is skewed if the signs of the rows along its line have a larger mean."""


class Lines(NamedTuple):
    """Unit `(m, k)` directions, the variance across each over that along it, and their shares."""

    directions: HostArray
    widths: HostArray
    shares: HostArray


def along_lines(sources: Directions, max_iter: int, tol: float, run: Fitting) -> Directions | None:
    """Return the sources moved onto tight lines, if the data shows any."""
    k = sources.vectors.shape[1]
    # A refit measures the errors of the estimate at hand, so it starts no search for lines.
    if sources.given is not None or (units := _loud_units(sources, run)) is None:
        return None
    # The cumulant's directions may be anywhere: that of two sensors does not fix three sources.
    given = _wide(sources.vectors)
    lines, stage = _settled(given, units, max_iter, tol)
    if not _are_sources(lines, units):
        grown = next(islice(_growing(units, run), k - 1, None), given)
        lines, stage = _settled(_in_order_of(given, grown), units, max_iter, tol)
    if not _are_sources(lines, units):
        return None
    # Lines have a small bias. So they may differ from the cumulant only by what its sampling error
    # allows, and the estimate still converges as the data grows.
    moved = _onto(sources, lines)
    if moved.misfit() > math.hypot(sources.misfit(), 2 * sources.sampling_error()):
        return None
    run.stages.append(stage)
    return moved


def keeping_lines(sources: Directions, max_iter: int, tol: float, run: Fitting) -> Directions:
    """Refit given directions that are known to be lines, even if these rows leave them wide."""
    units = _loud_units(sources, run, least_kurtosis=-math.inf)
    assert sources.given is not None and units is not None
    lines, stage = _settled(_wide(sources.given), units, max_iter, tol)
    run.stages.append(stage)
    return _onto(sources, lines)


def _wide(directions: HostArray) -> Lines:
    k = directions.shape[1]
    return Lines(directions, np.full(k, _FIRST_WIDTH), np.full(k, 1 / (k + 1)))


def _onto(sources: Directions, lines: Lines) -> Directions:
    evidence = np.sqrt(lines.shares * sources.count) / by_chance(len(lines.directions))
    return sources._replace(vectors=lines.directions, on_lines=True, evidence=evidence)


def count_lines(sources: Directions, run: Fitting) -> int:
    """Return how many tight lines the rows show. The `sources` tell whether they are sparse."""
    count = 0
    if (units := _loud_units(sources, run)) is not None:
        for lines in _growing(units, run):
            if _are_sources(lines, units) and lines.shares.min() > _EVEN * np.median(lines.shares):
                count = len(lines.widths)
            elif len(lines.widths) > max(count, units.shape[1]) + 1:
                break
    return count


def _loud_units(
    sources: Directions, run: Fitting, least_kurtosis: float = _SPARSE
) -> HostArray | None:
    """Return the directions of rows that are drawn by their energy, if the sources are sparse."""
    size, k = sources.vectors.shape
    sample = to_host(sources.rows.sample(_ROWS, run.rng)).astype(float)
    energy = energies(sample)
    # The typical kurtosis of k sources of equal strength that would give this fourth moment.
    kurtosis = (np.mean(energy**2) - size * (size + 2)) * k / size**2
    if size == 1 or kurtosis < least_kurtosis:
        return None
    odds = np.minimum(energy, np.quantile(energy, _LOUDEST)) + 1e-300
    loud = run.rng.choice(len(sample), max(_LOUD_ROWS, _LOUD_ROWS_A_LINE * k), p=odds / odds.sum())
    return np.asarray(unit_columns(sample[loud].T)[0].T)


def _growing(units: HostArray, run: Fitting) -> Iterator[Lines]:
    """Yield one line, then two and so on, until they are hopelessly wide."""
    size = units.shape[1]
    lines = Lines(np.empty((size, 0)), np.empty(0), np.empty(0))
    while (size - 1) * lines.widths.min(initial=np.inf) < _HOPELESS or not len(lines.widths):
        picked = units[run.rng.choice(len(units), _CANDIDATES)].T
        same = np.ones(_CANDIDATES)
        trials = Lines(picked, _CANDIDATE_WIDTH * same, _CANDIDATE_SHARE * same)
        now = logsumexp(_log_odds(lines, units)[0], axis=1, keepdims=True)
        best = np.logaddexp(now, _log_odds(trials, units)[0][:, :-1]).sum(axis=0).argmax()
        lines = Lines(
            np.c_[lines.directions, picked[:, best]],
            np.r_[lines.widths, _CANDIDATE_WIDTH],
            np.r_[(1 - _CANDIDATE_SHARE) * lines.shares, _CANDIDATE_SHARE],
        )
        lines = _settled(lines, units, _COUNTING_STEPS, _COUNTING_TOLERANCE)[0]
        yield lines


def _settled(lines: Lines, units: HostArray, max_iter: int, tol: float) -> tuple[Lines, FitStage]:
    """Run EM until the lines stay where they are, or will clearly not get tight."""
    size = units.shape[1]
    with serial_blas():
        for steps in range(1, max_iter + 1):
            before, lines = lines, _step(lines, units)
            move = size * float(np.mean((lines.directions - before.directions) ** 2))
            settled = move < tol and np.allclose(lines.widths, before.widths, rtol=_WIDTH_CHANGE)
            if settled or (steps > _TRIAL_STEPS and (size - 1) * lines.widths.max() > _HOPELESS):
                break
    return lines, FitStage("search for lines", settled, steps)


def _are_sources(lines: Lines, units: HostArray) -> bool:
    """Whether every line is tight, well used and apart from the others."""
    spreads, k = (units.shape[1] - 1) * lines.widths, len(lines.widths)
    sines = 1 - (lines.directions.T @ lines.directions) ** 2 + np.eye(k)
    return bool(
        spreads.max() <= _TIGHT
        and k * lines.shares.min() > _LEAST_SHARE
        and np.all(sines > _APART**2 * lines.widths)
        and not _is_one_sided(lines, units)
    )


def _in_order_of(given: Lines, lines: Lines) -> Lines:
    order = linear_sum_assignment(np.abs(given.directions.T @ lines.directions), maximize=True)[1]
    return Lines(*(part[..., order] for part in lines))


def _log_odds(lines: Lines, units: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """Return log-densities with a last column for the uniform law, cosines and distances."""
    size = units.shape[1]
    cosines = units @ lines.directions
    distances = cosines**2 + np.maximum(1 - cosines**2, 0) / lines.widths
    odds = np.log(lines.shares) - 0.5 * (
        (size - 1) * np.log(lines.widths) + size * np.log(distances)
    )
    rest = math.log(max(1 - lines.shares.sum(), 1e-12))
    return np.column_stack([odds, np.full(len(units), rest)]), cosines, distances


def _step(lines: Lines, units: HostArray) -> Lines:
    """Take one step of EM on `(n, m)` unit rows, with Tyler's weights for the scatter."""
    size = units.shape[1]
    odds, cosines, distances = _log_odds(lines, units)
    posteriors = softmax(odds, axis=1)[:, :-1]
    weights = posteriors / distances + 1e-100
    along = (weights * cosines**2).sum(axis=0)
    widths = np.clip((weights.sum(axis=0) / along - 1) / (size - 1), 1e-8, 1)
    directions = unit_columns(units.T @ (weights * cosines / along))[0]
    return Lines(directions, widths, posteriors.mean(axis=0) + 1e-100)


def _is_one_sided(lines: Lines, units: HostArray) -> bool:
    """Whether a source is skewed. It rests away from its mean, so the lines miss the origin."""
    cosines = units @ lines.directions
    nearest = np.abs(cosines).argmax(axis=1)
    signs = np.sign(cosines[np.arange(len(units)), nearest])
    return bool((np.abs(np.bincount(nearest, signs)) > _ONE_SIDED * np.bincount(nearest)).any())
