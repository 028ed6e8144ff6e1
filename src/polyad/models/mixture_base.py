"""The methods that every mixture model offers."""

from collections.abc import Callable
from typing import Any

from sklearn.base import DensityMixin

from polyad.algebra.namespace import Array, HostArray, namespace
from polyad.models.base import LatentModel


class MixtureModel(DensityMixin, LatentModel):  # type: ignore[misc]
    """A model in which each sample comes from one component."""

    weights_: HostArray

    def predict(self, X: Any) -> Array:
        """Return the `(n,)` most probable component of each sample."""
        return self._apply(X, lambda posterior, _: namespace(posterior).argmax(posterior, axis=1))

    def predict_proba(self, X: Any) -> Array:
        """Return the `(n, k)` posterior probabilities of the components."""
        return self._apply(X, lambda posterior, _: posterior)

    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> Array:
        """Fit, and return each sample's most probable component."""
        return self.fit(X, **options).predict(X)

    def score_samples(self, X: Any) -> Array:
        """Return the `(n,)` log-likelihood of each sample."""
        return self._apply(X, lambda _, scores: scores)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-likelihood of a sample."""
        return self._score(X)

    def bic(self, X: Any) -> float:
        """Return the Bayesian information criterion. Lower is better."""
        return self._criterion("bic", X)

    def aic(self, X: Any) -> float:
        """Return Akaike's information criterion. Lower is better."""
        return self._criterion("aic", X)

    def sample(self, n_samples: int = 1, *, random_state: Any = None) -> tuple[Any, HostArray]:
        """Return samples from the model, and the `(n_samples,)` component of each.

        The seed is the model's own unless `random_state` is given.
        """
        return self._draw(n_samples, random_state)

    def _apply(self, X: Any, pick: Callable[[Array, Array], Array], **arguments: Any) -> Array:
        return self._current().apply(self._data(X, **arguments).rows, pick)

    def _score(self, X: Any, **arguments: Any) -> float:
        model, data = self._current(), self._data(X, **arguments)
        rows = data.rows.count if data.weights is None else data.weights.sum()
        return float(model.log_likelihood(data) / rows)
