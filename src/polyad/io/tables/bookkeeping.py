"""Find the columns that describe a record, and measure nothing: ids, timestamps and free text."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from polyad.algebra.namespace import HostArray
from polyad.io.files import PathLike, letters_of, listing, warn_about

_ROWS = 10_000
"""The columns of a long table are judged by this many rows, taken at even steps."""

_FEWEST = 10
"""With fewer values that occur once, a column may well be answers that happen to differ."""

_ONCE = 0.75
"""The share of a column's distinct values that occur once, above which it is no set of answers.
Even an item with many rare answers, such as a country, stays near a half."""

_NEARLY_ALL = 0.9
"""The share of events whose timestamps differ: a few fall in the same second."""

_ROUNDING = 0.5
"""Times that were printed with few digits stray from even steps by up to this share of a step."""

_SURVEY_FIELDS = {
    *("startdate", "enddate", "recordeddate", "responseid", "responseset", "externalreference"),
    *("status", "ipaddress", "progress", "durationinseconds", "finished", "userlanguage"),
    *("recipientlastname", "recipientfirstname", "recipientemail", "distributionchannel"),
    *("locationlatitude", "locationlongitude", "qrecaptchascore"),
    *("respondentid", "collectorid", "emailaddress", "firstname", "lastname", "customdata1"),
    *("submitdate", "lastpage", "startlanguage", "seed", "datestamp", "token"),
}
"""What Qualtrics, SurveyMonkey and LimeSurvey record of each response, beside the answers."""

_FEWEST_SURVEY_FIELDS = 4
"""A few of those names, such as "Status" and "Progress", also occur in other tables."""

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|row_?names?|seqn|(case|resp|respondent|participant|subject|patient|user)_?id)"
    r"|^(respondent|participant|subject|patient|case|serial))$|[a-z]I[dD]$"
)
_STEP_NAME = re.compile(
    r"(?i)(^|[\W_])(t|time\w*|m?s|sec(ond)?s?|min(ute)?s?|(hour|day|week|month|year|step)s?|date"
    r"|index|row|no|nr|number|sample|frame|trial|record|obs|case|serial)($|[\W_])"
)
"""Names under which numbers that rise in even steps measure nothing."""
_TIME_NAME = re.compile(r"(?i)(^|[\W_])(date|datetime|time_?stamp)($|[\W_])")
_REMARKS_NAME = re.compile(r"(?i)(remarks?|comments?|notes)")
_TIME = re.compile(
    r"\d{1,4}([-/.])(\d{1,2}|[A-Za-z]{3})\1\d{1,4}([ T,].*)?|\d{1,2}:\d\d:\d\d.*"
    r"|(\d{1,2} [A-Z][a-z]{2,8}|[A-Z][a-z]{2,8} \d{1,2},) \d{4}.*"
)
_CODE = re.compile(r"\d{1,3}(\.\d{1,3}){3}|\d{3,}")
"""An IP address, or digits that stayed text because of their leading zeros or their length."""

_UNIX_TIMES = ((1e9, 2.2e9), (1e12, 2.2e12))
"""The years from 2001 to 2039, in seconds and in milliseconds."""

_QUANTITY = re.compile(r"[^\w#]*\d[\d.,'’\s]*([eE][-+]?\d+)?\s*\D{0,5}|[A-Z]{3} ?-?[\d,]*\.\d+")
"""A number, perhaps with a unit or a currency. It is a measurement, however badly typed."""


def bookkeeping_columns(
    table: pd.DataFrame, numeric: bool, keep: Collection[Any]
) -> dict[Any, str]:
    """Return what each such column holds, but for those in `keep`.

    In a `numeric` table, whole numbers that all differ are taken for measurements. If every column
    is of this kind, none is returned.
    """
    sample = table.iloc[:: -(-len(table) // _ROWS) or 1]
    found = _survey_fields(table.columns) | dict.fromkeys(_remarks(sample), "free text")
    for name in _suspects(sample, numeric):
        if name not in found and name not in keep and (kind := _kind(name, sample[name], numeric)):
            found[name] = kind
    found = dict.fromkeys(empty_columns(table), "empty") | found
    found = {name: found[name] for name in table.columns if name in found and name not in keep}
    return found if len(found) < table.shape[1] else {}


def empty_columns(table: pd.DataFrame) -> list[Any]:
    """Return the columns that have nothing but gaps."""
    suspects = table.loc[:, table.head(1).isna().all().to_numpy()]
    return list(suspects.columns[suspects.isna().all().to_numpy()])


def group_ids(table: pd.DataFrame) -> list[Any]:
    """Return the columns that are named as ids are, and in which several rows share a value."""
    named = (name for name in table.columns if _ID_NAME.search(str(name)))
    return [name for name in named if 1 < table[name].nunique() <= len(table) / 2]


def _remarks(table: pd.DataFrame) -> list[Any]:
    """Return the columns that are named as remarks are, and hold no numbers."""
    named = (name for name in table.columns if _REMARKS_NAME.fullmatch(str(name)))
    return [name for name in named if pd.to_numeric(table[name], errors="coerce").isna().all()]


def event_ids(events: pd.DataFrame) -> list[Any]:
    """Return the columns of a log that differ from event to event, and so can be no mode.

    A date that many events share is a mode. So is every column, if fewer than two would be left.
    """
    counts = events.nunique()
    found = list(counts.index[(counts >= _FEWEST) & (counts > _NEARLY_ALL * len(events))])
    return found if events.shape[1] - len(found) >= 2 else []


def without_columns(path: PathLike, table: pd.DataFrame, found: dict[Any, str]) -> pd.DataFrame:
    """Set columns aside, with a warning that says what each holds."""
    groups = [
        f"{listing(name for name in found if found[name] == kind)} ({kind})"
        for kind in dict.fromkeys(found.values())
    ]
    if groups:
        warn_about(path, f"set aside {'; '.join(groups)}. To use such a column, name it in --keep")
    return table.drop(columns=list(found), errors="ignore") if found else table


def without_remarks(path: PathLike, table: pd.DataFrame, keep: Collection[Any]) -> pd.DataFrame:
    """Set aside a last column of remarks, which would be taken for values."""
    found = {name: "free text" for name in _remarks(table.iloc[:, -1:]) if name not in keep}
    return without_columns(path, table, found)


def _survey_fields(names: pd.Index) -> dict[Any, str]:
    fields = {name: "the survey tool's own" for name in names if letters_of(name) in _SURVEY_FIELDS}
    typed = {name: "free text" for name in names if str(name).endswith("_TEXT")}
    return fields | typed if len(fields) >= _FEWEST_SURVEY_FIELDS else {}


def _suspects(sample: pd.DataFrame, numeric: bool) -> list[Any]:
    """Rule out most columns of numbers at once, since a table may have many thousands."""
    numbers = sample.select_dtypes("number", exclude="timedelta")
    if not numeric or len(sample) < _FEWEST:
        return list(sample.columns)
    top = numbers.head(_FEWEST).to_numpy(float, na_value=np.nan)
    rising = (top[1:] >= top[:-1]).all(axis=0) & (top[-1] > top[0])
    cleared = {n for n in numbers.columns[~rising] if not _ID_NAME.search(str(n))}
    return [n for n in sample.columns if n not in cleared or _TIME_NAME.search(str(n))]


def _kind(name: Any, column: pd.Series, numeric: bool) -> str | None:
    filled = column.dropna()
    if filled.empty or column.dtype.kind == "b":
        return None
    if column.dtype.kind in "mM":
        return "times"
    if column.dtype.kind in "iuf":
        return _kind_of_numbers(name, filled.to_numpy(float), numeric)
    counts = filled.astype(str).value_counts()
    if all(map(_TIME.fullmatch, counts.index)):
        return "times"
    once = counts.index[counts == 1]
    few_comments = len(once) == len(filled) < len(column) / _FEWEST and once.str.contains(" ").any()
    if not (few_comments or (len(once) >= _FEWEST and len(once) > _ONCE * len(counts))):
        return None
    if _mostly(once, _TIME):
        return "times"
    if _mostly(once, _QUANTITY) and not (_ID_NAME.search(str(name)) or _mostly(once, _CODE)):
        return None
    return "free text" if _mostly(once, re.compile(r"(?s)\S+\s.*")) else "ids"


def _kind_of_numbers(name: Any, values: HostArray, numeric: bool) -> str | None:
    if len(values) < _FEWEST or not np.isfinite(values).all():
        return None
    is_clock = letters_of(name) == "time" or any(a < values[0] < b for a, b in _UNIX_TIMES)
    if _TIME_NAME.search(str(name)) or (is_clock and (np.diff(values) >= 0).all()):
        return "times"
    step = (values[-1] - values[0]) / (len(values) - 1)
    line = values[0] + step * np.arange(len(values))
    if np.abs(values - line).max() < _ROUNDING * step:
        is_named = _STEP_NAME.search(str(name)) or _ID_NAME.search(str(name))
        if is_named or name == 0 or (step == 1 and values[0] in (0, 1)):
            return "row numbers or times"
        if numeric:
            raise ValueError(
                f"the column {name!r} rises in even steps, as both times and doses may; name it "
                "in --keep if it is a measurement, or else in --ignore or --index"
            )
    if (values % 1).any():
        return None
    counts = np.unique(values, return_counts=True)[1]
    if _ID_NAME.search(str(name)):  # several rows may be of one person
        return "ids" if counts.max() <= len(values) / _FEWEST else None
    return "ids" if len(counts) > _NEARLY_ALL * len(values) and not numeric else None


def _mostly(cells: pd.Index, pattern: re.Pattern[str]) -> bool:
    return sum(bool(pattern.fullmatch(cell)) for cell in cells) > len(cells) / 2
