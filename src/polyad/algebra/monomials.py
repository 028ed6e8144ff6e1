"""The distinct entries of a symmetric tensor: one for each sorted tuple of indices."""

import math
from functools import lru_cache

import numpy as np

from polyad.algebra.namespace import Array, HostArray, namespace


def monomial_count(size: int, degree: int) -> int:
    """Return the number of monomials of a degree in `size` variables."""
    return math.comb(size + degree - 1, degree) if degree else 1


def monomials(variables: Array, degree: int) -> Array:
    """Return all products of `degree` rows of a `(size, n)` array, in lexicographic order."""
    xp, size = namespace(variables), variables.shape[0]
    if degree == 0:
        return xp.ones_like(variables[:1, :])
    products = variables = np.ascontiguousarray(variables) if xp is np else variables
    for lower in range(1, degree):
        # The monomials with no variable below i are the last ones.
        tails = [products[-monomial_count(size - i, lower) :, :] for i in range(size)]
        if isinstance(variables, np.ndarray):
            products = np.empty((sum(map(len, tails)), variables.shape[1]), variables.dtype)
            start = 0
            for variable, tail in zip(variables, tails, strict=True):
                np.multiply(variable, tail, out=products[start : start + len(tail)])
                start += len(tail)
        else:
            products = xp.concat([variables[i, :] * tails[i] for i in range(size)], axis=0)
    return products


@lru_cache(maxsize=8)
def sorted_tuples(size: int, degree: int) -> HostArray:
    """Return the `(count, degree)` variables of each monomial, in lexicographic order."""
    if degree == 0:
        return np.zeros((1, 0), dtype=np.int64)
    lower = sorted_tuples(size, degree - 1)
    tails = [lower[-monomial_count(size - i, degree - 1) :] for i in range(size)]
    return np.column_stack([np.repeat(range(size), [*map(len, tails)]), np.vstack(tails)])


def monomial_positions(tuples: HostArray, size: int) -> HostArray:
    """Return the lexicographic position of each row of variables, given in any order."""
    place = size ** np.arange(tuples.shape[1])[::-1]
    known = sorted_tuples(size, tuples.shape[1]) @ place
    return np.asarray(np.searchsorted(known, np.sort(tuples, axis=1) @ place))


@lru_cache(maxsize=8)
def entry_monomials(size: int, degree: int) -> HostArray:
    """Return the monomial of each of the `size**degree` entries of a symmetric tensor."""
    if degree == 0:
        return np.zeros(1, dtype=np.int32)
    lower = sorted_tuples(size, degree - 1)
    extended = np.column_stack([np.repeat(lower, size, axis=0), np.tile(range(size), len(lower))])
    following = monomial_positions(extended, size).astype(np.int32).reshape(-1, size)
    return np.ravel(following[entry_monomials(size, degree - 1)])
