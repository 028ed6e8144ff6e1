"""A Gaussian mixture from batches, by incremental EM (Neal and Hinton, 1998).

A uniform sample of the rows is kept, the reservoir. Every other row is folded into the sufficient
statistics of the components, under the posteriors that it had when it left.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import logsumexp

from polyad.algebra.namespace import HostArray
from polyad.data.samples import Samples, any_gaps
from polyad.data.table import Table
from polyad.distributions.base import shares, statistics
from polyad.distributions.gaussian import Gaussians
from polyad.latent.base import Fitted, Fitting
from polyad.latent.merging import collapsed_components
from polyad.latent.mixture.em import EM
from polyad.latent.mixture.method import MixtureMethod
from polyad.runtime.blocks import Rows

_RESERVOIR_ROWS, _RESERVOIR_VALUES, _ROWS_A_COMPONENT = 20_000, 2**18, 20
"""The reservoir is the smaller of the first two, but has the last for each component."""
_CHUNK_VALUES = 2**22
"""A larger batch is taken in parts, so that it need not be in memory."""
_SURPRISE = 4.0
"""A batch that scores this many standard errors below the reservoir starts a new search."""

_RESTARTED = (
    "Later batches changed the components, so the earlier ones count only through a sample of "
    "their rows. Shuffle the rows, or give fit a Dask collection or a mapped file."
)


class Stream(NamedTuple):
    """What is kept between batches.

    Attributes
    ----------
    rows, keys : array
        The reservoir: the rows with the least random keys.
    weights, emission
        The mixture so far.
    masses, folded
        How many of the other rows each component holds, and their means and covariances.
    searched : float
        The number of rows at the last search for a better optimum.
    restarted : bool
        Whether such a search has replaced the components that rows had been folded into.
    """

    rows: HostArray
    keys: HostArray
    weights: HostArray
    emission: Gaussians
    masses: HostArray
    folded: Gaussians
    searched: float
    restarted: bool = False

    @property
    def total(self) -> int:
        """The number of rows so far."""
        return len(self.rows) + round(float(self.masses.sum()))


def extended(
    method: MixtureMethod, stream: Stream | None, batch: Samples, k: int, run: Fitting
) -> Stream:
    """Add a batch of rows."""
    size = max(_CHUNK_VALUES // batch.width, _ROWS_A_COMPONENT * k)
    if stream is not None and len(stream.weights) != k:
        raise ValueError(f"n_components was {len(stream.weights)} at the first batch, not {k}")
    for begin in range(0, batch.rows.count, size):
        rows = batch.rows.select(np.arange(begin, min(begin + size, batch.rows.count)))
        if len(rows := rows[~np.isnan(rows).all(axis=1)].astype(float)):
            stream = _added(method, stream, rows, k, run)
    if stream is None:
        raise ValueError("the first batch has no values")
    return stream


def fit_stream(method: MixtureMethod, stream: Stream, k: int, run: Fitting) -> Fitted:
    """Return the mixture of all rows so far. The reservoir is the sample for its error bars."""
    sample = _samples(stream.rows)
    em = _em(method, stream, sample)
    stats = method.maximum(em, [_statistics(em, stream)], run)
    stats = method.ordered(em.family, stats, method.given(em.family))
    model = method.mixture(shares(stats), em.family.distribution(stats), sample)
    run.doubts += [_RESTARTED] * stream.restarted
    return run.fitted(
        replace(model, count=stream.total),
        unstable=collapsed_components(em.family, stats),
        sample=None if stream.restarted else sample,
    )


def _added(
    method: MixtureMethod, stream: Stream | None, rows: HostArray, k: int, run: Fitting
) -> Stream:
    # With a fixed seed, each call of partial_fit has the same generator.
    rng = np.random.default_rng([int(run.rng.integers(2**63)), stream.total if stream else 0])
    keys = rng.random(len(rows))
    if stream is None:
        if len(rows) < k:
            raise ValueError(
                f"the first batch has n_samples={len(rows)}, fewer than {k} components"
            )
        model = method.fit(_samples(rows), k, run.inner()).model
        empty = np.zeros(k), model.emission
        return _folded(method, Stream(rows, keys, model.weights, model.emission, *empty, len(rows)))
    is_due = stream.total + len(rows) >= 2 * stream.searched or _surprises(stream, rows)
    joined = stream._replace(rows=np.vstack([stream.rows, rows]), keys=np.r_[stream.keys, keys])
    em = _em(method, joined, _samples(joined.rows))
    stats = method.maximum(em, [_statistics(em, joined)], run.inner())
    emission = cast(Gaussians, em.family.distribution(stats))
    joined = joined._replace(weights=shares(stats), emission=emission)
    return _folded(method, _searched(method, joined, len(stream.rows), run) if is_due else joined)


def _surprises(stream: Stream, rows: HostArray) -> bool:
    old, new = _scores(stream, stream.rows), _scores(stream, rows)
    error = old.std() * math.sqrt(1 / len(old) + 1 / len(new))
    return bool(old.mean() - new.mean() > _SURPRISE * error)


def _scores(stream: Stream, rows: HostArray) -> HostArray:
    logs = stream.emission.log_densities(rows) + np.log(stream.weights)
    return np.asarray(logsumexp(logs, axis=1))


def _searched(method: MixtureMethod, stream: Stream, earlier: int, run: Fitting) -> Stream:
    """Search afresh. The first `earlier` rows are a sample of those that were folded, too."""
    gone, stream = stream.masses.sum(), stream._replace(searched=stream.total)
    weights = 1 + gone / earlier * (np.arange(len(stream.rows)) < earlier)
    data = _samples(stream.rows)
    data = replace(data, weights=weights / weights.mean(), are_counts=False) if gone else data
    found = method.fit(data, len(stream.weights), run.inner()).model
    known = method.mixture(stream.weights, stream.emission, data)
    gain = found.log_likelihood(data) - known.log_likelihood(data)
    gain -= 0.5 * math.log(data.count) * (found.n_parameters - known.n_parameters)
    # A fit to these rows alone gains half a nat for each parameter, and more as they weigh more.
    if gain <= (found.n_parameters * weights.max() / weights.mean() if gone else 0):
        return stream
    stream = stream._replace(weights=found.weights, emission=found.emission, folded=found.emission)
    if not gone:
        return stream
    em = _em(method, stream, data).on(weights=weights - 1)
    return _with_folded(stream, em, em.sums(_statistics(em, stream)))._replace(restarted=True)


def _folded(method: MixtureMethod, stream: Stream) -> Stream:
    """Fold the rows for which the reservoir has no room."""
    room = min(_RESERVOIR_ROWS, _RESERVOIR_VALUES // stream.rows.shape[1])
    room = max(room, _ROWS_A_COMPONENT * len(stream.weights))
    if len(stream.rows) <= room:
        return stream
    staying, leaving = np.split(np.argsort(stream.keys), [room])
    whole = _em(method, stream, _samples(stream.rows))
    em = EM(whole.family, whole.table.select(leaving))
    sums = em.sums(_statistics(em, stream)) + (0 if whole.folded is None else whole.folded)
    stream = _with_folded(stream, em, sums)
    return stream._replace(rows=stream.rows[staying], keys=stream.keys[staying])


def _with_folded(stream: Stream, em: EM, sums: HostArray) -> Stream:
    return stream._replace(masses=sums[:, 0], folded=cast(Gaussians, em.family.distribution(sums)))


def _samples(rows: HostArray) -> Samples:
    return Samples(Rows(rows), has_gaps=any_gaps(Rows(rows)))


def _em(method: MixtureMethod, stream: Stream, data: Samples) -> EM:
    """Return EM on some rows and the folded ones. The rows decide anew which columns are kept."""
    like = replace(stream.emission, kept=None)  # type: ignore[arg-type]
    family: Any = method.family(data, len(stream.weights), like)
    family = replace(family, count=stream.total)
    em = EM(family, Table(family.prepared(data.rows)))
    if stream.masses.any():
        em.folded = statistics(stream.masses, family.expected_features(stream.folded))
    return em


def _statistics(em: EM, stream: Stream) -> HostArray:
    return statistics(stream.weights, em.family.expected_features(stream.emission))
