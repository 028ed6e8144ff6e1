"""Find the columns that a user names."""

from collections.abc import Sequence
from typing import Any

from polyad.io.files import listing


def find_column(table: Any, name: str) -> Any:
    """Return the column that a name means, whatever its letter case and spaces."""
    found = _matches(table, name)
    if len(found) != 1:
        raise ValueError(
            f"{'several columns are' if found else 'no column is'} named {name!r}; there are "
            f"{listing(table.columns)}"
        )
    return found[0]


def find_columns(table: Any, names: str | Sequence[str]) -> list[Any]:
    """Return the columns that some names mean. Each may be a list with commas between.

    A name may itself hold commas, so the longest run of pieces that names a column is taken.
    """
    found = []
    for text in [names] if isinstance(names, str) else names:
        pieces = [text] if text in table.columns else str(text).split(",")
        while pieces:
            runs = (n for n in range(len(pieces), 1, -1) if _matches(table, ",".join(pieces[:n])))
            length = next(runs, 1)
            found.append(find_column(table, ",".join(pieces[:length]) if length > 1 else pieces[0]))
            del pieces[:length]
    return list(dict.fromkeys(found))


def chosen_columns(table: Any, columns: Sequence[str], ignore: Sequence[str]) -> list[Any]:
    """Return the names in `columns`, or all, without those in `ignore`."""
    dropped = set(find_columns(table, ignore))
    return [name for name in find_columns(table, columns) or table.columns if name not in dropped]


def check_same_columns(names: Any, first: Any) -> None:
    """Refuse a file of a set whose columns are not those of the first."""
    if set(names) != set(first):
        raise ValueError(f"it has the columns {listing(names)}, and the first {listing(first)}")


def is_named(column: Any, name: Any) -> bool:
    """Whether a name is a column's, but for letter case, spaces and the # of a comment."""
    own, given = (str(text).removeprefix("# ").casefold().split() for text in (column, name))
    return own == given


def _matches(table: Any, name: str) -> list[Any]:
    return [name] if name in table.columns else [c for c in table.columns if is_named(c, name)]
