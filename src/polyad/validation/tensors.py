"""Validate a decomposition: halves of its samples, rival optima, outliers and checks of fit."""

import math
from typing import Any

import numpy as np
import pandas as pd

from polyad.algebra.cp import CP, select_terms
from polyad.algebra.namespace import HostArray
from polyad.multiway.cp.certify import restate
from polyad.multiway.cp.evidence import (
    RIVALLED,
    SAME_COMPONENT,
    agreement,
    close_rivals,
    diverging_terms,
    in_numpy,
)
from polyad.multiway.cp.options import Posed
from polyad.multiway.cp.replication import mode_to_split, replicate
from polyad.multiway.cp.result import Decomposition
from polyad.multiway.cp.study import Samples, each, rows_of, search
from polyad.solvers.base import Fit, Problem, Run
from polyad.solvers.search.loop import distinct_fits
from polyad.tensors.weighted import slice_counts
from polyad.validation.report import Rival, Validation, check_table, component_table, sample_table
from polyad.validation.tensor_checks import checks_of_fit

_NOT_REPLICATED = "two halves of the data give different loadings"

_FRESH_STARTS = 2
"""Searches of the whole data for other optima, since a fit that looked right made none."""

_OUTLYING_DEVIATIONS, _OUTLYING_RATIO = 3.5, 3.0
"""An outlier's residual has a logarithm beyond Iglewicz and Hoaglin's mark, in robust standard
deviations, and is this many times the median, since among like samples a few percent stand out."""

_MEDIAN_DEVIATIONS = 0.6745
"""The median size of a standard Gaussian."""

_HIGH_LEVERAGE, _LEVERAGE_RATIO = 0.5, 3.0
"""A sample that is over half of a component has captured it (Huber's mark), unless the samples are
so few that this is within three times the mean."""


def validate_decomposition(
    result: Any, tensor: Any, sample_mode: Any, run: Run, mask: Any = None, weights: Any = None
) -> Validation:
    """Do `validate` for a `Decomposition` or a bare model."""
    posed, fit = restate(result, tensor, run, mask=mask, weights=weights, sample_mode=sample_mode)
    problem, given = posed.problem, posed.options["sample_mode"]
    live = np.flatnonzero(fit.cp.weights)
    if not posed.data.is_measured or not len(live):
        raise ValueError("validate needs a measured tensor, and a model of it that is not zero")
    split = mode_to_split(problem, given)
    seed, split_half = int(run.rng.integers(2**63)), np.zeros(fit.cp.rank)
    split_half[live], held_out = replicate(problem, select_terms(fit.cp, live), split, seed, run)
    checks = check_table(checks_of_fit(problem, fit))
    is_noise = problem.loss.is_least_squares and not posed.data.noise_caveat and checks.passed.all()
    rivals = close_rivals(problem, fit, _other_optima(problem, fit, run), given, is_noise)
    starts = agreement(fit.cp, [rival.cp for rival in rivals])
    reasons = dict.fromkeys(np.flatnonzero(starts < SAME_COMPONENT).tolist(), RIVALLED)
    reasons |= dict.fromkeys(np.flatnonzero(split_half < SAME_COMPONENT).tolist(), _NOT_REPLICATED)
    if isinstance(result, Decomposition):
        reasons |= result.certificate.why_unstable
    reasons |= diverging_terms(problem, fit)
    sizes = np.abs(fit.cp.weights / np.abs(fit.cp.weights).max()) ** 2
    is_squares = problem.loss.is_least_squares
    return Validation(
        components=component_table(sizes / sizes.sum(), split_half, starts, reasons),
        samples=_samples(posed, select_terms(fit.cp, live), given or 0),
        checks=checks,
        held_out=held_out,
        held_out_measure="relative error" if is_squares else "root of the relative deviance",
        rivals=tuple(_as_rival(posed, fit, rival) for rival in rivals),
        notes=tuple(_notes(posed, fit, split, rivals)),
    )


def _other_optima(problem: Problem, fit: Fit, run: Run) -> list[Fit]:
    fits = [fit, *(fit.search.others if fit.search else ())]
    if not problem.fixed_modes:
        for found in each(search, [problem] * _FRESH_STARTS, problem, run, "start"):
            fits += [found, *(found.search.others if found.search else ())]
    fits[1:] = sorted(fits[1:], key=lambda other: problem.cost(other.error, other.cp))
    return list(distinct_fits([in_numpy(other) for other in fits]))


def _as_rival(posed: Posed, fit: Fit, rival: Fit) -> Rival:
    lacking = np.flatnonzero(agreement(fit.cp, [rival.cp]) < SAME_COMPONENT)
    score = posed.problem.relative(rival.error)
    return Rival(posed.data.widened(rival.cp), score, tuple(lacking.tolist()))


def _samples(posed: Posed, cp: CP, mode: int) -> pd.DataFrame:
    """Return each sample's mean deviance and leverage. One that was never observed has NaN."""
    data, problem = posed.data, posed.problem.adapted(cp)
    residual = _mean_deviances(problem, cp, mode)
    scores = np.linalg.svd(cp.factors[mode], full_matrices=False)
    leverage = (np.abs(scores.U[:, math.sqrt(problem.tensor.rounding) < scores.S]) ** 2).sum(axis=1)
    captured = leverage > max(_HIGH_LEVERAGE, _LEVERAGE_RATIO * leverage.mean())
    rounding = (problem.tensor.precision * problem.unit) ** 2 * problem.rank
    outlier = captured | (_stands_out(residual) & (residual > rounding))
    name, labels = data.axes[mode]
    index = pd.Index(range(data.shape[mode]) if labels is None else labels, name=name)

    def placed(values: HostArray, blank: float) -> HostArray:
        full = np.full(len(index), blank, values.dtype)
        full[data.kept[mode] if data.kept else slice(None)] = values
        return full

    residual *= math.prod([data.scale] * problem.loss.degree, start=data.weight_scale or 1)
    return sample_table(
        placed(residual, math.nan), placed(leverage, math.nan), placed(outlier, False), index
    )


def _mean_deviances(problem: Problem, cp: CP, mode: int) -> HostArray:
    """Return the mean weighted deviance in each slice along a mode; NaN where nothing was seen."""
    counts = slice_counts(problem.tensor, mode)
    losses = np.maximum(Samples(problem, mode).losses(cp), 0)
    return np.asarray(losses / np.where(counts > 0, counts, np.nan))


def deviance_by_pair(posed: Posed, fit: Fit, up: int, across: int) -> HostArray:
    """Return the mean deviance at each pair of slices of two modes; NaN where nothing was seen."""
    data, slices = posed.data, Samples(posed.problem.adapted(fit.cp), up)
    kept = data.kept or [np.arange(n) for n in data.shape]
    table = np.full((data.shape[up], data.shape[across]), np.nan)
    for position, row in enumerate(kept[up]):
        one = np.array([position])
        part, model = slices.subset(one).problem, rows_of(fit.cp, one, up)
        table[row, kept[across]] = _mean_deviances(part, model, across)
    table *= math.prod([data.scale] * posed.problem.loss.degree, start=data.weight_scale or 1)
    return table


def _stands_out(residual: HostArray) -> HostArray:
    logs = np.log(np.maximum(residual, np.finfo(float).tiny))
    excess = logs - np.nanmedian(logs)
    deviation = np.nanmedian(np.abs(excess)) / _MEDIAN_DEVIATIONS
    return np.asarray(excess > max(_OUTLYING_DEVIATIONS * deviation, math.log(_OUTLYING_RATIO)))


def _notes(posed: Posed, fit: Fit, split: int | None, rivals: list[Fit]) -> list[str]:
    problem, given, notes = posed.problem, posed.options["sample_mode"], []
    name = "the entries" if split is None else posed.data.axes[split].name
    if given is None:
        advice = " If another mode holds the samples, give sample_mode." * (split is not None)
        notes.append(f"The halves are of {name}.{advice}")
    elif split != given:
        notes.append(
            f"The halves are of {name}, since {problem.tensor.shape[given]} samples are too few "
            "to split. They do not show what other samples would give."
        )
    cost = problem.cost(fit.error, fit.cp)
    if rivals and problem.cost(rivals[0].error, rivals[0].cp) < cost:
        notes.append("The first rival fits better. Pass its model as init to go on from there.")
    return notes
