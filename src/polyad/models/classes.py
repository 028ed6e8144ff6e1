"""Latent class analysis of categorical and continuous items."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from polyad.algebra.namespace import Array, HostArray
from polyad.data.answers import Answers, Form, codes_of, encode_answers, learn_answers, tally_batch
from polyad.data.categories import Tally, check_handle_unknown
from polyad.data.covariates import Variable, check_full_rank
from polyad.distributions.categorical import Items
from polyad.distributions.mixed import MixedItems
from polyad.latent.certification import NORMAL_QUANTILE
from polyad.latent.mixture.class_method import ClassesMethod
from polyad.latent.mixture.classes import Classes
from polyad.latent.mixture.regression import Regression
from polyad.latent.resampling import each_array
from polyad.models.base import checked_array, checked_probabilities
from polyad.models.class_input import read_form, read_people
from polyad.models.class_tables import odds_ratio_table, outcome_table
from polyad.models.mixture_base import MixtureModel
from polyad.models.reading import read_cells
from polyad.models.state import saved
from polyad.models.weights import read_weights

_OPTIONAL = ("means_", "variances_", "coefficients_")
"""The parameters that only a model with continuous items, or with covariates, has."""


class LatentClassModel(MixtureModel):
    """Classes within which the answers to the items are independent.

    Answers may be numbers, text or pandas categories. NaN and None are gaps, and a row with gaps
    counts for the items that it has.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" minimises the BIC.
    continuous : list, optional
        The names or positions of the items that are numbers on a scale. Within a class each is
        Gaussian, with a mean and a variance of its own.
    handle_unknown : {"error", "missing"}
        What to do with a category that is first seen after fitting.
    refine : bool
        Whether EM, from several starts, follows the moment estimate.
    max_iter, tol : int, float
        The most steps of the final EM, and the gain in mean log-likelihood that ends it.
    random_state : None, int or numpy.random.Generator
    progress : bool

    Attributes
    ----------
    weights_ : array of shape (k,)
        With covariates, the mean of the people's own shares.
    categories_ : list of arrays
        Each categorical item's categories: sorted, or in the order of an ordered category.
    probabilities_ : list of arrays of shape (k, categories of the item)
    means_, variances_ : arrays of shape (k, continuous items)
        If there are any, in the order of the columns.
    coefficients_ : array of shape (k, terms)
        With covariates, the log-odds of each class against class 0.
    coefficient_names_ : array of shape (terms,)
        "intercept", and then the covariates and their dummies.
    standard_errors_ : dict
        Those of the parameters above, by attribute and in the same shapes.
    entropy_ : float
        From 0 to 1, where every person's class is certain. NaN for one class.
    average_posteriors_ : array of shape (k, k)
        Row j is the mean posterior of the people whose likeliest class is j.
    n_parameters_ : int
    n_components_, n_features_in_, n_samples_, n_iter_ : int
    converged_ : bool
    selection_ : DataFrame
        After "auto", a row for each number of components that was tried: `log_likelihood`,
        `n_parameters`, `aic`, `bic`, `adjusted_bic`, `entropy`, `smallest_class`, `g2` and its
        `df` on the complete rows, `starts`, `starts_at_best` and `verdict`. With `survey_weight`
        it also has `design_bic`, which allows for the weights and makes the choice.
    certificate_ : Certificate

    Examples
    --------
    >>> import polyad
    >>> X, truth = polyad.datasets.make_classes(2000, 7, 3, random_state=0)
    >>> model = polyad.LatentClassModel("auto", random_state=0).fit(X)
    >>> model.n_components_, model.probabilities_[0].shape
    (3, (3, 2))
    """

    _takes = ("categorical", "allow_nan", "string")
    _derived: ClassVar = {
        "categories_": "categories",
        "n_parameters_": "n_parameters",
        "entropy_": "separation.entropy",
        "average_posteriors_": "separation.average_posteriors",
    }
    _per_component: ClassVar = {"weights_": "weight"}
    _answered = saved("_answered", "answered")
    _together = saved("_together", "together")
    _has_labels = saved("has_labels", "has_labels", default=False)
    _regression = saved("regression", "regression")
    _covariates = saved("covariates", default=())
    _continuous = saved("continuous_columns")

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        continuous: Sequence[Any] | None = None,
        handle_unknown: Literal["error", "missing"] = "error",
        refine: bool = True,
        max_iter: int = 10_000,
        tol: float = 1e-9,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.continuous, self.handle_unknown = continuous, handle_unknown
        self.refine, self.max_iter, self.tol = refine, max_iter, tol
        self.random_state, self.progress = random_state, progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        survey_weight: Any = None,
        covariates: Any = None,
        labels: Any = None,
    ) -> Self:
        """Fit `(n, items)` answers. Every other argument has a value for each row.

        Parameters
        ----------
        sample_weight : array, optional
            How many people gave each row.
        survey_weight : array, optional
            Sampling weights, on any scale. Each row is one person.
        covariates : DataFrame or array, optional
            What the classes' shares depend on, by a multinomial logit that is fitted with them. A
            column of text or of pandas categories becomes dummies against its first category. A
            row with a gap here is left out.
        labels : array, optional
            The known classes of some people, with -1 for the others. Class j is that of label j.
        """
        weights = {"sample_weight": sample_weight, "survey_weight": survey_weight}
        return self._fit(X, **weights, covariates=covariates, labels=labels)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch to the tally of distinct rows, and fit that. The result is that of `fit`."""
        return self._fit_batch(X, sample_weight=sample_weight)

    def predict(self, X: Any, *, covariates: Any = None) -> Array:
        """Return the `(n,)` most probable class of each row."""
        return self._apply(X, lambda posterior, _: posterior.argmax(axis=1), covariates=covariates)

    def predict_proba(self, X: Any, *, covariates: Any = None) -> Array:
        """Return the `(n, k)` posteriors. A row that lacks a covariate starts from `weights_`."""
        return self._apply(X, lambda posterior, _: posterior, covariates=covariates)

    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> Array:
        """Fit, and return each row's most probable class."""
        return self.fit(X, **options).predict(X, covariates=options.get("covariates"))

    def score_samples(self, X: Any, *, covariates: Any = None) -> Array:
        """Return the `(n,)` log-likelihood of each row's answers, given its covariates."""
        return self._apply(X, lambda _, scores: scores, covariates=covariates)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        survey_weight: Any = None,
        covariates: Any = None,
    ) -> float:
        """Return the mean log-likelihood of a row. One that lacks a covariate is left out."""
        weights = {"sample_weight": sample_weight, "survey_weight": survey_weight}
        return self._score(X, **weights, covariates=covariates)

    def bic(
        self,
        X: Any,
        *,
        sample_weight: Any = None,
        survey_weight: Any = None,
        covariates: Any = None,
    ) -> float:
        """Return the Bayesian information criterion. Lower is better."""
        weights = {"sample_weight": sample_weight, "survey_weight": survey_weight}
        return self._criterion("bic", X, **weights, covariates=covariates)

    def aic(
        self,
        X: Any,
        *,
        sample_weight: Any = None,
        survey_weight: Any = None,
        covariates: Any = None,
    ) -> float:
        """Return Akaike's information criterion. Lower is better."""
        weights = {"sample_weight": sample_weight, "survey_weight": survey_weight}
        return self._criterion("aic", X, **weights, covariates=covariates)

    def sample(self, n_samples: int = 1, *, random_state: Any = None) -> tuple[Any, HostArray]:
        """Return answers from the model, and the `(n_samples,)` class of each row.

        Classes are drawn by `weights_`. The seed is the model's own unless `random_state` is given.
        """
        rows, labels = super().sample(n_samples, random_state=random_state)
        categories, form = self._categories, self._form
        codes = codes_of(rows, len(categories)).T
        answers = [found[column] for found, column in zip(categories, codes, strict=True)]
        columns = zip(form.positions, [*answers, *rows.T[len(categories) :]], strict=True)
        frame = pd.DataFrame(dict(columns)).sort_index(axis=1)
        named = hasattr(self, "feature_names_in_")
        return frame.set_axis(self.feature_names_in_, axis=1) if named else frame.to_numpy(), labels

    def odds_ratios(self, reference: int = 0) -> pd.DataFrame:
        """Return the effect of each covariate on the odds of each class against a reference class.

        Returns
        -------
        DataFrame
            By class and term: `coefficient`, its robust `standard_error` and `p_value`, and the
            `odds_ratio` with the `lower` and `upper` end of its 95% interval.
        """
        regression = self._current().regression
        if not regression:
            raise ValueError("the model has no covariates; give them to fit as covariates=")
        if reference not in range(self.n_components_):
            raise ValueError(
                f"reference must be a class from 0 to {self.n_components_ - 1}, not {reference!r}"
            )
        if self._errors:
            errors = self._errors["contrasts"][reference]
        elif reference == 0:
            errors = self.standard_errors_["coefficients_"]
        else:
            raise ValueError("this model's errors come from refits, so its reference must be 0")
        return odds_ratio_table(regression.coefficients, errors, self.coefficient_names_, reference)

    def distal_outcomes(
        self, X: Any, outcomes: Any, *, sample_weight: Any = None, survey_weight: Any = None
    ) -> pd.DataFrame:
        """Return the classes' means of variables that played no part in forming them.

        This is the three-step method of Bolck, Croon and Hagenaars, which corrects for
        misclassification. The errors are robust, and include those of the classes themselves.

        Parameters
        ----------
        X, sample_weight, survey_weight
            What `fit` was given. Covariates are not needed.
        outcomes : DataFrame or array
            A row for each one of `X`. Text and pandas categories give the share of each category.
            A gap leaves the row out of that outcome.

        Returns
        -------
        DataFrame
            By outcome, category and class: `estimate`, `standard_error`, and the `lower` and
            `upper` end of the 95% interval. `wald`, `df` and `p_value` test that the outcome is the
            same in all classes.
        """
        weights = {"sample_weight": sample_weight, "survey_weight": survey_weight}
        model = self._current()
        return outcome_table(model, self._data(X, **weights, items_only=True), X, outcomes)

    def to_dataframes(self) -> dict[str, pd.DataFrame]:
        """Return the fitted parameters as labelled tables, by name.

        "components" has a row for each class. "probabilities", "means", "variances",
        "coefficients" and "average posteriors" have a column for each, and "odds ratios" is the
        table of `odds_ratios`.
        """
        tables = super().to_dataframes()
        if self._errors and "coefficients" in tables and self.n_components_ > 1:
            tables["odds ratios"] = self.odds_ratios()
        if hasattr(self, "average_posteriors_"):
            assigned = pd.RangeIndex(self.n_components_, name="likeliest")
            tables["average posteriors"] = self._table(self.average_posteriors_.T, assigned)
        return tables

    @property
    def standard_errors_(self) -> dict[str, Any]:
        """By the sandwich estimator after a refinement, else from the certificate's refits."""
        if errors := self._errors:
            return self._by_attribute({name: errors[name] for name in self._model().parameters()})
        bars = self.certificate_.error_bars
        if bars is None:
            raise AttributeError("parameters that were set by hand have no standard errors")
        return {name: each_array(lambda bar: bar / NORMAL_QUANTILE, bars[name]) for name in bars}

    @property
    def _parameters(self) -> tuple[str, ...]:  # type: ignore[override]
        return "weights_", "probabilities_", *(name for name in _OPTIONAL if name in vars(self))

    @property
    def _categories(self) -> list[HostArray]:
        given = vars(self).get("categories_") or [
            range(np.shape(p)[1]) for p in self.probabilities_
        ]
        return [*map(np.asarray, given)]

    @property
    def _terms(self) -> list[str]:
        return list(vars(self).get("coefficient_names_", ()))[1:]

    @property
    def _form(self) -> Form:
        return read_form(self._features().tolist(), self.continuous, self._continuous)

    def _read(self, X: Any, reset: bool, items_only: bool = False, **arguments: Any) -> Answers:
        check_handle_unknown(self.handle_unknown)
        cells = read_cells(self, X, reset)
        known = None if reset else [Variable(*v) for v in self._covariates if not items_only]
        people, variables = read_people(self, X, cells.count, known, **arguments)
        if not reset:
            return encode_answers(cells, self._form, people, self._categories, self.handle_unknown)
        self._continuous, self._covariates = self._form.continuous, [*map(tuple, variables)]
        data = learn_answers(cells, self._form, people)
        if variables:
            terms = [term for variable in variables for term in variable.terms]
            check_full_rank(data.covariates, terms)
            self.coefficient_names_ = np.array(["intercept", *terms], dtype=object)
        return data

    def _read_batch(self, X: Any, reset: bool, sample_weight: Any = None) -> Tally:  # type: ignore[override]
        check_handle_unknown(self.handle_unknown)
        cells = read_cells(self, X, reset)
        if self._form.continuous:
            raise ValueError("partial_fit tallies categories, so it takes no continuous items")
        self._continuous = []
        counts = read_weights(cells.count, True, sample_weight)[0]
        return tally_batch(cells, np.ones(cells.count) if counts is None else counts)

    def _method(self) -> ClassesMethod:
        return ClassesMethod(**self._options(), names=self._form.names, terms=self._terms)

    def _model(self) -> Classes:
        size, fields = self.n_features_in_, self._design()
        if self._together is None:
            fields |= {"answered": np.ones(size), "together": np.ones((size, size), dtype=bool)}
        if self._regression:
            coefficients = self._array("coefficients_", len(self.coefficient_names_))
            fields["regression"] = Regression(coefficients - coefficients[0], *self._regression[1:])
        elif "coefficients_" in vars(self):
            raise ValueError("coefficients_ can be set only in a model fitted with covariates")
        fields |= {"categories": self._categories, "names": self._form.names, "terms": self._terms}
        return Classes(self._probabilities("weights_"), self._emission(), **fields)

    def _emission(self) -> Items:
        name, size = "each of probabilities_", len(self._form.continuous)
        tables = [
            checked_probabilities(
                checked_array(table, name, (self.n_components_, len(found))), name
            )
            for table, found in zip(self.probabilities_, self._categories, strict=True)
        ]
        if not size:
            return Items(tables)
        emission = MixedItems(tables, self._array("means_", size), self._array("variances_", size))
        emission.gaussians.checked("variances_")
        return emission

    def _width(self) -> int:
        return len(self.probabilities_) + int(np.shape(vars(self).get("means_", []))[-1])

    def _tables(self, values: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
        tables, features, form = super()._tables(values), self._features(), self._form
        if form.categorical:
            items = zip(features[form.categorical], self._categories, strict=True)
            pairs = [(item, category) for item, found in items for category in found.tolist()]
            index = pd.MultiIndex.from_tuples(pairs, names=["item", "category"])
            tables["probabilities"] = self._table(values["probabilities_"], index)
        for name in ("means", "variances") if form.continuous else ():
            tables[name] = self._table(values[f"{name}_"], features[form.continuous].rename("item"))
        if "coefficients_" in values:
            terms = pd.Index(self.coefficient_names_, name="term")
            tables["coefficients"] = self._table(values["coefficients_"], terms)
        return tables
