"""Numbers as they are written in text, with a point or a comma before the decimals."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
"""A number with either decimal mark, and no mark of thousands."""

_OTHER = {".": ",", ",": "."}
_SPACERS = "'’\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_WRITTEN = {
    mark: re.compile(
        rf"(?i)[-+−－]?(((\d+|[1-9]\d?\d?([{other}{_SPACERS}]\d\d\d)+)([{mark}．]\d*)?|[{mark}]\d+)"
        r"(e[-+]?\d+)?|(?a:inf(inity)?))"
    )
    for mark, other in _OTHER.items()
}
_AS_PLAIN = {
    mark: str.maketrans(f"{mark}．−－０１２３４５６７８９", "..--0123456789", other + _SPACERS)
    for mark, other in _OTHER.items()
}


class DecimalMark(NamedTuple):
    """A file's decimal mark, which is None if in doubt, and whether the user gave it."""

    mark: str | None
    is_given: bool = False


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return bool(_WRITTEN["."].fullmatch(cell) or _WRITTEN[","].fullmatch(cell))


def is_padded(cell: str) -> bool:
    """Whether a cell has a leading zero, which it would lose as a number."""
    return cell[:1] == "0" and cell[1:].isdigit()


def find_decimal(
    cells: Iterable[str], given: str | None, separator: str | None = None
) -> DecimalMark:
    """Return the mark that some cell proves, as 0,5 does and 1,200 does not."""
    if given not in (None, ".", ","):
        raise ValueError(f"the decimal mark must be . or , and not {given!r}")
    if given:
        return DecimalMark(given, is_given=True)
    marked = {cell for cell in cells if "," in cell or "." in cell}
    used = {m: [c for c in marked if m in c and _WRITTEN[m].fullmatch(c)] for m in _OTHER}
    if proven := [m for m in used if not all(map(_WRITTEN[_OTHER[m]].fullmatch, used[m]))]:
        return DecimalMark(proven[0] if len(proven) == 1 else None)
    # Semicolons are the separator of the countries that write 1.200 for twelve hundred.
    return DecimalMark(None if used[","] or (used["."] and separator == ";") else ".")


def with_points(cells: Sequence[str], decimal: DecimalMark) -> Sequence[str]:
    """Return cells as Python writes numbers, if all are numbers; else as they are.

    A mark stands for thousands only if these cells prove it, or the user gave the other one.
    """
    marks = [mark for mark in _OTHER if all(map(_WRITTEN[mark].fullmatch, cells))]
    marked = next((cell for cell in cells if "," in cell or "." in cell), None)
    if marks == [","] != [decimal.mark]:  # such as the list of answers 1,3
        return cells
    if marks and marked and decimal.is_given:
        if decimal.mark not in marks:
            odd = next(cell for cell in cells if not _WRITTEN[_OTHER[marks[0]]].fullmatch(cell))
            raise ValueError(f"{odd!r} is no number with --decimal {decimal.mark}")
        marks = [decimal.mark]
    elif len(marks) > 1 and marked:
        if decimal.mark is None or any(_OTHER[decimal.mark] in cell for cell in cells):
            raise ValueError(
                f"in {marked!r} the mark may stand for decimals or thousands; name the decimal "
                "mark with --decimal . or --decimal ,"
            )
        marks = [decimal.mark]
    return [cell.translate(_AS_PLAIN[marks[0]]) for cell in cells] if marks else cells
