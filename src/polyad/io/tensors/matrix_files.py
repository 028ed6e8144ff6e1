"""A tensor from one matrix file for each sample."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from polyad.fluorescence.wavelengths import SAME_GRID
from polyad.inputs.ragged import LabelledSlices
from polyad.io import files
from polyad.io.arrays import named
from polyad.io.files import PathLike
from polyad.io.gap_codes import Codes, warn_of_array_codes
from polyad.io.numerals import NUMBER
from polyad.io.tables import delimited
from polyad.io.tensors.matrix_layout import Matrix, read_matrix_file
from polyad.runtime.limits import require_memory
from polyad.tensors.labelled import Axis, LabelledTensor

SUFFIXES = (*delimited.SUFFIXES, ".asc", ".prn", ".xlsx")


def read_matrix_files(
    pattern: PathLike, missing: Codes, header: bool | None = None, **options: Any
) -> LabelledTensor:
    """Return the `(samples, rows, columns)` tensor, with its wavelengths rising."""
    paths, matrices = _read_all(pattern, missing, header, options, same_rows=True)
    data = np.stack([matrix.values for matrix in matrices])
    warn_of_array_codes(pattern, data)
    return LabelledTensor(data, _axes(paths, matrices[0]))


def read_matrix_slices(
    pattern: PathLike, missing: Codes, header: bool | None = None, **options: Any
) -> LabelledSlices:
    """As `read_matrix_files`, for matrices that share only their columns."""
    paths, matrices = _read_all(pattern, missing, header, options, same_rows=False)
    warn_of_array_codes(pattern, np.concatenate([matrix.values for matrix in matrices]))
    axes = _axes(paths, matrices[0]._replace(rows=None))
    return LabelledSlices([m.values for m in matrices], axes, [m.rows for m in matrices])


def _axes(paths: Sequence[Path], matrix: Matrix) -> tuple[Axis, ...]:
    names = np.array(files.sample_names(paths))
    return Axis("sample", names), Axis("row", matrix.rows), Axis("column", matrix.columns)


def _read_all(
    pattern: PathLike, missing: Codes, header: bool | None, options: Any, same_rows: bool
) -> tuple[list[Path], list[Matrix]]:
    paths = files.matching_files(pattern, (*SUFFIXES, *named.SUFFIXES))
    if os.path.isdir(pattern):  # where an array beside text files is likely a saved result
        paths = [path for path in paths if files.suffix_of(path) in SUFFIXES] or paths
    matrices: list[Matrix] = []
    for path in paths:
        with files.reading(path):
            matrices.append(read_matrix_file(path, missing, header, options))
        size = 2.0 * len(paths) * matrices[0].values.nbytes
        require_memory(size, f"a tensor of {len(paths):,} such files", "read fewer of them")
    if not same_rows:
        matrices = [_with_columns_of(matrices[0], matrix) for matrix in matrices]
    _check_grids(paths, matrices if same_rows else [*map(_columns_of, matrices)])
    _, rows, columns, notes = matrices[0]
    files.warn_of_lines(f"{paths[0]} and the files like it", notes)
    for path, matrix in zip(paths, matrices, strict=True):
        if matrix.notes.keys() != notes.keys():
            files.warn_of_lines(path, matrix.notes)
    for labels in (axis.astype(str).tolist() for axis in (rows, columns) if axis is not None):
        if 0 < len(words := [x for x in labels if not NUMBER.fullmatch(x)]) < len(labels) / 2:
            files.warn_about(paths[0], f"the label {words[0]!r} is no number, so all are names")
    return paths, matrices


def _with_columns_of(first: Matrix, matrix: Matrix) -> Matrix:
    """Put named columns in the order of the first file's, if they are the same ones."""
    if first.columns is None or matrix.columns is None or {*first.columns} != {*matrix.columns}:
        return matrix
    order = np.argsort(matrix.columns)[np.argsort(np.argsort(first.columns))]
    return matrix._replace(values=matrix.values[:, order], columns=first.columns)


def _columns_of(matrix: Matrix) -> Matrix:
    return Matrix(matrix.values[:0], None, matrix.columns)


def _check_grids(paths: Sequence[Path], matrices: Sequence[Matrix]) -> None:
    """Name a file whose labels differ from those that most files have."""
    grids = [(matrix.values.shape, str(matrix[1:3])) for matrix in matrices]
    usual = grids.index(Counter(grids).most_common(1)[0][0])
    for path, matrix in zip(paths, matrices, strict=True):
        if difference := _difference(matrix, matrices[usual]):
            shifts = not _difference(_columns_of(matrix), _columns_of(matrices[usual]))
            raise ValueError(
                f"{path} is on another grid than {paths[usual].name}: {difference}; leave it out, "
                "or interpolate it" + ("; --model parafac2 lets the rows differ" if shifts else "")
            )


def _difference(matrix: Matrix, usual: Matrix) -> str | None:
    if not len(matrix.values) and matrix.values.shape != usual.values.shape:
        return f"it has {matrix.values.shape[1]} columns, not {usual.values.shape[1]}"
    if matrix.values.shape != usual.values.shape:
        return f"its matrix has the shape {matrix.values.shape}, not {usual.values.shape}"
    for name, own, other in zip(("row", "column"), matrix[1:3], usual[1:3], strict=True):
        if own is None or other is None:
            continue
        if "U" in (own.dtype.kind, other.dtype.kind) or len(own) == 1:
            differs = own.astype(str) != other.astype(str)
        else:
            differs = np.abs(own - other) > SAME_GRID * np.abs(np.diff(other)).min()
        if differs.any():
            return f"it has the {name} {own[differs][0]} in place of {other[differs][0]}"
    return None
