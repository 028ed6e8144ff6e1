"""A CP decomposition as a scikit-learn transformer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import array_api_compat
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from polyad.algebra.cp import CP, on_host
from polyad.algebra.namespace import Array, HostArray, namespace, to_host
from polyad.certificates.certificate import Certificate
from polyad.inputs.checked import from_container
from polyad.inputs.given import given
from polyad.inputs.prepare import is_implicit
from polyad.inputs.sparse import is_sparse
from polyad.models.state import ABSENT, all_or_nothing, saved
from polyad.multiway.cp.decompose import fit_tensor
from polyad.multiway.cp.scoring import Scoring, sample_scores
from polyad.multiway.projection import STRANGE
from polyad.runtime.arguments import check_count
from polyad.runtime.blocks import is_dask
from polyad.runtime.summaries import first_few
from polyad.runtime.warnings import warn
from polyad.tensors.labelled import Axis, as_labelled


class CPDecomposition(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Decompose a tensor whose first mode is samples, and score new samples on its components.

    Parameters
    ----------
    n_components : int or "auto"
    center : mode, optional
        Subtract the mean across this mode. With 0, new samples get the means of the fitted ones.
    scale : mode, optional
        Give each slice of this mode a root mean square of 1. With 0, each sample is scaled by its
        own size; otherwise new samples get the scales of the fitted ones.
    blank : DataFrame, xarray or array, optional
        An excitation-emission matrix of pure water to subtract, as from `polyad.io.read_matrix`.
    absorbance : DataFrame, optional
        Corrects the inner-filter effect. Its index holds wavelengths, and it has a column for the
        label of each sample that is fitted or transformed, as from `polyad.io.read_spectra`.
    raman_area : "blank" or float, optional
        Convert to Raman units, by the area of the blank's Raman peak or by this number.
    path_length : float, optional
        That of the cell in which `absorbance` was measured, if not 1 cm.
    scatter : float or pair of floats, optional
        Leave out what `scatter_mask` hides at this width in nm, or at these two for Rayleigh and
        Raman scatter. The tensor must be labelled with wavelengths. Gaps in the dark corner, where
        the emission is far below the excitation, are taken as 0.
    sample_mode : mode, optional
        Give 0 for error bars that hold for a new draw of samples.
    loss, ridge, absent, nonnegative, constraints, known, symmetric, bound
        As for `decompose`.
    solver, max_time, random_state, progress
        As for `decompose`.

    Attributes
    ----------
    cp_ : CP
        A model of the tensor after centring and scaling.
    result_ : Decomposition
    n_components_, n_features_in_ : int
    certificate_ : Certificate

    Examples
    --------
    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((30, 6, 7), 3, missing=0.1, random_state=0)
    >>> polyad.CPDecomposition(3, random_state=0).fit(tensor[:20]).transform(tensor[20:]).shape
    (10, 3)
    """

    _sklearn_output_config = saved("_sklearn_output_config", default=ABSENT)

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        center: int | str | None = None,
        scale: int | str | None = None,
        blank: Any = None,
        absorbance: Any = None,
        raman_area: float | str | None = None,
        path_length: float | None = None,
        scatter: float | tuple[float, float] | None = None,
        sample_mode: int | str | None = None,
        loss: str = "gaussian",
        ridge: float | str = 0,
        absent: str = "zero",
        nonnegative: bool | Iterable[int | str] = False,
        constraints: Mapping[Any, str] | None = None,
        known: Mapping[Any, Any] | None = None,
        symmetric: bool | Sequence[Sequence[int | str]] = False,
        bound: float | None = None,
        solver: Any = "auto",
        max_time: float | None = None,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.scale = scale
        self.blank = blank
        self.absorbance = absorbance
        self.raman_area = raman_area
        self.path_length = path_length
        self.scatter = scatter
        self.sample_mode = sample_mode
        self.loss = loss
        self.ridge = ridge
        self.absent = absent
        self.nonnegative = nonnegative
        self.constraints = constraints
        self.known = known
        self.symmetric = symmetric
        self.solver = solver
        self.bound = bound
        self.max_time = max_time
        self.random_state = random_state
        self.progress = progress

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, *, mask: Any = None, weights: Any = None) -> Self:
        """Decompose a `(samples, ...)` tensor. It, `mask` and `weights` are as for `decompose`."""
        options = self.get_params(deep=False)
        rank = options.pop("n_components")
        rank = rank if rank == "auto" else check_count(rank, "n_components")
        X = self._checked(X, reset=True)
        self.result_ = fit_tensor(X, rank, mask=mask, weights=weights, **options).result
        self.cp_ = self.result_.cp
        self.n_components_ = self.result_.cp.rank
        for message in self.result_.warnings:
            warn(message)
        return self

    def fit_transform(
        self, X: Any, y: Any = None, *, mask: Any = None, weights: Any = None
    ) -> Array:
        """Fit, and return the scores of the same samples."""
        self.fit(X, mask=mask, weights=weights)
        return self._scores(X, mask, weights, warns=False)

    @property
    def certificate_(self) -> Certificate:
        """That of `result_`."""
        check_is_fitted(self)
        return self.result_.certificate

    def to_dataframes(self) -> dict[str, pd.DataFrame]:
        """Return each mode's factor by the mode's name, as `result_` does."""
        check_is_fitted(self)
        return dict(self.result_.to_dataframes())

    def transform(self, X: Any, *, mask: Any = None, weights: Any = None) -> Array:
        """Return each sample's `(k,)` scores, the components' weights included, from what it has.

        They minimise the fit's own loss, under its ridge. Entries keep the `weights` of the fit if
        all its samples had the same. A sample with nothing observed gets NaN. Labelled modes and
        slices are matched by name. A warning names the samples that the components do not explain.
        """
        check_is_fitted(self)
        return self._scores(X, mask, weights, warns=True)

    def _scores(self, X: Any, mask: Any, weights: Any, warns: bool) -> Array:
        if not hasattr(self, "result_"):  # the model was set by hand
            X, modes, order = self._checked(X, reset=False), self.nonnegative, len(self.cp_.factors)
            is_positive = 0 in np.mod(list(modes), order) if isinstance(modes, Iterable) else modes
            samples, scoring = given(X, mask, weights, self.absent), Scoring(self.loss)
            return _beside(sample_scores(self.cp_, samples, 0, scoring, is_positive).scores, X)
        result = replace(self.result_, cp=self.cp_)
        X = X if as_labelled(X) or result._selections else self._checked(X, reset=False)
        new = result._prepared(X, 0, mask, weights, self.absorbance, None)[0]
        scored = result._scored(new, 0)
        if warns and self.cp_.shape == self.result_.cp.shape:
            weights, (fitted, *_) = on_host(self.cp_)
            ratios = result._residuals(scored).misfit_ratios(scored.scores, fitted * weights)
            _warn_of_strangers(ratios, new.axes[0])
        return _beside(scored.scores, X)

    def inverse_transform(self, X: Any) -> Array:
        """Return the `(samples, ...)` tensor that `(samples, k)` scores give.

        It holds rates under `loss="poisson"`, and log-odds under "bernoulli". Centring and scaling
        are undone, except what each sample got from its own entries.
        """
        check_is_fitted(self)
        loadings, scores = on_host(self.cp_).factors[1:], to_host(X) if _is_placed(X) else X
        if np.iscomplexobj(loadings[0]):
            scores = np.atleast_2d(scores)
        else:
            scores = check_array(scores, ensure_all_finite="allow-nan")
        if scores.shape[1] != self.n_components_:
            raise ValueError(
                f"X has {scores.shape[1]} columns, but there are {self.n_components_} components"
            )
        tensor = CP(np.ones(self.n_components_), [scores, *loadings]).to_tensor()
        steps = self.result_._preprocessing if hasattr(self, "result_") else None
        return _beside(steps.undone(tensor) if steps else tensor, X)

    def _checked(self, X: Any, reset: bool) -> Any:
        """Give matrices on the host scikit-learn's checks; `decompose` checks other tensors."""
        if isinstance(X, list | tuple) and not is_implicit(X):
            X = from_container(X, "X")
        if len(getattr(X, "shape", ())) < 3 and not (_is_placed(X) and X.ndim == 2):
            return validate_data(
                self,
                X,
                reset=reset,
                accept_sparse=True,
                allow_nd=True,
                ensure_all_finite="allow-nan",
            )
        if reset:
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        return X

    @property
    def _n_features_out(self) -> int:
        return self.n_components_


def _is_placed(X: Any) -> bool:
    """Whether `X` is an array of a library with devices."""
    is_array = array_api_compat.is_array_api_obj(X) and not isinstance(X, np.ndarray | np.generic)
    return is_array and not (is_dask(X) or is_sparse(X))


def _beside(values: HostArray, X: Any) -> Array:
    """Return a result in the library and on the device of the input that it came from."""
    if not _is_placed(X):
        return values
    return namespace(X).asarray(np.ascontiguousarray(values), device=array_api_compat.device(X))


def _warn_of_strangers(ratios: HostArray, axis: Axis) -> None:
    if not len(rows := np.flatnonzero(ratios > STRANGE)):
        return
    named = first_few(map(axis.label, rows))
    warn(
        f"The components do not explain {len(rows)} of {len(ratios)} samples ({named}): the "
        f"deviance is up to {ratios.max():,.0f} times that of the fitted samples. Such a sample "
        "may hold something that those lack, and its scores may be far off. Fit a model that "
        "includes it, with another component."
    )
