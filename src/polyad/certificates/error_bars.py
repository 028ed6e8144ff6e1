"""First-order 95% error bars for a least-squares fit under independent noise of one variance."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import cg
from scipy.special import fdtri

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import hadamard
from polyad.certificates.evidence import Budget, gram
from polyad.certificates.robustness import FIRST_ORDER
from polyad.certificates.terracini import SERIAL_RANK, SINGULAR, Terracini
from polyad.runtime.threads import serial_blas
from polyad.tensors.dense import DenseTensor
from polyad.tensors.weights import Weights

CONFIDENCE = 0.95

_DRAWS = 48
"""Simulated responses to noise. They give the variance of a weight to a fifth."""

_FEWEST_STEPS = 5
_MOST_STEPS = 500
_RESPONSE_TOLERANCE = 1e-3
"""Conjugate-gradient steps for one response, which need be no better than the draws are."""

_UNDETERMINED = 0.01 / SINGULAR
"""A variance this large comes from the jitter that stands in for a zero eigenvalue."""

_TINY = float(np.finfo(float).tiny)


class ErrorBars(NamedTuple):
    """How far noise, or the draw of samples, may have moved each component, with 95% confidence.

    Attributes
    ----------
    weights : array of shape (rank,)
        Half the width of the interval around each weight.
    factors : list of arrays of shape (rank,)
        For each mode, the distance within which the true unit column lies.
    terms : array of shape (rank,)
        The same for each whole term, as a share of its weight.
    reliable : boolean array of shape (rank,)
        False where the bars may be too short. The certificate says why.
    """

    weights: HostArray
    factors: list[HostArray]
    terms: HostArray
    reliable: HostArray


def bars_of_terms(bars: ErrorBars, terms: HostArray) -> ErrorBars:
    """Return the bars of the terms at some positions."""
    factors = [radii[terms] for radii in bars.factors]
    return ErrorBars(bars.weights[terms], factors, bars.terms[terms], bars.reliable[terms])


def bars_placed_at(bars: ErrorBars, terms: HostArray, rank: int) -> ErrorBars:
    """Undo `bars_of_terms`. The other terms get infinite bars."""

    def placed(values: HostArray, blank: float = math.inf) -> HostArray:
        full = np.full(rank, blank, dtype=values.dtype)
        full[terms] = values
        return full

    factors = [placed(radii) for radii in bars.factors]
    return ErrorBars(placed(bars.weights), factors, placed(bars.terms), placed(bars.reliable, 0))


class Spread(NamedTuple):
    """The traces of each term's covariance and of its square, under noise of variance one."""

    trace: HostArray
    squares: HostArray


def spread_of(root: HostArray, draws: float) -> tuple[float, float]:
    """Return the traces of RᵀR and of its square, for a root R with a row for each draw."""
    products = gram(root if root.shape[1] < len(root) else root.T)
    trace, squares = np.trace(products).real, np.vdot(products, products).real
    # A sample covariance is less even than the true one, by a known amount.
    return trace, max(squares - trace**2 / draws, trace**2 / root.shape[1])


def radius(spread: Spread, freedom: float, draws: float = math.inf) -> HostArray:
    """Return the 95% radii of errors whose scale is known with `freedom` degrees of freedom.

    By Satterthwaite's rule a sum of squares is near a multiple of one χ². A spread that was
    estimated from `draws` errors has that many degrees of freedom in each direction.
    """
    trace = np.maximum(spread.trace, math.sqrt(_TINY))
    degrees = np.maximum(trace**2 / np.maximum(spread.squares, _TINY), 1.0)
    quantile = fdtri(degrees, np.minimum(freedom, degrees * draws), CONFIDENCE)
    return np.asarray(np.sqrt(spread.trace * quantile))


def error_bars(
    cp: CP, tangents: Terracini, deviation: float, freedom: float, budget: Budget
) -> ErrorBars | None:
    """Return the bars of a model with unit columns, or None if they are beyond the budget."""
    exact = 2 * tangents.matrix_cost <= budget.left
    root = _inverse_root(tangents) if exact else _simulated_root(tangents, budget)
    if root is None and tangents.gaps:  # approximate them by the complete tensor's, widened
        complete = Terracini(tangents.factors, tangents.symmetric)
        bars = error_bars(cp, complete, deviation, freedom, budget)
        return bars and widened(bars, inflation(tangents.gaps, tangents.factors))
    if root is None:
        budget.allows(math.inf, "the error bars")
        return None
    draws = math.inf if exact else len(root)
    weights, columns, terms = _spreads(tangents, root, draws)
    if np.iscomplexobj(root):  # each direction is two real ones, and a weight moves in one
        weights = Spread(weights.trace / 2, weights.squares / 4)
        *columns, terms = (Spread(trace, squares / 2) for trace, squares in (*columns, terms))
        freedom *= 2

    def bar(spread: Spread) -> HostArray:
        determined = spread.trace <= _UNDETERMINED
        return np.where(determined, deviation * radius(spread, freedom, draws), np.inf)

    sizes = np.abs(cp.weights)
    tied = math.sqrt(tangents.order) if tangents.symmetric else 1.0
    factors = [bar(spread) / sizes / tied for spread in columns]
    factors *= tangents.order // len(factors)
    shares = bar(terms) / sizes
    return ErrorBars(bar(weights), factors, shares, shares <= FIRST_ORDER)


def widened(bars: ErrorBars, inflations: HostArray) -> ErrorBars:
    """Return the bars of a complete tensor as those of one with gaps, given its `inflation`."""
    widening = np.sqrt(inflations)
    shares = bars.terms * widening.max(axis=0)
    factors = list(bars.factors * widening)
    return ErrorBars(bars.weights * widening.max(axis=0), factors, shares, shares <= FIRST_ORDER)


def _inverse_root(tangents: Terracini) -> HostArray:
    """Return a matrix S with SᵀS = H⁻¹, with the second S conjugated if it is complex."""
    for jitter in SINGULAR * 100.0 ** np.arange(7):
        matrix = tangents.matrix()
        matrix[np.diag_indices(tangents.size)] += jitter
        factorise, invert = scipy.linalg.get_lapack_funcs(("potrf", "trtri"), (matrix,))
        factor, failed = factorise(matrix.conj().T, lower=False, overwrite_a=True)
        if not failed:
            break
    inverse = invert(factor, lower=False, overwrite_c=True)[0]
    return np.asarray(inverse.T * math.sqrt(jitter / SINGULAR))


def _simulated_root(tangents: Terracini, budget: Budget) -> HostArray | None:
    """Return the first-order responses to random noise: rows whose Gram matrix estimates H⁻¹."""
    shape = tuple(map(len, tangents.factors))
    drawing = math.prod(shape) * (4.0 * tangents.rank + 400)
    affordable = (2 * budget.left / _DRAWS - drawing) / (2 * tangents.product_cost)
    if (steps := int(min(affordable, _MOST_STEPS))) < _FEWEST_STEPS:
        return None
    rng = np.random.default_rng(0)
    responses: list[HostArray] = []
    product = tangents.operator(tangents.product)
    rough = tangents.operator(tangents.precondition)
    with serial_blas(tangents.rank < SERIAL_RANK):
        for _ in range(_DRAWS):
            gradient = tangents.gauge(tangents.gather(_noise_gradients(tangents, rng)))
            response, failed = cg(
                product, gradient.ravel(), rtol=_RESPONSE_TOLERANCE, maxiter=steps, M=rough
            )
            if failed:
                return None
            responses.append(response)
    return np.asarray(np.array(responses) / math.sqrt(_DRAWS))


def _noise_gradients(tangents: Terracini, rng: np.random.Generator) -> list[HostArray]:
    """Return each mode's gradient for a residual of random noise with variance one."""
    noise = rng.standard_normal([len(factor) for factor in tangents.factors])
    if tangents.dtype.kind == "c":
        noise = noise * np.exp(2j * np.pi * rng.random(noise.shape))
    if tangents.gaps:
        noise *= tangents.gaps.array
    return DenseTensor(noise).mttkrps(tangents.factors)


def _spreads(
    tangents: Terracini, root: HostArray, draws: float
) -> tuple[Spread, list[Spread], Spread]:
    """Return the spread of each weight, of each block's directions, and of each whole term."""
    root = root.reshape(len(root), -1, tangents.rank)
    traces = np.zeros((len(tangents.blocks) + 2, 2, tangents.rank))
    for r in range(tangents.rank):
        responses = np.array(root[:, :, r])
        parts = [responses[:, rows] for rows in tangents.rows]
        along = [p @ f[:, r, None].conj() for p, f in zip(parts, tangents.blocks, strict=True)]
        turns = [p - a * f[:, r] for p, a, f in zip(parts, along, tangents.blocks, strict=True)]
        for row, part in enumerate([along[0], *turns, np.hstack([along[0], *turns])]):
            traces[row, :, r] = spread_of(part, draws)
    for block, (outside, normal) in enumerate(zip(tangents.outside, tangents.normals, strict=True)):
        if outside:
            variance = variances(normal)
            traces[[block + 1, -1]] += outside * np.array([variance, variance**2])
    return Spread(*traces[0]), [Spread(*pair) for pair in traces[1:-1]], Spread(*traces[-1])


def inflation(weights: Weights, factors: Sequence[HostArray]) -> HostArray:
    """Return the `(order, R)` factors by which gaps and weights raise each column's variance.

    Each row of a factor has its own normal matrix, which is exact. The coupling between the modes
    is taken to be that of the complete tensor.
    """
    grams = [gram(factor) for factor in factors]
    own = [np.atleast_2d(variances(rows)).mean(axis=0) for rows in weights.row_grams(factors)]
    return np.array([mean / variances(hadamard(grams, mode)) for mode, mean in enumerate(own)])


def variances(normals: HostArray) -> HostArray:
    """Return the diagonals of the inverses of `(..., R, R)` normal matrices."""
    inverses = np.linalg.inv(normals + SINGULAR * np.eye(normals.shape[-1]))
    return np.asarray(np.abs(np.diagonal(inverses, axis1=-2, axis2=-1)))
