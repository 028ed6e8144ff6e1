"""Rows in blocks, wherever they are: in memory, in a mapped file, or on a Dask cluster.

Everything that is learned from samples is a sum over blocks, so this is the one mechanism behind
threads, streaming and clusters. Blocks are added in order, so a sum of lists is their join.
"""

import copy
import functools
import itertools
import mmap
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from polyad.algebra.namespace import Array, HostArray, namespace, take, writable_kind
from polyad.runtime.threads import map_threads, serial_blas

T = TypeVar("T")
Transform = Callable[[Any], Any]

_SHARES = 16
"""Local rows are summed in this many runs, so that the rounding is the same on any machine."""


def add(first: Any, second: Any) -> Any:
    """Add two partial sums. Tuples are added entry by entry, and None stands for nothing."""
    if first is None or second is None:
        return second if first is None else first
    if type(first) is tuple:
        return tuple(map(add, first, second))
    return first + second


def add_all(parts: Iterable[Any]) -> Any:
    """Add any number of partial sums, in order."""
    return functools.reduce(add, parts, None)


class Rows:
    """An array, table or sparse matrix that is read a block of rows at a time."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.transforms: tuple[Transform, ...] = ()

    @property
    def count(self) -> int:
        """The number of rows."""
        return int(self.source.shape[0])

    @property
    def in_memory(self) -> bool:
        """Whether a working copy of the rows is affordable."""
        return file_mapping(self.source) is None

    def map(self, transform: Transform) -> Self:
        """Return the rows with a function applied to each block as it is read."""
        mapped = copy.copy(self)
        mapped.transforms = (*self.transforms, transform)
        return mapped

    def total(self, function: Callable[[Any], T], block: int) -> T:
        """Return the sum of a function over blocks of at most `block` rows."""
        return self.total_by_place(lambda _, rows: function(rows), block)

    def collect(self, function: Callable[[Any], Array], block: int) -> Array:
        """Return the results of a function on every block, stacked."""
        return stack_rows(self.total(lambda rows: [function(rows)], block))

    def sample(self, count: int, rng: np.random.Generator) -> Any:
        """Return `count` rows, or all if there are no more, in random order."""
        return self.select(rng.choice(self.count, min(count, self.count), replace=False))

    def select(self, positions: HostArray) -> Any:
        """Return the rows at the given positions."""
        if isinstance(self.source, np.ndarray) and self.in_memory and not self.transforms:
            return _take_rows(self.source, positions)
        order = np.argsort(positions)
        # Once a transform has woken them, BLAS's threads would spin through the next passes.
        with serial_blas(bool(self.transforms)):
            parts = [_apply(self.transforms, part) for part in self._read(positions[order])]
        return _take_rows(stack_rows(parts), np.argsort(order))

    def _read(self, positions: HostArray) -> list[Any]:
        parts = []
        for part in np.array_split(positions, 1 if self.in_memory else len(positions) // 256 + 1):
            parts.append(_take_rows(self.source, part))
            _release_pages(self.source)
        return parts

    def total_by_place(self, function: Callable[[slice, Any], T], block: int) -> T:
        """As `total`, for a function that also takes the block's place among the rows."""
        run = functools.partial(_run_total, self.transforms, function, self.source, 0)
        if not isinstance(self.source, np.ndarray) and not _is_table(self.source):
            return run(64 * block)  # type: ignore[no-any-return]  # a device wants large blocks
        if 0 < self.count <= block:
            return run(block)  # type: ignore[no-any-return]
        step = block * (-(-self.count // (block * _SHARES)) or 1)
        runs = [range(i, min(i + step, self.count)) for i in range(0, self.count, step)]
        return add_all(map_threads(functools.partial(run, block), runs))  # type: ignore[no-any-return]


class DaskRows(Rows):
    """The partitions of a Dask array or DataFrame. Only sums and samples leave the workers."""

    def __init__(self, source: Any) -> None:
        import dask

        super().__init__(source := unmasked(source))
        self._dask: Any = dask
        if hasattr(type(source), "chunks"):
            source = source.rechunk(dict.fromkeys(range(1, source.ndim), -1))
        self._partitions = list(np.ravel(np.asarray(source.to_delayed(), dtype=object)))
        if hasattr(source, "columns"):
            check = dask.delayed(functools.partial(_with_columns, list(source.columns)))
            self._partitions = [check(partition) for partition in self._partitions]
        self._lengths: list[int] = []  # shared by the copies that `map` makes

    @property
    def count(self) -> int:
        return self._offsets()[-1]

    @property
    def in_memory(self) -> bool:
        return False

    def _offsets(self) -> list[int]:
        if not self._lengths:
            known = self.source.chunks[0] if hasattr(type(self.source), "chunks") else [np.nan]
            tasks = [self._dask.delayed(np.shape)(part)[0] for part in self._partitions]
            self._lengths += map(int, self._compute(tasks) if np.isnan(known).any() else known)
        return list(itertools.accumulate(self._lengths, initial=0))

    def _read(self, positions: HostArray) -> list[Any]:
        offsets = self._offsets()
        shares = np.split(positions, np.searchsorted(positions, offsets[1:-1]))
        pieces = zip(self._partitions, shares, offsets, strict=False)
        select = self._dask.delayed(_take_rows)
        return self._compute([select(part, at - start) for part, at, start in pieces if len(at)])

    def total_by_place(self, function: Callable[[slice, Any], T], block: int) -> T:
        run = self._dask.delayed(functools.partial(_run_total, self.transforms, function))
        pieces = zip(self._partitions, self._offsets(), strict=False)
        tasks = [run(part, start, block) for part, start in pieces]
        while len(tasks) > 1:  # a tree, so that no worker holds more than a few sums
            tasks = [self._dask.delayed(add_all)(tasks[i : i + 8]) for i in range(0, len(tasks), 8)]
        return self._compute(tasks)[0]  # type: ignore[no-any-return]

    def _compute(self, tasks: list[Any]) -> list[Any]:
        with serial_blas():  # Dask's own threads fill the cores
            return list(self._dask.compute(*tasks))


def is_dask(data: Any) -> bool:
    """Whether `data` is a Dask array or DataFrame."""
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "to_delayed")


def rows_of(data: Any) -> Rows:
    """Return the rows of an array, a table, a sparse matrix or a Dask collection."""
    if isinstance(data, Rows):
        return data
    return DaskRows(data) if is_dask(data) else Rows(unmasked(writable_kind(data)))


def unmasked(data: Any) -> Any:
    """Return a masked NumPy or Dask array with gaps where it was masked; other data as it is.

    A gap is NaN among numbers, and None among anything else.
    """
    if is_dask(data) and hasattr(type(data), "chunks"):  # any of its blocks may have a mask
        sample = unmasked(data._meta)
        return data.map_blocks(unmasked, dtype=sample.dtype, meta=sample)
    if not isinstance(data, np.ma.MaskedArray):
        return data
    gap: Any = np.nan if data.dtype.kind in "biufc" else None
    return np.where(np.ma.getmaskarray(data), gap, data.data)


def side_by_side(parts: Sequence[Rows]) -> Rows:
    """Return local rows of equal count as one wider set. Only a block at a time is copied."""

    def joined(positions: HostArray) -> Array:
        blocks = [_apply(part.transforms, _take_rows(part.source, positions)) for part in parts]
        return namespace(blocks[0]).concat(blocks, axis=1)

    return Rows(np.arange(parts[0].count)).map(joined)


def stack_rows(parts: Sequence[Any]) -> Any:
    """Stack blocks of rows, dense or sparse."""
    if len(parts) == 1:
        return parts[0]
    if hasattr(parts[0], "indptr"):
        import scipy.sparse

        return scipy.sparse.vstack(parts, format="csr")
    return namespace(parts[0]).concat(parts, axis=0)


def file_mapping(array: Any) -> mmap.mmap | None:
    """Return the file mapping behind a `numpy.memmap` or a view of one."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return None if array.mode == "c" else array.base  # "c" keeps its changes in memory
        array = array.base
    return None


def _run_total(
    transforms: Sequence[Transform],
    function: Callable[[slice, Any], Any],
    source: Any,
    offset: int,
    block: int,
    rows: range | None = None,
) -> Any:
    """Sum over some rows of `source`, whose first row is row `offset` of the whole."""
    rows, total = rows or range(source.shape[0]), None
    for start in rows[::block]:
        stop = min(start + block, rows.stop)
        by_place = getattr(source, "iloc", source)  # pandas 2 would slice float labels by value
        part = by_place[start:stop] if _is_table(source) else source[start:stop, ...]
        total = add(total, function(slice(offset + start, offset + stop), _apply(transforms, part)))
        _release_pages(source)
    return total


def _with_columns(columns: list[Any], table: Any) -> Any:
    if list(table.columns) != columns:
        raise ValueError(
            f"a partition has the columns {list(table.columns)}, but the first has {columns}"
        )
    return table


def _apply(transforms: Sequence[Transform], block: Any) -> Any:
    return functools.reduce(lambda value, transform: transform(value), transforms, block)


def _is_table(data: Any) -> bool:
    """Whether `data` is a DataFrame or a compressed sparse matrix."""
    return hasattr(data, "iloc") or hasattr(data, "indptr")


def _take_rows(data: Any, positions: HostArray) -> Any:
    if isinstance(data, np.ndarray):
        return np.asarray(data[positions])
    return getattr(data, "iloc", data)[positions] if _is_table(data) else take(data, positions, 0)


def _release_pages(array: Any) -> None:
    """Give back the pages of a mapped file, which would else count as this process's memory."""
    if (mapping := file_mapping(array)) is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
