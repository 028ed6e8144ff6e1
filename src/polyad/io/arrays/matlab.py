"""MATLAB's files, with the objects of the Tensor Toolbox and of PLS_Toolbox."""

import itertools
import math
import operator
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.io.arrays.tns import sparse_from
from polyad.io.files import PathLike, listing, optional_module, parsing, warn_about
from polyad.tensors.labelled import Axis, LabelledTensor

_DEPTH = 6
"""Structs and cells are read this far down, since those of version 7.3 can refer to themselves."""

_NOTHING = np.empty(0)
"""Stands for what holds no array, such as an empty struct or a function handle."""


class _Opaque(str):
    """The class of a `classdef` object, which MATLAB saves in a form that it does not document."""


def read_matlab(path: PathLike, key: str | None) -> dict[str, Any]:
    """Return arrays, sparse arrays, labelled tensors and CP models. A field is "struct.field"."""
    with parsing("MATLAB file"):
        is_hdf5 = scipy.io.matlab.matfile_version(path)[0] == 2
        found = _flattened(_read_hdf5(path) if is_hdf5 else dict(_read_classic(path)))
    objects = {name: found.pop(name) for name in list(found) if isinstance(found[name], _Opaque)}
    for name, kind in objects.items():
        if (key or "").removesuffix(".data") == name or (key is None and kind == "dataset"):
            raise ValueError(
                f"{name!r} is a {kind} object, which only MATLAB can read; save its array there, "
                f"as in X = {name}.data, or choose another variable with --key"
            )
    if objects and key is None:
        warn_about(path, f"left out {listing(objects)}, since only MATLAB can read such objects")
    return found


def _read_classic(path: PathLike) -> Iterator[tuple[str, Any]]:
    """Yield the variables. SciPy before 1.18 calls every object "None", so those are read apart."""
    with warnings.catch_warnings(action="ignore"), open(path, "rb") as file:
        parts = [scipy.io.loadmat(file)]
        if "None" in parts[0]:
            parts = [scipy.io.loadmat(part) for _, part in scipy.io.matlab.varmats_from_mat(file)]
    for name, value in itertools.chain(*(part.items() for part in parts)):
        if not name.startswith("__"):
            yield value["s0"].item().decode() if name == "None" else name, _from_scipy(value)


def folded(found: dict[str, Any]) -> dict[str, Any]:
    """Fold each matrix X that has its shape beside it in DimX, as the N-way Toolbox saves data."""
    found = dict(found)
    for name, matrix in list(found.items()):
        parent, dot, field = name.rpartition(".")
        companion = f"{parent}{dot}dim{field}".casefold()
        sizes = next((other for other in found if other.casefold() == companion), None)
        if sizes is None or not _is_numeric(matrix) or not _is_numeric(found[sizes]):
            continue
        shape = tuple(int(length) for length in found.pop(sizes).ravel())
        if matrix.ndim != 2 or len(shape) <= 2:
            continue
        rows = itertools.accumulate(shape, operator.mul)
        if matrix.size != math.prod(shape) or len(matrix) not in rows:
            raise ValueError(
                f"{name} {matrix.shape} is no unfolding of the shape {shape} in {sizes}"
            )
        found[name] = matrix.reshape(shape, order="F")
    return found


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


def _from_scipy(value: Any) -> Any:
    """Return a struct or an object as a dictionary, and a cell array as an array of objects."""
    if scipy.sparse.issparse(value):
        return value
    if isinstance(value, scipy.io.matlab.MatlabOpaque):
        kind = value["s2" if "s2" in (value.dtype.names or ()) else "_Class"].item()
        return _Opaque(kind.decode() if isinstance(kind, bytes) else kind)
    if not isinstance(value, np.ndarray) or isinstance(value, scipy.io.matlab.MatlabFunction):
        return _NOTHING
    if value.dtype.names:
        fields = value.dtype.names if value.size == 1 else ()
        return {name: _from_scipy(np.asarray(value)[name].item()) for name in fields}
    if value.dtype == object:
        return _cells(map(_from_scipy, value.flat), value.shape)
    return np.char.strip(value) if value.dtype.kind == "U" else value


def _cells(contents: Any, shape: tuple[int, ...]) -> HostArray:
    return np.fromiter(contents, object, math.prod(shape)).reshape(shape)


def _read_hdf5(path: PathLike) -> dict[str, Any]:
    """Read version 7.3, in which the axes of every array are reversed."""
    h5py = optional_module("h5py", "formats", "a version 7.3 .mat file")

    def read(node: Any, depth: int) -> Any:
        if depth > _DEPTH or node.attrs.get("MATLAB_empty"):
            return _NOTHING
        if "MATLAB_sparse" in node.attrs:
            parts = [np.asarray(node.get(name, [])) for name in ("data", "ir", "jc")]
            shape = (int(node.attrs["MATLAB_sparse"]), len(parts[2]) - 1)
            matrix = scipy.sparse.csc_array(tuple(parts), shape)
            matrix.check_format()
            return matrix
        if isinstance(node, h5py.Group):
            return {name: read(part, depth + 1) for name, part in node.items() if name[0] != "#"}
        values = np.asarray(node).T
        if h5py.check_ref_dtype(node.dtype):
            return _cells((read(file[link], depth + 1) for link in values.flat), values.shape)
        if node.attrs.get("MATLAB_class") == b"char":
            return np.array(["".join(map(chr, row)).strip() for row in values])
        if values.dtype.names == ("real", "imag"):
            return values["real"] + 1j * values["imag"]
        is_object = "MATLAB_object_decode" in node.attrs
        return _Opaque(node.attrs["MATLAB_class"].decode()) if is_object else values

    with h5py.File(path, "r") as file:
        return dict(read(file, 0))


def _flattened(struct: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for field, value in struct.items():
        value = _from_fields(value) if isinstance(value, dict) else _from_cells(value)
        if isinstance(value, dict):
            found |= _flattened(value, f"{prefix}{field}.")
        elif isinstance(value, _Opaque) or all(value.shape):
            found[prefix + field] = value
    return found


def _from_cells(value: Any) -> Any:
    """Return a cell array of texts as an array of them. Other cell arrays are not read."""
    if not isinstance(value, np.ndarray) or value.dtype != object:
        return value
    if all(isinstance(c, np.ndarray) and c.dtype.kind == "U" and c.size == 1 for c in value.flat):
        return np.array([cell.item() for cell in value.flat])
    return _NOTHING


def _from_fields(fields: dict[str, Any]) -> Any:
    """Return a toolbox's object as ours, and any other struct as it is."""
    if {"data", "size"} <= set(fields) and _is_numeric(fields["data"]):
        shape = np.ravel(fields["size"]).astype(int)
        return np.reshape(fields["data"], shape, order="F") if shape.size else _NOTHING
    if {"subs", "vals", "size"} <= set(fields):
        return sparse_from(fields["subs"].astype(np.int64) - 1, fields["vals"], fields["size"])
    if {"lambda", "u"} <= set(fields):
        return CP(np.ravel(fields["lambda"]), list(fields["u"].flat))
    if "data" in fields and _is_numeric(fields["data"]) and {"axisscale", "include"} & set(fields):
        return _from_dataset(fields)
    return fields


def _from_dataset(fields: dict[str, Any]) -> LabelledTensor:
    """Return a PLS_Toolbox DataSet, without the slices that it does not include."""
    data, axes = fields["data"], []
    for mode, length in enumerate(fields["data"].shape):
        name, labels = f"mode {mode}", None
        for field in ("label", "axisscale"):  # the second wins
            values, title = _mode_cells(fields.get(field), mode, data.ndim)[:2]
            if values.size == length:
                name, labels = str(title.flat[0]) if title.size else name, values
        include = fields.get("include", fields.get("includ"))  # so it was spelled at first
        if (kept := _mode_cells(include, mode, data.ndim)[0].astype(np.int64) - 1).size:
            if kept.min() < 0 or kept.max() >= length:
                raise ValueError(f"the DataSet includes slices that its mode {mode + 1} lacks")
            if labels is None and kept.size < length:
                labels = np.arange(1, length + 1)  # so that results can be traced to the file
            data, labels = np.take(data, kept, mode), None if labels is None else labels[kept]
        axes.append(Axis(name, labels))
    return LabelledTensor(data, tuple(axes))


def _mode_cells(cells: Any, mode: int, order: int) -> list[HostArray]:
    """Return a mode's row of a DataSet's cell array: its values, then their name."""
    if not isinstance(cells, np.ndarray) or cells.dtype != object or not cells.size:
        return [_NOTHING, _NOTHING]
    rows = cells.T if cells.shape == (1, order) else cells
    row = rows[mode].ravel(order="F") if mode < len(rows) else []
    return [*(np.ravel(from_cell) for from_cell in map(_from_cells, row)), _NOTHING, _NOTHING]
