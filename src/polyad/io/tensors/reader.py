"""Read a tensor from any supported file."""

import dataclasses
from typing import Any, Literal

import numpy as np

from polyad.io import files
from polyad.io.arrays import named, netcdf
from polyad.io.arrays.tns import read_tensor_text
from polyad.io.files import PLAIN_TEXT, PathLike
from polyad.io.gap_codes import Codes, mark_array_gaps, split_codes, warn_of_array_codes
from polyad.tensors.labelled import LabelledTensor

_TEXT = (".tns", *PLAIN_TEXT)


def read_tensor(
    path: PathLike,
    *,
    key: str | None = None,
    zero_based: bool = False,
    value: str | None = None,
    absent: Literal["missing", "zero"] | None = None,
    count: bool = False,
    sum: bool = False,
    missing: Codes = (),
    **table: Any,
) -> Any:
    """Read a tensor that `decompose` takes.

    It is an array, a `scipy.sparse.coo_array` or a `CP`. Where the file has labels it is wrapped,
    with the attributes `data` and `axes`.

    Parameters
    ----------
    path : path
        `.npy`, `.npz`, `.mat`, `.nc` or `.h5`; `.tns` or `.txt` in FROSTT's or the Tensor Toolbox's
        format, gzipped or not; a long table, with a row for each entry; or a folder or pattern of
        files that each hold one sample's matrix, as fluorescence instruments export them. With
        `count`, `sum` or `value` those files are the parts of one table.
    key : str
        Which array or sheet, where there are several.
    zero_based : bool
        Whether a text file's indices count from 0.
    value : str
        A long table's column of values. The default is the last; the others are labels.
    absent : {"missing", "zero"}
        What the cells are that a long table does not list. Needed if there are any, except with
        `count` or `sum`, where they are zero by default.
    count : bool
        Whether each row of a table is an event to be counted. Every column is then labels.
    sum : bool
        Whether to add up the values of the rows that have the same labels.
    missing : code or sequence of codes
        The values that stand for a gap, such as -9999.
    **table
        The options of `read_table`.

    Examples
    --------
    >>> import numpy as np, polyad, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     polyad.io.write_tensor(np.ones((2, 3, 4)), f"{folder}/ones.tns")
    ...     polyad.io.read_tensor(f"{folder}/ones.tns").shape
    (2, 3, 4)
    """
    suffix = files.suffix_of(path)
    long = {"value": value, "absent": absent, "count": count or None, "sum": sum or None}
    # The readers of tables are imported late, so that an array file is read without pandas.
    if files.is_many(path) and not (count or sum or value):
        from polyad.io.tensors.matrix_files import read_matrix_files

        files.refuse_options("a set of matrix files", zero_based=zero_based or None, **long)
        return read_matrix_files(path, missing, key=key, **table)
    if suffix not in _TEXT:
        files.refuse_options(f"a {suffix} file", zero_based=zero_based or None)
    in_table = (suffix in PLAIN_TEXT or files.is_many(path)) and any(long.values())
    if in_table or suffix not in (*named.SUFFIXES, *netcdf.SUFFIXES, *_TEXT):
        from polyad.io.tensors.long_table import read_long_table

        return read_long_table(path, value, absent, count, sum, missing, key=key, **table)
    with files.reading(path):
        if suffix in _TEXT:
            encoding = table.pop("encoding", None)
            files.refuse_options("a tensor in text", key=key, **long, **table)
            tensor = read_tensor_text(path, zero_based, encoding)
        else:
            files.refuse_options(f"a {suffix} file", **long, **table)
            read = netcdf.read_netcdf if suffix in netcdf.SUFFIXES else named.read_array_tensor
            tensor = read(path, key)
        return _with_gaps(path, tensor, split_codes(missing))


def _with_gaps(path: PathLike, tensor: Any, codes: list[str]) -> Any:
    if isinstance(tensor, LabelledTensor):
        return dataclasses.replace(tensor, data=_with_gaps(path, tensor.data, codes))
    if not isinstance(tensor, np.ndarray):
        files.refuse_options("a sparse tensor or a model", missing=codes)
        return tensor
    warn_of_array_codes(path, tensor := mark_array_gaps(tensor, codes))
    return tensor
