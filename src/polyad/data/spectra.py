"""The short-time spectra of sound, in which voices can be separated."""

import numpy as np
from scipy.signal import ShortTimeFFT

from polyad.algebra.namespace import HostArray

_WINDOW_SECONDS = 0.032
"""Speech holds its pitch for about this long, so that each voice fills few bins of a window."""

_SHORTEST_WINDOW = 16
"""In frames: shorter windows would leave too few bins at a very low rate."""


def _transform(rate: int) -> ShortTimeFFT:
    size = max(2 ** round(np.log2(_WINDOW_SECONDS * max(rate, 1))), _SHORTEST_WINDOW)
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
