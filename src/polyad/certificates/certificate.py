"""The certificate of a model: its verdict and its stability, together."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from polyad.algebra.cp import CP, as_symmetric
from polyad.algebra.namespace import HostArray
from polyad.certificates.bounds import DistanceBound, distance_bound
from polyad.certificates.error_bars import ErrorBars
from polyad.certificates.evidence import ROUNDOFF, Budget, Verdict
from polyad.certificates.robust import RobustUniqueness, robust_uniqueness
from polyad.runtime.summaries import Summary, as_html, as_text, by_reason, name_components

INDEPENDENT_NOISE = "independent noise"
SAMPLES = "samples"

UNFIXED = "not fixed by the data"
"""The reason for an unstable component that was given no other."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Certificate:
    """Whether a decomposition is unique, and how far its components can be trusted.

    Printing it gives both in plain words. Components are numbered from 0, as in the model.

    Attributes
    ----------
    verdict : Verdict
        "unique" and "not_unique" are proofs about the model's tensor; all else is "unknown".
    reason : str
    margin : float or None
        The least singular value that a proof rests on, or a rival's relative residual.
    rival : CP or None
        Another decomposition of the same tensor, with as many terms or fewer.
    non_unique_components : tuple of int
    family_dimension : int or None
        The dimension of a continuous family of decompositions, where that is the proof.
    locally_unique : bool or None
        True if it is proved that no other decomposition is arbitrarily close. None if undecided.
    generically_unique : bool or None
        What holds for almost all factors of this shape and rank. None if that is not known.
    condition_number : float
        To first order, the most by which a change of the tensor is amplified in the terms.
    condition_is_lower_bound : bool
        True if the condition number was estimated from below, or is past what rounding shows.
    error_bars : ErrorBars or None
        Present when the data was given. For a latent-variable model, the half-widths of 95%
        intervals, by the name of the fitted attribute.
    entry_bars : list of arrays, or None
        With `sample_mode`, the 95% half-width of each entry of each factor's unit columns.
    error_model : str or None
        What the bars assume: "independent noise" of one variance in every entry, or only that
        the "samples" are independent draws.
    caveat : str
        Why none of the bars can be relied on. It is empty if they passed their checks.
    unstable_components : tuple of int
        Those that the data does not fix, which must not be interpreted.
    why_unstable : dict
        The reason for each of them.
    skipped : tuple of str
        What the budget did not cover.
    notes : tuple of str

    Examples
    --------
    >>> import polyad
    >>> certificate = polyad.certify(polyad.datasets.make_tensor((6, 6, 6), 3, random_state=0)[1])
    >>> certificate.robust_uniqueness(tau=10).holds, certificate.distance_bound(1e-4).is_global
    (True, True)
    """

    verdict: Verdict
    reason: str
    margin: float | None = None
    rival: CP | None = None
    non_unique_components: tuple[int, ...] = ()
    family_dimension: int | None = None
    locally_unique: bool | None = None
    generically_unique: bool | None = None
    condition_number: float = 1.0
    condition_is_lower_bound: bool = True
    error_bars: Any = None
    entry_bars: list[HostArray] | None = None
    error_model: str | None = None
    caveat: str = ""
    unstable_components: tuple[int, ...] = ()
    why_unstable: Mapping[int, str] = field(default_factory=dict)
    skipped: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    _cp: CP
    _is_cp: bool = True
    """False if `_cp` only lists the components of another kind of model."""
    _budget: float = 1.0
    _precision: float = 2 * ROUNDOFF

    @property
    def interpretable_components(self) -> tuple[int, ...]:
        """The components that were checked against the data and passed."""
        if self.error_bars is None or self.caveat:
            return ()
        return tuple(sorted(set(range(self._cp.rank)) - set(self.unstable_components)))

    def robust_uniqueness(self, tau: float | Sequence[float]) -> RobustUniqueness:
        """Check the robust Kruskal condition, at one τ or one for each mode."""
        self._require_cp()
        return robust_uniqueness(self._cp, as_symmetric(self._cp) is not None, tau, self._budget)

    def distance_bound(self, epsilon: float) -> DistanceBound | None:
        """Bound the terms of every model whose tensor is within `epsilon` of this one's.

        Unlike the error bars this is a proof. None means that it did not reach this far.
        """
        self._require_cp()
        if not 0 <= epsilon < math.inf:
            raise ValueError(f"epsilon must be a Frobenius norm, not {epsilon!r}")
        return distance_bound(self._cp, epsilon, Budget.of(self._budget), self._precision)

    def _require_cp(self) -> None:
        if not self._is_cp:
            raise ValueError("this bound is for a sum of rank-one terms, which the model is not")

    def __repr__(self) -> str:
        return as_text(self.summary())

    def _repr_html_(self) -> str:
        return as_html(self.summary())

    def summary(self, fit: Sequence[tuple[str, str]] = ()) -> Summary:
        """Return headings and sentences: what can be interpreted, those on the fit, the algebra."""
        lines = [*self._advice(), *fit]
        if self._is_cp or self.interpretable_components:  # only CP has a condition number
            lines.append(("Stability", self._stability()))
        lines.append(("Uniqueness", self._uniqueness()))
        lines += [("Note", note) for note in self.notes]
        if self.skipped:
            remedy = "With a larger `budget`, certify covers more."
            lines.append(("Skipped", f"{', '.join(self.skipped)}. {remedy}"))
        return lines

    def _uniqueness(self) -> str:
        text = f"{self.verdict.replace('_', ' ')}: {self.reason}."
        if self.verdict == Verdict.UNKNOWN and self.locally_unique:
            text += " No other decomposition lies arbitrarily close."
        if self.verdict == Verdict.UNKNOWN and self.generically_unique is not None:
            word = "unique" if self.generically_unique else "not unique"
            text += f" Almost all models of this shape and rank are {word}."
        return text

    def _advice(self) -> Summary:
        lines = []
        if trusted := self.interpretable_components:
            lines.append(("Interpret", f"{name_components(trusted)}."))
        elif self.caveat:
            lines.append(("Interpret", f"no component is confirmed, since {self.caveat}."))
        elif self.error_bars is not None:
            lines.append(("Interpret", "no component."))
        reasons = {r: self.why_unstable.get(r, UNFIXED) for r in self.unstable_components}
        lines += [("Unstable", f"do not interpret {text}.") for text in by_reason(reasons)]
        return lines

    def _stability(self) -> str:
        at_least = "at least " if self.condition_is_lower_bound else ""
        condition = f"condition number {at_least}{self.condition_number:.3g}"
        trusted = list(self.interpretable_components)
        if not trusted:
            return f"{condition}: an error in the tensor can grow by that factor in the components."
        if not isinstance(self.error_bars, ErrorBars):
            return f"those to interpret stand out from their error bars ({condition})."
        if self.error_model == SAMPLES:  # a weight then grows with the samples, and says little
            worst = np.max(self.error_bars.factors, axis=0)[trusted].max()
            change = "a new draw of samples moves no column of"
        else:
            worst, change = self.error_bars.terms[trusted].max(), "noise moves none of"
        percent = float(f"{100 * worst:.2g}")
        aside = f" ({condition})" * self._is_cp
        return f"{change} those to interpret by over {percent:g}%, at 95% confidence{aside}."


def with_unstable(certificate: Certificate, components: Iterable[int], reason: str) -> Certificate:
    """Flag more components. One that is flagged already keeps its first reason.

    The reason follows "do not interpret components 1 and 2: ", so it must suit one or several.
    """
    reasons = dict.fromkeys(map(int, components), reason) | dict(certificate.why_unstable)
    unstable = tuple(sorted({*certificate.unstable_components, *reasons}))
    bars = certificate.error_bars
    if isinstance(bars, ErrorBars):
        bars = bars._replace(reliable=bars.reliable.copy())
        bars.reliable[list(unstable)] = False
    return replace(certificate, error_bars=bars, unstable_components=unstable, why_unstable=reasons)
