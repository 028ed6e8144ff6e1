"""A moment tensor: implicit in its samples, or formed from sums that can be merged."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import array_api_compat
import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array, HostArray, cast, epsilon, like, namespace, zeros
from polyad.algebra.products import leading_eigenpairs, unit_columns
from polyad.moments.sums import Sums
from polyad.runtime.blocks import Rows, is_dask, rows_of
from polyad.tensors.base import CORE_LIMIT, Compression, Tensor
from polyad.tensors.dense import DenseTensor

_FORM_LIMIT = 2**27


class ImplicitMoment(Tensor):
    """One kind of moment of some rows. As a tensor it is implicit: O(n·d·R) a contraction."""

    rows: Rows
    finish: Callable[[Sums], HostArray]
    """Maps sums to the moment. Equal maps make moments that can be merged."""
    forming_work: float
    """The multiplications that `sums` takes."""

    @property
    def norm(self) -> None:
        return None

    @abstractmethod
    def sums(self) -> Sums:
        """Pass over the rows once."""

    @abstractmethod
    def projected(self, bases: Sequence[Array]) -> "ImplicitMoment":
        """Return the moment of the samples' coordinates in one basis a mode."""

    @abstractmethod
    def bases(self, size: int, rng: np.random.Generator) -> list[Array]:
        """Return for each mode up to `size` directions that hold the components."""

    @abstractmethod
    def views(self, block: Array) -> list[Array]:
        """Return a block of rows as one array a mode."""

    def formed(self) -> Array:
        """Return the moment as an array on the samples' device."""
        return like(self.finish(self.sums()), self.prototype)

    def compress(
        self, size: int, rng: np.random.Generator, *, symmetric: bool, thorough: bool
    ) -> Compression | None:
        if size >= max(self.shape) or math.prod(min(n, size) for n in self.shape) > CORE_LIMIT:
            return None
        bases = self.bases(size, rng)
        bases = bases[:1] * self.order if symmetric else bases
        return Compression(self.projected(bases).formed(), bases)

    def starts(self, count: int, rng: np.random.Generator, model: CP | None = None) -> list[Array]:
        """Start at samples, each of which leans towards its own component."""
        views = self.views(self.rows.select(rng.integers(self.rows.count, size=count)))
        jitters = super().starts(count, rng)
        units = [unit_columns(like(view.T, self.prototype))[0] for view in views]
        return [
            unit_columns(u + 0.01 * jitter)[0] for u, jitter in zip(units, jitters, strict=True)
        ]


class Moment:
    """A moment tensor of samples, as the functions of `polyad.moments` return it.

    `polyad.decompose` takes it in place of an array.

    Attributes
    ----------
    shape : tuple of int
    n_samples : int

    Examples
    --------
    >>> import numpy as np, polyad
    >>> X = np.random.default_rng(0).laplace(size=(1000, 3))
    >>> merged = polyad.moments.cumulant(X[:300]).merge(polyad.moments.cumulant(X[300:]))
    >>> np.allclose(merged.to_tensor(), polyad.moments.cumulant(X).to_tensor())
    True
    """

    def __init__(self, source: ImplicitMoment, implicit: bool | None) -> None:
        self.shape = source.shape
        self.n_samples = source.rows.count
        self._source: ImplicitMoment | None = source
        self._implicit = implicit
        self._finish = source.finish
        self._prototype = source.prototype
        self._sums: Sums | None = None
        if implicit is False:
            self._sums, self._source = self._summed(), None

    def __repr__(self) -> str:
        return f"Moment(shape={self.shape}, n_samples={self.n_samples})"

    def to_tensor(self) -> Array:
        """Return the moment as a dense float64 array."""
        return like(self._finish(self._summed()), self._prototype)

    def merge(self, other: Self) -> Self:
        """Return the formed moment of both sets of samples. It keeps sums, and no samples."""
        if not isinstance(other, Moment) or self._finish != other._finish:
            raise ValueError("only moments of one kind, with the same covariance, can be merged")
        merged = copy.copy(self)
        merged._sums = self._summed() + other._summed()
        merged._source = None
        merged.n_samples = self.n_samples + other.n_samples
        return merged

    def _summed(self) -> Sums:
        if self._sums is None:
            assert self._source is not None
            if math.prod(self.shape) > _FORM_LIMIT:
                raise ValueError(
                    f"a moment of shape {self.shape} takes {8 * math.prod(self.shape) / 1e9:.3g} "
                    "GB when formed; pass it to decompose as it is, without implicit=False"
                )
            self._sums = self._source.sums()
        return self._sums


def moment_tensor(moment: Moment, rank: int) -> Tensor:
    """Return the cheaper form of a moment for a decomposition at `rank`, unless one was chosen."""
    source = moment._source
    if source is not None and (moment._implicit or not worth_forming(source, rank)):
        return source
    return DenseTensor(moment.to_tensor())


def worth_forming(source: ImplicitMoment, rank: int) -> bool:
    """Whether forming the moment once costs less than the contractions of a decomposition."""
    contractions = 30 if rank + 4 < max(source.shape) else 500  # few if it can be compressed
    size = math.prod(source.shape)
    formed = source.forming_work + contractions * size * rank
    return size <= CORE_LIMIT and formed < contractions * source.work * rank


def sample_rows(samples: Any, name: str) -> tuple[Rows, Array]:
    """Check `(n, d)` samples. Return them as floating-point rows, and the first row."""
    if not (
        is_dask(samples) or isinstance(samples, Rows) or array_api_compat.is_array_api_obj(samples)
    ):
        samples = _values(samples) if hasattr(samples, "iloc") else np.asarray(samples)
    rows = rows_of(samples)
    if len(rows.source.shape) != 2 or not rows.source.shape[1] or not rows.count:
        raise ValueError(f"{name} must have shape (samples, features), not {rows.source.shape}")
    rows = rows.map(lambda block: _floating(block, name))
    if not isinstance(samples, Rows) and rows.total(
        _count_not_finite, 2**20 // rows.source.shape[1] + 1
    ):
        raise ValueError(f"{name} has NaN or infinite values; drop or fill them first")
    return rows, rows.select(np.zeros(1, dtype=int))


def _values(table: Any) -> HostArray:
    """Return a pandas table as an array. Nullable columns would else give Python objects."""
    dtypes = list(table.dtypes) if table.ndim == 2 else [table.dtype]
    nullable = any(not isinstance(dtype, np.dtype) for dtype in dtypes)
    numeric = all(dtype.kind in "biuf" for dtype in dtypes)
    return np.asarray(table.to_numpy(float, na_value=np.nan) if nullable and numeric else table)


def _floating(block: Any, name: str) -> Array:
    block = _values(block) if hasattr(block, "iloc") else block
    xp = namespace(block)
    if not xp.isdtype(block.dtype, ("real floating", "integral", "bool")):
        raise TypeError(f"{name} must hold real numbers, not {block.dtype}")
    return block if block.dtype == xp.float32 else cast(block, xp.float64)


def _count_not_finite(block: Array) -> int:
    xp = namespace(block)
    return int(not xp.all(xp.isfinite(block)))


def working_prototype(row: Array) -> tuple[Array, float]:
    """Return the float64 prototype on a row's device, and the row's own precision."""
    return cast(zeros((0,), row), namespace(row).float64), epsilon(row)


def leading_directions(
    operator: Callable[[Array], Array], start: Array, count: int
) -> tuple[Array, Array]:
    """Return the eigenpairs of a symmetric operator that are largest in size.

    This is subspace iteration from the columns of `start`, of which there should be a few more.
    """
    xp = namespace(start)
    basis = xp.linalg.qr(start)[0]
    for _ in range(3 if start.shape[1] < start.shape[0] else 0):
        basis = xp.linalg.qr(operator(basis))[0]
    values, vectors = leading_eigenpairs(basis.T @ operator(basis), count)
    return values, basis @ vectors


def block_rows(width: int) -> int:
    """Return the rows of a block for which an array of this width stays in cache."""
    return int(np.clip(2**18 // width, 128, 8192))
