"""Fit one factor of a CP model with the others held. Each row depends on its own slice alone."""

from collections.abc import Sequence

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray, in_double, like, to_host
from polyad.solvers.losses import Loss
from polyad.tensors.base import Tensor
from polyad.tensors.weighted import entrywise

_SINGULAR = 1e-12
"""An eigenvalue of a sample's normal matrix under this share of the largest is rounding."""

_TOLERANCE, _MOST_STEPS = 1e-7, 1000
"""An iteration ends when no sample's scores move by this share of their size."""

_LEAST_CURVATURE, _HALVINGS = 1e-6, 12
"""The floor under the weights of a Newton step, and how often one that does harm is shortened."""

_PRIOR_COUNT = 1e-3
"""Imagined events of each term in a sample, so that no rate is zero."""


def best_scores(
    tensor: Tensor,
    factors: Sequence[HostArray],
    mode: int,
    loss: Loss,
    ridges: HostArray,
    nonnegative: bool = False,
    count: float = 1.0,
    tol: float = _TOLERANCE,
) -> HostArray:
    """Return the `(n_mode, R)` factor that minimises the loss plus `ridges` times its squares.

    `factors[mode]` is not used. `count` is what one event counts for in the tensor.
    """
    factors = _with(factors, mode, np.zeros((tensor.shape[mode], len(ridges))))
    if loss.is_least_squares:
        return _least_squares(tensor, factors, mode, ridges, nonnegative)
    if loss.is_reweighted:
        return _reweighted(tensor, factors, mode, ridges, nonnegative, loss, tol)
    return _expected_counts(tensor, factors, mode, ridges, _PRIOR_COUNT * count, tol)


def _with(factors: Sequence[HostArray], mode: int, scores: HostArray) -> list[HostArray]:
    return [scores if j == mode else factor for j, factor in enumerate(factors)]


def _least_squares(
    tensor: Tensor, factors: list[HostArray], mode: int, ridges: HostArray, nonnegative: bool
) -> HostArray:
    if any(map(np.iscomplexobj, factors)) and not np.iscomplexobj(to_host(tensor.prototype)):
        raise ValueError("the model is complex, so its samples must be; use astype(complex)")
    placed = [like(factor, tensor.prototype) for factor in factors]
    targets = in_double(tensor.mttkrp(placed, mode))
    normals = in_double(tensor.weights.row_gram(placed, mode)) + np.diag(ridges)
    if not nonnegative:
        # A vast ridge on one score must not make the others look like rounding.
        scales = (1 + ridges) ** -0.5
        inverses = np.linalg.pinv(normals * np.outer(scales, scales), _SINGULAR, hermitian=True)
        return np.asarray(((targets * scales)[:, None, :] @ inverses)[:, 0, :] * scales)
    from scipy.optimize import nnls  # a plain fit needs no SciPy

    roots = np.linalg.cholesky(normals + _SINGULAR * np.eye(len(ridges)))
    roots = np.broadcast_to(roots, (len(targets), *roots.shape[-2:]))
    pairs = zip(roots, targets, strict=True)
    return np.array([nnls(root.T, np.linalg.solve(root, target))[0] for root, target in pairs])


def _reweighted(
    tensor: Tensor,
    factors: list[HostArray],
    mode: int,
    ridges: HostArray,
    nonnegative: bool,
    loss: Loss,
    tol: float,
) -> HostArray:
    """Minimise each sample's deviance by reweighted least squares, halving steps that raise it."""
    entries, scores = entrywise(tensor), factors[mode]

    def model(scores: HostArray) -> CP:
        return CP(np.ones(len(ridges)), _with(factors, mode, scores))

    def costs(scores: HostArray) -> HostArray:
        return np.asarray(loss.slice_deviances(entries, model(scores), mode) + scores**2 @ ridges)

    for _ in range(_MOST_STEPS):
        values = entries.model_values(model(scores))
        targets, weights = loss.quadratic(
            entries.values, values, entries.entry_weights, _LEAST_CURVATURE
        )
        squares = entries.with_entries(targets * (weights > 0), weights)
        step = _least_squares(squares, factors, mode, ridges, nonnegative) - scores
        before = costs(scores)
        for _ in range(_HALVINGS):
            if not (is_worse := costs(scores + step) > before * (1 + _SINGULAR)).any():
                break
            step[is_worse] /= 2
        scores = scores + step
        if _is_at_rest(step, scores, tol):
            break
    return scores


def _expected_counts(
    tensor: Tensor, factors: list[HostArray], mode: int, ridges: HostArray, prior: float, tol: float
) -> HostArray:
    """Maximise each sample's Poisson likelihood by EM."""
    scores = np.ones_like(factors[mode])
    exposure = np.maximum(tensor.weights.contract(_with(factors, mode, scores), mode), _SINGULAR)
    priors = prior * factors[mode - 1].any(axis=0)
    for _ in range(_MOST_STEPS):
        counts = tensor.share_counts(_with(factors, mode, scores))[0][mode] + priors
        old, scores = scores, 2 * counts / (exposure + np.sqrt(exposure**2 + 4 * ridges * counts))
        if _is_at_rest(scores - old, scores, tol):
            break
    return scores


def _is_at_rest(step: HostArray, scores: HostArray, tol: float) -> bool:
    return bool(np.all(np.abs(step).max(axis=1) <= tol * np.abs(scores).max(axis=1)))
