"""Tensors as text: FROSTT's list of nonzeros, and the Tensor Toolbox's headed format."""

import gzip
import io
import math
import re
from collections.abc import Iterator
from typing import IO, Any, Literal, TypeAlias

import numpy as np
import scipy.sparse

from polyad.algebra.cp import CP, as_cp
from polyad.algebra.namespace import HostArray, to_host
from polyad.io.files import PathLike, is_gzipped, open_text, replacing, suffix_of
from polyad.runtime.limits import MAX_LENGTH, check_shape
from polyad.tensors.labelled import LabelledTensor

_Lines: TypeAlias = Iterator[tuple[int, list[str]]]

_SHAPE = re.compile(r"#\s*shape((?:\s+[0-9]+)+)\s*$")


def read_tensor_text(path: PathLike, zero_based: bool, encoding: str | None) -> Any:
    """Tell the formats apart by the first word, since both use the suffix `.tns`."""
    with open_text(path, encoding) as file:
        shape = _SHAPE.match(file.readline())
        file.seek(0)
        lines = word_lines(file)
        kind = next(lines, (0, [""]))[1][0].lower()
        if kind == "matrix":
            raise ValueError("MATLAB and pyttb order a 'matrix' differently; export it as a tensor")
        if kind not in ("tensor", "sptensor", "ktensor"):
            stated = tuple(map(int, shape[1].split())) if shape else None
            return read_nonzeros(file, 0, stated, None, zero_based)
        (order,), _ = _sizes(lines, 1, "the order")
        sizes, line = _sizes(lines, order, "the lengths of the modes")
        check_shape(sizes)
        if kind == "sptensor":
            (count,), line = _sizes(lines, 1, "the number of nonzeros")
            return read_nonzeros(file, line, sizes, count, zero_based)
        if kind == "ktensor":
            return _ktensor(lines, sizes)
        values = np.array(file.read().split(), dtype=float)
        if values.size != math.prod(sizes):
            raise ValueError(f"its shape is {sizes}, but there are {values.size:,} values")
        return values.reshape(sizes, order="F")


def sparse_from(subscripts: HostArray, values: HostArray, shape: Any) -> Any:
    """Return a sparse array from `(nonzeros, order)` subscripts that count from 0."""
    shape = tuple(int(n) for n in np.ravel(shape))
    check_shape(shape)
    coords = np.reshape(subscripts, (-1, len(shape))).astype(np.int64).T
    return scipy.sparse.coo_array((np.ravel(values), tuple(coords)), shape)


def word_lines(file: IO[str]) -> _Lines:
    """Yield the number and the words of each line that has any."""
    for number, line in enumerate(iter(file.readline, ""), 1):
        if words := line.partition("#")[0].split():
            yield number, words


def _sizes(lines: _Lines, count: int, what: str) -> tuple[tuple[int, ...], int]:
    number, words = next(lines, (0, []))
    if len(words) != count or not all(word.isdecimal() for word in words) or not words:
        raise ValueError(f"{f'line {number}' if number else 'the next line'} should give {what}")
    return tuple(map(int, words)), number


def _ktensor(lines: _Lines, sizes: tuple[int, ...]) -> CP:
    (rank,), _ = _sizes(lines, 1, "the rank")
    words = [word for _, found in lines for word in found]
    # Each factor begins with four words: "matrix", its order 2, its rows and its columns.
    if not rank or len(words) != rank + sum(4 + n * rank for n in sizes):
        raise ValueError(f"the values do not make a ktensor of shape {sizes} and rank {rank}")
    factors, at = [], rank
    for n in sizes:
        if words[at : at + 4] != ["matrix", "2", str(n), str(rank)]:
            raise ValueError(f"expected a matrix of shape {n, rank}, not {words[at : at + 4]}")
        factors.append(np.array(words[at + 4 : at + 4 + n * rank], dtype=float).reshape(n, rank))
        at += 4 + n * rank
    return CP(np.array(words[:rank], dtype=float), factors)


def read_nonzeros(
    file: IO[str], skip: int, shape: tuple[int, ...] | None, count: int | None, zero_based: bool
) -> Any:
    """Return the sparse array of the lines after the first `skip`: indices, and then a value."""

    def entries() -> _Lines:
        file.seek(0)
        return (line for line in word_lines(file) if line[0] > skip)

    if (first := next(entries(), None)) is None and shape is None:
        raise ValueError("the file lists no entries, and gives no shape")
    limits = shape or (MAX_LENGTH,) * max(len(first[1]) - 1 if first else 0, 2)
    try:
        file.seek(0)
        table = (
            np.loadtxt(file, skiprows=skip, ndmin=2) if first else np.empty((0, len(limits) + 1))
        )
        index = table[:, :-1] - (not zero_based)
        is_inside = index.shape[1] == len(limits) and ((index >= 0) & (index < limits)).all()
        if not (is_inside and np.isfinite(table).all()) or (index % 1).any():
            raise ValueError("each line should hold whole-number indices and then a value")
    except ValueError:
        for number, words in entries():  # read again, slowly, to name the line that is wrong
            if fault := _fault(words, limits, zero_based):
                raise ValueError(f"line {number} ({' '.join(words)[:60]!r}) {fault}") from None
        raise
    if count is not None and len(table) != count:
        raise ValueError(f"the header promises {count:,} nonzeros, but there are {len(table):,}")
    return sparse_from(index, table[:, -1], shape or index.max(axis=0) + 1)


def _fault(words: list[str], shape: tuple[int, ...], zero_based: bool) -> str | None:
    try:
        numbers = [float(word) for word in words]
    except ValueError:
        return "is not all numbers, with a point for decimals and spaces between"
    if len(numbers) != len(shape) + 1 or not all(map(math.isfinite, numbers)):
        return f"should hold {len(shape)} indices and a finite value"
    for index, length in zip(numbers, shape, strict=False):
        if index == 0 and not zero_based:
            return "has an index 0, but indices count from 1; use --zero-based for such a file"
        if index != round(index) or not 0 <= index - (not zero_based) < length:
            return f"has the index {index:g}, not a whole number within the limit of {length:,}"
    return None


def write_tensor(
    tensor: Any, path: PathLike, *, format: Literal["toolbox", "frostt"] = "toolbox"
) -> None:
    """Write a dense or sparse array, or a CP model, to a `.tns` or `.txt` file, gzipped or not.

    "toolbox" is the Tensor Toolbox's and pyttb's format. "frostt" lists the nonzeros alone, after
    a comment with the shape where they do not show it.

    >>> import pathlib, polyad, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "small.tns")
    ...     polyad.io.write_tensor([[[0, 0], [0, 7]]], path, format="frostt")
    ...     path.read_text()
    '1 2 2 7\\n'
    """
    if format not in ("toolbox", "frostt"):
        raise ValueError(f"format must be 'toolbox' or 'frostt', not {format!r}")
    if suffix_of(path) not in (".tns", ".txt"):
        raise ValueError(f"the tensor is written as text, so {path} should end in .tns or .txt")
    tensor = _as_own_kind(tensor)
    if isinstance(tensor, CP) and format == "frostt":
        raise ValueError("a CP model can be written only with format='toolbox'")
    with replacing(path) as raw:
        packed = gzip.GzipFile("", "wb", fileobj=raw) if is_gzipped(path) else None
        file = io.TextIOWrapper(packed or raw, "ascii", newline="\n")
        _write(tensor, file, format == "toolbox")
        file.detach()
        if packed:
            packed.close()


def _as_own_kind(tensor: Any) -> Any:
    """Return the objects of TensorLy and pyttb, and labelled tensors, as arrays or a `CP`."""
    if hasattr(tensor, "factors") or hasattr(tensor, "factor_matrices"):
        return as_cp(tensor, unknown=np.nan)
    if hasattr(tensor, "subs"):
        return sparse_from(tensor.subs, tensor.vals, tensor.shape)
    return tensor.data if isinstance(tensor, LabelledTensor) or hasattr(tensor, "ndims") else tensor


def _write(tensor: Any, file: IO[str], headed: bool) -> None:
    def header(kind: str, shape: tuple[int, ...]) -> None:
        file.write(f"{kind}\n{len(shape)}\n{' '.join(map(str, shape))}\n")

    def rows(values: HostArray) -> None:
        np.savetxt(file, values, "%.17g")

    if isinstance(tensor, CP):
        header("ktensor", tensor.shape)
        file.write(f"{tensor.rank}\n")
        rows(to_host(tensor.weights)[None])
        for factor in map(to_host, tensor.factors):
            header("matrix", factor.shape)
            rows(factor)
    elif not (is_sparse := hasattr(tensor, "asformat")) and headed:
        header("tensor", to_host(tensor).shape)
        rows(to_host(tensor).ravel(order="F"))
    else:
        listed = tensor.asformat("coo") if is_sparse else scipy.sparse.coo_array(to_host(tensor))
        index = np.column_stack(tuple(listed.coords)) + 1
        if headed:
            header("sptensor", listed.shape)
            file.write(f"{len(index)}\n")
        elif tuple(index.max(axis=0, initial=0)) != listed.shape:
            file.write(f"# shape {' '.join(map(str, listed.shape))}\n")
        rows(np.column_stack([index, listed.data]))
