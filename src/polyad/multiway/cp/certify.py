"""The public call for a certificate."""

from typing import Any, cast

import numpy as np

from polyad.algebra.cp import as_cp
from polyad.algebra.namespace import to_host
from polyad.certificates.certificate import Certificate
from polyad.inputs.given import given
from polyad.multiway.cp.finishing import evidence_of
from polyad.multiway.cp.restating import restated
from polyad.multiway.cp.result import Decomposition, certificate_of
from polyad.multiway.cp.study import CPStudy
from polyad.solvers.base import Fit, Run
from polyad.trust.findings import examine
from polyad.trust.runs import start_run


def certify(
    cp: Any,
    tensor: Any = None,
    *,
    mask: Any = None,
    sample_mode: int | str | None = None,
    budget: float = 1.0,
) -> Certificate:
    """Say whether a decomposition is unique, and how far its components can be trusted.

    Parameters
    ----------
    cp : CP or Decomposition
        Or a model of TensorLy or pyttb, or a pair `(weights, factors)`.
    tensor : as for `decompose`, optional
        The data that the model was fitted to by least squares. It adds error bars. A
        `Decomposition` has them without it, and matches a labelled tensor to its own labels.
    mask : boolean array, optional
        True where `tensor` is observed.
    sample_mode : mode, optional
        As for `decompose`. The bars then come from refits, which for a bare model are by least
        squares with no constraint.
    budget : float
        The work allowed, as a multiple of the default: a few seconds, in under 1 GB. What does
        not fit is listed in the certificate's `skipped`.

    Returns
    -------
    Certificate

    Examples
    --------
    >>> import polyad
    >>> _, cp = polyad.datasets.make_tensor((10, 10, 10), 17, random_state=0)
    >>> polyad.certify(cp).reason
    'the Koszul flattening test passes at p=3, q=7'
    """
    if tensor is None and mask is not None:
        raise ValueError("mask says which entries of tensor are observed, so it needs tensor")
    if tensor is None and sample_mode is not None:
        raise ValueError("sample_mode asks for refits to halves of tensor, so it needs tensor")
    cp = getattr(cp, "result_", cp)
    for name in "certificate", "certificate_":
        if hasattr(type(cp), name) and not isinstance(cp, Decomposition):
            raise TypeError(f"a fitted {type(cp).__name__} has its own: read its {name}")
    if tensor is not None:
        run = start_run(0, None, None)
        study, fit = with_its_data(cp, tensor, run, sample_mode, mask=mask)
        options, evidence = study.options, evidence_of(study, fit, examine(study, fit, (), run))
    elif isinstance(cp, Decomposition):
        options, evidence = cp.options, (cp._noise, cp._findings)
    else:
        return certificate_of(as_cp(cp, unknown=0), {}, budget, _precision_of(cp))
    return certificate_of(as_cp(cp, unknown=0), options, budget, _precision_of(cp), evidence)


def with_its_data(
    model: Any,
    tensor: Any,
    run: Run,
    sample_mode: Any = None,
    mask: Any = None,
    weights: Any = None,
) -> tuple[CPStudy, Fit]:
    """Restate a `Decomposition`, or a bare model as a least-squares fit with no constraint."""
    if isinstance(model, Decomposition):
        study, fit = model._restated(tensor, run, sample_mode, mask=mask, weights=weights)
    else:
        options = {"sample_mode": sample_mode}
        study, fit = restated(model, given(tensor, mask, weights), run, options)
    return cast(CPStudy, study), fit


def _precision_of(model: Any) -> float:
    """Return the rounding error of the least precise factor, or that of float64."""
    model = getattr(model, "cp", model)
    factors = getattr(model, "factor_matrices", None) or model[1]
    dtypes = [np.dtype(float), *(to_host(factor).dtype for factor in factors)]
    return max(float(np.finfo(dtype).eps) for dtype in dtypes if np.issubdtype(dtype, np.inexact))
