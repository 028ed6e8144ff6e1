"""Validate a latent-variable model: halves, held-out data, rivals, outliers and checks of fit."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment, nnls

from polyad.algebra.namespace import HostArray
from polyad.latent.base import Fitting, Method, Model
from polyad.latent.certification import certify_model
from polyad.latent.resampling import Bootstrap, fits_as_well
from polyad.latent.selection import for_trials
from polyad.models.access import inside, sample_names, with_model
from polyad.models.base import LatentModel
from polyad.multiway.cp.replication import SPLITS
from polyad.runtime.threads import map_threads
from polyad.validation.model_checks import checks_of_fit
from polyad.validation.model_measures import congruences, held_out_score, influence
from polyad.validation.report import Rival, Validation, check_table, component_table, sample_table

_REPLICATED = 0.9
"""The least congruence between the halves. It is below the 0.95 that is usual for loadings, since
memberships vary more than the parameters behind them."""
_TAIL = 0.75, 0.95
"""The quantiles between which the fall of the residuals' tail is measured."""
_TAIL_MARGIN = 1.5
"""A tail may get heavier further out, so it is extended at this many times its scale."""
_CAPTURED, _FEWEST_SAMPLES = 0.5, 20
"""A sample with more leverage, among at least this many, has a component nearly to itself."""


def validate_model(
    estimator: LatentModel,
    X: Any,
    rng: np.random.Generator,
    report: Callable[[str], None] | None,
    **arguments: Any,
) -> Validation:
    """Check a fitted estimator against its data. The `arguments` are those of its `fit`."""
    method, fitted, data = inside(estimator, X, **arguments)
    model, run = replace(fitted.model, count=data.count), Fitting(rng, report)
    if data.count < 4 * model.n_components:
        raise ValueError(
            f"{data.count:g} samples are too few to fit {model.n_components} components to halves"
        )
    sample = data.subsample(2 * model.replicate_size, rng)
    split_half, held_out, measure = _replicate(method, model, sample, run)
    bootstrap = Bootstrap(method, replace(fitted, model=model, sample=sample), run)
    if fitted.sample is None:  # as after loading: its certificate may not have seen the data
        certificate = certify_model(method, bootstrap.fitted, bootstrap.spread())
    else:
        certificate = estimator.certificate_
    reason = "two halves of the data give different components"
    reasons = dict.fromkeys(np.flatnonzero(~(split_half >= _REPLICATED)).tolist(), reason)
    starts = [_matched(congruences(model, other, sample))[1] for other in bootstrap.near_optima]
    notes = list(map(str, method.faults(model)))
    if sample.count < data.count:
        notes.append(
            f"The refits and the checks used {sample.count:,.0f} of the {data.count:,.0f} samples."
        )
    return Validation(
        components=component_table(
            model.shares,
            split_half,
            np.min([np.ones(len(split_half)), *starts], axis=0),
            dict(certificate.why_unstable) | reasons,
        ),
        samples=_samples(model, data, sample_names(estimator, X)),
        checks=check_table(checks_of_fit(model, sample, rng)),
        held_out=held_out,
        held_out_measure=measure,
        rivals=tuple(
            Rival(with_model(estimator, other), score, lacks)
            for other, score, lacks in bootstrap.rivals()
        ),
        notes=tuple(notes),
    )


def _replicate(
    method: Method, model: Model, sample: Any, run: Fitting
) -> tuple[HostArray, float, str]:
    """Return the halves' median agreement over some splits, and how they predict each other."""
    found: list[HostArray] = []
    scores: list[tuple[float, str]] = []
    for split in range(SPLITS):
        run.say(f"fitting the halves of split {split + 1}")
        halves = sample.halves(run.rng)
        jobs = list(zip(halves, halves[::-1], run.rng.spawn(2), strict=True))
        first, second = map_threads(lambda job: _best_fit(method, model, *job), jobs)
        found.append(_agreement(model, first, second, sample))
        scores += held_out_score(first, halves[1]), held_out_score(second, halves[0])
        if split and np.all((found[0] < _REPLICATED) == (found[-1] < _REPLICATED)):
            break
    return np.median(found, axis=0), float(np.mean([score for score, _ in scores])), scores[0][1]


def _best_fit(method: Method, model: Model, half: Any, rest: Any, rng: Any) -> Model:
    """Fit a half from scratch, unless a start from the whole fit shows that optimum to be poor.

    It is poor if it fits the half worse, or has fitted its noise and so fails on the rest.
    """
    cold = for_trials(method, half.count).fit(half, model.n_components, Fitting(rng))
    found: Model = cold.model
    if model.has_likelihood and method.refine:
        warm: Model = method.refit(half, model, Fitting(rng)).model
        is_better = not cold.unstable and found.log_likelihood(half) >= warm.log_likelihood(half)
        return found if is_better and fits_as_well(found, warm, rest) else warm
    return found


def _agreement(model: Model, first: Model, second: Model, sample: Any) -> HostArray:
    """Return each component's least congruence among the two halves and the whole."""
    (rows, one), (columns, other) = (
        _matched(congruences(model, half, sample)) for half in (first, second)
    )
    return np.asarray(np.min([congruences(first, second, sample)[rows, columns], one, other], 0))


def _matched(similarities: HostArray) -> tuple[HostArray, HostArray]:
    """Return each row's partner, and their similarity."""
    rows, partners = linear_sum_assignment(similarities, maximize=True)
    return partners, similarities[rows, partners]


def _samples(model: Model, data: Any, index: Any) -> pd.DataFrame:
    losses, amounts, leverage = influence(model, data)
    residual = _standardized(losses, amounts)
    low, high = np.quantile(residual[amounts > 0], _TAIL)
    scale = (high - low) / math.log((1 - _TAIL[0]) / (1 - _TAIL[1]))
    # Where an exponential tail would reach in one data set out of twenty.
    limit = high + _TAIL_MARGIN * scale * math.log(len(residual))
    captured = (leverage > _CAPTURED) & (len(residual) >= _FEWEST_SAMPLES)
    index = index if isinstance(index, pd.Index) and len(index) == len(residual) else None
    return sample_table(residual, leverage, (residual > max(limit, 3)) | captured, index)


def _standardized(losses: HostArray, amounts: HostArray) -> HostArray:
    """Return how many deviations each loss lies above those of samples with as many values."""
    excess = losses - amounts * losses.sum() / amounts.sum()
    terms = np.column_stack([amounts, amounts**2])
    # Absolute values, so that the outliers themselves hardly widen the scale.
    variances = terms @ nnls(terms, np.minimum(excess**2, np.quantile(excess**2, 0.99)))[0]
    return np.asarray(excess / (np.sqrt(variances) + 1e-12 * np.abs(losses).max() + 1e-300))
