"""Read what an estimator is given: rows of numbers, labels and rough components."""

from typing import Any

import array_api_compat
import numpy as np
import scipy.sparse
from sklearn.utils.validation import validate_data

from polyad.algebra.blocks import Rows, file_mapping, is_dask, rows_of
from polyad.algebra.namespace import HostArray, to_host
from polyad.moments.base import sample_rows


def is_streamed(X: Any) -> bool:
    """Whether the data must be read in blocks, and never whole."""
    return isinstance(X, Rows) or is_dask(X) or file_mapping(X) is not None


def note_columns(model: Any, X: Any, reset: bool) -> None:
    """Record or check the number and names of the columns, without reading the rows."""
    X = X.source if isinstance(X, Rows) else X
    if len(X.shape) != 2:
        raise ValueError(f"X must have shape (samples, features), not {X.shape}")
    head = getattr(X, "_meta", X) if hasattr(X, "columns") else np.empty((0, X.shape[1]))
    validate_data(model, head, reset=reset, skip_check_array=True)


def read_samples(model: Any, X: Any, reset: bool) -> Rows:
    """Return finite floating-point rows, wherever they are held."""
    other = array_api_compat.is_array_api_obj(X) and not isinstance(X, np.ndarray)
    if is_streamed(X) or other:
        note_columns(model, X, reset)
        return sample_rows(X.detach() if hasattr(X, "detach") else X, "X")[0]
    return Rows(validate_data(model, X, reset=reset, dtype=[np.float64, np.float32]))


def read_counts(model: Any, X: Any, reset: bool) -> Rows:
    """Return rows of nonnegative counts, as sparse blocks."""
    if is_streamed(X):
        note_columns(model, X, reset)
        return rows_of(X).map(_sparse_counts)
    X = validate_data(model, X, reset=reset, accept_sparse="csr", dtype=np.float64)
    return Rows(_sparse_counts(X))


def _sparse_counts(block: Any) -> Any:
    counts = scipy.sparse.csr_array(
        block.to_numpy() if hasattr(block, "iloc") else block, dtype=float
    )
    if not np.isfinite(counts.data).all():
        raise ValueError("X has NaN or infinite values, which are not counts")
    if (counts.data < 0).any():
        raise ValueError("Negative values in data: X must hold counts")
    if not counts.has_canonical_format:
        counts = counts.copy()
        counts.sum_duplicates()
    return counts


def labelled_groups(rows: Rows, labels: Any, k: int | None) -> list[HostArray]:
    """Return for each component the rows that carry its label. -1 marks a row without one."""
    labels = np.asarray(labels)
    if labels.shape != (rows.count,):
        raise ValueError(f"labels has shape {labels.shape}, but there are {rows.count} samples")
    if labels.dtype.kind not in "iuf" or (labels != np.round(labels)).any() or labels.min() < -1:
        raise ValueError("labels must be component numbers from 0, with -1 for unlabelled samples")
    if labels.max() < 0:
        return []
    if k is None:
        raise ValueError("labels needs a number for n_components, not 'auto'")
    if labels.max() >= k:
        raise ValueError(f"the label {int(labels.max())} needs more than n_components={k}")
    positions = np.flatnonzero(labels >= 0)
    labelled = to_host(rows.select(positions)).astype(float)
    return [labelled[labels[positions] == j] for j in range(k)]


def rough_components(
    model: Any, rows: Rows, labels: Any, k: int | None, summary: Any
) -> HostArray | None:
    """Return `(k, d)` rough components from `labels` or `model.init`; NaN rows have no labels."""
    width = model.n_features_in_
    groups = [] if labels is None else labelled_groups(rows, labels, k)
    if groups and model.init is not None:
        raise ValueError("give labels or init, not both")
    if groups:
        return np.array([summary(g) if len(g) else np.full(width, np.nan) for g in groups])
    return given_components(model, k)


def given_components(model: Any, k: int | None) -> HostArray | None:
    """Return `model.init` as checked `(k, d)` rough components."""
    if model.init is None:
        return None
    width = model.n_features_in_
    rough = to_host(model.init).astype(float)
    if rough.ndim != 2 or rough.shape != (k or len(rough), width) or not np.isfinite(rough).all():
        raise ValueError(f"init must be finite and of shape {k or 'k', width}, not {rough.shape}")
    return rough
