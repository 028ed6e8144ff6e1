"""A mixture: weights, and one emission law for all components."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from polyad.algebra.namespace import Array, HostArray, like, namespace, to_host
from polyad.data.samples import Samples
from polyad.data.table import Table
from polyad.distributions.base import Family, shares, statistics
from polyad.latent.base import Fault, Model, closest_pair, enough_support
from polyad.latent.mixture.em import block_length, normalized
from polyad.runtime.blocks import Rows


@dataclass(frozen=True, eq=False)
class Mixture(Model):
    """`(k,)` weights and a `Distribution`. A subclass adds what identifies them."""

    weights: HostArray
    emission: Any

    coincidence: ClassVar[float] = 0.05
    """Components that are closer than this, in deviations of their noise, are one component."""

    @property
    def shares(self) -> HostArray:
        return self.weights

    @property
    def n_parameters(self) -> int:
        return len(self.weights) - 1 + int(self.emission.n_parameters)

    def parameters(self) -> dict[str, Any]:
        return {"weights": self.weights, **self.emission.parameters()}

    def in_order(self, order: HostArray) -> dict[str, Any]:
        return {"weights": self.weights[order], **self.emission.in_order(order)}

    def coordinates(self, other: Self) -> HostArray:
        return np.asarray(self.emission.coordinates(other.emission))

    def state(self, family: Family) -> HostArray:
        """Return the mixture in the form in which EM climbs."""
        return statistics(self.weights, family.expected_features(self.emission))

    def at(self, family: Family, state: HostArray) -> Self:
        """Undo `state`, and keep what is known of the data."""
        return replace(self, weights=shares(state), emission=family.distribution(state))

    def log_shares(self, block: Any) -> HostArray:
        """Return the logarithms of the shares, `(k, 1)` or `(k, n)`, before a block is seen."""
        return np.asarray(np.log(self.weights + 1e-300)[:, None])

    def evaluate(self, block: Any) -> tuple[Array, Array]:
        """Return a block's `(n, k)` posteriors and `(n,)` log-likelihoods."""
        logs = self.emission.log_densities(block).T
        odds, total, scores = normalized(logs + like(self.log_shares(block), logs))
        return (odds / total).T, scores

    def apply(self, rows: Rows, pick: Callable[[Array, Array], Array]) -> Array:
        """Return what a function makes of each row's posteriors and log-likelihood."""
        return rows.collect(lambda block: pick(*self.evaluate(block)), self._block)

    def posteriors(self, data: Table) -> Array:
        """Return the `(n, k)` probabilities of the components."""
        return self.apply(data.rows, lambda posterior, _: posterior)

    def memberships(self, data: Table) -> HostArray:
        return to_host(self.posteriors(data))

    def log_likelihoods(self, data: Table) -> HostArray:
        return to_host(self.apply(data.rows, lambda _, scores: scores))

    def log_likelihood(self, data: Table) -> float:
        weights = data.weights

        def on_block(place: slice, block: Any) -> float:
            scores = self.evaluate(block)[1]
            scores = scores if weights is None else scores * like(weights[place], scores)
            return float(namespace(scores).sum(scores))

        return data.rows.total_by_place(on_block, self._block)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Any, HostArray]:
        """Return observations, and the component of each."""
        labels = rng.choice(len(self.weights), count, p=self.weights / self.weights.sum())
        return self.emission.sample(labels, rng), labels

    def simulate(self, count: int, rng: np.random.Generator) -> Table:
        return Samples(Rows(self.sample(count, rng)[0]))

    def faults(self) -> Iterable[str]:
        distance, pair = closest_pair(self.distances(self))
        if distance < self.coincidence:
            yield Fault(
                f"Components {pair[0]} and {pair[1]} coincide, so they cannot be identified. "
                "Use fewer components.",
                pair,
            )
        elif self.weights.min() < 0.5 / self.count:
            yield Fault(
                f"Component {self.weights.argmin()} holds no samples, so it cannot be "
                "identified. Use fewer components.",
                [int(self.weights.argmin())],
            )

    @property
    def _block(self) -> int:
        return block_length(len(self.weights), 0)


def incompleteness(complete: float, count: float) -> str | None:
    """Say if the `complete` share of the rows is too small for a proof about whole rows."""
    if complete == 1 or complete * count >= enough_support(count):
        return None
    return "too few rows have all their columns, which the proof needs"
