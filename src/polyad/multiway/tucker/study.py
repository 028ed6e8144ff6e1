"""A tensor as the study of a Tucker model. Its components are the modes' subspaces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.multiway.sliced import SlicedStudy
from polyad.multiway.tucker import fit as method
from polyad.multiway.tucker.model import Tucker, attainable, corner, parameter_count
from polyad.multiway.tucker.orthogonal import TuckerFit, canonical
from polyad.multiway.tucker.smallest import smallest_fit
from polyad.multiway.tucker.sources import residual_of, slice_squares
from polyad.multiway.tucker.subspaces import least_cosines, noise_sine
from polyad.solvers.base import Run, Status
from polyad.tensors.compression import unfold
from polyad.trust.outliers import leverages
from polyad.trust.refits import refits
from polyad.trust.rivals import RIVALLED
from polyad.trust.study import Check, Influence

if TYPE_CHECKING:
    from polyad.trust.bars import SampleBars

COMPONENTS = "Component j is the subspace of mode j."


@dataclass(frozen=True, kw_only=True, eq=False)
class TuckerStudy(SlicedStudy[TuckerFit]):
    """A size is a tuple of ranks, or the relative error that the model must stay within."""

    nonnegative: bool

    def fit(self, size: Sequence[int] | float, run: Run) -> TuckerFit:
        if isinstance(size, float):
            return smallest_fit(self.tensor, size, run)
        return method.fit(self.tensor, size, self.nonnegative, run)

    def size_of(self, fit: TuckerFit) -> tuple[int, ...]:
        """A part may have fewer samples than their mode has directions."""
        return attainable(fit.model.ranks, self.tensor.shape)

    def refit(self, start: TuckerFit, run: Run) -> TuckerFit:
        model = corner(start.model, self.size_of(start))
        return method.refit(self.tensor, model, self.nonnegative, run)

    def scored(self, fit: TuckerFit, run: Run) -> TuckerFit:
        return replace(
            fit, model=method.score(self.tensor, fit.model, self.along, self.nonnegative, run)
        )

    def scores(self, fit: TuckerFit) -> HostArray:
        return scores_of(fit.model, self.along)

    def as_fit(self, model: Tucker) -> TuckerFit:
        return TuckerFit(model._replace(core=model.core / self.data.scale), 1.0, Status.CONVERGED)

    def published(self, fit: TuckerFit) -> tuple[Tucker, float]:
        core, factors = fit.model
        return Tucker(core * self.data.scale, self.widened(factors)), fit.relative_error

    def losses(self, fit: TuckerFit) -> HostArray:
        return slice_squares(self.tensor, fit.model, self.along)

    def parameters(self, size: Any) -> int:
        return parameter_count(self.tensor.shape, size)

    def terms(self, fit: TuckerFit) -> CP:
        """A subspace's weight is the singular value of its weakest direction. It has no columns."""
        core = self._orthogonal(fit).core
        weights = np.array([np.linalg.norm(core.take(-1, mode)) for mode in range(core.ndim)])
        return CP(weights, [np.zeros((self.tensor.shape[self.along], core.ndim))])

    def _orthogonal(self, fit: TuckerFit) -> Tucker:
        return canonical(fit.model) if self.nonnegative else fit.model

    def shares(self, fit: TuckerFit) -> HostArray:
        """All of the model lies in each subspace."""
        return np.full(self.tensor.order, float(fit.model.core.any()))

    def congruences(self, fit: TuckerFit, other: TuckerFit) -> HostArray:
        cosines = least_cosines(self._orthogonal(fit), self._orthogonal(other), self.along)
        return np.diag(cosines + 1e-300)  # a subspace's partner is that of its own mode

    def agreement(self, fit: TuckerFit, other: TuckerFit) -> HostArray:
        return np.diag(self.congruences(fit, other))

    def influence(self, fit: TuckerFit) -> Influence:
        leverage = leverages(fit.model.factors[self.along], self.precision)
        return super().influence(fit)._replace(leverage=leverage)

    def noise_sines(self, fit: TuckerFit) -> HostArray:
        """Return for each mode about how far independent noise turns its weakest direction."""
        variance = self.variance(fit) / method.observed_share(self.tensor)
        modes = zip(fit.spectra, fit.model.ranks, self.tensor.shape, strict=False)
        return np.array([noise_sine(*mode, variance) for mode in modes])

    def unsound(self, fit: TuckerFit) -> dict[int, str]:
        loose = np.flatnonzero(self.noise_sines(fit) ** 2 > 1 - self.same_component**2).tolist()
        return dict.fromkeys(loose, "the weakest direction does not stand out from those left out")

    def score_variances(self, fit: TuckerFit) -> HostArray:
        return np.zeros((self.count, self.tensor.order))  # the subspaces do not depend on scores

    def own_bars(
        self, fit: TuckerFit, lean: TuckerFit, rivals: list[TuckerFit], run: Run
    ) -> "SampleBars":
        """Bound the sine of each subspace's largest principal angle, by those of the subsets."""
        from scipy.special import stdtrit

        from polyad.certificates.error_bars import CONFIDENCE, ErrorBars
        from polyad.trust.bars import WIDEST, SampleBars, subsets_of

        subsets, freedom = subsets_of(self.count, fit.model.ranks[self.along], run.rng)
        found = refits(self, lambda j: self.part(fit, subsets[j]), len(subsets), 2, run)
        weights, sizes = self.terms(fit).weights, np.array([[len(rows)] for rows in subsets])
        scale = np.sqrt(sizes / (self.count - sizes))  # that of the delete-d jackknife
        turns = scale * np.sqrt([1 - self.agreement(fit, own.warm) ** 2 for own in found])
        grown = np.sqrt(self.count / sizes) * [self.terms(own.warm).weights for own in found]
        quantile = stdtrit(freedom, (1 + CONFIDENCE) / 2)
        sines = np.minimum(quantile * np.sqrt(np.mean(turns**2, axis=0)), 1)
        spread = quantile * np.sqrt(np.mean((scale * (grown - weights)) ** 2, axis=0))
        bars = ErrorBars(spread, list(np.diag(sines)), sines, sines <= WIDEST)
        doubts = {mode: RIVALLED for own in found if own.rival for mode in own.rival.lacks}
        return SampleBars(bars, None, doubts)

    def checks(self, fit: TuckerFit, run: Run) -> Iterator[Check]:
        residual = residual_of(self.tensor, fit.model)
        yield from self.structure(residual, fit, "higher ranks would find more", run)

    def notes(self, fit: TuckerFit, rivals: Sequence[TuckerFit]) -> Iterator[str]:
        yield f"{COMPONENTS} Its congruence is the cosine of the largest principal angle."
        yield from super().notes(fit, rivals)


def scores_of(model: Tucker, mode: int) -> HostArray:
    """Return a mode's factor, with each column times the norm of its slice of the core."""
    peak = np.abs(model.core).max() or 1.0
    return np.asarray(
        model.factors[mode] * np.linalg.norm(unfold(model.core / peak, mode), axis=1) * peak
    )
