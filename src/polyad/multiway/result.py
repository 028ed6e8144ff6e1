"""What the result of every tensor model has: a summary, a certificate and tables."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP, on_host
from polyad.algebra.namespace import HostArray
from polyad.inputs.matching import Selection
from polyad.runtime.summaries import Summary, abridged, as_html, as_text
from polyad.solvers.base import Run, Stage, Status
from polyad.tensors.labelled import Axis, index_of
from polyad.trust.findings import Findings, with_findings
from polyad.trust.study import Part

if TYPE_CHECKING:
    import pandas as pd

    from polyad.certificates.certificate import Certificate
    from polyad.certificates.evidence import Finding

_NORMAL_QUANTILE = 1.96

_QUICK_RANK = 10
"""Up to this many components a certificate takes a moment."""


class Loadings(NamedTuple):
    """The `TensorStudy.terms` of a result in the caller's units, for tables and figures."""

    cp: CP
    axes: Sequence[Axis]
    """One for each factor, each with a name of its own."""
    sample_mode: int = 0
    columns: Sequence[Axis] = ()
    """The names of each factor's columns, if those are not the components."""

    def tables(self) -> "dict[str, pd.DataFrame]":
        """Return each factor as a labelled table, by the name of its axis."""
        import pandas as pd

        columns = self.columns or [Axis("component")] * len(self.axes)
        return {
            rows.name: pd.DataFrame(f, index_of(rows, len(f)), index_of(across, f.shape[1]))
            for rows, across, f in zip(self.axes, columns, on_host(self.cp).factors, strict=True)
        }


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TensorResult(ABC):
    """A fitted tensor model. A subclass adds its parameters, and gives the abstract members.

    The members with an underscore are for polyad's upper layers, and are not promised to users.
    """

    relative_error: float
    status: Status
    stages: tuple[Stage, ...] = ()
    warnings: tuple[str, ...]
    advice: tuple[str, ...] = ()
    rank_table: "pd.DataFrame | None" = None
    options: dict[str, Any] = field(default_factory=dict)
    _findings: Findings = field(default_factory=Findings)
    _selections: tuple[Selection, ...] = ()
    _data_arguments: ClassVar[tuple[str, ...]] = ()
    """What else than the data `_restated` takes."""

    @property
    @abstractmethod
    def model(self) -> Any:
        """The fitted parameters."""

    @property
    @abstractmethod
    def _loadings(self) -> Loadings:
        """What is tabled and drawn."""

    @abstractmethod
    def _description(self) -> Summary:
        """Return the first lines of the summary: "Model", and any others."""

    @abstractmethod
    def _verdict(self) -> "Certificate":
        """Return a certificate without error bars."""

    @abstractmethod
    def _restated(self, data: Any, run: Run, sample_mode: Any) -> Part[Any]:
        """Return the study of some data under this result's options, and this as a fit of it."""

    @abstractmethod
    def _residual_table(self, data: Any, modes: Any) -> "pd.DataFrame":
        """Return the mean deviance of the fitted data at each pair of slices of two modes."""

    @cached_property
    def certificate(self) -> "Certificate":
        """Whether the fit is unique, and its error bars. It is computed on first use."""
        return self._certified()

    def _certified(self) -> "Certificate":
        return with_findings(self._verdict(), self._findings)

    def to_dataframes(self) -> Any:
        """Return each mode's factor by the mode's name: a row a slice, a column a component."""
        return self._loadings.tables()

    def summary(self) -> Summary:
        """Return the lines on the fit itself, each as a heading and a sentence."""
        seconds = sum(stage.seconds for stage in self.stages)
        return [
            *self._description(),
            *([("Slices", "; ".join(map(str, self._selections)))] if self._selections else ()),
            ("Fit", self._quality()),
            ("Status", f"{self.status.replace('_', ' ')} after {seconds:.2g} s"),
            ("Weights", abridged(on_host(self._loadings.cp).weights)),
            *(("Advice", line) for line in self.advice),
        ]

    def _quality(self) -> str:
        explained = f"{100 * (1 - self.relative_error**2):.2f}% of the sum of squares explained"
        return f"relative error {self.relative_error:.4g} ({explained})"

    def _tables(self) -> "dict[str, pd.DataFrame]":
        """Return what `--tables` writes, by the name of the file."""
        factors = numbered(self._loadings.tables())
        return {"components": self._components(), **factors, **self._error_tables(list(factors))}

    def _error_tables(self, names: list[str]) -> "dict[str, pd.DataFrame]":
        """Return the 95% half-widths of the loadings' entries, given a name for each factor."""
        if not self.certificate.error_bars or self._loadings.columns:
            return {}
        tables = enumerate(zip(names, self._loadings.tables().values(), strict=True))
        return {f"{name} error": 0 * abs(t) + self._half_widths(j) for j, (name, t) in tables}

    def _half_widths(self, mode: int) -> HostArray:
        """Return each entry's own, or else the column's radius spread evenly; NaN if unreliable."""
        certificate, factor = self.certificate, on_host(self._loadings.cp).factors[mode]
        if (bars := certificate.error_bars) is None:
            return np.full(factor.shape, np.nan)
        even = bars.factors[mode] * min(_NORMAL_QUANTILE / len(factor) ** 0.5, 1)
        own = certificate.entry_bars and certificate.entry_bars[mode]
        widths = (even if own is None else own) * np.sqrt(np.nansum(np.abs(factor) ** 2, axis=0))
        return np.where(bars.reliable, np.broadcast_to(widths, factor.shape), np.nan)

    def _components(self) -> "pd.DataFrame":
        import pandas as pd

        weights = on_host(self._loadings.cp).weights
        table = pd.DataFrame({"weight": weights}).rename_axis("component")
        if bars := self.certificate.error_bars:
            return table.assign(weight_error=bars.weights, relative_uncertainty=bars.terms)
        return table

    def _facts(self) -> dict[str, Any]:
        """Return what `--json` says of the fit."""
        return {
            "rank": self._loadings.cp.rank,
            "relative_error": self.relative_error,
            "status": self.status,
            "weights": on_host(self._loadings.cp).weights,
            "stages": [stage._asdict() for stage in self.stages],
        }

    def __repr__(self) -> str:
        return as_text(self.summary())

    def __str__(self) -> str:
        return as_text(self.certificate.summary(self.summary()))

    def _repr_html_(self) -> str:
        if "certificate" in vars(self) or self._is_quick_to_certify():
            return as_html(self.certificate.summary(self.summary()))
        hint = "Trust", "not checked yet; the attribute certificate takes a few seconds to do it."
        return as_html([*self.summary(), hint])

    def _figures(self) -> "dict[str, tuple[str, pd.DataFrame]]":
        """Return by title the report's other figures: a function of `plots`, and its numbers."""
        return {}

    def _is_quick_to_certify(self) -> bool:
        return self._loadings.cp.rank <= _QUICK_RANK


def certificate_with(finding: "Finding", terms: CP, **fields: Any) -> "Certificate":
    """Return the certificate of a model other than CP, whose components have these `terms`."""
    from polyad.certificates.certificate import Certificate

    return Certificate(
        verdict=finding.verdict,
        reason=finding.reason,
        margin=None if math.isnan(finding.margin) else finding.margin,
        non_unique_components=finding.non_unique_components,
        condition_number=math.nan,
        _cp=terms,
        _is_cp=False,
        **fields,
    )


def numbered(factors: "dict[str, pd.DataFrame]") -> "dict[str, pd.DataFrame]":
    """Return the tables of some factors under names such as "factor 1 emission"."""
    return {
        f"factor {j}" + f" {name}" * (name != f"mode {j}"): table
        for j, (name, table) in enumerate(factors.items())
    }
