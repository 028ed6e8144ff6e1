"""Read the files that the commands on tensors name: data, weights, spectra and models."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import polyad
from polyad.algebra.cp import CP
from polyad.cli.flags import TENSOR, given, mode
from polyad.inputs.selection import labelled, selected_again, subset
from polyad.inputs.sparse import is_sparse
from polyad.io.files import is_many, refuse_options, suffix_of
from polyad.io.tensors import read_tensor
from polyad.multiway.registry import model_of
from polyad.tensors.labelled import Axis, LabelledTensor, aligned, as_labelled

_SPARSE_SUFFIXES = (".tns", ".mat", ".npz")
_ARRAY_SUFFIXES = (*_SPARSE_SUFFIXES, ".npy", ".nc", ".h5")


def read_for_tensor_model(path: Path, flags: dict[str, Any], model: Any = None) -> Any:
    """Read a tensor, or the slices that a saved model takes, and choose among them."""
    if (row := model_of(model)) and row.reads == "blocks":
        raise ValueError(
            "this command takes a model of one tensor, not one of coupled blocks; polyad couple "
            "has --validate"
        )
    if row and row.reads == "slices":
        return read_slices(path, flags, model.axes)
    refuse_options("a tensor", **given(flags, "time"))
    own = getattr(getattr(model, "result_", model), "options", {}).get("absent")
    return _chosen(_read_tensor(path, given(flags, *TENSOR), own), flags)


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


def read_weights(path: Path, tensor: Any) -> Any:
    """Read the weights of the entries. Labelled ones are matched to the tensor's labels."""
    weights, axes = read_tensor(path), getattr(tensor, "axes", ())
    along = [
        one for one in getattr(tensor, "selections", ()) if weights.shape[one.mode :][:1] != (1,)
    ]
    weights = as_labelled(aligned(selected_again(weights, along, axes), axes)) or weights
    return weights.data if isinstance(weights, LabelledTensor) else weights


def read_slices(path: Path, flags: dict[str, Any], axes: Sequence[Axis] = ()) -> Any:
    """Read ragged slices. The `axes` of a model name the columns that its own table had."""
    options = given(flags, *TENSOR, "time")
    refuse_options("slices", **given(options, "count", "sum", "absent"))
    sample = flags.get("sample_mode")
    if suffix_of(path) not in _ARRAY_SUFFIXES and not is_many(path):
        sample = None if sample == "0" else sample
        if axes and axes[0].name != "sample":
            sample = sample or axes[0].name
        if axes and axes[1].name != "row":
            options.setdefault("time", axes[1].name)
    elif is_many(path) and sample in ("0", "sample"):
        sample = None
    return _chosen(polyad.io.read_slices(path, sample=sample, **options), flags)


def read_table_block(path: Path, flags: dict[str, Any]) -> Any:
    """Read a table of numbers, as one of some coupled blocks."""
    from polyad.io.cells import as_numbers
    from polyad.io.files import reading

    table = polyad.io.read_table(path, **given(flags, "index"))
    with reading(path):
        return as_numbers(table)


def read_model(path: Path) -> Any:
    """Return a saved model, or a ktensor of the Tensor Toolbox."""
    if suffix_of(path) not in (".mat", ".tns"):
        return polyad.load(path)
    found = read_tensor(path)
    model = found.data if isinstance(found, LabelledTensor) else found
    if not isinstance(model, CP):
        raise ValueError(f"{path} holds a tensor, not a model; decompose it first")
    return model


def _chosen(tensor: Any, flags: dict[str, Any]) -> Any:
    """Name the modes, and apply `--select` and `--drop`."""
    if flags.get("modes"):
        tensor, names = labelled(tensor), [name.strip() for name in flags["modes"].split(",")]
        if len({*names} - {""}) != len(names) or len(names) != len(tensor.axes):
            raise ValueError(f"--modes needs {len(tensor.axes)} different names, not {names}")
        axes = [axis._replace(name=name) for axis, name in zip(tensor.axes, names, strict=True)]
        tensor = dataclasses.replace(tensor, axes=tuple(axes))
    if not given(flags, "select", "drop"):
        return tensor
    tensor = labelled(tensor)
    known = {str(label) for axis in tensor.axes if axis.labels is not None for label in axis.labels}
    keep, drop = (_choices(flags[name] or (), f"--{name}", known) for name in ("select", "drop"))
    return subset(tensor, keep, drop=drop)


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
    """Return the arguments `blank` and `absorbance`."""
    blank, absorbance = flags["blank"], flags["absorbance"]
    return {
        "blank": blank and polyad.io.read_matrix(blank),
        "absorbance": absorbance and polyad.io.read_spectra(absorbance),
    }


def read_known(flags: dict[str, Any]) -> dict[Any, Any]:
    """Return the argument `known`."""
    pairs = [text.partition("=")[::2] for text in flags["hold"] or ()]
    if not all(map(all, pairs)) or len(dict(pairs)) < len(pairs):
        raise ValueError("--known needs a mode, once, and a file, as emission=standards.csv")
    return {mode(name.strip()): polyad.io.read_spectra(path) for name, path in pairs}
