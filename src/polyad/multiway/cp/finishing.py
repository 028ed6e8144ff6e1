"""Turn a solver's fit into the result that the caller gets."""

import math
from collections.abc import Callable
from dataclasses import astuple

import numpy as np

from polyad.algebra.canonical import canonical
from polyad.algebra.cp import CP, join_terms, on_host, placed_like
from polyad.algebra.namespace import HostArray
from polyad.multiway.cp.advice import advice_on, warnings_about
from polyad.multiway.cp.evidence import gather_evidence
from polyad.multiway.cp.options import Posed
from polyad.multiway.cp.result import Decomposition, Scoring
from polyad.solvers.base import Fit, Problem, Run
from polyad.solvers.losses import Bernoulli
from polyad.tensors.weighted import median_weight, unweighted

_NEGLIGIBLE, _NEGLIGIBLE_UNDER_RIDGE = 1e-14, 1e-6
"""Shares of a typical weight under which a term is rounding, and one that a ridge is removing."""


def finish(
    posed: Posed, fit: Fit, run: Run, before_refits: Callable[[Decomposition], None] | None
) -> Decomposition:
    """Build the result. If its bars need refits, first hand over the result without them."""
    if before_refits and posed.options["sample_mode"] is not None:
        plain = posed._replace(options=posed.options | {"sample_mode": None})
        before_refits(build_result(plain, fit, run))
    return build_result(posed, fit, run)


def build_result(posed: Posed, fit: Fit, run: Run) -> Decomposition:
    """Put a fit in canonical form and the caller's terms, with what should be said about it."""
    data, problem = posed.data, posed.problem
    fit = fit._replace(cp=canonical_model(problem, fit.cp))
    evidence = gather_evidence(posed, fit, run)
    shapes = posed.options["constraints"] or {}
    cp = _on_simplex(data.widened(fit.cp), [j for j in shapes if shapes[j] == "simplex"])
    return Decomposition(
        cp=data.delivered(cp),
        relative_error=_relative_error(posed, fit),
        loss=_mean_deviance(posed, fit),
        status=fit.status,
        stages=tuple(run.stages),
        warnings=tuple(warnings_about(posed, fit)),
        advice=tuple(advice_on(posed, fit)),
        axes=data.axes,
        nonnegative_modes=problem.nonnegative,
        options=posed.options,
        _evidence=evidence,
        _scoring=_scoring(posed, fit.cp, evidence.weights),
        _preprocessing=posed.preprocessing,
    )


def _scoring(posed: Posed, cp: CP, weights: HostArray | None) -> Scoring:
    data, problem = posed.data, posed.problem
    loss, constant, weight = problem.loss, None, None
    if loss.is_reweighted:
        (constant,) = astuple(problem.adapted(cp).loss)
        constant *= data.scale ** (loss.degree / 2)
    if constant and loss.degree and data.weight_scale:
        typical = median_weight(problem.tensor)
        constant, weight = constant / math.sqrt(typical), typical * data.weight_scale
    units = data.scale ** (loss.degree - 2 / len(data.shape)) if problem.objective.penalty else 0
    penalty = problem.objective.penalty * units * (data.weight_scale or 1)
    shared = None
    if weights is not None and weights.size:  # each sample's own gaps have a weight of 0
        heaviest = weights.max(axis=0, keepdims=True)
        shared = heaviest if np.all((weights == heaviest) | (weights == 0)) else None
    return Scoring(loss.name, constant, penalty, shared, weight)


def canonical_model(problem: Problem, cp: CP) -> CP:
    """Return a fitted model in NumPy and in canonical form, with zero terms up to the rank."""
    weights, factors = on_host(cp)
    sizes = np.abs(weights)
    least = _NEGLIGIBLE_UNDER_RIDGE if problem.objective.penalty else _NEGLIGIBLE
    unit = problem.unit if problem.loss.is_least_squares else sizes.max()
    cp, lacking = CP(np.where(sizes > least * unit, weights, 0.0), factors), problem.rank - cp.rank
    cp = join_terms(cp, CP(np.zeros(lacking), [np.zeros((n, lacking)) for n in cp.shape]))
    held = {*problem.nonnegative, *problem.fixed_modes}
    return canonical(cp, groups=problem.tied_modes, keep_signs=held)


def _on_simplex(cp: CP, modes: list[int]) -> CP:
    """Scale the columns of some nonnegative modes to a sum of 1. The weights take up the rest."""
    weights, factors = cp.weights, list(cp.factors)
    for mode in modes:
        sums = np.nansum(factors[mode], axis=0)
        weights, factors[mode] = weights * sums, factors[mode] / sums
    return CP(weights, factors)


def _relative_error(posed: Posed, fit: Fit) -> float:
    """Return the norm of the residual over that of the data, with each observed entry once."""
    problem, tensor = posed.problem, posed.problem.tensor
    if posed.data.weight_scale is not None:
        tensor = unweighted(tensor)
    elif problem.loss.is_least_squares:
        return problem.relative(fit.error)
    if problem.loss.is_least_squares:
        return tensor.distance(placed_like(fit.cp, tensor.prototype)) / (tensor.magnitude or 1.0)

    def square(values: HostArray, model: HostArray) -> HostArray:
        return np.asarray(np.abs(values - problem.loss.mean(model)) ** 2)

    residual = math.sqrt(max(tensor.slice_losses(square, fit.cp, 0).sum(), 0.0))
    return residual / (tensor.magnitude or 1.0)


def _mean_deviance(posed: Posed, fit: Fit) -> float:
    data, problem = posed.data, posed.problem
    deviance = fit.error**2
    if problem.loss.is_reweighted:  # of the entries as they are, which the fit smoothed or drew in
        loss = problem.loss if problem.loss == Bernoulli() else problem.adapted(fit.cp).loss
        deviance = float(loss.slice_deviances(problem.tensor, fit.cp, 0).sum())
    units = math.prod([data.scale] * problem.loss.degree, start=data.weight_scale or 1.0)
    return deviance / problem.tensor.observed * units
