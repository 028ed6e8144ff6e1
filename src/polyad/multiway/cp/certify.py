"""The public call for a certificate."""

from typing import Any

import numpy as np

from polyad.algebra.cp import CP, as_cp, on_host
from polyad.algebra.namespace import to_host
from polyad.certificates.certificate import Certificate
from polyad.inputs.arrays import as_array
from polyad.multiway.cp.evidence import gather_evidence
from polyad.multiway.cp.options import Posed, pose
from polyad.multiway.cp.result import Decomposition, certificate_from
from polyad.solvers.base import Fit, Run, SearchRecord, Status
from polyad.tensors.labelled import aligned, as_labelled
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
    if hasattr(type(cp), "certificate_"):
        raise TypeError(f"a fitted {type(cp).__name__} has its own: read its certificate_")
    if tensor is None and isinstance(cp, Decomposition):
        return certificate_from(cp.cp, cp._evidence, cp.options, budget, _precision_of(cp))
    if tensor is None:
        return certificate_from(as_cp(cp, unknown=0), None, {}, budget, _precision_of(cp))
    run = start_run(0, None, None)
    posed, fit = restate(cp, tensor, run, mask=mask, sample_mode=sample_mode)
    evidence = gather_evidence(posed, fit, run)
    return certificate_from(
        as_cp(cp, unknown=0), evidence, posed.options, budget, _precision_of(cp)
    )


def restate(
    result: Any,
    tensor: Any,
    run: Run,
    *,
    mask: Any = None,
    weights: Any = None,
    sample_mode: int | str | None = None,
) -> tuple[Posed, Fit]:
    """Return the problem that a result or a bare model solves, and the result as a fit of it.

    An option that is None is the result's own.
    """
    model, status, rivals = as_cp(result, unknown=0), Status.CONVERGED, []
    options: dict[str, Any] = {"mask": mask, "weights": weights}
    tensor = as_array(tensor) if isinstance(tensor, list) else tensor
    if isinstance(result, Decomposition):
        if mask is not None and hasattr(tensor, "where") and hasattr(tensor, "dims"):
            tensor, mask = tensor.where(mask), None  # so that it follows its tensor's labels
        tensor, status = aligned(tensor, result.axes), result.status
        options = result.options | _entries_that_count(result, tensor, mask, weights)
        if result._preprocessing and np.shape(tensor) == model.shape:
            entries = {name: options[name] for name in ("mask", "weights", "absent")}
            tensor = result._preprocessing.applied(tensor, **entries)[0]
        rivals = [as_cp(rival, unknown=0) for rival, _ in result._evidence.rivals]
    if (shape := tuple(getattr(tensor, "shape", model.shape))) != model.shape:
        raise ValueError(f"the model has shape {model.shape}, but the tensor has shape {shape}")
    if sample_mode is not None:
        options["sample_mode"] = sample_mode
    init = model if options.get("fixed_modes") or not hasattr(tensor, "shape") else None
    posed = pose(tensor, model.rank, run, init=init, **options)

    def as_fit(cp: CP) -> Fit:
        narrowed = posed.data.narrowed(cp)
        return Fit(on_host(narrowed), posed.problem.error_of(narrowed), status)

    others = tuple(map(as_fit, rivals))
    return posed, as_fit(model)._replace(search=SearchRecord(len(others) + 1, 1, others, False))


def _entries_that_count(
    result: Decomposition, tensor: Any, mask: Any, weights: Any
) -> dict[str, Any]:
    own = result._evidence
    if weights is None and own.weights is not None and not own.weights.size:
        raise ValueError("a fit does not keep the weights of listed entries; give them to validate")
    array = getattr(as_labelled(tensor), "data", tensor)
    is_dense = not (hasattr(array, "asformat") or hasattr(array, "subs"))
    return {
        "mask": own.mask if mask is None and is_dense else mask,
        "weights": own.weights if weights is None else weights,
    }


def _precision_of(model: Any) -> float:
    """Return the rounding error of the least precise factor, or that of float64."""
    model = getattr(model, "cp", model)
    factors = getattr(model, "factor_matrices", None) or model[1]
    dtypes = [np.dtype(float), *(to_host(factor).dtype for factor in factors)]
    return max(float(np.finfo(dtype).eps) for dtype in dtypes if np.issubdtype(dtype, np.inexact))
