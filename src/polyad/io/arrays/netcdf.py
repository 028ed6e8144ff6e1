"""netCDF files, whose dimensions and coordinates label a tensor."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.io.arrays.named import choose_tensor
from polyad.io.extras import optional_module
from polyad.io.files import PathLike, parsing
from polyad.runtime.limits import require_memory
from polyad.tensors.labelled import Axis, LabelledTensor

SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5")
"""netCDF-4 is HDF5, and its library reads plain HDF5 too."""

_CLASSIC = (b"CDF\x01", b"CDF\x02")
"""How a classic file begins. SciPy notices when one is cut short, where netCDF4 reads zeros."""


def read_netcdf(path: PathLike, key: str | None) -> LabelledTensor:
    """Return the variable that `key` names, or the only tensor. Fill values are gaps.

    One in a group is named "group/variable".
    """
    xarray = optional_module("xarray", "formats", "a netCDF file")
    with open(path, "rb") as file:
        engine = "scipy" if file.read(4) in _CLASSIC else "netcdf4"
    if engine == "netcdf4":
        optional_module("netCDF4", "formats", "a netCDF-4 file")
    with parsing("netCDF file"):
        options = {"engine": engine, "decode_timedelta": False}
        groups = (
            xarray.open_groups(Path(path).absolute(), **options)
            if engine == "netcdf4"
            else {"/": xarray.open_dataset(Path(path).absolute(), **options)}
        )
    with ExitStack() as stack:
        found = {
            f"{group}/{name}".lstrip("/"): variable
            for group, dataset in groups.items()
            for name, variable in stack.enter_context(dataset).data_vars.items()
        }
        variable = choose_tensor(found, key and key.lstrip("/"))
        require_memory(
            2.0 * variable.nbytes,  # the values as stored, and as decoded
            f"the variable {variable.name!r}",
            "open it with xarray's chunks= and pass it to polyad.decompose",
        )
        with parsing("netCDF file"):
            axes = tuple(_axis(variable, mode) for mode in range(variable.ndim))
            return LabelledTensor(variable.to_numpy(), axes)


def _axis(variable: Any, mode: int) -> Axis:
    name = str(variable.dims[mode])
    unnamed = name.startswith("phony_dim_")  # as the library calls those of plain HDF5
    return Axis(f"mode {mode}") if unnamed else Axis(name, _labels(variable, name))


def _labels(variable: Any, dimension: Any) -> HostArray | None:
    """Return a dimension's coordinate. Bytes and dates of other calendars become text."""
    if dimension not in variable.coords:
        return None
    labels = np.asarray(variable.coords[dimension])
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8")
    return labels.astype(str) if labels.dtype.kind in "OT" else labels
