"""A hidden Markov model with Gaussian emissions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unpack_pairs
from polyad.data.columns import Columns, from_variances
from polyad.data.samples import Samples
from polyad.data.sequences import Sequences
from polyad.distributions.base import Family
from polyad.distributions.gaussian import CovarianceType
from polyad.distributions.gaussian_families import GaussianFamily, gaussian_family
from polyad.distributions.spherical import SphericalFamily, with_squares
from polyad.latent.checks import gaussian_checks
from polyad.latent.markov.vectors import VectorChain, VectorsMethod
from polyad.runtime.blocks import Rows
from polyad.trust.study import Check

_FARTHEST_MEAN = 30.0
"""In deviations of the data. The moment of a noise term can put a state anywhere."""
_ROUGH_VARIANCE, _LEAST_VARIANCE = 0.05, 1e-4
"""Of the data's variance: the least that a start has, and the least that moments can measure."""


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianChainMethod(VectorsMethod):
    """`kind` is "diag" or "full". The covariances are `(k, d, d)` matrices for either."""

    kind: CovarianceType

    model = VectorChain

    def columns(self, data: Sequences, like: Any = None) -> Columns:
        return Samples(data.rows, has_gaps=data.has_gaps).columns(kept=like and like.kept)

    def family_of(
        self, columns: Columns, count: float, data: Sequences | None = None
    ) -> GaussianFamily:
        rows, has_gaps = (data.rows, data.has_gaps) if data else (None, False)
        family = gaussian_family(self.kind, rows, columns, count, has_gaps, self.on_ties)
        return replace(family, as_matrices=True)

    def checks(self, model: Any, data: Any, rng: np.random.Generator) -> Iterable[Check]:
        return *super().checks(model, data, rng), *gaussian_checks(model, data, rng)

    def plausible(self, family: GaussianFamily, features: HostArray, rough: bool) -> HostArray:
        least, size = _ROUGH_VARIANCE if rough else _LEAST_VARIANCE, family.size
        means, squares = np.split(features, [size], axis=1)
        if self.kind == "diag":
            spread = np.maximum(np.abs(squares - means**2), least)
        else:
            values, vectors = np.linalg.eigh(
                unpack_pairs(squares, size) - means[..., None] * means[:, None]
            )
            matrices = (vectors * np.maximum(np.abs(values), least)[:, None]) @ vectors.mT
            spread = matrices[:, *np.triu_indices(size)]
        points = family.features(np.clip(means, -_FARTHEST_MEAN, _FARTHEST_MEAN))
        return np.asarray(points + np.hstack([0 * means, spread]))

    def clustering(self, family: Family, excerpt: Sequences) -> tuple[Family, Rows]:
        """Round clusters are far cheaper to search for, and good enough as a start."""
        steps = excerpt.rows.source
        if excerpt.has_gaps or steps.shape[1] == 1:
            return family, excerpt.rows
        standard = from_variances(np.zeros(steps.shape[1]), np.ones(steps.shape[1]))
        return SphericalFamily.plain(standard, len(steps)), Rows(with_squares(steps))
