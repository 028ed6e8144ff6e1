"""A hidden Markov model with Poisson emissions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.columns import Columns, without_covariance
from polyad.data.sequences import Sequences
from polyad.distributions.poisson import PoissonFamily, Poissons
from polyad.latent.checks import means_and_errors, residuals_by_component, worst
from polyad.latent.markov.vectors import VectorChain, VectorsMethod
from polyad.trust.study import Check

_ROUGH_RATE, _LEAST_RATE = 0.05, 1e-3
"""Of a column's mean rate: the least that a start has, and the least that moments can measure.
Baum-Welch is slow to raise a rate from near zero."""


@dataclass(frozen=True, eq=False)
class PoissonChain(VectorChain):
    """Each state has a rate for each column."""

    emission: Poissons

    def widened(self, bars: dict[str, Any]) -> dict[str, Any]:
        # 3 / n is the 95% bound on a rate that n steps have shown no event of.
        least = 3 / np.maximum(self.sizes[:, None], 1)
        return super().widened(bars) | {"lambdas": np.maximum(bars["lambdas"], least)}


@dataclass(frozen=True, eq=False, kw_only=True)
class PoissonChainMethod(VectorsMethod):
    """No column is set aside: a silent one has a rate of zero."""

    model = PoissonChain

    def columns(self, data: Sequences, like: Any = None) -> Columns:
        return without_covariance(data.rows)

    def family_of(
        self, columns: Columns, count: float, data: Sequences | None = None
    ) -> PoissonFamily:
        return PoissonFamily(len(columns.mean), bool(data and data.has_gaps))

    def checks(self, model: Any, data: Any, rng: np.random.Generator) -> Iterable[Check]:
        yield from super().checks(model, data, rng)
        if groups := residuals_by_component(model, data, rng):
            meaning = (
                "The variance of a state's counts over their mean, less 1. If it is large, the "
                "rate varies within a state, and extra states will be spent on that."
            )
            excesses = [means_and_errors(r**2 - 1, w, np.sqrt(2)) for r, w in groups]
            yield worst("dispersion", excesses, meaning)

    def plausible(self, family: PoissonFamily, features: HostArray, rough: bool) -> HostArray:
        least = (_ROUGH_RATE if rough else _LEAST_RATE) * np.abs(features).mean(axis=0)
        return np.asarray(np.maximum(features, least))
