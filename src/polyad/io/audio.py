"""Multichannel WAV files."""

import io
import warnings
from pathlib import Path
from typing import IO, Literal

import numpy as np
import scipy.io.wavfile

from polyad.algebra.namespace import HostArray
from polyad.io.files import PathLike, parsing, reading, warn_about

_UNKNOWN_LENGTH = 2**31 - 2**20
"""A program that streams sound states a length near 2³¹ or 2³² bytes, not knowing the true one."""


def read_audio(path: PathLike) -> tuple[HostArray, int]:
    """Return a WAV file's `(frames, channels)` samples, between -1 and 1, and its rate in hertz.

    Examples
    --------
    >>> import numpy as np, polyad, scipy.io.wavfile, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     scipy.io.wavfile.write(f"{folder}/quiet.wav", 8000, np.zeros((100, 3), "int16"))
    ...     samples, rate = polyad.io.read_audio(f"{folder}/quiet.wav")
    >>> samples.shape, rate
    ((100, 3), 8000)
    """
    with reading(path):
        # SciPy's warnings are of chunks without sound, or of what `_whole_frames` finds too.
        with parsing("WAV file"), warnings.catch_warnings(action="ignore"):
            content, lost = _whole_frames(Path(path).read_bytes())
            rate, data = scipy.io.wavfile.read(io.BytesIO(content))
        if lost:
            warn_about(
                path,
                f"it is truncated: {lost:,} bytes that its header promises are not there, and "
                f"only the first {len(data):,} frames are read",
            )
    samples = np.column_stack([data]).astype(float)
    if data.dtype.kind in "iu":
        samples = samples / 2 ** (8 * data.itemsize - 1) - (data.dtype.kind == "u")
    return samples, int(rate)


def _whole_frames(content: bytes) -> tuple[bytes, int]:
    """Return a file up to its last whole frame, and how many bytes of sound it lacks."""
    order: Literal["big", "little"] = "big" if content.startswith(b"RIFX") else "little"

    def number(place: int, length: int = 4) -> int:
        return int.from_bytes(content[place : place + length], order)

    at, frame = 12, 1  # each chunk has a name and a length, and is padded to an even one
    while (name := content[at : at + 4]) != b"data" and name.isascii() and name.strip(b"\0"):
        frame = number(at + 20, 2) if name == b"fmt " else frame
        at += 8 + number(at + 4) + number(at + 4) % 2
    stated, there = number(at + 4), len(content) - at - 8
    if content.startswith(b"RF64"):
        stated = number(28, 8)
    elif stated >= _UNKNOWN_LENGTH > there:
        stated = there
    kept = min(stated, there)
    return content[: at + 8 + kept - kept % frame], stated - kept


def write_audio(signal: HostArray, rate: int, file: IO[bytes]) -> None:
    """Write one channel as 16-bit sound, turned down only if it would clip."""
    levels = signal / max(np.abs(signal).max(), 1) * np.iinfo(np.int16).max
    scipy.io.wavfile.write(file, rate, np.round(levels).astype(np.int16))
