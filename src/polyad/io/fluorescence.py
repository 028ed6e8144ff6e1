"""Files of a fluorescence lab: a blank, absorbance and reference spectra, and OpenFluor's."""

import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from polyad import __version__
from polyad.fluorescence.wavelengths import nanometres, spectral_modes
from polyad.io import files
from polyad.io.files import PathLike
from polyad.io.gap_codes import Codes
from polyad.io.tensors.matrix_files import SUFFIXES
from polyad.io.tensors.matrix_layout import as_wavelengths, read_columns, read_matrix_file
from polyad.multiway.cp.result import Decomposition
from polyad.runtime.summaries import printable
from polyad.tensors.labelled import Axis, LabelledTensor

_OPENFLUOR_FIELDS = (
    "name creator email doi reference unit toolbox date fluorometer nSample constraints validation "
    "methods preprocess sources ecozones description"
)


def read_matrix(path: PathLike, *, missing: Codes = (), **options: Any) -> pd.DataFrame:
    """Read one excitation-emission matrix, such as a blank, as `read_tensor` reads a folder's.

    `missing` is as for `read_table`. The `options` are `key`, `separator`, `decimal` and
    `encoding`.

    >>> import pathlib, polyad
    >>> _ = pathlib.Path("blank.csv").write_text(",250,260\\n300,1,2\\n310,3,4\\n")
    >>> polyad.io.read_matrix("blank.csv").columns.tolist()
    [250, 260]
    """
    with files.reading(path):
        values, rows, columns, notes = read_matrix_file(Path(path), missing, None, options)
    files.warn_of_lines(path, notes)
    return pd.DataFrame(values, rows, columns)


def read_spectra(path: PathLike, *, missing: Codes = (), **options: Any) -> pd.DataFrame:
    """Read absorbance or reference spectra: a column for each, with the wavelengths as the index.

    `path` is a table with a column or a header of wavelengths; or a folder or a pattern of files
    with two columns, each of which is named by its file. The rest is as for `read_matrix`.

    >>> import pathlib, polyad
    >>> _ = pathlib.Path("abs.csv").write_text("nm,lake,well\\n250,0.2,0.1\\n260,0.1,0.05\\n")
    >>> polyad.io.read_spectra("abs.csv").columns.tolist()
    ['lake', 'well']
    """
    if not files.is_many(path):
        table = _spectra(Path(path), missing, options)
        return table.rename(columns={None: files.stem_of(path)})
    paths = files.matching_files(path, SUFFIXES)
    tables = [_spectra(one, missing, options) for one in paths]
    for one, table in zip(paths, tables, strict=True):
        if table.shape[1] != 1:
            raise ValueError(f"{one} has {table.shape[1]} spectra, where a folder's file has one")
    return pd.concat(tables, axis=1).set_axis(files.sample_names(paths), axis=1).sort_index()


def _spectra(path: Path, missing: Codes, options: dict[str, Any]) -> pd.DataFrame:
    """Find the wavelengths in the first column, in the header, or in another column."""
    with files.reading(path):
        values, rows, names, notes = read_columns(path, missing, options)
        if names is None and values.shape[1] > 1:
            raise ValueError(f"no row above the numbers names their {values.shape[1]} columns")
        down, across = as_wavelengths(rows), as_wavelengths(names)
        table = pd.DataFrame(values, rows, [None] if names is None else names)
        table = table if down is None else table.set_axis(down)
        others = [name for name in table if nanometres(Axis("", table[name].to_numpy())).size]
        if not nanometres(Axis("", down)).size:
            if nanometres(Axis("", across)).size > 1:
                table = pd.DataFrame(table.to_numpy().T, across, rows)
            elif others and table.index.is_monotonic_increasing and table.index.dtype.kind == "i":
                table = table.set_index(others[0]).rename_axis(None)  # the first numbered the rows
            elif others:
                raise ValueError(f"the wavelengths, {others[0]!r}, must be the first column")
        if table.empty or table.index.has_duplicates:
            raise ValueError("the first column must hold each wavelength once, and others spectra")
    files.warn_of_lines(path, notes if table.shape[1] > 1 else {})
    return table


def write_openfluor(result: Any, path: PathLike, **fields: Any) -> None:
    """Write the spectra of a decomposition, each with its peak at 1, for the OpenFluor database.

    `fields` fill in the header, such as `name`, `creator` and `fluorometer`. Those that neither
    they nor the fit give are "?".

    >>> import numpy as np, polyad, xarray as xr
    >>> nm = {"sample": [1, 2], "emission": [400, 410, 420], "excitation": [300, 310]}
    >>> result = polyad.decompose(xr.DataArray(np.ones((2, 3, 2)), nm), 1)
    >>> polyad.io.write_openfluor(result, "model.txt", name="Flat")
    >>> open("model.txt").read().splitlines()[-1].split()
    ['Em', '420', '1.00000000']
    """
    text = openfluor_text(result, **fields)
    with files.replacing(path) as file:
        file.write(text.encode())


def openfluor_text(result: Any, **fields: Any) -> str:
    """Return what `write_openfluor` writes."""
    result = getattr(result, "result_", result)
    if not isinstance(result, Decomposition) or len(result.axes) != 3:
        raise TypeError("OpenFluor takes a CP model of samples by emission by excitation")
    names = _OPENFLUOR_FIELDS.split()
    if unknown := set(fields) - set(names):
        raise ValueError(f"OpenFluor's header has no {min(unknown)!r}; its fields are {names}")
    header = dict.fromkeys(names, "?") | _known_fields(result) | fields
    lines = ["#", "# Fluorescence Model", "#", *(f"{k}\t{printable(v)}" for k, v in header.items())]
    lines += ["#", "# Excitation/Emission (Ex, Em), wavelength (nm), component[n] (intensity)", "#"]
    cp = result._unscaled()
    modes = spectral_modes(LabelledTensor(cp.to_tensor(), result.axes))
    for title, mode in ("Ex", modes[1]), ("Em", modes[0]):
        spectra = cp.factors[mode] / np.nanmax(np.abs(cp.factors[mode]), axis=0)
        for nm, row in zip(nanometres(result.axes[mode]), spectra, strict=True):
            if not np.isnan(row).any():
                lines.append("\t".join([title, f"{nm:g}", *(f"{value:.8f}" for value in row)]))
    return "\n".join(lines) + "\n"


def _known_fields(result: Decomposition) -> dict[str, Any]:
    steps, mode = result._preprocessing, result._loadings.sample_mode
    is_raman = steps and steps.corrections and steps.corrections.area
    described = [steps.description(result.axes)] if steps else []
    return {
        "unit": "RU" if is_raman else "?",
        "toolbox": f"polyad {__version__}",
        "date": datetime.date.today().isoformat(),
        "nSample": result.cp.shape[mode],
        "constraints": "non-negative" if result.nonnegative_modes else "none",
        "preprocess": "; ".join([*map(str, result._selections), *described]) or "?",
    }
