"""netCDF files, whose dimensions and coordinates label a tensor."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.io.arrays.named import choose_tensor
from polyad.io.files import PathLike, optional_module, parsing
from polyad.runtime.limits import require_memory
from polyad.tensors.labelled import Axis, LabelledTensor

SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5")
"""netCDF-4 is HDF5, and its library reads plain HDF5 too."""

_CLASSIC = (b"CDF\x01", b"CDF\x02")
"""How a classic file begins. SciPy notices when one is cut short, where netCDF4 reads zeros."""

_DEFAULT_FILLS = {
    **dict.fromkeys(("f4", "f8"), 9.969209968386869e36),
    "i2": -32767,
    "i4": -2147483647,
    "i8": -(2**63) + 2,
    "u2": 2**16 - 1,
    "u4": 2**32 - 1,
    "u8": 2**64 - 2,
}
"""What netCDF's library puts in a cell that is never written. Every byte is a valid value."""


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
        options = {"engine": engine, "mask_and_scale": False, "decode_times": False}
        opener = xarray.open_dataset if engine == "scipy" else xarray.open_groups
        opened = opener(Path(path).absolute(), **options)
    with ExitStack() as stack:
        found = {
            f"{group}/{name}".lstrip("/"): variable
            for group, dataset in ({"/": opened} if engine == "scipy" else opened).items()
            for name, variable in stack.enter_context(dataset).data_vars.items()
        }
        stored = choose_tensor(found, key and key.lstrip("/"))
        require_memory(
            stored.nbytes + 2.0 * 8 * stored.size,  # as stored, unpacked and with gaps
            f"the variable {stored.name!r}",
            "open it with xarray's chunks= and pass it to polyad.decompose",
        )
        with parsing("netCDF file"):
            decode = partial(xarray.decode_cf, stored.load().to_dataset(), decode_timedelta=False)
            try:
                variable = decode()[stored.name]
            except (ValueError, OverflowError):  # "minutes since injection" stay numbers
                variable = decode(decode_times=False)[stored.name]
            axes = tuple(_axis(variable, mode) for mode in range(variable.ndim))
            values = variable.to_numpy()
            gaps = _undeclared_gaps(stored, values)
            return LabelledTensor(np.where(gaps, np.nan, values) if gaps.any() else values, axes)


def _undeclared_gaps(stored: Any, unpacked: HostArray) -> HostArray:
    """Flag what xarray does not: values outside the valid range, and cells never written."""
    values, attributes = stored.to_numpy(), stored.attrs
    gaps = np.zeros(values.shape, bool)
    if "_FillValue" not in attributes and not str(stored.dims).startswith("('phony_dim_"):
        gaps |= values == np.array(_DEFAULT_FILLS.get(values.dtype.str[1:], np.nan))
    limits = attributes.get("valid_range", map(attributes.get, ("valid_min", "valid_max")))
    for limit, is_beyond in zip(limits, (np.less, np.greater), strict=False):
        if (limit := np.asarray(limit)).dtype.kind == "f" and values.dtype.kind in "iu":
            gaps |= is_beyond(unpacked, limit)  # such limits of packed values are unpacked ones
        elif limit.dtype.kind in "iuf":
            kind = values.dtype if values.dtype.kind == "f" else float
            kind = f"u{values.itemsize}" if attributes.get("_Unsigned") == "true" else kind
            gaps |= is_beyond(values.astype(kind), limit.astype(kind))
    return gaps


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
