"""Many files, or one too large for memory, as the partitions of a Dask collection."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from polyad.io import cells, files
from polyad.io.arrays.named import LARGE_FILE
from polyad.io.gap_codes import split_codes
from polyad.io.tables import delimited
from polyad.io.tables.bookkeeping import bookkeeping_columns, empty_columns, without_columns
from polyad.io.tables.columns import check_same_columns, chosen_columns, find_columns
from polyad.io.tables.gaps import ColumnCodes, codes_by_column, mark_gaps, warn_of_codes
from polyad.io.tables.reader import load_table

_Meanings: TypeAlias = dict[Any, dict[Any, Any]]
"""The value of each distinct cell, by column."""

_PARQUET_BLOCK = "64MiB"
"""The size of a partition in the file: several fit in a worker's memory once they are decoded."""


def is_partitioned(pattern: str) -> bool:
    """Whether a name is a pattern, a folder, or one large Parquet file."""
    if os.path.isfile(pattern):
        return files.suffix_of(pattern) == ".parquet" and os.path.getsize(pattern) > LARGE_FILE
    return files.is_many(pattern)


def read_partitions(pattern: str, numeric: bool, **options: Any) -> Any:
    """Return a Dask DataFrame of the files, with the cells that one file of all their rows gives.

    The options are those of `read_table`. The first file decides which columns are set aside,
    though one that is empty there is kept.
    """
    frames = files.optional_module("dask.dataframe", "dask", "reading in partitions")
    paths = [path.absolute() for path in _files(pattern)]
    is_parquet = all(files.suffix_of(path) == ".parquet" for path in paths)
    return (_read_parquet if is_parquet else _read_tables)(frames, paths, numeric, **options)


def _files(pattern: str) -> list[Path]:
    if os.path.isfile(pattern):
        return [Path(pattern)]
    paths = files.matching_files(pattern, (".parquet", *delimited.SUFFIXES))
    parquet = [path for path in paths if files.suffix_of(path) == ".parquet"]
    return parquet if parquet and os.path.isdir(pattern) else paths


def _read_tables(
    frames: Any, paths: Sequence[Path], numeric: bool, case: str | None = None, **options: Any
) -> Any:
    with files.reading(paths[0]):
        first = load_table(paths[0], numeric=numeric, case=case, spared=empty_columns, **options)
    columns = list(first.columns)
    if not (options.get("columns") or options.get("set_aside")):
        columns = []  # so that a file with other columns is refused, and not cut to fit
    options |= {"numeric": numeric, "set_aside": False, "quiet": True, "columns": columns}
    meanings = None if numeric else _meanings(paths, case, options)
    read = partial(_read_part, options=options, meanings=meanings)
    return frames.from_map(read, paths, meta=read(paths[0]).head(0), enforce_metadata=False)


def _read_part(path: Path, options: dict[str, Any], meanings: _Meanings | None) -> pd.DataFrame:
    with files.reading(path):
        table = load_table(path, as_text=meanings is not None, **options)
        if meanings is None:
            return cells.as_numbers(table)
        return cells.as_categories(cells.respelled(table, meanings), "keep")


def _meanings(paths: Sequence[Path], case: str | None, options: dict[str, Any]) -> _Meanings:
    """Look through every file, and type each column's distinct cells together.

    Otherwise the answer 1 of one file and the answer "1" of another would be two categories.
    """
    found: _Meanings = defaultdict(dict)
    for path in paths:
        with files.reading(path):
            table = load_table(path, as_text=True, **options)
        for name in cells.text_columns(table):
            found[name] |= dict.fromkeys(table[name].dropna().unique().tolist())
    for name, values in found.items():
        typed = cells.typed_cells(list(values), case)
        usual = cells.spelling_variants(pd.DataFrame({name: typed}), case).get(name, {})
        values.update(zip(list(values), map(usual.get, typed, typed), strict=True))
    return dict(found)


def _read_parquet(frames: Any, paths: Sequence[Path], numeric: bool, **options: Any) -> Any:
    served = ("columns", "ignore", "keep", "missing", "set_aside")
    columns, ignore, keep, missing, set_aside = (options.pop(name, ()) for name in served)
    files.refuse_options("Parquet files", **options)
    schema = _common_schema(paths)
    frame = frames.read_parquet(
        list(map(str, paths)), blocksize=_PARQUET_BLOCK, dataset={"schema": schema}
    )
    kept = find_columns(frame, keep)
    codes = codes_by_column(frame, split_codes(missing))
    frame = frame[chosen_columns(frame, columns, ignore)]
    first = mark_gaps(frame.partitions[0].compute(), codes)
    kept += empty_columns(first)
    found = bookkeeping_columns(first, numeric, kept) if set_aside and not columns else {}
    first = without_columns(paths[0], first, found)
    warn_of_codes(paths[0], first)
    frame = frame[list(first.columns)]
    meta = _tidy_partition(first, codes, numeric).head(0)
    return frame.map_partitions(_tidy_partition, codes, numeric, meta=meta, enforce_metadata=False)


def _tidy_partition(table: pd.DataFrame, codes: ColumnCodes, numeric: bool) -> pd.DataFrame:
    table = mark_gaps(table, codes)
    return cells.as_numbers(table) if numeric else table


def _common_schema(paths: Sequence[Path]) -> Any:
    """Return the types that hold every file's columns: whole numbers widen to floats."""
    pyarrow = files.optional_module("pyarrow", "formats", "a Parquet file")
    parquet = files.optional_module("pyarrow.parquet", "formats", "a Parquet file")
    common = first = None
    for path in paths:
        with files.reading(path):
            with files.parsing("Parquet file"):
                schema = parquet.read_schema(path)
            names = [name for name in schema.names if not name.startswith("__")]
            first = first or names
            check_same_columns(names, first)
            try:
                schemas = [common or schema, schema]
                common = pyarrow.unify_schemas(schemas, promote_options="permissive")
            except pyarrow.ArrowException as error:
                raise ValueError(f"its types differ from the earlier files' ({error})") from None
    return common
