"""Read what a hidden Markov model is given: one sequence, a list of them, or steps with lengths."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polyad.algebra.namespace import HostArray
from polyad.data.categories import MISSING, distinct, encode, scale_of, union
from polyad.data.frames import as_pandas
from polyad.data.sequences import CHUNK, Sequences
from polyad.runtime.blocks import Rows, file_mapping, is_dask, rows_of, unmasked

_BLOCK = 16 * CHUNK
_PARTS_SEEN = 100
"""This many items of a list show whether it holds steps or sequences."""
_WIDEST_STEP = 20
"""Vectors that are longer than this, and than the list of them, may well be sequences."""


def read_symbols(X: Any, symbols: HostArray | None, unknown: str, lengths: Any = None) -> Sequences:
    """Return sequences of codes, for known `symbols` or else for those that occur."""
    steps, lengths = split_sequences(X, 1, lengths)
    if is_streamed := is_dask(steps) or file_mapping(steps) is not None:
        values = rows_of(steps).map(_column)
    elif hasattr(steps, "iloc"):
        values = Rows(_column(steps))
    else:  # NumPy would turn the numbers of a list into text, if there is text beside them
        values = Rows(_column(np.asarray(steps, object if isinstance(steps, list) else None)))
    scales: tuple[HostArray, ...] = ()
    if symbols is None and values.count:
        parts = values.total(lambda block: [(distinct(block), scale_of(block))], _BLOCK)
        found, scales = zip(*parts, strict=True)
        symbols = union(found, scales)
    known: Any = symbols
    rows = values.map(partial(encode, categories=known, name="X", unknown=unknown))
    bounds = bounds_of(rows.count, lengths)
    rows = rows if is_streamed else Rows(rows.collect(np.asarray, _BLOCK))
    has_gaps = bool(rows.total(lambda codes: int(codes.min() == MISSING), _BLOCK))
    return Sequences(rows, bounds, has_gaps, symbols, tuple(filter(len, scales[:1])))


def _column(steps: Any) -> Any:
    """Return one-dimensional steps from a sequence or hmmlearn's single column."""
    if steps.ndim == 2 and steps.shape[1] == 1:
        return getattr(steps, "iloc", steps)[:, 0]
    if steps.ndim != 1:
        raise ValueError(
            f"a sequence of symbols has shape (steps,) or (steps, 1), not {steps.shape}; give "
            "several as a list, or end to end with lengths"
        )
    return steps


def split_sequences(X: Any, depth: int, lengths: Any = None) -> tuple[Any, HostArray | None]:
    """Return the steps end to end, and the sequences' lengths if there are several.

    `depth` is the number of dimensions of one sequence.
    """
    if isinstance(X, str):
        return list(X), lengths
    if not _is_list_of_sequences(X, lengths, depth):
        return unmasked(X), lengths
    if lengths is not None:
        raise ValueError("give a list of sequences, or one array with lengths, not both")
    X = [as_pandas(part) for part in X]
    sizes = np.array([len(part) for part in X])
    if depth > 1 and all(isinstance(part, pd.DataFrame) for part in X):
        if len({frozenset(part.columns) for part in X}) > 1:
            raise ValueError("the sequences must all have the same columns")
        return pd.concat(X), sizes
    if depth == 1 and all(hasattr(part, "cat") and part.dtype == X[0].dtype for part in X):
        return pd.concat(X), sizes
    parts = [
        np.array([*part], object) if isinstance(part, str) else np.asarray(unmasked(part))
        for part in X
    ]
    filled = [part.reshape(len(part), -1) for part in parts if len(part)]
    if len({part.shape[1] for part in filled}) > 1:
        raise ValueError("the sequences must all have the same number of columns")
    return (np.concatenate(filled) if filled else np.empty((0, 1))), sizes


def _is_list_of_sequences(X: Any, lengths: Any, depth: int) -> bool:
    """Refuse the lists that could be either one sequence or several."""
    if not isinstance(X, list | tuple) or not X:
        return False
    dimensions = [0 if isinstance(part, str) else np.ndim(part) for part in X[:_PARTS_SEEN]]
    if depth == 1 and all(not isinstance(part, str) and np.shape(part) == (1,) for part in X):
        if lengths is None and len(X) > 1:
            raise ValueError(
                "a list of single symbols in lists may be one column, or sequences of n_samples=1 "
                "with no transition; pass an array, with lengths if there are several"
            )
        return False
    if (
        depth > 1
        and dimensions[0] == 1
        and lengths is None
        and len(X[0]) > max(len(X), _WIDEST_STEP)
    ):
        raise ValueError(
            f"a list of {len(X)} long vectors may be steps or sequences; pass steps as one array, "
            "and give each sequence the shape (steps, 1)"
        )
    return max(dimensions) >= depth


def bounds_of(steps: int, lengths: Any) -> HostArray:
    """Return where each sequence begins, and then the total. Empty sequences are dropped."""
    if not steps:
        raise ValueError("there are no steps: every sequence is empty")
    sizes = np.atleast_1d(steps if lengths is None else lengths)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or sizes.min() < 0:
        raise ValueError("lengths must list whole numbers that are not negative")
    if sizes.sum() != steps:
        raise ValueError(f"lengths add up to {sizes.sum()}, but there are {steps} steps")
    return np.append(0, np.cumsum(sizes[sizes > 0]))


def checked_lengths(X: Any, y: Any, lengths: Any) -> Any:
    """Catch hmmlearn's habit of passing lengths second, where scikit-learn passes an unused y."""
    if y is not None and lengths is None and np.ndim(y) == 1:
        steps = X.shape[0] if hasattr(X, "shape") else len(X)
        if len(y) < steps == np.sum(y):
            raise TypeError(
                "the second argument is scikit-learn's unused y; pass lengths=... by name"
            )
    return lengths
