"""A mixture that is seen through several views with independent noise."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import array_api_compat
import numpy as np

from polyad.algebra.namespace import namespace
from polyad.data.samples import Samples
from polyad.distributions.views import GaussianViews
from polyad.latent.mixture.multiview import ViewsMethod, ViewsMixture
from polyad.models.base import checked_array
from polyad.models.mixture_base import MixtureModel
from polyad.models.reading import read_init, read_samples
from polyad.models.state import saved
from polyad.runtime.blocks import is_dask


class MultiViewMixture(MixtureModel):
    """A mixture whose three or more views are independent once the component is known.

    The moment estimate holds for any noise of mean zero. The refinement and the scores take it to
    be Gaussian, with one covariance matrix a view. NaN is a gap, and a row may lack whole views.
    The noise of a column that is mostly one value is widened, so that its few other values draw
    no component.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" minimises the BIC.
    view_sizes : sequence of int, optional
        The columns of each view, in order. None makes three views of near-equal size.
    init : array of shape (n_components, d), optional
        Rough means, with the views side by side. Component j then starts at row j, and no
        other start is tried.
    refine : bool
        Whether EM follows the moment estimate.
    max_iter, tol : int, float
        The most passes of EM over all samples, and the gain in mean log-likelihood that ends it.
    random_state : None, int or numpy.random.Generator
    progress : bool

    Attributes
    ----------
    weights_ : array of shape (k,)
    means_ : list of arrays of shape (k, d_j)
    covariances_ : list of arrays of shape (d_j, d_j)
    n_components_, n_features_in_, n_samples_, n_iter_ : int
    converged_ : bool
    selection_ : DataFrame
        After "auto", a row for each number of components that was tried.
    certificate_ : Certificate

    Examples
    --------
    >>> import polyad
    >>> X, truth = polyad.datasets.make_multiview(5000, (4, 5, 6), 8, random_state=0)
    >>> model = polyad.MultiViewMixture(8, view_sizes=(4, 5, 6), random_state=0).fit(X)
    >>> [means.shape for means in model.means_]
    [(8, 4), (8, 5), (8, 6)]
    """

    _parameters = ("weights_", "means_", "covariances_")
    _per_component: ClassVar = {"weights_": "weight"}
    _per_feature: ClassVar = {"means_": "means"}
    _kept = saved("_kept", "emission.kept")
    _complete = saved("complete", "complete", 1.0)

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        view_sizes: Sequence[int] | None = None,
        init: Any = None,
        refine: bool = True,
        max_iter: int = 500,
        tol: float = 1e-5,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.view_sizes = view_sizes
        self.init = init
        self.refine, self.max_iter, self.tol = refine, max_iter, tol
        self.random_state, self.progress = random_state, progress

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.refine)
        return tags

    def fit(self, X: Any, y: Any = None, *, labels: Any = None) -> Self:
        """Fit the views side by side. With `labels` (-1 for none), component j is label j."""
        return self._fit(X, labels=labels)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a batch to the moments. The result is the moment estimate of all batches so far."""
        return self._fit_batch(X)

    def _read(self, X: Any, reset: bool, **arguments: Any) -> Samples:
        if isinstance(X, list | tuple) and X and np.ndim(X[0]) == 2:
            raise ValueError("put the views side by side with numpy.hstack, and give view_sizes")
        return read_samples(self, X, reset, gaps=not _is_complete_on_a_device(X), **arguments)

    def _method(self) -> ViewsMethod:
        width = self.n_features_in_
        if self.view_sizes is None and width < 3:
            raise ValueError(f"three views need three columns or more, but n_features={width}")
        sizes = (
            [(width + j) // 3 for j in (2, 1, 0)] if self.view_sizes is None else self.view_sizes
        )
        is_list = np.ndim(sizes) == 1 and len(sizes) >= 3
        if not is_list or not all(isinstance(n, Integral) and int(n) > 0 for n in sizes):
            raise ValueError(f"view_sizes must list three or more positive sizes, not {sizes!r}")
        if sum(sizes) != width:
            raise ValueError(f"view_sizes add up to {sum(sizes)}, but X has {width} columns")
        return ViewsMethod(**self._options(), init=read_init(self), sizes=sizes)

    def _model(self) -> ViewsMixture:
        means = [
            checked_array(view, "each of means_", (self.n_components_, None))
            for view in self.means_
        ]
        noise = [
            checked_array(matrix, "each of covariances_", view.shape[1:] * 2)
            for matrix, view in zip(self.covariances_, means, strict=True)
        ]
        emission = GaussianViews.of(means, noise, self._columns)
        return ViewsMixture(self._probabilities("weights_"), emission, **self._design())

    def _width(self) -> int:
        return int(np.hstack(self.means_).shape[1])


def _is_complete_on_a_device(X: Any) -> bool:
    """Only rows with gaps are worth a move to the host."""
    if isinstance(X, np.ndarray) or is_dask(X) or not array_api_compat.is_array_api_obj(X):
        return False
    return bool(namespace(X).all(X == X))
