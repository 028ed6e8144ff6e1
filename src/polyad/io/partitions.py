"""Many files, or one too large for memory, as the partitions of a Dask collection."""

import glob
import os
from collections.abc import Sequence
from typing import Any

from polyad.io.extras import optional_module
from polyad.io.files import reading, refuse_options, suffix_of
from polyad.io.tables import chosen_columns, read_table

_LARGE = 2**28


def is_partitioned(pattern: str) -> bool:
    """Whether a name is a pattern, a folder of Parquet files, or one large Parquet file."""
    if os.path.isfile(pattern):
        return suffix_of(pattern) == ".parquet" and os.path.getsize(pattern) > _LARGE
    return os.path.isdir(pattern) or any(mark in pattern for mark in "*?[")


def read_partitions(
    pattern: str,
    numeric: bool,
    columns: Sequence[str] = (),
    ignore: Sequence[str] = (),
    **options: Any,
) -> Any:
    """Return a Dask DataFrame of the files, in the order of their names."""
    frames = optional_module("dask.dataframe", "dask", "reading in partitions")
    wanted = os.path.join(glob.escape(pattern), "*.parquet") if os.path.isdir(pattern) else pattern
    paths = [
        os.path.abspath(path)
        for path in ([pattern] if os.path.isfile(pattern) else sorted(glob.glob(wanted)))
    ]
    if not paths:
        raise FileNotFoundError(f"no file matches {wanted}")
    if any(suffix_of(path) != ".parquet" for path in paths):
        options |= {"numeric": numeric, "columns": columns, "ignore": ignore}
        meta = _read_part(paths[0], options)[:0]
        return frames.from_map(_read_part, paths, args=[options], meta=meta, enforce_metadata=False)
    refuse_options("Parquet files", **options)
    _check_schemas(paths)
    frame = frames.read_parquet(paths, blocksize="64MiB")
    return frame[chosen_columns(frame, columns, ignore)]


def _read_part(path: str, options: dict[str, Any]) -> Any:
    """Hide the argument `columns` from Dask, which would take it for its own and select none."""
    return read_table(path, **options)


def _check_schemas(paths: Sequence[str]) -> None:
    import pyarrow.parquet

    first = None
    for path in paths:
        with reading(path):
            names = [
                name
                for name in pyarrow.parquet.read_schema(path).names
                if not name.startswith("__")
            ]
            first = first or names
            if set(names) != set(first):
                raise ValueError(
                    f"it has the columns {names}, but {os.path.basename(paths[0])} has {first}"
                )
