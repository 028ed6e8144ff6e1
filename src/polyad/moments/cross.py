"""The mean outer product of several views of each sample."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.namespace import Array, HostArray, cast, like, namespace, to_host
from polyad.algebra.products import hadamard
from polyad.moments.base import (
    ImplicitMoment,
    Moment,
    block_rows,
    leading_directions,
    sample_rows,
    working_prototype,
)
from polyad.moments.sums import Sums, column_slices, cross_sums
from polyad.runtime.blocks import Rows, is_dask, rows_of, side_by_side


def cross_moment(views: Sequence[Any], *, implicit: bool | None = None) -> Moment:
    """Return E[x₁ ⊗ x₂ ⊗ ...], the moment of a multi-view mixture.

    If the views are independent given the component, it is `sum_r w_r μ_1r ⊗ μ_2r ⊗ ...`.

    Parameters
    ----------
    views : sequence of arrays of shape (n_samples, d_j)
        Two or more views of the same samples. An implicit moment reads them later, as they are.
    implicit : bool or None
        True never forms the tensor, False forms it now, and None chooses by cost.

    Examples
    --------
    >>> import numpy as np, polyad
    >>> polyad.moments.cross_moment([np.ones((10, 2)), np.ones((10, 3)), np.ones((10, 4))])
    Moment(shape=(2, 3, 4), n_samples=10)
    """
    if len(views) < 2:
        raise ValueError(f"a cross-moment needs at least two views, not {len(views)}")
    checked = [sample_rows(view, f"view {j}") for j, view in enumerate(views)]
    counts = [rows.count for rows, _ in checked]
    if len(set(counts)) > 1:
        raise ValueError(f"the views must hold the same samples, but have {counts} rows")
    sizes = [int(row.shape[1]) for _, row in checked]
    if any(is_dask(view) for view in views):
        import dask.array

        sources = [dask.array.asarray(_with_known_chunks(rows.source)) for rows, _ in checked]
        joined = sample_rows(rows_of(dask.array.hstack(sources)), "views")[0]
    else:
        joined = side_by_side([rows for rows, _ in checked])
    return Moment(CrossMoment(joined, sizes), implicit)


def _with_known_chunks(view: Any) -> Any:
    """Return a Dask collection as an array whose rows can be lined up with another's."""
    if not is_dask(view):
        return view
    if hasattr(view, "columns"):
        return view.astype(float).to_dask_array(lengths=True)
    return view.copy().compute_chunk_sizes() if np.isnan(view.shape[0]) else view


class CrossMoment(ImplicitMoment):
    """The cross-moment of views that stand side by side in the rows."""

    def __init__(self, rows: Rows, sizes: Sequence[int]) -> None:
        self.rows, self.shape, self.finish = rows, tuple(sizes), _about_origin
        self._columns = column_slices(sizes)
        self._head = rows.select(np.arange(min(rows.count, 64)))
        self.prototype, self.rounding = working_prototype(self._head)
        self.work = rows.count * (sum(sizes) + 40 * len(sizes)) // 2
        self.forming_work = rows.count * math.prod(n + 1.0 for n in sizes)

    def views(self, block: Array) -> list[Array]:
        return [block[:, columns] for columns in self._columns]

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        return self._contract(factors, [mode])[0]

    def mttkrps(self, factors: Sequence[Array]) -> list[Array]:
        return self._contract(factors, range(self.order))

    def _contract(self, factors: Sequence[Array], modes: Sequence[int]) -> list[Array]:
        columns, dtype = self._columns, factors[0].dtype
        narrow = [cast(factor, self._head.dtype) for factor in factors]
        needed = [j for j in range(self.order) if list(modes) != [j]]

        def on_block(block: Array) -> tuple[Array, ...]:
            scores = {j: block[:, columns[j]] @ narrow[j] for j in needed}
            others = [hadamard([scores[j] for j in needed if j != mode]) for mode in modes]
            pairs = zip(modes, others, strict=True)
            return tuple(cast(block[:, columns[mode]].T @ other, dtype) for mode, other in pairs)

        totals = self.rows.total(on_block, block_rows(factors[0].shape[1] * self.order))
        return [total / self.rows.count for total in totals]

    def sums(self) -> Sums:
        columns = self._columns
        centre = namespace(self._head).mean(self._head, axis=0)

        def on_block(block: Array) -> Array:
            return cross_sums([block[:, view] - centre[view] for view in columns])

        widest = math.prod(n + 1 for n in self.shape[self.order // 2 :])
        total = self.rows.total(on_block, max(block_rows(widest), 512))
        return Sums(to_host(total), tuple(to_host(centre[view]).astype(float) for view in columns))

    def projected(self, bases: Sequence[Array]) -> "CrossMoment":
        pairs = [(view, like(b, self._head)) for view, b in zip(self._columns, bases, strict=True)]

        def coordinates(block: Array) -> Array:
            return namespace(block).concat([block[:, view] @ b for view, b in pairs], axis=1)

        return CrossMoment(self.rows.map(coordinates), [basis.shape[1] for basis in bases])

    def bases(self, size: int, rng: np.random.Generator) -> list[Array]:
        """Use the second moments between views, which the views' own noise does not bias."""
        xp, columns = namespace(self.prototype), self._columns

        def between_views(vectors: Array) -> Array:
            narrow = like(vectors, self._head)

            def on_block(block: Array) -> Array:
                scores = [block[:, view] @ narrow[view, :] for view in columns]
                total, concat = sum(scores), namespace(block).concat
                parts = [block[:, v].T @ (total - s) for v, s in zip(columns, scores, strict=True)]
                return cast(concat(parts, axis=0), vectors.dtype)

            return self.rows.total(on_block, block_rows(vectors.shape[1] * len(columns)))

        # Each component gives one eigenvector for each view.
        count = min(self.order * size, sum(self.shape))
        start = like(rng.standard_normal((sum(self.shape), count)), self.prototype)
        values, vectors = leading_directions(between_views, start, count)
        spans = [(vectors * values)[view, :] for view in columns]
        lefts = [xp.linalg.svd(span, full_matrices=False)[0] for span in spans]
        return [left[:, : min(size, left.shape[1])] for left in lefts]


def _about_origin(sums: Sums) -> HostArray:
    return sums.about([0 * shift for shift in sums.shifts]).moment(*range(len(sums.shifts)))
