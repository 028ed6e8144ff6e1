"""Saved results and models: one `.npz` of plain arrays, with a JSON header. Never a pickle.

The header is `{"format": "polyad", "version": 3, "content": tree}`. In the tree, JSON's own values
stand for themselves, and `{"type": name, "value": ...}` for anything else.
"""

import datetime
import json
import zipfile
from collections import Counter
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from polyad.algebra.namespace import HostArray, to_host
from polyad.io.archive import model_records, tensor_records
from polyad.io.files import PathLike, reading, replacing
from polyad.models.registry import BY_NAME
from polyad.models.state import restored, saved_state
from polyad.multiway.registry import TENSOR_MODELS
from polyad.solvers.base import Status

VERSION = 3

RECORDS = model_records.RECORDS | tensor_records.RECORDS
_KINDS = {record.place.rsplit(".", 1)[1]: kind for kind, record in RECORDS.items()}
_SAVEABLE = {"CP", *(model.result for model in TENSOR_MODELS), *BY_NAME}


def save(result_or_model: Any, path: PathLike) -> None:
    """Save a decomposition, a `CP` or a fitted estimator, under exactly the name `path`.

    An earlier file is replaced only when the new one is whole. Arrays come back as NumPy's, and a
    generator given as `random_state` comes back as None.

    An estimator's error bars need its data, which is not saved. So if `certificate_` was not used
    yet, they are worked out now, after a first copy of the file is safe.

    Examples
    --------
    >>> import polyad, tempfile
    >>> cp = polyad.datasets.make_tensor((3, 4, 5), 2)[1]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     polyad.save(cp, f"{folder}/model.npz")
    ...     polyad.load(f"{folder}/model.npz").shape
    (3, 4, 5)
    """
    with replacing(path) as file:
        write_archive(result_or_model, file)
    if type(result_or_model).__name__ in BY_NAME and _measure_errors(result_or_model):
        save(result_or_model, path)


def _measure_errors(estimator: Any) -> bool:
    from polyad.models.access import measure_errors  # which loads scikit-learn

    return measure_errors(estimator)


def write_archive(content: Any, file: IO[bytes]) -> None:
    """Write what `save` does to an open file."""
    if type(content).__name__ not in _SAVEABLE:
        raise TypeError(
            f"save takes a Decomposition, a CP or a polyad estimator, not {type(content).__name__}"
        )
    if type(content).__name__ in BY_NAME and not any(name.endswith("_") for name in vars(content)):
        raise ValueError("the estimator is not fitted, so there is nothing to save")
    arrays: dict[str, Any] = {}
    header = {"format": "polyad", "version": VERSION, "content": _encode(content, arrays)}
    np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def load(path: PathLike) -> Any:
    """Return the decomposition, `CP` or estimator that `save` wrote. Nothing is ever executed.

    Examples
    --------
    >>> import polyad, tempfile
    >>> X, _ = polyad.datasets.make_gaussians(500, 3, 2, random_state=0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     polyad.save(polyad.SphericalGaussianMixture(2).fit(X), f"{folder}/model.npz")
    ...     polyad.load(f"{folder}/model.npz").predict(X).shape
    (500,)
    """
    with reading(path):
        if not zipfile.is_zipfile(path):
            raise ValueError("not a saved polyad model, or one that was cut short")
        with np.load(path, allow_pickle=False) as arrays:
            if "header" not in arrays:
                raise ValueError("it holds arrays, but no saved polyad model")
            try:
                header = json.loads(arrays["header"].tobytes())
                if header["format"] == "polyad" and header["version"] > VERSION:
                    raise ValueError(
                        f"it has format version {header['version']}, and this polyad reads up "
                        f"to {VERSION}; upgrade polyad"
                    )
                if header["format"] != "polyad" or header["content"]["type"] not in _SAVEABLE:
                    raise KeyError("format")
                return _decode(header["content"], arrays, header["version"])
            except (
                KeyError,
                TypeError,
                AttributeError,
                RecursionError,
                json.JSONDecodeError,
            ) as error:
                raise ValueError(f"the saved model is damaged ({error!r})") from None


def _encode(value: Any, arrays: dict[str, HostArray]) -> Any:
    """Return a value's tree, and put its arrays in `arrays`."""
    name = type(value).__name__

    def by_name(fields: dict[str, Any]) -> dict[str, Any]:
        return {field: _encode(part, arrays) for field, part in fields.items()}

    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    if value is None or (isinstance(value, str | int | float) and name != "Status"):
        return value
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None
    if isinstance(value, list):
        return [_encode(part, arrays) for part in value]
    if name in BY_NAME:
        options, state = value.get_params(deep=False), saved_state(value)
        return {"type": name, "value": {"options": by_name(options), "state": by_name(state)}}
    if name in _KINDS:
        fields = RECORDS[_KINDS[name]].fields
        saved = {key: getattr(value, field) for key, field in fields.items()}
        return {"type": _KINDS[name], "value": by_name(saved)}
    kind, parts = _taken_apart(value)
    if kind == "array":
        arrays[key := f"array{len(arrays)}"] = parts
        parts = key
    return {"type": kind, "value": _encode(parts, arrays)}


def _taken_apart(value: Any) -> tuple[str, Any]:
    """Return a value's type in the format, and the simpler values that `_BUILDERS` takes."""
    name = type(value).__name__
    if name == "Status":
        return name, str(value)
    if isinstance(value, tuple | range | set):
        return "tuple", list(value)
    if isinstance(value, dict):
        return "Counter" if isinstance(value, Counter) else "dict", [*map(list, value.items())]
    if name == "DataFrame":
        columns = {column: values.to_numpy() for column, values in value.items()}
        return name, [value.index.name, value.index.to_numpy(), columns]
    if name == "Interval":  # a category from `pandas.cut`
        return name, [value.left, value.right, value.closed]
    if hasattr(value, "indptr"):
        return "sparse", [value.data, value.indices, value.indptr, value.shape]
    if isinstance(value, datetime.date):
        return "datetime" if isinstance(value, datetime.datetime) else "date", value.isoformat()
    if not hasattr(value, "dtype"):
        raise TypeError(f"cannot save the {name} {value!r}; use numbers or text for labels")
    array = to_host(value)
    return ("objects", array.tolist()) if array.dtype.kind in "OT" else ("array", array)


def _decode(tree: Any, arrays: Any, version: int) -> Any:
    if isinstance(tree, list):
        return [_decode(part, arrays, version) for part in tree]
    if not isinstance(tree, dict):
        return tree
    kind, value = tree["type"], tree["value"]

    def by_name(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: _decode(part, arrays, version) for name, part in fields.items()}

    if kind in BY_NAME:
        state = by_name(value["state"])
        if version < VERSION:
            from polyad.io.archive.model_upgrades import upgraded

            state = upgraded(kind, state, version)
        return restored(BY_NAME[kind].estimator(), by_name(value["options"]), state)
    if version < VERSION:
        from polyad.io.archive.tensor_upgrades import UPGRADES

        if kind in UPGRADES:
            return _record(kind, UPGRADES[kind](by_name(value)))
    if kind in RECORDS:
        return _record(kind, by_name(value))
    return arrays[value] if kind == "array" else _BUILDERS[kind](_decode(value, arrays, version))


def _record(kind: str, keys: dict[str, Any]) -> Any:
    if (record := RECORDS.get(kind)) is None:
        return keys
    return record.kind()(**{record.fields[key]: part for key, part in keys.items()})


def _table(parts: list[Any]) -> Any:
    import pandas as pd

    return pd.DataFrame(parts[2], pd.Index(parts[1], name=parts[0]))


def _interval(parts: list[Any]) -> Any:
    import pandas as pd

    return pd.Interval(*parts)


def _sparse(parts: list[Any]) -> Any:
    import scipy.sparse

    matrix = scipy.sparse.csr_array(tuple(parts[:3]), parts[3])
    matrix.check_format()  # the kernels trust the indices
    return matrix


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "Status": Status,
    "tuple": tuple,
    "dict": dict,
    "Counter": lambda pairs: Counter(dict(pairs)),
    "DataFrame": _table,
    "Interval": _interval,
    "sparse": _sparse,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "objects": lambda values: np.fromiter(values, object, len(values)),
}
