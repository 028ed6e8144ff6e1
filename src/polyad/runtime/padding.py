"""Matrices whose rows are whole vectors of `simd`. They can be laid out without loading Numba."""

import itertools

import numpy as np

from polyad.algebra.namespace import HostArray

WIDTH = 8


def padded(size: int) -> int:
    """Return the length of a row that holds so many numbers in whole vectors."""
    return -(-size // WIDTH) * WIDTH


def zeros(size: int, *counts: int) -> list[HostArray]:
    """Return matrices with these numbers of padded rows, which begin where the cache's lines do."""
    ends, width = list(itertools.accumulate(counts, initial=0)), padded(size)
    room = np.zeros(ends[-1] * width + WIDTH)
    first = -room.__array_interface__["data"][0] // room.itemsize % WIDTH
    rows = room[first : first + ends[-1] * width].reshape(-1, width)
    return [rows[begin:end] for begin, end in itertools.pairwise(ends)]


def widened(array: HostArray) -> HostArray:
    """Return a copy of an array, with zeros after each row."""
    (rows,) = zeros(array.shape[-1], array[..., 0].size)
    copy = rows.reshape(*array.shape[:-1], -1)
    copy[..., : array.shape[-1]] = array
    return copy
