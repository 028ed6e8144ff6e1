"""Files of a fluorescence lab: a blank, absorbance and reference spectra, and OpenFluor's."""

import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from polyad import __version__
from polyad.fluorescence.wavelengths import nanometres, spectral_modes
from polyad.io import files
from polyad.io.cells import GAP_WORDS, as_numbers
from polyad.io.files import PathLike
from polyad.io.numerals import NUMBER
from polyad.io.tables.reader import read_source, read_table
from polyad.io.tensors.matrix_files import SUFFIXES
from polyad.io.tensors.matrix_layout import read_matrix_file
from polyad.multiway.cp.result import Decomposition
from polyad.runtime.summaries import printable
from polyad.tensors.labelled import LabelledTensor

_OPENFLUOR_FIELDS = (
    "name creator email doi reference unit toolbox date fluorometer nSample constraints validation "
    "methods preprocess sources ecozones description"
)


def read_matrix(path: PathLike, **options: Any) -> pd.DataFrame:
    """Read one excitation-emission matrix, such as a blank, as `read_tensor` reads a folder's.

    The `options` are `key`, `separator`, `decimal` and `encoding`.

    >>> import pathlib, polyad
    >>> _ = pathlib.Path("blank.csv").write_text(",250,260\\n300,1,2\\n310,3,4\\n")
    >>> polyad.io.read_matrix("blank.csv").columns.tolist()
    [250, 260]
    """
    with files.reading(path):
        values, rows, columns, notes = read_matrix_file(Path(path), set(GAP_WORDS), None, options)
    files.warn_of_lines(path, notes)
    return pd.DataFrame(values, rows, columns)


def read_spectra(path: PathLike, **options: Any) -> pd.DataFrame:
    """Read absorbance or reference spectra: a column for each, with the wavelengths as the index.

    `path` is a table whose first column holds the wavelengths; or a folder or a pattern of files
    with two columns, each of which is named by its file. The `options` are as for `read_matrix`.

    >>> import pathlib, polyad
    >>> _ = pathlib.Path("abs.csv").write_text("nm,lake,well\\n250,0.2,0.1\\n260,0.1,0.05\\n")
    >>> polyad.io.read_spectra("abs.csv").columns.tolist()
    ['lake', 'well']
    """
    if files.is_many(path):
        paths = files.matching_files(path, SUFFIXES)
        spectra = [_spectrum(one, options) for one in paths]
        return pd.concat(spectra, axis=1, keys=files.sample_names(paths)).sort_index()
    with files.reading(path):
        first, *others = read_source(path, True, None, False, **options).table.columns
    if len(others) == 1 and NUMBER.fullmatch(str(first)):  # a lone spectrum may have no header
        return _spectrum(Path(path), options).to_frame(files.stem_of(path))
    table = read_table(path, index=first, **options)
    with files.reading(path):
        if not others or table.index.has_duplicates:
            raise ValueError("the first column must hold each wavelength once, and others spectra")
        return as_numbers(table)


def _spectrum(path: Path, options: dict[str, Any]) -> pd.Series:
    with files.reading(path):
        values = read_matrix_file(path, set(GAP_WORDS), False, options).values
        if values.shape[1] != 2:
            raise ValueError(
                f"it has {values.shape[1]} columns of numbers, where a spectrum has two: the "
                "wavelength and the value"
            )
        if len(np.unique(values[:, 0])) < len(values):
            raise ValueError("its first column repeats a wavelength")
    return pd.Series(values[:, 1], values[:, 0])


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
