"""Categories of any type as integer codes, and tallies of distinct rows of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from polyad.algebra.namespace import HostArray

MISSING = -1

_LARGEST_KEY = 2**62
"""A row's key must stay below this to fit an int64."""


def distinct(values: Any) -> HostArray:
    """Return the categories among some values, without gaps: in their own order, or sorted."""
    unique = pd.Series(values, copy=False).dropna().unique()
    if getattr(unique, "ordered", False):
        return np.asarray(unique.sort_values())
    found = np.asarray(unique)
    if found.dtype.kind == "c":
        raise ValueError("Complex data not supported: categories are numbers or text")
    try:
        found = np.sort(found)
    except TypeError:  # numbers beside text
        found = np.array(
            sorted(found, key=lambda value: (isinstance(value, str), str(value))), object
        )
    if found.dtype.kind == "f" and np.isinf(found).any():
        raise ValueError("inf is no category; mark a missing answer with NaN or None")
    return found


def scale_of(values: Any) -> HostArray:
    """Return all the categories that an ordered column declares, used or not; else none."""
    is_ordered = getattr(values.dtype, "ordered", False)
    return np.asarray(values.dtype.categories if is_ordered else [])


def union(parts: Sequence[HostArray], scales: Sequence[HostArray] = ()) -> HostArray:
    """Return the categories of several sets: in the order of a scale or set with all, or sorted."""
    filled = [part for part in parts if len(part)] or parts
    numeric = all(part.dtype.kind in "iuf" for part in filled)
    alike = numeric or len({part.dtype for part in filled}) == 1
    whole = max(reversed(filled), key=len)
    found = distinct(np.concatenate([part if alike else part.astype(object) for part in filled]))
    for scale in filter(len, scales):
        if ((places := encode(found, scale, "", "missing")) != MISSING).all():
            return np.asarray(found[np.argsort(places)])
    return whole.astype(found.dtype) if len(whole) == len(found) else found


def encode(values: Any, categories: HostArray, name: str, unknown: str = "error") -> HostArray:
    """Return each value's position among the categories, or `MISSING`."""
    codes, found = pd.factorize(pd.Series(values, copy=False))
    found = np.asarray(found, dtype=object)
    positions = pd.Index(categories.astype(object), dtype=object).get_indexer(found)
    if (unseen := positions < 0).any():
        # A column of 1, 2 and "other" is text, but in a file without "other" it is numbers.
        texts = {str(category): j for j, category in enumerate(categories.tolist())}
        positions[unseen] = [texts.get(_spelled(new, categories), MISSING) for new in found[unseen]]
    if unknown == "error" and (positions < 0).any():
        new = found[positions < 0][0]
        raise ValueError(
            f"{name} has the value {new!r}, which was not seen in fitting; set "
            "handle_unknown to 'missing' to treat such values as gaps"
        )
    return np.asarray(np.append(positions, MISSING).astype(np.int32)[codes])


def _spelled(value: Any, categories: HostArray) -> str:
    """Return a value as text. Beside categories that are whole numbers, "08" is "8"."""
    if isinstance(value, str):
        return value.lstrip("0") or value[:1] if categories.dtype.kind in "iu" else value
    return str(value).removesuffix(".0")


def decode(codes: HostArray, categories: HostArray) -> HostArray:
    """Undo `encode`. A missing code gives None."""
    if (codes != MISSING).all():
        return np.asarray(categories[codes])
    return np.asarray(np.append(categories.astype(object), np.array([None]))[codes])


def check_handle_unknown(value: Any) -> None:
    """Refuse anything but the two choices."""
    if value not in ("error", "missing"):
        raise ValueError(f"handle_unknown must be 'error' or 'missing', not {value!r}")


def distinct_rows(codes: HostArray, counts: HostArray | None) -> tuple[HostArray, HostArray]:
    """Return the distinct rows of `(n, m)` codes in sorted order, and how often each occurs."""
    keys, span = np.zeros(len(codes), dtype=np.int64), 1
    for column in codes.T:
        levels = int(column.max(initial=0)) + 2
        if span * levels >= _LARGEST_KEY:
            keys, span = pd.factorize(keys, sort=True)[0], len(keys)
        keys, span = keys * levels + column + 1, span * levels
    groups, found = pd.factorize(keys, sort=True)
    members = np.empty(len(found), dtype=np.int64)
    members[groups] = np.arange(len(codes))
    totals = np.bincount(groups, counts, len(found)).astype(float)
    return codes[members[totals > 0]], totals[totals > 0]


@dataclass(frozen=True)
class Tally:
    """Distinct rows of codes with their counts. Tallies with other categories can be added.

    `scales` has each column's `scale_of`, where that is known.
    """

    categories: tuple[HostArray, ...]
    codes: HostArray
    counts: HostArray
    scales: tuple[HostArray, ...] = ()

    @property
    def width(self) -> int:
        """The number of codes in a row."""
        return len(self.categories)

    def recoded(self, categories: Sequence[HostArray]) -> HostArray:
        """Return the codes under more categories."""
        columns = zip(self.codes.T, self.categories, categories, strict=True)
        return np.column_stack(
            [np.append(encode(old, new, ""), MISSING)[codes] for codes, old, new in columns]
        )

    def __add__(self, other: "Tally") -> "Tally":
        categories = tuple(
            union(pair, other.scales[j : j + 1] + self.scales[j : j + 1])
            for j, pair in enumerate(zip(self.categories, other.categories, strict=True))
        )
        codes = np.vstack([self.recoded(categories), other.recoded(categories)])
        compact = codes.astype(np.min_scalar_type(-1 - max(map(len, categories))))
        rows, counts = distinct_rows(compact, np.r_[self.counts, other.counts])
        return Tally(categories, rows, counts, other.scales or self.scales)
