"""A mixture that is seen through several views with independent noise."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.certificates.generic import identifiability
from polyad.data.columns import from_sums, in_double_precision
from polyad.data.samples import Samples
from polyad.distributions.base import mean_features, shares, statistics
from polyad.distributions.views import GappyViewsFamily, GaussianViews, ViewsFamily, kept_sizes
from polyad.latent.base import Fitted, Fitting
from polyad.latent.mixture.method import MixtureMethod
from polyad.latent.mixture.model import Mixture, incompleteness
from polyad.latent.mixture.starts import from_kmeans, moment_sample
from polyad.latent.spectral.batches import Framed, add_views, moment_of_views
from polyad.latent.spectral.decomposing import blended
from polyad.latent.spectral.views import MOST_MODES, estimate_views, three_groups, view_moment
from polyad.moments.sums import PackedSums, column_slices, power_sums, with_ones
from polyad.runtime.blocks import Rows, add

_START_ROWS_A_COMPONENT = 30
_EVEN_WEIGHTS = 0.5
"""The share of even weights in a start, since a moment gives the weights least well."""
_FARTHEST_MEAN, _SHRINKAGE = 4.0, 0.9
"""A start's means are cut to this many deviations and shrunk, so that they leave some noise."""


@dataclass(frozen=True, eq=False)
class ViewsMixture(Mixture):
    """Its moment has a mode for each view. `complete` is the share of the rows without a gap."""

    emission: GaussianViews
    complete: float = 1.0

    @property
    def mode_sizes(self) -> list[int]:
        """The kept columns of each mode of the moment."""
        sizes = kept_sizes(self.emission.kept, self.emission.views)
        return sizes if len(sizes) <= MOST_MODES else _three_sizes(sizes)

    def proof_gap(self) -> str | None:
        return incompleteness(self.complete, self.count)

    def moment(self) -> CP:
        return CP(self.weights, self.views(self))

    def views(self, other: Self) -> list[HostArray]:
        means = self.coordinates(other) / (np.sqrt(np.mean(self.coordinates(self) ** 2)) or 1.0)
        return [with_ones(means[:, view]) for view in column_slices(self.mode_sizes)]


class ViewSums(NamedTuple):
    """The sums of order 2 of all columns, which give the noise, and what `add_views` keeps."""

    second: PackedSums | None = None
    framed: Framed = Framed()

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of rows so far."""
        return int(self.framed.sums[0].count)


@dataclass(frozen=True, eq=False, kw_only=True)
class ViewsMethod(MixtureMethod):
    """`sizes` are the columns of each view."""

    sizes: Sequence[int]

    def family(self, data: Samples, k: int, like: Any = None) -> ViewsFamily | GappyViewsFamily:
        views = column_slices(self.sizes)
        columns = data.columns(views, like and like.kept)
        if not self.refine:
            _require_complete(data)
            return ViewsFamily.of(columns, views)
        if data.has_gaps:
            return GappyViewsFamily.of(columns, views, data.rows, data.count)
        return ViewsFamily.of(columns, views, data.rows)

    def mixture(self, weights: HostArray, emission: Any, data: Any) -> ViewsMixture:
        complete = data.complete_share if isinstance(data, Samples) else 1.0
        return ViewsMixture(weights, emission, complete, count=data.count)

    def estimate(
        self, family: ViewsFamily, data: Samples, k: int, run: Fitting, start: HostArray | None
    ) -> HostArray:
        return statistics(*_estimate(family, family.prepared(data.rows), k, run, start, False))

    def start(
        self, family: ViewsFamily, data: Samples, k: int, run: Fitting, given: HostArray | None
    ) -> HostArray | None:
        if given is not None or not 1 < k <= data.count / _START_ROWS_A_COMPONENT:
            return given
        if data.has_gaps:
            return from_kmeans(family, data, k, run.rng)
        sample = moment_sample(family.prepared(data.rows), k, run.rng)
        weights, means = _estimate(family, sample, k, run, None, True)
        means = _SHRINKAGE * np.clip(means, -_FARTHEST_MEAN, _FARTHEST_MEAN)
        return statistics(blended(weights, _EVEN_WEIGHTS), means)

    def add_batch(self, sums: ViewSums | None, data: Samples, k: int, run: Fitting) -> ViewSums:
        _require_complete(data)
        second, framed = sums or ViewSums()
        second = add(second, power_sums(in_double_precision(data.rows), 2))
        return ViewSums(second, add_views(framed, data.rows, _three_sizes(self.sizes), k))

    def fit_sums(self, sums: ViewSums, k: int, run: Fitting) -> Fitted:
        assert sums.second is not None
        views, sizes, begin = column_slices(self.sizes), _three_sizes(self.sizes), None
        family = ViewsFamily.of(from_sums(sums.second.unpacked(), views), views)
        if self.init is not None:
            begin = np.ones(k), [self.init[:, view] for view in column_slices(sizes)]
        weights, means = estimate_views(
            moment_of_views(sums.framed, sizes, k), k, run, False, begin
        )
        stats = statistics(weights, family.standard_means(np.hstack(means)))
        return self.fitted(family, self.ordered(family, stats, self.given(family)), sums, run)

    def faults(self, model: ViewsMixture) -> Iterable[str]:
        views = kept_sizes(model.emission.kept, model.emission.views)
        sizes = model.mode_sizes if self.refine else _three_sizes(views)
        generic = identifiability([n + 1 for n in sizes], model.n_components)
        if generic.verdict == "not_unique":
            yield (
                f"The views' cross-moments cannot identify {model.n_components} components: "
                f"{generic.reason}. Use more or wider views, or at most "
                f"{generic.parameter_limit} components."
            )
        yield from model.faults()


def _require_complete(data: Samples) -> None:
    if data.has_gaps:
        raise ValueError("X has NaN, and moments alone take no gaps; use fit with refine=True")


def _three_sizes(sizes: Sequence[int]) -> list[int]:
    return [sum(sizes[j] for j in group) for group in three_groups(sizes)]


def _estimate(
    family: ViewsFamily, rows: Rows, k: int, run: Fitting, start: HostArray | None, rough: bool
) -> tuple[HostArray, HostArray]:
    """Return the weights and the means, for prepared rows."""
    sizes, begin = _three_sizes(kept_sizes(family.columns.kept, family.views)), None
    if start is not None:
        begin = shares(start), [mean_features(start)[:, view] for view in column_slices(sizes)]
    moment = view_moment(rows, lambda _, block: (block, None), sizes, k)
    weights, means = estimate_views(moment, k, run, rough, begin)
    return weights, np.hstack(means)
