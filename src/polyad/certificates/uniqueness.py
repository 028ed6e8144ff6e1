"""Run the tests of uniqueness and of non-uniqueness, cheapest first."""

from collections.abc import Callable, Sequence

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.certificates.evidence import Budget, Finding, Verdict, shortened
from polyad.certificates.grouping import grouped_factors
from polyad.certificates.koszul import koszul_test
from polyad.certificates.kruskal import kruskal_test
from polyad.certificates.lovitz_petrov import lovitz_petrov_test
from polyad.certificates.rank_one_span import full_rank_test
from polyad.certificates.rivals import (
    RivalRules,
    dependent_terms,
    held_by_constraints,
    parallel_terms,
    surplus_parameters,
)

Test = Callable[[Sequence[HostArray], Budget], Finding | None]

_THREE_WAY: tuple[Test, ...] = (kruskal_test, full_rank_test, lovitz_petrov_test, koszul_test)

_GROUPING_SHARE = 0.3
_TEST_SHARE = 0.6
_CHARGED = 0.5
"""Grouping the modes, and then each test but the last, may spend its share of what is left. Half
of a failed test's cost is charged, since most fail long before their estimate is spent."""


def decide(cp: CP, symmetric: bool, budget: Budget, rules: RivalRules) -> Finding:
    """Return the verdict on a model with unit columns and no zero weight."""
    if cp.rank == 1:
        return Finding(Verdict.UNIQUE, "a single term is always unique", 1.0)
    if finding := parallel_terms(cp, rules) or dependent_terms(cp, budget, rules):
        return finding
    factors = [shortened(factor) for factor in cp.factors if len(factor) > 1]
    if family := surplus_parameters(factors, symmetric, budget):
        return family if rules.is_interior(cp) else held_by_constraints(family)
    finding = _prove(factors, symmetric, budget) if len(factors) > 2 else None
    return finding or Finding(Verdict.UNKNOWN, "no test proves uniqueness, and no rival was found")


def _prove(factors: list[HostArray], symmetric: bool, budget: Budget) -> Finding | None:
    if len(factors) > 3 and (finding := kruskal_test(factors, budget)):
        return finding
    grouped = list(grouped_factors(factors, symmetric, budget.share(_GROUPING_SHARE)))
    for test in _THREE_WAY:
        allowance = budget.share(1.0 if test is _THREE_WAY[-1] else _TEST_SHARE)
        before = allowance.left
        is_any_order = test is lovitz_petrov_test and len(factors) > 3
        if is_any_order and (finding := test(factors, allowance)):
            return finding
        for grouping, three in grouped:
            if finding := test(three, allowance):
                groups = " | ".join(" ".join(map(str, group)) for group in grouping)
                note = f", with the modes grouped as {groups}" if len(factors) > 3 else ""
                return finding._replace(reason=finding.reason + note)
        budget.left -= _CHARGED * (before - allowance.left)
    return None
