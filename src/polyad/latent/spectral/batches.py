"""What `partial_fit` keeps of the moments: all of a small one, and a large one within a frame."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from polyad.algebra.monomials import monomial_count
from polyad.algebra.namespace import HostArray, like, namespace, to_host
from polyad.data.categories import Tally
from polyad.data.columns import (
    Columns,
    from_sums,
    in_double_precision,
    projected,
    standardized,
    without_covariance,
)
from polyad.distributions.base import is_sparse
from polyad.latent.spectral.views import BYTES_AN_ENTRY, ViewMoment, view_moment_of_sums
from polyad.moments.cross import CrossMoment
from polyad.moments.sums import PackedSums, Sums, column_slices, power_sums
from polyad.runtime.blocks import Rows, add, add_all, stack_rows
from polyad.runtime.limits import require_memory

KEPT_WHOLE = 2**17
"""A moment with no more distinct entries than this, a megabyte, is kept whole."""

_HEAD_VALUES = 2**18
"""The rows that choose a frame hold this many values, or `_HEAD_ROWS` rows for each component."""
_HEAD_ROWS = 100
_LONGEST_HEAD, _LONGEST_HEAD_A_COMPONENT = 10_000, 400
"""More rows than this would not improve a frame."""
_SPARE_IN_A_VIEW = 20
"""The directions beyond k in a view's frame. They make up for the few rows that chose it."""
_TALLY_CELLS = 2**22
"""A tally of more codes than this is thinned, unless it has few rows for each parameter."""
_TALLY_ROWS_A_PARAMETER = 100


@dataclass(frozen=True)
class Framed:
    """Sums of the rows' coordinates in a `(d, m)` frame, which the first rows choose.

    Those rows are held in `head` until there are enough of them. Their number is fixed, so the
    frame and the sums do not depend on where one batch ends and the next begins. Without a frame
    the sums are those of the rows themselves.
    """

    head: Any = None
    frame: Any = None
    sums: Any = None

    def extended(
        self,
        rows: Rows,
        k: int,
        choose: Callable[[Rows], HostArray] | None,
        summed: Callable[[Rows, Any], Any],
    ) -> "Framed":
        """Add a batch, for a model of k components. The first batch decides whether to `choose`."""
        if self.head is None and (self.sums is not None or choose is None):
            return replace(self, sums=add(self.sums, summed(rows, self.frame)))
        assert choose is not None
        held = [] if self.head is None else [self.head]
        longest = _LONGEST_HEAD + _LONGEST_HEAD_A_COMPONENT * k
        taken = rows.select(np.arange(min(longest, rows.count)))
        head = stack_rows([*held, taken if is_sparse(taken) else to_host(taken)])
        count, width = head.shape
        ends = head.indptr[1:] if is_sparse(head) else width * np.arange(1, count + 1)
        enough = min(np.searchsorted(ends, max(_HEAD_VALUES, _HEAD_ROWS * k * width)) + 1, longest)
        frame = choose(Rows(head[:enough]))
        sums = add_all(summed(part, frame) for part in (*map(Rows, held), rows))
        return Framed(head if count < enough else None, frame, sums)


class Sketch(NamedTuple):
    """Sums that stand for a covariance matrix: of each column with a frame, and with itself."""

    across: Sums
    squares: Sums

    def __add__(self, other: Any) -> "Sketch":
        return Sketch(self.across + other.across, self.squares + other.squares)

    @classmethod
    def of(cls, rows: Rows, frame: HostArray) -> "Sketch":
        """Pass over float64 rows twice."""
        first = rows.select(np.zeros(1, dtype=int))
        placed, width = like(frame, first), len(frame)
        joined = rows.map(lambda x: namespace(x).concat([x, x @ placed], axis=1))
        squares = joined.map(lambda x: namespace(x).vecdot(x[:, :width], x[:, :width])[:, None])
        return cls(CrossMoment(joined, frame.shape).sums(), power_sums(squares, 2).unpacked())

    def with_round_noise(self, frame: HostArray, rank: int) -> Columns:
        """Return the covariance of this rank, plus round noise, that has these sums (Nyström)."""
        basis, triangle = np.linalg.qr(frame)
        across, mean = self.across.covariance @ np.linalg.pinv(triangle), self.across.means[0]
        values, vectors = np.linalg.eigh(basis.T @ across)
        values, vectors = values[::-1][:rank], vectors[:, ::-1][:, :rank]
        total = self.squares.means[0][0] - mean @ mean
        noise = max(total - values.sum(), 0) / (len(frame) - rank)
        signal = (across - noise * basis) @ vectors
        strengths = np.maximum(values - noise, np.finfo(float).eps * total + 1e-300)
        covariance = (signal / strengths) @ signal.T + noise * np.eye(len(frame))
        return Columns(mean, np.diag(covariance), covariance, np.arange(len(frame)))


class SampleSums(NamedTuple):
    """Sums of a high order, and those of order 2 for all columns or else a `Sketch` of them."""

    second: PackedSums | None = None
    framed: Framed = Framed()

    def extended(
        self,
        rows: Rows,
        k: int,
        order: int,
        size: int,
        choose: Callable[[Rows], HostArray],
        sketched: bool = False,
    ) -> "SampleSums":
        """Add a batch. If its moment is large, `choose` gives a frame of `size` directions."""
        rows = in_double_precision(rows)
        width = rows.select(np.zeros(1, dtype=int)).shape[1]
        is_whole = size >= width or monomial_count(width + 1, order) <= KEPT_WHOLE
        sketched = sketched and not is_whole and self.second is None

        def summed(part: Rows, frame: HostArray | None) -> tuple[PackedSums, Sketch | None]:
            sums = power_sums(part if frame is None else projected(part, frame), order)
            return sums, Sketch.of(part, frame) if sketched and frame is not None else None

        chooser = None if is_whole and self.framed.head is None else choose
        second = None if sketched else add(self.second, power_sums(rows, 2))
        return SampleSums(second, self.framed.extended(rows, k, chooser, summed))

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of rows so far."""
        return round(float(self.framed.sums[0].values[0]))

    def columns(self, rank: int = 0) -> Columns:
        """Return the mean and covariance of all rows so far. A sketch needs the signal's rank."""
        if self.second is not None:
            return from_sums(self.second.unpacked())
        sketch: Sketch = self.framed.sums[1]
        return sketch.with_round_noise(self.framed.frame, rank)

    def frame(self, columns: Columns) -> HostArray | None:
        """Return the frame for the kept columns, or None if every direction was kept."""
        return None if self.framed.frame is None else self.framed.frame[columns.kept]

    def along(self, columns: Columns, directions: HostArray) -> Sums:
        """Return the sums of `(x - mean)[kept] @ directions`, which must lie in the frame."""
        sums: Sums = self.framed.sums[0].unpacked()
        directions = columns.padded(directions.T).T
        if self.framed.frame is not None:
            directions = np.linalg.lstsq(self.framed.frame, directions)[0]
        return sums.about(sums.means).mapped([directions] * sums.total.ndim)


def add_views(framed: Framed, rows: Rows, sizes: Sequence[int], k: int) -> Framed:
    """Add a batch of three views that stand side by side.

    The sums are those of order 2 and those across the views, and in a frame a `Sketch` too.
    """
    narrow = [min(size, k + _SPARE_IN_A_VIEW) for size in sizes]
    is_whole = math.prod(sizes) <= max(KEPT_WHOLE, math.prod(narrow))
    require_memory(BYTES_AN_ENTRY * math.prod(narrow), "the moment of these views", "use fit")

    def choose(head: Rows) -> HostArray:
        columns = without_covariance(head)
        scale = 1 / columns._replace(kept=np.arange(sum(sizes))).deviations
        standard = standardized(head, columns.mean, np.arange(sum(sizes)), scale)
        bases = CrossMoment(standard, sizes).bases(max(narrow), np.random.default_rng(0))
        return np.asarray(scipy.linalg.block_diag(*bases) * scale[:, None])

    def summed(part: Rows, frame: HostArray | None) -> tuple[Any, ...]:
        inside = part if frame is None else projected(part, frame)
        third = CrossMoment(inside, sizes if frame is None else narrow).sums()
        second = power_sums(inside, 2).unpacked()
        return second, third, None if frame is None else Sketch.of(part, frame)

    return framed.extended(in_double_precision(rows), k, None if is_whole else choose, summed)


def moment_of_views(framed: Framed, sizes: Sequence[int], k: int) -> ViewMoment:
    """Return the moment that `add_views` has summed, with the ways back to whole views."""
    second, third, sketch = framed.sums
    moment = view_moment_of_sums(second, third, k)
    if framed.frame is None:
        return moment
    maps = scipy.linalg.block_diag(*moment.forward)
    frame, across = framed.frame @ maps, sketch.across.covariance @ maps
    places = column_slices([forward.shape[1] for forward in moment.forward])
    means, forward, backward = [], [], []
    for view, own in zip(column_slices(sizes), places, strict=True):
        # A view's covariance with the other two is free of its noise, so it spans the means.
        shared = np.delete(across[view], own, axis=1)
        left, values, right = np.linalg.svd(frame[view, own].T @ shared, full_matrices=False)
        inverse = (left[:, : k - 1] / (values[: k - 1] + 1e-300)) @ right[: k - 1]
        means.append(sketch.across.means[0][view])
        forward.append(frame[view, own])
        backward.append(inverse @ shared.T)
    return ViewMoment(moment.tensor, means, forward, backward)


class Thinned(NamedTuple):
    """A tally of a random `share` of the rows so far. That is all of them until it grows large."""

    tally: Tally | None = None
    share: float = 1.0

    def extended(self, batch: Tally, parameters: int, rng: np.random.Generator) -> "Thinned":
        """Add a batch, for a model with about this many parameters."""
        tally, share = add(self.tally, _thinned(batch, self.share, rng)), self.share
        most = max(_TALLY_CELLS // batch.width, _TALLY_ROWS_A_PARAMETER * parameters)
        while len(tally.counts) > most:
            tally, share = _thinned(tally, 0.5, rng), 0.5 * share
        return Thinned(tally, share)

    def doubts(self) -> list[str]:
        """Return a warning if some rows were dropped."""
        message = (
            f"The batches hold too many distinct patterns to keep, so a random {self.share:.3g} "
            "of them was used. To use all, give fit a Dask collection or a mapped file."
        )
        return [message] * (self.share < 1)


def _thinned(tally: Tally, share: float, rng: np.random.Generator) -> Tally:
    if share == 1:
        return tally
    whole = np.ceil(tally.counts).astype(np.int64)
    counts = tally.counts * rng.binomial(whole, share) / whole
    return Tally(tally.categories, tally.codes[counts > 0], counts[counts > 0])
