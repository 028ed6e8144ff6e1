"""The public call for slices whose profiles shift or differ in length."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import numpy as np

from polyad.inputs.checked import never_observed
from polyad.multiway.fitting import check_rank, fit_study, limit_warnings, warned
from polyad.multiway.parafac2.result import Parafac2Decomposition
from polyad.multiway.parafac2.study import Parafac2Fit, Parafac2Scan, Parafac2Study, study_of
from polyad.solvers.base import Status
from polyad.trust.findings import Findings
from polyad.trust.runs import running


def decompose_parafac2(
    slices: Any,
    rank: int | Literal["auto"],
    *,
    nonnegative: bool = False,
    sample_mode: int | str | None = None,
    max_time: float | None = None,
    random_state: Any = None,
    progress: bool = False,
) -> Parafac2Decomposition:
    """Fit components whose profiles may shift from sample to sample, or differ in length.

    Slice k is `profiles[k] * scores[k] @ loadings.T`. The profiles of all samples have the same
    cross-products, as peaks do that shift together.

    Parameters
    ----------
    slices : list or dict of matrices, or array of shape (samples, rows, columns)
        Arrays or DataFrames with the same columns and any numbers of rows. NaN is missing, and a
        row that is all NaN counts as absent, so that slices may be padded with it.
    rank : int or "auto"
        At most the number of columns, and the number of rows of the shortest slice.
    nonnegative : bool
        Keep the profiles and the loadings nonnegative. The scores always are.
    sample_mode : mode
        Says that the slices are independent samples, which gives error bars. For a list it is 0.
        An array is cut along this mode, and the earlier of its other two gives the rows.
    max_time, random_state, progress
        As for `decompose`.

    Returns
    -------
    Parafac2Decomposition

    Examples
    --------
    >>> import numpy as np, polyad
    >>> slices, truth = polyad.datasets.make_shifted_peaks(20, 3, random_state=0)
    >>> result = polyad.decompose_parafac2(slices, 3, random_state=0)
    >>> scores, profiles, loadings = result.model
    >>> bool(np.abs(truth.loadings.T @ loadings).max(axis=1).min() > 0.999)
    True
    """
    size = check_rank(rank)
    with running("decompose", random_state, max_time, progress) as run:
        study = study_of(slices, size or 1, sample_mode, nonnegative)
        build = partial(_result, sample_mode=sample_mode, is_chosen=size is None)
        result, _ = fit_study(study, size, run, build, scan=Parafac2Scan)
    return warned(result)


def _result(
    study: Parafac2Study,
    fit: Parafac2Fit,
    findings: Findings,
    sample_mode: Any,
    is_chosen: bool,
) -> Parafac2Decomposition:
    data = study.data
    return Parafac2Decomposition(
        parafac2=study.published(fit)[0],
        relative_error=fit.relative_error,
        status=fit.status,
        warnings=tuple(_warnings(study, fit, is_chosen)),
        axes=data.labelled.axes,
        row_labels=data.labelled.row_labels,
        options={"nonnegative": study.nonnegative, "sample_mode": sample_mode},
        _findings=findings,
        _selections=data.labelled.selections,
        _noise_level=study.noise_level(fit) * data.scale,
    )


def _warnings(study: Parafac2Study, fit: Parafac2Fit, is_chosen: bool) -> Iterator[str]:
    data, lengths = study.data, study.tensor.lengths
    yield from limit_warnings(fit.status)
    if fit.status == Status.DEGENERATE:
        yield (
            "The fit is degenerate: some components grow while they cancel, so no best fit of this "
            "rank seems to exist and those components mean nothing. Try a lower rank, or "
            "nonnegative=True."
        )
    if study.nonnegative and np.nansum(study.tensor.values) < 0:
        yield "The data is mostly negative, so nonnegative factors cannot fit it."
    if is_chosen and fit.model.rank == lengths.min() < study.tensor.values.shape[1]:
        yield (
            f"No higher rank could be tried, since {data.labelled.name(int(lengths.argmin()))} has "
            f"only {lengths.min()} rows. Leave it out to try more."
        )
    if not data.columns.all():
        yield never_observed(data.labelled.axes[2], np.flatnonzero(~data.columns))
