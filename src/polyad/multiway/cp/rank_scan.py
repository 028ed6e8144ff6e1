"""What CP knows of its ranks: dependent entries, terms that can be mixed, core consistency."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP, placed_like, select_terms
from polyad.algebra.namespace import HostArray, take, to_host
from polyad.algebra.products import grams, hadamard
from polyad.certificates.error_bars import variances
from polyad.certificates.residual import UNEVEN
from polyad.certificates.robustness import confusable
from polyad.multiway.cp.checks import tests_of_residual
from polyad.multiway.cp.core_consistency import CONSISTENT, core_consistency
from polyad.multiway.cp.growth import GrowingScan
from polyad.multiway.cp.result import certificate_of
from polyad.multiway.cp.study import CPStudy
from polyad.solvers.base import Run, Status
from polyad.solvers.local.degeneracy import observed_gram
from polyad.solvers.terms import has_spare_parameters, multilinear_rank
from polyad.tensors.compression import unfold
from polyad.tensors.factored import FactoredTensor

_VERDICT_BUDGET = 0.02
"""The table's verdicts get a few hundredths of a second each."""

_SPECTRUM_SAMPLES = 256
"""So many samples show a gap at any rank that a scan reaches."""


class RankScan(GrowingScan):
    """The scan of one tensor."""

    study: CPStudy

    def __init__(self, study: CPStudy, run: Run) -> None:
        problem = study.problem
        if problem.tensor.norm is None:
            raise ValueError(
                "choosing a rank needs exact errors; form the moment with implicit=False"
            )
        if problem.tensor.norm == 0:
            raise ValueError("the tensor is all zeros, so it has no components")
        super().__init__(study, run)
        self.can_split = study.data.is_measured
        # Counts and answers vary at least as their laws say, however small the deviance is.
        self.least_variance = float(problem.loss.name == "bernoulli")
        if problem.loss.is_poisson:  # a sparse tensor of counts has as many observations as events
            self.least_variance = problem.least_count
            self.observations *= min(problem.mean / problem.least_count, 1)

    @cached_property
    def spectrum(self) -> HostArray | None:
        """That of the first samples, if all have the same gaps."""
        tensor, mode = self.study.problem.tensor, self.study.mode
        if not (self.study.has_samples and self.study.problem.loss.is_least_squares):
            return None
        values, weights = tensor.leading_entries() or (None, None)
        if values is None or (weights is not None and np.ptp(to_host(weights), axis=mode).any()):
            return None
        first = take(values, np.arange(min(values.shape[mode], _SPECTRUM_SAMPLES)), mode)
        rows = to_host(first) * (1 if weights is None else to_host(weights).take([0], mode) ** 0.5)
        rows = unfold(rows, mode)
        return np.linalg.eigvalsh(rows @ rows.conj().T)[::-1][: np.count_nonzero(rows.any(axis=0))]

    def recount(self) -> str:
        """Count only independent entries, where the best fit shows that some repeat others.

        Slices that were interpolated or repeated hold the noise of a smaller tensor. The error then
        drops once there is a parameter for each entry of that one, and such a fit says nothing.
        """
        if not (best := self.best):
            return ""
        shape, core = self.study.problem.tensor.shape, self.core_shape(best)
        # No core needs more terms than it has fibres. Such a fit has terms that the noise hides.
        is_overcomplete = sorted(core)[-2] < best <= math.prod(core) // max(core)
        if not (is_overcomplete and has_spare_parameters(core, best)) or tuple(core) == shape:
            return ""
        blank = FactoredTensor(CP(np.ones(1), [np.ones((n, 1)) for n in core]))
        independent = replace(self.study, problem=replace(self.study.problem, tensor=blank))
        self.observations *= independent.equations / self.equations
        self.equations, self.parameters = independent.equations, independent.parameters
        most = max(self.most_terms(), min(self.trials))
        self.trials = {rank: trial for rank, trial in self.trials.items() if rank <= most}
        lengths = " x ".join(map(str, core))
        return f"The entries repeat or interpolate those of a {lengths} tensor, and are counted so."

    def core_shape(self, rank: int) -> list[int]:
        """Return the number of directions above the noise that a fit spans in each mode."""
        problem, cp = self.study.of_rank(rank), self.trials[rank].fit.cp
        noise = math.sqrt(self.study.noise_gain * self.variance(rank) / problem.fraction)
        seen = np.sqrt(np.abs(np.diag(observed_gram(problem, cp))))  # one may be vast in the gaps
        return multilinear_rank(problem, CP(cp.weights * seen, cp.factors), noise)

    @property
    def _can_doubt(self) -> bool:
        """The terms of a matrix can always be mixed, which casts no doubt on their number."""
        return self.can_split and sum(n > 1 for n in self.study.problem.tensor.shape) > 2

    def needs_halves(self, rank: int) -> bool:
        """Also where the terms exhaust a mode's directions, and the entries are not independent."""
        if not self._can_doubt or self.study.has_samples:
            return self._can_doubt
        tests = tests_of_residual(self.study.of_rank(rank), self.trials[rank].fit, quick=True)
        is_exhaustive = rank > min(self.core_shape(rank))
        return is_exhaustive and not all(test.passed or test.finding == UNEVEN for test in tests)

    def why_mixed(self, rank: int) -> str:
        doubt = "some of those terms are parallel in all modes but two, as where a peak shifts"
        return doubt * self._can_be_mixed(rank)

    def _can_be_mixed(self, rank: int) -> bool:
        """Whether two terms are parallel in all modes but two, as far as the noise can tell."""
        if not self._can_doubt or self.is_exact(rank):  # then no fewer terms will do
            return False
        problem, cp = self.study.of_rank(rank), self.trials[rank].fit.cp
        squares = problem.as_least_squares(cp)
        spare = problem.freedom * squares.fraction
        variance = squares.error_of(placed_like(cp, squares.tensor.prototype)) ** 2 / spare
        cp = select_terms(cp, np.flatnonzero(cp.weights))
        gram = grams(cp.factors)
        spreads = [n * variances(hadamard(gram, mode)) for mode, n in enumerate(cp.shape)]
        radii = np.sqrt(variance * np.array(spreads)) / np.abs(cp.weights)
        return bool(confusable(cp.factors, radii).any())

    def is_consistent(self, rank: int) -> bool:
        fit = self.trials[rank].fit
        if math.isnan(percent := core_consistency(self.study.problem, fit.cp)):
            return super().is_consistent(rank)
        return percent >= CONSISTENT and fit.status != Status.DEGENERATE

    def measures(self, rank: int) -> dict[str, Any]:
        study, cp = self.study, self.trials[rank].fit.cp
        precision = study.problem.tensor.rounding
        found = certificate_of(study.data.widened(cp), study.options, _VERDICT_BUDGET, precision)
        consistency = {"core_consistency": core_consistency(study.problem, cp)}
        return consistency | super().measures(rank) | {"verdict": str(found.verdict)}
