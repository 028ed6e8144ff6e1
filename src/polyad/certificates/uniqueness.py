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
from polyad.certificates.rivals import dependent_terms, parallel_terms, surplus_parameters

Test = Callable[[Sequence[HostArray], Budget], Finding | None]

_THREE_WAY: tuple[Test, ...] = (kruskal_test, full_rank_test, lovitz_petrov_test, koszul_test)


def decide(cp: CP, symmetric: bool, budget: Budget) -> Finding:
    """Return the verdict on a model with unit columns and no zero weight."""
    if cp.rank == 1:
        return Finding(Verdict.UNIQUE, "a single term is always unique", 1.0)
    if finding := parallel_terms(cp) or dependent_terms(cp, budget):
        return finding
    factors = [shortened(factor) for factor in cp.factors if len(factor) > 1]
    finding = surplus_parameters(factors, symmetric, budget) or _prove(factors, symmetric, budget)
    return finding or Finding(Verdict.UNKNOWN, "no test proves uniqueness, and no rival was found")


def _prove(factors: list[HostArray], symmetric: bool, budget: Budget) -> Finding | None:
    if len(factors) > 3 and (finding := kruskal_test(factors, budget)):
        return finding
    grouped = list(grouped_factors(factors, symmetric, _share(budget, 0.3)))
    for test in _THREE_WAY:
        allowance = _share(budget, 1.0 if test is koszul_test else 0.6)
        before = allowance.left
        if (
            test is lovitz_petrov_test
            and len(factors) > 3
            and (finding := test(factors, allowance))
        ):
            return finding
        for grouping, three in grouped:
            if finding := test(three, allowance):
                groups = " | ".join(" ".join(map(str, group)) for group in grouping)
                note = f", with the modes grouped as {groups}" if len(factors) > 3 else ""
                return finding._replace(reason=finding.reason + note)
        budget.left -= 0.5 * (before - allowance.left)
    return None


def _share(budget: Budget, share: float) -> Budget:
    """Keep one test from starving those after it."""
    return Budget(share * budget.left, budget.skipped)
