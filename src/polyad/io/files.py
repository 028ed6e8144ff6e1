"""Open files, and replace them only when the new content is whole."""

import glob
import gzip
import importlib
import itertools
import os
import re
import secrets
import traceback
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias
from unicodedata import normalize

import numpy as np

from polyad.runtime.summaries import printable
from polyad.runtime.warnings import warn

PathLike: TypeAlias = str | os.PathLike[str]

PLAIN_TEXT = (".txt", ".dat", ".data")
"""The suffixes of text files that say nothing of what the text holds."""

HEAD = 1000
"""The first rows, from which a file is judged."""

_FEWEST_LINES, _HEAD_CHARACTERS = 30, 10**6

_DESCRIPTIONS = {
    *("readme", "notes", "about", "info", "codebook", "metadata", "legend", "instructions"),
    *("license", "licence", "metatable", "samplelog"),
}

_UNPACKERS = ("zipfile", "gzip", "numpy.lib._format", "numpy.lib.format")

_LISTED = 12
"""A message lists this many names, which fill about two lines."""


def suffix_of(path: PathLike) -> str:
    """Return the lower-case suffix, before any ".gz"."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def stem_of(path: PathLike) -> str:
    """Return a file's name without its suffix and any ".gz"."""
    return Path(Path(path).stem if is_gzipped(path) else Path(path).name).stem


def is_gzipped(path: PathLike) -> bool:
    """Whether a file's name says that it is compressed."""
    return str(path).lower().endswith(".gz")


def is_many(path: PathLike) -> bool:
    """Whether a name is a folder's, or a pattern: it has wildcards, and is no file's."""
    return os.path.isdir(path) if os.path.exists(path) else any(m in str(path) for m in "*?[")


def is_description(name: object) -> bool:
    """Whether a file or a sheet is named as those are that describe the data."""
    return letters_of(name) in _DESCRIPTIONS


def letters_of(name: object) -> str:
    """Return a name in lower case without its spaces and punctuation."""
    return "".join(filter(str.isalnum, str(name).casefold()))


def matching_files(pattern: PathLike, suffixes: Collection[str]) -> list[Path]:
    """Return the files that match a pattern, or those in a folder that have these suffixes.

    They are sorted as people count: "site2" comes before "site10".
    """
    if os.path.isdir(pattern):
        # Such names belong to the system, to Parquet writers and to open spreadsheets.
        visible = (p for p in Path(pattern).iterdir() if not p.name.startswith((".", "_", "~$")))
        paths = [path for path in visible if suffix_of(path) in suffixes]
        if notes := [path.name for path in paths if is_description(stem_of(path))]:
            warn_about(pattern, f"{listing(notes)} is passed over; a pattern such as * reads all")
            paths = [path for path in paths if path.name not in notes]
        problem = f"the folder {pattern} has no {' '.join(suffixes)} file"
    else:
        paths = [Path(name) for name in glob.glob(os.path.expanduser(pattern), recursive=True)]
        problem = f"no file matches {pattern}"
    if not (paths := [path for path in paths if path.is_file()]):
        raise FileNotFoundError(problem)
    return sorted(paths, key=lambda path: (natural_order(str(path)), path))


def sample_names(paths: Sequence[Path]) -> list[str]:
    """Name samples by their files, with their folders and suffixes where names would repeat."""
    names = [stem_of(path) for path in paths]
    if len(set(names)) < len(names):
        root = os.path.commonpath(paths)
        names = [path.relative_to(root).as_posix() for path in paths]
    return names


def natural_order(name: str) -> list[int | str]:
    """Return a key that sorts the numbers within names by their value."""
    parts = re.split(r"(\d+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def open_text(path: PathLike, encoding: str | None = None, errors: str = "strict") -> IO[str]:
    """Open a text file, gzipped if its name says so. The default is UTF-8."""
    opener: Any = gzip.open if is_gzipped(path) else open
    file: IO[str] = opener(path, "rt", encoding=encoding or "utf-8-sig", errors=errors)
    return file


def read_lines(
    path: PathLike, encoding: str | None, whole: bool = True, errors: str = "strict"
) -> list[str]:
    """Return the lines of a text file, or its head: fewer than `HEAD` if they are very long."""
    with open_text(path, encoding, errors) as file:
        lines = list(itertools.islice(file, None if whole else _FEWEST_LINES))
        lines += file.readlines(_HEAD_CHARACTERS)[: HEAD - _FEWEST_LINES]
    if "".join(lines[:2]).count("\0") > 1:  # UTF-16 can pass for UTF-8 with null characters
        raise UnicodeError
    return lines


def numbered_lines(path: PathLike, encoding: str | None) -> dict[int, str]:
    """Return the stripped lines that are not empty, by number."""
    lines = enumerate(map(str.strip, read_lines(path, encoding)), 1)
    if filled := {number: normalize("NFC", line) for number, line in lines if line}:
        return filled
    raise ValueError("the file is empty")


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn what goes wrong in reading a file into a `ValueError` that names it."""
    if not Path(path).is_file():
        problem = "is not a file" if Path(path).exists() else "does not exist"
        raise FileNotFoundError(f"{path} {problem}")
    with naming(path):
        yield


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Do what `reading` does, also for a folder or a pattern."""
    try:
        yield
    except UnicodeError:
        raise ValueError(
            f"{path} is not text in the expected encoding; save it as UTF-8, or "
            "name its encoding, such as --encoding cp1252 or --encoding utf-16"
        ) from None
    except (ValueError, LookupError) as error:
        raise ValueError(f"{path}: {str(error).strip()}") from None
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        # On a damaged file these modules raise almost anything. Elsewhere it would be a bug.
        frames = traceback.walk_tb(error.__traceback__)
        if any(frame.f_globals.get("__name__", "").startswith(_UNPACKERS) for frame, _ in frames):
            raise ValueError(f"{path} is damaged or cut short ({error})") from None
        raise


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Wrap a call to a format's library, which on a damaged file may raise almost anything."""
    try:
        yield
    except (MemoryError, ImportError, PermissionError, Warning):
        raise
    except Exception as error:
        raise ValueError(f"not a readable {kind}, or one that was cut short ({error})") from error


def optional_module(name: str, extra: str, purpose: str) -> Any:
    """Return the module `name`, which `purpose` needs, or say which extra brings it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ImportError(f"{purpose} needs {name}: install polyad's '{extra}' extra") from None


def warn_about(path: PathLike, doubt: str) -> None:
    """Warn of something that was decided about a file, or that may have been misread."""
    warn(f"{path}: {doubt}")


def warn_of_lines(path: PathLike, rows: Mapping[int, Sequence[str]]) -> None:
    """Name the lines that are left out, which are given as cells by their number."""
    if rows:
        text = " ".join(filter(None, rows[min(rows)]))[:40]
        lines = "lines" if len(rows) > 1 else "line"
        warn_about(path, f"left out {lines} {listing(rows)}, beginning {text!r}")


def listing(names: Iterable[Any]) -> str:
    """Return the first few names, quoted, for a message."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - _LISTED:,} more" if len(quoted) > _LISTED else ""
    return ", ".join(quoted[:_LISTED]) + more


def choose(found: Mapping[str, Any], likely: list[str], key: str | None, what: str) -> Any:
    """Return the member that `key` names, or the only likely one."""
    if key is None and len(likely) == 1:
        return found[likely[0]]
    if key is not None and key in found:
        return found[key]
    shapes = (f"{printable(name)} {getattr(found[name], 'shape', '')}".strip() for name in found)
    listed, problem = ", ".join(shapes), f"there is no {repr(key) if key else what}"
    problem = f"there is more than one {what}" if likely and not key else problem
    raise ValueError(f"{problem}; choose with --key from: {listed or 'nothing'}")


def refuse_options(kind: str, **options: Any) -> None:
    """Refuse the options that were given, since they mean nothing for this kind of file."""
    if given := [name for name, value in options.items() if value is not None and np.size(value)]:
        raise ValueError(f"--{given[0].replace('_', '-')} does not apply to {kind}")


def only_options(options: Mapping[str, Any], kind: str, *served: str) -> list[Any]:
    """Return the options that a kind of file takes, in this order, and refuse the others."""
    taken = {*served, "set_aside"}  # which the command line always gives
    refuse_options(kind, **{name: value for name, value in options.items() if name not in taken})
    return [options.get(name) for name in served]


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """Yield a new file that takes the place of `path` only if the block ends well."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is a folder or a device, not a file to write")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"the folder of {path} does not exist")
    # A long name is cut, so that the temporary one is still within the system's limit.
    temporary = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.part")
    try:
        with open(temporary, "xb") as file:
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
