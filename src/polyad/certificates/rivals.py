"""Proofs of non-uniqueness: another decomposition, or a whole family of them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from polyad.algebra.cp import CP, as_symmetric, normalized, parameter_count, select_terms
from polyad.algebra.monomials import entry_monomials, monomial_count
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import hadamard, khatri_rao
from polyad.certificates.evidence import (
    MARGIN,
    ROUNDOFF,
    Budget,
    Finding,
    Verdict,
    definiteness,
    gram,
    product_cost,
    short_product,
)
from polyad.runtime.summaries import name_components

_ROUNDING = 1e-10
"""A rival counts if it differs in tensor by less than this share of the terms that it changes."""

_ROUNDINGS = 4
"""For factors of lower precision: the rounding errors by which two equal columns may differ."""

_MOST_PAIRS = 1000
"""Parallel pairs that are confirmed one by one. In a matrix every pair is parallel."""

_MIXING_STEPS = (1.0, 0.25, 0.05, 0.01)
"""A constraint may allow only a little mixing. Less than this would not be another answer."""

_CLEARLY_INDEPENDENT = 1e-6
"""Above this margin of its Gram matrix, a product has no null vector worth looking for."""


class RivalRules(NamedTuple):
    """What a rival must obey to count: the constraints of the fit, to the model's precision."""

    precision: float = 2 * ROUNDOFF
    nonnegative: tuple[int, ...] = ()
    fixed_modes: tuple[int, ...] = ()
    largest_weight: float = math.inf
    symmetric: bool = False
    has_others: bool = False
    """Whether there are further constraints, which no rival is known to meet."""

    @property
    def tolerance(self) -> float:
        """The share of a term by which a rival's tensor may differ."""
        return max(_ROUNDING, _ROUNDINGS * self.precision)

    def allows(self, rival: CP, cp: CP) -> bool:
        """Whether a rival of `cp`, with unit columns, obeys the constraints."""
        if self.has_others or np.abs(rival.weights).max() > self.largest_weight:
            return False
        if self.symmetric and as_symmetric(rival) is None:
            return False
        for mode in self.fixed_modes:
            cosines = np.abs(rival.factors[mode].conj().T @ cp.factors[mode])
            if np.diag(cosines).min() < 1 - self.tolerance:
                return False
        signs = np.sign(rival.weights)
        for mode in self.nonnegative:
            flips = np.where(rival.factors[mode].sum(axis=0) < 0, -1.0, 1.0)
            if (rival.factors[mode] * flips).min() < -self.tolerance:
                return False
            signs = signs * flips
        return len(self.nonnegative) < len(rival.factors) or bool((signs >= 0).all())

    def is_interior(self, cp: CP) -> bool:
        """Whether every model that is close enough to `cp` obeys the constraints."""
        positive = all(np.abs(cp.factors[mode]).min() > MARGIN for mode in self.nonnegative)
        bounded = np.abs(cp.weights).max() < (1 - math.sqrt(MARGIN)) * self.largest_weight
        return bool(positive and bounded and not self.fixed_modes and not self.has_others)


UNCONSTRAINED = RivalRules()


def held_by_constraints(finding: Finding) -> Finding:
    """Return the verdict for a fit whose only known rivals break its constraints."""
    reason = f"without the constraints {finding.reason}, but no rival that obeys them was found"
    return Finding(Verdict.UNKNOWN, reason)


def zero_terms(cp: CP) -> Finding:
    """A term of weight zero can point anywhere."""
    zero = tuple(np.flatnonzero(cp.weights == 0).tolist())
    rival = select_terms(cp, np.flatnonzero(cp.weights))
    reason = f"the weight of {name_components(zero)} is zero, so fewer terms give the same tensor"
    return Finding(Verdict.NOT_UNIQUE, reason, 0.0, rival, zero)


def parallel_terms(cp: CP, rules: RivalRules) -> Finding | None:
    """Two terms that are parallel in all modes but two form a matrix, and can be mixed."""
    near = np.array([np.abs(gram(factor)) > 1 - rules.tolerance for factor in cp.factors])
    candidates = np.argwhere(np.triu(near.sum(axis=0) >= len(near) - 2, 1))[:_MOST_PAIRS]
    residuals = {(r, s): np.sort(_gaps(cp, r, s))[:-2].sum() for r, s in candidates.tolist()}
    pairs = [pair for pair, residual in residuals.items() if residual < rules.tolerance]
    if not pairs:
        return None
    components = tuple(sorted(set(itertools.chain(*pairs))))
    reason = (
        f"{name_components(components)} include a pair that is parallel in all modes but two"
        if len(components) > 2
        else f"{name_components(components)} are parallel in all modes but two"
    )
    if sum(n > 1 for n in cp.shape) <= 2:
        reason = "the tensor is a matrix"
    reason += ", so mixtures of the terms give the same tensor"
    for pair in pairs:
        for rival in _mixtures(cp, *pair):
            if rules.allows(rival, cp):
                residual = float(residuals[pair])
                reason += f" (to {residual:.0e} of their size)"
                return Finding(Verdict.NOT_UNIQUE, reason, residual, rival, components)
    return held_by_constraints(Finding(Verdict.NOT_UNIQUE, reason))


def _phases(cp: CP, r: int, s: int) -> HostArray:
    """Return for each mode the sign, or phase, that turns column s towards column r."""
    return np.sign([np.vdot(factor[:, s], factor[:, r]) or 1.0 for factor in cp.factors])


def _gaps(cp: CP, r: int, s: int) -> HostArray:
    pairs = zip(cp.factors, _phases(cp, r, s), strict=True)
    return np.array([np.linalg.norm(f[:, r] - phase * f[:, s]) for f, phase in pairs])


def _mixtures(cp: CP, r: int, s: int) -> Iterator[CP]:
    """Yield b_r c_rᵀ + b_s c_sᵀ as (b_r + t b_s) c_rᵀ + b_s (c_s - t c_r)ᵀ, in several ways."""
    free_modes = np.argsort(_gaps(cp, r, s), kind="stable")[:-3:-1]
    scale = np.abs(cp.weights[[r, s]]).max()
    ways = itertools.product(_MIXING_STEPS, [(r, s), (s, r)], itertools.permutations(free_modes))
    for step, (r, s), (b, c) in ways:
        phases, weights = _phases(cp, r, s), cp.weights.copy()
        factors = [factor.copy() for factor in cp.factors]
        for factor, phase in zip(factors, phases, strict=True):
            factor[:, s] *= phase
        factors[b][:, [r, s]] *= weights[[r, s]] / [1, phases.prod()] / scale
        factors[b][:, r] += step * factors[b][:, s]
        factors[c][:, s] -= step * factors[c][:, r]
        weights[[r, s]] = scale
        yield normalized(CP(weights, factors))


def dependent_terms(cp: CP, budget: Budget, rules: RivalRules) -> Finding | None:
    """If the product of all factors but one has a null vector, one term can be deleted."""
    grams, infeasible = [gram(factor) for factor in cp.factors], None
    for mode in range(len(grams)):
        others = cp.factors[:mode] + cp.factors[mode + 1 :]
        if not budget.allows(float(cp.rank) ** 3, "the search for a rival"):
            break
        if definiteness(hadamard(grams, mode).copy(), sum(cp.shape)) > _CLEARLY_INDEPENDENT:
            continue
        if not budget.allows(product_cost(others) + 30.0 * cp.rank**3, "the search for a rival"):
            continue
        product = short_product(others)
        null = np.linalg.svd(product)[2][-1].conj()
        residual = float(np.linalg.norm(product @ null) / np.abs(null).max())
        if residual >= rules.tolerance:
            continue
        rival = _without_one_term(cp, mode, null)
        components = tuple(np.flatnonzero(np.abs(null) > max(MARGIN, rules.tolerance)).tolist())
        reason = (
            f"{name_components(components)} are dependent outside mode {mode}, so "
            f"{cp.rank - 1} terms give the same tensor (to {residual:.0e} of a term's size)"
        )
        finding = Finding(Verdict.NOT_UNIQUE, reason, residual, rival, components)
        if rules.allows(rival, cp):
            return finding
        infeasible = held_by_constraints(finding)
    return infeasible


def _without_one_term(cp: CP, mode: int, null: HostArray) -> CP:
    """Move one factor along the null vector of the others' product, until a column vanishes."""
    term, scale = np.abs(null).argmax(), np.abs(cp.weights).max()
    factors = list(cp.factors)
    weighted = factors[mode] * (cp.weights / scale)
    factors[mode] = weighted - np.outer(weighted[:, term], null / null[term])
    kept = np.delete(np.arange(cp.rank), term)
    return normalized(select_terms(CP(np.full(cp.rank, scale), factors), kept))


def surplus_parameters(
    factors: Sequence[HostArray], symmetric: bool, budget: Budget
) -> Finding | None:
    """With more parameters than entries and a Jacobian of full row rank, a real family exists."""
    shape = [len(factor) for factor in factors]
    rank = factors[0].shape[1]
    size, entries = math.prod(shape), math.prod(shape)
    if symmetric:
        entries = monomial_count(shape[0], len(shape))
    surplus = parameter_count(shape, rank, symmetric) - entries
    cost = (2.0 * entries**2 + 3000.0 * size) * rank * (shape[0] if symmetric else sum(shape))
    if surplus <= 0 or not budget.allows(cost, "the rank of the Jacobian"):
        return None
    products = np.zeros((entries, entries), factors[0].dtype)
    for mode, n in enumerate(shape[:1] if symmetric else shape):
        columns = [
            np.tile(np.eye(n), rank) if j == mode else np.repeat(factor, n, axis=1)
            for j, factor in enumerate(factors)
        ]
        jacobian = khatri_rao(columns)
        if symmetric:  # the coordinates of the symmetric part, in an orthonormal basis
            index = entry_monomials(n, len(shape))
            packed = np.zeros((entries, n * rank), jacobian.dtype)
            np.add.at(packed, index, jacobian)
            jacobian = packed / np.sqrt(np.bincount(index))[:, None]
        products += gram(jacobian.T)
    margin = definiteness(products, rank * sum(shape))
    if not margin:
        return None
    reason = (
        f"{entries + surplus} parameters describe {entries} entries, so a family of dimension "
        f"{surplus} gives the same tensor"
    )
    return Finding(Verdict.NOT_UNIQUE, reason, margin, None, tuple(range(rank)), surplus)
