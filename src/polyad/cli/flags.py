"""What a flag is, those that several commands share, and how their values are read."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

REQUIRED: Any = ...


class Option(NamedTuple):
    """An option of a command. The name under which a command lists it gives its spelling.

    Attributes
    ----------
    metavar : str or None
        What the help shows for its value. None makes it a switch.
    kind : type
        That of its value. A switch of the kind `EITHER` has a second form, with "no-".
    spellings : tuple of str
        In place of the one that follows from its name.
    least : int or None
        Its lowest value.
    """

    help: str
    metavar: str | None = None
    kind: Any = str
    default: Any = None
    spellings: tuple[str, ...] = ()
    least: int | None = None
    panel: str | None = None


Options = dict[str, Option]

EITHER = bool | None


def in_panel(title: str, **flags: Option) -> Options:
    """Return flags that the help shows together."""
    return {name: flag._replace(panel=title) for name, flag in flags.items()}


def reading(**flags: Option) -> Options:
    """Return flags for reading a file, by the names of the readers' arguments."""
    return in_panel("Reading the file", **flags)


def spelled(name: str) -> str:
    """Return a name as a flag."""
    return f"--{name.replace('_', '-')}"


TABLE = reading(
    key=Option("The array, sheet or type of feature to use.", "NAME"),
    columns=Option("Use only these columns.", "A,B", list[str]),
    ignore=Option("Leave out these columns.", "A,B", list[str]),
    keep=Option("Use these columns, though they look like ids.", "A,B", list[str]),
    index=Option("The column that labels the rows.", "NAME"),
    missing=Option("Codes for a gap; age=99 is one column's.", "CODE,CODE", list[str]),
    header=Option("Whether the first row holds names.", kind=EITHER),
    separator=Option("One character, or 'tab'.", "CHAR"),
    decimal=Option("The decimal mark.", ".|,"),
    encoding=Option("Of text that is not UTF-8.", "NAME"),
    case=Option("Whether Yes and yes, or 2.5 and 2.50, differ.", "keep|fold"),
)
ONLY_SAMPLES = reading(
    by=Option("The column that says which sequence a row is in.", "NAME"),
    words=Option("A text's symbols are words, not characters."),
    wide=Option("Each row is one sequence.", kind=EITHER),
    transpose=Option("Each column is a sample or a step.", kind=EITHER),
)
ONLY_TENSORS = reading(
    value=Option("A long table's column of values; else the last.", "NAME"),
    absent=Option("The cells that a table or file omits.", "missing|zero"),
    count=Option("Each row is an event to be counted."),
    sum=Option("Add up the rows that have the same labels."),
    zero_based=Option("A .tns file's indices count from 0."),
)
TENSOR = TABLE | ONLY_TENSORS
CHOICE = reading(
    modes=Option("Names for the modes, in their order.", "A,B,C"),
    select=Option("Use only these labels, or this range.", "MODE=A,B|LOW:HIGH", list[str]),
    drop=Option("Leave out these labels, or this range.", "MODE=A,B|LOW:HIGH", list[str]),
)
CORRECTIONS = in_panel(
    "Fluorescence",
    blank=Option("A matrix of pure water, to subtract.", "FILE", Path),
    absorbance=Option("The samples' spectra, to correct the inner filter.", "FILE|DIR", Path),
)


def given(flags: dict[str, Any], *names: str) -> dict[str, Any]:
    """Return those of the named options that the user set."""
    return {
        name: value
        for name in names
        if (value := flags.get(name)) is not None
        and value not in ((), [])
        and (value is not False or name == "header")
    }


def run_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that every call which fits takes."""
    return {"random_state": flags["random_state"], "progress": sys.stderr.isatty()}


def count(text: str, flag: str) -> Any:
    """Return a whole number, or "auto"."""
    if text.lower() != "auto" and not text.lstrip("-").isdecimal():
        raise ValueError(f"{flag} must be a whole number or 'auto', not {text!r}")
    return "auto" if text.lower() == "auto" else int(text)


def mode(text: str | None) -> int | str | None:
    """Return a mode's number, or its name."""
    text = text and text.strip()
    return int(text) if text and text.removeprefix("-").isdecimal() else text
