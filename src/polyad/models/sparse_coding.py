"""Dictionary learning with no penalty to tune."""

import math
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.latent.sources.dictionary import Dictionary, DictionaryMethod
from polyad.models.reading import read_init
from polyad.models.source_base import SourceModel
from polyad.models.state import saved
from polyad.runtime.arguments import check_whole


class SparseCoding(SourceModel):
    """Samples that each combine a few atoms of a dictionary, which may outnumber the columns.

    A code takes an atom where it explains more than noise would, or where more is left than noise
    would leave. So `inverse_transform` of `transform` removes noise.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" adds atoms while they make the codes shorter or closer. For images, where they always
        do a little, it stops at 4 d or 256. Without `refine` it counts the directions of the
        cumulant that two halves of the data agree on.
    noise_variance : float, optional
        The variance of the noise in each entry. By default it is estimated: from what the codes
        leave, or from the quietest rows where those show less.
    max_atoms : int, optional
        The most atoms in a code. By default it takes them until what is left could be noise.
    init : array of shape (n_components, d), optional
        Rough atoms. Component j is then the one that starts at row j.
    refine : bool
        True learns the atoms by coding batches of rows and refitting, in turn. False takes them
        from the fourth cumulant alone.
    max_iter, tol : int, float
        The most passes over all rows after the batches. They end when the mean squared move of the
        atoms, or the square of the share of the error that it removes, is below `tol`. The first
        limit falls with the rows beyond 100,000.
    random_state : None, int or numpy.random.Generator
    progress : bool

    Attributes
    ----------
    components_ : array of shape (k, d)
        The atoms, as unit rows.
    activity_ : array of shape (k,)
        The share of the samples that use each atom.
    kurtosis_, variances_ : array of shape (k,)
        Those of each atom's coefficient.
    noise_variance_ : float
    mean_ : array of shape (d,)
        Zero, but for the offset of a column that was set aside. The data is not centred.
    n_components_, n_features_in_, n_samples_, n_iter_ : int
    converged_ : bool
    selection_ : DataFrame
        After "auto", a row for each number of components that was tried.
    certificate_ : Certificate

    Examples
    --------
    >>> import polyad
    >>> X, truth = polyad.datasets.make_sparse_codes(20_000, 10, 15, active=2, random_state=0)
    >>> codes = polyad.SparseCoding(15, random_state=0).fit_transform(X)
    >>> round(float((codes != 0).sum(axis=1).mean()))
    2
    """

    _parameters = (
        "components_",
        "activity_",
        "variances_",
        "kurtosis_",
        "mean_",
        "noise_variance_",
    )
    _per_component: ClassVar = {
        "variances_": "variance",
        "kurtosis_": "kurtosis",
        "activity_": "activity",
    }
    _per_feature: ClassVar = {"components_": "atoms"}
    _most = saved("most", "most")
    _bounded = saved("bounded", "bounded", False)

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        noise_variance: float | None = None,
        max_atoms: int | None = None,
        init: Any = None,
        refine: bool = True,
        max_iter: int = 200,
        tol: float = 1e-5,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.n_components, self.init = n_components, init
        self.noise_variance, self.max_atoms = noise_variance, max_atoms
        self.refine, self.max_iter, self.tol = refine, max_iter, tol
        self.random_state, self.progress = random_state, progress

    def transform(self, X: Any) -> HostArray:
        """Return the `(n, k)` codes, most of whose entries are exactly zero."""
        return np.asarray(self._current().transform(self._data(X).rows))

    def _method(self) -> DictionaryMethod:
        noise, most = self.noise_variance, self.max_atoms
        if noise is not None and (
            isinstance(noise, bool)
            or not isinstance(noise, Real)
            or not 0 <= float(noise) < math.inf
        ):
            raise ValueError(f"noise_variance must be None or a number from 0, not {noise!r}")
        return DictionaryMethod(
            **self._options(),
            init=read_init(self),
            noise=None if noise is None else float(noise),
            most=None if most is None else check_whole(most, "max_atoms"),
        )

    def _model(self) -> Dictionary:
        fields = self._fields(np.transpose(self.components_), "components_.T")
        # Both arguments also hold when they are set after the fit.
        method = self._method()
        fields |= {} if method.noise is None else {"noise": method.noise}
        fields["most"] = method.most or self._most
        return Dictionary(**fields, activity=self._array("activity_"))
