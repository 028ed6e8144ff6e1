"""Planted problems for PARAFAC2, Tucker and block terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unit_columns
from polyad.datasets.tensors import check_size, spoiled
from polyad.multiway.block_terms.model import BlockTerm, BlockTerms, check_sizes, singular_form
from polyad.multiway.parafac2.model import Parafac2
from polyad.multiway.tucker.model import Tucker, check_ranks
from polyad.runtime.arguments import check_count, check_whole, make_generator

_WIDTH, _SPACING, _TAIL = 3.0, 6, 20
"""A peak's standard deviation, the distance between peaks, and the rows beyond the outer ones."""


def make_shifted_peaks(
    samples: int,
    rank: int,
    *,
    channels: int = 40,
    shift: int = 6,
    noise: float = 0.02,
    missing: float = 0.0,
    random_state: Any = None,
) -> tuple[list[HostArray], Parafac2]:
    """Return chromatograms of overlapping peaks that shift between samples, and their model.

    Parameters
    ----------
    samples, rank : int
    channels : int
        The length of the spectra.
    shift : int
        A sample's peaks come up to this many rows early or late, and its run is up to as many
        rows longer. At 0 the slices make a tensor that CP fits.
    noise : float
        The norm of the Gaussian noise, as a share of the clean slices'.
    missing : float
        The chance that an entry is NaN.
    random_state : None, int or numpy.random.Generator

    Examples
    --------
    >>> import polyad
    >>> slices, truth = polyad.datasets.make_shifted_peaks(12, 3, random_state=0)
    >>> len(slices), slices[0].shape[1], truth.scores.shape
    (12, 40, (12, 3))
    """
    rng, rank = make_generator(random_state), check_count(rank, "rank", "")
    samples, channels = check_whole(samples, "samples"), check_whole(channels, "channels")
    if not isinstance(shift, int | np.integer) or shift < 0:
        raise ValueError(f"shift must be a whole number of 0 or more, not {shift!r}")
    centres = _TAIL + shift + _SPACING * np.arange(rank)
    length = centres[-1] + shift + _TAIL
    check_size((samples, length + shift, channels), noise, missing)
    profiles = []
    for _ in range(samples):
        times = np.arange(length + rng.integers(shift + 1)) + rng.integers(-shift, shift + 1)
        profiles.append(unit_columns(np.exp(-0.5 * ((times[:, None] - centres) / _WIDTH) ** 2))[0])
    spectra = unit_columns(rng.standard_exponential((channels, rank)) ** 2)[0]
    truth = Parafac2(rng.lognormal(0, 0.7, (samples, rank)), profiles, spectra)
    stacked = spoiled(np.concatenate(truth.to_slices()), noise, missing, rng)
    return np.split(stacked, np.cumsum([len(profile) for profile in profiles])[:-1]), truth


def make_tucker(
    shape: Sequence[int],
    ranks: Sequence[int],
    *,
    noise: float = 0.0,
    nonnegative: bool = False,
    missing: float = 0.0,
    random_state: Any = None,
) -> tuple[HostArray, Tucker]:
    """Return a tensor with a random core and random factors, and those.

    The factors are orthonormal, or nonnegative like the core. The other arguments are as for
    `make_tensor`.

    Examples
    --------
    >>> import polyad
    >>> tensor, truth = polyad.datasets.make_tucker((9, 8, 7), (4, 3, 2), random_state=0)
    >>> tensor.shape, truth.core.shape
    ((9, 8, 7), (4, 3, 2))
    """
    rng = make_generator(random_state)
    check_size(shape, noise, missing)
    ranks = check_ranks(ranks, shape)
    draw = rng.standard_exponential if nonnegative else rng.standard_normal
    factors = [draw(size) for size in zip(shape, ranks, strict=True)]
    factors = [unit_columns(f**2)[0] if nonnegative else np.linalg.qr(f)[0] for f in factors]
    truth = Tucker(draw(ranks), factors)
    return spoiled(truth.to_tensor(), noise, missing, rng), truth


def make_block_terms(
    shape: Sequence[int],
    sizes: Sequence[int],
    *,
    noise: float = 0.0,
    missing: float = 0.0,
    random_state: Any = None,
) -> tuple[HostArray, BlockTerms]:
    """Return a sum of random matrices of ranks `sizes`, each times a vector, and those terms.

    The other arguments are as for `make_tensor`.

    Examples
    --------
    >>> import polyad
    >>> tensor, truth = polyad.datasets.make_block_terms((9, 8, 4), [1, 3], random_state=0)
    >>> tensor.shape, truth.sizes
    ((9, 8, 4), (1, 3))
    """
    rng = make_generator(random_state)
    check_size(shape, noise, missing)
    draw = rng.standard_normal
    terms = [
        BlockTerm(draw((shape[0], size)), draw((shape[1], size)), draw(shape[2]))
        for size in check_sizes(sizes, shape)
    ]
    truth = BlockTerms.of([singular_form(term) for term in terms])
    return spoiled(truth.to_tensor(), noise, missing, rng), truth
