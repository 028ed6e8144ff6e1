"""Gather, while the data is at hand, all that a fit's certificate needs to know of it."""

import math
from collections.abc import Iterator

import numpy as np

from polyad.algebra.cp import CP, join_terms, normalized, on_host, select_terms, squared_norm
from polyad.algebra.namespace import HostArray, to_host
from polyad.certificates.residual import (
    Fibres,
    ResidualTest,
    fibres_along,
    listed_fibres,
    residual_tests,
)
from polyad.multiway.cp.options import Posed
from polyad.multiway.cp.result import Evidence
from polyad.solvers.base import Fit, Problem, Run, Status
from polyad.solvers.local.degeneracy import CANCELLING, cancellations, observed_gram
from polyad.solvers.search.judge import is_exact
from polyad.solvers.terms import congruences

SAME_COMPONENT = 0.95
"""The congruence from which the field takes two components for the same one."""

RIVALLED = "another optimum, which fits about as well, has other components in their place"

_AMONG_GAPS = "nearly all of the term lies where nothing was observed"
_CANCELLING = "the fit is degenerate, and such terms grow while they cancel"

TESTED_ENTRIES = 2**12
"""Along each mode. They show the departures from noise that matter, at little cost to any fit."""

_MOST_ENTRIES = 2**18
"""With gaps, more entries are read to find as many that were observed, but no more than these."""

_TIE_DEVIATIONS = 2.0
"""A rival whose loss is within this many standard deviations of the fit's may be the true one."""

_TIE_ERROR = 1.01
"""Where the residual is not noise, its size cannot say what is significant, and this ratio must."""

_RIVAL_NUMBERS = 2**18
"""A result keeps its rivals' factors up to this size. What they put in doubt is always kept."""

_ON_THE_BOUND = 0.999
"""A weight this near to the bound is held by it."""


def gather_evidence(posed: Posed, fit: Fit, run: Run) -> Evidence:
    """Check a fit, whose model is NumPy's and in its final order, against its data."""
    data, problem, mode = posed.data, posed.problem, posed.options["sample_mode"]
    evidence = _of_the_data(posed, fit)
    if mode is None and not (evidence.caveat or evidence.no_bars):
        evidence = evidence._replace(caveat=_noise_caveat(problem, fit))
    others = [in_numpy(other) for other in fit.search.others] if fit.search else []
    rivals = close_rivals(problem, fit, others, mode, not (evidence.caveat or evidence.no_bars))
    if mode is not None:
        evidence = _with_sample_bars(evidence, posed, fit, [rival.cp for rival in rivals], run)
    lacking = np.flatnonzero(agreement(fit.cp, [rival.cp for rival in rivals]) < SAME_COMPONENT)
    doubts = dict(evidence.doubts or {}) | dict.fromkeys(lacking.tolist(), RIVALLED)
    kept = rivals[: _RIVAL_NUMBERS // (sum(data.shape) * fit.cp.rank)]
    return evidence._replace(
        doubts=doubts | diverging_terms(problem, fit),
        rivals=tuple((data.widened(f.cp), problem.relative(f.error)) for f in kept),
    )


def diverging_terms(problem: Problem, fit: Fit) -> dict[int, str]:
    """Return, with the reason, the terms that the observed entries do not bound.

    Every half of the samples gives such a term again, so that replication says nothing of it.
    """
    reasons: dict[int, str] = {}
    if fit.status == Status.DEGENERATE:
        cancelling = np.flatnonzero(cancellations(problem, fit.cp)[:-1] < CANCELLING)
        reasons = dict.fromkeys(cancelling.tolist(), _CANCELLING)
    if problem.tensor.observed < math.prod(problem.tensor.shape):
        seen = np.abs(np.diag(observed_gram(problem, fit.cp)))
        hidden = np.flatnonzero((seen < CANCELLING**2) & (fit.cp.weights != 0))
        reasons |= dict.fromkeys(hidden.tolist(), _AMONG_GAPS)
    return reasons


def _of_the_data(posed: Posed, fit: Fit) -> Evidence:
    """Return which entries count, how many equations are to spare, and the error."""
    data, problem = posed.data, posed.problem
    no_bars = data.noise_caveat
    if not problem.loss.is_least_squares:
        no_bars = f"under loss={problem.loss.name!r} they come from the variation between samples"
    if no_bars and data.is_measured:
        no_bars += "; give sample_mode"
    weights = None if data.weight_scale is None else _weights_of(posed)
    is_listed = (data.has_gaps and data.mask is None) or (weights is not None and not weights.size)
    return Evidence(
        error=fit.error * data.scale * math.sqrt(data.weight_scale or 1),
        mask=None if is_listed else data.mask,
        caveat="the fit did not converge" if fit.status != Status.CONVERGED else "",
        no_bars=no_bars if posed.options["sample_mode"] is None else "",
        is_tested=True,
        weights=weights,
        freedom=problem.equations - problem.parameters if is_listed or problem.groups else None,
        inflation=_inflation(posed, fit.cp) if is_listed else None,
    )


def _weights_of(posed: Posed) -> HostArray:
    """Return the caller's weights, of length 1 where they repeat; none if entries are listed."""
    data, tensor = posed.data, posed.problem.tensor
    weights = to_host(getattr(tensor, "entry_weights", np.ones((1,) * tensor.order))).real
    if weights.ndim < len(data.shape):
        return np.empty(0)
    for mode, (n, rows) in enumerate(zip(data.shape, data.kept or (), strict=False)):
        if weights.shape[mode] > 1 and len(rows) < n:  # the mask hides the slices in between
            weights = weights.take(np.searchsorted(rows, range(n)), mode, mode="clip")
    return np.asarray(weights * data.weight_scale)


def _inflation(posed: Posed, cp: CP) -> HostArray:
    from polyad.certificates.error_bars import inflation  # loads SciPy

    return inflation(posed.problem.tensor.weights, cp.factors) / (posed.data.weight_scale or 1)


def in_numpy(fit: Fit) -> Fit:
    """Return a fit whose model is NumPy's, with unit columns."""
    return fit._replace(cp=normalized(on_host(fit.cp)))


def close_rivals(
    problem: Problem, fit: Fit, others: list[Fit], mode: int | None, is_noise: bool
) -> list[Fit]:
    """Return the other optima that fit about as well, going by the samples if `mode` has any."""
    if mode is None:
        return [other for other in others if _is_tie(problem, other, fit, is_noise)]
    from polyad.multiway.cp.study import Samples  # loads SciPy

    return [other for other in others if Samples(problem, mode).may_prefer(other.cp, fit.cp)]


def agreement(cp: CP, rivals: list[CP]) -> HostArray:
    """Return each term's congruence with the nearest term of the rival that lacks it most."""
    nearest = [congruences(cp, rival).max(axis=1) for rival in rivals]
    return np.asarray(np.min([np.ones(cp.rank), *nearest], axis=0))


def tests_of_residual(
    problem: Problem, fit: Fit, entries: int, quick: bool
) -> Iterator[ResidualTest]:
    """Yield the tests along each mode in turn, unless there is no residual or no array to read."""
    tensor, spare = problem.tensor, 1 - problem.parameters / problem.equations
    if spare <= 0 or not problem.loss.is_least_squares or is_exact(problem, fit):
        return
    for fibres in _fibres(problem, fit.cp, entries):
        yield from residual_tests(fibres, fit.error**2 / (spare * tensor.observed), quick)


def _fibres(problem: Problem, cp: CP, entries: int) -> Iterator[Fibres]:
    tensor, groups = problem.tensor, problem.tied_modes
    if leading := tensor.leading_entries():
        entries = min(entries * math.prod(tensor.shape) // tensor.observed, _MOST_ENTRIES)
        yield from (fibres_along(j, *leading, cp, entries, groups) for j in range(tensor.order))
    elif places := getattr(tensor, "coordinates", None):
        scale, coords = np.sqrt(problem.entries.entry_weights), places.indices()
        fitted = scale * places.model_values(cp)
        residual = scale * problem.entries.values - fitted
        for mode in range(tensor.order):
            yield listed_fibres(mode, coords, residual, fitted, entries, groups)


def _noise_caveat(problem: Problem, fit: Fit) -> str:
    """Say why bars for independent noise would be too short for this fit, if they would."""
    largest = (problem.bound or math.inf) ** problem.tensor.order
    if problem.objective.penalty or np.abs(fit.cp.weights).max() > _ON_THE_BOUND * largest:
        return "the ridge or the bound shrinks the terms by more than the error bars allow for"
    finding = "" if is_exact(problem, fit) else "the residual could not be tested"
    for test in tests_of_residual(problem, fit, TESTED_ENTRIES, quick=True):
        if finding := "" if test.passed else test.finding:
            break
    return finding and (
        f"{finding}, while the error bars assume independent noise. For bars that hold, give "
        "sample_mode: the mode whose slices are independent samples"
    )


def _is_tie(problem: Problem, rival: Fit, fit: Fit, is_noise: bool) -> bool:
    """Whether a rival fits about as well, where no mode is known to hold independent samples."""
    costs = [problem.cost(each.error, each.cp) for each in (rival, fit)]
    if not is_noise or is_exact(problem, fit):
        return costs[0] <= _TIE_ERROR * costs[1] or is_exact(problem, rival)
    # Noise of deviation σ changes the difference of the squared errors by 2σ|model - rival|.
    difference = join_terms(fit.cp, CP(-rival.cp.weights, rival.cp.factors))
    variance = fit.error**2 / max(problem.equations - problem.parameters, 1)
    deviation = 2 * math.sqrt(variance * squared_norm(difference) * problem.fraction)
    return rival.error**2 - fit.error**2 <= _TIE_DEVIATIONS * deviation


def _with_sample_bars(
    evidence: Evidence, posed: Posed, fit: Fit, rivals: list[CP], run: Run
) -> Evidence:
    # Imported here, since `decompose` needs no SciPy otherwise.
    from polyad.certificates.error_bars import bars_placed_at
    from polyad.multiway.cp.sample_bars import FEWEST_SAMPLES, sample_bars
    from polyad.multiway.cp.study import Samples

    data, live = posed.data, np.flatnonzero(fit.cp.weights)
    samples = Samples(posed.problem, posed.options["sample_mode"])
    if samples.count < FEWEST_SAMPLES:
        too_few = f"they need {FEWEST_SAMPLES} samples or more, and there are {samples.count}"
        return evidence._replace(no_bars=too_few)
    if not len(live):
        return evidence
    found = None if run.expired else sample_bars(samples, select_terms(fit.cp, live), rivals, run)
    if found is None or run.expired:
        return evidence._replace(no_bars="the time limit came first")
    run.record("error bars", posed.problem.relative(fit.error))
    bars = found.bars._replace(weights=found.bars.weights * data.scale)
    entry_bars = [np.full((n, fit.cp.rank), np.inf) for n in fit.cp.shape]
    for full, widths in zip(entry_bars, found.entry_bars, strict=True):
        full[:, live] = widths
    return evidence._replace(
        doubts=dict.fromkeys(live[found.agreement < SAME_COMPONENT].tolist(), RIVALLED),
        sample_bars=tuple(bars_placed_at(bars, live, fit.cp.rank)),
        entry_bars=data.widened(CP(fit.cp.weights, entry_bars)).factors,
    )
