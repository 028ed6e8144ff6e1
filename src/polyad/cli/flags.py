"""The options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

from typer import Option


def reading(text: str, *names: str, metavar: str | None = None) -> Any:
    """Return an option of the help's section on reading files."""
    return Option(*names, help=text, metavar=metavar, rich_help_panel="Reading the file")


def writing(text: str, *names: str, metavar: str | None = None) -> Any:
    """Return an option of the help's section on output."""
    return Option(*names, help=text, metavar=metavar, rich_help_panel="Output")


Seed: TypeAlias = Annotated[
    int | None, Option(min=0, metavar="N", help="Makes the run repeatable.")
]
Device: TypeAlias = Annotated[str | None, Option(metavar="cuda", help="Work on this torch device.")]

SampleMode: TypeAlias = Annotated[
    str | None,
    Option(metavar="MODE", help="The mode of independent samples, by its name or number from 0."),
]
Validate: TypeAlias = Annotated[
    bool, Option("--validate", help="Also fit halves apart, find outliers and check the fit.")
]

Output: TypeAlias = Annotated[
    Path | None, writing("Save the model.", "-o", "--output", metavar="MODEL.npz")
]
Tables: TypeAlias = Annotated[Path | None, writing("Write labelled CSV files here.", metavar="DIR")]
Report: TypeAlias = Annotated[Path | None, writing("Write a page to look at.", metavar="FILE.html")]
Json: TypeAlias = Annotated[bool, writing("Print one JSON object.", "--json")]


class Reading(NamedTuple):
    """An option for reading a file, and the files that it suits."""

    suits: Literal["table", "samples", "tensor", "choice", "documents", "answers"]
    kind: Any
    help: str
    metavar: str | None = None


_TEXT, _LIST, _EITHER = str | None, list[str] | None, bool | None

READING = {
    "key": Reading("table", _TEXT, "The array, sheet or type of feature to use.", "NAME"),
    "columns": Reading("table", _LIST, "Use only these columns.", "A,B"),
    "ignore": Reading("table", _LIST, "Leave out these columns.", "A,B"),
    "keep": Reading("table", _LIST, "Use these columns, though they look like ids.", "A,B"),
    "index": Reading("table", _TEXT, "The column that labels the rows.", "NAME"),
    "by": Reading("samples", _TEXT, "The column that says which sequence a row is in.", "NAME"),
    "words": Reading("samples", bool, "A text's symbols are words, not characters."),
    "wide": Reading("samples", _EITHER, "Each row is one sequence."),
    "transpose": Reading("samples", _EITHER, "Each column is a sample or a step."),
    "stop_words": Reading("documents", _TEXT, "Leave out the commonest words.", "english"),
    "tick_boxes": Reading("answers", bool, "In a column with one answer, a blank is another."),
    "value": Reading("tensor", _TEXT, "A long table's column of values; else the last.", "NAME"),
    "absent": Reading("tensor", _TEXT, "The cells that a table or file omits.", "missing|zero"),
    "count": Reading("tensor", bool, "Each row is an event to be counted."),
    "sum": Reading("tensor", bool, "Add up the rows that have the same labels."),
    "zero_based": Reading("tensor", bool, "A .tns file's indices count from 0."),
    "modes": Reading("choice", _TEXT, "Names for the modes, in their order.", "A,B,C"),
    "select": Reading(
        "choice", _LIST, "Use only these labels, or this range.", "MODE=A,B|LOW:HIGH"
    ),
    "drop": Reading("choice", _LIST, "Leave out these labels, or this range.", "MODE=A,B|LOW:HIGH"),
    "missing": Reading("table", _LIST, "Codes for a gap; age=99 is one column's.", "CODE,CODE"),
    "header": Reading("table", _EITHER, "Whether the first row holds names."),
    "separator": Reading("table", _TEXT, "One character, or 'tab'.", "CHAR"),
    "decimal": Reading("table", _TEXT, "The decimal mark.", ".|,"),
    "encoding": Reading("table", _TEXT, "Of text that is not UTF-8.", "NAME"),
    "case": Reading("table", _TEXT, "Whether Yes and yes, or 2.5 and 2.50, differ.", "keep|fold"),
}
"""By the name of the readers' argument."""

TABLE, ONLY_SAMPLES, ONLY_TENSORS, CHOICE = (
    tuple(name for name, flag in READING.items() if flag.suits == files)
    for files in ("table", "samples", "tensor", "choice")
)
TENSOR = (*TABLE, *ONLY_TENSORS)

Command: TypeAlias = Callable[..., None]


def with_reading_flags(*names: str) -> Callable[[Command], Command]:
    """Return a decorator that replaces the `**options` of a command by these reading flags."""

    def extended(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [part for part in signature.parameters.values() if part.kind != part.VAR_KEYWORD]
        added = [_parameter(name, flag) for name, flag in READING.items() if name in names]
        command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        command.__annotations__ |= {part.name: part.annotation for part in added}
        return command

    return extended


def _parameter(name: str, flag: Reading) -> inspect.Parameter:
    word = name.replace("_", "-")
    spelled = f"--{word}/--no-{word}" if flag.kind == _EITHER else f"--{word}"
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if flag.kind is bool else None,
        annotation=Annotated[flag.kind, reading(flag.help, spelled, metavar=flag.metavar)],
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


def count(text: str, flag: str) -> Any:
    """Return a whole number, or "auto"."""
    if text.lower() != "auto" and not text.lstrip("-").isdecimal():
        raise ValueError(f"{flag} must be a whole number or 'auto', not {text!r}")
    return "auto" if text.lower() == "auto" else int(text)


def mode(text: str | None) -> int | str | None:
    """Return a mode's number, or its name."""
    return int(text) if text and text.removeprefix("-").isdecimal() else text
