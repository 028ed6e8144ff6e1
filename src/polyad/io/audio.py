"""Multichannel WAV files, and the short-time spectra in which voices can be separated."""

import struct
import warnings
from typing import IO

import numpy as np
import scipy.io.wavfile
from scipy.signal import ShortTimeFFT

from polyad.algebra.namespace import HostArray
from polyad.io.files import PathLike, reading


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
    with reading(path), warnings.catch_warnings(action="ignore"):  # of chunks that hold no sound
        try:
            rate, data = scipy.io.wavfile.read(path)
        except (struct.error, UnboundLocalError):
            raise EOFError("no sound was found") from None
    samples = np.column_stack([data]).astype(float)
    if data.dtype.kind in "iu":
        samples = samples / 2 ** (8 * data.itemsize - 1) - (data.dtype.kind == "u")
    return samples, int(rate)


def write_audio(signal: HostArray, rate: int, file: IO[bytes]) -> None:
    """Write one channel as 16-bit sound, turned down only if it would clip."""
    scipy.io.wavfile.write(
        file, rate, np.round(signal / max(np.abs(signal).max(), 1) * 32767).astype(np.int16)
    )


def _transform(rate: int) -> ShortTimeFFT:
    size = 2 ** max(round(np.log2(0.032 * max(rate, 1))), 4)  # about 32 ms
    return ShortTimeFFT.from_window("hann", rate, size, size // 2)


def to_spectra(samples: HostArray, rate: int) -> HostArray:
    """Return the real and the imaginary parts of every bin, as `(n, channels)` rows."""
    if len(samples) < _transform(rate).m_num:
        raise ValueError(
            f"the sound has only {len(samples)} frames, which is too short to separate"
        )
    bins = _transform(rate).stft(samples.T).reshape(samples.shape[1], -1).T
    return np.vstack([bins.real, bins.imag])


def from_spectra(rows: HostArray, rate: int, frames: int) -> HostArray:
    """Undo `to_spectra`, for any number of columns."""
    transform = _transform(rate)
    real, imaginary = np.split(rows, 2)
    bins = (real + 1j * imaginary).T.reshape(rows.shape[1], transform.f_pts, -1)
    return np.asarray(transform.istft(bins, k1=frames).T)
