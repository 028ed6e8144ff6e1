"""What `decompose_parafac2` returns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unit_columns
from polyad.inputs.again import selected_again
from polyad.inputs.matching import without_positions
from polyad.inputs.ragged import LabelledSlices, as_slices, check_slices, column_order
from polyad.multiway.momentum import SweptFit
from polyad.multiway.parafac2.fit import score, slice_squares
from polyad.multiway.parafac2.model import Parafac2
from polyad.multiway.parafac2.study import Parafac2Study, study_of
from polyad.multiway.projection import Residuals, peaks, sample_table, with_diagnostics
from polyad.multiway.residuals import pair_table, two_modes
from polyad.multiway.result import Loadings, TensorResult, certificate_with, numbered
from polyad.runtime.summaries import Summary
from polyad.solvers.base import Run
from polyad.tensors.labelled import Axis, as_labelled
from polyad.trust.runs import start_run
from polyad.trust.study import Part

if TYPE_CHECKING:
    import pandas as pd

    from polyad.certificates.certificate import Certificate


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Parafac2Decomposition(TensorResult):
    """A fitted PARAFAC2 model. Printing it gives a summary.

    Attributes
    ----------
    parafac2, model : Parafac2
        It unpacks as `scores, profiles, loadings`. The largest component comes first.
    axes : tuple
        The names of the samples, the rows and the columns, and the labels of the first and last.
    row_labels : list
        For each slice the labels of its rows, or None.
    relative_error, status, stages, warnings, rank_table, options
        As in a `Decomposition`.
    """

    parafac2: Parafac2
    axes: tuple[Axis, ...]
    row_labels: list[HostArray | None]
    _noise_level: float

    @property
    def model(self) -> Parafac2:
        """The same as `parafac2`."""
        return self.parafac2

    @property
    def _loadings(self) -> Loadings:
        peak = self.model.scores.max() or 1.0  # whose square may be out of range
        scores, weights = unit_columns(self.model.scores / peak)
        return Loadings(CP(weights * peak, [scores, self.model.loadings]), self.axes[::2])

    def _description(self) -> Summary:
        scores, profiles, loadings = self.model
        rows = " to ".join(map(str, sorted({min(map(len, profiles)), max(map(len, profiles))})))
        kind = "nonnegative PARAFAC2" if self.options["nonnegative"] else "PARAFAC2"
        shape = f"{len(scores)} slices of {rows} rows and {len(loadings)} columns"
        return [("Model", f"{kind} of rank {self.model.rank}, for {shape}")]

    def _verdict(self) -> "Certificate":
        from polyad.multiway.parafac2.uniqueness import decide, rigidity

        terms = self._loadings.cp
        model = Parafac2(terms.factors[0], self.model.profiles, np.nan_to_num(terms.factors[1]))
        finding = decide(model, self.options["nonnegative"])
        proved = {"unique": True, "not_unique": False}
        is_rigid = proved.get(finding.verdict, bool(rigidity(model)) or None)
        return certificate_with(finding, terms, locally_unique=is_rigid)

    def to_dataframes(self) -> "dict[str, pd.DataFrame]":
        """Return the scores, the profiles of all samples and the loadings, by their axes' names."""
        import pandas as pd

        scores, loadings = self._loadings.tables().values()
        parts = [
            pd.DataFrame(profile, labels, scores.columns)
            for profile, labels in zip(self.model.profiles, self.row_labels, strict=True)
        ]
        names = [axis.name for axis in self.axes]
        profiles = pd.concat(parts, keys=scores.index, names=names[:2])
        return dict(
            zip(names, (scores * self._loadings.cp.weights, profiles, loadings), strict=True)
        )

    def _tables(self) -> "dict[str, pd.DataFrame]":
        factors = numbered(self.to_dataframes())
        errors = self._error_tables(list(factors)[::2])  # the profiles have none
        return {"components": self._components(), **factors, **errors, "amounts": self.amounts()}

    def _figures(self) -> "dict[str, tuple[str, pd.DataFrame]]":
        name = self.axes[1].name
        return {f"Profiles along {name}": ("profiles", self.to_dataframes()[name])}

    def _residual_table(self, data: Any, modes: Any) -> "pd.DataFrame":
        """Rows are matched by position. They keep their labels if all slices have the same."""
        pair, slices = two_modes(modes, self.axes, 0), self._matched(data)
        squares = np.full((len(slices), max(map(len, slices)), slices[0].shape[1]), np.nan)
        for padded, matrix, model in zip(squares, slices, self.model.to_slices(), strict=True):
            padded[: len(matrix)] = (matrix - model) ** 2
        means = np.ma.masked_invalid(np.moveaxis(squares, pair, (0, 1))).mean(axis=2)
        labels, *others = cast(Any, self.row_labels)
        is_shared = all(np.array_equal(own, labels) for own in others)
        rows = Axis(self.axes[1].name, labels) if is_shared else Axis("row")
        return pair_table(means.filled(np.nan), (self.axes[0], rows, self.axes[2]), pair)

    def amounts(self) -> "pd.DataFrame":
        """Return each component's height in each sample, in the units of the data."""
        return _amounts(self.model, self.axes[0])

    def project(self, new_samples: Any) -> "pd.DataFrame":
        """Score new slices, of any lengths, on the loadings and the profiles' cross-products.

        Returns a row for each: its `amounts`, its mean squared `residual`, its `leverage`, and
        whether it is an `outlier` beside the fitted samples.
        """
        slices = self._matched(new_samples, new=0)
        known = ~np.isnan(self.model.loadings[:, 0])
        data = check_slices(replace(slices, matrices=[matrix[:, known] for matrix in slices]))
        data.check_rank(self.model.rank)
        model = self.model._replace(loadings=self.model.loadings[known][data.columns])
        study = Parafac2Study(
            data=data, tensor=data.tensor, nonnegative=self.options["nonnegative"]
        )
        fit = score(data.tensor, model, study.nonnegative, start_run(0, None, None))
        # Where a column is missing from all of them, the loadings that are left are too short.
        scores = fit.model.scores * data.scale / np.linalg.norm(model.loadings, axis=0)
        table = _amounts(
            fit.model._replace(scores=scores, loadings=self.model.loadings), slices.axes[0]
        )
        own, usual = study.own_parameters(model.rank), (self._noise_level / data.scale) ** 2
        residuals = Residuals(study.losses(fit), study.counts, own, usual, scale=data.scale)
        return with_diagnostics(table, scores, self.model.scores, residuals)

    def _matched(
        self, data: Any, sample_mode: Any = None, new: int | None = None
    ) -> LabelledSlices:
        """Return some slices as the fitted ones were chosen, with columns in the model's order."""
        if sample_mode is None and not isinstance(data, Sequence | Mapping):
            labelled, first = as_labelled(data), self.axes[0].name
            is_named = labelled and first in [axis.name for axis in labelled.axes]
            own = self.options["sample_mode"]
            sample_mode = first if is_named else None if isinstance(own, str) else own
        slices: LabelledSlices = selected_again(
            as_slices(data, sample_mode), self._selections, self.axes, new
        )
        if (count := slices[0].shape[1]) != len(self.model.loadings):
            raise ValueError(
                f"the slices have {count} columns, but the model has {len(self.model.loadings)}"
            )
        if new is None and [*map(len, slices)] != [*map(len, self.model.profiles)]:
            raise ValueError(
                "these are not the slices that were fitted, since their number or their lengths "
                "differ; project scores new ones"
            )
        order = column_order(
            slices.axes[2],
            without_positions(self.axes, self._selections)[2],
            "the data",
            "the model",
        )
        return replace(slices, matrices=[matrix[:, order] for matrix in slices])

    def _restated(self, data: Any, run: Run, sample_mode: Any) -> Part[Any]:
        slices = self._matched(data, sample_mode)
        study = study_of(slices, self.model.rank, 0, self.options["nonnegative"])
        data = study.data

        def as_fit(model: Parafac2) -> SweptFit[Parafac2]:
            profiles = data.tensor.split(
                np.nan_to_num(np.concatenate(model.profiles))[data.kept.values]
            )
            loadings = np.nan_to_num(model.loadings[data.columns])
            own = Parafac2(model.scores / data.scale, profiles, loadings)
            error = study.relative(math.sqrt(slice_squares(data.tensor, own).sum()))
            return SweptFit(own, error, self.status, study.null_error)

        others = [as_fit(rival) for rival, _ in self._findings.rivals]
        return Part(study.at(self.model.rank, run), replace(as_fit(self.model), others=others))


def _amounts(model: Parafac2, samples: Axis) -> "pd.DataFrame":
    heights = np.array([peaks([profile, model.loadings]) for profile in model.profiles])
    return sample_table(model.scores * heights, samples)
