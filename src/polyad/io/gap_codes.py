"""Codes, such as -999, that stand for a gap in an array."""

from collections.abc import Sequence
from itertools import filterfalse
from typing import TypeAlias

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.io.files import PathLike, warn_about
from polyad.io.numerals import NUMBER

Codes: TypeAlias = str | float | Sequence[str | float]

USUAL_CODES = (
    *(sign * (10**digits - 1) for sign in (1, -1) for digits in range(1, 8)),
    *(-1, -7, -8, -77, -88, -98, -888, -998, -9.99, -99.9, -99.99, -999.9, -999.99, -9999.9),
    *(77, 88, 97, 98, 777, 888, 997, 998, 999.9, 9998, 9999.9),
)
"""What archives and instruments write for a gap: mostly nines, with sevens and eights for
"refused" and "don't know"."""

_FEWEST = 10
"""Fewer values than this do not show what range is usual."""

_PILE, _CLEAR_GAP = 5, 0.1
"""A code near the other values is suspect if it occurs this often, and either this many times as
often as the nearest of them or beyond a gap of this share of their range. An age of 99 is an
example, and so is the 9999.9 of a saturated detector."""

SEARCHED_CELLS = 10**6
"""Codes are looked for in the first rows, up to this many cells, so that it takes no time."""


def split_codes(missing: Codes) -> list[str]:
    """Return the codes as text. Each that was given may be a list with commas between."""
    given = [missing] if isinstance(missing, str) or np.ndim(missing) == 0 else missing
    codes: list[str] = []
    for text in map(str, given):  # type: ignore[arg-type]
        name, equals, listed = text.rpartition("=")
        codes += [name + equals + code.strip() for code in listed.split(",")]
    return codes


def words_and_numbers(missing: Codes) -> tuple[list[str], list[str]]:
    """Return the codes that are words, and those that are numbers and so may be labels too."""
    codes = split_codes(missing)
    return [*filterfalse(NUMBER.fullmatch, codes)], [*filter(NUMBER.fullmatch, codes)]


def mark_array_gaps(array: HostArray, codes: Sequence[str]) -> HostArray:
    """Return an array with NaN for the codes. It is a copy if there are any."""
    if not codes:
        return array
    if words := [code for code in codes if not NUMBER.fullmatch(code)]:
        raise ValueError(f"--missing {words[0]} is not a number, and the file holds only numbers")
    numbers = np.array(codes, float).astype(array.dtype if array.dtype.kind == "f" else float)
    return np.where(np.isin(array, numbers), np.nan, array)


def warn_of_array_codes(path: PathLike, array: HostArray) -> None:
    """Warn of entries that are probably codes for gaps."""
    codes = likely_codes(array.flat[:SEARCHED_CELLS]) if array.dtype.kind in "iuf" else []
    # In a survey 9 often means no answer, but in a tensor it is a count.
    if codes := [code for code in codes if code != "9"]:
        warn_of(path, codes, "")


def likely_codes(values: HostArray) -> list[str]:
    """Return the usual codes that lie outside the range of the other values, and stand out."""
    usual = np.isin(values, np.array(USUAL_CODES, np.result_type(values, np.float32)))
    others = values[~usual & np.isfinite(values)]
    if not usual.any() or len(others) < _FEWEST:
        return []
    codes, counts = np.unique(values[usual], return_counts=True)
    found = zip(codes.tolist(), counts.tolist(), strict=True)
    return [f"{code:.7g}" for code, count in found if _stands_out(code, count, others)]


def _stands_out(code: float, count: int, others: HostArray) -> bool:
    """Whether a code is far from the others, is alone below zero, or piles up beyond them."""
    low, high = float(others.min()), float(others.max())
    distance = max(low - code, code - high)
    if code == -1:  # which is an answer beside 0, or beside a lone 1
        return count >= _PILE and 1 <= low < high
    if distance > high - low > 0 or code < 0 <= low:
        return True
    if distance <= 0 or count < _PILE:
        return False
    if abs(code) < 10:  # 9 is also the top of a scale, but then 8 occurs too
        return distance >= 2 and high > low
    at_the_edge = int(np.count_nonzero(others == (low if code < low else high)))
    return distance > _CLEAR_GAP * (high - low) or count >= _PILE * at_the_edge


def warn_of(path: PathLike, codes: list[str], where: str) -> None:
    """Warn that some values may be codes, and name the option that makes them gaps."""
    warn_about(
        path,
        f"{' and '.join(map(repr, codes))}{where} may stand for gaps, but will be read as data; "
        f"for gaps, add --missing {','.join(codes)}",
    )
