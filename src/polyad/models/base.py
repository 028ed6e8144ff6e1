"""What all estimators do alike: check options, call a `Method`, and publish its `Model`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from polyad.algebra.namespace import HostArray
from polyad.certificates.certificate import Certificate
from polyad.latent.base import Fitted, Fitting, Method, criteria
from polyad.latent.certification import certify_model
from polyad.latent.resampling import Bootstrap
from polyad.latent.selection import Candidates, learn
from polyad.models.reading import ONE_AT_A_TIME
from polyad.models.state import ABSENT, all_or_nothing, declared, saved
from polyad.runtime.arguments import (
    check_count,
    check_flag,
    check_positive,
    check_whole,
    make_generator,
)
from polyad.runtime.progress import reporter
from polyad.runtime.summaries import Summary, by_reason, first_few
from polyad.runtime.warnings import PolyadWarning, warn
from polyad.solvers.base import Run
from polyad.trust.runs import start_run

_FINDINGS = ("_certificate", "_spread", "_errors", "_rivals", "_optima")
"""What was found about the parameters, and no longer holds once one of them is assigned."""


class ModelConvergenceWarning(PolyadWarning, ConvergenceWarning):  # type: ignore[misc]
    """The last stage of a fit did not converge."""


class LatentModel(BaseEstimator, ABC):  # type: ignore[misc]
    """scikit-learn's face of a `Method` and its `Model`.

    The public attributes are the only copy of the parameters, so users may assign them.
    """

    n_components: int | str
    max_iter: int
    tol: float
    random_state: Any
    progress: bool

    _parameters: ClassVar[tuple[str, ...]]
    """The attributes that make a model. The first has a row for each component."""
    _renamed: ClassVar[Mapping[str, str]] = {}
    """The attribute of each of the model's parameters that is not its name and an underscore."""
    _derived: ClassVar[Mapping[str, str]] = {}
    """Other public attributes, with their dotted paths in the model."""
    _per_component: ClassVar[Mapping[str, str]] = {}
    _per_feature: ClassVar[Mapping[str, str]] = {}
    """The titles of the attributes of shape `(k,)`, and of those of shape `(k, d)`, in tables."""
    _takes: ClassVar[tuple[str, ...]] = ()
    """scikit-learn's input tags that hold."""

    _sums = saved("_sums")
    _kept = saved("_kept")
    _doubts = saved("doubts", default=())
    _unstable = saved("unstable", default={})
    _errors = saved("errors")
    _spread = saved("spread")
    _layout = saved("_layout", default={})
    _sklearn_output_config = saved("_sklearn_output_config", default=ABSENT)
    # These are not saved. The sample is the user's own rows.
    _sample: Any = None
    _rivals: Any = ()
    _optima: Any = None
    _certificate: Certificate | None = None
    _candidates: Candidates | None = None
    """The numbers of components that "auto" is held to, during `select_components`."""

    @abstractmethod
    def _read(self, X: Any, reset: bool, **arguments: Any) -> Any:
        """Return checked `Data`, from what `fit` takes."""

    @abstractmethod
    def _method(self) -> Method:
        """Return the checked options."""

    @abstractmethod
    def _model(self) -> Any:
        """Return the `Model` that the attributes hold."""

    def _read_batch(self, X: Any, reset: bool, **arguments: Any) -> Any:
        """Return what `Method.add_batch` takes."""
        return self._read(X, reset, **arguments)

    def _width(self) -> int | None:
        """Return the number of columns that parameters set by hand are for."""
        return int(np.shape(getattr(self, next(iter(self._per_feature))))[-1])

    def _tables(self, values: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
        """Lay out the parameters, or their error bars, which are given by attribute."""
        index = pd.RangeIndex(self.n_components_, name="component")
        columns = {title: values[name] for name, title in self._per_component.items()}
        return {"components": pd.DataFrame(columns, index)} | {
            title: self._table(values[name]) for name, title in self._per_feature.items()
        }

    def _table(self, matrix: Any, index: pd.Index | None = None) -> pd.DataFrame:
        """Return a `(k, m)` matrix, or several side by side, with a column for each component."""
        joined = np.hstack(matrix) if isinstance(matrix, list) else np.asarray(matrix)
        components = pd.RangeIndex(len(joined), name="component")
        return pd.DataFrame(joined.T, self._features() if index is None else index, components)

    def _highlights(self) -> Summary:
        """Return the lines that the command line adds to the summary of a fit."""
        return []

    def _measures(self, X: Any) -> pd.DataFrame:
        """Return what only the data can say of each component."""
        return pd.DataFrame()

    def _sample_names(self, X: Any) -> Any:
        """Return the index that names the samples of some data, if it has one."""
        return getattr(X, "index", None)

    def _features(self) -> pd.Index:
        """Return the model's words or column names, else the columns' positions."""
        if hasattr(self, "vocabulary_"):
            return pd.Index(self.vocabulary_, name="word")
        return pd.Index(
            getattr(self, "feature_names_in_", range(self.n_features_in_)), name="feature"
        )

    @property
    def certificate_(self) -> Certificate:
        """Whether the parameters are identified, and their error bars. Computed on first use."""
        if self._certificate is None:
            fitted, method = self._fitted(), self._refitting_method()
            if self._spread is None and math.isfinite(fitted.model.count):
                with reporter(self.progress, type(self).__name__) as report:
                    bootstrap = Bootstrap(
                        method, fitted, Run(np.random.default_rng(0), report=report)
                    )
                    self._spread, self._optima = bootstrap.spread(), bootstrap.optima
            certificate = certify_model(method, fitted, self._spread)
            bars = certificate.error_bars
            if bars and not vars(self).get("converged_", True):
                certificate = replace(certificate, caveat="the fit did not converge")
            self._certificate = replace(certificate, error_bars=bars and self._by_attribute(bars))
        return self._certificate

    def to_dataframes(self) -> dict[str, pd.DataFrame]:
        """Return the fitted parameters as labelled tables, by name.

        The table "components" has a row for each component, and every other a column for each.
        """
        return self._tables(self._by_attribute(self._current().parameters()))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(tags.input_tags, **dict.fromkeys(self._takes, True))
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return all(name in vars(self) for name in self._parameters)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._parameters:
            for finding in _FINDINGS:
                self.__dict__.pop(finding, None)
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        """Leave out the properties that refit, since a display reads all that is listed."""
        costly = ("certificate_", "standard_errors_") if self._certificate is None else ()
        return [name for name in object.__dir__(self) if name not in costly and hasattr(self, name)]

    def _current(self) -> Any:
        """Return the model, after completing one whose parameters were set by hand."""
        check_is_fitted(self)
        if "converged_" not in vars(self):
            self.n_components_ = len(getattr(self, self._parameters[0]))
            if (width := self._width()) is not None:
                self.n_features_in_ = width
        return self._model()

    def _fitted(self) -> Fitted:
        model = self._current()
        found = self._doubts, self._unstable, self._rivals, self._errors, self._sample
        table = vars(self).get("selection_")
        rows = () if table is None else table.reset_index().to_dict("records")
        return Fitted(model, (), *found, selection=rows)

    def _refitting_method(self) -> Method:
        """Return the method whose errors are those of the estimate at hand."""
        return self._method() if self._sums is None else self._method().for_batches()

    def _design(self) -> dict[str, Any]:
        """Return the model's fields that tell of its data, from the attributes that save them."""
        places = {name: kept.place or "" for name, kept in declared(type(self)).items()}
        own = {place: getattr(self, name) for name, place in places.items() if place.isidentifier()}
        return own | {"count": float(vars(self).get("n_samples_", math.inf))}

    @property
    def _columns(self) -> HostArray:
        """The positions of the columns that the model uses."""
        return np.arange(self.n_features_in_) if self._kept is None else np.asarray(self._kept)

    def _data(self, X: Any, **arguments: Any) -> Any:
        """Return checked data for a model that `_current` has returned."""
        with ONE_AT_A_TIME:
            return self._read(X, False, **arguments)

    def _criterion(self, name: str, X: Any, **arguments: Any) -> float:
        return float(criteria(self._current(), self._data(X, **arguments))[name])

    def _options(self) -> dict[str, Any]:
        """Return the checked fields of every `Method`."""
        check_positive(self.tol or math.nan, "tol")
        refine = check_flag(getattr(self, "refine", True), "refine")
        return {
            "max_iter": check_whole(self.max_iter, "max_iter"),
            "tol": self.tol,
            "refine": refine,
        }

    def _size(self) -> int | None:
        """Return the number of components, or None if it is to be chosen."""
        automatic = isinstance(self.n_components, str) and self.n_components == "auto"
        return None if automatic else check_count(self.n_components, "n_components")

    @all_or_nothing
    def _fit(self, X: Any, **arguments: Any) -> Self:
        k = self._size()
        self._forget()
        with ONE_AT_A_TIME:
            data = self._read(X, True, **arguments)
        method = self._method()
        k = k or (None if method.init is None else len(method.init))
        most = max(self._candidates.counts) if self._candidates else k or 1
        if data.count < most:
            cause = "" if data.count else ", since no row holds a value"
            raise ValueError(f"n_samples={data.count:g} is fewer than n_components={most}{cause}")
        with reporter(self.progress, type(self).__name__) as report:
            fitted = learn(method, data, self._candidates or k, self._run(report))
        if fitted.selection:
            self.selection_ = pd.DataFrame(fitted.selection).set_index("n_components")
        return self._publish(method, fitted)

    @all_or_nothing
    def _fit_batch(self, X: Any, **arguments: Any) -> Self:
        if (k := self._size()) is None:
            raise ValueError("partial_fit needs a number for n_components, not 'auto'")
        if self._sums is None:
            if self.__sklearn_is_fitted__():
                warn("partial_fit starts afresh: fit kept no sums for it to add to.")
            self._forget()
        with ONE_AT_A_TIME:
            batch = self._read_batch(X, self._sums is None, **arguments)
        method = self._method()
        with reporter(self.progress, type(self).__name__) as report:
            self._sums = method.add_batch(self._sums, batch, k, self._run(report))
            fitted = method.fit_sums(self._sums, k, self._run(report))
        return self._publish(method.for_batches(), fitted)

    def _run(self, report: Any) -> Fitting:
        return Fitting(start_run(self.random_state, None, None).rng, report)

    def _forget(self) -> None:
        kept_by_others = ("_layout", "_sklearn_output_config")
        private = {*declared(type(self)), *_FINDINGS, "_sample"} - set(kept_by_others)
        for name in [name for name in vars(self) if name.endswith("_") or name in private]:
            delattr(self, name)

    def _publish(self, method: Method, fitted: Fitted) -> Self:
        model, stage = fitted.model, fitted.last_stage
        places = {name: kept.place for name, kept in declared(type(self)).items() if kept.place}
        values = {
            name: attrgetter(place)(model) for name, place in {**places, **self._derived}.items()
        }
        for name, value in (self._by_attribute(model.parameters()) | values).items():
            setattr(self, name, value)
        self.n_components_, self.n_samples_ = model.n_components, model.count
        self.n_iter_, self.converged_ = stage.steps, bool(stage.converged)
        self._doubts, self._unstable = fitted.doubts, dict(fitted.unstable)
        self._errors, self._rivals, self._sample = fitted.errors, fitted.rivals, fitted.sample
        if not stage.converged:
            unfinished = f"The fit was still improving after max_iter={self.max_iter} steps."
            warn(stage.trouble or f"{unfinished} Raise max_iter or `tol`.", ModelConvergenceWarning)
        self._warn_of_columns()
        collapsed = [f"Do not interpret {text}." for text in by_reason(fitted.unstable)]
        for message in [*method.faults(model)] or [*collapsed, *fitted.doubts]:
            warn(message)
        return self

    def _warn_of_columns(self) -> None:
        if self._kept is not None and len(self._kept) < self.n_features_in_:
            listed = first_few(map(repr, self._features().delete(self._kept).tolist()))
            warn(f"Columns that are constant or follow from earlier ones were set aside: {listed}.")

    def _by_attribute(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return {self._renamed.get(name, f"{name}_"): value for name, value in parameters.items()}

    def _draw(self, n_samples: Any, random_state: Any) -> tuple[Any, HostArray]:
        """Do `sample`. The seed is the model's own unless one is given."""
        model, seed = self._current(), self.random_state if random_state is None else random_state
        samples, hidden = model.sample(check_whole(n_samples, "n_samples"), make_generator(seed))
        return samples, hidden

    def _array(self, name: str, *shape: int | None) -> HostArray:
        """Return a parameter, which may have been assigned, with a row for each component."""
        return checked_array(getattr(self, name), name, (self.n_components_, *shape))

    def _probabilities(self, name: str, *shape: int | None) -> HostArray:
        return checked_probabilities(self._array(name, *shape), name)


def checked_array(value: Any, name: str, shape: tuple[int | None, ...]) -> HostArray:
    """Return a finite array of a shape in which None is any length."""
    array = np.asarray(value, dtype=float)
    fits = all(n in (None, m) for n, m in zip(shape, array.shape, strict=False))
    if array.ndim != len(shape) or not fits:
        wanted = str(shape).replace("None", "any")
        raise ValueError(f"{name} must have the shape {wanted}, not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    return array


def checked_probabilities(array: HostArray, name: str) -> HostArray:
    """Return rows that add up to 1. They must do so within the three digits that a table prints."""
    if array.min() < 0 or not np.allclose(array.sum(axis=-1), 1, atol=0.01):
        raise ValueError(f"{name} must hold probabilities that add up to 1 along its last axis")
    return np.asarray(array / array.sum(axis=-1, keepdims=True))
