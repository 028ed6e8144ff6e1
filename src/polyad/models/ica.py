"""Independent component analysis with any number of sources."""

from typing import Any, Literal

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaln
from sklearn.utils.validation import check_is_fitted

from polyad.algebra.blocks import Rows
from polyad.algebra.cp import CP
from polyad.algebra.monomials import monomials
from polyad.algebra.namespace import Array, HostArray, cast, like, namespace, to_host
from polyad.algebra.products import unit_columns, unpack_pairs
from polyad.models.shared.base import Outcome
from polyad.models.shared.columns import Columns, Samples, standardized, whitening
from polyad.models.shared.samples import read_samples
from polyad.models.shared.source_base import SourceModel, Sources
from polyad.moments.sums import power_block, with_ones
from polyad.solvers.auto import threads_for
from polyad.solvers.base import Problem, Run
from polyad.solvers.levenberg_marquardt import Descent
from polyad.tensors.dense import DenseTensor

SCALES = (0.8, 1.6)


class OvercompleteICA(SourceModel):
    """Independent sources of either sign of kurtosis: fewer than, as many as or more than sensors.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" counts the directions of the cumulant that two halves of the data agree on.
    unmixing : {"linear", "sparse"}
        With more sources than sensors they are no function of the data. `transform` then gives
        the best linear estimate (MMSE), or the most probable one for Laplace sources (MAP).
    init : array of shape (n_components, d), optional
        Rough mixing directions, as rows. Component j is then the one that starts at row j.
    refine : bool
        Whether to refit the directions to the curvature of the characteristic function, which
        outliers sway less than they do the cumulant.
    max_iter, tol : int, float
        The most Gauss-Newton steps of that refit, and the relative gain that ends it.
    random_state : None, int or numpy.random.Generator
    progress : bool

    Attributes
    ----------
    mixing_ : array of shape (d, k)
        Unit columns, by falling variance of the source.
    kurtosis_, variances_ : array of shape (k,)
        Each source's excess kurtosis and variance.
    mean_ : array of shape (d,)
    noise_variance_ : float
    n_components_, n_iter_, converged_, certificate_

    Examples
    --------
    >>> import polyad
    >>> X, truth = polyad.datasets.make_sources(50_000, 4, 5, random_state=0)
    >>> polyad.OvercompleteICA(5, random_state=0).fit_transform(X).shape
    (50000, 5)
    """

    _estimates = ("kurtosis_", "mixing_")

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        unmixing: Literal["linear", "sparse"] = "linear",
        init: Any = None,
        refine: bool = True,
        max_iter: int = 500,
        tol: float = 1e-5,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.n_components, self.unmixing, self.init = n_components, unmixing, init
        self.refine, self.max_iter, self.tol = refine, max_iter, tol
        self.random_state, self.progress = random_state, progress

    def _check_options(self) -> int | None:
        if self.unmixing not in ("linear", "sparse"):
            raise ValueError(f"unmixing must be 'linear' or 'sparse', not {self.unmixing!r}")
        return super()._check_options()

    def transform(self, X: Any) -> Array:
        """Return the `(n, k)` sources, by the estimate that `unmixing` names where k > d."""
        check_is_fitted(self)
        mixing, deviations = self.mixing_[self._kept], np.sqrt(self.variances_)
        white = (self._whitener.T @ mixing) * deviations
        rows = standardized(
            read_samples(self, X, reset=False), self.mean_, self._kept, self._whitener
        )

        def on_block(block: Array) -> Array:
            sparse = self.unmixing == "sparse" and white.shape[1] > len(white)
            sources = (
                _least_l1(block, like(white, block))
                if sparse
                else block @ like(np.linalg.pinv(white).T, block)
            )
            return sources * like(deviations, block)

        return rows.collect(on_block, max(2**19 // white.size, 64))

    def _refine(self, data: Samples, sources: Sources, run: Run) -> tuple[Sources, Outcome]:
        directions = sources.directions
        if len(directions) == 1:
            return sources, Outcome()
        run.say("refining on the characteristic function")
        duals = unit_columns(np.linalg.pinv(directions).T)[0]
        points = np.hstack([scale * duals for scale in SCALES])
        slices = _curvatures(self._white_rows(data, sources.forward), points)
        gram = (directions.T @ directions) ** 2 + 1e-9 * np.eye(directions.shape[1])
        loadings = np.linalg.solve(
            gram, np.einsum("ijm,ir,jr->rm", slices, directions, directions, optimize=True)
        )
        problem = Problem(DenseTensor(slices), len(gram))
        start = CP(np.ones(len(gram)), [directions, directions, loadings.T])
        descent, steps = (
            Descent(problem, start, run.quiet(), tol=self.tol, ridge=1e-3, damping=0.01),
            0,
        )
        with threads_for(problem):
            while not descent.converged and steps < self.max_iter:
                steps += bool(descent.advance(1))
        refitted = descent.model.factors[0]
        lost = (
            np.abs(descent.model.weights) < 1e-4 * problem.unit
        )  # a Gaussian source has no curvature
        return sources._replace(directions=np.where(lost, directions, refitted)), Outcome(
            descent.converged, steps
        )

    def _store(self, mixing: HostArray, columns: Columns) -> None:
        self.mixing_, self.mean_, self._whitener = mixing, columns.mean, whitening(columns.inner)[0]

    def _components(self) -> HostArray:
        return self.mixing_.T

    def _draw_sources(self, count: int, rng: np.random.Generator) -> HostArray:
        columns = [_with_kurtosis(kurtosis, count, rng) for kurtosis in self.kurtosis_]
        return np.asarray(np.column_stack(columns) * np.sqrt(self.variances_))


def _curvatures(rows: Rows, points: HostArray) -> HostArray:
    """Return `(d, d, 2m)` slices that are sums of the a_r a_rᵀ, for white rows and m points.

    They are the Hessians of log E exp(i t·x), less the one at zero, so Gaussian noise drops out.
    """
    size, count = points.shape
    placed = like(np.hstack([points, 0 * points[:, :1]]), rows.select(np.zeros(1, dtype=int)))

    def on_block(block: Array) -> Array:
        xp, phases = namespace(block), block @ placed
        waves = xp.concat([xp.cos(phases), xp.sin(phases)], axis=1)
        return cast(monomials(with_ones(block), 2) @ waves, xp.float64)

    sums = to_host(rows.total(on_block, power_block(size, 4) // 2)) / rows.count
    moments = unpack_pairs((sums[:, : count + 1] + 1j * sums[:, count + 1 :]).T, size + 1)
    values = moments[:, :1, :1]
    means = moments[:, 1:, :1] / values
    hessians = moments[:, 1:, 1:] / values - means * means.mT
    # Scale each slice by about the inverse of its noise.
    sizes = np.abs(values[:-1])
    slices = (hessians[:-1] - hessians[-1]) * sizes / np.maximum(1 - sizes**2, 1e-3)
    return np.ascontiguousarray(np.concatenate([slices.real, 0.5 * slices.imag]).T)


def _least_l1(block: Array, mixing: Array) -> Array:
    """Return the sources of least absolute sum that give each row, by reweighted least squares."""
    xp = namespace(block)
    sources = block @ xp.linalg.pinv(mixing).T
    floor = 1e-6 * xp.max(xp.abs(sources), axis=1, keepdims=True) + 1e-30
    for _ in range(25):
        weighted = mixing * (xp.abs(sources) + floor)[:, None, :]
        sources = (weighted.mT @ xp.linalg.solve(weighted @ mixing.T, block[..., None]))[..., 0]
    return sources


def _with_kurtosis(kurtosis: float, count: int, rng: np.random.Generator) -> HostArray:
    """Draw from the unit-variance exponential power law of this excess kurtosis, or nearest it."""
    signs = rng.choice([-1.0, 1.0], count)
    if kurtosis < -1.19:  # flatter than uniform: blend in a coin
        share = np.clip((-1.2 - kurtosis) / 0.8, 0, 1)
        return np.asarray(
            signs * np.where(rng.random(count) < share, 1.0, rng.uniform(0, 3**0.5, count))
        )

    def excess(h: float) -> float:
        return float(
            np.exp(gammaln(5 * h) + gammaln(h) - 2 * gammaln(3 * h)) - 3 - min(kurtosis, 1e3)
        )

    h = brentq(excess, 0.01, 6.0)
    return np.asarray(
        signs * rng.gamma(h, size=count) ** h * np.exp(0.5 * (gammaln(h) - gammaln(3 * h)))
    )
