"""The order of labels that have one, such as dates, when a log lists them in any."""

import re
from typing import Any

import pandas as pd

from polyad.algebra.namespace import HostArray
from polyad.io.files import natural_order
from polyad.runtime.warnings import warn

_SORTABLE = re.compile(r"\d{4}[-/]\d\d.*|\D*\d+")
"""A date that begins with its year, or a name such as "user12"."""

_DATE_FORMATS = (
    *(f"%d{mark}%m{mark}{year}" for mark in "/.-" for year in ("%Y", "%y")),
    *(f"%m{mark}%d{mark}{year}" for mark in "/-" for year in ("%Y", "%y")),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %Y", "%B %Y"),
    *("%b", "%B"),
)

_WEEK = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WEEKDAYS = {name: place for place, day in enumerate(_WEEK) for name in (day, day[:3])}


def label_order(labels: HostArray, column: Any) -> list[int] | None:
    """Return the places of dates, weekdays or numbered names in rising order; else None."""
    texts = [str(label) for label in labels]
    fitting = [f for f in _DATE_FORMATS if pd.notna(pd.to_datetime(texts[0], "coerce", format=f))]
    readings = (pd.to_datetime(texts, "coerce", format=form) for form in fitting)
    keys: list[Any] = [dates for dates in readings if not dates.hasnans]
    if all(text.casefold() in _WEEKDAYS for text in texts):
        keys = [[_WEEKDAYS[text.casefold()] for text in texts]]
    elif not keys and all(map(_SORTABLE.fullmatch, texts)):
        keys = [[*map(natural_order, texts)]]
    orders = {tuple(sorted(range(len(texts)), key=key.__getitem__)) for key in keys}
    if len(orders) > 1:
        warn(
            f"the dates of {column!r}, such as {texts[0]!r}, may have the day or the month first, "
            "so they keep the file's order; write them with the year first to have them sorted"
        )
    return list(orders.pop()) if len(orders) == 1 else None
