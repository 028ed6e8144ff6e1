"""Meet a fitted CP model with its data again, to validate it or to certify it."""

from collections.abc import Sequence
from typing import Any

from polyad.algebra.cp import as_cp, on_host
from polyad.inputs.arrays import as_array
from polyad.inputs.given import Given
from polyad.multiway.cp.options import study_of
from polyad.solvers.base import Fit, Run, SearchRecord, Status
from polyad.trust.study import Part


def restated(
    model: Any,
    tensor: Given,
    run: Run,
    options: dict[str, Any],
    status: Status = Status.CONVERGED,
    rivals: Sequence[Any] = (),
    starts: int = 1,
) -> Part[Fit]:
    """Return the study of a tensor under some options, and a model of any library as its fit.

    If it was the best of several `starts`, its `rivals` are taken to be all that there are.
    """
    cp = as_cp(model, unknown=0)
    if isinstance(tensor.data, list):
        tensor = tensor._replace(data=as_array(tensor.data))
    if (shape := tuple(getattr(tensor.data, "shape", cp.shape))) != cp.shape:
        raise ValueError(f"the model has shape {cp.shape}, but the tensor has shape {shape}")
    init = cp if options.get("fixed_modes") or not hasattr(tensor.data, "shape") else None
    study = study_of(tensor, cp.rank, run, init=init, **options)

    def as_fit(model: Any) -> Fit:
        narrowed = study.data.narrowed(as_cp(model, unknown=0))
        return Fit(on_host(narrowed), study.problem.error_of(narrowed), status)

    others = tuple(map(as_fit, rivals))
    return Part(study, as_fit(cp)._replace(search=SearchRecord(starts, 1, others, False)))
