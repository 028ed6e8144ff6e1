"""What `validate` returns."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from polyad.runtime.summaries import (
    Summary,
    as_html,
    as_text,
    by_reason,
    first_few,
    name_components,
)


class OtherOptimum(NamedTuple):
    """Another optimum that fits about as well.

    Attributes
    ----------
    model : CP or estimator
    score : float
        Its relative error, or its log-likelihood.
    components : tuple of int
        Those of the validated fit that it lacks.
    """

    model: Any
    score: float
    components: tuple[int, ...]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Validation:
    """Whether the components of a fit replicate, and whether the model suits the data.

    Attributes
    ----------
    components : DataFrame
        A row for each: its `share` of the model; `split_half`, its congruence between fits to two
        halves of the samples; `starts`, its least congruence with the other starts that fit about
        as well; whether it `replicates`; and the `reason` if it does not.
    samples : DataFrame
        A row for each: `residual`, `leverage`, and whether it is an `outlier`.
    checks : DataFrame
        By check: `statistic`, `p_value`, `passed` and `meaning`.
    held_out : float
        The error or the log-likelihood on data that a refit did not see.
    held_out_measure : str
        Which of those it is.
    rivals : tuple of (model, score, components)
        Other optima that fit about as well, with the components that they lack.
    notes : tuple of str
    """

    components: pd.DataFrame
    samples: pd.DataFrame
    checks: pd.DataFrame
    held_out: float
    held_out_measure: str
    rivals: tuple[OtherOptimum, ...] = ()
    notes: tuple[str, ...] = ()

    def summary(self) -> Summary:
        """Return headings and sentences, beginning with which components replicate."""
        replicates = self.components["replicates"]
        good = list(replicates.index[replicates])
        lines = [("Replicated", f"{name_components(good)}." if good else "no component.")]
        reasons = self.components["reason"][~replicates].to_dict()
        lines += [("Unstable", f"do not interpret {text}.") for text in by_reason(reasons)]
        if count := len(self.rivals):
            optima = f"{count} other optima fit" if count > 1 else "another optimum fits"
            lines.append(("Rivals", f"{optima} about as well."))
        lines.append(("Outliers", self._outliers()))
        if not math.isnan(self.held_out):
            lines.append(("Held out", f"{self.held_out_measure} {self.held_out:.4g}."))
        passed = self.checks["passed"]
        if len(passed):
            lines.append(("Checks", f"{passed.sum()} of {len(passed)} passed."))
        failed = self.checks["meaning"][~passed]
        lines += [("Failed", f"{name}. {meaning}") for name, meaning in failed.items()]
        return lines + [("Note", note) for note in self.notes]

    def __repr__(self) -> str:
        return as_text(self.summary())

    def _repr_html_(self) -> str:
        table = self.components.to_html(float_format="{:.3f}".format, na_rep="")
        return f"{as_html(self.summary())}{table}"

    def _outliers(self) -> str:
        labels = [str(label) for label in self.samples.index[self.samples["outlier"]]]
        count = self.samples["residual"].count() or len(self.samples)
        if not labels:
            return f"none among {count:,} samples."
        named = first_few(labels)
        return f"{len(labels):,} of {count:,} samples ({named})."
