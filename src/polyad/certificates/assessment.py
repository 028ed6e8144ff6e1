"""Put the verdict, the conditioning and the error bars of a model together."""

import math
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.cp import CP, as_symmetric, parameter_count, safely_normalized, select_terms
from polyad.algebra.monomials import monomial_count
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import hadamard
from polyad.certificates.certificate import INDEPENDENT_NOISE, SAMPLES, Certificate, with_unstable
from polyad.certificates.error_bars import (
    ErrorBars,
    bars_of_terms,
    bars_placed_at,
    error_bars,
    variances,
    widened,
)
from polyad.certificates.evidence import MARGIN, Budget, Finding, Verdict
from polyad.certificates.generic import identifiability
from polyad.certificates.rivals import UNCONSTRAINED, RivalRules, zero_terms
from polyad.certificates.robustness import FIRST_ORDER, UNCOVERED, confusable, uncovered_components
from polyad.certificates.terracini import SINGULAR, Terracini
from polyad.certificates.uniqueness import decide
from polyad.tensors.array_weights import DenseWeights
from polyad.tensors.weighted import observed_slices

_LEAST_ISOLATED = 10 * SINGULAR
"""Below this least eigenvalue there is no use in trying to prove local uniqueness."""

_AMPLE_MARGIN = 1000
"""A margin of this many roundings of the factors cannot have come from them."""

_NOT_UNIQUE = "other components give the same tensor"
_TOO_WIDE = f"noise may have changed the term by over {FIRST_ORDER:.0%}"
_LIKE_NOISE = "pure noise would give a term as strong"
SAMPLES_DIFFER = "other samples would give clearly different loadings"
_CONFUSABLE = "within the error bars they are parallel in all modes but two, and can be mixed"


class Misfit(NamedTuple):
    """All that a certificate needs to know of the data."""

    error: float
    """The norm of the residual over the observed entries."""
    mask: HostArray | None = None
    caveat: str = ""
    """Why the bars may be wrong for this fit, if they may."""
    doubts: Mapping[int, str] = MappingProxyType({})
    """The components that other checks have found unstable, with the reasons."""
    resampled: ErrorBars | None = None
    """Bars from the variation between samples, in place of those for independent noise."""
    is_noise_known: bool = True
    """Whether `error` measures noise of one variance, unless `caveat` says that it does not."""
    weights: HostArray | None = None
    """They broadcast to the tensor, and are at most 1."""
    freedom: int | None = None
    """The equations less the parameters, where the shape and the mask do not tell."""
    inflation: HostArray | None = None
    """That of the variances, in place of a mask that would be too large."""

    def of_terms(self, terms: HostArray) -> "Misfit":
        """Return what concerns some of the terms, numbered anew."""
        doubts = {new: self.doubts[old] for new, old in enumerate(terms) if old in self.doubts}
        bars = self.resampled and bars_of_terms(self.resampled, terms)
        inflation = None if self.inflation is None else self.inflation[:, terms]
        return self._replace(doubts=doubts, resampled=bars, inflation=inflation)


def assess(
    cp: CP, misfit: Misfit | None = None, budget: float = 1.0, rules: RivalRules = UNCONSTRAINED
) -> Certificate:
    """Certify a NumPy model. The verdict, the conditioning and the bars each get `budget`."""
    Budget.of(budget)  # refuses a bad one, on every path
    live = (cp.weights != 0) & np.all([factor.any(axis=0) for factor in cp.factors], axis=0)
    with np.errstate(over="ignore", under="ignore"):
        cp = safely_normalized(cp)
    if not (cp.weights[live].all() and np.isfinite(cp.weights).all()):
        raise ValueError("a term is too large or too small for floating point; rescale the model")
    if misfit and misfit.mask is not None:
        seen = observed_slices(misfit.mask, symmetric=as_symmetric(cp) is not None)
        if not all(rows.all() for rows in seen):
            return _without_unseen_slices(cp, misfit, seen, budget, rules)
    if not cp.weights.all():
        return _without_zero_terms(cp, misfit, budget, rules)
    return _of_live_terms(cp, misfit, budget, rules)


def _of_live_terms(cp: CP, misfit: Misfit | None, budget: float, rules: RivalRules) -> Certificate:
    tied = as_symmetric(cp)
    cp, symmetric = tied or cp, tied is not None
    generic = identifiability(cp.shape, cp.rank, symmetric).verdict
    certificate = Certificate(
        verdict=Verdict.UNKNOWN,
        reason="the model is too large for the budget",
        generically_unique=None if generic == Verdict.UNKNOWN else generic == Verdict.UNIQUE,
        _cp=cp,
        _budget=budget,
        _precision=rules.precision,
    )
    allowance = Budget.of(budget)
    gram_cost = cp.rank**2 * (4.0 * sum(cp.shape) + 1500 * len(cp.factors) ** 2)
    if not allowance.allows(gram_cost, "every test"):
        return replace(certificate, skipped=("every test",))
    finding = _beyond_rounding(decide(cp, symmetric, allowance, rules), cp, rules, budget)
    skipped = tuple(allowance.skipped) if finding.verdict == Verdict.UNKNOWN else ()
    certificate = replace(certificate, **_fields(finding), skipped=skipped)
    certificate = with_unstable(certificate, finding.non_unique_components, _NOT_UNIQUE)
    tangents = Terracini(cp.factors, symmetric, _gaps(misfit, cp))
    certificate = _with_conditioning(certificate, tangents.condensed(), misfit)
    if misfit is None:
        return certificate
    if misfit.is_noise_known:
        certificate = with_unstable(certificate, _like_noise(cp, tangents, misfit), _LIKE_NOISE)
    for component, reason in misfit.doubts.items():
        certificate = with_unstable(certificate, [component], reason)
    if misfit.resampled:
        certificate = replace(certificate, error_bars=misfit.resampled, error_model=SAMPLES)
    elif misfit.is_noise_known:
        certificate = _with_noise_bars(certificate, tangents, misfit)
    return _with_reliability(certificate, misfit.caveat, finding.verdict == Verdict.UNIQUE)


def _fields(finding: Finding) -> dict[str, Any]:
    return finding._asdict() | {"margin": None if math.isnan(finding.margin) else finding.margin}


def _beyond_rounding(finding: Finding, cp: CP, rules: RivalRules, budget: float) -> Finding:
    """Withdraw a proof whose margin may be no more than the rounding of the given factors."""
    narrow = finding.verdict == Verdict.UNIQUE and finding.margin < _AMPLE_MARGIN * rules.precision
    if narrow and uncovered_components(cp, rules.tolerance, budget):
        reason = f"{finding.reason}, but by no more than the rounding of the factors"
        return Finding(Verdict.UNKNOWN, reason)
    return finding


def _singular(certificate: Certificate) -> Certificate:
    return replace(
        certificate, locally_unique=False, condition_number=math.inf, condition_is_lower_bound=False
    )


def _gaps(misfit: Misfit | None, cp: CP) -> DenseWeights | None:
    if misfit is None or (misfit.mask is None and misfit.weights is None):
        return None
    array = np.ones(cp.shape, np.result_type(*cp.factors))
    for part in misfit.mask, misfit.weights:
        array *= 1 if part is None else part
    return DenseWeights(array)


def _with_conditioning(
    certificate: Certificate, tangents: Terracini, misfit: Misfit | None
) -> Certificate:
    """Add the condition number and local uniqueness, which with gaps the verdict depends on."""
    if certificate.verdict == Verdict.NOT_UNIQUE:
        return _singular(certificate)
    skipped = list(certificate.skipped)
    value, accurate = tangents.least_eigenvalue(Budget.of(certificate._budget, skipped))
    if tangents.gaps and not accurate:  # gaps only take from what the complete tensor would fix
        complete = Terracini(tangents.factors, tangents.symmetric)
        value = min(value, complete.least_eigenvalue(Budget.of(certificate._budget))[0])
    is_listed = misfit is not None and misfit.inflation is not None
    has_gaps = is_listed or (misfit is not None and misfit.mask is not None)
    local = certificate.verdict == Verdict.UNIQUE and not has_gaps
    if not (local or is_listed) and value > _LEAST_ISOLATED:
        # A symmetric decomposition might be isolated among the symmetric ones only.
        untied = (
            Terracini(tangents.factors, False, tangents.gaps) if tangents.symmetric else tangents
        )
        local = untied.proves_above(MARGIN**2, Budget.of(certificate._budget, skipped))
    if has_gaps and certificate.verdict == Verdict.UNIQUE:
        ending = "and the observed entries fix it locally"
        if not local:
            ending = "but it is not proved that the observed entries fix it"
        reason = f"for the completed tensor {certificate.reason}, {ending}"
        verdict = Verdict.UNIQUE if local else Verdict.UNKNOWN
        certificate = replace(certificate, verdict=verdict, reason=reason)
    return replace(
        certificate,
        locally_unique=local or None,
        condition_number=value**-0.5,
        condition_is_lower_bound=is_listed or not accurate,
        skipped=tuple(skipped),
    )


def _freedom(cp: CP, tangents: Terracini, misfit: Misfit) -> int:
    """Return the number of distinct observed entries, less that of the parameters."""
    if misfit.freedom is not None:
        return misfit.freedom
    size = math.prod(cp.shape)
    entries = tangents.gaps.count if tangents.gaps else size
    if tangents.symmetric:
        entries = round(entries / size * monomial_count(cp.shape[0], len(cp.shape)))
    return entries - parameter_count(cp.shape, cp.rank, tangents.symmetric)


def _like_noise(cp: CP, tangents: Terracini, misfit: Misfit) -> HostArray:
    """Return the terms that are no stronger than the best term of pure noise would be."""
    if (freedom := _freedom(cp, tangents, misfit)) < 1:
        return np.arange(0)
    share = tangents.gaps.total / math.prod(cp.shape) if tangents.gaps else 1.0
    if misfit.inflation is not None:
        share = 1 / misfit.inflation.min()
    peak = misfit.error / math.sqrt(freedom * share) * sum(math.sqrt(n) for n in cp.shape if n > 1)
    # Terms that cancel are larger than what they explain, which is the part that no other spans.
    unshared = np.abs(cp.weights) / np.sqrt(variances(hadamard(tangents.grams)))
    return np.flatnonzero(unshared < peak)


def _with_noise_bars(certificate: Certificate, tangents: Terracini, misfit: Misfit) -> Certificate:
    cp = certificate._cp
    freedom = _freedom(cp, tangents, misfit)
    if freedom < 1:
        note = "There are no error bars: the model has a parameter for every entry."
        return replace(certificate, notes=(*certificate.notes, note))
    budget = Budget.of(certificate._budget, list(certificate.skipped))
    bars = error_bars(cp, tangents, misfit.error / math.sqrt(freedom), freedom, budget)
    if bars is None:
        return replace(certificate, skipped=tuple(budget.skipped))
    if misfit.inflation is not None:
        bars = widened(bars, misfit.inflation)
    return replace(certificate, error_bars=bars, error_model=INDEPENDENT_NOISE)


def _with_reliability(certificate: Certificate, caveat: str, proved: bool) -> Certificate:
    """Flag the components whose bars are wide or reach another decomposition. Apply the caveat."""
    cp, bars = certificate._cp, certificate.error_bars
    if bars is None:
        return certificate
    radii, too_wide = np.array(bars.factors), np.flatnonzero(~bars.reliable)
    if bars.reliable.any():
        mixed = np.flatnonzero(confusable(cp.factors, radii))
        certificate = with_unstable(certificate, mixed, _CONFUSABLE)
    reason = SAMPLES_DIFFER if certificate.error_model == SAMPLES else _TOO_WIDE
    certificate = with_unstable(certificate, too_wide, reason)
    if proved and len(certificate.unstable_components) < cp.rank:
        uncovered = uncovered_components(cp, radii, certificate._budget)
        certificate = with_unstable(certificate, uncovered, UNCOVERED)
    reliable = np.full(cp.rank, not caveat)
    reliable[list(certificate.unstable_components)] = False
    return replace(certificate, error_bars=bars._replace(reliable=reliable), caveat=caveat)


def _without_zero_terms(
    cp: CP, misfit: Misfit | None, budget: float, rules: RivalRules
) -> Certificate:
    """A zero term is not unique, but the other terms still deserve an answer."""
    finding, live = zero_terms(cp), np.flatnonzero(cp.weights)
    certificate = _singular(Certificate(**_fields(finding), _cp=cp, _budget=budget))
    certificate = with_unstable(certificate, finding.non_unique_components, "the weight is zero")
    if not len(live):
        return certificate
    rest = _of_live_terms(select_terms(cp, live), misfit and misfit.of_terms(live), budget, rules)
    for component, reason in rest.why_unstable.items():
        certificate = with_unstable(certificate, [live[component]], reason)
    note = f"The other components, taken alone, are {rest.verdict.replace('_', ' ')}."
    return replace(
        certificate,
        error_bars=rest.error_bars and bars_placed_at(rest.error_bars, live, cp.rank),
        error_model=rest.error_model,
        caveat=rest.caveat,
        notes=(note, *rest.notes),
        skipped=rest.skipped,
    )


def _without_unseen_slices(
    cp: CP, misfit: Misfit, seen: list[HostArray], budget: float, rules: RivalRules
) -> Certificate:
    assert misfit.mask is not None
    factors = [factor[rows] for factor, rows in zip(cp.factors, seen, strict=True)]
    inside = np.ix_(*seen)
    weights = None if misfit.weights is None else np.broadcast_to(misfit.weights, cp.shape)[inside]
    observed = misfit._replace(mask=misfit.mask[inside], weights=weights)
    rest = assess(CP(cp.weights, factors), observed, budget, rules)
    unseen = sum(int((~rows).sum()) for rows in seen)
    note = (
        f"On the observed slices alone the fit is {rest.verdict.replace('_', ' ')}: {rest.reason}."
    )
    return replace(
        rest,
        verdict=Verdict.NOT_UNIQUE,
        reason=(
            f"{unseen} slice{'s were' if unseen > 1 else ' was'} never observed, and any factor "
            "row fits there"
        ),
        margin=None,
        rival=None,
        locally_unique=False,
        family_dimension=unseen * cp.rank,
        non_unique_components=tuple(range(cp.rank)),
        notes=(note, *rest.notes),
        _cp=cp,
    )
