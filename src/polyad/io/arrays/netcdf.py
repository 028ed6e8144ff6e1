"""netCDF files, whose dimensions and coordinates label a tensor."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from polyad.algebra.namespace import HostArray
from polyad.io.arrays.named import choose_tensor
from polyad.io.files import PathLike, optional_module, parsing
from polyad.runtime.limits import require_memory
from polyad.tensors.labelled import Axis, LabelledTensor

SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5")
"""netCDF-4 is HDF5, and its library reads plain HDF5 too."""

_CLASSIC = (b"CDF\x01", b"CDF\x02")
"""How a classic file begins. SciPy notices when one is cut short, where netCDF4 reads zeros."""

_UNNAMED = "phony_dim_"
"""So the library calls the dimensions of plain HDF5."""


def read_netcdf(path: PathLike, key: str | None) -> LabelledTensor:
    """Return the variable that `key` names, such as "group/variable", or the only tensor."""
    xarray, netcdf = (optional_module(n, "formats", "a netCDF file") for n in ("xarray", "netCDF4"))
    path = Path(path).absolute()
    with parsing("netCDF file"), open(path, "rb") as file:
        if file.read(4) in _CLASSIC:
            scipy.io.netcdf_file(path).close()
        groups = xarray.open_groups(path, engine="netcdf4", decode_times=False)
    with ExitStack() as stack:
        found = {
            f"{group}/{name}".lstrip("/"): variable
            for group, dataset in groups.items()
            for name, variable in stack.enter_context(dataset).data_vars.items()
        }
        variable = choose_tensor(found, key and key.lstrip("/"))
        remedy = "open it with xarray's chunks= and pass it to polyad.decompose"
        require_memory(3.0 * variable.nbytes, f"the variable {variable.name!r}", remedy)
        with parsing("netCDF file"):
            axes = tuple(_axis(xarray, variable, mode) for mode in range(variable.ndim))
    with parsing("netCDF file"), netcdf.Dataset(path) as file:
        stored = file[next(name for name in found if found[name] is variable)]
        return LabelledTensor(_values(stored), axes)


def _values(stored: Any) -> HostArray:
    """Return the values unpacked. Unlike xarray, netCDF4 masks the unwritten and the invalid."""
    declares = {"_FillValue", "missing_value", "valid_range", "valid_min", "valid_max"}
    has_default_fill = stored.dtype.itemsize > 1 and _UNNAMED not in "".join(stored.dimensions)
    stored.set_auto_mask(has_default_fill or not declares.isdisjoint(stored.ncattrs()))
    values = stored[...]
    return np.where(values.mask, np.nan, values) if np.ma.is_masked(values) else np.asarray(values)


def _axis(xarray: Any, variable: Any, mode: int) -> Axis:
    """Return a dimension with its coordinate. Bytes and dates of other calendars become text."""
    if (name := str(variable.dims[mode])) not in variable.coords:
        return Axis(f"mode {mode}" if name.startswith(_UNNAMED) else name)
    coordinate = xarray.Dataset(coords={name: variable[name].variable})
    with suppress(ValueError, OverflowError):  # "minutes since injection" stay numbers
        coordinate = xarray.decode_cf(coordinate, decode_timedelta=False)
    labels = np.asarray(coordinate[name])
    labels = np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels
    return Axis(name, labels.astype(str) if labels.dtype.kind in "OT" else labels)
