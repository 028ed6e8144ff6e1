"""Turn a solver's fit into the result that the caller gets."""

import math
from dataclasses import astuple

import numpy as np

from polyad.algebra.cp import CP, placed_like
from polyad.algebra.namespace import HostArray, to_host
from polyad.multiway.cp.advice import advice_on, warnings_about
from polyad.multiway.cp.checks import noise_caveat
from polyad.multiway.cp.result import Decomposition, Noise
from polyad.multiway.cp.scoring import Scoring
from polyad.multiway.cp.study import CPStudy
from polyad.solvers.base import Fit, Status
from polyad.solvers.losses import Bernoulli
from polyad.tensors.weighted import median_weight, unweighted
from polyad.trust.findings import NOT_CONVERGED, Findings


def build_result(study: CPStudy, fit: Fit, findings: Findings) -> Decomposition:
    """Put a fit in the caller's terms, with what should be said about it."""
    data, problem = study.data, study.problem
    noise, findings = evidence_of(study, fit, findings)
    shapes = study.options["constraints"] or {}
    cp = _on_simplex(data.widened(fit.cp), [j for j in shapes if shapes[j] == "simplex"])
    return Decomposition(
        cp=data.delivered(cp),
        relative_error=_relative_error(study, fit),
        loss=_mean_deviance(study, fit),
        status=fit.status,
        warnings=(*data.warnings, *warnings_about(problem, fit), *data.unseen_slices()),
        advice=tuple(advice_on(study, fit)),
        axes=data.axes,
        nonnegative_modes=problem.nonnegative,
        options=study.options,
        _findings=findings,
        _selections=data.selections,
        _noise=noise,
        _scoring=_scoring(study, fit.cp, noise.weights),
        _preprocessing=study.preprocessing,
    )


def evidence_of(study: CPStudy, fit: Fit, findings: Findings) -> tuple[Noise, Findings]:
    """Return, in the caller's units, all that a certificate needs to know of the data."""
    data, problem = study.data, study.problem
    caveat = "" if fit.status == Status.CONVERGED or findings.is_at_rest else NOT_CONVERGED
    if not study.has_samples:
        findings = findings._replace(no_bars=_why_no_bars(study))
        if any((study.options.get("strengths") or {}).values()):
            caveat = (
                caveat or "a constraint moves the columns by more than the error bars allow for"
            )
        caveat = caveat or ("" if findings.no_bars else noise_caveat(problem, fit))
    weights = None if data.weight_scale is None else _weights_of(study)
    is_listed = (data.has_gaps and data.mask is None) or (weights is not None and not weights.size)
    noise = Noise(
        error=fit.error * data.scale * math.sqrt(data.weight_scale or 1),
        mask=None if is_listed else data.mask,
        caveat=caveat,
        weights=weights,
        freedom=problem.equations - problem.parameters if is_listed or problem.groups else None,
        inflation=_inflation(study, fit.cp) if is_listed else None,
    )
    return noise, findings


def _why_no_bars(study: CPStudy) -> str:
    """Say why the size of the residual cannot give error bars, if it cannot."""
    reason, loss = study.data.noise_caveat, study.problem.loss
    if not loss.is_least_squares:
        reason = f"under loss={loss.name!r} they come from the variation between samples"
    return reason and reason + "; give sample_mode" * study.data.is_measured


def _weights_of(study: CPStudy) -> HostArray:
    """Return the caller's weights, of length 1 where they repeat; none if entries are listed."""
    data, tensor = study.data, study.problem.tensor
    weights = to_host(getattr(tensor, "entry_weights", np.ones((1,) * tensor.order))).real
    if weights.ndim < len(data.shape):
        return np.empty(0)
    for mode, (n, rows) in enumerate(zip(data.shape, data.kept or (), strict=False)):
        if weights.shape[mode] > 1 and len(rows) < n:  # the mask hides the slices in between
            weights = weights.take(np.searchsorted(rows, range(n)), mode, mode="clip")
    return np.asarray(weights * data.weight_scale)


def _inflation(study: CPStudy, cp: CP) -> HostArray:
    from polyad.certificates.error_bars import inflation  # loads SciPy

    return inflation(study.problem.tensor.weights, cp.factors) / (study.data.weight_scale or 1)


def _scoring(study: CPStudy, cp: CP, weights: HostArray | None) -> Scoring:
    data, problem = study.data, study.problem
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


def _on_simplex(cp: CP, modes: list[int]) -> CP:
    """Scale the columns of some nonnegative modes to a sum of 1. The weights take up the rest."""
    weights, factors = cp.weights, list(cp.factors)
    for mode in modes:
        sums = np.nansum(factors[mode], axis=0)
        weights, factors[mode] = weights * sums, factors[mode] / sums
    return CP(weights, factors)


def _relative_error(study: CPStudy, fit: Fit) -> float:
    """Return the norm of the residual over that of the data, with each observed entry once."""
    problem, tensor = study.problem, study.problem.tensor
    if study.data.weight_scale is not None:
        tensor = unweighted(tensor)
    elif problem.loss.is_least_squares:
        return problem.relative(fit.error)
    if problem.loss.is_least_squares:
        return tensor.distance(placed_like(fit.cp, tensor.prototype)) / (tensor.magnitude or 1.0)

    def square(values: HostArray, model: HostArray) -> HostArray:
        return np.asarray(np.abs(values - problem.loss.mean(model)) ** 2)

    residual = math.sqrt(max(tensor.slice_losses(square, fit.cp, 0).sum(), 0.0))
    return residual / (tensor.magnitude or 1.0)


def _mean_deviance(study: CPStudy, fit: Fit) -> float:
    problem, deviance = study.problem, fit.error**2
    if problem.loss.is_reweighted:  # of the entries as they are, which the fit smoothed or drew in
        loss = problem.loss if problem.loss == Bernoulli() else problem.adapted(fit.cp).loss
        deviance = float(loss.slice_deviances(problem.tensor, fit.cp, 0).sum())
    return deviance / problem.tensor.observed * study.units
