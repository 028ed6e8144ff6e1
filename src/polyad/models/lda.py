"""Latent Dirichlet allocation."""

import math
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.latent.lda.method import DirichletMethod
from polyad.latent.lda.model import DirichletTopics
from polyad.models.state import saved
from polyad.models.topic_base import TopicBase

_ALPHA0 = 1e-4, 1e4
"""Beyond these, single precision loses α beside the counts, or the moments their topics."""


class LatentDirichletAllocation(TopicBase):
    """Documents that mix topics, in shares drawn from a Dirichlet distribution.

    Likelihoods are variational lower bounds, for the words in sequence.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" takes the fewest topics that predict held-out documents about as well as any number
        does. It finds no more topics than words.
    alpha0 : float or "auto"
        The sum of the Dirichlet parameters: the smaller, the fewer topics a document mixes. "auto"
        estimates it from how often two words of a document have the same topic, or without
        refinement from the third moment.
    refine : bool
        Whether passes of collapsed variational inference follow the moment estimate.
    max_iter, tol : int, float
        The most passes, and how little one must move the topics, in total variation, to end them.
    random_state : None, int or numpy.random.Generator
    progress : bool

    Attributes
    ----------
    components_ : array of shape (k, words)
        Each row sums to 1.
    alpha_ : array of shape (k,)
        The Dirichlet parameters, in proportion to the topics' shares.
    n_components_, n_features_in_, n_samples_, n_iter_ : int
    converged_ : bool
    selection_ : DataFrame
        After "auto", a row for each number of components that was tried.
    certificate_ : Certificate

    Examples
    --------
    >>> import polyad
    >>> X, truth = polyad.datasets.make_topics(3000, 200, 4, concentration=1.0, random_state=0)
    >>> model = polyad.LatentDirichletAllocation(4, random_state=0).fit(X)
    >>> model.transform(X).shape, round(float(model.alpha_.sum()))
    ((3000, 4), 1)
    """

    _parameters = ("alpha_", "components_")
    _per_component: ClassVar = {"alpha_": "alpha"}
    _clear_directions = saved("_clear_directions", "clear_directions", math.inf)
    _is_refined = saved("is_refined", "is_refined", False)
    _is_alpha0_given = saved("is_alpha0_given", "is_alpha0_given", False)

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        alpha0: float | str = "auto",
        refine: bool = True,
        max_iter: int = 200,
        tol: float = 5e-3,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.alpha0 = alpha0
        self.refine = refine
        self.max_iter = max_iter
        self.tol = tol
        self.random_state, self.progress = random_state, progress

    def transform(self, X: Any) -> HostArray:
        """Return the `(documents, k)` expected shares of the topics."""
        return np.asarray(self._current().infer(self._data(X))[1])

    def score_samples(self, X: Any) -> HostArray:
        """Return a lower bound on each document's log-likelihood."""
        return np.asarray(self._current().log_likelihoods(self._data(X)))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1, *, random_state: Any = None) -> tuple[Any, HostArray]:
        """Return sparse counts of documents as long as those fitted, and their topics' shares.

        The seed is the model's own unless `random_state` is given.
        """
        return self._draw(n_samples, random_state)

    def _method(self) -> DirichletMethod:
        return DirichletMethod(**self._options(), alpha0=self._given_alpha0())

    def _given_alpha0(self) -> float | None:
        if isinstance(self.alpha0, str) and self.alpha0 == "auto":
            return None
        is_number = isinstance(self.alpha0, Real) and not isinstance(self.alpha0, bool)
        if not is_number or not _ALPHA0[0] <= float(self.alpha0) <= _ALPHA0[1]:
            raise ValueError(
                f"alpha0 must be 'auto' or a number from {_ALPHA0[0]:g} to {_ALPHA0[1]:,.0f}, not "
                f"{self.alpha0!r}. For one topic a document, use TopicModel"
            )
        return float(self.alpha0)

    def _model(self) -> DirichletTopics:
        return DirichletTopics(self._array("alpha_"), self._words(), **self._design())
