"""The public call for a Tucker model."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from polyad.inputs.given import given
from polyad.multiway.fitting import fit_study, warned
from polyad.multiway.sliced import read
from polyad.multiway.tucker.model import check_ranks
from polyad.multiway.tucker.orthogonal import TuckerFit
from polyad.multiway.tucker.result import TuckerDecomposition
from polyad.multiway.tucker.study import TuckerStudy
from polyad.runtime.arguments import check_flag, check_positive
from polyad.trust.findings import Findings
from polyad.trust.runs import running

_LOST_DIGITS = 1000
"""An error is found as a difference of squared norms, which is off by up to this many roundings."""


def decompose_tucker(
    tensor: Any,
    ranks: int | Sequence[int] | None = None,
    *,
    max_error: float | None = None,
    nonnegative: bool = False,
    sample_mode: int | str | None = None,
    mask: Any = None,
    absent: Literal["zero", "missing"] = "zero",
    max_time: float | None = None,
    random_state: Any = None,
    progress: bool = False,
) -> TuckerDecomposition:
    """Fit a small core, times a few directions of each mode, by least squares.

    Parameters
    ----------
    tensor : real array of shape (n_1, ..., n_N)
        Dense, masked, xarray, sparse, Dask or memory-mapped. NaN is missing.
    ranks : sequence of int, or one for every mode
        The shape of the core. None can be above the product of the others.
    max_error : float
        In place of `ranks`: choose a small core whose relative error is at most this.
    nonnegative : bool
        Keep the core and the factors nonnegative. Otherwise the factors are orthonormal.
    sample_mode : mode
        The mode whose slices are independent samples. It gives error bars on the subspaces.
    mask, absent, max_time, random_state, progress
        As for `decompose`.

    Returns
    -------
    TuckerDecomposition
        Its arrays are NumPy's, in double precision.

    Examples
    --------
    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tucker((30, 20, 10), (4, 3, 2), noise=0.01, random_state=0)
    >>> core, factors = polyad.decompose_tucker(tensor, max_error=0.02, random_state=0).model
    >>> core.shape
    (4, 3, 2)
    """
    if (ranks is None) == (max_error is None) or (isinstance(ranks, str) and ranks == "auto"):
        raise ValueError("give either ranks, such as (4, 3, 2), or max_error to have them chosen")
    if check_flag(nonnegative, "nonnegative") and ranks is None:
        raise ValueError("nonnegative=True needs ranks; a fit with max_error alone suggests them")
    with running("decompose", random_state, max_time, progress) as run:
        study = TuckerStudy(
            **read(given(tensor, mask, absent=absent), sample_mode), nonnegative=bool(nonnegative)
        )
        size: Any = (
            _checked_error(max_error, study.tensor.rounding)
            if ranks is None
            else check_ranks(ranks, study.tensor.shape, [axis.name for axis in study.data.axes])
        )
        study.options.update(
            nonnegative=study.nonnegative, max_error=size if ranks is None else None
        )
        result, _ = fit_study(study, size, run, _result)
    return warned(result)


def _checked_error(max_error: Any, rounding: float) -> float:
    least = float(f"{(_LOST_DIGITS * rounding) ** 0.5:.1g}")
    if not least <= (error := check_positive(max_error, "max_error") or np.inf) < 1:
        raise ValueError(
            f"max_error is a share of the tensor's norm, and must be below 1 and, at this tensor's "
            f"precision, at least {least:g}; not {max_error!r}"
        )
    return error


def _result(study: TuckerStudy, fit: TuckerFit, findings: Findings) -> TuckerDecomposition:
    warnings = []
    if fit.relative_error > (study.options["max_error"] or np.inf):
        warnings.append(f"The error {fit.relative_error:.4g} is still above max_error.")
    if study.nonnegative and not fit.model.core.any() and study.null_error:
        warnings.append("The data is negative, so nonnegative factors cannot fit it.")
    return TuckerDecomposition(
        tucker=study.published(fit)[0],
        singular_values=[values * study.data.scale for values in fit.spectra],
        noise_angles=np.degrees(np.arcsin(study.noise_sines(fit))),
        **study.result_fields(fit, findings, warnings),
    )
