"""How the misfit of one entry is measured."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.tensors.base import Tensor
from polyad.tensors.weighted import entrywise

_HUBER_DEVIATIONS = 1.345
"""At this threshold, in standard deviations, Huber's fit is 95% efficient under Gaussian noise."""

_MEDIAN_DEVIATIONS = 0.6745
"""The median size of a standard Gaussian."""

_LEAST_THRESHOLD = 1e-9
"""Huber's threshold stays above this share of a typical entry, even in an exact fit."""

_GROSS = 30
"""An error is drawn in to this many thresholds. It pulls as hard from there, so the optimum stays
where it is, but its size no longer swamps the sums by which fits are compared. Where the model is
larger it is drawn in to that, so that a peak which the start clipped can double at each step."""

_CLIPPED_MEDIANS = 6
"""A robust start clips the entries at this many times their median size: 4 Gaussian deviations."""

_PRIOR_ANSWERS = 0.1
"""The weight of one imagined yes and one no in each slice. It keeps the log-odds finite."""


@dataclass(frozen=True)
class Loss(ABC):
    """Twice the negative log-likelihood of an entry, less its least possible value."""

    name: ClassVar[str]
    degree: ClassVar[int] = 2
    """The deviance grows with this power of the data's unit; 0 if the data has none."""
    is_least_squares: ClassVar[bool] = False
    is_reweighted: ClassVar[bool] = False
    """Whether it is minimised by least squares with weights that are renewed at each step."""
    is_poisson: ClassVar[bool] = False

    @abstractmethod
    def deviance(self, values: HostArray, model: HostArray) -> HostArray:
        """Return the deviance of each entry from the model's."""

    def slice_deviances(self, tensor: Tensor, cp: CP, mode: int) -> HostArray:
        """Return the weighted deviance of each slice along a mode from a NumPy model."""
        return tensor.slice_losses(self.deviance, cp, mode)

    def mean(self, model: HostArray) -> HostArray:
        """Return the expected value of the entries."""
        return model

    def adapted(self, tensor: Tensor, cp: CP) -> tuple["Loss", Tensor]:
        """Return the loss with the constants that suit a fit, and the tensor to measure it on."""
        return self, tensor

    @property
    def is_adapted(self) -> bool:
        """Whether `adapted` has set any constant."""
        return self != type(self)()

    def first_squares(self, values: HostArray, weights: HostArray) -> tuple[HostArray, HostArray]:
        """Return the targets and weights whose least-squares fit is a good start."""
        return values, weights

    def quadratic(
        self, values: HostArray, model: HostArray, weights: HostArray, least_curvature: float
    ) -> tuple[HostArray, HostArray]:
        """Return the targets and weights of the squares that approximate the loss at `model`."""
        return values, weights


@dataclass(frozen=True)
class Gaussian(Loss):
    """Least squares."""

    name: ClassVar[str] = "gaussian"
    is_least_squares = True

    def deviance(self, values: HostArray, model: HostArray) -> HostArray:
        return np.asarray(np.abs(values - model) ** 2)


@dataclass(frozen=True)
class Poisson(Loss):
    """Counts, of which the model is the rate."""

    name: ClassVar[str] = "poisson"
    degree = 1
    is_poisson = True

    def deviance(self, values: HostArray, model: HostArray) -> HostArray:
        tiny = np.finfo(float).smallest_normal
        logs = np.log(np.maximum(values, tiny)) - np.log(np.maximum(model, tiny))
        return np.asarray(2 * (values * logs - values + model))


@dataclass(frozen=True)
class Bernoulli(Loss):
    """Yes and no, of which the model is the log-odds.

    Each answer is taken to be the opposite one with the chance `smoothing`.
    """

    name: ClassVar[str] = "bernoulli"
    degree = 0
    is_reweighted = True
    smoothing: float = 0.0

    def deviance(self, values: HostArray, model: HostArray) -> HostArray:
        softplus = np.maximum(model, 0) + np.log1p(np.exp(-np.abs(model)))
        return np.asarray(2 * (softplus - self._smoothed(values) * model))

    def mean(self, model: HostArray) -> HostArray:
        return np.asarray(0.5 + 0.5 * np.tanh(0.5 * model))

    def adapted(self, tensor: Tensor, cp: CP) -> tuple[Loss, Tensor]:
        answers = max(tensor.observed / max(tensor.shape), 1)
        return Bernoulli(_PRIOR_ANSWERS / (answers + 2 * _PRIOR_ANSWERS)), tensor

    def first_squares(self, values: HostArray, weights: HostArray) -> tuple[HostArray, HostArray]:
        return self.quadratic(values, np.zeros_like(values), weights, 0.0)[0], weights

    def quadratic(
        self, values: HostArray, model: HostArray, weights: HostArray, least_curvature: float
    ) -> tuple[HostArray, HostArray]:
        chance = self.mean(model)
        curvature = np.maximum(chance * (1 - chance), least_curvature)
        return model + (self._smoothed(values) - chance) / curvature, curvature * weights

    def _smoothed(self, values: HostArray) -> HostArray:
        return (1 - 2 * self.smoothing) * values + self.smoothing


@dataclass(frozen=True)
class Huber(Loss):
    """Squares up to a `threshold`, and absolute values beyond, so that gross errors pull little.

    A weight is an inverse variance, so the threshold is on the residual times the weight's root.
    """

    name: ClassVar[str] = "huber"
    is_reweighted = True
    threshold: float = np.inf

    def deviance(self, values: HostArray, model: HostArray) -> HostArray:
        size = np.abs(values - model)
        clipped = np.minimum(size, self.threshold)
        return np.asarray(clipped * (2 * size - clipped))

    def slice_deviances(self, tensor: Tensor, cp: CP, mode: int) -> HostArray:
        entries = entrywise(tensor)
        residual = (entries.values - entries.model_values(cp)) * np.sqrt(entries.entry_weights)
        return entries.slice_sums(self.deviance(residual, np.zeros(1)), mode)

    def adapted(self, tensor: Tensor, cp: CP) -> tuple[Loss, Tensor]:
        """Set the threshold from the median residual, and draw in the grossest errors.

        Each parameter can make one residual zero, so that many of the smallest are left out (Hill
        and Holland, 1977).
        """
        entries = entrywise(tensor)
        model, weights = entries.model_values(cp), entries.entry_weights
        roots = np.sqrt(weights)
        residual = (entries.values - model) * roots
        sizes = np.abs(entries.where_observed(residual))
        fitted = min(int(np.count_nonzero(cp.weights)) * sum(cp.shape), len(sizes) // 2)
        middle = (len(sizes) + fitted) // 2
        deviation = np.partition(sizes, middle)[middle] / _MEDIAN_DEVIATIONS
        least = _LEAST_THRESHOLD * (np.abs(model * roots).mean() or sizes.mean())
        threshold = float(max(_HUBER_DEVIATIONS * deviation, least))
        limit = np.maximum(_GROSS * threshold, np.abs(model) * roots)
        drawn_in = np.clip(residual, -limit, limit)
        near = model + drawn_in / np.where(weights > 0, roots, 1)
        return Huber(threshold), entries.with_entries(near * (weights > 0), weights)

    def first_squares(self, values: HostArray, weights: HostArray) -> tuple[HostArray, HostArray]:
        """Clip the weights too, since a gross error in a precise entry may be a small number."""
        limit = _CLIPPED_MEDIANS * np.median(np.abs(values[values != 0]))
        return np.clip(values, -limit, limit), np.minimum(weights, np.median(weights[weights > 0]))

    def quadratic(
        self, values: HostArray, model: HostArray, weights: HostArray, least_curvature: float
    ) -> tuple[HostArray, HostArray]:
        sizes = np.abs(values - model) * np.sqrt(weights)
        return values, weights * self.threshold / np.maximum(sizes, self.threshold)


LOSSES = {loss.name: loss for loss in (Gaussian(), Poisson(), Bernoulli(), Huber())}
