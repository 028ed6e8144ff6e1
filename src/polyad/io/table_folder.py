"""The folder that `--tables` fills. Only a table that polyad wrote, unchanged, is ever replaced."""

import csv
import hashlib
import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from polyad.io.export import csv_bytes
from polyad.io.files import listing, warn_about

RECORD = ".polyad-tables"
"""Lists the tables that polyad wrote with their checksums, to tell them from the user's files."""

_LONGEST_STEM = 80
"""In characters, so that a name stays within the system's limit."""


def plan_tables(
    folder: Path, tables: Mapping[str, pd.DataFrame], keep_earlier: bool
) -> tuple[dict[Path, bytes], list[Path]]:
    """Return the content of each file to write, and the tables of earlier runs to remove.

    A table whose name is taken by another file gets the next free one, such as `samples-2.csv`.
    """
    recorded = _recorded(folder)
    own = {name: digest for name, digest in recorded.items() if _checksum(folder / name) == digest}
    files: dict[str, bytes] = {}
    for title, table in tables.items():
        stem, content = re.sub(r"[^\w.]+", "-", title).strip("-.")[:_LONGEST_STEM], csv_bytes(table)
        # Some file systems do not tell upper case from lower.
        used = {name.casefold() for name in files}
        names = (f"{stem}-{n}.csv" if n > 1 else f"{stem}.csv" for n in itertools.count(1))
        free = (name for name in names if name in own or not os.path.lexists(folder / name))
        name = next(name for name in free if name.casefold() not in used)
        if name != f"{stem}.csv":
            warn_about(folder, f"'{stem}.csv' is kept as it is, and this run's table is {name!r}")
        files[name] = content
    if edited := [name for name in recorded if name not in own]:
        warn_about(folder, f"it also holds {listing(edited)}, which this run did not write")
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    rows = [
        f"{name},{digest}\n" for name, digest in ((own if keep_earlier else {}) | digests).items()
    ]
    files[RECORD] = "".join(["file,sha256\n", *rows]).encode()
    stale = [] if keep_earlier else [folder / name for name in own if name not in files]
    return {folder / name: content for name, content in files.items()}, stale


def _recorded(folder: Path) -> dict[str, str]:
    """Return the recorded checksum of each table that is still in the folder, by name."""
    if not (folder / RECORD).is_file():
        return {}
    with open(folder / RECORD, encoding="utf-8", errors="replace") as file:
        written = {row[0]: row[-1] for row in csv.reader(file) if row}
    paths = sorted(folder.glob("*.csv"))
    return {path.name: written[path.name] for path in paths if path.name in written}


def _checksum(path: Path) -> str | None:
    if not path.is_file():
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
