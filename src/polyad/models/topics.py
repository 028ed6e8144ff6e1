"""A topic model with one topic a document."""

from typing import Any, ClassVar

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.latent.mixture.topics import TopicMixture, TopicsMethod
from polyad.models.mixture_base import MixtureModel
from polyad.models.topic_base import TopicBase


class TopicModel(TopicBase, MixtureModel):
    """A mixture in which each document draws all its words from one topic.

    There may be more topics than words: the moment is then of an order above 3, and documents
    need that many words. Likelihoods are those of the words in sequence.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" takes the fewest topics that predict held-out documents about as well as any number
        does.
    refine : bool
        Whether EM follows the moment estimate.
    max_iter, tol : int, float
        The most passes of EM, and the gain in a document's mean log-likelihood that ends it.
    random_state : None, int or numpy.random.Generator
    progress : bool

    Attributes
    ----------
    components_ : array of shape (k, words)
        Each row sums to 1.
    weights_ : array of shape (k,)
    n_components_, n_features_in_, n_samples_, n_iter_ : int
    converged_ : bool
    selection_ : DataFrame
        After "auto", a row for each number of components that was tried.
    certificate_ : Certificate

    Examples
    --------
    >>> import polyad
    >>> X, truth = polyad.datasets.make_topics(2000, 50, 4, random_state=0)
    >>> polyad.TopicModel(4, random_state=0).fit(X).predict(X).shape
    (2000,)
    """

    _parameters = ("weights_", "components_")
    _per_component: ClassVar = {"weights_": "weight"}

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        refine: bool = True,
        max_iter: int = 2000,
        tol: float = 1e-6,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.refine = refine
        self.max_iter = max_iter
        self.tol = tol
        self.random_state, self.progress = random_state, progress

    sample = MixtureModel.sample
    score_samples = MixtureModel.score_samples

    def transform(self, X: Any) -> HostArray:
        """Return the `(documents, k)` posterior probabilities of the topics."""
        return np.asarray(self.predict_proba(X))

    def _method(self) -> TopicsMethod:
        return TopicsMethod(**self._options())

    def _model(self) -> TopicMixture:
        return TopicMixture(self._probabilities("weights_"), self._words(), **self._design())
