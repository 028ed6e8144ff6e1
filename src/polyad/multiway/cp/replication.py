"""Fit two halves of the data apart: do they find the same components, and predict each other?"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polyad.algebra.cp import CP, normalized, placed_like
from polyad.algebra.namespace import HostArray, in_double
from polyad.multiway.cp.evidence import SAME_COMPONENT, diverging_terms
from polyad.multiway.cp.study import Alignment, Samples, align, each, refit, rows_of, search
from polyad.solvers.base import Fit, Objective, Problem, Run
from polyad.solvers.constraints import Fixed, Nonnegative

_FEWEST_TO_SPLIT = 10
"""Halves of fewer samples than this seldom hold every component."""

SPLITS = 3
"""One split can be unlucky, so the median of three counts. The third is run only to break a tie."""

_FOLDS = 4
"""A held-out sample is scored from three quarters of its slices, and predicts the rest."""

_JITTER = 1e-12
"""Keeps the scores of an exact fit finite where a sample has too few entries."""


class Replication(NamedTuple):
    """What the halves say of a model."""

    split_half: HostArray
    """For each term, the congruence between its partners in the two halves."""
    held_out: float
    """The relative error of each half's model on the other: see `Problem.relative`."""


class _Half(NamedTuple):
    problem: Problem
    start: CP


def mode_to_split(problem: Problem, sample_mode: int | None) -> int | None:
    """Return the first mode with enough slices, trying the samples' first; or else the longest.

    None means that every mode is tied to another.
    """
    tied, shape = {mode for group in problem.tied_modes for mode in group}, problem.tensor.shape
    modes = [j for j in (sample_mode or 0, *range(len(shape))) if j not in tied and shape[j] > 1]
    return max(modes, key=lambda j: min(shape[j], _FEWEST_TO_SPLIT), default=None)


def replicate(
    problem: Problem, cp: CP, mode: int | None, seed: int, run: Run, *, is_rough: bool = False
) -> Replication:
    """Split the slices along a mode or, with None, the entries. A seed fixes the splits.

    The model is NumPy's, with unit columns and no zero weight. If it `is_rough` it is only a start:
    the halves are compared with each other alone, and their congruences are sorted.
    """
    problem, rng = replace(problem, rank=cp.rank, init=None), np.random.default_rng(seed)
    found: list[HostArray] = []
    for split in range(SPLITS):
        halves = list(_halves(problem, cp, mode, rng, is_rough))
        fits = each(_best_fit, halves, problem, run, f"split {split + 1}, half")
        first, second = (align(model, cp, mode) for model in map(_bounded_terms, halves, fits))
        if is_rough:
            between = align(second.cp, first.cp, mode).congruence
            found.append(np.sort(between * (first.cp.weights != 0)))
        else:
            found.append(_congruence(first, second, mode))
        if not split:
            pairs = zip(fits, halves[::-1], strict=True)
            deviance = sum(_unseen_deviance(fit, half.problem, mode, run) for fit, half in pairs)
        is_tied = np.any((found[0] < SAME_COMPONENT) != (found[-1] < SAME_COMPONENT))
        if run.expired or (split and not is_tied):
            break
    return Replication(np.median(found, axis=0), problem.relative(math.sqrt(max(deviance, 0))))


def _halves(
    problem: Problem, cp: CP, mode: int | None, rng: np.random.Generator, is_rough: bool
) -> Iterator[_Half]:
    if mode is not None:
        samples = Samples(problem, mode)
        for rows in samples.halves(rng):
            if is_rough:  # its scores cannot say which terms a half holds
                yield _Half(samples.subset(rows).problem, rows_of(cp, rows, mode))
            else:
                half, held = samples.part(cp, rows)
                yield _Half(half.problem, held)
        return
    entries = problem.entries
    folds = entries.folds(2, rng, problem.tied_modes)
    objective = problem.objective._replace(penalty=problem.objective.penalty / 2)
    for kept in (folds == 0, folds == 1):
        tensor = entries.with_entries(entries.values * kept, entries.entry_weights * kept)
        yield _Half(replace(problem, tensor=tensor, objective=objective), cp)


def _best_fit(half: _Half, run: Run) -> Fit:
    """Return the better of a warm and a cold fit, so that no poor start passes for disagreement."""
    fits = [refit(half.problem, half.start, run)]
    if not half.problem.fixed_modes:
        fits.append(search(half.problem, run))
    return min(fits, key=lambda fit: half.problem.cost(fit.error, fit.cp))


def _bounded_terms(half: _Half, fit: Fit) -> CP:
    """Give the terms that diverge a weight of 0, so that they match no other."""
    weights = fit.cp.weights.copy()
    weights[list(diverging_terms(half.problem, fit))] = 0
    return CP(weights, fit.cp.factors)


def _congruence(first: Alignment, second: Alignment, mode: int | None) -> HostArray:
    """Return each term's least congruence among the two halves and the whole."""
    pairs = enumerate(zip(first.cp.factors, second.cp.factors, strict=True))
    between = math.prod(np.abs(np.vecdot(a.T, b.T)) for j, (a, b) in pairs if j != mode)
    return np.asarray(np.minimum(np.minimum(first.congruence, second.congruence), between))


def _unseen_deviance(fit: Fit, unseen: Problem, mode: int | None, run: Run) -> float:
    """Return the deviance of entries that played no part in their own prediction."""
    if mode is None:
        return unseen.error_of(fit.cp) ** 2
    others = [j for j, n in enumerate(unseen.tensor.shape) if j != mode and n > 1]
    return sum(_hidden_deviance(fit, unseen, mode, j, run) / len(others) for j in others)


def _hidden_deviance(fit: Fit, unseen: Problem, mode: int, across: int, run: Run) -> float:
    """Score new samples from some of their slices, and predict the rest (Owen and Perry, 2009).

    Whole slices are hidden, since a single entry shares its errors with its neighbours.
    """
    free = replace(unseen, constraints=(), objective=Objective(unseen.loss))
    slices, total = Samples(free, across), 0.0
    folds = np.random.default_rng(0).permutation(slices.count) % _FOLDS
    for fold in range(min(_FOLDS, slices.count)):
        shown, hidden = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        scores = _scores(slices.subset(shown).problem, fit, mode, across, shown, run)
        factors = [scores if j == mode else f for j, f in enumerate(fit.cp.factors)]
        model = rows_of(CP(np.ones(fit.cp.rank), factors), hidden, across)
        rest = slices.subset(hidden).problem
        total += rest.error_of(placed_like(model, rest.tensor.prototype)) ** 2
    return total


def _scores(
    shown: Problem, fit: Fit, mode: int, across: int, slices: HostArray, run: Run
) -> HostArray:
    """Return `(samples, R)` scores, weights included, on the loadings at some slices."""
    weights, factors = fit.cp.weights, list(fit.cp.factors)
    sizes = np.abs(weights) / math.sqrt(len(factors[mode]))
    factors[across] = factors[across][slices]
    factors[mode] = np.tile(sizes, (shown.tensor.shape[mode], 1))
    if shown.loss.is_least_squares or shown.loss.is_reweighted:
        noise = fit.error**2 / shown.tensor.observed
        factors[mode] = sizes * _regression(shown.as_least_squares(), factors, mode, sizes, noise)
    if shown.loss.is_least_squares:
        return np.asarray(factors[mode])
    held = Fixed(tuple(j for j in range(len(factors)) if j != mode))
    signs = () if shown.loss.is_reweighted else (Nonnegative((mode,)),)
    start = normalized(CP(np.ones(len(weights)), factors))
    found = refit(replace(shown, constraints=(*signs, held)), start, run).cp
    lengths = np.linalg.norm(factors[across], axis=0)
    return np.asarray(found.factors[mode] * found.weights / np.maximum(lengths, _JITTER))


def _regression(
    squares: Problem, factors: list[HostArray], mode: int, sizes: HostArray, noise: float
) -> HostArray:
    """Return scores in units of their typical `sizes`, shrunk as far as the noise calls for."""
    tensor = squares.tensor
    placed = placed_like(CP(sizes, factors), tensor.prototype).factors
    normals = in_double(tensor.weights.row_gram(placed, mode)) * np.outer(sizes, sizes)
    targets = in_double(tensor.mttkrp(placed, mode)) * sizes
    normals += (noise + _JITTER * sizes.max() ** 2) * np.eye(len(sizes))
    return np.asarray(np.linalg.solve(normals.mT, targets[..., None])[..., 0])
