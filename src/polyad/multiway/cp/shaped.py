"""CP with known, smooth or sparse columns: a free search first, and then sweeps within the sets."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from polyad.algebra.cp import CP, normalized, on_host, placed_like
from polyad.algebra.namespace import HostArray, phases
from polyad.multiway.cp import columns
from polyad.multiway.cp.known import Known, held_terms, known_count
from polyad.multiway.cp.problem_study import in_numpy, revived
from polyad.multiway.cp.structure import TUNED_SHAPES
from polyad.multiway.cp.study import CPStudy
from polyad.solvers.auto import Auto, threads_for
from polyad.solvers.base import Fit, Problem, Run, SearchRecord
from polyad.solvers.constraints import feasible
from polyad.solvers.local.descent import SEARCH_TOLERANCE, descend_fully
from polyad.trust.study import Influence, matched

_RANDOM_STARTS = 3
"""Known spectra matter most where the free fit misses them, so it is not the only start."""

_FOLDS = 5
"""One entry in so many is hidden to choose a strength."""

_RATIO, _SPARSEST, _LEVELS = 1.4, 0.5, 14
"""Strengths differ by this ratio. The strongest clears entries under this share of a column's
largest, and so many weaker ones are tried."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ShapedStudy(CPStudy):
    """`problem` is the free one. `options["strengths"]` has the number of splines of each smooth
    mode, and the share of each sparse one; None where the data asks for no constraint."""

    known: Known

    @property
    def _shapes(self) -> dict[int, str]:
        shapes = self.options["constraints"] or {}
        return {mode: shape for mode, shape in shapes.items() if shape in TUNED_SHAPES}

    @property
    def _known_count(self) -> int:
        return known_count(self.options)

    def at(self, size: int, run: Run) -> Self:
        study = super().at(max(size, self._known_count), run)
        if not self._shapes or self.options["strengths"]:
            return study
        return replace(study, options=study.options | {"strengths": study._best_strengths(run)})

    def fit(self, size: int, run: Run) -> Fit:
        free = super().fit(self.problem.rank, run)
        fit = self._from_free(free, np.arange(self._known_count), run)
        return self.in_final_order(run.finish("constrain", self.problem, fit))

    def polish(self, rough: Fit, run: Run) -> Fit:
        return self.fit(self.problem.rank, run)

    def rough(self) -> CPStudy:  # type: ignore[override]
        """Ranks are compared without the constraints."""
        return CPStudy(**{f.name: getattr(self, f.name) for f in fields(CPStudy)}).rough()

    def refit(self, start: Fit, run: Run) -> Fit:
        return self._descend(self.problem, start.cp, held_terms(self.known, start.cp), run)

    def search(self, like: Fit, run: Run, known: CP | None = None) -> Fit:
        free = self.search_at(like.cp.rank, run, known)
        return self._from_free(free, np.flatnonzero(held_terms(self.known, like.cp) >= 0), run)

    def examined_samples(self, fit: Fit, run: Run) -> Influence:
        """Slices of a known or smooth mode cannot be left out, so the refits are free there."""
        if self.mode in self.whole_modes:
            return self.rough().examined_samples(fit, run)
        return super().examined_samples(fit, run)

    def _from_free(self, free: Fit, wanted: HostArray, run: Run) -> Fit:
        """Descend from the free optima. The `wanted` known columns replace the nearest terms."""
        starts = [fit.cp for fit in (free, *self.seen_optima(free))]
        if len(wanted) and self.problem.init is None:
            tensor, rank = self.problem.tensor, free.cp.rank
            drawn = [tensor.starts(rank, run.rng) for _ in range(_RANDOM_STARTS)]
            starts += [on_host(CP(free.cp.weights, factors)) for factors in drawn]
        fits = [self._descend(self.problem, cp, self._nearest(cp, wanted), run) for cp in starts]
        best, *others = sorted(fits, key=self.cost)
        return best._replace(search=SearchRecord(len(fits), 1, tuple(others), False))

    def _nearest(self, cp: CP, wanted: HostArray) -> HostArray:
        """Return the term that each known column takes over, or -1 if it is not wanted."""
        terms = np.full(self._known_count, -1)
        if len(wanted):
            cosines = [spectra[:, wanted].T @ cp.factors[j] for j, spectra in self.known.items()]
            terms[wanted] = matched(np.abs(np.prod(cosines, axis=0)))[0]
        return terms

    def _descend(self, free: Problem, start: CP, terms: HostArray, run: Run) -> Fit:
        """`terms` has the term of each known column, or -1."""
        weights, factors = revived(start, free)
        constraints, held = list(free.constraints), np.flatnonzero(terms >= 0)
        for mode in {*self.known, *self._shapes}:
            sets = [self._projection(mode)] * start.rank
            for column in held if mode in self.known else ():
                term, spectrum = terms[column], self.known[mode][:, column]
                weights[term] *= phases(spectrum @ factors[mode][:, term])
                sets[term], factors[mode][:, term] = columns.along(spectrum), spectrum
            constraints.append(columns.Columnwise((mode,), tuple(sets)))
        problem = replace(free, rank=start.rank, constraints=tuple(constraints), init=None)
        cp = placed_like(normalized(CP(weights, factors)), problem.tensor.prototype)
        with threads_for(problem):
            return in_numpy(
                descend_fully(problem, feasible(problem, cp), run, tol=SEARCH_TOLERANCE)
            )

    def _projection(self, mode: int) -> columns.Projection:
        is_nonnegative = mode in self.problem.nonnegative
        if not (strength := (self.options["strengths"] or {}).get(mode)):
            return columns.free(is_nonnegative)
        if self._shapes[mode] == "sparse":
            return columns.sparse(strength, is_nonnegative)
        return columns.smooth(self._positions(mode), strength, is_nonnegative)

    def _positions(self, mode: int) -> HostArray:
        """Return where the slices lie: at their labels if those are numbers, else evenly."""
        labels = self.data.axes[mode].labels
        is_numeric = labels is not None and labels.dtype.kind in "iuf"
        places = np.asarray(labels if is_numeric else range(self.data.shape[mode]), float)
        return places[self.data.kept[mode]] if self.data.kept else places

    def _best_strengths(self, run: Run) -> dict[int, float | None]:
        """Choose for each mode in turn the strongest that predicts hidden entries about best.

        That is within one standard error of the best, as glmnet does.
        """
        problem, entries, quiet = self.problem, self.problem.entries, run.quiet()
        hidden = entries.folds(_FOLDS, run.rng, []) == 0
        shown, held_out = problem.on_entries(~hidden), problem.on_entries(hidden)
        # The caller's solver need not take the gaps that hiding makes.
        plain = replace(
            self, problem=shown, options=self.options | {"strengths": None}, solver=Auto()
        )
        start = plain.fit(problem.rank, quiet).cp
        loss, terms = shown.adapted(start).loss, held_terms(self.known, start)
        longest = int(np.argmax(problem.tensor.shape))
        chosen: dict[int, float | None] = {}
        for mode in self._shapes:
            curve, cp = {}, start
            for strength in self._ladder(mode):
                trial = replace(
                    self, options=self.options | {"strengths": chosen | {mode: strength}}
                )
                cp = trial._descend(shown, cp, terms, quiet).cp
                curve[strength] = loss.slice_deviances(held_out.tensor, cp, longest)
                run.say(f"choose strength: held-out deviance {curve[strength].sum():.4g}")
                best = min(curve.values(), key=np.sum)
                excess = curve[strength] - best
                if run.expired or excess.sum() > 3 * excess.std() * len(excess) ** 0.5:
                    break  # clearly worse, and stronger ones will be worse still
            chosen[mode] = next(s for s in reversed(curve) if _is_about_best(curve[s] - best))
        error = problem.error_of(placed_like(start, problem.tensor.prototype))
        run.record("choose strength", problem.relative(error))
        return chosen

    def _ladder(self, mode: int) -> list[float | None]:
        """Return the strengths to try, from none to the strongest."""
        if self._shapes[mode] == "sparse":
            return [None, *(float(f"{_SPARSEST / _RATIO**k:.2g}") for k in range(_LEVELS, -1, -1))]
        length, fewest = self.problem.tensor.shape[mode], columns.DEGREE + 1
        counts = {round(fewest * _RATIO**k) for k in range(_LEVELS)}
        return [None, *sorted((count for count in counts if count < length), reverse=True)]


def _is_about_best(excess: HostArray) -> bool:
    return bool(excess.sum() <= excess.std() * len(excess) ** 0.5)
