"""Read a tensor from any supported file."""

from typing import Any, Literal

from polyad.io import arrays
from polyad.io.files import PathLike, choose, reading, refuse_options, suffix_of
from polyad.io.tensor_text import read_tensor_text
from polyad.tensors.labelled import Axis, LabelledTensor


def read_tensor(
    path: PathLike,
    *,
    key: str | None = None,
    zero_based: bool = False,
    value: str | None = None,
    absent: Literal["missing", "zero"] | None = None,
    **table: Any,
) -> Any:
    """Read a tensor that `decompose` takes.

    It is an array, a `scipy.sparse.coo_array` or a `CP`. Where the file has labels it is wrapped,
    with the attributes `data` and `axes`.

    Parameters
    ----------
    path : path
        `.npy`, `.npz`, `.mat`; `.tns` or `.txt` in FROSTT's or the Tensor Toolbox's format, gzipped
        or not; or a long table, with a row for each entry.
    key : str
        Which array or sheet, where there are several.
    zero_based : bool
        Whether a text file's indices count from 0.
    value : str
        A long table's column of values. The default is the last; the others are labels.
    absent : {"missing", "zero"}
        What the cells are that a long table does not list. Needed if there are any.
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
    suffix = suffix_of(path)
    if suffix not in (".tns", ".txt"):
        refuse_options(f"a {suffix} file", zero_based=zero_based or None)
    if suffix not in (*arrays.SUFFIXES, ".tns", ".txt"):
        from polyad.io.long_table import read_long_table

        return read_long_table(path, value, absent, key=key, **table)
    with reading(path):
        if suffix not in arrays.SUFFIXES:
            encoding = table.pop("encoding", None)
            refuse_options("a tensor in text", key=key, value=value, absent=absent, **table)
            return read_tensor_text(path, zero_based, encoding)
        refuse_options(f"a {suffix} file", value=value, absent=absent, **table)
        found = arrays.read_arrays(path)
        tensor = choose(
            found, arrays.numeric_names(found, 3) or arrays.numeric_names(found, 2), key, "tensor"
        )
        labels = [arrays.labels_for(found, tensor.shape, mode) for mode in range(len(tensor.shape))]
        axes = tuple(Axis(*pair) if pair else Axis(f"mode {j}") for j, pair in enumerate(labels))
        return LabelledTensor(tensor, axes) if any(labels) else tensor
