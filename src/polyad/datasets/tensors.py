"""Planted tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unit_columns
from polyad.moments.sums import symmetrized
from polyad.runtime.arguments import check_count, make_generator
from polyad.runtime.limits import check_shape, require_memory


def make_tensor(
    shape: Sequence[int],
    rank: int,
    *,
    noise: float = 0.0,
    correlation: float = 0.0,
    spread: float = 1.0,
    symmetric: bool = False,
    nonnegative: bool = False,
    missing: float = 0.0,
    random_state: Any = None,
) -> tuple[HostArray, CP]:
    """Return a tensor with planted components, and those components.

    Parameters
    ----------
    shape : sequence of int
    rank : int
    noise : float
        The norm of the Gaussian noise, as a share of the clean tensor's.
    correlation : float
        The typical cosine between two columns of a factor, from 0 up to 1.
    spread : float
        The ratio of the first weight, which is 1, to the last.
    symmetric, nonnegative : bool
        Whether the factors are all one, and whether they have no negative entry.
    missing : float
        The chance that an entry is NaN.
    random_state : None, int or numpy.random.Generator

    Examples
    --------
    >>> import polyad
    >>> tensor, truth = polyad.datasets.make_tensor((4, 5, 6), 7, random_state=0)
    >>> tensor.shape, truth.rank
    ((4, 5, 6), 7)
    """
    shape, rng = tuple(shape), make_generator(random_state)
    check_size(shape, noise, missing)
    check_count(rank, "rank", "")
    if not (0 <= correlation < 1 and spread >= 1):
        raise ValueError("need correlation in [0, 1) and spread ≥ 1")
    if symmetric and len(set(shape)) > 1:
        raise ValueError(f"the modes of a symmetric tensor have one length, unlike {shape}")
    draw = rng.standard_exponential if nonnegative else rng.standard_normal
    factors = []
    for n in shape:
        own = unit_columns(draw((n, rank)))[0]
        shared = unit_columns(draw((n, 1)))[0]
        factors.append(unit_columns((1 - correlation) ** 0.5 * own + correlation**0.5 * shared)[0])
    factors = factors[:1] * len(shape) if symmetric else factors
    truth = CP(np.geomspace(1, 1 / spread, rank), factors)
    return spoiled(truth.to_tensor(), noise, missing, rng, symmetric), truth


def check_size(shape: Sequence[int], noise: float, missing: float) -> None:
    """Check the arguments that every planted tensor has."""
    check_shape(tuple(shape))
    require_memory(24.0 * math.prod(shape), f"shape {tuple(shape)}", "choose a smaller one")
    if not (0 <= missing < 1 and noise >= 0):
        raise ValueError("need missing in [0, 1) and noise ≥ 0")


def spoiled(
    array: HostArray,
    noise: float,
    missing: float,
    rng: np.random.Generator,
    symmetric: bool = False,
) -> HostArray:
    """Add noise and gaps, in place."""
    if noise:
        error = rng.standard_normal(array.shape)
        error = symmetrized(error) if symmetric else error
        error *= noise * np.linalg.norm(array) / np.linalg.norm(error)
        array += error
    if missing:
        array[rng.random(array.shape) < missing] = np.nan
    return array
