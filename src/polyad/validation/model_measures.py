"""What `validate` measures of each kind of model: agreement, held-out fit, and influence."""

import math
from functools import singledispatch
from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray, to_host
from polyad.algebra.products import unit_columns
from polyad.data.categories import MISSING
from polyad.data.columns import standardized, whitening
from polyad.data.table import COUNTING_BLOCK
from polyad.distributions.base import is_sparse
from polyad.latent.base import Model
from polyad.latent.lda.model import DirichletTopics
from polyad.latent.markov.model import Chain
from polyad.latent.mixture.model import Mixture
from polyad.latent.raters.model import Raters
from polyad.latent.sources.directions import Directions
from polyad.latent.sources.model import Sources
from polyad.latent.sources.outliers import without_outliers
from polyad.moments.hermite import Cumulant
from polyad.runtime.blocks import Rows
from polyad.tensors.dense import DenseTensor

_LARGEST_CUMULANT = 48
"""The cumulant of more dimensions is too large to form."""


@singledispatch
def memberships(model: Model, data: Any) -> HostArray:
    """Return each sample's `(n, k)` shares of the components."""
    raise NotImplementedError


@memberships.register
def _(model: Mixture | Raters, data: Any) -> HostArray:
    return to_host(model.posteriors(data))


@memberships.register
def _(model: Chain, data: Any) -> HostArray:
    return model.state_probabilities(data, True)


@memberships.register
def _(model: DirichletTopics, data: Any) -> HostArray:
    return model.infer(data)[1]


@singledispatch
def congruences(model: Model, other: Any, data: Any) -> HostArray:
    """Return the cosine of each component (a row) with each of `other`, by their samples."""
    roots = np.sqrt(_weights(data))[:, None]
    return _cosines(roots * memberships(model, data), roots * memberships(other, data))


@congruences.register
def _(model: DirichletTopics, other: Any, data: Any) -> HostArray:
    return _cosines(model.words.topics.T, other.words.topics.T)


@congruences.register
def _(model: Raters, other: Any, data: Any) -> HostArray:
    """A class is how the crowd answers it. Single tasks depend on workers with few answers."""
    own, others = model.coordinates(model), model.coordinates(other)
    mean = model.weights @ own
    return _cosines((own - mean).T, (others - mean).T) if len(own) > 1 else np.ones((1, 1))


@congruences.register
def _(model: Sources, other: Any, data: Any) -> HostArray:
    return np.abs(_cosines(model.coordinates(model).T, model.coordinates(other).T))


@singledispatch
def held_out_score(model: Model, data: Any) -> float:
    """Return how well a model fits data that it has not seen."""
    return model.log_likelihood(data) / data.count


@held_out_score.register
def _(model: Sources, data: Any) -> float:
    found = in_cumulant(model, without_outliers(data, model.n_components))
    return float(found.misfit() / (found.cumulant.norm or 1.0)) if found else math.nan


@singledispatch
def influence(model: Model, data: Any) -> tuple[HostArray, HostArray, HostArray]:
    """Return each sample's loss, the number of values behind it, and its leverage.

    A leverage is the weight of the sample in the mean of its own components.
    """
    shares = memberships(model, data)
    leverage = shares**2 @ (1 / (_weights(data) @ shares + 1e-300))
    return -model.log_likelihoods(data), data.rows.collect(_amounts, COUNTING_BLOCK), leverage


@influence.register
def _(model: Sources, data: Any) -> tuple[HostArray, HostArray, HostArray]:
    """The loss is the logarithm of the loudness. The leverage is the share of the fourth moment."""
    energy = white_rows(model, data)[0].collect(
        lambda x: np.square(to_host(x)).sum(axis=1), COUNTING_BLOCK
    )
    return np.log1p(energy), np.ones(len(energy)), energy**2 / (energy @ energy + 1e-300)


def white_rows(model: Sources, data: Any) -> tuple[Rows, HostArray]:
    """Return the rows in the leading white coordinates of their own covariance, and that map."""
    columns = data.columns(kept=model.kept)
    forward = whitening(columns.inner, model.dimension)[0]
    return standardized(data.rows, columns.mean, columns.kept, forward), forward


def in_cumulant(model: Sources, data: Any) -> Directions | None:
    """Return the model's directions with the cumulant of some data, unless that is too large."""
    if model.dimension > _LARGEST_CUMULANT:
        return None
    rows, forward = white_rows(model, data)
    vectors = unit_columns(forward.T @ model.mixing[model.kept])[0]
    cumulant = DenseTensor(to_host(Cumulant(rows).formed()))
    return Directions(vectors, cumulant, forward, np.linalg.pinv(forward), data.count)


def _weights(data: Any) -> HostArray:
    weights = getattr(data, "weights", None)
    return np.ones(data.rows.count) if weights is None else np.asarray(weights)


def _cosines(first: HostArray, second: HostArray) -> HostArray:
    return np.asarray(unit_columns(first)[0].T @ unit_columns(second)[0])


def _amounts(block: Any) -> HostArray:
    """Return the number of words, answers or values in each row."""
    if is_sparse(block):
        return np.asarray(block.sum(axis=1))
    block = to_host(block).reshape(block.shape[0], -1)
    return np.asarray(
        (block != MISSING if block.dtype.kind == "i" else block == block).sum(axis=1), float
    )
