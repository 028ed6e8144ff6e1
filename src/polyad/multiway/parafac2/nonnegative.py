"""Keep the profiles and the loadings nonnegative too, by the method of multipliers.

The profiles keep their exact PARAFAC2 form, and their negative part is penalised. A sweep then is
the usual one on slices with R more columns, whose data is the nonnegative part of the last profiles
and whose loadings are fixed. The multipliers drive the negative part to zero under a finite
penalty, so that cutting off what is left does not change the cross-products.
"""

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unit_columns
from polyad.multiway.momentum import ROUGH, Endpoint, descend
from polyad.multiway.parafac2.model import Parafac2
from polyad.multiway.parafac2.sweeps import Factors, Parafac2Sweeps
from polyad.solvers.base import Run, Status

_FIRST_PENALTY, _GROWTH = 0.1, 2.0
"""Beside unit loadings. A weak penalty lets the components turn; a strong one stalls the sweeps."""

_MOST_ROUNDS, _ROUND_SWEEPS = 30, 200

_FEASIBLE, _FAINT = 1e-4, 1e-3
"""The rounds end when no profile's negative part has the first share of its norm. A profile whose
score is under the second share of the largest is judged as if it had that score."""


class NonnegativeSweeps(Parafac2Sweeps):
    """Sweeps under the penalty. The profiles times their scores are part of the point."""

    _penalty = _FIRST_PENALTY
    _multipliers: HostArray | float = 0.0
    """Divided by the penalty."""

    def start(self, factors: Factors, filled: HostArray | None = None) -> HostArray:
        """Take the nonnegative part of each loading, or of its negative if that is larger."""
        signs = np.where(np.vecdot(factors.loadings.T, np.abs(factors.loadings.T)) < 0, -1, 1)
        loadings = np.maximum(factors.loadings * signs, 0)
        factors = Factors(factors.scores, factors.shape * signs, loadings).normalized()
        point = super().start(factors, filled)
        model = super().model(point)
        profiles = np.concatenate(model.profiles) * model.scores.repeat(self.tensor.lengths, 0)
        return np.concatenate([point, profiles.T.ravel()])

    def _profiles(self, point: HostArray) -> HostArray:
        """Return a view of a point's `(R, rows)` profiles times their scores."""
        return point[-self.rank * len(self.values) :].reshape(self.rank, -1)

    def __call__(self, point: HostArray) -> tuple[HostArray, float]:
        factors, profiles = self.enter(point), self._profiles(point)
        scores, _, loadings = factors
        targets = self.targets(loadings) + self._penalty * np.maximum(profiles, -self._multipliers)
        metric = loadings.T @ loadings + self._penalty * np.eye(self.rank)
        profiles[:] = self.fit_profiles(factors, targets, metric)
        squares = self.fit_loadings(point, loadings, profiles, 0.0)
        loadings[:], lengths = unit_columns(loadings + 1e-100)  # long ones would evade the penalty
        scores *= lengths
        profiles *= lengths[:, None]
        negative = np.minimum(profiles + self._multipliers, 0)
        return point, squares + self._penalty * float(np.vdot(negative, negative)) / self.total

    def settle(self, point: HostArray, run: Run, is_rough: bool = False) -> Endpoint:
        """Alternate descents with updates of the multipliers, until the profiles are feasible."""
        for _ in range(_MOST_ROUNDS):
            end = descend(self, point, run, ROUGH if is_rough else ROUGH / 10, _ROUND_SWEEPS)
            point, scores = end.point, self.factors(end.point).scores
            profiles = self._profiles(point)
            negative = np.sqrt(self.tensor.slice_sums(np.minimum(profiles.T, 0) ** 2))
            allowed = _FEASIBLE ** (0.5 if is_rough else 1) * np.maximum(
                scores, _FAINT * scores.max()
            )
            is_feasible = (negative <= allowed).all()
            if is_feasible and end.status == Status.CONVERGED:
                return end
            if run.expired:
                return end._replace(status=Status.TIME_LIMIT)
            growth = 1.0 if is_feasible else _GROWTH
            self._multipliers = np.minimum(profiles + self._multipliers, 0) / growth
            self._penalty *= growth
        return end._replace(status=Status.ITERATION_LIMIT)

    def model(self, point: HostArray) -> Parafac2:
        parts = self.tensor.split(np.maximum(self._profiles(point), 0).T)
        profiles, scores = zip(*map(unit_columns, parts), strict=True)
        return Parafac2(np.array(scores), list(profiles), self.factors(point).loadings.copy())
