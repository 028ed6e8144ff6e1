"""What reaches the terminal: errors as one line, warnings as they occur, and any character."""

import codecs
import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from polyad.cli.remedies import in_shell_words
from polyad.runtime.summaries import as_text, printable
from polyad.runtime.warnings import PolyadWarning

_SPELLED = {"τ": "tau", "ρ": "rho", "α": "alpha", "₀": "0", "≥": ">=", "≤": "<=", "±": "+/-"}

_BAD_INPUT = (ValueError, TypeError, OSError, ImportError, MemoryError)

_OTHER_LIBRARIES = ("torch", "dask", "distributed", "pyarrow")
"""Their errors, such as a full device or a worker that died, are the user's to act on."""


def spell_what_cannot_be_printed() -> None:
    """Let a pipe in a narrow encoding, as on Windows, take every character."""
    codecs.register_error("polyad-spell", _spell)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="polyad-spell")


def _spell(error: Any) -> tuple[str, int]:
    character = error.object[error.start]
    return _SPELLED.get(character) or ascii(character)[1:-1], error.start + 1


@contextmanager
def plain_errors(on_device: bool) -> Iterator[None]:
    """End bad input with one message and the exit status 2. A bug keeps its traceback."""
    try:
        yield
    except BrokenPipeError:
        raise
    except Exception as error:
        library = type(error).__module__.partition(".")[0]
        if on_device and isinstance(error, RuntimeError):  # torch has few classes of its own
            library = "torch"
        message = " ".join(str(error).split())
        if isinstance(error, _BAD_INPUT):
            message = message or "there is not enough memory"
        elif library in _OTHER_LIBRARIES:
            message = f"{library} failed with {type(error).__name__}: {message}"
        else:
            raise
        sys.stderr.write(f"polyad: error: {printable(in_shell_words(message))}\n")
        raise typer.Exit(2) from None


@contextmanager
def plain_warnings() -> Iterator[list[str]]:
    """Print each of polyad's warnings once, as it occurs, and yield the list of them.

    What a reader doubts is then seen before a long fit, and before an error that it explains.
    """
    messages: list[str] = []
    show_other = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if not issubclass(category, PolyadWarning):
            show_other(message, category, *place)
        elif (text := in_shell_words(str(message))) not in messages:
            messages.append(text)
            sys.stderr.write(as_text([("Warning", text)]) + "\n")

    with warnings.catch_warnings(action="always", category=PolyadWarning):
        warnings.showwarning = show  # type: ignore[assignment]
        yield messages
