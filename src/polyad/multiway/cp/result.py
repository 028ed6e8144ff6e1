"""What `decompose` returns."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP, on_host
from polyad.algebra.namespace import HostArray, epsilon
from polyad.multiway.cp.preprocessing import Preprocessing
from polyad.runtime.summaries import Summary, abridged, as_html, as_text
from polyad.solvers.base import Stage, Status
from polyad.tensors.labelled import Axis

if TYPE_CHECKING:
    import pandas as pd

    from polyad.certificates.assessment import Misfit
    from polyad.certificates.certificate import Certificate

_UNTESTED = "the residual was not tested when this result was saved. Give certify the tensor"

_QUICK_RANK, _QUICK_GAPS = 10, 10**5
"""Up to this rank, and this many entries if there are gaps, a certificate takes a moment."""


class Evidence(NamedTuple):
    """What a fit's certificate needs to know of the data, so that the data need not be kept."""

    error: float
    """The norm of the residual over the observed entries."""
    mask: HostArray | None = None
    caveat: str = ""
    """Why first-order error bars may be wrong for this fit, if they may."""
    no_bars: str = ""
    """Why there can be none at all."""
    is_tested: bool = False
    """Whether the residual was tested. In a file of version 1 it was not."""
    doubts: dict[int, str] | None = None
    """The components that a check has found unstable, with the reasons."""
    rivals: tuple[tuple[CP, float], ...] = ()
    """Other optima that fit about as well, with their relative errors."""
    sample_bars: tuple[Any, ...] | None = None
    """The fields of the `ErrorBars` that come from the variation between samples."""
    entry_bars: list[HostArray] | None = None
    weights: HostArray | None = None
    """The caller's, which broadcast to the tensor. Those of listed entries are left empty."""
    freedom: int | None = None
    inflation: HostArray | None = None
    """As in `Misfit`."""


class Scoring(NamedTuple):
    """The objective of a fit in the caller's units, under which new samples are scored."""

    loss: str = "gaussian"
    constant: float | None = None
    """Huber's threshold, or the smoothing of yes and no."""
    penalty: float = 0.0
    weights: HostArray | None = None
    """The weights of the entries, if all samples had the same."""
    typical_weight: float | None = None
    """The weight at which `constant` is the threshold. None is the median of those scored."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Decomposition:
    """A fitted CP model, with how it was found. Printing it gives a summary, with the verdict.

    Attributes
    ----------
    cp : CP
        Unit columns, and weights in falling order of size. The row of a slice that was never
        observed is NaN. The columns of a "simplex" mode are then scaled to a sum of 1.
    relative_error : float
        The norm of the residual over that of the data, on the observed entries. For an implicit
        moment it is an estimate, good to about a tenth. Weights play no part in it, and under
        `loss="bernoulli"` the residual is that from the fitted probabilities.
    loss : float
        The mean deviance of an observed entry, times its weight: under least squares, the mean
        squared residual. It is NaN in a file of version 1.
    status : Status
        "converged", "iteration_limit", "time_limit" or "degenerate".
    stages : tuple of (name, seconds, relative_error)
    warnings : tuple of str
        The warnings that the fit gave.
    advice : tuple of str
        Options that would suit the data better, such as the loss for counts.
    axes : tuple of (name, labels)
        Each mode's name, and the labels of its slices or None.
    nonnegative_modes : tuple of int
    rank_table : DataFrame or None
        With `rank="auto"`, the table behind the choice.
    options : dict
        The arguments of `decompose` that state the model, which every refit gets too.

    Examples
    --------
    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((5, 6, 7), 3, noise=0.01, random_state=0)
    >>> result = polyad.decompose(tensor, 3, random_state=0)
    >>> str(result.status), str(result.certificate.verdict), result.to_dataframes()["mode 1"].shape
    ('converged', 'unique', (6, 3))
    """

    cp: CP
    relative_error: float
    status: Status
    stages: tuple[Stage, ...]
    warnings: tuple[str, ...]
    axes: tuple[Axis, ...]
    loss: float = math.nan
    advice: tuple[str, ...] = ()
    nonnegative_modes: tuple[int, ...] = ()
    rank_table: "pd.DataFrame | None" = None
    options: dict[str, Any] = field(default_factory=dict)
    _evidence: Evidence
    _scoring: Scoring = field(default_factory=Scoring)
    _preprocessing: Preprocessing | None = None

    @cached_property
    def certificate(self) -> "Certificate":
        """Whether the fit is unique, and its error bars. It is computed on first use."""
        return certificate_from(
            self.cp, self._evidence, self.options, 1.0, epsilon(self.cp.weights)
        )

    def to_dataframes(self) -> "dict[str, pd.DataFrame]":
        """Return each mode's factor by the mode's name: a row a slice, a column a component."""
        return factor_tables(self.cp, self.axes)

    def __repr__(self) -> str:
        return as_text(self.summary())

    def __str__(self) -> str:
        return as_text(self.certificate.summary(self.summary()))

    def _repr_html_(self) -> str:
        is_plain = self._evidence.mask is None and self._evidence.weights is None
        is_small = is_plain or math.prod(self.cp.shape) <= _QUICK_GAPS
        is_quick = self.cp.rank <= _QUICK_RANK and is_small
        if is_quick or "certificate" in vars(self):
            return as_html(self.certificate.summary(self.summary()))
        hint = "Trust", "not checked yet; the attribute certificate takes a few seconds to do it."
        return as_html([*self.summary(), hint])

    def summary(self) -> Summary:
        """Return the lines on the fit itself, each as a heading and a sentence."""
        explained = f"{100 * (1 - self.relative_error**2):.2f}% of the sum of squares explained"
        seconds = sum(stage.seconds for stage in self.stages)
        model = f"rank {self.cp.rank}, for a {' x '.join(map(str, self.cp.shape))} tensor"
        error = f"relative error {self.relative_error:.4g}"
        fit = f"{error} ({explained})"
        if ridge := self.options.get("ridge"):
            model += f", under a ridge of {ridge:.3g}"
        if (loss := self.options.get("loss", "gaussian")) != "gaussian":
            fit = f"mean {loss.title()} deviance {self.loss:.4g}; {error}"
        return [
            ("Model", model),
            *(
                [("Data", self._preprocessing.description(self.axes))]
                if self._preprocessing
                else []
            ),
            ("Fit", fit),
            ("Status", f"{self.status.replace('_', ' ')} after {seconds:.2g} s"),
            ("Weights", abridged(on_host(self.cp).weights)),
            *(("Advice", line) for line in self.advice),
        ]


def factor_tables(cp: CP, axes: tuple[Axis, ...]) -> "dict[str, pd.DataFrame]":
    """Return each mode's factor as a labelled table, by the mode's name."""
    import pandas as pd

    columns = pd.RangeIndex(cp.rank, name="component")
    return {
        name: pd.DataFrame(
            factor, pd.Index(range(len(factor)) if labels is None else labels, name=name), columns
        )
        for (name, labels), factor in zip(axes, on_host(cp).factors, strict=True)
    }


def certificate_from(
    cp: CP, evidence: Evidence | None, options: dict[str, Any], budget: float, precision: float
) -> "Certificate":
    """Certify a fitted model, whose unobserved rows may be NaN."""
    # Imported here, since `decompose` needs no SciPy.
    from polyad.certificates.assessment import assess
    from polyad.certificates.rivals import RivalRules

    weights, factors = on_host(cp)
    known = CP(weights, [np.nan_to_num(factor) for factor in factors])
    symmetric, shapes = options.get("symmetric", False), (options.get("constraints") or {}).values()
    rules = RivalRules(
        precision,
        options.get("nonnegative", ()),
        options.get("fixed_modes", ()),
        (options.get("bound") or np.inf) ** len(factors),
        symmetric is True,
        has_others="unimodal" in shapes or not isinstance(symmetric, bool),
    )
    if evidence is None:
        return assess(known, None, budget, rules)
    certificate = assess(known, _misfit(evidence, options), budget, rules)
    if "simplex" in shapes and (bars := certificate.error_bars):
        # The weights then hold the columns' sums, and are as uncertain as the whole terms.
        widths = bars.terms * np.where(weights, np.abs(weights), 1)
        certificate = replace(certificate, error_bars=bars._replace(weights=widths))
    notes = [f"There are no error bars, since {evidence.no_bars}."] if evidence.no_bars else []
    return replace(certificate, entry_bars=evidence.entry_bars, notes=(*certificate.notes, *notes))


def _misfit(evidence: Evidence, options: dict[str, Any]) -> "Misfit":
    from polyad.certificates.assessment import Misfit
    from polyad.certificates.error_bars import ErrorBars

    weights = evidence.weights if evidence.inflation is None else None
    heaviest = 1.0 if weights is None else float(weights.max())
    return Misfit(
        error=evidence.error / math.sqrt(heaviest),
        mask=evidence.mask,
        caveat=evidence.caveat or ("" if evidence.is_tested else _UNTESTED),
        doubts=evidence.doubts or {},
        resampled=ErrorBars(*evidence.sample_bars) if evidence.sample_bars else None,
        is_noise_known=not evidence.no_bars and options.get("loss", "gaussian") == "gaussian",
        weights=None if weights is None else weights / heaviest,
        freedom=evidence.freedom,
        inflation=evidence.inflation,
    )
