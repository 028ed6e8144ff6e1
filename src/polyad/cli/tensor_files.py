"""Read the files that the commands on tensors name: data, weights, spectra and models."""

import dataclasses
import glob
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np

import polyad
from polyad.algebra.cp import CP
from polyad.cli.flags import CORRECTIONS, ONLY_SAMPLES, TENSOR, given, mode
from polyad.inputs.again import aligned
from polyad.inputs.modes import modes_of
from polyad.inputs.selection import labelled, subset
from polyad.inputs.sparse import is_sparse
from polyad.io.files import is_many, reading, refuse_options, suffix_of
from polyad.io.tensors import read_tensor
from polyad.multiway.registry import TensorModel, model_of
from polyad.tensors.labelled import Axis, LabelledTensor, comparable

_SPARSE_SUFFIXES = (".tns", ".mat", ".npz")
_ARRAY_SUFFIXES = (*_SPARSE_SUFFIXES, ".npy", ".nc", ".h5")

_SPELLING = ("missing", "decimal", "encoding")
"""The flags that hold for a blank and for spectra too."""


def read_for_tensor_model(path: Path, flags: dict[str, Any], model: Any = None) -> Any:
    """Read a tensor, or the slices that a saved model takes, and choose among them."""
    refuse_options("a tensor", **given(flags, *ONLY_SAMPLES))
    if (row := model_of(model)) and row.reads == "blocks":
        raise ValueError(
            "this command takes a model of one tensor, not one of coupled blocks; polyad couple "
            "has --validate"
        )
    if row and row.reads == "slices":
        return read_slices(path, flags, model.axes)
    refuse_options("a tensor", **given(flags, "time"))
    own = getattr(model, "options", {}).get("absent")
    axes, options = getattr(model, "axes", ()), given(flags, *TENSOR)
    if _is_one_matrix(path, axes):
        path = path.with_name(f"[{path.name[0]}]{glob.escape(path.name[1:])}")  # a set of one
    return _chosen(_read_tensor(path, options, own), flags, axes)


def sample_mode_of(row: TensorModel | None, flags: dict[str, Any]) -> int | str | None:
    """Return the argument `sample_mode`. The reader of slices has put that mode first."""
    return (
        0 if row and row.reads == "slices" and flags["sample_mode"] else mode(flags["sample_mode"])
    )


def _is_one_matrix(path: Path, axes: Sequence[Axis]) -> bool:
    """Whether a file holds one sample of a model: a matrix under the labels of its last mode."""
    if len(axes) != 3 or axes[2].labels is None or is_many(path):
        return False
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):
        own, wanted = comparable(polyad.io.read_matrix(path).columns.to_numpy(), axes[2].labels)
        return {*wanted} <= {*own}
    return False


def _read_tensor(path: Path, options: dict[str, Any], own: str | None) -> Any:
    """What `--absent` says of a sparse file is left to the fit, or to a model's `own` option."""
    if suffix_of(path) not in _SPARSE_SUFFIXES or "absent" not in options:
        return read_tensor(path, **options)
    if (absent := options.pop("absent")) not in ("zero", "missing"):
        raise ValueError(f"--absent must be 'missing' or 'zero', not {absent!r}")
    if (own, absent) == ("missing", "zero"):
        raise ValueError("the model was fitted with --absent missing, and reads sparse files so")
    tensor = read_tensor(path, **options)
    whole = cast(LabelledTensor, labelled(tensor))
    if not is_sparse(whole.data):
        refuse_options("a dense tensor", absent=absent)
    return dataclasses.replace(whole, absent=absent)


def read_weights(path: Path) -> Any:
    """Read the weights of the entries. An array may be a vector, which broadcasts."""
    return np.load(path) if suffix_of(path) == ".npy" else read_tensor(path)


def read_slices(path: Path, flags: dict[str, Any], axes: Sequence[Axis] = ()) -> Any:
    """Read ragged slices. The `axes` of a model name the columns that its own table had."""
    options = given(flags, *TENSOR, "time")
    refuse_options("slices", **given(options, "count", "sum", "absent"))
    sample = flags.get("sample_mode")
    if suffix_of(path) not in _ARRAY_SUFFIXES and not is_many(path):
        from polyad.io.tables.reader import column_names  # an array is read without pandas

        sample = None if sample == "0" else sample
        columns = list(map(str, column_names(path, flags))) if axes else []
        if axes and axes[0].name in columns:
            sample = sample or axes[0].name
        if axes and axes[1].name in columns:
            options.setdefault("time", axes[1].name)
    elif is_many(path) and sample in ("0", "sample"):
        sample = None
    return _chosen(polyad.io.read_slices(path, sample=sample, **options), flags, axes)


def read_table_block(path: Path, flags: dict[str, Any]) -> Any:
    """Read a table of numbers, as one of some coupled blocks."""
    from polyad.io.cells import as_numbers

    table = polyad.io.read_table(path, **given(flags, "index"))
    with reading(path):
        return as_numbers(table)


def read_model(path: Path) -> Any:
    """Return a saved model, or a ktensor. A `CPDecomposition` gives its result."""
    if suffix_of(path) not in (".mat", ".tns"):
        return getattr(model := polyad.load(path), "result_", model)
    found = read_tensor(path)
    model = found.data if isinstance(found, LabelledTensor) else found
    if not isinstance(model, CP):
        raise ValueError(f"{path} holds a tensor, not a model; decompose it first")
    return model


def _chosen(tensor: Any, flags: dict[str, Any], model_axes: Sequence[Axis]) -> Any:
    """Name the modes, as `--modes` or a model does, and apply `--select` and `--drop`."""
    if not given(flags, "modes", "select", "drop"):
        is_turned = sorted(names := [axis.name for axis in model_axes]) == sorted(_numbered(names))
        return labelled(tensor) if is_turned and names != _numbered(names) else tensor
    tensor = _with_modes(labelled(tensor), flags.get("modes"), model_axes)
    axes = tensor.axes
    known = {str(label) for axis in tensor.axes if axis.labels is not None for label in axis.labels}
    keep, drop = (_choices(flags[name] or (), f"--{name}", known) for name in ("select", "drop"))
    modes_of(keep, axes, "--select"), modes_of(drop, axes, "--drop")
    return subset(tensor, keep, drop=drop)


def _numbered(names: Sequence[str]) -> list[str]:
    return [f"mode {mode}" for mode in range(len(names))]


def _with_modes(tensor: Any, text: str | None, model_axes: Sequence[Axis]) -> Any:
    """Give the modes the names in a list, or the order in a list of their numbers."""
    names, wanted = [axis.name for axis in tensor.axes], [axis.name for axis in model_axes]
    if text:
        wanted = [name.strip() for name in text.split(",")]
        if len({*wanted} - {""}) != len(wanted) or len(wanted) != len(names):
            raise ValueError(f"--modes needs {len(names)} different names, not {wanted}")
    elif len(wanted) != len(names) or {*wanted} == {*names}:
        return tensor
    if isinstance(tensor, LabelledTensor) and {*wanted} == {*map(str, range(len(names)))}:
        return aligned(tensor, [tensor.axes[int(mode)] for mode in wanted])
    axes = (axis._replace(name=name) for axis, name in zip(tensor.axes, wanted, strict=True))
    return dataclasses.replace(tensor, axes=tuple(axes))


def _choices(texts: Sequence[str], flag: str, labels: set[str]) -> dict[Any, list[Any]]:
    """Parse `MODE=A,B,LOW:HIGH`. A label may hold a comma or a colon if it stands alone."""
    choices: dict[Any, list[Any]] = {}
    for text in texts:
        name, _, listed = (part.strip() for part in text.partition("="))
        if not (name and listed):
            raise ValueError(f"{flag} needs a mode and labels, as sample=a,b or 1=250:400")
        for word in [listed] if listed in labels else map(str.strip, listed.split(",")):
            low, colon, high = word.partition(":")
            is_range = colon and word not in labels
            choice = slice(low.strip() or None, high.strip() or None) if is_range else word
            choices.setdefault(mode(name), []).append(choice)
    return choices


def read_corrections(flags: dict[str, Any]) -> dict[str, Any]:
    """Return those of the arguments `blank` and `absorbance` that were given."""
    read = {"blank": "read_matrix", "absorbance": "read_spectra"}
    return {
        name: getattr(polyad.io, read[name])(path, **given(flags, *_SPELLING))
        for name, path in given(flags, *CORRECTIONS).items()
    }


def read_known(flags: dict[str, Any]) -> dict[Any, Any]:
    """Return the argument `known`."""
    pairs = [text.partition("=")[::2] for text in flags["known"]]
    if not all(map(all, pairs)) or len(dict(pairs)) < len(pairs):
        raise ValueError("--known needs a mode, once, and a file, as emission=standards.csv")
    options = given(flags, *_SPELLING)
    return {mode(name): polyad.io.read_spectra(path, **options) for name, path in pairs}
