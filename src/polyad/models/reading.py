"""Read what an estimator is given, and note or check its columns as scikit-learn does."""

import threading
from typing import Any

import array_api_compat
import numpy as np
from sklearn.utils.validation import check_array, validate_data

from polyad.algebra.namespace import HostArray, to_host
from polyad.data.documents import Corpus, sparse_counts
from polyad.data.frames import as_pandas
from polyad.data.samples import Samples, any_gaps
from polyad.data.table import check_labels
from polyad.moments.base import sample_rows
from polyad.runtime.blocks import Rows, file_mapping, is_dask, rows_of, unmasked

ONE_AT_A_TIME = threading.RLock()
"""scikit-learn and pandas save and restore the warning filters as they check input. Two threads
that did so at once would leave the process with the wrong ones."""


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


def read_samples(
    model: Any,
    X: Any,
    reset: bool,
    labels: Any = None,
    gaps: bool = False,
) -> Samples:
    """Return floating-point rows, wherever they are held. With `gaps`, NaN is a missing value."""
    X = unmasked(as_pandas(X))
    if is_streamed(X) or (array_api_compat.is_array_api_obj(X) and not isinstance(X, np.ndarray)):
        note_columns(model, X, reset)
        X = X.detach() if hasattr(X, "detach") else X
        rows = sample_rows(rows_of(X if is_streamed(X) else to_host(X)) if gaps else X, "X")[0]
    else:
        finite = "allow-nan" if gaps else True
        rows = Rows(
            validate_data(
                model, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite=finite
            )
        )
    return Samples(
        rows,
        labels=read_labels(model, labels, rows.count),
        has_gaps=gaps and any_gaps(rows),
    )


def read_labels(model: Any, labels: Any, count: int) -> HostArray | None:
    """Return each row's component, with -1 for none; None if no row has one."""
    k = None if isinstance(model.n_components, str) else model.n_components
    known = check_labels(labels, count, k)
    if known is not None and getattr(model, "init", None) is not None:
        raise ValueError("give labels or init, not both")
    return known


def read_counts(model: Any, X: Any, reset: bool) -> Corpus:
    """Return rows of nonnegative counts, as sparse blocks."""
    X = unmasked(as_pandas(X))
    if is_streamed(X):
        note_columns(model, X, reset)
        return Corpus(rows_of(X).map(sparse_counts))
    X = validate_data(model, X, reset=reset, accept_sparse="csr", dtype=np.float64)
    return Corpus(Rows(sparse_counts(X)))


def read_cells(model: Any, X: Any, reset: bool) -> Rows:
    """Return the rows of a table whose cells keep their types."""
    X = unmasked(as_pandas(X))
    if not is_streamed(X) and not hasattr(X, "iloc"):
        X = to_host(X) if hasattr(X, "__dlpack__") and not isinstance(X, np.ndarray) else X
        mixed = isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US"
        X = check_array(
            np.array(X, dtype=object) if mixed else X, dtype=None, ensure_all_finite=False
        )
    note_columns(model, X, reset)
    if not (rows := rows_of(X)).count or not X.shape[1]:
        raise ValueError("X has no rows or no columns")
    return rows


def read_init(model: Any, by_column: bool = False) -> HostArray | None:
    """Return `model.init` as checked `(k, d)` rough components."""
    if model.init is None:
        return None
    given = to_host(unmasked(model.init)).astype(float)
    rough = given.T if by_column else given
    k = model.n_components
    if isinstance(k, str):
        k = len(rough) if rough.ndim else 1
    shape = (k, model.n_features_in_)
    if rough.shape != shape or not np.isfinite(rough).all():
        raise ValueError(
            f"init must be finite and of shape {shape[::-1] if by_column else shape}, not "
            f"{given.shape}"
        )
    return rough
