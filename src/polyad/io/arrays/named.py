"""The named arrays in NumPy's and MATLAB's files, and the choice among them."""

import math
import zipfile
from typing import Any

import numpy as np
import scipy.sparse

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.io.arrays import matlab
from polyad.io.files import PathLike, choose, parsing, suffix_of
from polyad.runtime.limits import MAX_ORDER
from polyad.tensors.labelled import Axis, LabelledTensor

Axes = tuple[Axis, ...]

SUFFIXES = (".npy", ".npz", ".mat")

LARGE_FILE = 2**28
"""Above this many bytes a file is read in blocks, since a fit would hold several copies of it."""


def read_array_tensor(path: PathLike, key: str | None) -> Any:
    """Return the tensor that `key` names, or the only one, with labels if the file has any."""
    found = _read_arrays(path, key)
    found = matlab.folded(found) if suffix_of(path) == ".mat" else found
    tensor = choose_tensor(found, key)
    data, axes = _with_axes(found, tensor)
    labelled = isinstance(tensor, LabelledTensor) or any(a.labels is not None for a in axes)
    return LabelledTensor(data, axes) if labelled else data


def read_matrix(path: PathLike, key: str | None, sparse: bool = False) -> tuple[Any, Axes]:
    """Return the matrix that `key` names, or the only one, and its two axes."""
    found = _read_arrays(path, key)
    likely = _numeric_names(found, 2, 2) or _numeric_names(found, 1, 1)
    matrix = choose(found, likely, _resolved(found, key), "matrix")
    if isinstance(matrix, CP) or len(matrix.shape) not in (1, 2):
        raise ValueError(f"samples must be a matrix, not of shape {matrix.shape}")
    if scipy.sparse.issparse(matrix) and not sparse:
        raise ValueError("samples must be a dense matrix, not a sparse one")
    return _with_axes(found, matrix.reshape(-1, 1) if len(matrix.shape) == 1 else matrix)


def choose_tensor(found: dict[str, Any], key: str | None) -> Any:
    """Return the member that `key` names, or the only tensor, or else the only matrix."""
    likely = _numeric_names(found, 3) or _numeric_names(found, 2)
    return choose(found, likely, _resolved(found, key), "tensor")


def _resolved(found: dict[str, Any], key: str | None) -> str | None:
    """Let "X.data" name the DataSet X, as it does in MATLAB."""
    parent = (key or "").removesuffix(".data")
    return parent if isinstance(found.get(parent), LabelledTensor) else key


def _read_arrays(path: PathLike, key: str | None) -> dict[str, Any]:
    """Return the arrays by name. A large `.npy` is mapped, not read."""
    if suffix_of(path) == ".mat":
        return matlab.read_matlab(path, key)
    with open(path, "rb") as file:
        plain = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
    if not plain and not zipfile.is_zipfile(path):
        raise ValueError("not a NumPy file, or one that was cut short")
    with parsing("NumPy file"):
        if plain:
            mapped = np.load(path, mmap_mode="r", allow_pickle=False)
            return {"array": mapped if mapped.nbytes > LARGE_FILE else np.array(mapped)}
        with np.load(path, allow_pickle=False) as archive:
            if {"format", "data", "shape"} <= set(archive):
                return {"array": scipy.sparse.load_npz(path)}
            return {name: part for name in archive if (part := _member(archive, name)) is not None}


def _member(archive: Any, name: str) -> HostArray | None:
    try:
        return np.asarray(archive[name])
    except ValueError as error:
        if "allow_pickle" in str(error):  # Python objects are never loaded
            return None
        raise


def _numeric_names(found: dict[str, Any], least: int, most: int = MAX_ORDER) -> list[str]:
    """Return the names of the numeric members with so many dimensions longer than 1."""
    return [
        name
        for name, value in found.items()
        if (isinstance(value, CP | LabelledTensor) or value.dtype.kind in "biufc")
        and least <= sum(n > 1 for n in value.shape) <= most
    ]


def _with_axes(found: dict[str, Any], tensor: Any) -> tuple[Any, Axes]:
    if isinstance(tensor, LabelledTensor):
        return tensor.data, tensor.axes
    return tensor, tuple(_axis(found, tensor.shape, mode) for mode in range(len(tensor.shape)))


def _axis(found: dict[str, Any], shape: tuple[int, ...], mode: int) -> Axis:
    """Label a mode by the one list of distinct values in the file that can only be its labels.

    Beside one list of names, lists of numbers are taken for measurements.
    """
    fitting = [
        Axis(name, value.ravel())
        for name, value in found.items()
        if isinstance(value, np.ndarray)
        and value.size == max(value.shape, default=0) == shape[mode] > 1
        and value.dtype.kind in "iufU"
        and len(np.unique(value)) == value.size
        and value.size < math.prod(shape)  # a lone vector is the data, not its own labels
    ]
    fitting = [axis for axis in fitting if np.asarray(axis.labels).dtype.kind == "U"] or fitting
    alone = len(fitting) == 1 and shape.count(shape[mode]) == 1
    return fitting[0] if alone else Axis(f"mode {mode}")
