"""Scan the ranks of a problem of the CP solvers, each fit starting from its neighbour."""

from polyad.algebra.cp import CP, join_terms, placed_like
from polyad.multiway.cp.problem_study import ProblemStudy, in_numpy
from polyad.solvers.auto import faithful_core, threads_for
from polyad.solvers.base import Fit, Problem, Run
from polyad.solvers.compressed import Compressed
from polyad.solvers.constraints import feasible
from polyad.solvers.local.degeneracy import converge
from polyad.solvers.local.descent import alternates, descend
from polyad.solvers.search.judge import is_exact
from polyad.solvers.search.race import MANY_TERMS
from polyad.solvers.search.starts import cheap_start
from polyad.solvers.terms import distinct_terms, prune, residual_terms
from polyad.trust.scan import Scan
from polyad.trust.tensor_study import CLEAR_DROP

_CHEAP_WORK, _MOST_WORK, _WORK_AN_ENTRY = 3e10, 6e10, 3e4
"""Multiplications: a second's worth, which is spent even on what looks like noise; and the limit of
a scan, which for a large tensor allows some ten thousand contractions with one column."""

_EXTRA_CLIMBS, _DISTINCT = 5, 0.5
"""Further starts in the residual, and the congruence up to which two are different terms."""

_TOLERANCE, _ROUND, _FALL = 1e-5, 6, 0.97
"""Ranks differ by percents, so a descent stops once a round of steps gains less than 3%."""

_SLOW_STEPS = 25
"""Sweeps and EM steps gain little at a time, and get this many more."""


class GrowingScan(Scan[Fit]):
    """A rank's start is the fit below with the residual's best terms, or the one above pruned."""

    study: ProblemStudy

    def __init__(self, study: ProblemStudy, run: Run) -> None:
        super().__init__(study, run)
        self._first_work = self.run.work

    def from_scratch(self, rank: int) -> Fit:
        problem = self.study.of_rank(rank)
        # No cheap start is good enough for other losses, or where the error falls smoothly.
        if not problem.loss.is_least_squares or (
            self._is_smooth(rank) and not self._is_past_sound(rank)
        ):
            return self.study.search_at(rank, self.run)
        with threads_for(problem):
            small = faithful_core(problem, self.run) or Compressed(problem)
            start = cheap_start(small.problem, self.run, small.free)
            return self._descend(problem, small.expand(start))

    def _is_smooth(self, rank: int) -> bool:
        below = [other for other in self.trials if other < rank]
        return rank <= MANY_TERMS and bool(below) and not self.is_noise(max(below))

    def _is_past_sound(self, rank: int) -> bool:
        """Whether the rank below has terms that the data does not bound, for all a search found."""
        return self.is_unsound(rank - 1) and any(other < rank for other in self.searched)

    def from_below(self, rank: int) -> Fit:
        problem = self.study.of_rank(rank)
        cp = self._placed(max(self.trials)) if self.trials else None
        with threads_for(problem):
            small = faithful_core(problem, self.run) or Compressed(problem)
            cp = cp and small.project(cp)
            squares = small.problem.as_least_squares(cp)
            while cp is None or cp.rank < rank:
                missing = rank - (cp.rank if cp else 0)
                climbs = residual_terms(squares, cp, missing + _EXTRA_CLIMBS, self.run)
                found = distinct_terms(climbs, missing, _DISTINCT)
                cp = join_terms(cp, found) if cp else found
            return self._descend(problem, small.expand(cp))

    def from_above(self, rank: int) -> Fit:
        problem = self.study.of_rank(rank)
        higher = self._placed(min(other for other in self.trials if other > rank))
        with threads_for(problem):
            return self._descend(problem, prune(problem, higher, rank))

    def is_far_enough(self) -> bool:
        """Below an overcomplete rank every term gains little, and the residual can pass for noise.

        So a small tensor is followed on.
        """
        work = self.run.work - self._first_work
        if work > _MOST_WORK + _WORK_AN_ENTRY * self.study.problem.tensor.work:
            return True
        is_found = self.best > 0 and self.drop(self.best) > CLEAR_DROP
        if self.ends_in_noise():
            return is_found or work > _CHEAP_WORK or self.is_exact(max(self.trials))
        return self.is_exact(max(self.trials)) or self.ends_unstable()

    def may_drop_later(self) -> bool:
        """Where nothing says that it will not, a small tensor is followed on."""
        if self.spectrum is not None:
            return super().may_drop_later()
        return self.run.work - self._first_work < _CHEAP_WORK

    def is_exact(self, rank: int) -> bool:
        return is_exact(self.study.problem, self.trials[rank].fit)

    def _placed(self, rank: int) -> CP:
        return placed_like(self.trials[rank].fit.cp, self.study.problem.tensor.prototype)

    def _descend(self, problem: Problem, start: CP) -> Fit:
        small = faithful_core(problem, self.run) or Compressed(problem)
        start = small.project(feasible(problem, start))
        descent = descend(small.problem, start, self.run, tol=_TOLERANCE, damping=1e-2)
        is_slow = alternates(problem) or not problem.loss.is_least_squares
        fit = converge(descent.advance_while_falling(_ROUND, _FALL), _SLOW_STEPS * is_slow)
        return in_numpy(small.expand_fit(fit))
