"""The methods that ICA and sparse coding both offer."""

from typing import Any, Self

import numpy as np
from array_api_compat import is_array_api_obj, is_numpy_array
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array

from polyad.algebra.namespace import Array, HostArray, cast, like, namespace, writable_kind
from polyad.data.signals import Signals
from polyad.models.base import LatentModel, checked_array
from polyad.models.reading import ONE_AT_A_TIME, read_samples
from polyad.models.state import saved
from polyad.runtime.arguments import check_channels_in_columns
from polyad.runtime.blocks import is_dask


class SourceModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, LatentModel):  # type: ignore[misc]
    """Samples that are sums of k fixed directions, with independent coefficients."""

    init: Any
    _kept = saved("_kept", "kept")
    _dimension = saved("_dimension", "dimension")
    _significance = saved("_strengths", "significance")

    def fit(self, X: Any, y: Any = None, *, labels: Any = None) -> Self:
        """Fit `(n, d)` samples. Label j (-1 for none) marks samples that source j dominates."""
        check_channels_in_columns(X)
        return self._fit(X, labels=labels)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a batch to the cumulant. The result is the moment estimate of all batches so far."""
        return self._fit_batch(X)

    def inverse_transform(self, X: Any) -> Array:
        """Return the `(n, d)` samples that `(n, k)` coefficients give, on their device."""
        model, sources = self._current(), writable_kind(X)
        is_array = is_array_api_obj(sources) and not is_dask(X)
        if on_device := is_array and not is_numpy_array(sources):
            sources = cast(sources, namespace(sources).float64)
        else:
            with ONE_AT_A_TIME:
                sources = check_array(sources, accept_sparse=True)
        if sources.ndim != 2 or sources.shape[1] != model.n_components:
            raise ValueError(
                f"X has {sources.shape[-1]} columns, but there are {model.n_components} components"
            )
        if on_device:
            return sources @ like(model.mixing.T, sources) + like(model.mean, sources)
        return np.asarray(sources @ model.mixing.T + model.mean)

    def sample(
        self, n_samples: int = 1, *, random_state: Any = None
    ) -> tuple[HostArray, HostArray]:
        """Return `(n_samples, d)` samples from the model, and their `(n_samples, k)` coefficients.

        The seed is the model's own unless `random_state` is given.
        """
        return self._draw(n_samples, random_state)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _read(self, X: Any, reset: bool, **arguments: Any) -> Signals:
        samples = read_samples(self, X, reset, **arguments)
        return Signals(samples.rows, labels=samples.labels)

    def _fields(self, mixing: Any, name: str) -> dict[str, Any]:
        """Return the fields of `Sources`, for the `(d, k)` directions of the attribute `name`."""
        k, width = self.n_components_, self.n_features_in_
        significance = np.full(k, np.inf) if self._significance is None else self._significance
        return self._design() | {
            "mixing": checked_array(mixing, name, (width, k)),
            "variances": self._array("variances_"),
            "kurtosis": self._array("kurtosis_"),
            "noise": float(self.noise_variance_),
            "mean": checked_array(self.mean_, "mean_", (width,)),
            "kept": self._columns,
            "dimension": self._dimension or width,
            "significance": significance,
        }

    def _warn_of_columns(self) -> None:
        # Fewer sources than columns, without noise, make columns dependent: that is no fault.
        if len(self._kept) != self.n_components_ or not self._model().mixing.any(axis=1).all():
            super()._warn_of_columns()
